"""A fitted model, as users see it."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from eirm_core.data.layout import Layout
from eirm_core.data.storage import Uri
from eirm_core.engine import Engine
from eirm_core.errors import InputError
from eirm_core.model.specification import Specification

if TYPE_CHECKING:
    from eirm_core.estimation.solution import Solution
    from eirm_core.model.frozen import Frozen


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """
    deviance          : -2 log-likelihood, without any prior
    n_persons         : those with a response
    n_clusters        : the independent units of a sandwich; None if the errors come from the information alone
    passes            : every sweep over the responses
    integration_error : the deviance's distance from that of a rule twice as fine
    data_digest       : equal for fits to the same responses and weights
    notes             : what was set aside, held fixed or found at a boundary
    items             : item, a, b, se_a, se_b, ... for the logit a (theta - b); a larger b is harder
    parameters        : term, estimate, se, side; terms add to the logit, as in lme4, so a larger one is easier
    covariance        : of the rows of `parameters`
    effects           : level, unit, term, estimate, se, lower, upper, for schools, random items and the like
    frozen            : what it takes to apply the model to other data
    solution, source  : the model on its data, and those data as they were given; a fit that was loaded has neither
    """

    specification: Specification
    id: str
    deviance: float
    converged: bool
    n_persons: int
    n_responses: int
    n_clusters: int | None
    n_parameters: int
    passes: int
    integration: str
    integration_error: float | None
    data_digest: str
    notes: list[str]
    items: pl.DataFrame
    parameters: pl.DataFrame
    covariance: np.ndarray
    variances: pl.DataFrame
    intraclass_correlations: pl.DataFrame
    effects: pl.DataFrame
    trace: pl.DataFrame
    curves: pl.DataFrame
    test_information: pl.DataFrame
    abilities: pl.DataFrame
    frozen: "Frozen"
    solution: "Solution | None" = field(default=None)
    source: tuple[Any, Layout] | None = field(default=None)

    def __repr__(self) -> str:
        state = "converged" if self.converged else "NOT converged"
        return (
            f"<Fit: {self.n_persons:,} persons, {self.n_parameters} parameters, deviance {self.deviance:.2f}, {state}>"
        )

    @property
    def log_likelihood(self) -> float:
        return -self.deviance / 2

    @property
    def is_weighted(self) -> bool:
        return bool(self.specification.weight or self.specification.school_weight)

    @property
    def aic(self) -> float | None:
        """None with sampling weights: their deviance is not that of a likelihood."""
        return None if self.is_weighted else self.deviance + 2 * self.n_parameters

    @property
    def bic(self) -> float | None:
        return None if self.is_weighted else self.deviance + math.log(self.n_persons) * self.n_parameters

    def with_source(self, data: Any, layout: Layout) -> "Fit":
        """Remembers how the data were read, so that new data are read alike, and the data themselves if given."""
        return replace(self, frozen=self.frozen.read_by(layout), source=None if data is None else (data, layout))

    def random_effects(self, level: str) -> pl.DataFrame:
        """The effects of one level, such as "school", with 95% intervals."""
        rows = self.effects.filter(pl.col("level") == level)
        if rows.is_empty():
            known = ", ".join(self.effects["level"].unique(maintain_order=True)) or "none"
            raise InputError(f"The model has no effects of '{level}'; it has: {known}. For persons, use scores().")
        return rows.drop("level").rename({"unit": level})

    def scores(self, method: str = "eap", *, engine: Engine | None = None) -> pl.DataFrame:
        """The id column, theta and se, for each dimension. A person without responses gets none."""
        from eirm_core.analysis.scores import scores

        return scores(self, method, engine)

    def summary(self) -> str:
        from eirm_core.results.summary import summary

        return summary(self)

    def save(self, folder: Uri) -> None:
        """Writes fit.json, items.csv, parameters.csv and the tables that `load_fit` reads. None describes a person."""
        from eirm_core.results.files import save_fit

        save_fit(self, folder)
