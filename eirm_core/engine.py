"""Where per-person work runs. The likelihood is written against `Engine`; threads and Spark implement it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, reduce
from operator import add
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Arrays = dict[str, np.ndarray]
Piece = TypeVar("Piece")
Result = TypeVar("Result")

IDLE_BYTES = 2**29  # of arrays that threads keep from sweeps over other sources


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

    def total(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Result:
        """The sum of a sweep's results, to the same last bit on every engine."""


class Subtotal(NamedTuple):
    start: int
    size: int
    value: Any


def paired(subtotals: Iterable[Subtotal]) -> list[Subtotal]:
    """Adds neighbours along one fixed binary tree, so the rounding is the same however the work was shared out."""
    stack: list[Subtotal] = []
    for right in subtotals:
        while stack and stack[-1].size == right.size and stack[-1].start % (2 * right.size) == 0:
            left = stack.pop()
            right = Subtotal(left.start, 2 * left.size, left.value + right.value)
        stack.append(right)
    return stack


def grand_total(subtotals: Iterable[Subtotal]) -> Any:
    return reduce(add, (subtotal.value for subtotal in paired(subtotals)))


class Threads:
    """Runs in this process. Kernels and BLAS release the interpreter lock."""

    def __init__(self, workers: int | None = None) -> None:
        from numba import config

        keep_freed_memory()
        self._pool = ThreadPoolExecutor(workers or config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        self._built: dict[str, Arrays] = {}

    def map(self, task: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
        with serial_blas():
            yield from (self._pool.map if len(pieces) > 1 else map)(task, pieces)

    def sweep(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Iterator[Result]:
        self._evict({source.key for source in sources})
        return self.map(lambda source: task(self._arrays(source)), sources)

    def total(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Result:
        return grand_total(Subtotal(position, 1, one) for position, one in enumerate(self.sweep(task, sources)))

    def _evict(self, in_use: set[str]) -> None:
        idle = 0
        for key, arrays in reversed(list(self._built.items())):
            if key not in in_use:
                idle += sum(array.nbytes for array in arrays.values())
                if idle > IDLE_BYTES:
                    self._built.pop(key, None)

    def _arrays(self, source: Source) -> Arrays:
        if source.key not in self._built:
            self._built[source.key] = source.build()
        return self._built[source.key]


def keep_freed_memory() -> None:
    """glibc gives large blocks back, to be faulted in again, until it has freed a larger one; see mallopt(3)."""
    np.empty(30 * 2**20, np.uint8)


def serial_blas() -> AbstractContextManager[object]:
    """Partitions are the unit of parallel work; BLAS threads on top of them only compete."""
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
