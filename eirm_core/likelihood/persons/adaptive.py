"""Integration around each person's own mode: for any loadings, any covariates, and variances down to zero.

It works in z, where theta = prior mean + factor @ z. One node in each dimension is Laplace's approximation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import sparse

from eirm_core.arrays import summing
from eirm_core.likelihood.information.terms import Dense
from eirm_core.likelihood.persons.batch import Batch, Padded, batches
from eirm_core.likelihood.persons.bifactor import place_bifactor
from eirm_core.likelihood.persons.integral import Block, Need, Posterior, ScoreTerms
from eirm_core.likelihood.persons.nodes import Nodes, place_nodes
from eirm_core.likelihood.persons.rules import Adaptive
from eirm_core.model.items.cells import Cells, Kind
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard


@dataclass(frozen=True)
class AdaptiveIntegrand:
    """`jacobian`, of the flat coefficients in the cells' parameters, is given when score terms will be asked for."""

    rule: Adaptive
    cells: Cells
    values: Values
    jacobian: sparse.csr_array | None
    need: Need
    testlet_of_cell: np.ndarray

    def open(self, shard: Shard) -> "AdaptivePersons":
        return AdaptivePersons(self, shard)

    def gradient(self, cell_sums: list[np.ndarray]) -> np.ndarray:
        return cell_sums[0].reshape(self.values.coefficients.shape)

    def curvature(self, cell_sums: list[np.ndarray], observed: bool) -> list[Block]:
        blocks = cell_sums[1 + observed * len(self.cells.kinds) :]
        return [(self.positions(kind), block) for kind, block in zip(self.cells.kinds, blocks, strict=False)]

    def positions(self, kind: Kind) -> np.ndarray:
        """(n_cells, all coefficients of a cell) in the flat values."""
        width = self.values.coefficients[0].size
        return (kind.predictors.T[..., None] * width + np.arange(width)).reshape(len(kind.cells), -1)


