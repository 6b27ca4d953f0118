"""A step's output is kept under a digest of its inputs, so that running a cycle again repeats only what changed."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version

import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.items.dataset import Dataset

COMPLETE = ".complete"


@dataclass
class Steps:
    """`reused` names the steps whose output was already there."""

    root: str
    engine: str
    reused: list[str] = field(default_factory=list)
    checkpoints: str | None = None

    def once(
        self, step: str, inputs: tuple[object, ...], make: Callable[[str], object], root: str | None = None
    ) -> str:
        """The folder that `make` has filled, now or earlier. Inputs are datasets, frames or plain values."""
        digest = hashlib.sha256(
            repr((version("eirm"), self.engine, step, *map(_fingerprint, inputs))).encode()
        ).hexdigest()
        folder = storage.join(root or self.root, digest[:20])
        if storage.is_file(storage.join(folder, COMPLETE)):
            self.reused.append(step)
        else:
            make(folder)
            storage.write_bytes(storage.join(folder, COMPLETE), step.encode())
        return folder


def _fingerprint(value: object) -> object:
    if isinstance(value, Dataset):
        return value.id, _fingerprint(value.items), _fingerprint(value.unscaled), [p.key for p in value.partitions]
    return value.write_csv() if isinstance(value, pl.DataFrame) else value
