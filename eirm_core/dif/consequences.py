"""What the departures mean in score points, for an item and for the whole test, and the curves that show them."""

import numpy as np

from eirm_core.diagnostics.posteriors import ScoreMoments
from eirm_core.dif.contrasts import Contrasts
from eirm_core.dif.split import SplitModel
from eirm_core.errors import DesignError
from eirm_core.estimation.grid import Tables
from eirm_core.estimation.objective import Point

N_BANDS = 12  # of ability, in a curve
BAND_SPAN = 2.75  # standard deviations either side of the groups' means


class Consequences:
    """Averages are over the posteriors of those who took the item, so they hold for booklets and adaptive tests too."""

    def __init__(self, split: SplitModel, point: Point, free: np.ndarray) -> None:
        if point.counts is None:
            raise DesignError("Ability hardly varies within a group, so DIF cannot be modelled. Check the scoring.")
        self.split, self.point, self.free, self.counts = split, point, free, point.counts
        self.tables = self._tables(point.x)
        self.theta, self.moments = self.tables.nodes[0], ScoreMoments(self.tables)
        self.takers = split.model.cells.totals(point.counts)
        self.density = self.takers / (self.takers.sum(1, keepdims=True) + 1e-300)

    def _tables(self, x: np.ndarray) -> Tables:
        assert self.point.rules is not None
        tables = self.point.rules.integrand(self.split.model, self.split.model.parameters.values(x))
        assert isinstance(tables, Tables)
        return tables

    def _by_pair(self, by_cell: np.ndarray) -> np.ndarray:
        return np.append(by_cell, np.nan)[self.split.cell[1:]]

    @property
    def ability_sd(self) -> np.ndarray:
        """(n_focal, n_items) among the takers, each counted by what the item tells about them."""
        weights = self.density * self.moments.variance + 1e-300
        weights /= weights.sum(1, keepdims=True)
        return self._by_pair(np.sqrt(np.maximum(weights @ self.theta**2 - (weights @ self.theta) ** 2, 0)))

    def _gaps(self, x: np.ndarray) -> np.ndarray:
        """(n_cells, size) the expected score, less that without any departure."""
        common = np.where(np.arange(len(x)) < self.split.n_common, x, 0)
        return ScoreMoments(self._tables(x)).mean - ScoreMoments(self._tables(common)).mean

    def item_points(self, found: Contrasts) -> np.ndarray:
        """(n_focal, n_items) the points that the group gains on the item by its departure."""
        x, known = self.point.x.copy(), ~np.isnan(found.departure)
        x[self.split.departure[known]] = found.departure[known]
        return np.where(known[..., 0], self._by_pair((self.density * self._gaps(x)).sum(1)), np.nan)

    def test_points(self) -> dict[str, np.ndarray]:
        """(n_focal,) what the items that are no anchors add to a member's total score, with and without their signs."""
        model, point, moments = self.split.model, self.point, self.moments
        group = np.nonzero(self.split.cell >= 0)[0]
        sizes = model.census.weights * model.census.weight_scale
        share = self.takers / sizes[group, None]
        gaps = share * self._gaps(point.x)
        # The engine's gradient of sum(counts * log P), at counts of score * P, is that of the expected score.
        counts = moments.score[:, None] * moments.probability * share[moments.cell]
        slope = self.tables.gradient([counts]).ravel()
        slope = slope @ model.parameters.jacobian(point.x)[: len(slope)]
        directions = np.zeros((len(sizes) - 1, len(slope)))
        focal = np.nonzero(self.split.departure >= 0)[0]
        directions[focal, self.split.n_common + np.arange(len(focal))] = slope[self.split.n_common :]
        block = np.ix_(self.free, self.free)
        influence = np.linalg.solve(point.information[block], directions[:, self.free].T)
        spread = (point.information if point.meat is None else point.meat)[block]
        return {
            "test_effect": np.bincount(group, gaps.sum(1))[1:],
            "test_effect_se": np.sqrt(np.maximum((influence * (spread @ influence)).sum(0), 0)),
            "test_effect_unsigned": np.bincount(group, np.abs(gaps).sum(1))[1:],
        }

    def abilities(self) -> tuple[np.ndarray, np.ndarray]:
        """(n_groups,) means and standard deviations."""
        return self.tables.values.means[:, 0], np.abs(self.tables.values.factors[:, 0, 0])

    def curves(self) -> dict[str, np.ndarray]:
        """For each cell and band of ability: the group, the item, and the mean score as observed and as modelled."""
        means, sds = self.abilities()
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
