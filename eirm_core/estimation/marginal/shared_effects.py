"""The normal algebra of effects that partitions share: their covariance G = F F', and their posterior."""

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky

from eirm_core.linear_algebra import inverse_from
from eirm_core.model.model import Model
from eirm_core.model.parameters.covariance import NONE


class Shared:
    """Splits the parameters into the `effects`, those of their covariance (`factor_entries`), and the `rest`.

    scale : about the standard error of each of `factor_entries`
    """

    def __init__(self, model: Model) -> None:
        self.blocks, self.n_parameters = model.shared, len(model.parameters)
        self.effects = np.concatenate([effects.index.ravel() for effects, _ in self.blocks])
        self.factor_entries = np.concatenate([block.parameters for _, block in self.blocks])
        self.rest = np.setdiff1d(np.arange(self.n_parameters), [*self.effects, *self.factor_entries])
        starts = [np.abs(model.start[block.parameters]) for _, block in self.blocks]
        self.scale = np.concatenate([np.full(len(s), s.max(initial=0)) for s in starts]) / np.sqrt(len(self.effects))
        patterns = [sparse.kron(sparse.eye_array(len(own.index)), b.index != NONE, "csr") for own, b in self.blocks]
        self._pattern = sparse.block_diag(patterns, "csr")

    def factor(self, factor_entries: np.ndarray) -> sparse.csr_array:
        x, pattern = np.zeros(self.n_parameters), self._pattern
        x[self.factor_entries] = factor_entries
        numbers = [np.tile(x[block.index[block.index != NONE]], len(own.index)) for own, block in self.blocks]
        return sparse.csr_array((np.concatenate(numbers), pattern.indices, pattern.indptr), pattern.shape)

    def in_factor_entries(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The gradient in the free entries, given that in the whole factor as left @ right'."""
        slope, start = np.zeros(self.n_parameters), 0
        for own, block in self.blocks:
            rows, free = slice(start, start := start + own.index.size), block.index != NONE
            first, second = (part[rows].reshape(*own.index.shape, -1) for part in (left, right))
            slope[block.index[free]] = (first @ second.mT).sum(0)[free]
        return slope[self.factor_entries]


class EffectPosterior:
    """For a likelihood of curvature H in the effects: the covariance S = F (I + F' H F)^-1 F', and log|I + G H|."""

    def __init__(self, shared: Shared, curvature: np.ndarray, factor_entries: np.ndarray) -> None:
        self.shared, self.curvature, self.factor = shared, curvature, shared.factor(factor_entries)
        self._transposed = self.factor.T
        self._pushed = (self._transposed @ curvature).T
        root = cholesky(np.eye(len(curvature)) + self._transposed @ self._pushed, lower=True, check_finite=False)
        self._inner, self.log_determinant = inverse_from(root), 2 * np.log(np.diag(root)).sum()

    def times(self, columns: np.ndarray) -> np.ndarray:
        return self.factor @ (self._inner @ (self._transposed @ columns))

    def covariance(self) -> np.ndarray:
        return self.factor @ (self.factor @ self._inner).T

    def gradient(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Of left' S right - log|I + G H| / 2 in `factor_entries`. S moves by A dG A', where A = I - S H."""
        pair = np.column_stack([left, right])
        pair -= self.curvature @ self.times(pair)
        of_form = self.shared.in_factor_entries(pair, self._transposed @ pair[:, ::-1])
        return of_form - self.shared.in_factor_entries(self._pushed, self._inner)
