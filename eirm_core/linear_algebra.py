"""Least squares and tests of rank, on the sparse matrices that designs give."""

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotri
from scipy.sparse.linalg import SuperLU, splu

SMALL = 200  # rows; up to here a dense factor is quicker than the call of a sparse one


def least_squares(matrix: sparse.csr_array, targets: np.ndarray, ridge: float = 1e-11) -> np.ndarray:
    if not matrix.shape[1]:
        return np.zeros((0, *targets.shape[1:]))
    gram = sparse.csc_array(matrix.T @ matrix)
    gram.setdiag(gram.diagonal() * (1 + ridge) + 1e-300 + (gram.diagonal() == 0))
    solver = splu(gram)
    solution = solver.solve(matrix.T @ targets)
    # Refining wins back the digits lost in the squares.
    return solution + solver.solve(matrix.T @ (targets - matrix @ solution))


def sparse_cholesky(matrix: sparse.sparray, least_pivot: float = 1e-9) -> SuperLU | None:
    """None if a dense factor would be quicker, or the others leave under `least_pivot` of some column unexplained."""
    if (n := matrix.shape[0]) <= SMALL or matrix.nnz > n * n / 10:
        return None
    try:
        factor = splu(sparse.csc_array(matrix), diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # a pivot is zero
        return None
    pivots = factor.U.diagonal()[factor.perm_c]
    is_symmetric = np.array_equal(factor.perm_r, factor.perm_c)
    return factor if is_symmetric and (pivots > least_pivot * matrix.diagonal()).all() else None


def inverse_from(root: np.ndarray) -> np.ndarray:
    """The inverse of root @ root', for a Cholesky factor with zeros above its diagonal."""
    lower = dpotri(root, lower=True)[0]
    inverse = lower + lower.T
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse


def independent(gram: np.ndarray, tolerance: float) -> np.ndarray:
    """Which columns those before them do not explain."""
    kept, factor = np.zeros(len(gram), bool), np.zeros(gram.shape)
    for number, row in enumerate(gram):
        left = row - factor[:number, number] @ factor[:number]
        if left[number] > tolerance:
            kept[number], factor[number] = True, left / np.sqrt(left[number])
    return kept


def correlation_form(gram: np.ndarray) -> np.ndarray:
    """With a unit diagonal, except for columns that are nothing but rounding, which become zero."""
    diagonal = np.diag(gram)
    scale = np.sqrt(np.where(diagonal > 1e-20 * diagonal.max(initial=0), diagonal, np.inf))
    return gram / np.outer(scale, scale)
