"""Fitting one model to a dataset, and writing its results."""

import shutil
from collections.abc import Callable
from pathlib import Path

from eirm_core.data import storage
from eirm_core.data.dataset import Dataset
from eirm_core.data.layout import Layout
from eirm_core.data.tables import read_table, write_csv
from eirm_core.engine import Engine
from eirm_core.estimation.calibrate import Step, calibrate
from eirm_core.model.specification import Specification
from eirm_core.results.files import load_fit
from eirm_core.results.fit import Fit
from eirm_jobs.checkpoints import Checkpointed
from eirm_jobs.reuse import COMPLETE, Steps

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
    if kinds := specification.estimator.scores:
        write_csv(fit.scores(kinds[0], engine=engine), folder / SCORES)
    return fit


def calibrate_once(
    steps: Steps,
    name: str,
    folder: Path,
    dataset: Dataset,
    layout: Layout,
    specification: Specification,
    engine: Engine,
    anchors: str | None = None,
    progress: Callable[[Step], None] | None = None,
) -> Fit:
    """Like `calibrate_into`, unless an earlier run fitted the same. The fit comes back without its data."""

    def fit_into(place: str) -> None:
        checkpoints = storage.join(steps.checkpoints or steps.root, f"{Path(place).name}-passes")
        resuming = Checkpointed(engine, checkpoints)
        own = resuming if specification.method == "mml" else engine  # the other methods have no passes to keep
        calibrate_into(Path(place), dataset, layout, specification, own, anchors, progress)
        storage.remove_folder(checkpoints)
        if resuming.n_resumed:
            steps.reused.append(f"{resuming.n_resumed} passes of {name}")

    kept = steps.once(
        f"calibrate {name}",
        (dataset, layout, specification, anchors and storage.content_hash([anchors])),
        fit_into,
    )
    return load_fit(shutil.copytree(kept, folder, ignore=shutil.ignore_patterns(COMPLETE)))
