"""Logistic regression DIF for binary items: the matching score, then the group, then their product.

The regressions read the tables of `strata`, not the persons. Each booklet has its own intercept and slope.
"""

import numpy as np
from scipy.special import expit, xlogy

from eirm_core.assessment.dif.strata import ScoreStrata

MIN_PERSONS = 50  # in a booklet; the two parameters of a smaller one would inflate the tests
RIDGE = 1e-6  # keeps a booklet that the score separates finite


class Regressions:
    """All focal groups and items at once. Arrays by row are (n_focal, n_rows, 2), with the reference first."""

    def __init__(self, strata: ScoreStrata, table: np.ndarray, persons: np.ndarray) -> None:
        self.strata, self.starts = strata, np.flatnonzero(strata.score == 0)
        self.item_of_run = strata.item[self.starts]
        in_run = np.add.reduceat(persons, self.starts, axis=1)
        used = ((in_run.sum(2) >= MIN_PERSONS) & (in_run > 0).all(2))[:, strata.run, None]
        self.right, self.n = table[..., 1] * used, table[..., :2].sum(3) * used
        size = self._by_run(self.n) + 1e-300
        score = strata.score[:, None] - (self._by_run(self.n * strata.score[:, None]) / size)[:, strata.run, None]
        self.z = score / np.sqrt(self._by_run(self.n * score**2) / size + 0.01)[:, strata.run, None]

    def compare(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Chi-squares of the group and of the product, and what the two add to Nagelkerke's R-squared."""
        n, right = (self.strata.totals(part.sum(2)) for part in (self.n, self.right))
        n = np.where((right > 0) & (right < n), n, np.nan)
        null = -2 * (xlogy(right, right / n) + xlogy(n - right, 1 - right / n))
        logit, deviances = np.zeros(self.n.shape), []
        for n_terms in range(3):
            logit = self._maximise(logit, n_terms)
            loss = self.n * np.logaddexp(0, logit) - self.right * logit
            deviances.append(np.where(np.isnan(n), np.nan, 2 * self.strata.totals(loss.sum(2))))
        unexplained = np.exp((np.array(deviances) - null) / n) / -np.expm1(-null / n)
        return deviances[0] - deviances[1], deviances[1] - deviances[2], unexplained[0] - unexplained[2]

    def _by_run(self, by_row: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_row[..., 0] + by_row[..., 1], self.starts, axis=1)

    def _maximise(self, logit: np.ndarray, n_terms: int) -> np.ndarray:
        for _ in range(25):
            p = expit(logit)
            weight = self.n * p * (1 - p)
            move = self._newton(weight, self.right - self.n * p, n_terms)
            # Steps are shortened run by run, since a full one can overshoot where a booklet has few right answers.
            length = np.sqrt(self._by_run(self.n * move**2) / (self._by_run(self.n) + 1e-300))
            longest = np.zeros(self.strata.totals(logit[..., 0]).shape)
            np.maximum.at(longest.T, self.item_of_run, length.T)
            logit = logit + move / np.maximum(longest / 1.5, 1)[:, self.strata.item, None]
            if self._by_run(weight * move**2).max() < 1e-3:
                break
        return logit

    def _newton(self, weight: np.ndarray, residual: np.ndarray, n_terms: int) -> np.ndarray:
        """The change in the logits: that of the booklets' own terms, then of each further term net of those before."""
        moments = np.stack([self._by_run(weight * self.z**power) for power in range(3)], -1)
        own = np.linalg.inv(moments[..., [[0, 1], [1, 2]]] + RIDGE * np.eye(2))

        def projected(weighted: np.ndarray) -> np.ndarray:
            sums = np.stack([self._by_run(weighted), self._by_run(weighted * self.z)], -1)
            line = np.einsum("frab,frb->fra", own, sums)[:, self.strata.run]
            return line[..., :1] + line[..., 1:] * self.z

        move = projected(residual)
        earlier: list[np.ndarray] = []
        for power in range(n_terms):
            column = np.array([0.0, 1.0]) * self.z**power
            column = column - projected(weight * column)
            for other in earlier:
                column = column - other * self._slope(weight * column, other, weight)
            move = move + column * self._slope(residual, column, weight)
            earlier.append(column)
        return move

    def _slope(self, weighted: np.ndarray, column: np.ndarray, weight: np.ndarray) -> np.ndarray:
        product, square = (self.strata.totals((part * column).sum(2)) for part in (weighted, weight * column))
        return (product / (square + RIDGE))[:, self.strata.item, None]
