"""CSV and its relatives. Every field is read as text, so that no id loses a zero and no code is guessed at."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import polars as pl

from eirm_core.data import storage
from eirm_core.data.limits import MAX_LINE_BYTES
from eirm_core.data.problems import SHOWN, DataProblems, Problem, counted, refusal
from eirm_core.data.readers.decoding import encoding_of, text_blocks
from eirm_core.data.readers.table import (
    HEADER_SEARCH_ROWS,
    ROW,
    SLICE_CELLS,
    Header,
    Slice,
    Table,
    find_header,
    named_columns,
    numbered,
    without_empty_rows,
)
from eirm_core.data.text import PADDING

SEPARATORS = [",", ";", "\t", "|"]


@dataclass(frozen=True)
class Dialect:
    """
    width      : the number of fields in the header, of which `columns` are the named ones
    short_rows : a row may stop early, as in a typed table; in a response file that means lost or shifted answers
    """

    name: str
    separator: str
    width: int
    columns: dict[int, str]
    short_rows: bool


@dataclass(frozen=True)
class TextSlice:
    """
    content : whole rows, or the file that they are parked in
    regular : it has as many separators as full rows would, and quotes only around whole fields
    """

    dialect: Dialect
    content: bytes | str
    first_row: int
    regular: bool

    def read(self) -> pl.DataFrame:
        content = storage.read_bytes(self.content) if isinstance(self.content, str) else self.content
        try:
            frame = self._read_at_once(content) if self.regular else self._read_row_by_row(content)
        except pl.exceptions.PolarsError:
            frame = self._read_row_by_row(content)
        return without_empty_rows(frame)

    def parked(self, uri: str) -> Slice:
        assert isinstance(self.content, bytes)
        storage.write_bytes(uri, self.content)
        return replace(self, content=uri)

    def _read_at_once(self, content: bytes) -> pl.DataFrame:
        dialect = self.dialect
        schema = {dialect.columns.get(index, f"\0{index}"): pl.String for index in range(dialect.width)}
        frame = pl.read_csv(content, has_header=False, separator=dialect.separator, schema=schema)
        return numbered(pl.DataFrame([frame.to_series(index) for index in dialect.columns]), self.first_row)

    def _read_row_by_row(self, content: bytes) -> pl.DataFrame:
        dialect, rows, problems = self.dialect, [], []
        needed = 0 if dialect.short_rows else max(dialect.columns) + 1
        for number, row in enumerate(_rows(content, dialect.separator, dialect.name), self.first_row):
            if not "".join(row).strip(PADDING):
                continue
            if len(row) < needed or "".join(row[dialect.width :]).strip(PADDING):
                problems.append(_ragged(dialect, number, row))
            row += [""] * (dialect.width - len(row))
            rows.append([*(row[index] for index in dialect.columns), number])
        if problems:
            raise DataProblems(problems[:SHOWN])
        schema = {**dict.fromkeys(dialect.columns.values(), pl.String), ROW: pl.Int64}
        return pl.DataFrame(rows, schema=schema, orient="row")


def open_delimited(uri: storage.Uri, expected: Sequence[str], encoding: str | None, short_rows: bool) -> Table:
    name, encoding = storage.display(uri), encoding or encoding_of(uri)
    head = next(text_blocks(uri, encoding, 1 << 20), b"")
    separator = _separator(head)
    rows = list(islice(_rows(head, separator, name), HEADER_SEARCH_ROWS))
    if not any("".join(row).strip(PADDING) for row in rows):
        raise refusal("empty file", name, "The file is empty.", "Export it again.")
    above = find_header(rows, expected)
    dialect = Dialect(name, separator, len(rows[above]), named_columns(rows[above]), short_rows)
    header = Header(name, tuple(dialect.columns.values()), typed=False, decimal_comma=separator == ";")
    header_lines = sum(1 + "".join(row).count("\n") for row in rows[: above + 1])

    def slices() -> Iterator[Slice]:
        return _slices(text_blocks(uri, encoding, SLICE_CELLS), dialect, header_lines, above + 2)

    return Table(header, slices)


def _separator(head: bytes) -> str:
    # The sniffer's time grows with the text, and a few rows of a wide file tell it enough.
    lines = [line for line in head.split(b"\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS] if line.strip()]
    sample = b"\n".join(lines[: max(8, 20_000 // max(map(len, lines), default=1))]).decode()
    candidates = [separator for separator in SEPARATORS if separator in sample]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    from clevercsv import Detector

    dialect = Detector().detect(sample.replace("'", "").replace("\0", ""), delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _slices(blocks: Iterator[bytes], dialect: Dialect, header_lines: int, row: int) -> Iterator[Slice]:
    separator = dialect.separator.encode()
    edge = b"[^\n" + re.escape(separator) + b"]"
    quoted = re.compile(b'"(?<!' + edge + b'")[^"]*+(?:""[^"]*+)*+"(?!' + edge + b")")
    unclosed = re.compile(b'"(?<!' + edge + b'")[^"]*+(?:""[^"]*+)*+\\Z')
    carried = b""
    for block in blocks:
        *skipped, block = (carried + block).split(b"\n", header_lines)
        header_lines -= len(skipped)
        bare = quoted.sub(b"", block) if b'"' in block else block
        carried = block if b'"' in bare and unclosed.search(bare) else b""
        if len(carried) > SLICE_CELLS + 2 * MAX_LINE_BYTES:
            break
        if block and not carried:
            n_rows = bare.count(b"\n")
            yield TextSlice(
                dialect, block, row, b'"' not in bare and bare.count(separator) == n_rows * (dialect.width - 1)
            )
            row += n_rows
    if carried:
        bare = quoted.sub(b"", carried)
        place = f"{dialect.name}, row {row + unclosed.sub(b'', bare).count(10)}"
        raise refusal("ragged row", place, "A quotation mark is never closed.", "Close or remove it.")


def _rows(content: bytes, separator: str, name: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(io.StringIO(content.decode()), delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        remedy = "Look for a quotation mark that is never closed."
        raise refusal("unreadable file", name, f"It cannot be read as CSV ({error}).", remedy) from None


def _ragged(dialect: Dialect, number: int, row: list[str]) -> Problem:
    message = (
        f"The row that starts {row[0][:40]!r} has {counted(len(row), 'field')}, and the header has {dialect.width}."
    )
    remedy = (
        f"Put quotes around values that hold {dialect.separator!r}, or name the extra columns."
        if len(row) > dialect.width
        else "Complete the row, or remove it if it is not data. If it is the last, the file may have been cut short."
    )
    return Problem("error", "ragged row", f"{dialect.name}, row {number}", message, remedy)
