"""From a request and a dataset to the maximum of the marginal likelihood."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import polars as pl
from scipy.special import chdtrc

from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine, serial_blas
from eirm_core.estimation.common.estimate import Estimate
from eirm_core.estimation.marginal.effects import effect_table
from eirm_core.estimation.marginal.laplace import maximise_laplace
from eirm_core.estimation.marginal.notes import notes_on, unidentified
from eirm_core.estimation.marginal.optimiser import Optimiser, Optimum
from eirm_core.estimation.marginal.restarts import maximise_mixture
from eirm_core.estimation.marginal.uncertainty import assess
from eirm_core.likelihood.objective import Objective, Step
from eirm_core.likelihood.persons.grid import Grid
from eirm_core.likelihood.solution import Solution
from eirm_core.model.model import Model, build_model
from eirm_core.model.parameters import sides
from eirm_core.model.request.specification import Specification
from eirm_core.model.totals import counts_by_item

MANY_PARAMETERS = 2500  # from here on the driver's own algebra is worth threads
SIGNIFICANT = 0.01
UNIT_HELD = (
    "The offset, or the terms that the dimensions share, are too weak to tell a dimension's unit, so its variance is "
    "held at 1. That fits as well."
)


def maximum_likelihood(
    dataset: Dataset,
    spec: Specification,
    engine: Engine,
    anchors: pl.DataFrame | None,
    progress: Callable[[Step], None] | None,
) -> Estimate:
    with serial_blas():
        model = build_model(dataset, spec, anchors, engine)
    for note in unidentified(model):
        logging.getLogger("eirm").warning(note)
    found = _maximum(dataset, model, engine, progress)
    if found.converged or not model.unit_from_terms:
        return found
    # A weight or a school variance near 0 tells nothing of the unit, and then any unit fits as well.
    held = _maximum(dataset, build_model(dataset, spec, anchors, engine, convention=True), engine, progress)
    assert held.deviance is not None and found.deviance is not None
    is_as_good = chdtrc(len(model.unit_from_terms), max(held.deviance - found.deviance, 0)) > SIGNIFICANT
    return replace(held, notes=[UNIT_HELD, *held.notes]) if held.converged and is_as_good else found


def driver_threads(model: Model) -> AbstractContextManager[object]:
    """Idle BLAS threads spin for a while after each of the driver's small products, on the cores that a pass needs."""
    return nullcontext() if len(model.parameters) > MANY_PARAMETERS else serial_blas()


def _maximum(dataset: Dataset, model: Model, engine: Engine, progress: Callable[[Step], None] | None) -> Estimate:
    with driver_threads(model):
        objective = Objective(model, engine, progress)
        if model.shared:
            optimum, shared = maximise_laplace(objective)
        elif model.design.spec.classes:
            optimum, shared = maximise_mixture(objective), None
        else:
            optimum, shared = Optimiser(objective).maximise(model.start), None
        uncertainty = assess(model, optimum.point, shared)
        parameters, x, move = model.centring.restored(model.parameters, uncertainty.x)
        covariance = uncertainty.covariance if move is None else move @ uncertainty.covariance @ move.T
        solution = Solution(dataset, replace(model, parameters=parameters), x, covariance, objective.accuracy)
        effects = effect_table(solution, shared, engine)
    return Estimate(
        specification=model.design.spec,
        solution=solution,
        converged=bool(optimum.converged and not uncertainty.faults),
        passes=len(objective.steps) + bool(model.of_levels),
        n_persons=model.n_persons,
        n_responses=int(sum(counts.sum() for counts in counts_by_item(model).values())),
        n_parameters=sum(side != sides.EFFECT for side in parameters.sides) - len(model.redundant),
        notes=notes_on(solution, optimum, uncertainty),
        effects=effects,
        deviance=float(-2 * optimum.point.log_likelihood),
        n_clusters=model.first_pass.n_clusters if optimum.point.meat is not None else None,
        integration=_integration(model, optimum),
        integration_error=optimum.integration_error,
        last_pass=optimum.point,
        steps=objective.steps,
    )


def _integration(model: Model, optimum: Optimum) -> str:
    """How the persons' effects were integrated. Deviances compare only between the first three."""
    assert optimum.point.rules is not None
    rule, nodes = optimum.point.rules.persons, model.design.spec.nodes
    if nodes and model.of_persons:
        adaptive = model.design.spec.adaptive
        return "Laplace" if nodes == 1 and adaptive else f"{nodes} {'adaptive' if adaptive else 'fixed'} nodes"
    return "grid" if isinstance(rule, Grid) else "quasi-Monte Carlo" if rule.sampled else "adaptive quadrature"
