"""specification + dataset -> model -> objective -> optimum -> fit."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import polars as pl

from eirm_core.data.dataset import Dataset
from eirm_core.engine import Engine, serial_blas
from eirm_core.estimation.laplace import maximise_laplace
from eirm_core.estimation.objective import Objective, Step
from eirm_core.estimation.optimiser import Optimiser
from eirm_core.estimation.restarts import maximise_mixture
from eirm_core.estimation.solution import Solution
from eirm_core.estimation.uncertainty import assess
from eirm_core.model.model import build_model
from eirm_core.model.specification import Specification
from eirm_core.results.assemble import assemble
from eirm_core.results.fit import Fit
from eirm_core.results.notes import unidentified

__all__ = ["Step", "calibrate"]

MANY_PARAMETERS = 2500  # from here on the driver's own algebra is worth threads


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
    # Idle BLAS threads spin for a while after each of the driver's small products, on the cores that the pass needs.
    with ExitStack() as serial:
        serial.enter_context(serial_blas())
        model = build_model(dataset, spec, anchors, engine)
        for note in unidentified(model):
            logging.getLogger("eirm").warning(note)
        if len(model.parameters) > MANY_PARAMETERS:
            serial.close()
        objective = Objective(model, engine, progress)
        if model.shared:
            optimum, shared = maximise_laplace(objective)
        else:
            optimum = maximise_mixture(objective) if spec.classes else Optimiser(objective).maximise(model.start)
            shared = None
        uncertainty = assess(model, optimum.point, shared)
        parameters, x, move = model.centring.restored(model.parameters, uncertainty.x)
        covariance = uncertainty.covariance if move is None else move @ uncertainty.covariance @ move.T
        solution = Solution(dataset, replace(model, parameters=parameters), x, covariance, objective.accuracy)
        return assemble(solution, optimum, uncertainty, shared, objective.steps, engine)
