"""Small tables in, and result tables out."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from eirm_core.data import storage
from eirm_core.data.readers import open_table, read_whole
from eirm_core.data.text import guard


def read_table(source: Any, names: Sequence[str] = (), text: Sequence[str] = ("item",)) -> pl.DataFrame:
    """Reads a file of any supported kind, or a Polars or pandas frame, giving each column its natural type.

    names : expected columns; they mark the header below a title, and a header in another case takes their spelling
    text  : like `names`, for columns that stay text even if they hold only digits
    """
    return read_whole(open_table(source, [*names, *text]), names, text)


def write_csv(frame: pl.DataFrame, uri: storage.Uri) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front, which `read_table` takes off."""
    names = guard(pl.Series(frame.columns, dtype=pl.String))
    columns = [
        (guard(column.cast(pl.String)) if column.dtype in (pl.String, pl.Categorical, pl.Enum) else column).alias(name)
        for column, name in zip(frame, names, strict=True)
    ]
    content = pl.DataFrame(columns).write_csv()
    # Excel reads a file as UTF-8 only if it starts with a byte-order mark, which plain ASCII is better without.
    storage.write_bytes(uri, content.encode("utf-8" if content.isascii() else "utf-8-sig"))
