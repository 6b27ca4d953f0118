"""What the departures mean in score points, for an item and for the whole test, and the curves that show them."""

from functools import cached_property

import numpy as np

from eirm_core.assessment.dif.contrasts import Contrast
from eirm_core.assessment.dif.split import SplitModel
from eirm_core.errors import DesignError
from eirm_core.likelihood.objective import Point
from eirm_core.likelihood.persons.grid import GridTables
from eirm_core.results.diagnostics.posteriors import ScoreMoments

N_BANDS = 12  # of ability, in a curve
BAND_SPAN = 2.75  # standard deviations either side of the groups' means


class Consequences:
    """Averages are over the posteriors of those who took the item, so they hold for booklets and adaptive tests too."""

    def __init__(self, split: SplitModel, point: Point) -> None:
        if point.counts is None:
            raise DesignError("Ability hardly varies within a group, so DIF cannot be modelled. Check the scoring.")
        self.split, self.point, self.counts = split, point, point.counts
        tables = self._tables(point.x)
        self.theta, self.moments = tables.nodes[0], ScoreMoments(tables)
        self.takers = split.model.cells.totals(point.counts)
        self.density = self.takers / (self.takers.sum(1, keepdims=True) + 1e-300)

    def _tables(self, x: np.ndarray) -> GridTables:
        assert self.point.rules is not None
        tables = self.point.rules.integrand(self.split.model, self.split.model.parameters.values(x))
        assert isinstance(tables, GridTables)
        return tables

    def _by_pair(self, by_cell: np.ndarray) -> np.ndarray:
        return np.append(by_cell, np.nan)[self.split.cell[1:]]

    @cached_property
    def ability_sd(self) -> np.ndarray:
        """(n_focal, n_items) among the takers, each counted by what the item tells about them."""
        weights = self.density * self.moments.variance + 1e-300
        weights /= weights.sum(1, keepdims=True)
        return self._by_pair(np.sqrt(np.maximum(weights @ self.theta**2 - (weights @ self.theta) ** 2, 0)))

    def points(self, contrasts: list[Contrast], anchors: np.ndarray) -> dict[str, np.ndarray]:
        """What a group gains by its departures: `score_effect` (n_focal, n_items) on each item and, (n_focal,), on a
        member's total score from the items that are no anchors, with its error and without the signs."""
        split, model = self.split, self.split.model
        departure = np.array([contrast.departure for contrast in contrasts])
        known, plain = ~np.isnan(departure), self.point.x * (np.arange(len(self.point.x)) < split.n_common)
        x = plain.copy()
        x[split.departure[known]] = departure[known]
        tables = self._tables(x)
        moments = ScoreMoments(tables)
        gaps = self.density * (moments.mean - ScoreMoments(self._tables(plain)).mean)
        sizes = model.first_pass.weights[1:, None] * model.first_pass.weight_scale
        share = np.nan_to_num(self._by_pair(self.takers.sum(1))) / sizes * ~anchors

        # The engine's gradient of sum(counts * log P), at counts of score * P, is that of the expected score.
        slope = tables.gradient([moments.score[:, None] * moments.probability * self.density[moments.cell]]).ravel()
        slope = (slope @ model.parameters.matrix[: len(slope)])[split.departure] * known * share[..., None]
        variance = [own.ravel() @ c.covariance @ own.ravel() for own, c in zip(slope, contrasts, strict=True)]
        return {
            "score_effect": np.where(known[..., 0], self._by_pair(gaps.sum(1)), np.nan),
            "test_effect": np.nansum(share * self._by_pair(gaps.sum(1)), 1),
            "test_effect_se": np.sqrt(np.maximum(variance, 0)),
            "test_effect_unsigned": np.nansum(share * self._by_pair(np.abs(gaps).sum(1)), 1),
        }

    def abilities(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(n_groups,) means and standard deviations."""
        values = self.split.model.parameters.values(x)
        return values.means[:, 0], np.abs(values.factors[:, 0, 0])

    def curves(self) -> dict[str, np.ndarray]:
        """For each cell and band of ability: the group, the item, and the mean score as observed and as modelled."""
        means, sds = self.abilities(self.point.x)
        shown = np.flatnonzero(
            (self.theta >= (means - BAND_SPAN * sds).min()) & (self.theta <= (means + BAND_SPAN * sds).max())
        )
        starts = np.arange(0, len(shown), max(round(len(shown) / N_BANDS), 1))
        scored = self.split.model.cells.totals(self.counts * self.moments.score[:, None])
        takers = self.takers + 1e-200
        n, theta, observed, expected = (
            np.add.reduceat(part[:, shown], starts, axis=1)
            for part in (takers, takers * self.theta, scored, takers * self.moments.mean)
        )
        group, item = (np.repeat(index, len(starts)) for index in np.nonzero(self.split.cell >= 0))
        curves = {
            "theta": theta / n,
            "expected": expected / n,
            "observed": np.where(n > 1e-3, observed / n, np.nan),
            "n": n,
        }
        return {"group": group, "item": item} | {name: values.ravel() for name, values in curves.items()}
