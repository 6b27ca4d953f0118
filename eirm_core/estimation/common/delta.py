"""Functions of the estimates, with their gradients, so that each gets a standard error by the delta method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse


@dataclass(frozen=True)
class Derived:
    """value (n,) with its gradient (n, n_parameters). NaN marks what does not apply."""

    value: np.ndarray
    gradient: sparse.csr_array

    @classmethod
    def numerically(
        cls, function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, depends_on: np.ndarray
    ) -> "Derived":
        value, slopes, moved = function(x), [], x.copy()
        for number in depends_on:
            ends = []
            for step in (1e-5, -1e-5):
                moved[number] = x[number] + step
                ends.append(function(moved))
            moved[number] = x[number]
            slopes.append((ends[0] - ends[1]) / 2e-5)
        starts = np.arange(len(value) + 1) * len(depends_on)
        numbers = np.nan_to_num(np.transpose(slopes)).ravel()
        return cls(value, sparse.csr_array((numbers, np.tile(depends_on, len(value)), starts), (len(value), len(x))))

    @classmethod
    def stacked(cls, parts: Sequence["Derived"], n_parameters: int) -> "Derived":
        gradient = sparse.vstack(
            [sparse.csr_array((0, n_parameters)), *(part.gradient for part in parts)], format="csr"
        )
        return cls(np.concatenate([np.zeros(0), *(part.value for part in parts)]), gradient)

    def __getitem__(self, rows: np.ndarray) -> "Derived":
        return Derived(self.value[rows], self.gradient[rows])

    def combined(self, weights: sparse.csr_array) -> "Derived":
        return Derived(weights @ self.value, weights @ self.gradient)

    def raised(self, power: float | np.ndarray) -> "Derived":
        with np.errstate(divide="ignore", invalid="ignore"):
            value, slope = self.value**power, power * self.value ** (power - 1.0)
        return Derived(np.where(np.isfinite(value), value, np.nan), self._scaled(slope))

    def times(self, other: "Derived") -> "Derived":
        return Derived(self.value * other.value, self._scaled(other.value) + other._scaled(self.value))

    def _scaled(self, by_row: np.ndarray) -> sparse.csr_array:
        gradient = self.gradient
        numbers = gradient.data * np.repeat(np.where(np.isfinite(by_row), by_row, 0), np.diff(gradient.indptr))
        return sparse.csr_array((numbers, gradient.indices, gradient.indptr), gradient.shape)

    def covariance(self, of_parameters: np.ndarray) -> np.ndarray:
        return self.gradient @ (self.gradient @ of_parameters).T

    def columns(self, name: str, se_name: str, covariance: np.ndarray) -> list[pl.Series]:
        """What is fixed has no standard error, rather than one of zero."""
        variance = (self.gradient * (self.gradient @ covariance)).sum(1)
        se = np.sqrt(np.where((variance > 1e-20) & np.isfinite(self.value), variance, np.nan))
        return [pl.Series(name, self.value, nan_to_null=True), pl.Series(se_name, se, nan_to_null=True)]
