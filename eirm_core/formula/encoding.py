"""Turn terms into the columns that R's model.matrix would give, and do the same again on new data."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.errors import FormulaError
from eirm_core.formula.bases import CONTRAST_LEVEL_LIMITS, contrast_matrix
from eirm_core.formula.expression import evaluate
from eirm_core.formula.terms import INTERCEPT, Factor, Term
from eirm_core.formula.values import Categories, Unsuitable, Value, find_levels, finite, level_codes, numbers

FORMAT_VERSION = 1
MAX_COLUMNS = 100_000

# A factor, and whether it gets a dummy for every level rather than contrasts. False for numbers.
Part = tuple[Factor, bool]


@dataclass(frozen=True)
class CodedTerm:
    term: Term
    parts: tuple[Part, ...]


class Columns(NamedTuple):
    names: tuple[str, ...]
    matrix: sparse.csr_array


class DenseColumns(NamedTuple):
    names: tuple[str, ...]
    matrix: np.ndarray


def code(terms: Sequence[Term], is_categorical: Callable[[Factor], bool]) -> tuple[CodedTerm, ...]:
    """R's rule: a factor gets contrasts if the rest of its term is empty or lies within an earlier term.

    Without an intercept, the first categorical factor gets all its dummies.
    """
    needs_constant = all(term.factors for term in terms)
    earlier_terms_with: dict[Factor, set[int]] = defaultdict(set)
    coded = []
    for position, term in enumerate(terms):
        parts = []
        for factor in term.factors:
            full = False
            if is_categorical(factor):
                rest = [earlier_terms_with[other] for other in term.factors if other != factor]
                full = needs_constant or (bool(rest) and not set.intersection(*rest))
                needs_constant = False
            parts.append((factor, full))
        coded.append(CodedTerm(term, tuple(parts)))
        for factor in term.factors:
            earlier_terms_with[factor].add(position)
    return tuple(coded)


@dataclass(frozen=True)
class _Learned:
    """A numeric factor has no levels. `n_basis` counts the columns of a polynomial or a spline."""

    memory: dict[str, Any]
    levels: Sequence[str] = ()
    contrast: str = "treatment"
    n_basis: int = 0


class Encoding:
    """The levels, contrasts, means and knots of each factor, fixed by the data it was learned from.

    Wherever a method takes `label`, that column identifies a faulty row in the error message.
    """

    def __init__(self) -> None:
        self._learned: dict[Factor, _Learned] = {}

    def __contains__(self, factor: Factor) -> bool:
        return factor in self._learned

    def learn(self, factor: Factor, frame: pl.DataFrame, label: str | None = None) -> None:
        if factor in self._learned:
            return
        with _naming(factor, frame, label):
            if frame.is_empty():
                raise Unsuitable("the data have no rows")
            memory: dict[str, Any] = {}
            self._learned[factor] = _describe(evaluate(factor, frame, memory), memory)

    def is_categorical(self, factor: Factor) -> bool:
        return bool(self._learned[factor].levels)

    def levels(self, factor: Factor) -> tuple[str, ...]:
        """As text, the reference first. A numeric factor has none."""
        return tuple(self._learned[factor].levels)

    def names(self, parts: Sequence[Part]) -> tuple[str, ...]:
        names = [self._part_names(*part) for part in parts]
        if (n_columns := prod(map(len, names))) > MAX_COLUMNS:
            term = Term(tuple(factor for factor, _ in parts))
            raise FormulaError(
                f"The term {term.label} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Merge levels, or use a random term."
            )
        return tuple(":".join(reversed(pieces)) or INTERCEPT for pieces in product(*reversed(names)))

    def columns(self, parts: Sequence[Part], frame: pl.DataFrame, label: str | None = None) -> Columns:
        """The row-wise product of the parts, the first varying fastest."""
        names = self.names(parts)
        blocks = [self._block(part, frame, label) for part in parts] or [np.ones((frame.height, 1))]
        return Columns(names, reduce(_row_product, map(sparse.csr_array, blocks)))

    def dense(self, terms: Sequence[CodedTerm], frame: pl.DataFrame, label: str | None = None) -> DenseColumns:
        """The columns of all the terms side by side, in one column-major array."""
        names = [self.names(term.parts) for term in terms]
        matrix = np.empty((frame.height, sum(map(len, names))), order="F")
        start, dummies = 0, dict[Part, np.ndarray]()

        def dense_block(part: Part) -> np.ndarray:
            """A factor may be crossed with each of a thousand predictors, and is coded once."""
            block = dummies[part] if part in dummies else self._block(part, frame, label)
            return block if isinstance(block, np.ndarray) else dummies.setdefault(part, block.toarray(order="F"))

        for term, term_names in zip(terms, names, strict=True):
            target = matrix[:, start : start + len(term_names)]
            if all(self.is_categorical(factor) for factor, _ in term.parts):
                self.columns(term.parts, frame, label).matrix.toarray(out=target)
            else:
                choices = product(*(dense_block(part).T for part in reversed(term.parts)))
                for column, chosen in zip(target.T, choices, strict=True):
                    column[:] = reduce(np.multiply, chosen[::-1])
            start += len(term_names)
        return DenseColumns(tuple(name for term_names in names for name in term_names), matrix)

    def to_json(self) -> dict[str, Any]:
        factors = [
            {"expr": factor.expr, "variables": sorted(factor.variables), "learned": asdict(learned)}
            for factor, learned in self._learned.items()
        ]
        return {"format_version": FORMAT_VERSION, "factors": factors}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Encoding":
        if (version := data.get("format_version")) != FORMAT_VERSION:
            raise FormulaError(f"The saved encoding has format {version}, not {FORMAT_VERSION}. Fit the model again.")
        encoding = cls()
        for entry in deepcopy(data["factors"]):
            encoding._learned[Factor(entry["expr"], frozenset(entry["variables"]))] = _Learned(**entry["learned"])
        return encoding

    def _coding(self, factor: Factor, full: bool) -> tuple[Sequence[str], sparse.csr_array]:
        learned = self._learned[factor]
        if full:
            return learned.levels, sparse.eye_array(len(learned.levels), format="csr")
        return contrast_matrix(learned.contrast, learned.levels)

    def _part_names(self, factor: Factor, full: bool) -> list[str]:
        learned = self._learned[factor]
        suffixes = self._coding(factor, full)[0] if learned.levels else range(1, learned.n_basis + 1)
        return [f"{factor.expr}[{suffix}]" for suffix in suffixes] or [factor.expr]

    def _block(self, part: Part, frame: pl.DataFrame, label: str | None) -> np.ndarray | sparse.csr_array:
        factor, full = part
        learned = self._learned[factor]
        with _naming(factor, frame, label):
            value = evaluate(factor, frame, learned.memory)
            if learned.levels:
                return self._coding(factor, full)[1][level_codes(value, learned.levels)]
            return finite(value if learned.n_basis and isinstance(value, np.ndarray) else numbers(value)[:, None])


def _describe(value: Value, memory: dict[str, Any]) -> _Learned:
    if isinstance(value, np.ndarray) and value.dtype != bool:
        finite(value)
        return _Learned(memory, n_basis=value.shape[1] if value.ndim > 1 else 0)
    levels = find_levels(value)
    contrast = value.contrast if isinstance(value, Categories) else "treatment"
    if len(levels) == 1:
        raise Unsuitable(f"it has only one level, '{levels[0]}'", remedy="Remove it from the formula.")
    if len(levels) > (limit := CONTRAST_LEVEL_LIMITS[contrast]):
        raise Unsuitable(f"it has {len(levels):,} levels, and contr.{contrast} takes {limit}", remedy="Use contr.sum.")
    return _Learned(memory, levels, contrast)


def _row_product(fast: sparse.csr_array, slow: sparse.csr_array) -> sparse.csr_array:
    """Each stored entry of `slow` scales a copy of the same row of `fast`, and shifts it to its own columns."""
    n_rows, n_fast = fast.shape
    copies = fast[np.repeat(np.arange(n_rows), np.diff(slow.indptr))]
    lengths = np.diff(copies.indptr)
    data = copies.data * np.repeat(slow.data, lengths)
    indices = copies.indices + n_fast * np.repeat(slow.indices, lengths)
    return sparse.csr_array((data, indices, copies.indptr[slow.indptr]), shape=(n_rows, n_fast * slow.shape[1]))


@contextmanager
def _naming(factor: Factor, frame: pl.DataFrame, label: str | None) -> Iterator[None]:
    """Tell the user which factor and which rows did not suit."""
    try:
        yield
    except Unsuitable as fault:
        where = ""
        if fault.rows is not None:
            first = int(fault.rows.argmax())
            place = f"{label} '{frame[label][first]}'" if label and label in frame else f"row {first + 1}"
            where = f" in {fault.rows.sum():,} of {frame.height:,} rows, first at {place}"
        raise FormulaError(f"Cannot use {factor.expr}: {fault.problem}{where}. {fault.remedy}".strip()) from None
