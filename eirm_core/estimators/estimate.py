"""specification + dataset -> model -> one of the other estimators -> fit."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import polars as pl

from eirm_core.data.dataset import Dataset
from eirm_core.engine import Engine, Threads, serial_blas
from eirm_core.estimators.problem import Problem
from eirm_core.model import register as sides
from eirm_core.model.centring import Centring
from eirm_core.model.model import build_model
from eirm_core.model.specification import Specification
from eirm_core.results.fit import Fit

MAX_RESPONSES = 30_000_000
LINEAR_SIDES = {sides.ITEM, sides.PERSON, sides.PERSON_BY_ITEM, sides.VARIANCE, sides.EFFECT}
# Imported on use, since some compile kernels. Each has a function `estimate`.
MODULES = {"cml": "sum_scores", "jml": "sum_scores", "pql": "quasi", "pql2": "quasi", "mql": "quasi"}


def estimate(dataset: Dataset, spec: Specification, engine: Engine, anchors: pl.DataFrame | None) -> Fit:
    method = spec.estimator
    if not isinstance(engine, Threads):
        method.refuse_spark()
    if anchors is not None:
        method.require("anchors")
    with serial_blas():
        problem = _problem(dataset, spec, engine, anchors)
        return import_module(f"eirm_core.estimators.{MODULES.get(spec.method, spec.method)}").estimate(problem)


def _problem(dataset: Dataset, spec: Specification, engine: Engine, anchors: pl.DataFrame | None) -> Problem:
    # A linear model has no steps. Shared ones are the fewest to leave out, and allow empty categories.
    has_steps = spec.method != "lmm" or spec.model != "rasch"
    model = build_model(dataset, spec if has_steps else replace(spec, model="rsm"), anchors, engine)
    parameters, start, _ = model.centring.restored(model.parameters, model.start)
    x = np.random.default_rng(0).uniform(0.1, 0.9, len(start))
    is_linear = np.allclose(parameters.values(x).flat(), parameters.matrix @ x + parameters.offset)
    if not is_linear or not set(parameters.sides) <= LINEAR_SIDES:
        raise spec.estimator.refusal("estimated slopes, guessing, or other products of parameters")
    if (n := round(model.census.counts.sum())) > MAX_RESPONSES:
        raise spec.estimator.refusal(f"{n:,} responses, since it holds them in memory; the limit is {MAX_RESPONSES:,}")
    centring = Centring(model.centring.centre, absorbed=False)
    return Problem(dataset, spec, replace(model, parameters=parameters, start=start, centring=centring), engine)
