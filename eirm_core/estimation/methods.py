"""The one place that chooses among the methods of estimation."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

import numpy as np
import polars as pl

from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine, Threads, serial_blas
from eirm_core.estimation.common.estimate import Estimate
from eirm_core.estimation.common.problem import EstimationProblem
from eirm_core.estimation.marginal.maximum import maximum_likelihood
from eirm_core.likelihood.objective import Step
from eirm_core.model.model import build_model
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.centring import Centring
from eirm_core.model.request.specification import Specification

MAX_RESPONSES = 30_000_000
LINEAR_SIDES = {sides.ITEM, sides.PERSON, sides.PERSON_BY_ITEM, sides.VARIANCE, sides.EFFECT}
# Each has a function `estimate`. They are imported on use, since some compile kernels.
IN_MEMORY = {
    "cml": "conditional.sum_scores",
    "jml": "conditional.sum_scores",
    "gibbs": "linear.gibbs",
    "pql": "linear.quasi",
    "pql2": "linear.quasi",
    "mql": "linear.quasi",
    "lmm": "linear.lmm",
    "gee": "gee.equations",
}


def estimate(
    dataset: Dataset,
    spec: Specification,
    engine: Engine,
    anchors: pl.DataFrame | None,
    progress: Callable[[Step], None] | None,
) -> Estimate:
    if spec.method not in IN_MEMORY:
        return maximum_likelihood(dataset, spec, engine, anchors, progress)
    if not isinstance(engine, Threads):
        spec.estimator.refuse_spark()
    if anchors is not None:
        spec.estimator.require("anchors")
    with serial_blas():
        problem = _problem(dataset, spec, engine, anchors)
        return import_module(f"{__package__}.{IN_MEMORY[spec.method]}").estimate(problem)


def _problem(dataset: Dataset, spec: Specification, engine: Engine, anchors: pl.DataFrame | None) -> EstimationProblem:
    # A linear model has no steps. Shared ones are the fewest to leave out, and allow empty categories.
    has_steps = spec.method != "lmm" or spec.model != "rasch"
    model = build_model(dataset, spec if has_steps else replace(spec, model="rsm"), anchors, engine)
    parameters, start, _ = model.centring.restored(model.parameters, model.start)
    x = np.random.default_rng(0).uniform(0.1, 0.9, len(start))
    is_linear = np.allclose(parameters.values(x).flat(), parameters.matrix @ x + parameters.offset)
    if not is_linear or not set(parameters.sides) <= LINEAR_SIDES:
        raise spec.estimator.refusal("estimated slopes, guessing, or other products of parameters")
    if (n := round(model.first_pass.counts.sum())) > MAX_RESPONSES:
        raise spec.estimator.refusal(f"{n:,} responses, since it holds them in memory; the limit is {MAX_RESPONSES:,}")
    centring = Centring(model.centring.centre, absorbed=False)
    return EstimationProblem(
        dataset, spec, replace(model, parameters=parameters, start=start, centring=centring), engine
    )
