"""Mantel-Haenszel for binary items; Mantel's test and the standardised mean difference (SMD) for all."""

from collections.abc import Callable

import numpy as np

from eirm_core.assessment.dif.rules import DELTA_PER_LOGIT

Totals = Callable[[np.ndarray], np.ndarray]


class Mantel:
    """From a table (n_focal, n_rows, 2, n_categories) of weights and its persons, to arrays (n_focal, n_items).

    Only strata that hold both groups tell anything. Variances are those of a simple random sample.
    """

    def __init__(self, table: np.ndarray, persons: np.ndarray, totals: Totals) -> None:
        both = (persons[..., 0] > 0) & (persons[..., 1] > 0)
        self.table, self.persons, self.totals = table * both[..., None, None], persons * both[..., None], totals
        self.scores = np.arange(table.shape[3])
        self.sizes, self.sums = self.table.sum(3), self.table @ self.scores
        self.size = np.where(both, self.sizes.sum(2), 1.0)
        self.focal_share, self.mean = self.sizes[..., 1] / self.size, self.sums.sum(2) / self.size
        self.squares = self.table.sum(2) @ self.scores**2
        variance = np.maximum(self.squares / self.size - self.mean**2, 0)
        self.row_variance = self.sizes[..., 0] * self.focal_share * variance
        n = np.maximum(self.persons.sum(2), 2)
        self.excess = totals(self.sums[..., 1] - self.sizes[..., 1] * self.mean)
        self.variance = totals(self.row_variance * n / (n - 1))

    @property
    def n_matched(self) -> np.ndarray:
        """Of the smaller side."""
        return np.minimum(self.totals(self.persons[..., 0]), self.totals(self.persons[..., 1]))

    def chi_square(self, continuity: np.ndarray) -> np.ndarray:
        return _ratio(np.maximum(np.abs(self.excess) - continuity, 0) ** 2, self.variance)

    def delta(self) -> tuple[np.ndarray, np.ndarray]:
        """On the ETS scale, with its standard error; NaN where the odds ratio is 0 or infinite."""
        (b, a), (d, c) = np.moveaxis(self.table[..., :2] / self.size[..., None, None], (2, 3), (0, 1))
        concordant, discordant = self.totals(a * d * self.size), self.totals(b * c * self.size)
        alpha = _ratio(np.where(concordant > 0, concordant, np.nan), discordant)
        terms = (a * d * (a + d), a * d * (b + c) + b * c * (a + d), b * c * (b + c))
        variance = np.sum([alpha**power * self.totals(term * self.size) for power, term in enumerate(terms)], 0)
        return DELTA_PER_LOGIT * np.log(alpha), abs(DELTA_PER_LOGIT) * np.sqrt(_ratio(variance, 2 * concordant**2))

    def smd(self) -> tuple[np.ndarray, np.ndarray]:
        """In score points, and in standard deviations of the item; negative where the focal group scores lower."""
        reference_mean = self.sums[..., 0] / np.maximum(self.sizes[..., 0], 1e-300)
        n_focal, size = self.totals(self.sizes[..., 1]), self.totals(self.sizes.sum(2))
        smd = _ratio(self.totals(self.sums[..., 1] - self.sizes[..., 1] * reference_mean), n_focal)
        variance = _ratio(self.totals(self.squares), size) - _ratio(self.totals(self.sums.sum(2)), size) ** 2
        return smd, _ratio(smd, np.sqrt(np.maximum(variance, 0)))

    def influence(self, item_of_row: np.ndarray) -> np.ndarray:
        """Shaped like the table: what one person adds to `excess`, less what the item's own DIF leads one to expect."""
        membership = np.array([0.0, 1.0]) - self.focal_share[..., None]
        effect = np.nan_to_num(_ratio(self.excess, self.totals(self.row_variance)))[:, item_of_row]
        gap = effect * np.nan_to_num(_ratio(self.row_variance, self.sizes[..., 0] * self.focal_share))
        residual = self.scores - (self.mean[..., None] + membership * gap[..., None])[..., None]
        return membership[..., None] * residual * (self.table > 0)

    def simple_variance(self, influence: np.ndarray) -> np.ndarray:
        """The variance of the total influence, were the table a simple random sample."""
        variance = self.totals((self.table * influence**2).sum((2, 3)))
        return np.where(variance > 0, variance, np.nan)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
