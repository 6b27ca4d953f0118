"""What a fit consists of. All that is computed from a fit reads this, and `Fit` puts the methods on it."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from eirm_core.data.files.layout import Layout
from eirm_core.model.request.specification import Specification

if TYPE_CHECKING:
    from eirm_core.likelihood.solution import Solution
    from eirm_core.results.record.saved_model import SavedModel


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord:
    """
    deviance          : -2 log-likelihood, without any prior; None for a method that has no likelihood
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
    draws, posterior  : of Gibbs sampling: a column for each term; and its mean, sd, lower, upper, rhat and ess
    predictive_checks : of Gibbs sampling: item and p, which is small where the model does not fit
    frozen            : what it takes to apply the model to other data
    solution, source  : the model on its data, and those data as they were given; a fit that was loaded has neither
    """

    specification: Specification
    id: str
    deviance: float | None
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
    frozen: "SavedModel"
    solution: "Solution | None" = field(default=None)
    source: tuple[Any, Layout] | None = field(default=None)
    draws: pl.DataFrame = field(default_factory=pl.DataFrame)
    posterior: pl.DataFrame = field(default_factory=pl.DataFrame)
    predictive_checks: pl.DataFrame = field(default_factory=pl.DataFrame)

    def __repr__(self) -> str:
        state = "converged" if self.converged else "NOT converged"
        figure = f"by {self.specification.method}" if self.deviance is None else f"deviance {self.deviance:.2f}"
        return f"<Fit: {self.n_persons:,} persons, {self.n_parameters} parameters, {figure}, {state}>"

    @property
    def log_likelihood(self) -> float | None:
        return None if self.deviance is None else -self.deviance / 2

    @property
    def is_weighted(self) -> bool:
        return self.specification.is_weighted

    @property
    def aic(self) -> float | None:
        """None with sampling weights, JML or REML, whose deviances do not compare models."""
        return self._criterion(2)

    @property
    def bic(self) -> float | None:
        return self._criterion(math.log(self.n_persons))

    def _criterion(self, penalty: float) -> float | None:
        if self.deviance is None or self.is_weighted or self.specification.reml or self.specification.method == "jml":
            return None
        return self.deviance + penalty * self.n_parameters
