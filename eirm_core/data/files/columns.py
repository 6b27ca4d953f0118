"""The natural type of a column. Slices are surveyed one by one, so that all come to the same type."""

import re
from collections.abc import Collection, Iterable
from math import isnan
from typing import Any, NamedTuple

import polars as pl

from eirm_core.data.files.problems import Problem, Severity
from eirm_core.data.files.text import has_few_values

# What a column was seen to hold: the names of `_FORMS`, "text", a `_Stray`, or the types of a typed source.
Survey = dict[str, set[Any]]

_WHOLE, _EXPONENT = r"[+-]?(?:0|[1-9][0-9]{0,17})", r"(?:[eE][+-]?[0-9]+)"
_FORMS = {
    "integer": rf"^{_WHOLE}$",
    "padded integer": rf"^{_WHOLE}[.,]0{{1,2}}$",
    "point": rf"^(?:(?:{_WHOLE}\.[0-9]*|[+-]?\.[0-9]+){_EXPONENT}?|{_WHOLE}{_EXPONENT}|[+-]?(?i:inf|infinity))$",
    "comma or thousands": r"^[+-]?[1-9][0-9]{0,2},[0-9]{3}$",
    "comma": rf"^(?:{_WHOLE}|[+-]?),[0-9]+{_EXPONENT}?$",
}
_THROUGHOUT = {"integer": _FORMS["integer"], "point": f"{_FORMS['point']}|{_FORMS['integer']}"}


class _Stray(NamedTuple):
    """A piece of text among what are mostly fractions."""

    value: str


def survey(frame: pl.DataFrame, decimal_comma: bool = False) -> Survey:
    return {column.name: _forms(column, decimal_comma) for column in frame}


def merge(surveys: Iterable[Survey]) -> Survey:
    merged: Survey = {}
    for one in surveys:
        for name, forms in one.items():
            merged.setdefault(name, set()).update(forms)
    return merged


def convert(frame: pl.DataFrame, seen: Survey, text: Collection[str] = ()) -> pl.DataFrame:
    """The surveyed columns in their natural types; one that this slice lacks is null.

    text : columns of codes, which never become numbers by being read
    """
    columns = []
    for name, forms in seen.items():
        column = frame.get_column(name, default=None)
        column = pl.Series(name).extend_constant(None, frame.height) if column is None else column
        columns.append(_as_key(column, forms) if name in text else _as_type(column, _natural_type(forms)))
    return pl.DataFrame(dict(zip(seen, columns, strict=True)) or None, height=frame.height)


def as_text(column: pl.Series) -> pl.Series:
    """Whole numbers have no decimals, since SPSS and pandas keep codes as floats."""
    if not column.dtype.is_float():
        return column.cast(pl.String)
    whole = (column == column.round()) & (column.abs() < 2**63)
    return column.cast(pl.Int64, strict=False).cast(pl.String).zip_with(whole, column.fill_nan(None).cast(pl.String))


def as_number(column: pl.Series) -> pl.Series:
    """Null where the text is no number."""
    if not column.dtype.is_numeric():
        column = column.cast(pl.String)
        if (numbers := column.cast(pl.Float64, strict=False)).null_count() == column.null_count():
            return numbers
        column = column.str.replace(",", ".", literal=True)
    return column.cast(pl.Float64, strict=False)


def without_nan(column: pl.Series) -> pl.Series:
    """NaN becomes null. A sum is the quickest way to see that there is none."""
    return column.fill_nan(None) if column.dtype.is_float() and isnan(column.sum()) else column


def doubts(seen: Survey, used: Collection[str], place: str) -> list[Problem]:
    """Columns that stay text though they seem meant as numbers. That is an error for those in use."""
    problems = []
    for name, forms in seen.items():
        severity: Severity = "error" if name in used else "warning"
        if strays := sorted(form.value for form in forms if isinstance(form, _Stray)):
            message = f"Column {name!r} holds numbers, and also {strays[0]!r}."
            remedy = "Correct the value, clear it, or list it under `missing_values`."
            problems.append(Problem(severity, "text among numbers", place, message, remedy))
        elif _undecided(forms):
            message = f"In column {name!r}, a value such as 1,234 could be a fraction or over a thousand."
            remedy = "Write its numbers with a decimal point and no thousands separator."
            problems.append(Problem(severity, "ambiguous number", place, message, remedy))
    return problems


def _undecided(forms: set[Any]) -> bool:
    return "comma or thousands" in forms and "text" not in forms and ("comma" not in forms or "point" in forms)


def _forms(column: pl.Series, decimal_comma: bool) -> set[Any]:
    if column.null_count() == len(column):
        return set()
    if column.dtype != pl.String:
        return {column.dtype}
    values = column.unique() if has_few_values(column) else column
    values = rest = values.drop_nulls() if values.has_nulls() else values
    # Most columns of numbers have one form, and beside a true fraction, whole numbers change nothing.
    first = next((form for form, pattern in _FORMS.items() if re.match(pattern, values[0])), None)
    if first in _THROUGHOUT and values.str.contains(_THROUGHOUT[first]).all():
        return {first}
    forms: set[Any] = set()
    for form, pattern in _FORMS.items():
        if len(rest) and (matches := rest.str.contains(pattern)).any():
            forms.add("comma" if decimal_comma and form == "comma or thousands" else form)
            rest = rest.filter(~matches)
    words = rest.filter(~rest.str.contains("^[0-9]+$"))
    if len(words) and len(rest) < len(values) / (2 if forms - {"integer"} else 16):
        forms.add(_Stray(str(words.min())))
    return forms | {"text"} if len(rest) else forms


def _natural_type(forms: set[Any]) -> Any:
    written = {form for form in forms if isinstance(form, str)}
    types = {form for form in forms if isinstance(form, pl.DataType)}
    if len(types) == 1 and not written:
        only: Any = types.pop()
        return pl.String if only == pl.Categorical else pl.Float64 if only.is_decimal() else only
    if not forms or "text" in written or _undecided(forms) or not all(dtype.is_numeric() for dtype in types):
        return pl.String
    whole = written <= {"integer", "padded integer"} and all(dtype.is_integer() for dtype in types)
    return pl.Int64 if whole else pl.Float64


def _as_type(column: pl.Series, dtype: Any) -> pl.Series:
    if column.dtype == pl.String and dtype == pl.Float64:
        return as_number(column)
    if column.dtype == pl.String and dtype == pl.Int64:
        whole = column.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == column.null_count() else _unpadded(column).cast(pl.Int64)
    return as_text(column) if dtype == pl.String else without_nan(column.cast(dtype))


def _as_key(column: pl.Series, forms: set[Any]) -> pl.Series:
    """Integers stay as they are until their text is asked for, which most fits never do."""
    only = next(iter(forms)) if len(forms) == 1 else None
    if isinstance(only, pl.DataType) and (only.is_integer() or only == pl.Enum):
        return column.cast(only)
    padded = "padded integer" in forms and _natural_type(forms) == pl.Int64
    return _unpadded(as_text(column)) if padded else as_text(column)


def _unpadded(text: pl.Series) -> pl.Series:
    return text.str.replace(r"[.,]0+$", "")
