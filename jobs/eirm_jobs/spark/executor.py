"""What one Spark task does."""

import gc
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import pyarrow as pa

from eirm_core.engine import serial_blas
from eirm_core.errors import InputError

OUTCOMES = "position long, outcome binary"


@dataclass(frozen=True)
class Work:
    """A task and each Spark task's share of its pieces. They stay pickled until the versions are known to agree."""

    version: str
    task: bytes
    shares: list[bytes]

    def run(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for share in batch["id"].to_pylist():
                for position, outcome in self._outcomes(share):
                    yield pa.record_batch({"position": [position], "outcome": [pickle.dumps(outcome)]})
        _skip_modules_in_garbage_collection()

    def _outcomes(self, share: int) -> Iterator[tuple[int, object]]:
        """A mistake in the input is an outcome too: raised here, Spark would retry it and bury the message."""
        position = share
        try:
            _require_version(self.version)
            task = pickle.loads(self.task)
            for position, piece in pickle.loads(self.shares[share]):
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
