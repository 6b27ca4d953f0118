"""Fixed-width files, as scanners write them, cut into columns by a table of fields."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from eirm_core.data import storage
from eirm_core.data.columns import as_number
from eirm_core.data.problems import Problem, missing_column, raise_errors, refusal
from eirm_core.data.readers.decoding import encoding_of, text_blocks
from eirm_core.data.readers.parquet import FrameSlice
from eirm_core.data.readers.table import SLICE_CELLS, Header, Slice, Table, numbered, without_empty_rows
from eirm_core.data.text import as_code

FIELD_COLUMNS = ("name", "start", "end", "width", "decimals")


@dataclass(frozen=True)
class Field:
    """`start` counts characters from 1. A field with `decimals` is a number; with 2 of them, 012345 is 123.45."""

    name: str
    start: int
    width: int
    decimals: int | None

    def cut(self, lines: pl.Series) -> pl.Series:
        text = lines.str.slice(self.start - 1, self.width).alias(self.name)
        if self.decimals is None:
            return text
        text = text.str.strip_chars()
        implied = text.str.contains(r"^[+-]?[0-9]+$")
        numbers = as_number((text + f"e-{self.decimals}").zip_with(implied, text))
        return numbers.cast(pl.String).fill_null(text).alias(self.name)


def open_fixed(uri: storage.Uri, fields: list[Field], encoding: str | None) -> Table:
    header = Header(storage.display(uri), tuple(field.name for field in fields), typed=False)
    encoding = encoding or encoding_of(uri)

    def slices() -> Iterator[Slice]:
        row = 1
        for block in text_blocks(uri, encoding, SLICE_CELLS):
            lines = pl.Series(block.decode().removesuffix("\n").split("\n"), dtype=pl.String).str.strip_chars_end(
                "\x1a"
            )
            if (tabs := lines.str.contains("\t", literal=True)).any():
                place, remedy = (
                    f"{header.name}, row {row + tabs.arg_true()[0]}",
                    "Replace tabs with the spaces they stand for.",
                )
                raise refusal("ragged row", place, "A tab shifts the fields after it.", remedy)
            yield FrameSlice(without_empty_rows(numbered(pl.DataFrame([field.cut(lines) for field in fields]), row)))
            row += len(lines)

    return Table(header, slices)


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
    code = as_code(value) or "0"
    return int(code) if code.isdecimal() and len(code) < 9 else -1
