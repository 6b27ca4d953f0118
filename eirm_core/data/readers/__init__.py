"""A reader for each kind of file, chosen by its extension."""

import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import polars as pl

from eirm_core.data.files import columns, storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.limits import MAX_SIDE_ROWS
from eirm_core.data.files.problems import refusal
from eirm_core.data.files.text import respell
from eirm_core.data.readers.delimited import open_delimited
from eirm_core.data.readers.excel import open_workbook
from eirm_core.data.readers.fixed import FIELD_COLUMNS, open_fixed, parse_fields
from eirm_core.data.readers.parquet import open_frame, open_parquet
from eirm_core.data.readers.statistical import READERS, open_statistical
from eirm_core.data.readers.table import ROW, Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
SUFFIXES = (*WORKBOOKS, *PARQUET, *READERS, ".csv", ".tsv", ".txt", ".dat", ".gz")
UNSUPPORTED = (".zip", ".7z", ".bz2", ".xz", ".rds", ".rda", ".rdata", ".json", ".pdf", ".docx", ".feather", ".por")


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def suffix_of(uri: storage.Uri) -> str:
    return PurePath(storage.display(uri)).suffix.lower()


def open_table(
    source: Any, expected: Sequence[str] = (), layout: Layout | None = None, name: str = "the table"
) -> Table:
    """
    expected : column names, any of which marks the header row below a title
    layout   : for files of persons; a side table is read without
    name     : what messages call a frame
    """
    if not is_path(source):
        return open_frame(source, name)
    suffix, options = suffix_of(source), layout or Layout()
    if suffix in UNSUPPORTED:
        remedy = "Unpack it, or export the table as CSV, Parquet, Excel, SPSS, Stata or SAS."
        raise refusal("unreadable file", storage.display(source), f"{suffix} files are not read.", remedy)
    if suffix in PARQUET:
        return open_parquet(source)
    if suffix in WORKBOOKS:
        return open_workbook(source, expected, options.sheet)
    if suffix in READERS:
        return open_statistical(source, suffix, options.encoding)
    if options.fields:
        fields = read_whole(open_table(options.fields, FIELD_COLUMNS), FIELD_COLUMNS, text=FIELD_COLUMNS)
        return open_fixed(source, parse_fields(fields, storage.display(options.fields)), options.encoding)
    return open_delimited(source, expected, options.encoding, short_rows=layout is None)


def read_whole(
    table: Table, names: Sequence[str] = (), text: Sequence[str] = (), numbered: bool = False
) -> pl.DataFrame:
    """A small table in its natural types. Headers take the spelling in `names`, and columns in `text` stay text."""
    header, frames = table.header, []
    spelling = respell(header.columns, [*names, *text])
    for part in table.slices():
        frames.append(header.tidied(part.read()).rename(spelling))
        if sum(frame.height for frame in frames) > MAX_SIDE_ROWS:
            message = f"It has more rows than the {MAX_SIDE_ROWS:,} that such a table may have."
            raise refusal("limit", header.name, message, "Check that this is the right file.")
    nothing: columns.Survey = {spelling.get(name, name): set() for name in (*header.columns, ROW)}
    seen = columns.merge([nothing, *(columns.survey(frame, header.decimal_comma) for frame in frames)])
    whole = pl.concat([columns.convert(frame, seen, text) for frame in frames or [pl.DataFrame()]])
    whole = whole.with_columns(columns.as_text(column) for column in whole if column.name in text)
    return whole if numbered else whole.drop(ROW)
