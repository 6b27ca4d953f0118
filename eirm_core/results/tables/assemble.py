"""From an estimate, by whatever method, to the tables of its fit. What a method lacks is None or empty."""

from dataclasses import astuple, replace

import numpy as np
import polars as pl
from scipy import sparse
from scipy.linalg import block_diag

from eirm_core.estimation.common.delta import Derived
from eirm_core.estimation.common.estimate import Estimate
from eirm_core.likelihood.solution import Solution
from eirm_core.model.parameters import sides
from eirm_core.model.request.specification import CLASS
from eirm_core.model.totals import data_digest
from eirm_core.results.record.record import FitRecord
from eirm_core.results.record.saved_model import SavedModel
from eirm_core.results.tables.curves import ReportCurves
from eirm_core.results.tables.items import ItemEstimates
from eirm_core.results.tables.variances import CovarianceEntries, intraclass_table, variance_table

TRACE = {"pass": pl.Int64, "purpose": pl.String, "deviance": pl.Float64, "gap": pl.Float64, "n_nodes": pl.Int64}
CURVES = {"item": pl.String, "dimension": pl.String, "category": pl.Int64}
CURVES |= dict.fromkeys(("theta", "expected", "observed", "n"), pl.Float64)
INFORMATION = {"dimension": pl.String, "theta": pl.Float64, "information": pl.Float64}
ABILITIES = {"dimension": pl.String, "group": pl.String, "theta": pl.Float64, "share": pl.Float64}


def assemble(estimate: Estimate) -> FitRecord:
    solution, spec = estimate.solution, estimate.specification
    shown, items = _with_estimated_variances(estimate), ItemEstimates(solution)
    parameters, covariance = _parameters(estimate, shown)
    variances = [
        variance_table(shown, _factor_correlations(solution, items)),
        estimate.correlations,
        _residual(estimate),
    ]
    item_curves, test_information, abilities = _curves(estimate)
    fineness = max(solution.accuracy.fineness, solution.accuracy.level_fineness)
    trace = pl.DataFrame([astuple(step) for step in estimate.steps], TRACE, orient="row")
    return FitRecord(
        specification=spec,
        id=solution.dataset.id,
        deviance=estimate.deviance,
        converged=estimate.converged,
        n_persons=estimate.n_persons,
        n_responses=estimate.n_responses,
        n_clusters=estimate.n_clusters,
        n_parameters=estimate.n_parameters,
        passes=estimate.passes,
        integration=estimate.integration,
        integration_error=estimate.integration_error,
        data_digest=data_digest(solution.model),
        notes=estimate.notes,
        items=_items(estimate, items),
        parameters=parameters,
        covariance=covariance,
        variances=pl.concat(variances, how="diagonal"),
        intraclass_correlations=intraclass_table(shown),
        effects=estimate.effects,
        trace=trace.fill_nan(None),
        curves=item_curves,
        test_information=test_information,
        abilities=abilities,
        frozen=SavedModel.of(solution.dataset, solution.model, solution.x, items.rotation(solution.x), fineness),
        solution=solution,
        draws=estimate.posterior_tables.get("draws", pl.DataFrame()),
        posterior=estimate.posterior_tables.get("posterior", pl.DataFrame()),
        predictive_checks=estimate.posterior_tables.get("predictive_checks", pl.DataFrame()),
    )


def _with_estimated_variances(estimate: Estimate) -> Solution:
    """A method without a population has only the starting value of the persons' variance, which must not be shown."""
    solution, model = estimate.solution, estimate.solution.model
    if estimate.estimated is None or sides.VARIANCE in np.array(model.parameters.sides)[estimate.estimated]:
        return solution
    return replace(solution, model=replace(model, of_persons=[]))


