"""What one Spark task does."""

import gc
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import pyarrow as pa

from eirm_core.engine import keep_freed_memory, serial_blas
from eirm_core.errors import InputError

OUTCOMES = "position long, outcome binary"


@dataclass(frozen=True)
class Work:
    """A task and each Spark task's share of its pieces. They stay pickled until the versions are known to agree.

    shares : each with its first position; None where nothing is left to do
    limit  : the bytes of outcomes after which a Spark task leaves the rest of its share undone
    """

    version: str
    task: bytes
    shares: list[tuple[int, bytes] | None]
    limit: int

    def run(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        keep_freed_memory()
        for batch in batches:
            for share in filter(None, (self.shares[number] for number in batch["id"].to_pylist())):
                sent = 0
                for position, outcome in self._outcomes(*share):
                    content = pickle.dumps(outcome)
                    yield pa.record_batch({"position": [position], "outcome": [content]})
                    if (sent := sent + len(content)) > self.limit:
                        break
        _skip_modules_in_garbage_collection()

    def _outcomes(self, position: int, share: bytes) -> Iterator[tuple[int, object]]:
        """A mistake in the input is an outcome too: raised here, Spark would retry it and bury the message."""
        try:
            _require_version(self.version)
            task = pickle.loads(self.task)
            for position, piece in pickle.loads(share):
                with serial_blas():
                    result = task(piece)
                yield position, result
        except InputError as error:
            yield position, error


@cache
def installed_version() -> str:
    return version("eirm")


def _require_version(on_driver: str) -> None:
    if installed_version() != on_driver:
        raise InputError(
            f"The driver runs eirm {on_driver}, but a Spark executor has {installed_version()}. "
            "Install the same version on all of them."
        )


@cache
def _skip_modules_in_garbage_collection() -> None:
    """Spark collects garbage after every task, which takes longer than a small pass once numba is loaded."""
    gc.collect()
    gc.freeze()
