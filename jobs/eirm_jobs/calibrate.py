"""Fitting one model to a dataset, and writing its results."""

from collections.abc import Callable
from pathlib import Path

from eirm_core.data.dataset import Dataset
from eirm_core.data.layout import Layout
from eirm_core.data.tables import read_table, write_csv
from eirm_core.engine import Engine
from eirm_core.estimation.calibrate import Step, calibrate
from eirm_core.model.specification import Specification
from eirm_core.results.fit import Fit

SCORES = "scores.csv"


def calibrate_into(
    folder: Path,
    dataset: Dataset,
    layout: Layout,
    specification: Specification,
    engine: Engine,
    anchors: str | None = None,
    progress: Callable[[Step], None] | None = None,
) -> Fit:
    """Of the files written, only `SCORES` holds anything about single students."""
    fixed = read_table(anchors) if anchors else None
    fit = calibrate(dataset, specification, engine=engine, anchors=fixed, progress=progress).with_source(None, layout)
    fit.save(folder)
    write_csv(fit.scores("eap", engine=engine), folder / SCORES)
    return fit
