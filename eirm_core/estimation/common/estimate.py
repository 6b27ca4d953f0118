"""What every method of estimation returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from eirm_core.estimation.common.effects import SCHEMA, with_intervals
from eirm_core.estimation.common.notes import NOT_CONVERGED, notes_on_data
from eirm_core.estimation.common.problem import EstimationProblem
from eirm_core.likelihood.accuracy import Accuracy, accuracy_reaching
from eirm_core.likelihood.objective import Point, Step
from eirm_core.likelihood.solution import Solution
from eirm_core.model.request.specification import Specification


@dataclass(frozen=True)
class Estimate:
    """
    specification : as the user gave it
    solution      : the model at its estimates, with their covariance
    n_parameters  : those that were free
    estimated     : the places of the parameters that this method has; None if it has all of the model's
    deviance      : None for a method without a likelihood
    n_clusters    : the independent units of a sandwich
    effects       : of schools, random items and the like

    Of marginal maximum likelihood:
    last_pass     : with the expected counts at the maximum
    steps         : one for each pass over the responses

    Of other methods:
    correlations      : the working correlations of GEE, as term, estimate and se
    residual_variance : of the linear model
    posterior_tables  : of Gibbs sampling, by their names in a fit
    """

    specification: Specification
    solution: Solution
    converged: bool
    passes: int
    n_persons: int
    n_responses: int
    n_parameters: int
    notes: list[str]
    effects: pl.DataFrame
    estimated: np.ndarray | None = None
    deviance: float | None = None
    n_clusters: int | None = None
    integration: str = "none"
    integration_error: float | None = None
    last_pass: Point | None = None
    steps: Sequence[Step] = ()
    correlations: pl.DataFrame = field(default_factory=pl.DataFrame)
    residual_variance: float | None = None
    posterior_tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        problem: EstimationProblem,
        x: np.ndarray,
        covariance: np.ndarray,
        estimated: np.ndarray,
        *,
        converged: bool,
        effects: Sequence[pl.DataFrame] = (),
        notes: Sequence[str] = (),
        **facts: Any,
    ) -> "Estimate":
        """For a method that holds all responses in memory.

        x          : (n_parameters,) of the model
        covariance : of x[estimated]. The model's other parameters play no part in this method
        facts      : any other fields
        """
        whole = np.zeros((len(x), len(x)))
        whole[np.ix_(estimated, estimated)] = covariance
        solution = Solution(problem.dataset, problem.model, x, whole, _accuracy(problem, x))
        ran_out = not converged and problem.spec.estimator.honours("max_passes")
        counts: dict[str, Any] = {
            "n_persons": problem.model.n_persons,
            "n_responses": len(problem.score),
            "n_parameters": len(estimated),
        }
        return cls(
            specification=problem.spec,
            solution=solution,
            converged=bool(converged),
            estimated=estimated,
            notes=[*([NOT_CONVERGED] if ran_out else []), *notes, *notes_on_data(solution)],
            effects=pl.concat([with_intervals(pl.DataFrame(schema=SCHEMA)), *effects]),
            **(counts | facts),
        )


def _accuracy(problem: EstimationProblem, x: np.ndarray) -> Accuracy:
    """For scores and fit statistics."""
    model, regression = problem.model, problem.model.parameters.values(x).regression
    departures = np.vstack([shard.regressors @ regression[: model.design.persons.n_given] for shard in problem.shards])
    largest = max(np.abs(shard.level_designs).max(initial=0) for shard in problem.shards)
    return accuracy_reaching(model, regression, departures, largest)