class AdaptivePersons:
    def __init__(self, integrand: AdaptiveIntegrand, shard: Shard) -> None:
        self.integrand, self.shard = integrand, shard
        self.batches = batches(shard, integrand.cells, integrand.values, integrand.rule.n_nodes)
        self._positions = [integrand.positions(kind) for kind in integrand.cells.kinds]
        self._gradient = np.zeros(integrand.values.coefficients.size)
        self._blocks = [np.zeros((*p.shape, p.shape[1])) for p in self._positions if integrand.need >= Need.CURVATURE]
        self._observed = [np.zeros_like(block) for block in self._blocks if integrand.need == Need.INFORMATION]

    def log_likelihood(self, prior_mean: np.ndarray) -> np.ndarray:
        log_likelihood = np.empty(len(prior_mean))
        for batch in self.batches:
            log_likelihood[batch.persons] = self._place(batch, prior_mean[batch.persons]).log_likelihood
        return log_likelihood

    def at(self, prior_mean: np.ndarray, weights: np.ndarray | None = None) -> Posterior:
        parts = []
        for batch in self.batches:
            nodes = self._place(batch, prior_mean[batch.persons])
            posterior, gradients = self._integrate(batch, nodes)
            parts.append(posterior)
            if weights is not None:
                self._add(batch, nodes, posterior, gradients, weights[batch.persons])
        back = np.argsort(np.concatenate([batch.persons for batch in self.batches]))
        return Posterior(*(np.concatenate([getattr(part, f.name) for part in parts])[back] for f in fields(Posterior)))

    def cell_sums(self) -> list[np.ndarray]:
        return [self._gradient, *self._blocks, *self._observed]

    def score_terms(self, prior_mean: np.ndarray, with_scores: bool) -> Iterator[ScoreTerms]:
        """The terms are the nodes themselves, and only the cells' parameters have any."""
        jacobian = self.integrand.jacobian
        assert jacobian is not None
        for batch in self.batches:
            nodes = self._place(batch, prior_mean[batch.persons])
            posterior, gradients = self._integrate(batch, nodes)
            positions = [self._positions[padded.number][padded.cell] for padded in batch.kinds]
            n, every = len(batch.persons), np.arange(jacobian.shape[1])
            no_population = 0 * posterior.mean_score[None], 0 * posterior.factor_score[None]
            scores, outer = np.zeros((n, len(every))), np.zeros((n, len(every), nodes.density.shape[1]))
            for own, gradient in zip(positions, gradients, strict=True):
                scores += (_rows(gradient.reshape(n, -1), own, jacobian.shape[0]) @ jacobian).toarray()
            for masks, inner in nodes.independent_parts():
                used = np.concatenate([own[mask > 0].ravel() for own, mask in zip(positions, masks, strict=True)])
                columns = np.unique(jacobian[np.unique(used)].indices)
                by_node = np.zeros((n, len(columns), nodes.z.shape[2]))
                for padded, mask, own, of_eta in zip(batch.kinds, masks, positions, nodes.scores, strict=True):
                    by_node += _node_scores(
                        replace(padded, present=mask), own, jacobian[:, columns], of_eta, nodes.features
                    )
                by_node = by_node.reshape(n, len(columns), *inner.shape[1:])
                outer[:, columns] += (mean := (by_node * inner[:, None]).sum(3))
                if inner.shape[2] > 1 and len(columns):
                    deviations = (by_node - mean[..., None]) * np.sqrt(inner * nodes.density[..., None])[:, None]
                    rows = _term_rows(np.zeros((n, len(columns))), deviations.reshape(n, len(columns), -1))
                    yield ScoreTerms(batch.persons, Dense(columns, rows), *no_population)
            deviations = (outer - outer @ nodes.density[..., None]) * np.sqrt(nodes.density[:, None])
            yield ScoreTerms(batch.persons, Dense(every, _term_rows(scores, deviations)), *no_population)

    def _place(self, batch: Batch, prior_mean: np.ndarray) -> Nodes:
        integrand = self.integrand
        factor = integrand.values.factors[self.shard.stratum[batch.persons]]
        if integrand.rule.general is None:
            return place_nodes(batch, integrand.rule, prior_mean, factor)
        testlets = [integrand.testlet_of_cell[kind.cells] for kind in integrand.cells.kinds]
        return place_bifactor(batch, integrand.rule, testlets, prior_mean, factor)

    def _integrate(self, batch: Batch, nodes: Nodes) -> tuple[Posterior, list[np.ndarray]]:
        """Also each response's gradient in its cell's coefficients, for each kind (n, n_responses, coefficients)."""
        moments, (z_mean, z_covariance) = nodes.moments(), nodes.latent_moments()
        prior_mean, factor = nodes.affine[:, 1:, 0], nodes.affine[:, 1:, 1:]
        slopes = batch.pull_back(moments)
        information = batch.curvature(prior_mean + (factor @ nodes.mode[..., None])[..., 0])[2]
        pulled = information @ factor
        posterior = Posterior(
            log_likelihood=nodes.log_likelihood,
            mean=prior_mean + (factor @ z_mean)[..., 0],
            covariance=factor @ z_covariance @ factor.mT,
            mean_score=slopes[..., 0],
            mean_bend=information - pulled @ np.linalg.solve(nodes.precision, pulled.mT),
            factor_score=slopes[..., 1:],
        )
        pairs = zip(batch.kinds, moments, strict=True)
        return posterior, [_by_coefficient(padded, moment @ nodes.affine.mT) for padded, moment in pairs]

    def _add(
        self, batch: Batch, nodes: Nodes, posterior: Posterior, gradients: list[np.ndarray], weights: np.ndarray
    ) -> None:
        for padded, gradient in zip(batch.kinds, gradients, strict=True):
            positions = self._positions[padded.number]
            by_cell = summing(padded.cell.ravel(), len(positions), (padded.present * weights[:, None]).ravel())
            self._gradient[positions] += by_cell @ gradient.reshape(by_cell.shape[1], -1)
            for blocks, curvature in ((self._blocks, _expected_curvature), (self._observed, _observed_curvature)):
                if blocks:
                    by_response = curvature(padded, nodes, posterior).reshape(by_cell.shape[1], -1)
                    blocks[padded.number] += (by_cell @ by_response).reshape(blocks[padded.number].shape)


