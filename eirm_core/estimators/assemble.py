"""From an estimator's results to the `Fit` that users see. What does not apply is None or empty."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from eirm_core.analysis.scores import accuracy_reaching
from eirm_core.estimation.solution import Solution
from eirm_core.estimators.problem import Problem, UnitEffects
from eirm_core.integration.accuracy import Accuracy
from eirm_core.model import register as sides
from eirm_core.model.frozen import Frozen
from eirm_core.results.assemble import data_digest, parameter_table
from eirm_core.results.effects import SCHEMA, Z_95, effect_rows
from eirm_core.results.fit import Fit
from eirm_core.results.items import ItemTable
from eirm_core.results.notes import notes_on_data
from eirm_core.results.variances import intraclass_table, variance_table

TRACE = {"pass": pl.Int64, "purpose": pl.String, "deviance": pl.Float64, "gap": pl.Float64, "n_nodes": pl.Int64}
CURVES = {"item": pl.String, "dimension": pl.String, "category": pl.Int64}
CURVES |= dict.fromkeys(("theta", "expected", "observed", "n"), pl.Float64)
INFORMATION = {"dimension": pl.String, "theta": pl.Float64, "information": pl.Float64}
ABILITIES = {"dimension": pl.String, "group": pl.String, "theta": pl.Float64, "share": pl.Float64}


def assemble(
    problem: Problem,
    x: np.ndarray,
    covariance: np.ndarray,
    estimated: np.ndarray,
    *,
    converged: bool,
    passes: int,
    deviance: float | None = None,
    effects: Sequence[pl.DataFrame] = (),
    notes: Sequence[str] = (),
) -> Fit:
    """`covariance` is that of x[estimated]. The model's other parameters play no part in this method."""
    model, full = problem.model, np.zeros((len(x), len(x)))
    full[np.ix_(estimated, estimated)] = covariance
    solution = shown = Solution(problem.dataset, model, x, full, _accuracy(problem, x))
    if not np.isin(np.array(model.parameters.sides)[estimated], sides.VARIANCE).any():
        shown = replace(solution, model=replace(model, of_persons=[]))
    parameters, covariance = parameter_table(shown)
    names = [model.parameters.names[k] for k in estimated]
    kept = (parameters["term"].is_in(names) | (parameters["side"] == sides.VARIANCE)).to_numpy()
    failure = "The fit did not converge, so do not use the estimates. Simplify the model or raise `max_passes`."
    failed = not converged and problem.spec.estimator.honours("max_passes")
    return Fit(
        specification=problem.spec,
        id=problem.dataset.id,
        deviance=deviance,
        converged=bool(converged),
        n_persons=model.n_persons,
        n_responses=len(problem.score),
        n_clusters=None,
        n_parameters=len(estimated),
        passes=passes,
        integration="none",
        integration_error=None,
        data_digest=data_digest(model),
        notes=[*[failure] * failed, *notes, *notes_on_data(solution)],
        items=ItemTable(solution).frame(),
        parameters=parameters.filter(kept),
        covariance=covariance[np.ix_(kept, kept)],
        variances=variance_table(shown, []),
        intraclass_correlations=intraclass_table(shown),
        effects=pl.concat([_with_intervals(pl.DataFrame(schema=SCHEMA)), *effects]),
        trace=pl.DataFrame(schema=TRACE),
        curves=pl.DataFrame(schema=CURVES),
        test_information=pl.DataFrame(schema=INFORMATION),
        abilities=pl.DataFrame(schema=ABILITIES),
        frozen=Frozen.of(problem.dataset, model, x, np.eye(len(model.design.loadings.names)), 0),
        solution=solution,
    )


def effects_of(units: UnitEffects, estimate: np.ndarray, se: np.ndarray) -> pl.DataFrame:
    """From an estimate and a standard error for each column of the design."""
    block, columns = units.covariance, units.columns
    return _with_intervals(
        effect_rows(block.level, pl.Series(units.labels), block.terms, estimate[columns], se[columns])
    )


def _with_intervals(table: pl.DataFrame) -> pl.DataFrame:
    margin = Z_95 * pl.col("se")
    return table.with_columns(lower=pl.col("estimate") - margin, upper=pl.col("estimate") + margin)


def _accuracy(problem: Problem, x: np.ndarray) -> Accuracy:
    """For scores and fit statistics."""
    model, regression = problem.model, problem.model.parameters.values(x).regression
    departures = np.vstack([shard.regressors @ regression[: model.design.persons.n_given] for shard in problem.shards])
    largest = max(np.abs(shard.level_designs).max(initial=0) for shard in problem.shards)
    return accuracy_reaching(model, regression, departures, largest)
