"""Fitting one model to a dataset, and writing its results."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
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
Progress = Callable[[Step], None]


@dataclass(frozen=True)
class Calibration:
    """All that decides a fit. `layout` is the one that read the dataset."""

    dataset: Dataset
    layout: Layout
    specification: Specification
    anchors: str | None

    def into(self, folder: Path, engine: Engine, progress: Progress) -> Fit:
        """Of the files written, only `SCORES` holds anything about single students."""
        fixed = read_table(self.anchors) if self.anchors else None
        fit = calibrate(self.dataset, self.specification, engine=engine, anchors=fixed, progress=progress)
        fit = fit.with_source(None, self.layout)
        fit.save(folder)
        if kinds := self.specification.estimator.scores:
            write_csv(fit.scores(kinds[0], engine=engine), folder / SCORES)
        return fit

    def once(self, steps: Steps, name: str, folder: Path, engine: Engine, progress: Progress) -> Fit:
        """Like `into`, unless an earlier run fitted the same. The fit comes back without its data."""

        def fit_into(place: str) -> None:
            checkpoints = storage.join(steps.checkpoints or steps.root, f"{Path(place).name}-passes")
            resuming = Checkpointed(engine, checkpoints)
            # The other methods have no passes to keep.
            self.into(Path(place), resuming if self.specification.method == "mml" else engine, progress)
            storage.remove_folder(checkpoints)
            if resuming.n_resumed:
                steps.reused.append(f"{resuming.n_resumed} passes of {name}")

        inputs = (self.dataset, self.layout, self.specification, self.anchors and storage.content_hash([self.anchors]))
        kept = steps.once(f"calibrate {name}", inputs, fit_into)
        return load_fit(shutil.copytree(kept, folder, ignore=shutil.ignore_patterns(COMPLETE)))
