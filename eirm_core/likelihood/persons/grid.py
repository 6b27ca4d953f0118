"""Integration on an evenly spaced grid, for models in which each cell loads on one dimension.

The driver tabulates every outcome's log-probability once; a shard only adds table rows and counts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from eirm_core.likelihood.information.projection import ScoreTable
from eirm_core.likelihood.persons import coupling, expansion
from eirm_core.likelihood.persons.integral import Block, Posterior, ScoreTerms
from eirm_core.model.items.cells import Cells, Kind
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards import kernels
from eirm_core.model.shards.shard import Shard


@dataclass(frozen=True)
class Grid:
    """`size` nodes from `low` to `high` in each dimension. The trapezoid rule converges faster than any power here."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    size: int

    @property
    def nodes(self) -> np.ndarray:
        return np.ascontiguousarray(np.linspace(self.low, self.high, self.size, axis=1))

    @property
    def spacing(self) -> np.ndarray:
        return np.subtract(self.high, self.low) / (self.size - 1)

    @property
    def n_nodes(self) -> int:
        return self.size ** len(self.low)


class GridTables:
    """dimension : (n_cells,) the one that each cell loads on
    jacobian  : of the flat coefficients in the cells' parameters; given when score terms will be asked for
    """

    def __init__(
        self, grid: Grid, cells: Cells, dimension: np.ndarray, values: Values, jacobian: sparse.csr_array | None
    ) -> None:
        self.grid, self.nodes, self.cells, self.dimension, self.values = grid, grid.nodes, cells, dimension, values
        self.log_probability = np.zeros((cells.n_outcomes, *self.nodes.shape))
        self._derivatives = [kind.family.categories(self._eta(kind)) for kind in cells.kinds]
        for kind, derivatives in zip(cells.kinds, self._derivatives, strict=True):
            self.log_probability[kind.outcomes, dimension[kind.cells]] = derivatives.value
        self.scores = None if jacobian is None else self._score_table(jacobian)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_derivatives"}  # only the driver's

    def open(self, shard: Shard) -> "GridPersons":
        return GridPersons(self, shard)

    def counts(self, cell_sums: list[np.ndarray]) -> np.ndarray:
        """(n_outcomes, size) expected counts along each cell's own dimension."""
        own = self.dimension[self.cells.of_outcome]
        return cell_sums[0].reshape(self.log_probability.shape)[np.arange(len(own)), own]

    def gradient(self, cell_sums: list[np.ndarray]) -> np.ndarray:
        counts, gradient = self.counts(cell_sums), np.zeros(self.values.coefficients.size)
        for kind, derivatives in zip(self.cells.kinds, self._derivatives, strict=True):
            by_node = (derivatives.gradient * counts[kind.outcomes]).sum(1)
            gradient[self._positions(kind)] = np.einsum("jcq,cfq->cjf", by_node, self._features(kind))
        return gradient.reshape(self.values.coefficients.shape)

    def curvature(self, cell_sums: list[np.ndarray], observed: bool) -> list[Block]:
        counts, blocks = self.counts(cell_sums), []
        for kind, (value, gradient, _) in zip(self.cells.kinds, self._derivatives, strict=True):
            if observed:
                bend = kind.family.categories(self._eta(kind), curvature=True).curvature
                by_node = (counts[kind.outcomes] * bend).sum(2)
            else:
                by_node = np.einsum(
                    "jkcq,lkcq->jlcq", gradient * (np.exp(value) * counts[kind.outcomes].sum(0)), gradient
                )
            features = self._features(kind)
            block = np.einsum("jlcq,cfgq->cjflg", by_node, features[:, :, None] * features[:, None])
            positions = self._positions(kind).reshape(len(kind.cells), -1)
            blocks.append((positions, block.reshape(*positions.shape, -1)))
        return blocks

    def _features(self, kind: Kind) -> np.ndarray:
        """(n_cells, 2, size): what the intercept and the loading multiply."""
        theta = self.nodes[self.dimension[kind.cells]]
        return np.stack([np.ones_like(theta), theta], axis=1)

    def _positions(self, kind: Kind) -> np.ndarray:
        """(n_cells, n_predictors, 2) of the intercept and the loading among the flat coefficients."""
        feature = np.outer(self.dimension[kind.cells] + 1, [0, 1])
        return kind.predictors.T[:, :, None] * (1 + len(self.nodes)) + feature[:, None]

    def _eta(self, kind: Kind) -> np.ndarray:
        return (self.values.coefficients.ravel()[self._positions(kind)] @ self._features(kind)).swapaxes(0, 1)

    def _score_table(self, jacobian: sparse.csr_array) -> ScoreTable:
        outcomes, positions, scores = [], [], []
        for kind, derivatives in zip(self.cells.kinds, self._derivatives, strict=True):
            score = np.einsum("jkcq,cfq->kcjfq", derivatives.gradient, self._features(kind))
            outcomes.append(np.broadcast_to(kind.outcomes[:, :, None, None], score.shape[:-1]).ravel())
            positions.append(np.broadcast_to(self._positions(kind), score.shape[:-1]).ravel())
            scores.append(score.reshape(-1, self.grid.size))
        outcome, links = np.concatenate(outcomes), jacobian[np.concatenate(positions)].tocoo()
        pairs, entry = np.unique(outcome[links.row] * jacobian.shape[1] + links.col, return_inverse=True)
        adding = sparse.csr_array((links.data, (entry, links.row)), shape=(len(pairs), len(outcome)))
        outcome, column = np.divmod(pairs, max(jacobian.shape[1], 1))
        score, cell = adding @ np.concatenate(scores), self.cells.of_outcome[outcome]
        extra = None
        if len(self.nodes) == 1 and all(kind.family.is_exponential for kind in self.cells.kinds):
            above = score - score[np.searchsorted(pairs, self.cells.first_outcome[cell] * jacobian.shape[1] + column)]
            slope = (above[:, -1] - above[:, 0]) / np.ptp(self.nodes)
            extra = np.stack([above[:, 0] - slope * self.nodes[0, 0], slope]).round(9)
        steepest = np.abs(self.values.coefficients[..., 1:]).max()
        return ScoreTable(self.cells, outcome, column, self.dimension[cell], score.astype(np.float32), extra, steepest)


