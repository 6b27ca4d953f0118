"""Nodes and weights for integrals against the standard normal density."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

N_SCRAMBLES = 32


@dataclass(frozen=True)
class Adaptive:
    """A rule to be moved to a posterior's mode and scaled by its curvature.

    `size` counts Gauss-Hermite nodes in each dimension or, if `sampled`, quasi-random points in all.
    Unless it `moves`, it stays on the prior, as in older programs.
    `general` marks the first factor of a bifactor model.
    """

    n_dimensions: int
    size: int
    sampled: bool = False
    moves: bool = True
    general: int | None = None

    @property
    def n_nodes(self) -> int:
        return self.size if self.sampled else self.size ** (self.n_dimensions if self.general is None else 2)

    @property
    def tempering(self) -> float:
        """The share of the likelihood's curvature that scales the rule. Sampling needs heavier tails."""
        return 0.6 if self.sampled else 1.0

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Points z (n_dimensions, n_nodes) and log-weights v, such that E g(z) = sum of g(z) exp(v - z'z / 2)."""
        return _gauss_hermite(self.n_dimensions, self.size)

    def points_for(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sampled points are scrambled and reflected by each person's key, so that the persons' errors cancel."""
        if not self.sampled:
            return self.points()
        points = np.stack([_sobol(self.n_dimensions, self.size, key % N_SCRAMBLES) for key in keys.tolist()])
        points *= 1 - 2 * ((keys[:, None, None] // N_SCRAMBLES >> np.arange(self.n_dimensions)[:, None]) & 1)
        return points, (points**2).sum(1) / 2 - np.log(self.size)


@cache
def _gauss_hermite(n_dimensions: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    index = np.indices([size] * n_dimensions).reshape(n_dimensions, -1)
    return nodes[index], (np.log(weights / weights.sum()) + nodes**2 / 2)[index].sum(0)


@lru_cache(3 * N_SCRAMBLES)
def _sobol(n_dimensions: int, size: int, scramble: int) -> np.ndarray:
    from scipy.stats import qmc

    half = qmc.MultivariateNormalQMC(np.zeros(n_dimensions), rng=scramble).random(size // 2).T
    points = np.hstack([half, -half])
    # Exact first and second moments leave only the posterior's departure from normality to be sampled.
    return np.linalg.solve(np.linalg.cholesky(points @ points.T / size), points)
