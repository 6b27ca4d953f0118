"""A fit keeps the sums of each pass. After a kill it reads them back, and so takes the very same steps again."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from zipfile import BadZipFile

import numpy as np

from eirm_core.data.files import storage
from eirm_core.engine import Arrays, Engine, Piece, Result, Source
from eirm_core.likelihood.sweep import PassSums, Sweep

LISTS = ("cells", "population", "score_variance")
ROUNDING = 1e-10  # by which another processor's steps may differ


class Checkpointed:
    """An engine for one fit. `folder` must be named by all that decides the fit: data, model and version."""

    def __init__(self, engine: Engine, folder: str) -> None:
        self._engine, self._folder = engine, folder
        self._kept = set(storage.list_folder(folder))
        self._n_passes = self.n_resumed = 0

    def map(self, task: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
        return self._engine.map(task, pieces)

    def sweep(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Iterator[Result]:
        return self._engine.sweep(task, sources)

    def total(self, task: Callable[[Arrays], Any], sources: Sequence[Source]) -> Any:
        if not isinstance(task, Sweep):
            return self._engine.total(task, sources)
        self._n_passes += 1
        name = f"{self._n_passes:05}.npz"
        uri, question = storage.join(self._folder, name), _question(task)
        if name in self._kept and (sums := _read(uri, question)):
            self.n_resumed += 1
            return sums
        self._kept.clear()
        sums = self._engine.total(task, sources)
        _write(uri, question, sums)
        return sums


def _question(task: Sweep) -> np.ndarray:
    return np.r_[task.need, [rule.size for rule in task.level_rules], task.values.flat()]


def _write(uri: str, question: np.ndarray, sums: PassSums) -> None:
    arrays = {f"{name} {number}": array for name in LISTS for number, array in enumerate(getattr(sums, name))}
    content = io.BytesIO()
    np.savez(content, question=question, log_likelihood=sums.log_likelihood, reach=sums.reach, **arrays)
    storage.write_bytes(uri, content.getvalue())


def _read(uri: str, question: np.ndarray) -> PassSums | None:
    """A checkpoint that is damaged, or answers another question, only costs its pass."""
    try:
        with np.load(io.BytesIO(storage.read_bytes(uri))) as file:
            arrays = dict(file)
    except (BadZipFile, EOFError, ValueError):
        return None
    if arrays["question"].shape != question.shape or np.abs(arrays["question"] - question).max() > ROUNDING:
        return None
    lists = ([array for key, array in arrays.items() if key.startswith(name)] for name in LISTS)
    return PassSums(arrays["log_likelihood"][()], arrays["reach"], *lists)