def _parameters(estimate: Estimate, shown: Solution) -> tuple[pl.DataFrame, np.ndarray]:
    table, covariance = _parameter_table(shown)
    if estimate.estimated is not None:
        names = [shown.model.parameters.names[k] for k in estimate.estimated]
        kept = (table["term"].is_in(names) | (table["side"] == sides.VARIANCE)).to_numpy()
        table, covariance = table.filter(kept), covariance[np.ix_(kept, kept)]
    if estimate.residual_variance is not None:
        residual = _residual(estimate)[:1].with_columns(side=pl.lit(sides.VARIANCE))
        table, covariance = pl.concat([table, residual], how="diagonal"), block_diag(covariance, 0.0)
    return table, covariance


def _residual(estimate: Estimate) -> pl.DataFrame:
    if (variance := estimate.residual_variance) is None:
        return pl.DataFrame()
    return pl.DataFrame({"term": ["var(Residual)", "sd(Residual)"], "estimate": [variance, variance**0.5]})


def _items(estimate: Estimate, items: ItemEstimates) -> pl.DataFrame:
    if estimate.specification.classes:
        return _by_class(estimate.solution)
    if estimate.residual_variance is None:
        return items.frame()
    # A linear model of the scores has no item curves, and so no slopes or difficulties.
    return items.frame().select("item", pl.when(pl.col("n") > 0).then(pl.lit("linear")).alias("model"), "n", "status")


def _curves(estimate: Estimate) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The items' curves, the test's information and the distribution of ability, from the marginal likelihood."""
    if estimate.last_pass is None:
        return pl.DataFrame(schema=CURVES), pl.DataFrame(schema=INFORMATION), pl.DataFrame(schema=ABILITIES)
    curves = ReportCurves(estimate.solution, estimate.last_pass)
    return *curves.of_items(), curves.of_persons()


def _by_class(solution: Solution) -> pl.DataFrame:
    """The item table once for each class of a mixture."""
    predictors, labels = solution.model.design.on_items.predictors, range(1, len(solution.values.class_logits) + 1)
    if CLASS not in predictors:
        return ItemEstimates(solution).frame()
    tables = (
        ItemEstimates(solution, (predictors[CLASS] == str(k)).to_numpy()).frame().with_columns(**{CLASS: k})
        for k in labels
    )
    return pl.concat(tables, how="diagonal")


def _parameter_table(solution: Solution) -> tuple[pl.DataFrame, np.ndarray]:
    """The weights of the terms as they were estimated, then the variances and covariances."""
    parameters, x = solution.model.parameters, solution.x
    own = np.flatnonzero(~np.isin(parameters.sides, (sides.VARIANCE, sides.MIXING, sides.EFFECT)))
    entries = CovarianceEntries.of(solution)
    logits = np.flatnonzero(np.array(parameters.sides) == sides.MIXING)
    shares = Derived.numerically(lambda x: parameters.values(x).class_shares, x, logits)
    shown = Derived.stacked([Derived(x, sparse.eye_array(len(x), format="csr"))[own], entries.values, shares], len(x))
    rows = [(parameters.names[k], parameters.sides[k]) for k in own] + [
        (name, sides.VARIANCE) for name in entries.names
    ]
    rows += [(f"share({CLASS}[{k + 1}])", sides.MIXING) for k in range(len(shares.value))]
    term, side = pl.DataFrame(rows, {"term": pl.String, "side": pl.String}, orient="row")
    table = pl.DataFrame([term, *shown.columns("estimate", "se", solution.covariance), side])
    return table, shown.covariance(solution.covariance)


def _factor_correlations(solution: Solution, items: ItemEstimates) -> list[tuple[list[str], Derived]]:
    spec, names = solution.model.design.spec, solution.model.design.loadings.names
    if (spec.factors or 1) == 1 or spec.rotation != "oblimin":
        return []
    rows, columns = np.tril_indices(len(names), -1)

    def correlations(x: np.ndarray) -> np.ndarray:
        turn = items.rotation(x)
        return np.linalg.inv(turn.T @ turn)[rows, columns]

    labels = [
        f"cor({names[column]}, {names[row]} | {solution.dataset.id})" for row, column in zip(rows, columns, strict=True)
    ]
    return [(labels, Derived.numerically(correlations, solution.x, items.loading_parameters))]
