"""specification + dataset -> model -> objective -> optimum -> fit."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import polars as pl
from scipy.special import chdtrc

from eirm_core.data.dataset import Dataset
from eirm_core.engine import Engine, serial_blas
from eirm_core.estimation.laplace import maximise_laplace
from eirm_core.estimation.objective import Objective, Step
from eirm_core.estimation.optimiser import Optimiser
from eirm_core.estimation.restarts import maximise_mixture
from eirm_core.estimation.solution import Solution
from eirm_core.estimation.uncertainty import assess
from eirm_core.model.model import Model, build_model
from eirm_core.model.specification import Specification
from eirm_core.results.assemble import assemble
from eirm_core.results.fit import Fit
from eirm_core.results.notes import unidentified

__all__ = ["Step", "calibrate"]

MANY_PARAMETERS = 2500  # from here on the driver's own algebra is worth threads
SIGNIFICANT = 0.01
UNIT_HELD = (
    "The offset, or the terms that the dimensions share, are too weak to tell a dimension's unit, so its variance is "
    "held at 1. That fits as well."
)


def calibrate(
    dataset: Dataset,
    spec: Specification,
    *,
    engine: Engine,
    anchors: pl.DataFrame | None = None,
    progress: Callable[[Step], None] | None = None,
) -> Fit:
    if spec.method != "mml":
        from eirm_core.estimators.estimate import estimate

        return estimate(dataset, spec, engine, anchors)
    with serial_blas():
        model = build_model(dataset, spec, anchors, engine)
    for note in unidentified(model):
        logging.getLogger("eirm").warning(note)
    fit = _maximum(dataset, model, engine, progress)
    if fit.converged or not model.unit_from_terms:
        return fit
    # A weight or a school variance near 0 tells nothing of the unit, and then any unit fits as well.
    held = _maximum(dataset, build_model(dataset, spec, anchors, engine, convention=True), engine, progress)
    assert held.deviance is not None and fit.deviance is not None
    is_as_good = chdtrc(len(model.unit_from_terms), max(held.deviance - fit.deviance, 0)) > SIGNIFICANT
    return replace(held, notes=[UNIT_HELD, *held.notes]) if held.converged and is_as_good else fit


def _maximum(dataset: Dataset, model: Model, engine: Engine, progress: Callable[[Step], None] | None) -> Fit:
    # Idle BLAS threads spin for a while after each of the driver's small products, on the cores that the pass needs.
    with nullcontext() if len(model.parameters) > MANY_PARAMETERS else serial_blas():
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
        return assemble(solution, optimum, uncertainty, shared, objective.steps, engine)
