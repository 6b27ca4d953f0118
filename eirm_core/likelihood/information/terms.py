"""Three ways to hold the terms of a batch's scores in the cells' parameters, and the sum of their outer products.

Term 0 is the posterior mean of the score. The outer products of the others add up to its posterior variance.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from eirm_core.likelihood.information import kernels


@dataclass(frozen=True, eq=False)
class Form:
    """Cells of exponential families that persons answered alike. Their scores differ only by lines in theta.

    shared : (n_columns, size) the score at each node, if every response is the lowest
    lines  : (n_columns, n_lines) the slope that each higher outcome adds; `steps` is what it adds at theta = 0
    """

    columns: np.ndarray
    shared: np.ndarray
    lines: sparse.csr_array
    steps: sparse.csr_array

    def to_items(self, rows: np.ndarray) -> np.ndarray:
        """From a row for each node and then each line, to one for each column."""
        size = self.shared.shape[1]
        return self.shared @ rows[:size] + self.lines @ rows[size:]


class Hidden:
    """A symmetric sum. Neighbouring batches share their columns, so their blocks are added before they are placed."""

    def __init__(self, size: int, dtype: type) -> None:
        self.half, self.dtype = np.zeros((size, size)), dtype
        self._columns, self._block = np.zeros(0, int), np.zeros((0, 0))
        self._form: Form | None = None

    def add(self, columns: np.ndarray, block: np.ndarray, form: Form | None = None) -> None:
        """With a form, the block is in its nodes and lines."""
        if form is self._form and np.array_equal(columns, self._columns):
            self._block += block
            return
        placed = self._form.to_items(self._form.to_items(self._block).T) if self._form else self._block
        kernels.place(np.ascontiguousarray(placed), self._columns, self._columns, 0.5, self.half)
        self._columns, self._block, self._form = columns, block.astype(float), form

    def add_mirrored(self, rows: np.ndarray, columns: np.ndarray, block: np.ndarray) -> None:
        kernels.place(np.ascontiguousarray(block, float), rows, columns, 1.0, self.half)

    def total(self) -> np.ndarray:
        self.add(np.zeros(0, int), np.zeros((0, 0)))
        return self.half + self.half.T


class CellTerms(Protocol):
    @property
    def columns(self) -> np.ndarray: ...

    def dense(self, n_terms: int) -> np.ndarray:
        """(n_terms, n_columns, n)"""

    def times(self, term: int, rows: np.ndarray) -> np.ndarray:
        """(n_columns, m): the sum over persons of a term times each of the rows (m, n)."""

    def add_variance(self, hidden: Hidden, roots: np.ndarray) -> np.ndarray:
        """`roots` are those of the persons' weights. Gives each term's part of the diagonal (n_terms, n_columns)."""

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class Dense:
    columns: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def dense(self, n_terms: int) -> np.ndarray:
        return self.rows[:n_terms]

    def times(self, term: int, rows: np.ndarray) -> np.ndarray:
        return self.rows[term] @ rows.T

    def add_variance(self, hidden: Hidden, roots: np.ndarray) -> np.ndarray:
        rows: np.ndarray = np.empty((len(self.columns), len(self) - 1, len(roots)), hidden.dtype)
        np.multiply(self.rows[1:].swapaxes(0, 1), roots.astype(hidden.dtype), out=rows)
        flat = rows.reshape(len(rows), rows.shape[1] * len(roots))
        hidden.add(self.columns, flat @ flat.T)
        return np.vecdot(rows, rows).T


@dataclass(frozen=True)
class Common:
    """For persons with one form. The products have about a row for each node, however many the parameters.

    weighted : (n_terms, nodes in `window`, n) the posterior times each polynomial
    given    : (n_lines, n) who gave each line's outcome
    theta    : (2, n) the coefficients of theta on the first two polynomials
    """

    form: Form
    window: slice
    weighted: np.ndarray
    given: np.ndarray
    theta: np.ndarray

    @property
    def columns(self) -> np.ndarray:
        return self.form.columns

    def __len__(self) -> int:
        return len(self.weighted)

    def dense(self, n_terms: int) -> np.ndarray:
        rows = self.form.shared[:, self.window].astype(np.float32) @ self.weighted[:n_terms]
        rows[:2] += self.form.lines.astype(np.float32) @ self.given * self.theta[:n_terms, None]
        rows[0] += self.form.steps.astype(np.float32) @ self.given
        return rows

    def times(self, term: int, rows: np.ndarray) -> np.ndarray:
        product = self.form.shared[:, self.window] @ (self.weighted[term] @ rows.T)
        return product + self.form.lines @ (self.given @ (rows * self.theta[1]).T) if term == 1 else product

    def add_variance(self, hidden: Hidden, roots: np.ndarray) -> np.ndarray:
        size, width, roots = self.form.shared.shape[1], self.weighted.shape[1], roots.astype(np.float32)
        weighted = self.weighted if (roots == 1).all() else self.weighted * roots
        linear = np.empty((width + len(self.given), len(roots)), np.float32)
        linear[:width] = weighted[1]
        np.multiply(self.given, self.theta[1] * roots, out=linear[width:])
        own, higher = linear @ linear.T, np.stack([term @ term.T for term in weighted[2:]])
        own[:width, :width] += higher.sum(0)
        block, places = np.zeros((size + len(self.given),) * 2), np.r_[self.window, size : size + len(self.given)]
        kernels.place(own, places, places, 1.0, block)
        hidden.add(self.columns, block, self.form)
        shared = self.form.shared[:, self.window]
        return np.vecdot(shared @ higher, shared)


@dataclass(frozen=True)
class Scattered:
    """For persons who each touch few of the columns, as in an adaptive test.

    offsets, column, values : each person's entries, with a place in `columns` and the terms (n_entries, n_terms)
    """

    columns: np.ndarray
    offsets: np.ndarray
    column: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return self.values.shape[1]

    def dense(self, n_terms: int) -> np.ndarray:
        return np.stack([self._matrix(term).toarray() for term in range(n_terms)])

    def times(self, term: int, rows: np.ndarray) -> np.ndarray:
        return self._matrix(term) @ rows.T

    def add_variance(self, hidden: Hidden, roots: np.ndarray) -> np.ndarray:
        values = self.values[:, 1:] * roots.repeat(np.diff(self.offsets))[:, None]
        kernels.add_outer(self.offsets, self.columns[self.column], values, hidden.half)
        return np.stack([np.bincount(self.column, term**2, len(self.columns)) for term in values.T])

    def _matrix(self, term: int) -> sparse.csc_array:
        shape = len(self.columns), len(self.offsets) - 1
        return sparse.csc_array((self.values[:, term], self.column, self.offsets), shape)
