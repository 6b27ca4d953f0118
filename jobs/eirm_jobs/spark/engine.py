"""`Engine` on Spark. It uses DataFrame calls only, so classic Spark and Spark Connect run the same code."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Self

from pyspark import cloudpickle
from pyspark.sql import SparkSession

from eirm_core.engine import Arrays, Piece, Result, Source
from eirm_core.errors import InputError
from eirm_jobs.spark.cache import ArrayCache
from eirm_jobs.spark.executor import OUTCOMES, Work, installed_version

CACHE_BYTES = 16 * 2**30


class Spark:
    """Runs one task for each core, looping over its pieces, because every further wave of tasks costs time."""

    def __init__(self, session: SparkSession, cache_bytes: int = CACHE_BYTES) -> None:
        self._session = session
        self._cache = ArrayCache(cache_bytes)

    def map(self, task: Callable[[Piece], Result], pieces: Sequence[Piece]) -> Iterator[Result]:
        if not pieces:
            return
        n_tasks = min(self._n_cores(), len(pieces))
        numbered = list(enumerate(pieces))
        shares = [cloudpickle.dumps(numbered[first::n_tasks]) for first in range(n_tasks)]
        work = Work(installed_version(), cloudpickle.dumps(task), shares)
        table = self._session.range(0, n_tasks, 1, n_tasks).mapInArrow(work.run, OUTCOMES).toArrow()
        for row in table["position"].to_numpy().argsort():
            outcome = pickle.loads(table["outcome"][row].as_buffer())
            if isinstance(outcome, InputError):
                raise outcome
            yield outcome

    def sweep(self, task: Callable[[Arrays], Result], sources: Sequence[Source]) -> Iterator[Result]:
        cache, in_use = self._cache, {source.key for source in sources}
        return self.map(lambda source: task(cache.arrays(source, in_use)), sources)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Executors that outlive us, as with Spark Connect, should not keep students' responses."""
        cache = self._cache
        with suppress(Exception):  # If the cluster is gone, so are its caches.
            list(self.map(lambda _: cache.clear(), range(self._n_cores())))

    def _n_cores(self) -> int:
        if isinstance(self._session, SparkSession):
            return self._session.sparkContext.defaultParallelism
        return self._n_remote_cores

    @cached_property
    def _n_remote_cores(self) -> int:
        """Spark Connect does not tell, but by default it splits a range into one partition for each core."""
        return self._session.range(100_000).selectExpr("spark_partition_id()").distinct().count()
