"""Each outcome's probability as a function of one ability, with its derivatives."""

from dataclasses import dataclass

import numpy as np

from eirm_core.model.items.cells import Cells, Kind

FARTHEST = 60.0  # logits from the middle item; only an item that tells nothing could pull a score beyond
FINEST = 0.5  # the greatest change in an item's logit between two nodes
MOST_NODES = 1024


@dataclass(frozen=True)
class Normal:
    mean: float = 0.0
    sd: float = 1.0


@dataclass(frozen=True)
class Terms:
    """The log-probability, its derivative in theta, and its negative second derivative: (n_outcomes, n_nodes)."""

    value: np.ndarray
    slope: np.ndarray
    bend: np.ndarray

    def information(self) -> np.ndarray:
        """Each outcome's share of the Fisher information I."""
        return np.exp(self.value) * self.slope**2

    def skew(self) -> np.ndarray:
        """Each outcome's share of Warm's J, which is P' P'' / P."""
        return np.exp(self.value) * self.slope * (self.slope**2 - self.bend)


@dataclass(frozen=True)
class Ruler:
    """Nodes that are even in u, where theta = centre + width * sinh(u): close among the items, and sparse beyond."""

    centre: float
    width: float
    u: np.ndarray

    def theta(self, position: np.ndarray) -> np.ndarray:
        """At positions that count nodes from 0, and need not be whole."""
        return self.centre + self.width * np.sinh(self.u[0] + position * (self.u[1] - self.u[0]))

    @property
    def nodes(self) -> np.ndarray:
        return self.theta(np.arange(len(self.u)))


@dataclass(frozen=True)
class Curves:
    """A cell's logits are intercepts + slopes * theta; both are (n_predictors,)."""

    cells: Cells
    intercepts: np.ndarray
    slopes: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        """(n_outcomes,)"""
        return np.arange(self.cells.n_outcomes) - self.cells.first_outcome[self.cells.of_outcome]

    def probabilities(self, theta: np.ndarray) -> np.ndarray:
        """(n_outcomes, n_nodes). Theta is (n_nodes,), or (n_cells, n_nodes) to give each cell its own."""
        table = np.empty((self.cells.n_outcomes, theta.shape[-1]))
        for kind in self.cells.kinds:
            table[kind.outcomes] = np.exp(kind.family.categories(self._eta(kind, theta)).value)
        return table

    def expected_scores(self, theta: np.ndarray) -> np.ndarray:
        """(n_cells, n_nodes)"""
        return self.cells.totals(self.scores[:, None] * self.probabilities(theta))

    def terms(self, theta: np.ndarray) -> Terms:
        value, slope, bend = np.empty((3, self.cells.n_outcomes, len(theta)))
        for kind in self.cells.kinds:
            found, a = kind.family.categories(self._eta(kind, theta), curvature=True), self.slopes[kind.predictors]
            assert found.curvature is not None
            value[kind.outcomes] = found.value
            slope[kind.outcomes] = np.einsum("jkcq,jc->kcq", found.gradient, a)
            bend[kind.outcomes] = np.einsum("jlkcq,jc,lc->kcq", found.curvature, a, a)
        return Terms(value, slope, bend)

    def ruler(self, *points: float) -> Ruler:
        """Reaches as far as any finite score can lie, and to the points given."""
        moves = np.abs(self.slopes) > 1e-6
        steepness = np.abs(self.slopes[moves])
        location = -self.intercepts[moves] / self.slopes[moves]
        # A predictor such as a year, or anchors, can put the items anywhere and on any unit.
        middle, reach = np.median(location), FARTHEST / min(float(np.median(steepness)), 1)
        location = np.clip(location, middle - reach, middle + reach)
        centre, width = float(np.average(location, weights=steepness)), 3 / float(np.median(steepness))
        margin = (np.log(2 * len(location)) + 3) / steepness
        ends = [max((location - margin).min(), middle - reach), min((location + margin).max(), middle + reach), *points]
        low, high = np.arcsinh((np.array([min(ends), max(ends)]) - centre) / width)
        step = FINEST / (steepness * np.hypot(width, location - centre)).max()
        size = int(np.clip(8 * np.ceil((high - low) / step / 8), 64, MOST_NODES))
        return Ruler(centre, width, np.linspace(low, high, size))

    def _eta(self, kind: Kind, theta: np.ndarray) -> np.ndarray:
        own = theta if theta.ndim == 1 else theta[kind.cells]
        return self.intercepts[kind.predictors, None] + self.slopes[kind.predictors, None] * own
