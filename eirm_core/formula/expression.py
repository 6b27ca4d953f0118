"""Check and evaluate the expression of one factor. Only what `functions` lists can run."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from eirm_core.errors import did_you_mean
from eirm_core.formula.bases import CONTRAST_LEVEL_LIMITS
from eirm_core.formula.functions import COUNTING, FUNCTIONS, OPERATORS
from eirm_core.formula.syntax import Node, read
from eirm_core.formula.terms import Factor
from eirm_core.formula.values import Unsuitable, Value, from_column

MAX_OPERATIONS = 200

_SWITCHES = ("center", "scale", "raw")
_LISTS = ("levels", "knots")


@dataclass(frozen=True)
class _Call:
    """A checked operation. `key` names what it remembers, and is None for an operator."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    key: str | None = None


@dataclass(frozen=True)
class _Column:
    name: str


def to_factor(node: Node) -> Factor:
    if node.kind == "name":
        if node.value == ".":
            raise node.place.error("A dot does not stand for the other columns here. Name them.")
        return Factor.column(node.value)
    variables: set[str] = set()
    _compile(node, variables)
    if not variables:
        raise node.place.error("This term names no column.")
    return Factor(str(node), frozenset(variables))


def evaluate(factor: Factor, frame: pl.DataFrame, memory: dict[str, Any]) -> Value:
    """`memory` holds the means, knots and levels of earlier data, and receives those that it lacks."""
    with np.errstate(all="ignore"):
        return _run(_Column(factor.expr) if factor.is_column else _program(factor.expr), frame, memory)


def counts_rows(factor: Factor) -> bool:
    """Whether it holds a mean, a knot or the like, which repeating some rows would move."""

    def counts(node: Node) -> bool:
        return any(map(node.is_call, COUNTING)) or any(map(counts, [*node.operands, *node.keywords.values()]))

    return not factor.is_column and counts(read(factor.expr))


@lru_cache(maxsize=1024)
def _program(expr: str) -> Any:
    return _compile(read(expr), set())


def _compile(node: Node, variables: set[str], depth: int = 0) -> Any:
    """A column, a call or a constant. Adds the columns that it meets to `variables`."""
    if depth > MAX_OPERATIONS:
        raise node.place.error(f"An expression can chain at most {MAX_OPERATIONS} operations.")
    match node.kind:
        case "name":
            variables.add(node.value)
            return _Column(node.value)
        case "number":
            return np.array(float(node.value))
        case "flag":
            return np.array(node.value == "TRUE")
        case "text":
            return pl.Series([node.value])
        case "call":
            bound = _bind(node).items()
            arguments = {name: _argument(name, operand, variables, depth + 1) for name, operand in bound}
            return _Call(FUNCTIONS[node.value], arguments, str(node))
    if node.value == "(":
        return _compile(node.operands[0], variables, depth + 1)
    if (operation := OPERATORS.get((node.value, len(node.operands)))) is None:
        raise node.place.error(f"The operator {node.value} cannot be used inside a function.")
    roles = ("left", "levels" if node.value == "%in%" else "right")
    operands = zip(roles, node.operands, strict=False)
    return _Call(operation, {role: _argument(role, operand, variables, depth + 1) for role, operand in operands})


def _bind(call: Node) -> dict[str, Node]:
    if call.value not in FUNCTIONS:
        raise call.place.error(f"A formula cannot call {call.value}(). It can call: {', '.join(FUNCTIONS)}.")
    signature = inspect.signature(FUNCTIONS[call.value])
    try:
        _, *arguments = signature.bind(None, *call.operands, **call.keywords).arguments.items()
    except TypeError:
        _, *names = signature.parameters
        raise call.place.error(f"The arguments of {call.value}() are: {', '.join(names)}.") from None
    return dict(arguments)


def _argument(name: str, node: Node, variables: set[str], depth: int) -> Any:
    if name == "contr":
        contrast = node.value.removeprefix("contr.")
        if node.kind not in ("name", "text") or contrast not in CONTRAST_LEVEL_LIMITS:
            raise node.place.error(f"The contrasts are: {', '.join(f'contr.{c}' for c in CONTRAST_LEVEL_LIMITS)}.")
        return contrast
    if name in _SWITCHES and node.kind == "name" and node.value in ("T", "F"):
        return np.array(node.value == "T")
    if name in _LISTS:
        named: set[str] = set()
        entries = [_compile(entry, named, depth + 1) for entry in (node.operands if node.is_call("c") else [node])]
        if named or node.keywords or not entries:
            raise node.place.error('Expected constants here, such as c(1, 2) or c("a", "b").')
        return entries
    return _compile(node, variables, depth)


def _run(program: Any, frame: pl.DataFrame, memory: dict[str, Any]) -> Any:
    match program:
        case _Column(name):
            return from_column(_column(frame, name))
        case list():
            return [_run(entry, frame, memory) for entry in program]
        case _Call(function, arguments, None):
            return np.asarray(function(*[_run(operand, frame, memory) for operand in arguments.values()]))
        case _Call(function, arguments, str(key)):

            def remember(compute: Callable[[], Any]) -> Any:
                if key not in memory:
                    memory[key] = compute()
                return memory[key]

            return function(remember, **{name: _run(value, frame, memory) for name, value in arguments.items()})
    return program


def _column(frame: pl.DataFrame, name: str) -> pl.Series:
    if (column := frame.get_column(name, default=None)) is None:
        raise Unsuitable(f"there is no column '{name}'", remedy=did_you_mean(name, frame.columns))
    return column
