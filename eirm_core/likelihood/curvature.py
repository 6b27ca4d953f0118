"""The matrices that steps are solved by. That of EM is sparse but for a few moves, so its cost follows the items."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf, dpotrs

from eirm_core.linear_algebra import SMALL, sparse_cholesky

Solver = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Curvature:
    """own + diag(ridge) - mixed @ inner @ mixed', where `mixed` is (n_parameters, n_moves)."""

    own: sparse.csr_array
    ridge: np.ndarray
    mixed: np.ndarray
    inner: np.ndarray

    @classmethod
    def expanded(
        cls, complete: sparse.csr_array, jacobian: sparse.csr_array, moves: np.ndarray, costs: np.ndarray
    ) -> "Curvature":
        """Parameter expansion for any map: each step takes the moves that change no probability, wherever they help.

        This is the Schur complement over those moves. With anchors or priors they help less, and are taken less.
        `costs` are the moves' curvatures in the parameters that the expansion adds.
        """
        pushed = complete @ moves
        inner = np.linalg.pinv(moves.T @ pushed + np.diag(costs), hermitian=True)
        transposed = jacobian.T.tocsr()
        bare = cls(transposed @ complete @ jacobian, np.zeros(jacobian.shape[1]), transposed @ pushed, inner)
        return bare.plus(np.where(bare.diagonal > 0, 1e-12 * bare.diagonal, 1.0))

    @classmethod
    @cache
    def empty(cls) -> "Curvature":
        return cls(sparse.csr_array((0, 0)), np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)))

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self.own.diagonal() + self.ridge - (self.mixed @ self.inner * self.mixed).sum(1)

    def plus(self, diagonal: np.ndarray) -> "Curvature":
        return replace(self, ridge=self.ridge + diagonal)

    def among(self, parameters: np.ndarray) -> "Curvature":
        own = self.own[parameters][:, parameters]
        return Curvature(own, self.ridge[parameters], self.mixed[parameters], self.inner)

    def dense(self) -> np.ndarray:
        matrix = self.mixed @ -self.inner @ self.mixed.T
        matrix += self.own.toarray()
        matrix.flat[:: len(matrix) + 1] += self.ridge
        return matrix

    def solver(self) -> Solver:
        """By Woodbury's identity, unless the matrix is small, full or nearly singular."""
        if len(self.ridge) > SMALL and (factor := sparse_cholesky(self.own + sparse.diags_array(self.ridge))):
            reached = factor.solve(self.mixed)
            left = np.eye(len(self.inner)) - self.inner @ self.mixed.T @ reached
            if np.linalg.eigvals(left).real.min() > 1e-9:
                regained = reached @ np.linalg.solve(left, self.inner)
                return lambda vector: factor.solve(vector) + regained @ (vector @ reached)
        return damped_solver(self.dense(), np.diag(self.diagonal))


def damped_solver(matrix: np.ndarray, damping: np.ndarray, least: float = 0.0) -> Solver:
    """Solves by `matrix`. If it is indefinite, twice as much of `damping` is added as makes it definite."""

    def factored(share: float) -> tuple[np.ndarray, int]:
        total = share * damping
        total += matrix
        return dpotrf(total.T, lower=True, overwrite_a=True, clean=False)  # the transpose spares LAPACK a copy

    for share in (least, *(s for s in (1e-6, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 5.0, 100.0) if s > least)):
        factor, failed = factored(share)
        if not failed:
            factor = factor if share == least else factored(2 * share)[0]
            return lambda vector: dpotrs(factor, vector, lower=True)[0]
    return lambda vector: vector / np.diag(damping)
