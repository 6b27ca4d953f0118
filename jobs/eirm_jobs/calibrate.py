"""Fitting one model to a dataset, and writing its results."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.readers.tables import read_table, write_csv
from eirm_core.engine import Engine
from eirm_core.errors import InputError
from eirm_core.likelihood.objective import Step
from eirm_core.model.request.specification import Specification
from eirm_core.results.calibrate import calibrate
from eirm_core.results.disclosure import public_effects
from eirm_core.results.fit import Fit, load_fit
from eirm_core.results.record.files import save_fit
from eirm_jobs.diagnostics import Diagnostics
from eirm_jobs.running.checkpoints import Checkpointed
from eirm_jobs.running.reuse import COMPLETE, Steps

SCORES = "scores.csv"
Progress = Callable[[Step], None]


@dataclass(frozen=True)
class Calibration:
    """All that decides a fit's files. `layout` is the one that read the dataset.

    names_schools : whether those who may not see students' data may see the effects of schools by name
    """

    dataset: Dataset
    layout: Layout
    specification: Specification
    anchors: str | None
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    names_schools: bool = True

    def into(self, folder: Path, engine: Engine, progress: Progress) -> Fit:
        """The fit comes back fit to be shared. `SCORES`, person fit and the named effects stay in the folder."""
        fixed = read_table(self.anchors) if self.anchors else None
        fit = calibrate(self.dataset, self.specification, engine=engine, anchors=fixed, progress=progress)
        fit = fit.with_source(None, self.layout)
        if kinds := self.specification.estimator.scores:
            write_csv(fit.scores(kinds[0], engine=engine), folder / SCORES)
        try:
            self.diagnostics.write(folder, fit, engine)
        except InputError as obstacle:
            fit = replace(fit, notes=[*fit.notes, f"Fit statistics are left out. {obstacle}"])
        effects = public_effects(fit, self.names_schools)
        save_fit(fit, folder, effects)
        return replace(fit, effects=effects)

    def once(self, steps: Steps, name: str, folder: Path, engine: Engine, progress: Progress) -> Fit:
        """Like `into`, unless an earlier run fitted the same. The fit comes back without its data."""

        def fit_into(place: str) -> None:
            checkpoints = storage.join(steps.checkpoints or steps.root, f"{Path(place).name}-passes")
            resuming = Checkpointed(engine, checkpoints)
            # The other methods have no passes to keep.
            self.into(Path(place), resuming if self.specification.method == "mml" else engine, progress)
            storage.remove_folder(checkpoints)
            if resuming.n_resumed:
                steps.reused.append(f"{resuming.n_resumed} passes of {name}")

        anchors = self.anchors and storage.content_hash([self.anchors])
        inputs = (self.dataset, self.layout, self.specification, anchors, self.diagnostics, self.names_schools)
        kept = steps.once(f"calibrate {name}", inputs, fit_into)
        return load_fit(shutil.copytree(kept, folder, ignore=shutil.ignore_patterns(COMPLETE)), public=True)
