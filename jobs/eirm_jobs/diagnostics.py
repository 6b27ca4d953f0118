"""The files that show how well a model fits its items and persons."""

from dataclasses import dataclass
from pathlib import Path

from eirm_core.data.readers.tables import write_csv
from eirm_core.engine import Engine
from eirm_core.results.diagnostics.dependence import q3
from eirm_core.results.diagnostics.items import item_fit
from eirm_core.results.diagnostics.limits import MEAN_SQUARE_RANGE, RMSD_CUT
from eirm_core.results.diagnostics.persons import person_fit
from eirm_core.results.fit import Fit

ITEM_FIT, Q3, PERSON_FIT = "item-fit.csv", "q3.csv", "person-fit.csv"


@dataclass(frozen=True)
class Diagnostics:
    """The limits of item fit. `residuals` adds Q3 and person fit; only the latter holds anything about students."""

    mean_square: tuple[float, float] = MEAN_SQUARE_RANGE
    rmsd: float = RMSD_CUT
    residuals: bool = False

    def write(self, folder: Path, fit: Fit, engine: Engine) -> None:
        if not (fit.converged and fit.specification.estimator.has_population):
            return
        items = item_fit(fit, mean_square_range=self.mean_square, rmsd_cut=self.rmsd, engine=engine).items
        write_csv(items, folder / ITEM_FIT)
        if self.residuals:
            write_csv(q3(fit, engine=engine), folder / Q3)
            write_csv(person_fit(fit, engine=engine), folder / PERSON_FIT)
