"""From a column of raw answers to cells. Only the distinct values are interpreted, so the rest is one look-up."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eirm_core.data.files.columns import without_nan
from eirm_core.data.files.problems import Problem, counted, listing
from eirm_core.data.files.text import as_code
from eirm_core.data.items.dataset import NOT_GIVEN
from eirm_core.data.items.rules import OTHER, Rule
from eirm_core.data.readers.table import DeclaredMissing

UNKNOWN = -128
MOST_CODES = 1000  # unknown ones that are kept for one item


@dataclass(frozen=True)
class Unknown:
    """Answers to one item that its rule does not cover, and the place of the first. `rows` has each code's first."""

    item: str
    codes: tuple[str, ...]
    count: int
    place: str
    rows: tuple[int, ...]

    def numbered(self, numbers: pl.Series) -> "Unknown":
        return replace(self, rows=tuple(numbers.gather(list(self.rows))))


def narrowed(column: pl.Series) -> pl.Series:
    """As integers, if all its values are small whole numbers however they are held."""
    if column.dtype == pl.String:
        head = column.head(50)
        if head.cast(pl.Int8, strict=False).null_count() > head.null_count():
            return column
        whole = column.cast(pl.Int8, strict=False)
        return whole if whole.null_count() == column.null_count() else column
    if column.dtype.is_float() or column.dtype == pl.Boolean:
        column = without_nan(column)
        whole = column.cast(pl.Int8, strict=False)
        return whole if whole.cast(column.dtype).equals(column) else column
    return column


def distinct(column: pl.Series) -> tuple[list[str | None], np.ndarray]:
    """Codes, and each row's position among them; some may be unused. Small numbers and letters need no hashing."""
    numbers, spell = column, str
    if column.dtype == pl.String:
        numbers, spell = column.cast(pl.Binary).bin.reinterpret(dtype=pl.UInt8), chr  # type: ignore[assignment]
    if numbers.dtype.is_integer() and numbers.null_count() == column.null_count() < len(column):
        low, high = int(numbers.min()), int(numbers.max())  # type: ignore[arg-type]
        if 0 <= low <= high < 127:
            index = numbers.fill_null(high + 1) if numbers.has_nulls() else numbers
            return [*map(as_code, map(spell, range(low, high + 1))), None], index.cast(pl.UInt8).to_numpy() - low
    categories = pl.Categories.random()
    encoded = column.cast(pl.String).cast(pl.Categorical(categories))
    values = categories.to_series().to_list()
    return [*map(as_code, values), None], encoded.to_physical().fill_null(len(values)).to_numpy()


def look_up(rule: Rule, codes: Sequence[str | None], declared: DeclaredMissing | None) -> np.ndarray:
    """The cell of each code, or `UNKNOWN`."""
    cells = np.array([UNKNOWN if (cell := rule.cell(code)) is None else cell for code in codes], np.int8)
    if declared and (not rule.answers or OTHER in rule.answers):
        # The file says that these are missing, and only the item table can say in which way.
        cells[np.array([declared.has(code) for code in codes]) & (cells >= 0)] = UNKNOWN
    return cells


def take_unknown(
    item: str,
    cells: np.ndarray,
    rows: np.ndarray,
    codes: Sequence[str | None],
    index: np.ndarray,
    place: Callable[[int], str],
) -> Unknown:
    """Records the unknown answers in these rows, and leaves them out so that the checks can go on."""
    cells[rows] = NOT_GIVEN
    found: dict[str, int] = {}
    for row in rows[np.sort(np.unique(index[rows], return_index=True)[1])[:MOST_CODES]].tolist():
        found.setdefault(str(codes[index[row]]), row)
    return Unknown(item, tuple(found), len(rows), place(int(rows[0])), tuple(found.values()))


def interleaved(unknowns: Iterable[Unknown], items: Sequence[str]) -> list[Unknown]:
    """One for each item, as if the `numbered` groups of rows that they come from had been read as one."""
    by_item: dict[str, list[Unknown]] = {item: [] for item in items}
    for unknown in unknowns:
        by_item[unknown.item].append(unknown)
    merged = []
    for own in filter(None, by_item.values()):
        firsts = sorted(pair for one in own for pair in zip(one.rows, one.codes, strict=True))
        codes = tuple(dict.fromkeys(code for _, code in firsts))[:MOST_CODES]
        merged.append(replace(min(own, key=lambda one: one.rows), codes=codes, count=sum(one.count for one in own)))
    return merged


def unknown_problems(unknowns: Iterable[Unknown], rules: dict[str, Rule]) -> list[Problem]:
    merged: dict[str, Unknown] = {}
    for unknown in unknowns:
        if earlier := merged.get(unknown.item):
            codes = tuple(dict.fromkeys(earlier.codes + unknown.codes))
            unknown = replace(earlier, codes=codes, count=earlier.count + unknown.count)
        merged[unknown.item] = unknown
    return [_problem(unknown, rules[item]) for item, unknown in merged.items()]


def _problem(unknown: Unknown, rule: Rule) -> Problem:
    missing = "list it in the item table's `omitted`, `invalid`, `not_reached` or `not_given`"
    if all(rule.cell(code) is not None for code in unknown.codes):
        fault, remedy = "which the file declares missing", f"Say which kind it is: {missing}."
    elif rule.answers:
        fault, remedy = (
            f"which is not among its codes {listing(rule.answers)}",
            f"Add it to the `scoring`, or {missing}.",
        )
    else:
        fault = f"which is not a score from 0 to {len(rule.scores) - 1}"
        remedy = "Correct the value or the `max_score`, give the item a `key` or `scoring`, "
        remedy += f"list the `labels` of ordered categories, or {missing}."
    message = f"Item {rule.item!r} has {listing(unknown.codes, 5)}, {fault} ({counted(unknown.count, 'response')})."
    return Problem("error", "unknown code", unknown.place, message, remedy, rule.item)
