"""Parameter tables as other programs write them. `docs/linking.md` gives each convention's columns and logit."""

import re
from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from eirm_core.assessment.linking.item_parameters import EXTRAS, calibrated, standardised, steps_of
from eirm_core.data.files.columns import as_number
from eirm_core.data.readers.table import ROW_NAMES
from eirm_core.data.readers.tables import read_table
from eirm_core.errors import DataError, listed
from eirm_core.model.items.item_columns import in_link

Convention = Literal["eirm", "tam", "mirt", "d1.7"]
Row = dict[str, Any]
D = 1.7
DESCRIPTIONS = ("item", "domain", "dimension", "model", "link")
# Counts, errors, and what the programs print that follows from the rest.
REDUNDANT = re.compile(r"n|m|max_score|se[._].*|.*[._]se|xsi\.item|b\.cat\d+\.dim\d+")
ADJACENT = ("rasch", "2pl", "3pl", "pcm", "rsm", "gpcm")


def import_parameters(source: Any, convention: Convention = "eirm") -> pl.DataFrame:
    """source: a frame or a file. Without a column `item`, the first holds the names, as R writes row names."""
    read, table = _READERS[_known(convention)], read_table(source, text=(*DESCRIPTIONS, ROW_NAMES))
    table = table.rename(lambda name: name.strip().lower())
    if "item" not in table and table.dtypes[0].is_float():
        raise DataError("The parameter table does not name its items. Add a column 'item'.")
    table = table.rename({"item" if "item" in table else table.columns[0]: "item"}).cast({"item": pl.String})
    if table.is_empty() or table["item"].has_nulls() or table["item"].str.to_lowercase().is_duplicated().any():
        raise DataError("The parameter table must have one row for each item, with its name. Check the column 'item'.")
    rows = [_Given(row) for row in table.iter_rows(named=True)]
    items = [read(row) | {name: row[name] for name in DESCRIPTIONS if name in row} for row in rows]
    _refuse_unread(rows, convention)
    if convention == "mirt":
        _refuse_ideal_points(rows)
    return standardised(pl.DataFrame(items, infer_schema_length=None))


def export_parameters(table: Any, convention: Convention = "eirm") -> pl.DataFrame:
    """table: `Fit.items`, or a bank's items. The other programs' curves are logistic, so probits are converted."""
    table = calibrated(table)
    if _known(convention) == "eirm":
        return table
    table = in_link(table, "logit")
    kept = ["item", "domain", "model"] if table["domain"].n_unique() > 1 else ["item", "model"]
    rows = [{name: row[name] for name in kept} | _WRITERS[convention](row) for row in table.iter_rows(named=True)]
    return pl.DataFrame(rows, infer_schema_length=None)


class _Given(dict[str, Any]):
    """The cells of one row that hold something. `read` names those whose numbers were asked for."""

    def __init__(self, row: Row) -> None:
        super().__init__({name: value for name, value in row.items() if value not in (None, "NA") and value == value})
        self.read = set(DESCRIPTIONS)

    def number(self, name: str, default: float | None = None) -> float:
        self.read.add(name)
        value = self.get(name, default)
        try:
            if np.isfinite(number := float(value)):  # type: ignore[arg-type]
                return number
        except (TypeError, ValueError):
            pass
        found = "nothing" if value is None else f"'{value}'"
        raise DataError(
            f"The parameter table gives {found} as {name} of item '{self['item']}'. "
            "Give a number, and check that the convention is the table's."
        )

    def series(self, pattern: str) -> np.ndarray:
        """The numbers in the columns that the pattern gives for 1, 2, and so on."""
        count = sum(bool(re.fullmatch(re.escape(pattern).replace("\\#", r"[1-9]\d*"), name)) for name in self)
        return np.array([self.number(pattern.replace("#", str(k + 1))) for k in range(count)])

    def guessing(self, name: str) -> float:
        if not 0 <= (c := self.number(name, 0)) < 1:
            raise DataError(f"Item '{self['item']}' has the guessing parameter {c}. Give one from 0 up to 1.")
        return c


def _refuse_unread(rows: list[_Given], convention: Convention) -> None:
    """A number that the convention has no use for may be a parameter under another name."""
    for row in rows:
        unread = [name for name in row if name not in row.read and not REDUNDANT.fullmatch(name)]
        if numbers := [name for name in unread if as_number(pl.Series([row[name]])).fill_null(0).item()]:
            raise DataError(
                f"Item '{row['item']}' has a value in {listed(numbers)}, which the convention '{convention}' has no "
                "place for. Check that the convention is the table's, and remove any column that is no parameter."
            )


def _refuse_ideal_points(rows: list[_Given]) -> None:
    """mirt prints an ideal-point item as a1 and a d below 0. Its logistic items always have g and u beside them."""
    binary = [row for row in rows if "d" in row and "model" not in row]
    bare = [row for row in binary if not row.keys() & {"g", "u"}]
    if bare and all(row.number("d") <= 0 for row in bare):
        raise DataError(
            f"Item '{bare[0]['item']}' has a1 and d without g and u, as mirt prints an ideal-point item, whose curve "
            "no model here has. If it is a 2PL item, give it a g of 0."
        )


def _from_eirm(row: _Given) -> Row:
    slopes, steps = row.series("a#"), row.series("b#")
    b = steps if len(steps) else np.array([row.number("b")])
    row.read |= {"b"}  # beside steps it is their mean
    extra = {name: row.number(name) for name in row if re.fullmatch(EXTRAS, name)}
    return _item(slopes if len(slopes) else np.full(len(b), row.number("a", 1)), b, row.guessing("c")) | extra


