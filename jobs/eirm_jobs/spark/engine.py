"""`Engine` on Spark. It uses DataFrame calls only, so classic Spark and Spark Connect run the same code."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import cloudpickle, inheritable_thread_target
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from eirm_core.engine import Arrays, Piece, Result, Source, Subtotal, grand_total, paired
from eirm_core.errors import InputError
from eirm_jobs.running.faults import Unavailable
from eirm_jobs.spark.cache import ArrayCache
from eirm_jobs.spark.executor import OUTCOMES, Work, installed_version

CACHE_BYTES = 16 * 2**30
JOB_BYTES = 32 * 2**20  # of results in one Spark job; the driver's JVM holds several copies of them

Share = list[tuple[int, Any]]


class Spark:
    """Runs one task for each core, looping over its pieces, because every further wave of tasks costs time."""

    def __init__(self, session: SparkSession, cache_bytes: int = CACHE_BYTES, job_bytes: int = JOB_BYTES) -> None:
        self._session, self._job_bytes = session, job_bytes
        self._cache = ArrayCache(cache_bytes)
        self._slots: dict[int, DataFrame] = {}
        self._waiter = ThreadPoolExecutor(1)

    def map(self, task: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
        """Pieces are dealt out in turn, so that results can be handed on in order before all have arrived."""
        n_tasks, numbered = min(self._n_cores(), len(pieces)), list(enumerate(pieces))
        return self._run(task, [numbered[first::n_tasks] for first in range(n_tasks)])

    def sweep(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Iterator[Result]:
        return self._run(self._on_arrays(task, sources), balanced(sources, self._n_cores()))

    def total(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Result:
        """Executors add up what they can, so the driver receives a few sums from each, however large the data."""
        on_source = self._on_arrays(task, sources)

        def add_up(share: Share) -> list[Subtotal]:
            return paired(Subtotal(position, 1, on_source(source)) for position, source in share)

        shares = [[numbered] for numbered in enumerate(balanced(sources, self._n_cores()))]
        return grand_total(subtotal for found in self._run(add_up, shares) for subtotal in found)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Executors that outlive us, as with Spark Connect, should not keep students' responses."""
        cache = self._cache
        with suppress(Exception):  # If the cluster is gone, so are its caches.
            list(self.map(lambda _: cache.clear(), range(self._n_cores())))
            for slots in self._slots.values():
                slots.unpersist()
        self._slots.clear()

    def _on_arrays(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Callable[[Source], Result]:
        cache, in_use = self._cache, {source.key for source in sources}
        return lambda source: task(cache.arrays(source, in_use))

    def _run(self, task: Callable[[Any], Result], shares: list[Share]) -> Iterator[Result]:
        """Results in the order of their positions. Tasks stop when they have too much to send, and go on next job."""
        arrived: dict[int, Any] = {}
        pickled, position = cloudpickle.dumps(task), 0
        while any(shares):
            found = dict(self._job(pickled, shares))
            shares = [[piece for piece in share if piece[0] not in found] for share in shares]
            arrived |= found
            while position in arrived:
                if isinstance(outcome := arrived.pop(position), InputError):
                    raise outcome
                yield outcome
                position += 1

    def _job(self, task: bytes, shares: list[Share]) -> Iterable[tuple[int, Any]]:
        pickled = [(share[0][0], cloudpickle.dumps(share)) if share else None for share in shares]
        work = Work(installed_version(), task, pickled, self._job_bytes // len(shares))
        try:
            table = self._collect(self._pinned(len(shares)).mapInArrow(work.run, OUTCOMES))
        except (PySparkException, Py4JError) as error:
            raise _explained(error) from error
        outcomes = (pickle.loads(outcome.as_buffer()) for outcome in table["outcome"])
        return zip(table["position"].to_pylist(), outcomes, strict=True)

    def _collect(self, frame: DataFrame) -> pa.Table:
        """On another thread: interrupted itself, PySpark would wait for the job and then report a failure."""
        session, tag = self._session, self._cache.name
        is_classic = isinstance(session, SparkSession)

        def collect() -> pa.Table:
            (session.sparkContext.addJobTag if is_classic else session.addTag)(tag)
            return frame.toArrow()

        job = self._waiter.submit(inheritable_thread_target(session)(collect) if is_classic else collect)
        try:
            return job.result()
        finally:
            if not job.done():
                (session.sparkContext.cancelJobsWithTag if is_classic else session.interruptTag)(tag)

    def _pinned(self, n_tasks: int) -> DataFrame:
        """A row for each task. Spark sends a task to the executor that cached its row, which also has its arrays."""
        if n_tasks not in self._slots:
            self._slots[n_tasks] = self._session.range(0, n_tasks, 1, n_tasks)
            with suppress(PySparkException):  # Serverless Spark has no cache.
                self._slots[n_tasks].cache()
        return self._slots[n_tasks]

    def _n_cores(self) -> int:
        if isinstance(self._session, SparkSession):
            return self._session.sparkContext.defaultParallelism
        return self._n_remote_cores

    @cached_property
    def _n_remote_cores(self) -> int:
        """Spark Connect does not tell, but by default it splits a range into one partition for each core."""
        return self._session.range(100_000).selectExpr("spark_partition_id()").distinct().count()


def balanced(sources: Sequence[Source], n_shares: int) -> list[Share]:
    """Runs of neighbours with about as many persons each. A very large school makes a very large partition."""
    sizes = np.array([getattr(getattr(source, "partition", None), "n_persons", 1) for source in sources])
    shares: dict[int, Share] = {}
    for position, middle in enumerate(np.cumsum(sizes) - sizes / 2):
        shares.setdefault(int(middle * n_shares / sizes.sum()), []).append((position, sources[position]))
    return list(shares.values())


def _explained(error: Exception) -> Exception:
    """Spark has tried the task four times by now. The last line that is no stack frame names the cause."""
    if "No module named 'eirm_" in str(error):
        return InputError(f"A Spark executor does not have eirm. Install eirm {installed_version()} on all of them.")
    lines = [line for line in str(error).splitlines() if line[:1].strip() and not line.startswith("Driver stack")]
    return Unavailable(f"Spark could not finish a job. Check its executors, and run again.\n{''.join(lines[-1:])}")
