"""Nodes and weights for integrals against the standard normal density."""

from dataclasses import dataclass
from functools import cache

import numpy as np

SOBOL_SEED = 20270102
SOBOL_SPREAD = 1.1  # posteriors have heavier tails than the normal that fits their peak


@dataclass(frozen=True)
class Adaptive:
    """A rule to be moved to a posterior's mode and scaled by its curvature.

    `size` counts Gauss-Hermite nodes in each dimension or, if `sampled`, quasi-random points in all.
    """

    n_dimensions: int
    size: int
    sampled: bool = False

    @property
    def n_nodes(self) -> int:
        return self.size if self.sampled else self.size**self.n_dimensions

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Points z (n_dimensions, n_nodes) and log-weights v, such that E g(z) = sum of g(z) exp(v - z'z / 2)."""
        return (_sobol if self.sampled else _gauss_hermite)(self.n_dimensions, self.size)


@cache
def _gauss_hermite(n_dimensions: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    index = np.indices([size] * n_dimensions).reshape(n_dimensions, -1)
    return nodes[index], (np.log(weights / weights.sum()) + nodes**2 / 2)[index].sum(0)


@cache
def _sobol(n_dimensions: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    from scipy.stats import qmc

    half = qmc.MultivariateNormalQMC(np.zeros(n_dimensions), rng=SOBOL_SEED).random(size // 2).T
    points = np.hstack([half, -half])
    # Exact first and second moments leave only the posterior's departure from normality to be sampled.
    points = np.linalg.solve(np.linalg.cholesky(points @ points.T / size), points)
    return SOBOL_SPREAD * points, (points**2).sum(0) / 2 + n_dimensions * np.log(SOBOL_SPREAD) - np.log(size)
