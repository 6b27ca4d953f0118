"""Where per-person work runs. The likelihood is written against `Engine`; threads and Spark implement it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Arrays = dict[str, np.ndarray]
Piece = TypeVar("Piece")
Result = TypeVar("Result")


class Source(Protocol):
    """A picklable recipe for one partition's arrays."""

    @property
    def key(self) -> str:
        """A hex digest. Equal keys promise equal arrays, so an engine may cache by it."""

    def build(self) -> Arrays: ...


class Engine(Protocol):
    """Results come in the order of the inputs, so sums do not depend on scheduling."""

    def map(self, task: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]: ...

    def sweep(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Iterator[Result]:
        """Like `map`, on arrays that are built at first use and kept for later sweeps."""


class Threads:
    """Runs in this process. Kernels and BLAS release the interpreter lock."""

    def __init__(self, workers: int | None = None) -> None:
        from numba import config

        self._pool = ThreadPoolExecutor(workers or config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        self._built: dict[str, Arrays] = {}

    def map(self, task: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
        with serial_blas():
            yield from (self._pool.map if len(pieces) > 1 else map)(task, pieces)

    def sweep(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Iterator[Result]:
        return self.map(lambda source: task(self._arrays(source)), sources)

    def _arrays(self, source: Source) -> Arrays:
        if source.key not in self._built:
            self._built[source.key] = source.build()
        return self._built[source.key]


def serial_blas() -> AbstractContextManager[object]:
    """Partitions are the unit of parallel work; BLAS threads on top of them only compete."""
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
