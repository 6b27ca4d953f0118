"""Symmetric matrices that start with a diagonal of small blocks, as those of schools do: no person is in two.

Their work grows in proportion to the number of blocks. The kernels hold such a matrix as a table, in which the entry
of columns j <= i stands at [j, place[i]].
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular


@dataclass(frozen=True)
class Bordered:
    """blocks: (n_blocks, k, k); border: (n_blocks, k, n_rest); corner: (n_rest, n_rest)."""

    blocks: np.ndarray
    border: np.ndarray
    corner: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, n_blocks: int, k: int) -> "Bordered":
        top = table[: n_blocks * k].reshape(n_blocks, k, table.shape[1])
        blocks, corner = (upper + np.triu(upper, 1).mT for upper in (top[..., :k], table[n_blocks * k :, k:]))
        return cls(blocks, top[..., k:], corner)

    def table(self) -> np.ndarray:
        n_blocks, k, n_rest = self.border.shape
        top = np.concatenate([self.blocks, self.border], 2).reshape(n_blocks * k, k + n_rest)
        return np.vstack([top, np.hstack([np.zeros((n_rest, k)), self.corner])])

    def diagonal(self) -> np.ndarray:
        return np.append(np.diagonal(self.blocks, axis1=1, axis2=2), self.corner.diagonal())


def places(n_blocks: int, k: int, n_rest: int) -> np.ndarray:
    return np.append(np.tile(np.arange(k), n_blocks), k + np.arange(n_rest))


class Root:
    """The lower Cholesky factor L of a bordered matrix."""

    def __init__(self, matrix: Bordered) -> None:
        blocks, (n_blocks, k, n_rest) = np.linalg.cholesky(matrix.blocks), matrix.border.shape
        self._inverses = np.linalg.inv(blocks)
        self._border = (self._inverses @ matrix.border).reshape(n_blocks * k, n_rest)
        self._corner = cholesky(matrix.corner - self._border.T @ self._border, lower=True, check_finite=False)
        self.diagonal = np.append(np.diagonal(blocks, axis1=1, axis2=2), self._corner.diagonal())

    def forward(self, vector: np.ndarray) -> np.ndarray:
        """L^-1 vector."""
        head, rest = np.split(vector, [len(self._border)])
        head = _by_blocks(self._inverses, head)
        return np.append(head, solve_triangular(self._corner, rest - head @ self._border, 0, True, check_finite=False))

    def backward(self, vector: np.ndarray) -> np.ndarray:
        """L'^-1 vector."""
        head, rest = np.split(vector, [len(self._border)])
        rest = solve_triangular(self._corner, rest, 1, True, check_finite=False)
        return np.append(_by_blocks(self._inverses.mT, head - self._border @ rest), rest)

    def inverse(self, n_columns: int) -> Bordered:
        """Of the matrix's first columns, with zeros beyond them. Entries between two blocks are left out."""
        n, corner = n_columns - len(self._border), np.zeros(self._corner.shape)
        corner[:n, :n] = cho_solve((self._corner[:n, :n], True), np.eye(n), check_finite=False)
        shape = (*self._inverses.shape[:2], len(corner))
        through, border = (self._inverses.mT @ own.reshape(shape) for own in (self._border, -self._border @ corner))
        return Bordered(self._inverses.mT @ self._inverses - border @ through.mT, border, corner)


def _by_blocks(blocks: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.einsum("bij,bj->bi", blocks, vector.reshape(blocks.shape[:2])).ravel()
