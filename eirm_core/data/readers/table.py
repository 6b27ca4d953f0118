"""What every reader returns: a header, and the rows as slices that can be read anywhere."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import polars as pl

from eirm_core.data.files.columns import as_number
from eirm_core.data.files.limits import MAX_COLUMNS
from eirm_core.data.files.problems import listing, refusal
from eirm_core.data.files.text import PADDING, fold, tidy

ROW = "\0row"  # a row's number as the user sees it: in a spreadsheet or editor, or from 1 in a frame
ROW_NAMES = "row.names"  # expecting this column keeps a first one that has no name
SLICE_CELLS = 8_000_000
HEADER_SEARCH_ROWS = 40


class Slice(Protocol):
    def read(self, coded: Collection[str] = ()) -> pl.DataFrame:
        """The table's columns and `ROW`. Text in `coded` columns may come as small integers, if that is quicker."""

    def parked(self, uri: str) -> "Slice":
        """The same rows, pickling to a few bytes. What is held in memory moves to the given file."""


@dataclass(frozen=True)
class DeclaredMissing:
    """The codes that a statistical package's file marks as missing in one column."""

    codes: frozenset[str] = frozenset()
    ranges: tuple[tuple[float, float], ...] = ()

    def __or__(self, other: "DeclaredMissing") -> "DeclaredMissing":
        return DeclaredMissing(self.codes | other.codes, tuple(dict.fromkeys(self.ranges + other.ranges)))

    def has(self, code: str | None) -> bool:
        if code in self.codes:
            return True
        try:
            return any(low <= float(code or "") <= high for low, high in self.ranges)
        except ValueError:
            return False

    def has_any_up_to(self, highest: int) -> bool:
        return any(self.has(str(score)) for score in range(highest + 1))

    def mask(self, column: pl.Series) -> pl.Series:
        """Like `has`, for each value of a column."""
        numbers, found = as_number(column), pl.Series(np.zeros(len(column), bool))
        if self._numbers:
            found |= numbers.is_in(self._numbers).fill_null(False)
        if not column.dtype.is_numeric():
            found |= column.cast(pl.String).str.to_lowercase().is_in(sorted(self.codes)).fill_null(False)
        for low, high in self.ranges:
            found |= numbers.is_between(low, high).fill_null(False)
        return found

    @cached_property
    def _numbers(self) -> list[float]:
        return as_number(pl.Series(sorted(self.codes), dtype=pl.String)).drop_nulls().to_list()


@dataclass(frozen=True)
class Header:
    """
    typed         : the source has types and nulls of its own, unlike text and spreadsheets
    decimal_comma : '1,234' is a fraction
    unordered     : pandas categoricals whose order of levels means nothing
    """

    name: str
    columns: tuple[str, ...]
    typed: bool = True
    decimal_comma: bool = False
    missing: dict[str, DeclaredMissing] = field(default_factory=dict)
    unordered: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if len(self.columns) > MAX_COLUMNS:
            message = f"It has {len(self.columns):,} columns, and the limit is {MAX_COLUMNS:,}."
            raise refusal("limit", self.name, message, "Give each person a row, not a column.")
        if repeated := [name for name, count in Counter(self.columns).items() if count > 1]:
            message = f"More than one column is called {listing(repeated)}."
            raise refusal("repeated column", self.name, message, "Give each column a name of its own.")

    def tidied(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = [tidy(column, self.typed) if column.dtype == pl.String else column for column in frame]
        return pl.DataFrame(columns)


@dataclass(frozen=True)
class Table:
    header: Header
    slices: Callable[[], Iterator[Slice]]
    labels: dict[str, str] = field(default_factory=dict)
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)


def find_header(rows: Sequence[Sequence[str | None]], expected: Sequence[str]) -> int:
    """Below any title: the fullest row with an expected name, or else the first that is about as full as any."""
    wanted = {fold(name) for name in expected}
    cells = [[cell for cell in row if cell and cell.strip(PADDING)] for row in rows[:HEADER_SEARCH_ROWS]]
    if named := [index for index, row in enumerate(cells) if wanted.intersection(map(fold, set(row)))]:
        return max(named, key=lambda index: len(cells[index]))
    fullest = max(map(len, cells))
    return next(index for index, row in enumerate(cells) if len(row) >= fullest - (fullest > 3))


def named_columns(row: Sequence[str | None], expected: Sequence[str] = ()) -> dict[int, str]:
    """By position. A column without a name is an empty one, or the row numbers that R and pandas write."""
    written = pl.Series(row, dtype=pl.String)
    names = tidy(written, typed=False).fill_null(written.str.strip_chars(PADDING))
    first = {0: ROW_NAMES} if ROW_NAMES in expected else {}
    return first | {index: name for index, name in enumerate(names) if name}


def numbered(frame: pl.DataFrame, first_row: int) -> pl.DataFrame:
    return frame.hstack([pl.int_range(first_row, first_row + frame.height, eager=True).alias(ROW)])


def without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    suspects = frame
    for name in frame.columns:
        if name != ROW and suspects.height:
            column = suspects.get_column(name)
            blank = (
                column.str.strip_chars(PADDING).fill_null("") == "" if column.dtype == pl.String else column.is_null()
            )
            if not blank.any():
                return frame
            suspects = suspects if blank.all() else suspects.filter(blank)
    return frame.filter(~frame[ROW].is_in(suspects[ROW].implode()))
