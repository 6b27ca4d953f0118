"""What an expression evaluates to: numbers or Booleans (arrays), text (a Series), or categories."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl

MAX_LEVELS = 20_000

_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"  # in the order of the Unicode collation


@dataclass(frozen=True)
class Categories:
    codes: np.ndarray
    levels: tuple[str, ...]
    contrast: str = "treatment"


Value: TypeAlias = np.ndarray | pl.Series | Categories

# Runs its argument on the data that a factor is learned from, and gives that same JSON-able result ever after.
Remember: TypeAlias = Callable[[Callable[[], Any]], Any]


class Unsuitable(Exception):
    """The data do not suit an expression. The encoding adds the factor and the first of the marked `rows`."""

    def __init__(self, problem: str, rows: np.ndarray | None = None, remedy: str = "") -> None:
        self.problem, self.rows, self.remedy = problem, rows, remedy


def from_column(column: pl.Series) -> Value:
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        _require_present(column, (column.cast(pl.String).str.strip_chars() == "").fill_null(True).to_numpy())
        return column
    if column.has_nulls():
        _require_present(column, column.is_null().to_numpy())
    if column.dtype == pl.Boolean or (column.dtype.is_integer() and column.dtype not in (pl.Int128, pl.UInt128)):
        return column.to_numpy()
    if not column.dtype.is_numeric():
        raise Unsuitable(f"column '{column.name}' holds {column.dtype}", remedy="Convert it to numbers or text.")
    values = column.cast(pl.Float64).to_numpy()
    _require_present(column, ~np.isfinite(values))
    return values


def _require_present(column: pl.Series, missing: np.ndarray) -> None:
    if missing.any():
        raise Unsuitable(
            f"column '{column.name}' is missing or not finite", missing, "Fill in the values or remove those rows."
        )


def numbers(value: Value) -> np.ndarray:
    """As floats, because arithmetic on small integers wraps around."""
    if not isinstance(value, np.ndarray):
        raise Unsuitable("found text or a factor where numbers are needed", remedy="as.numeric() converts it.")
    if value.ndim > 1:
        raise Unsuitable("poly(), bs() and ns() cannot stand inside another expression")
    return value.astype(np.float64, copy=False)


def finite(values: np.ndarray) -> np.ndarray:
    if not (good := np.isfinite(values)).all():
        rows = ~good.all(axis=1) if values.ndim > 1 else ~np.atleast_1d(good)
        raise Unsuitable("the result is not finite", rows, "Change the expression or those values.")
    return values


def labels(value: Value) -> pl.Series:
    """As text. The numbers 2 and 2.0 get the same label."""
    if isinstance(value, pl.Series):
        return value.cast(pl.String)
    if isinstance(value, Categories):
        return pl.Series(value.levels, dtype=pl.String).gather(value.codes)
    if value.dtype == bool:
        return pl.Series(["FALSE", "TRUE"]).gather(np.atleast_1d(value).astype(np.uint8))
    if value.dtype.kind in "iu":
        return pl.Series(np.atleast_1d(value)).cast(pl.String)
    distinct, codes = np.unique(np.atleast_1d(finite(numbers(value))) + 0.0, return_inverse=True)
    return pl.Series([f"{number:.15g}" for number in distinct], dtype=pl.String).gather(codes)


def find_levels(value: Value) -> list[str]:
    """The levels that occur, in the order that R would give them."""
    if isinstance(value, Categories):
        return [value.levels[code] for code in np.unique(value.codes)]
    distinct = value.unique().sort() if isinstance(value, pl.Series) else np.unique(value)
    if len(distinct) > MAX_LEVELS:
        raise Unsuitable(
            f"it has {len(distinct):,} levels, and the limit is {MAX_LEVELS:,}",
            remedy="Use as.numeric() for numbers held as text, or a random term for a grouping.",
        )
    levels = labels(distinct).unique(maintain_order=True).to_list()
    is_text = isinstance(value, pl.Series) and value.dtype != pl.Enum
    return sorted(levels, key=_collation_key) if is_text else levels


def _collation_key(text: str) -> tuple[list[int], str, str]:
    """English dictionary order: by letter, then by accent, then lower case first."""
    decomposed = unicodedata.normalize("NFD", text)
    letters = [c for c in decomposed.casefold() if not unicodedata.combining(c)]
    ranks = [_PUNCTUATION.index(c) - len(_PUNCTUATION) if c in _PUNCTUATION else ord(c) for c in letters]
    return ranks, decomposed.casefold(), decomposed.swapcase()


def level_codes(value: Value, levels: Sequence[str]) -> np.ndarray:
    text = labels(value)
    codes = text.cast(pl.Enum(levels), strict=False).to_physical()
    if codes.has_nulls():
        unseen = codes.is_null()
        known = ", ".join(levels[:10]) + (", ..." if len(levels) > 10 else "")
        raise Unsuitable(
            f"level '{text.filter(unseen)[0]}' is not among the model's levels ({known}); unknown levels occur",
            unseen.to_numpy(),
            "Recode or remove those rows.",
        )
    return codes.to_numpy().astype(np.intp)
