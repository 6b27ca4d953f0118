"""Means, percentiles and shares under every replicate weight and plausible value, from additive sums."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import ndtri

BELOW = "below the levels"
BAND = 0.1  # standard deviations on each side of a cut, over which the density there is taken


@dataclass(frozen=True)
class Statistics:
    """levels: each one's lower bound, rising; centre, sd: roughly, of the scores."""

    percentiles: tuple[float, ...]
    levels: dict[str, float]
    centre: float
    sd: float

    @property
    def names(self) -> list[tuple[str, str]]:
        """The table and the name of each. A level's name holds its bounds, so that no trend joins different ones."""
        bounds = pairwise([-np.inf, *self.levels.values(), np.inf]) if self.levels else ()
        shares = [
            f"{name} [{low:g}, {high:g})" for name, (low, high) in zip([BELOW, *self.levels], bounds, strict=False)
        ]
        percentiles = [("percentiles", f"p{p:g}") for p in self.percentiles]
        return [("means", "mean"), ("means", "sd"), *percentiles, *(("levels", name) for name in shares)]

    def quantiles(self, scores: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(2, n_percentiles) from sorted scores: each percentile, and its rise for each unit of probability."""
        p, cumulative = np.array(self.percentiles) / 100, np.cumsum(weight)
        if not len(scores):
            return np.full((2, len(p)), np.nan)
        z = ndtri(p)
        width = 1.57 * (1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / len(scores)) ** (1 / 3)  # Hall-Sheather
        shares = np.clip([p - width, p, p + width], 0, 1)
        low, value, high = scores[np.searchsorted(cumulative, (shares - 1e-12) * cumulative[-1])]
        return np.array([value, (high - low) / (shares[2] - shares[0])])

    def terms(self, scores: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """(n, n_sums, n_values) from scores (n, n_values), NaN where absent, and quantiles (2, k, n_values)."""
        centred, cuts = np.nan_to_num(scores - self.centre)[:, None], self._cuts[:, None]
        beside = scores[:, None]
        return np.concatenate([~np.isnan(beside), centred, centred**2, beside <= quantiles[0], beside < cuts], axis=1)

    def values(self, sums: np.ndarray, quantiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From weighted sums of the terms (n_sums, n_weights, n_values), the full weight first: each statistic
        (n, n_weights, n_values), and its derivatives (n, 2) in a shift and a stretch of the scores."""
        n, cuts = len(self.percentiles), np.array(list(self.levels.values()))
        means = sums[1:] / sums[0]
        mean, sd = self.centre + means[0], np.sqrt(np.maximum(means[1] - means[0] ** 2, 0))
        # Woodruff's method: a replicate's percentile follows from its share below the full sample's.
        below = means[2 : 2 + n]
        percentiles = quantiles[0][:, None] - quantiles[1][:, None] * (below - below[:, :1])
        values = np.concatenate([[mean, sd], percentiles])
        slopes = np.column_stack([np.arange(len(values)) != 1, values[:, 0].mean(1)])
        if not self.levels:
            return values, slopes
        under, at, over = np.split(100 * means[2 + n :], 3)
        density = (over - under)[:, 0].mean(1) / (2 * BAND * self.sd)
        moves = -np.diff(np.column_stack([density, density * cuts]), axis=0, prepend=0, append=0)
        return np.concatenate([values, np.diff(at, axis=0, prepend=0, append=100)]), np.vstack([slopes, moves])

    @property
    def _cuts(self) -> np.ndarray:
        return np.add.outer(BAND * self.sd * np.array([-1, 0, 1]), list(self.levels.values())).ravel()
