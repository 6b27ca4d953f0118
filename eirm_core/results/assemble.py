"""From a solution to the `Fit` that users see."""

import hashlib
from dataclasses import asdict

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.engine import Engine
from eirm_core.estimation.laplace import SharedPosterior
from eirm_core.estimation.objective import Step
from eirm_core.estimation.optimiser import Optimum
from eirm_core.estimation.solution import Solution
from eirm_core.estimation.uncertainty import Uncertainty
from eirm_core.integration.grid import Grid
from eirm_core.model import register as sides
from eirm_core.model.derived import members_of, pattern_bits
from eirm_core.model.estimability import category_counts
from eirm_core.model.frozen import Frozen
from eirm_core.model.model import Model
from eirm_core.model.specification import CLASS
from eirm_core.results.curves import Curves
from eirm_core.results.delta import Derived
from eirm_core.results.effects import effect_table
from eirm_core.results.fit import Fit
from eirm_core.results.items import ItemTable
from eirm_core.results.notes import notes_on
from eirm_core.results.variances import CovarianceEntries, intraclass_table, variance_table


def assemble(
    solution: Solution,
    optimum: Optimum,
    uncertainty: Uncertainty,
    shared: SharedPosterior | None,
    steps: list[Step],
    engine: Engine,
) -> Fit:
    model, spec = solution.model, solution.model.design.spec
    items, curves = ItemTable(solution), Curves(solution, optimum.point)
    parameters, covariance = parameter_table(solution)
    item_curves, test_information = curves.of_items()
    trace = pl.DataFrame([asdict(step) for step in steps], schema_overrides={"gap": pl.Float64}).rename(
        {"number": "pass"}
    )
    fineness = max(solution.accuracy.fineness, solution.accuracy.level_fineness)
    return Fit(
        specification=spec,
        id=solution.dataset.id,
        deviance=float(-2 * optimum.point.log_likelihood),
        converged=bool(optimum.converged and not uncertainty.faults),
        n_persons=model.n_persons,
        n_responses=int(sum(counts.sum() for counts in _counts_by_item(model).values())),
        n_clusters=model.census.n_clusters if optimum.point.meat is not None else None,
        n_parameters=sum(side != sides.EFFECT for side in model.parameters.sides) - len(model.redundant),
        passes=len(steps) + bool(model.of_levels),
        integration=_integration(model, optimum),
        integration_error=optimum.integration_error,
        data_digest=data_digest(model),
        notes=notes_on(solution, optimum, uncertainty),
        items=_by_class(solution) if spec.classes else items.frame(),
        parameters=parameters,
        covariance=covariance,
        variances=variance_table(solution, _factor_correlations(solution, items)),
        intraclass_correlations=intraclass_table(solution),
        effects=effect_table(solution, shared, engine),
        trace=trace.fill_nan(None),
        curves=item_curves,
        test_information=test_information,
        abilities=curves.of_persons(),
        frozen=Frozen.of(solution.dataset, model, solution.x, items.rotation(solution.x), fineness),
        solution=solution,
    )


def _by_class(solution: Solution) -> pl.DataFrame:
    """The item table once for each class of a mixture."""
    predictors, labels = solution.model.design.on_items.predictors, range(1, len(solution.values.class_logits) + 1)
    if CLASS not in predictors:
        return ItemTable(solution).frame()
    tables = (
        ItemTable(solution, (predictors[CLASS] == str(k)).to_numpy()).frame().with_columns(**{CLASS: k}) for k in labels
    )
    return pl.concat(tables, how="diagonal")


def parameter_table(solution: Solution) -> tuple[pl.DataFrame, np.ndarray]:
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


def _factor_correlations(solution: Solution, items: ItemTable) -> list[tuple[list[str], Derived]]:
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


def _integration(model: Model, optimum: Optimum) -> str:
    """How the persons' effects were integrated. Deviances compare only between the first three."""
    assert optimum.point.rules is not None
    rule, nodes = optimum.point.rules.persons, model.design.spec.nodes
    if nodes and model.of_persons:
        adaptive = model.design.spec.adaptive
        return "Laplace" if nodes == 1 and adaptive else f"{nodes} {'adaptive' if adaptive else 'fixed'} nodes"
    return "grid" if isinstance(rule, Grid) else "quasi-Monte Carlo" if rule.sampled else "adaptive quadrature"


def _counts_by_item(model: Model) -> dict[str, np.ndarray]:
    """The user's items, also where the model joins them in bundles."""
    counts = category_counts(model.design, model.census.counts).round().astype(int)
    found: dict[str, np.ndarray] = {}
    for members, row in zip(members_of(model.design.reader.items), counts, strict=True):
        ones = row[: 1 << len(members)] @ pattern_bits(len(members))
        found |= {
            name: row if len(members) == 1 else np.array([row.sum() - n, n])
            for name, n in zip(members, ones, strict=True)
        }
    return found


def data_digest(model: Model) -> str:
    """Equal for fits to the same responses with the same weights, whatever the model, the layout or the order."""
    by_item = sorted((item, np.trim_zeros(row, "b").tolist()) for item, row in _counts_by_item(model).items())
    spec = model.design.spec
    return hashlib.sha256(repr((by_item, model.n_persons, spec.weight, spec.school_weight)).encode()).hexdigest()
