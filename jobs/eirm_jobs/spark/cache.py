"""Partitions' arrays on an executor's own disk, shared by its Python workers through memory maps."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from eirm_core.engine import Arrays, Source


@dataclass(frozen=True)
class ArrayCache:
    """Made on the driver and used on executors. `limit` is in bytes for each executor."""

    limit: int
    name: str = field(default_factory=lambda: f"eirm-{secrets.token_hex(16)}")

    @property
    def folder(self) -> Path:
        # Spark removes its local directories when the executor ends, even if the driver was killed.
        spark_folder = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
        return Path(spark_folder or tempfile.gettempdir(), self.name)

    def arrays(self, source: Source, in_use: Collection[str]) -> Arrays:
        """The keys `in_use` are never evicted: sweeps go round in a circle, so each would be gone by its next turn."""
        entry = self.folder / source.key
        if entry.exists():
            return _read(entry)
        arrays = source.build()
        # A full disk, or another worker storing the same entry first, costs time but not the result.
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, exist_ok=True)
            if self._make_room(sum(array.nbytes for array in arrays.values()), in_use):
                _write(arrays, entry)
        return arrays

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _make_room(self, needed: int, in_use: Collection[str]) -> bool:
        sizes = {entry: sum(file.stat().st_size for file in entry.iterdir()) for entry in self.folder.glob("[!.]*")}
        excess = sum(sizes.values()) + needed - self.limit
        for entry in sorted(sizes, key=lambda entry: entry.stat().st_mtime):
            if excess > 0 and entry.name not in in_use:
                with tempfile.TemporaryDirectory(dir=self.folder, prefix=".") as discarded:
                    entry.rename(Path(discarded, "entry"))
                excess -= sizes[entry]
        return excess <= 0


def _write(arrays: Arrays, entry: Path) -> None:
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".") as scratch:
        draft = Path(scratch, "entry")
        draft.mkdir(mode=0o700)
        (draft / "names.json").write_text(json.dumps(list(arrays)))
        for number, array in enumerate(arrays.values()):
            np.save(draft / f"{number}.npy", array, allow_pickle=False)
        draft.rename(entry)


def _read(entry: Path) -> Arrays:
    # Copy-on-write maps count as writable. For read-only arrays numba would compile every kernel again.
    names = json.loads((entry / "names.json").read_text())
    return {name: np.asarray(np.load(entry / f"{number}.npy", mmap_mode="c")) for number, name in enumerate(names)}
