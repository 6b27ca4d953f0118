"""Polynomial and spline bases and contrast matrices, equal to R's."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

# Helmert and polynomial contrasts are dense, and high powers lose their precision.
CONTRAST_LEVEL_LIMITS = {"treatment": np.inf, "sum": np.inf, "helmert": 200, "poly": 21}


def polynomial_recurrence(x: np.ndarray, degree: int) -> list[list[float]]:
    """The shift and the squared norm of each orthogonal polynomial on x, from degree 0 up."""
    recurrence: list[list[float]] = []
    previous, current = np.zeros_like(x), np.ones_like(x)
    for _ in range(degree + 1):
        norm = current @ current
        shift = x @ current**2 / norm
        ratio = norm / recurrence[-1][1] if recurrence else 0.0
        previous, current = current, (x - shift) * current - ratio * previous
        recurrence.append([float(shift), float(norm)])
    return recurrence


def polynomials(x: np.ndarray, recurrence: list[list[float]]) -> np.ndarray:
    shifts, norms = np.array(recurrence).T
    columns = [np.ones_like(x), x - shifts[0]]
    for k in range(1, len(shifts) - 1):
        columns.append((x - shifts[k]) * columns[k] - norms[k] / norms[k - 1] * columns[k - 1])
    return np.column_stack(columns[1:]) / np.sqrt(norms[1:])


def b_splines(x: np.ndarray, knots: Sequence[float], degree: int, derivative: int = 0) -> np.ndarray:
    """`knots` includes the two boundaries. The first spline is left out, for the intercept."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1)[:, 1:], degree)(x, nu=derivative)


def natural_splines(x: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """Cubic splines with no curvature at the boundaries, and linear beyond them."""
    inside = np.clip(x, knots[0], knots[-1])
    basis = b_splines(inside, knots, 3) + (x - inside)[:, None] * b_splines(inside, knots, 3, derivative=1)
    curvature = b_splines(np.array([knots[0], knots[-1]]), knots, 3, derivative=2)
    return basis @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]


def contrast_matrix(contrast: str, levels: Sequence[str]) -> tuple[Sequence[str], sparse.csr_array]:
    """The column labels, and a matrix with a row per level."""
    n = len(levels)
    if contrast == "treatment":
        return levels[1:], sparse.eye_array(n, n - 1, k=-1, format="csr")
    if contrast == "sum":
        return levels[:-1], sparse.csr_array(sparse.vstack([sparse.eye_array(n - 1), -np.ones((1, n - 1))]))
    if contrast == "helmert":
        return levels[1:], sparse.csr_array((np.diag(np.arange(n)) - np.triu(np.ones((n, n)), 1))[:, 1:])
    scores = np.arange(n, dtype=float)
    degrees = [f"^{degree}" for degree in range(1, n)]
    return degrees, sparse.csr_array(polynomials(scores, polynomial_recurrence(scores, n - 1)))