def _from_scaled(row: _Given) -> Row:
    b, steps = row.number("b"), row.series("d#")
    difficulties = b - steps if len(steps) else np.array([b])
    return _item(np.full(len(difficulties), D * row.number("a")), difficulties, row.guessing("c"))


def _from_tam(row: _Given) -> Row:
    row.number("axsi_.cat1")
    intercepts = -row.series("axsi_.cat#")
    dimension = _only_dimension(row, r"b\.cat1\.dim(\d+)")
    slopes = np.array([row.number(f"b.cat{k + 1}.dim{dimension}") for k in range(len(intercepts))])
    return _from_categories(slopes, intercepts, row.guessing("guess"))


def _from_mirt(row: _Given) -> Row:
    a = row.number(f"a{_only_dimension(row, 'a([0-9]+)')}")
    if row.number("u", 1) != 1:
        raise DataError(f"Item '{row['item']}' has an upper asymptote, which no model here has. Remove the item.")
    if "d1" not in row:
        return _from_categories(np.array([a]), np.array([row.number("d")]), row.guessing("g"))
    intercepts = row.series("d#")
    if "d0" not in row:
        return _item(np.full(len(intercepts), a), -intercepts / a, 0) | {"model": "grm"}
    multiples = row.series("ak#") - row.number("ak0", 0) if "ak1" in row else np.arange(1.0, len(intercepts) + 1)
    return _from_categories(a * multiples, intercepts - row.number("d0"), 0)


def _only_dimension(row: _Given, pattern: str) -> str:
    loaded = [match[1] for name in row if (match := re.fullmatch(pattern, name)) and row.number(name)]
    if len(loaded) != 1:
        raise DataError(
            f"Item '{row['item']}' has a slope on {len(loaded)} dimensions, and needs one. "
            "Check that the convention is the table's."
        )
    return loaded[0]


def _from_categories(slopes: np.ndarray, intercepts: np.ndarray, c: float) -> Row:
    """From each category's logit against category 0."""
    if np.allclose(slopes, slopes[0] * np.arange(1, len(slopes) + 1), rtol=1e-3, atol=2e-3):  # as printed, rounded
        a = slopes[-1] / len(slopes)
        return _item(np.full(len(slopes), a), -np.diff(intercepts, prepend=0) / a, c)
    return _item(slopes, -intercepts / slopes, c)


def _item(a: np.ndarray, b: np.ndarray, c: float) -> Row:
    if c and len(b) > 1:
        raise DataError("The parameter table gives guessing for an item with several steps. Check its convention.")
    slopes = {"a": a[0]} if (a == a[0]).all() else {"a": None, "model": "nominal"} | _numbered("a#", a)
    return slopes | _numbered("b#", b) | {"c": c}


def _categories(row: Row) -> tuple[np.ndarray, np.ndarray]:
    a, b = steps_of(row)
    return (a, -a * b) if row["model"] == "nominal" else (a.cumsum(), -(a * b).cumsum())


def _to_tam(row: Row) -> Row:
    _require(row, (*ADJACENT, "nominal"), "TAM's convention")
    slopes, intercepts = _categories(row)
    guessing = {"guess": row["c"] or 0.0} if "c" in row else {}
    return _numbered("AXsi_.Cat#", -intercepts) | _numbered("B.Cat#.Dim1", slopes) | guessing


def _to_mirt(row: Row) -> Row:
    a, b = steps_of(row)
    if len(b) == 1:
        return {"a1": a[0], "d": -a[0] * b[0], "g": row.get("c") or 0.0, "u": 1.0}
    if row["model"] in ("grm", "sequential"):
        return {"a1": a[0]} | _numbered("d#", -a * b)
    slopes, intercepts = _categories(row)
    unit = slopes[-1] / len(slopes)
    return {"a1": unit, "ak0": 0.0} | _numbered("ak#", slopes / unit) | {"d0": 0.0} | _numbered("d#", intercepts)


def _to_scaled(row: Row) -> Row:
    _require(row, (*ADJACENT, "grm", "sequential"), "the convention with D = 1.7")
    a, b = steps_of(row)
    steps = _numbered("d#", b.mean() - b) if len(b) > 1 else {}
    return {"a": a[0] / D, "b": b.mean(), "c": row.get("c") or 0.0} | steps


def _require(row: Row, models: tuple[str, ...], convention: str) -> None:
    if row["model"] not in models:
        raise DataError(f"Item '{row['item']}' follows the {row['model']} model, which {convention} lacks. Use mirt's.")


def _numbered(pattern: str, values: np.ndarray) -> Row:
    return {pattern.replace("#", str(k)): float(value) for k, value in enumerate(values, 1)}


def _known(convention: Convention) -> Convention:
    if convention not in get_args(Convention):
        raise DataError(f"There is no convention '{convention}'. Choose from {', '.join(get_args(Convention))}.")
    return convention


_READERS: dict[str, Callable[[_Given], Row]] = {
    "eirm": _from_eirm,
    "tam": _from_tam,
    "mirt": _from_mirt,
    "d1.7": _from_scaled,
}
_WRITERS: dict[str, Callable[[Row], Row]] = {"tam": _to_tam, "mirt": _to_mirt, "d1.7": _to_scaled}
