"""Fixed-width files, as scanners write them, cut into columns by a table of fields."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.problems import Problem, missing_column, raise_errors, refusal
from eirm_core.data.files.text import as_count
from eirm_core.data.readers.decoding import encoding_of, text_blocks
from eirm_core.data.readers.parquet import FrameSlice, slice_rows
from eirm_core.data.readers.table import SLICE_CELLS, Header, Slice, Table, numbered, without_empty_rows

FIELD_COLUMNS = ("name", "start", "end", "width", "decimals")
WINDOW = 128  # characters are found by counting, so a field counts from the start of its window, not of its line
TAB, END_OF_FILE = "\t", "\x1a"


@dataclass(frozen=True)
class Field:
    """`start` counts characters from 1. A field with `decimals` is a number; with 2 of them, 012345 is 123.45."""

    name: str
    start: int
    width: int
    decimals: int | None

    def cut(self) -> pl.Expr:
        """From the frame of windows."""
        window, offset = divmod(self.start - 1, WINDOW)
        text = pl.col(str(window)).str.slice(offset, self.width).str.strip_chars()
        text = pl.when(text != "").then(text)
        if self.decimals is not None:
            implied = pl.when(text.str.contains(r"^[+-]?[0-9]+$")).then(text + f"e-{self.decimals}").otherwise(text)
            text = implied.str.replace(",", ".").cast(pl.Float64, strict=False).cast(pl.String).fill_null(text)
        return text.alias(self.name)


def open_fixed(uri: storage.Uri, fields: list[Field], encoding: str | None) -> Table:
    header = Header(storage.display(uri), tuple(field.name for field in fields), typed=False)
    encoding = encoding or encoding_of(uri)
    windows = {str(k): pl.col("line").str.slice(k * WINDOW) for k in {(field.start - 1) // WINDOW for field in fields}}
    cuts = [field.cut() for field in fields]

    def slices() -> Iterator[Slice]:
        row = 1
        for block in text_blocks(uri, encoding, 4 * SLICE_CELLS):
            # Lines may stop early, so a block's size does not bound its cells.
            for lines in _lines(block, row, header.name).to_frame("line").iter_slices(slice_rows(len(fields))):
                yield FrameSlice(without_empty_rows(numbered(lines.select(**windows).select(cuts), row)))
                row += lines.height

    return Table(header, slices)


def _lines(block: bytes, first_row: int, name: str) -> pl.Series:
    lines = pl.Series(block.decode().removesuffix("\n").split("\n"), dtype=pl.String)
    if b"\t" in block:
        place = f"{name}, row {first_row + lines.str.contains(TAB).arg_true()[0]}"
        remedy = "Replace tabs with the spaces they stand for."
        raise refusal("ragged row", place, "A tab shifts the fields after it.", remedy)
    return lines.str.strip_chars_end(END_OF_FILE)


def parse_fields(table: pl.DataFrame, place: str) -> list[Field]:
    needed = ["name", "start", "end" if "end" in table.columns else "width"]
    raise_errors([missing_column(name, place, table.columns) for name in needed if name not in table.columns])
    fields, problems = [], []
    for row in table.iter_rows(named=True):
        start, end, width, decimals = (_count(row.get(name)) for name in FIELD_COLUMNS[1:])
        span = width if row.get("end") is None else end - start + 1
        if row["name"] is None or start < 1 or span < 1 or width not in (0, span) or not 0 <= decimals <= 30:
            remedy = "Give each field a name, a `start` counted from 1, and its last position as `end` or its `width`."
            problems.append(
                Problem("error", "bad field", place, f"Field {row['name']!r} has no clear position.", remedy)
            )
        fields.append(Field(row["name"], start, span, None if row.get("decimals") is None else decimals))
    if not fields:
        problems.append(Problem("error", "empty file", place, "It lists no fields.", "Add a row for each column."))
    raise_errors(problems)
    return fields


def _count(value: object) -> int:
    """0 for an empty cell, and -1 for one that holds no count."""
    count = 0 if value is None else as_count(value)
    return -1 if count is None else count
