"""The one way to a fit: a request and a dataset give an estimate, and the estimate gives the tables."""

from collections.abc import Callable

import polars as pl

from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.estimation.marginal.maximum import driver_threads
from eirm_core.estimation.methods import estimate
from eirm_core.likelihood.objective import Step
from eirm_core.model.request.specification import Specification
from eirm_core.results.fit import Fit
from eirm_core.results.tables.assemble import assemble


def calibrate(
    dataset: Dataset,
    spec: Specification,
    *,
    engine: Engine,
    anchors: pl.DataFrame | None = None,
    progress: Callable[[Step], None] | None = None,
) -> Fit:
    found = estimate(dataset, spec, engine, anchors, progress)
    with driver_threads(found.solution.model):
        return Fit(**vars(assemble(found)))