def _by_coefficient(padded: Padded, by_feature: np.ndarray) -> np.ndarray:
    by_covariate = np.einsum("jnrf,nrc->nrjcf", by_feature, padded.covariates * padded.present[..., None])
    return by_covariate.reshape(*padded.cell.shape, -1)


def _expected_curvature(padded: Padded, nodes: Nodes, posterior: Posterior) -> np.ndarray:
    """Taken at the posterior mean. It only steers the optimiser, so it need not be exact."""
    features = np.column_stack([np.ones(len(posterior.mean)), posterior.mean])
    second = features[:, :, None] * features[:, None]
    second[:, 1:, 1:] += posterior.covariance
    information = padded.family.information((padded.rows @ features[..., None])[..., 0])
    return _with_covariates(padded, information[..., None, None] * second[:, None])


def _observed_curvature(padded: Padded, nodes: Nodes, posterior: Posterior) -> np.ndarray:
    features = nodes.features
    bend = padded.family.log_probability(padded.rows @ features, padded.score[..., None], curvature=True).curvature
    assert bend is not None
    products = (features[:, :, None] * features[:, None]).reshape(len(features), -1, features.shape[2])
    summed = nodes.averaged(padded.number, bend, products)
    return _with_covariates(padded, summed.reshape(*summed.shape[:-1], *[features.shape[1]] * 2))


def _with_covariates(padded: Padded, by_feature: np.ndarray) -> np.ndarray:
    products = padded.covariates[..., None] * padded.covariates[:, :, None]
    return np.einsum("jlnrfg,nrcb->nrjcflbg", by_feature, products)


def _node_scores(
    padded: Padded, positions: np.ndarray, jacobian: sparse.csr_array, scores: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """(n, n_parameters, n_nodes): the complete-data score in the cells' parameters, from each response's in eta."""
    n_predictors, n, n_responses, n_nodes = scores.shape
    weights = (padded.covariates * padded.present[..., None])[:, :, None].repeat(n_predictors, 2)
    positions = positions.reshape(*weights.shape, features.shape[1])
    by_predictor = scores.transpose(1, 2, 0, 3).reshape(-1, n_nodes)
    total = np.zeros((n, jacobian.shape[1], n_nodes))
    for feature in range(features.shape[1]):
        links = (
            _rows(weights.reshape(-1, weights.shape[3]), positions[..., feature], jacobian.shape[0]) @ jacobian
        ).tocoo()
        if links.nnz:
            target = links.row // (n_responses * n_predictors) * jacobian.shape[1] + links.col
            adding = sparse.csr_array((links.data, (target, links.row)), (n * jacobian.shape[1], len(by_predictor)))
            total += (adding @ by_predictor).reshape(total.shape) * features[:, feature, None]
    return total


def _term_rows(scores: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """From (n, k) and (n, k, n_nodes) to the rows of `ScoreTerms`; no more than k are needed for the deviations."""
    rows = deviations.mT if deviations.shape[2] <= deviations.shape[1] else np.linalg.qr(deviations.mT, mode="r")
    return np.concatenate([scores[:, None], rows], 1).transpose(1, 2, 0)


def _rows(numbers: np.ndarray, positions: np.ndarray, width: int) -> sparse.csr_array:
    """A sparse matrix with the rows of `numbers` spread over `positions`."""
    starts = np.arange(len(numbers) + 1) * numbers.shape[1]
    return sparse.csr_array((numbers.ravel(), positions.ravel(), starts), (len(numbers), width))
