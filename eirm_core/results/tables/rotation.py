"""Rotate exploratory loadings to simple structure, by gradient projection."""

from collections.abc import Callable

import numpy as np

from eirm_core.errors import DesignError, InputError

N_STARTS = 8
MAX_STEPS = 5_000
GRADIENT_TOLERANCE = 1e-13

# Takes loadings and any (k, k) matrix. Gives the nearest admissible axes, the criterion there, and its projected
# gradient. Column j of the axes is the direction of rotated factor j.
Criterion = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, float, np.ndarray]]


def rotate(loadings: np.ndarray, method: str, near: np.ndarray | None = None) -> np.ndarray:
    """The (k, k) matrix T with rotated loadings `loadings @ T` and factor correlations `inv(T.T @ T)`.

    "varimax" uses Kaiser's normalisation, like R's stats::varimax; "oblimin" is quartimin without it, like
    GPArotation::oblimin. Factors are ordered by their sum of squared loadings, and signed to load positively on
    their strongest items (the sum of cubes, which unlike the plain sum is rarely near 0).
    `near` is the rotation of almost the same loadings, which spares the search.
    """
    if method not in _CRITERIA:
        raise InputError(f"Unknown rotation '{method}'. Choose {' or '.join(_CRITERIA)}.")
    loadings = np.asarray(loadings, dtype=float)
    n_factors = loadings.shape[1]
    if not np.isfinite(loadings).all() or np.linalg.matrix_rank(loadings) < n_factors:
        raise DesignError(f"The loadings do not span {n_factors} dimensions, so they cannot be rotated. Fit fewer.")
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    scaled = loadings / (np.where(lengths > 0, lengths, 1) if method == "varimax" else np.sqrt(np.mean(lengths**2)))

    # Both criteria have local optima.
    starts = np.linalg.qr(np.random.default_rng(0).normal(size=(N_STARTS, n_factors, n_factors))).Q
    starts[0] = np.eye(n_factors)
    starts = starts if near is None else np.linalg.inv(near).T[None]
    optima = [optimum for start in starts if (optimum := _descend(_CRITERIA[method], scaled, start))]
    if not optima:
        raise DesignError(f"The {method} rotation did not converge. The data may support fewer dimensions.")
    rotation = np.linalg.inv(min(optima, key=lambda optimum: optimum[0])[1]).T

    rotated = loadings @ rotation
    signs = np.where(np.sum(rotated**3, axis=0) < 0, -1.0, 1.0)
    return (rotation * signs)[:, np.argsort(-np.sum(rotated**2, axis=0), kind="stable")]


def _descend(criterion: Criterion, loadings: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray] | None:
    """Barzilai-Borwein steps: they need only gradients, so they go on once the criterion is flat to rounding."""
    axes, value, gradient = criterion(loadings, start)
    values, step = [value], 1.0
    for _ in range(MAX_STEPS):
        if np.abs(gradient).max() < GRADIENT_TOLERANCE:
            return values[-1], axes
        new_axes, value, new_gradient = criterion(loadings, axes - step * gradient)
        if not value <= max(values[-10:]) + 1e-14:
            step /= 4
            continue
        move, change = new_axes - axes, new_gradient - gradient
        curvature = np.sum(move * change)
        step = curvature / np.sum(change**2) if curvature > 0 else 2 * step
        axes, gradient = new_axes, new_gradient
        values.append(value)
    return None


def _varimax(loadings: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    left, _, right = np.linalg.svd(matrix)
    axes = left @ right
    rotated = loadings @ axes
    deviations = rotated**2 - np.mean(rotated**2, axis=0)
    turn = -rotated.T @ (rotated * deviations) / len(loadings)
    return axes, -np.sum(deviations**2) / (4 * len(loadings)), axes @ (turn - turn.T) / 2


def _quartimin(loadings: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    axes = matrix / np.linalg.norm(matrix, axis=0)
    rotation = np.linalg.inv(axes).T
    rotated = loadings @ rotation
    others = np.sum(rotated**2, axis=1, keepdims=True) - rotated**2
    gradient = -rotation @ (rotated * others).T @ rotated / len(loadings)
    return axes, np.sum(rotated**2 * others) / (4 * len(loadings)), gradient - axes * np.sum(axes * gradient, axis=0)


_CRITERIA: dict[str, Criterion] = {"varimax": _varimax, "oblimin": _quartimin}