class GridPersons:
    """The normal prior splits into a factor for each dimension, which joins the likelihood, and a coupling term."""

    def __init__(self, tables: GridTables, shard: Shard) -> None:
        self.tables, self.shard = tables, shard
        joined = shard.gather(tables.log_probability.reshape(tables.cells.n_outcomes, -1))
        self._gathered = np.ascontiguousarray(joined.reshape(len(shard), *tables.nodes.shape).swapaxes(0, 1))
        self.prior = coupling.SplitNormal(tables.values, tables.nodes, shard.stratum)
        self._expected: np.ndarray | None = None
        self._unweighted: tuple[np.ndarray, ...] | None = None

    def log_likelihood(self, prior_mean: np.ndarray) -> np.ndarray:
        factors, log_scale, moments = self.factors(prior_mean)
        if len(factors) == 1:
            self._unweighted = prior_mean, factors, log_scale, moments
            return log_scale
        mass = self.prior.moments(np.arange(len(log_scale)), factors[:, :, None])[:, 0] + 1e-300
        return self.log_likelihood(prior_mean) if self.prior.has_underflowed(mass) else log_scale + np.log(mass)

    def at(self, prior_mean: np.ndarray, weights: np.ndarray | None = None) -> Posterior:
        posterior, _, marginals = self._posterior(prior_mean, self._ones if weights is None else weights)
        if weights is not None:
            self.expect(marginals)
        return posterior

    def expect(self, marginals: np.ndarray) -> None:
        self._expected = marginals if self._expected is None else np.add(marginals, self._expected, out=marginals)

    def marginals(self) -> np.ndarray:
        """(n_persons, d * size): the weighted posteriors that `at` has added up, dimension after dimension."""
        assert self._expected is not None
        return self._expected.swapaxes(0, 1).reshape(len(self.shard), -1)

    def cell_sums(self) -> list[np.ndarray]:
        return [self.shard.scatter(self.marginals(), self.tables.cells.n_outcomes)]

    def score_terms(self, prior_mean: np.ndarray, with_scores: bool) -> Iterator[ScoreTerms]:
        assert self.tables.scores is not None
        posterior, factors, marginals = self._posterior(prior_mean, self._ones)
        return expansion.score_terms(
            self.shard, self.tables.scores, self.prior, posterior, prior_mean, factors, marginals, with_scores
        )

    @cached_property
    def _ones(self) -> np.ndarray:
        return np.ones(len(self.shard))

    def factors(
        self, prior_mean: np.ndarray, weights: np.ndarray | None = None, floor: float = -32.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The dimensions' own factors (d, n_persons, size), the log of their scale, and their moments (d, 2, n)."""
        weights = self._ones if weights is None else weights
        centres, log_constant = self.prior.centres(prior_mean)
        factors, summaries = kernels.aligned(*self._gathered.shape), np.empty((len(centres), 3, len(self.shard)))
        floor = floor if len(centres) == 1 else -300.0  # the coupling can raise what one dimension finds unlikely
        for d, nodes in enumerate(self.tables.nodes):
            precision = self.prior.own_precision
            kernels.posterior(self._gathered[d], nodes, centres[d], precision, weights, floor, factors[d], summaries[d])
        return factors, log_constant + summaries[:, 0].sum(0) + np.log(self.tables.grid.spacing).sum(), summaries[:, 1:]

    def _posterior(self, prior_mean: np.ndarray, weights: np.ndarray) -> tuple[Posterior, np.ndarray, np.ndarray]:
        """Also the dimensions' own factors and the weighted marginal posteriors."""
        if len(self._gathered) == 1:
            if self._unweighted and self._unweighted[0] is prior_mean:  # as for a mixture, or after the score terms
                _, marginals, log_likelihood, moments = self._unweighted
                if (weights != 1).any():
                    marginals *= weights[:, None]
            else:
                marginals, log_likelihood, moments = self.factors(prior_mean, weights)
            self._unweighted = (prior_mean, marginals, log_likelihood, moments) if weights is self._ones else None
            factors, mean, covariance = marginals, moments[:, 0].T, moments[0, 1, :, None, None]
        else:
            factors, log_scale, _ = self.factors(prior_mean)
            marginals, mass, mean, covariance = self.prior.couple(factors)
            if self.prior.has_underflowed(mass):
                return self._posterior(prior_mean, weights)
            log_likelihood = log_scale + np.log(mass)
            marginals *= weights[:, None]
        return self.prior.posterior(log_likelihood, mean - prior_mean, mean, covariance), factors, marginals
