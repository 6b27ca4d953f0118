"""The only functions and operators that a formula can run. Arguments are named as in R."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from eirm_core.formula import bases
from eirm_core.formula.values import (
    Categories,
    Remember,
    Unsuitable,
    Value,
    find_levels,
    finite,
    labels,
    level_codes,
    numbers,
)

MAX_POLYNOMIAL_DEGREE = 20
MAX_SPLINE_COLUMNS = 50

_TRUE, _FALSE = np.array(True), np.array(False)


def _column(x: Value) -> np.ndarray:
    if (values := numbers(x)).ndim == 0:
        raise Unsuitable("found a constant where a column is needed")
    return finite(values)


def _constant(value: Value, name: str) -> np.ndarray:
    if not isinstance(value, np.ndarray) or value.ndim > 0:
        raise Unsuitable(f"{name} must be one number, TRUE or FALSE")
    return finite(value)


def _whole(value: Value, name: str, low: int, high: int) -> int:
    if float(number := _constant(value, name)) not in range(low, high + 1):
        raise Unsuitable(f"{name} must be a whole number from {low} to {high}")
    return int(number)


def _representable(learned: list[Any]) -> list[Any]:
    if not np.isfinite(learned).all():
        raise Unsuitable("its values are too large or too small to compute with", remedy="Change their unit.")
    return learned


def _truth(value: Value) -> np.ndarray:
    return finite(numbers(value)) != 0


def _elementwise(function: Callable[[np.ndarray], np.ndarray]) -> Callable[..., Value]:
    return lambda _, x: np.asarray(function(numbers(x)))


def _log(_: Remember, x: Value, base: Value | None = None) -> Value:
    return np.asarray(np.log(numbers(x)) / (1.0 if base is None else np.log(numbers(base))))


def _ifelse(_: Remember, test: Value, yes: Value, no: Value) -> Value:
    if isinstance(yes, np.ndarray) and isinstance(no, np.ndarray):
        chosen = np.where(_truth(test), numbers(yes), numbers(no))
        return chosen.astype(bool) if yes.dtype == no.dtype == bool else chosen
    return pl.select(
        pl.when(pl.Series(np.atleast_1d(_truth(test)))).then(labels(yes)).otherwise(labels(no))
    ).to_series()


def _scale(remember: Remember, x: Value, center: Value = _TRUE, scale: Value = _TRUE) -> Value:
    values, center, scale = _column(x), _constant(center, "center"), _constant(scale, "scale")

    def location_and_scale() -> list[float]:
        location = float(center * values.mean() if center.dtype == bool else center)
        if scale.dtype != bool or not scale:
            return [location, 1.0 if scale.dtype == bool else float(scale)]
        if np.ptp(values) == 0:
            raise Unsuitable("a constant cannot be scaled", remedy="Remove the term.")
        return _representable([location, float(np.sqrt(np.sum((values - location) ** 2) / (len(values) - 1)))])

    location, scale_by = remember(location_and_scale)
    return (values - location) / scale_by


def _poly(remember: Remember, x: Value, degree: Value = _TRUE, *, raw: Value = _FALSE) -> Value:
    values, highest = _column(x), _whole(degree, "degree", 1, MAX_POLYNOMIAL_DEGREE)
    if _constant(raw, "raw"):
        return values[:, None] ** np.arange(1, highest + 1)

    def recurrence() -> list[list[float]]:
        if len(np.unique(values)) <= highest:
            raise Unsuitable(f"degree {highest} needs more than {highest} distinct values", remedy="Lower the degree.")
        return _representable(bases.polynomial_recurrence(values, highest))

    return bases.polynomials(values, remember(recurrence))


def _knots(values: np.ndarray, df: Value | None, knots: list[Value] | None, fewest: int) -> list[float]:
    """Boundaries and inner knots of a spline that has `fewest` columns without inner knots."""
    if knots is None:
        n_columns = fewest if df is None else _whole(df, "df", fewest, MAX_SPLINE_COLUMNS)
        placed = np.quantile(values, np.linspace(0, 1, n_columns - fewest + 2))
    elif len(knots) + fewest > MAX_SPLINE_COLUMNS:
        raise Unsuitable(f"a spline can have at most {MAX_SPLINE_COLUMNS} columns")
    else:
        placed = np.array([values.min(), *sorted(float(_constant(knot, "a knot")) for knot in knots), values.max()])
    if (np.diff(placed) <= 0).any():
        raise Unsuitable("the knots must be distinct and inside the range of the data", remedy="Use fewer knots.")
    return placed.tolist()


def _bs(
    remember: Remember, x: Value, df: Value | None = None, knots: list[Value] | None = None, degree: Value | None = None
) -> Value:
    values, power = _column(x), 3 if degree is None else _whole(degree, "degree", 1, 5)
    return bases.b_splines(values, remember(lambda: _knots(values, df, knots, power)), power)


def _ns(remember: Remember, x: Value, df: Value | None = None, knots: list[Value] | None = None) -> Value:
    values = _column(x)
    return bases.natural_splines(values, remember(lambda: _knots(values, df, knots, 1)))


def _factor(remember: Remember, x: Value, levels: list[Value] | None = None) -> Categories:
    def order() -> list[str]:
        return find_levels(x) if levels is None else list(dict.fromkeys(labels(level)[0] for level in levels))

    known = remember(order)
    return Categories(level_codes(x, known), tuple(known))


def _with_contrast(remember: Remember, object: Value, contr: str = "treatment") -> Value:
    return replace(_factor(remember, object), contrast=contr)


def _relevel(remember: Remember, x: Value, ref: Value) -> Value:
    def order() -> list[str]:
        levels, wanted = find_levels(x), labels(ref)
        # As in R, a number is a position among the levels.
        first = levels[_whole(ref, "ref", 1, len(levels)) - 1] if isinstance(ref, np.ndarray) else wanted[0]
        if len(wanted) != 1 or first not in levels:
            raise Unsuitable(f"ref must be one of the levels ({', '.join(levels[:10])})")
        return [first, *(level for level in levels if level != first)]

    known = remember(order)
    return Categories(level_codes(x, known), tuple(known))


def _as_numeric(remember: Remember, x: Value) -> Value:
    """As in R, a factor gives the positions of its levels, and text the numbers that it spells."""
    if isinstance(x, Categories):
        return x.codes + 1.0
    if levels := remember(lambda: find_levels(x) if isinstance(x, pl.Series) and x.dtype == pl.Enum else None):
        return level_codes(x, levels) + 1.0
    if isinstance(x, np.ndarray):
        return numbers(x)
    parsed = labels(x).str.strip_chars().cast(pl.Float64, strict=False)
    if parsed.has_nulls():
        raise Unsuitable(f"text such as '{x.filter(parsed.is_null())[0]}' is not a number", parsed.is_null().to_numpy())
    return parsed.to_numpy()


def _equal(left: Value, right: Value) -> np.ndarray:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return finite(numbers(left)) == finite(numbers(right))
    return (labels(left) == labels(right)).to_numpy()


def _among(x: Value, choices: list[Value]) -> np.ndarray:
    return labels(x).is_in([labels(choice)[0] for choice in choices]).to_numpy()


def _arithmetic(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: operation(*map(numbers, operands))


def _ordering(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda left, right: operation(finite(numbers(left)), finite(numbers(right)))


def _logic(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: operation(*map(_truth, operands))


# Keyed by symbol and number of operands.
OPERATORS: dict[tuple[str, int], Callable[..., Any]] = {
    ("+", 1): _arithmetic(operator.pos),
    ("-", 1): _arithmetic(operator.neg),
    ("+", 2): _arithmetic(operator.add),
    ("-", 2): _arithmetic(operator.sub),
    ("*", 2): _arithmetic(operator.mul),
    ("/", 2): _arithmetic(operator.truediv),
    ("^", 2): _arithmetic(operator.pow),
    ("%%", 2): _arithmetic(operator.mod),
    ("%/%", 2): _arithmetic(operator.floordiv),
    ("<", 2): _ordering(operator.lt),
    ("<=", 2): _ordering(operator.le),
    (">", 2): _ordering(operator.gt),
    (">=", 2): _ordering(operator.ge),
    ("!", 1): _logic(operator.invert),
    ("&", 2): _logic(operator.and_),
    ("|", 2): _logic(operator.or_),
    ("==", 2): _equal,
    ("!=", 2): lambda left, right: ~_equal(left, right),
    ("%in%", 2): _among,
}

# What these learn from a column depends on how often each value occurs in it.
COUNTING = ("scale", "center", "poly", "bs", "ns")

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "I": lambda _, x: x,
    "offset": lambda _, x: numbers(x),
    "log": _log,
    **{name: _elementwise(getattr(np, name)) for name in ("log1p", "log2", "log10", "exp", "sqrt", "abs")},
    "ifelse": _ifelse,
    "scale": _scale,
    "center": lambda remember, x: _scale(remember, x, scale=_FALSE),
    "poly": _poly,
    "bs": _bs,
    "ns": _ns,
    "factor": _factor,
    "as.factor": lambda remember, x: _factor(remember, x),
    "C": _with_contrast,
    "relevel": _relevel,
    "as.numeric": _as_numeric,
}
