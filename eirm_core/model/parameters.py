"""The map from free parameters to the values that the likelihood reads. Anchors and constraints live in it."""

from dataclasses import dataclass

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
    """

    coefficients: np.ndarray
    regression: np.ndarray
    means: np.ndarray
    factors: np.ndarray

    @classmethod
    def positions(
        cls, n_predictors: int, n_covariates: int, n_dimensions: int, n_regressors: int, n_strata: int
    ) -> "Values":
        """Where each value stands in the flat vector."""
        shapes = cls(
            np.empty((n_predictors, 1 + n_covariates, 1 + n_dimensions)),
            np.empty((n_regressors, n_dimensions)),
            np.empty((n_strata, n_dimensions)),
            np.empty((n_strata, n_dimensions, n_dimensions)),
        )
        return shapes.filled(np.arange(shapes.size))

    @property
    def parts(self) -> tuple[np.ndarray, ...]:
        return self.coefficients, self.regression, self.means, self.factors

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def n_dimensions(self) -> int:
        return self.means.shape[1]

    @property
    def covariances(self) -> np.ndarray:
        return self.factors @ self.factors.mT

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
class ParameterMap:
    """values = matrix @ x + offset, except in the rows of unit length."""

    names: tuple[str, ...]
    sides: tuple[str, ...]
    positions: Values
    matrix: sparse.csr_array
    offset: np.ndarray
    unit_rows: tuple[UnitRow, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def values(self, x: np.ndarray) -> Values:
        flat = self.matrix @ x + self.offset
        for row in self.unit_rows:
            flat[row.entries] = row.derivative(x)
        return self.positions.filled(flat)

    def jacobian(self, x: np.ndarray) -> sparse.csr_array:
        turns = [(row, angle) for row in self.unit_rows for angle in range(len(row.angles))]
        if not turns:
            return self.matrix
        slopes = np.concatenate([row.derivative(x, angle) for row, angle in turns])
        entries = np.concatenate([row.entries for row, _ in turns])
        columns = np.concatenate([np.full(len(row.entries), row.angles[angle]) for row, angle in turns])
        return self.matrix + sparse.csr_array((slopes, (entries, columns)), shape=self.matrix.shape)

    def bend(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """What the map's own curvature adds to a Hessian, given the gradient in the values."""
        bend = np.zeros((len(self), len(self)))
        for row in self.unit_rows:
            for first, second in np.ndindex(len(row.angles), len(row.angles)):
                bend[row.angles[first], row.angles[second]] = gradient[row.entries] @ row.derivative(x, first, second)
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


def assembled(entries: list[Entries], size: int) -> sparse.csr_array:
    parts = [[array.ravel() for array in np.broadcast_arrays(*entry)] for entry in entries]
    rows, columns, numbers = (np.concatenate(part) for part in zip(*parts, strict=True))
    return sparse.csr_array((numbers, (rows, columns)), (size, size))
