"""Input that cannot be split, parked in pieces that any worker can read."""

from collections.abc import Iterator

from eirm_core.data.files import storage
from eirm_core.data.readers.table import Slice, Table


def park(tables: list[Table], scratch: str) -> Iterator[tuple[int, Slice, str]]:
    """Streams the files that cannot be split into pieces that any worker can read."""
    for file, table in enumerate(tables):
        for number, part in enumerate(table.slices()):
            stem = storage.join(scratch, f"{file}-{number}")
            yield file, part.parked(storage.join(stem, "input")), stem
