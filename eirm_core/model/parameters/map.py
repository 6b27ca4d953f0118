"""The map from free parameters to the values that the likelihood reads. Anchors and constraints live in it."""

from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
from scipy import sparse

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rows, columns and numbers of a sparse matrix on the flat values; the three broadcast together."""


@dataclass(frozen=True)
class Values:
    """A response's predictor is (1, its covariates) @ coefficients[predictor] @ (1, theta), where
    theta = means[stratum] + the person's regressors @ regression + factors[stratum] @ z, and z is standard normal.

    coefficients : (n_predictors, 1 + n_covariates, 1 + n_dimensions)
    regression   : (n_regressors, n_dimensions); the last rows carry the standardised effects of schools
    means        : (n_strata, n_dimensions); a stratum is a set of persons with one covariance
    factors      : (n_strata, n_dimensions, n_dimensions)
    class_logits : (n_classes,) of a mixture
    """

    coefficients: np.ndarray
    regression: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    class_logits: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def positions(
        cls,
        n_predictors: int,
        n_covariates: int,
        n_dimensions: int,
        n_regressors: int,
        n_strata: int,
        n_classes: int = 0,
    ) -> "Values":
        """Where each value stands in the flat vector."""
        shapes = cls(
            np.empty((n_predictors, 1 + n_covariates, 1 + n_dimensions)),
            np.empty((n_regressors, n_dimensions)),
            np.empty((n_strata, n_dimensions)),
            np.empty((n_strata, n_dimensions, n_dimensions)),
            np.empty(n_classes),
        )
        return shapes.filled(np.arange(shapes.size))

    @property
    def parts(self) -> tuple[np.ndarray, ...]:
        return self.coefficients, self.regression, self.means, self.factors, self.class_logits

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def n_dimensions(self) -> int:
        return self.means.shape[1]

    @property
    def covariances(self) -> np.ndarray:
        return self.factors @ self.factors.mT

    @property
    def class_shares(self) -> np.ndarray:
        odds = np.exp(self.class_logits - self.class_logits.max(initial=0))
        return odds / (odds.sum() or 1)

    def flat(self) -> np.ndarray:
        return np.concatenate([part.ravel() for part in self.parts])

    def filled(self, flat: np.ndarray) -> "Values":
        ends = np.cumsum([part.size for part in self.parts])
        pieces = zip(self.parts, ends, strict=True)
        return Values(*(flat[end - part.size : end].reshape(part.shape) for part, end in pieces))


@dataclass(frozen=True)
class UnitRow:
    """A row of a covariance factor whose variance is 1: (sin a, cos a sin b, ..., cos a cos b ...).

    Angles put a correlation of 1 at an ordinary point, where the optimiser can arrive.
    """

    angles: np.ndarray
    entries: np.ndarray

    def derivative(self, x: np.ndarray, *by: int) -> np.ndarray:
        """The row, differentiated once by each angle listed. A derivative turns its angle by a quarter."""
        turned = x[self.angles] + np.pi / 2 * np.bincount(np.array(by, dtype=int), minlength=len(self.angles))
        row = np.append(np.sin(turned), 1.0) * np.cumprod(np.append(1.0, np.cos(turned)))
        row[: max(by, default=0)] = 0
        return row


@dataclass(frozen=True)
class Product:
    """Adds weights times the product of some parameters to the values at `entries`. A parameter may be repeated."""

    entries: np.ndarray
    weights: np.ndarray
    parameters: tuple[int, ...]

    def derivative(self, x: np.ndarray, *by: int) -> np.ndarray:
        """Without the factors at these places of `parameters`."""
        return self.weights * np.prod(np.delete(x[list(self.parameters)], list(by)))


@dataclass(frozen=True)
class ParameterMap:
    """values = matrix @ x + offset + the products, except in the rows of unit length."""

    names: tuple[str, ...]
    sides: tuple[str, ...]
    positions: Values
    matrix: sparse.csr_array
    offset: np.ndarray
    unit_rows: tuple[UnitRow, ...] = ()
    products: tuple[Product, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def values(self, x: np.ndarray) -> Values:
        flat = self.matrix @ x + self.offset
        for row in self.unit_rows:
            flat[row.entries] = row.derivative(x)
        for product in self.products:
            flat[product.entries] += product.derivative(x)
        return self.positions.filled(flat)

    def jacobian(self, x: np.ndarray) -> sparse.csr_array:
        turns: list[tuple[UnitRow | Product, int, int]]
        turns = [(row, place, angle) for row in self.unit_rows for place, angle in enumerate(row.angles)]
        turns += [(product, place, k) for product in self.products for place, k in enumerate(product.parameters)]
        entries = [(part.entries, np.array(k), part.derivative(x, place)) for part, place, k in turns]
        return self.matrix + assembled(entries, *self.matrix.shape) if entries else self.matrix

    def bend(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """What the map's own curvature adds to a Hessian, given the gradient in the values."""
        bend = np.zeros((len(self), len(self)))
        for row in self.unit_rows:
            for first, second in np.ndindex(len(row.angles), len(row.angles)):
                bend[row.angles[first], row.angles[second]] = gradient[row.entries] @ row.derivative(x, first, second)
        for product in self.products:
            for (first, j), (second, k) in permutations(enumerate(product.parameters), 2):
                bend[j, k] += gradient[product.entries] @ product.derivative(x, first, second)
        return bend

    def gauge(self, values: Values, shear: bool) -> np.ndarray:
        """(n_values, n): shifts, stretches or shears of theta, undone in the cells so that no probability changes."""
        n_dimensions = values.n_dimensions
        moves = []
        for target, source in np.ndindex(n_dimensions, n_dimensions + 1):
            if shear or source in (0, target + 1):
                move = values.filled(np.zeros(values.size))
                move.coefficients[..., source] = -values.coefficients[..., target + 1]
                move.means[:, target] = values.means[:, source - 1] if source else 1
                if source:
                    move.regression[:, target] = values.regression[:, source - 1]
                    move.factors[:, target] = values.factors[:, source - 1]
                moves.append(move.flat())
        return np.column_stack(moves)


def assembled(entries: list[Entries], size: int, n_columns: int | None = None) -> sparse.csr_array:
    parts = [[array.ravel() for array in np.broadcast_arrays(*entry)] for entry in entries]
    rows, columns, numbers = (np.concatenate(part) for part in zip(*parts, strict=True))
    return sparse.csr_array((numbers, (rows, columns)), (size, size if n_columns is None else n_columns))
