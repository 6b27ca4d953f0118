"""Collects parameters, a block of named columns at a time, into the matrix of a `ParameterMap`."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from eirm_core.errors import DesignError
from eirm_core.model.parameters.map import ParameterMap, Product, UnitRow, Values

MAX_PARAMETERS = 12_000


class ParameterBuilder:
    def __init__(self, positions: Values) -> None:
        self.positions = positions
        self.names: list[str] = []
        self.sides: list[str] = []
        self.starts: list[float] = []
        self.offset = np.zeros(positions.size)
        self.unit_rows: list[UnitRow] = []
        self.products: list[Product] = []
        self._entries = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]

    def add(self, names: Sequence[str], side: str, start: float | np.ndarray = 0.0) -> np.ndarray:
        """New parameters, as yet without influence; returns their places."""
        if len(self.names) + len(names) > MAX_PARAMETERS:
            raise DesignError(
                f"With {names[0]} and its like, the model has over {MAX_PARAMETERS:,} parameters and crossed effects, "
                "which is the limit. Merge levels or drop a term."
            )
        self.names += names
        self.sides += [side] * len(names)
        self.starts += np.broadcast_to(start, len(names)).tolist()
        return np.arange(len(self.names) - len(names), len(self.names))

    def link(self, values: np.ndarray, parameters: np.ndarray, weights: float | np.ndarray = 1.0) -> None:
        """Add weight times parameter to each value; the three broadcast together."""
        numbers, rows, columns = (array.ravel() for array in np.broadcast_arrays(weights, values, parameters))
        self._entries.append((numbers[numbers != 0], rows[numbers != 0], columns[numbers != 0]))

    def multiply(self, values: np.ndarray, parameters: tuple[int, ...], weights: float | np.ndarray = 1.0) -> None:
        """Add weight times the parameters' product to each value. Nothing may be released afterwards."""
        self.products.append(Product(values, np.broadcast_to(weights, len(values)), parameters))

    def release(self, names: Sequence[str], values: np.ndarray) -> None:
        """Remove these parameters, and all that sets these values."""
        rows, columns = np.ones(self.positions.size), ~np.isin(self.names, list(names))
        rows[values] = self.offset[values] = 0
        self.rewrite(sparse.csr_array(self.matrix * rows[:, None] * columns))

    @property
    def matrix(self) -> sparse.csr_array:
        numbers, rows, columns = (np.concatenate(part) for part in zip(*self._entries, strict=True))
        return sparse.csr_array((numbers, (rows, columns)), (self.positions.size, len(self.names)))

    def rewrite(self, matrix: sparse.csr_array) -> None:
        """Replace the matrix, and forget the parameters that it no longer uses."""
        entries = matrix.tocoo()
        entries.eliminate_zeros()
        kept, columns = np.unique(entries.col, return_inverse=True)
        self.names, self.sides = [self.names[k] for k in kept], [self.sides[k] for k in kept]
        self.starts = [self.starts[k] for k in kept]
        self._entries = [(entries.data, entries.row, columns)]

    def finished(self) -> ParameterMap:
        nonlinear = tuple(self.unit_rows), tuple(self.products)
        return ParameterMap(tuple(self.names), tuple(self.sides), self.positions, self.matrix, self.offset, *nonlinear)
