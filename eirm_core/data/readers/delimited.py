"""CSV and its relatives. Every field is read as text, so that no id loses a zero and no code is guessed at."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from operator import or_

import numpy as np
import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.limits import MAX_LINE_BYTES
from eirm_core.data.files.problems import SHOWN, DataProblems, Problem, counted, refusal
from eirm_core.data.files.text import PADDING
from eirm_core.data.readers.decoding import RESAVE, Span, encoding_of, is_splittable, raw_blocks, text_blocks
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

SEPARATORS = [",", ";", "\t", "|"]
BLOCK_BYTES = 2 * SLICE_CELLS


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

    def unquoted(self, content: bytes) -> bytes:
        """Without its quoted fields, so that what separators and line ends remain are real. Other text may go too."""
        if b'"' not in content:
            return content
        edges = f"{self.separator}\r\n".encode()
        if _quotes_only_at(edges, content):
            bare = content.translate(None, bytes(set(range(256)) - {*edges, *b'"'})).replace(b'""', b"")
            if b'"' not in bare:
                return bare
        return re.sub(self._opening + b'"(?!' + self._inside + b")", b"", content)

    def count_regular_rows(self, content: bytes) -> int | None:
        """The number of rows, if each has all its separators, or is one of a few empty lines."""
        bare = self.unquoted(content)
        n_rows, n_separators = _count(bare, b"\n"), _count(bare, self.separator.encode())
        n_full = n_rows
        if n_separators != n_rows * (self.width - 1) and _count(content, b"\n") == n_rows:
            ends = np.frombuffer(b"\n" + content, np.uint8) == ord("\n")
            n_full -= int(np.count_nonzero(ends[1:] & ends[:-1]))
        regular = b'"' not in bare and n_separators == n_full * (self.width - 1) and n_rows <= 3 * n_full
        return n_rows if regular else None

    def open_quote(self, unquoted: bytes) -> int | None:
        """Where a quoted field starts that the end cuts off."""
        match = re.search(self._opening + b"\\Z", unquoted) if b'"' in unquoted else None
        return match.start() if match else None

    @property
    def _inside(self) -> bytes:
        return b"[^\r\n" + re.escape(self.separator.encode()) + b"]"

    @property
    def _opening(self) -> bytes:
        return b'"(?<!' + self._inside + b'")[^"]*+(?:""[^"]*+)*+'


@dataclass(frozen=True)
class TextSlice:
    """Whole rows: held as `content`, found in a file at `span`, or both."""

    dialect: Dialect
    first_row: int
    content: bytes | None
    span: Span | None

    def read(self, coded: Collection[str] = ()) -> pl.DataFrame:
        content = self.span.read() if self.content is None and self.span else self.content or b""
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content
        content = content if content.endswith(b"\n") else content + b"\n"
        body = content.lstrip(b"\n")  # Polars would pass over these lines without counting them
        # Polars pads a short row without a word, so it gets only content that has every separator it should.
        if n_rows := self.dialect.count_regular_rows(body):
            for integers in (coded, ()) if coded else ((),):
                with suppress(pl.exceptions.PolarsError):
                    if (frame := self._read_at_once(body, integers)).height == n_rows:
                        return without_empty_rows(numbered(frame, self.first_row + len(content) - len(body)))
        return without_empty_rows(self._read_row_by_row(content))

    def parked(self, uri: str) -> Slice:
        if self.span or self.content is None:
            return replace(self, content=None)
        storage.write_bytes(uri, self.content)
        return replace(self, content=None, span=Span(uri, 0, len(self.content)))

    def _read_at_once(self, content: bytes, integers: Collection[str]) -> pl.DataFrame:
        dialect = self.dialect
        names = (dialect.columns.get(index, f"\0{index}") for index in range(dialect.width))
        schema = {name: pl.Int8 if name in integers else pl.String for name in names}
        blanks = {name: "NA" for name in schema if name in integers} or None  # as R writes them
        frame = pl.read_csv(content, has_header=False, separator=dialect.separator, schema=schema, null_values=blanks)
        return pl.DataFrame([frame.to_series(index) for index in dialect.columns])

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
    dialect = Dialect(name, separator, len(rows[above]), named_columns(rows[above], expected), short_rows)
    header = Header(name, tuple(dialect.columns.values()), typed=False, decimal_comma=separator == ";")
    header_lines = sum(1 + "".join(row).count("\n") for row in rows[: above + 1])

    def slices() -> Iterator[Slice]:
        if is_splittable(uri, encoding):
            return _slices(raw_blocks(uri, BLOCK_BYTES), storage.absolute(uri), dialect, header_lines, above + 2)
        return _slices(text_blocks(uri, encoding, BLOCK_BYTES), None, dialect, header_lines, above + 2)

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


def _slices(blocks: Iterator[bytes], uri: str | None, dialect: Dialect, header_lines: int, row: int) -> Iterator[Slice]:
    """Joins blocks that end inside a quoted field. `uri` is given if the blocks are the file's own bytes."""
    carried, end = b"", 0
    for block in blocks:
        end += len(block)
        if header_lines:
            *skipped, block = block.split(b"\n", header_lines)
            header_lines -= len(skipped)
        block = carried + block
        bare = dialect.unquoted(block)
        carried = b"" if dialect.open_quote(bare) is None else block
        if len(carried) > BLOCK_BYTES + 2 * MAX_LINE_BYTES:
            break
        if block and not carried and not header_lines:
            yield TextSlice(dialect, row, block, Span(uri, end - len(block), len(block)) if uri else None)
            row += _count(bare, b"\n")
    if carried:
        row += _count(bare[: dialect.open_quote(bare)], b"\n")
        raise refusal("ragged row", f"{dialect.name}, row {row}", "A quotation mark is never closed.", "Remove it.")


def _count(content: bytes, character: bytes) -> int:
    """Several times faster than `bytes.count`, and it lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == character[0]))


def _quotes_only_at(edges: bytes, content: bytes) -> bool:
    """Whether half of the quotation marks start a field and half end one."""
    characters = np.frombuffer(b"\n" + content + b"\n", np.uint8)
    quote, edge = characters == ord('"'), reduce(or_, (characters == one for one in edges))
    starting, ending = np.count_nonzero(edge[:-1] & quote[1:]), np.count_nonzero(quote[:-1] & edge[1:])
    return bool(2 * starting == 2 * ending == np.count_nonzero(quote))


def _rows(content: bytes, separator: str, name: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(io.StringIO(content.decode()), delimiter=separator, skipinitialspace=True)
    except UnicodeError as error:
        raise refusal("unreadable file", name, f"It cannot be decoded ({error}).", RESAVE) from None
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
