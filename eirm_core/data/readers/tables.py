"""Small tables in, and result tables out."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.text import guard
from eirm_core.data.readers import open_table, read_whole

CSV_ROWS = 200_000  # turned into text at a time
TEXT = (pl.String, pl.Categorical, pl.Enum)


def read_table(source: Any, names: Sequence[str] = (), text: Sequence[str] = ("item",)) -> pl.DataFrame:
    """Reads a file of any supported kind, or a Polars or pandas frame, giving each column its natural type.

    names : expected columns; they mark the header below a title, and a header in another case takes their spelling
    text  : like `names`, for columns that stay text even if they hold only digits
    """
    return read_whole(open_table(source, [*names, *text]), names, text)


def write_csv(frame: pl.DataFrame, uri: storage.Uri) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front, which `read_table` takes off."""
    storage.write_pieces(uri, _csv_pieces(frame))


def _csv_pieces(frame: pl.DataFrame) -> Iterator[bytes]:
    names = guard(pl.Series(frame.columns, dtype=pl.String))
    text = {column.name: column.cast(pl.String) for column in frame if column.dtype in TEXT}
    # Excel reads a file as UTF-8 only if it starts with a byte-order mark, which plain ASCII is better without.
    if any(column.str.contains(r"[^\x00-\x7f]").any() for column in (names, *text.values())):
        yield BOM_UTF8
    for start in range(0, max(frame.height, 1), CSV_ROWS):
        columns = [
            (guard(column.cast(pl.String)) if column.name in text else column).alias(name)
            for column, name in zip(frame.slice(start, CSV_ROWS), names, strict=True)
        ]
        yield pl.DataFrame(columns).write_csv(include_header=start == 0).encode()
