"""Integration around each person's own mode: for any loadings, any covariates, and variances down to zero.

It works in z, where theta = prior mean + factor @ z. One node in each dimension is Laplace's approximation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from eirm_core.estimation.batch import Batch, Padded, batches
from eirm_core.estimation.integral import Block, Posterior, ScoreTerms
from eirm_core.estimation.rules import Adaptive
from eirm_core.model.cells import Cells, Kind
from eirm_core.model.parameters import Values
from eirm_core.model.shard import Shard, summing

DIFFERENCE_STEP = 2e-3  # in posterior standard deviations


@dataclass(frozen=True)
class AdaptiveIntegrand:
    """`jacobian`, of the flat coefficients in the cells' parameters, is given when score terms will be asked for."""

    rule: Adaptive
    cells: Cells
    values: Values
    jacobian: sparse.csr_array | None
    with_curvature: bool

    def open(self, shard: Shard) -> "AdaptivePersons":
        return AdaptivePersons(self, shard)

    def gradient(self, cell_sums: list[np.ndarray]) -> np.ndarray:
        return cell_sums[0].reshape(self.values.coefficients.shape)

    def curvature(self, cell_sums: list[np.ndarray], observed: bool) -> list[Block]:
        return [(self.positions(kind), block) for kind, block in zip(self.cells.kinds, cell_sums[1:], strict=True)]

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
        self._blocks = [np.zeros((*p.shape, p.shape[1])) for p in self._positions if integrand.with_curvature]

    def log_likelihood(self, prior_mean: np.ndarray) -> np.ndarray:
        log_likelihood = np.empty(len(prior_mean))
        for batch in self.batches:
            log_likelihood[batch.persons] = self._place(batch, prior_mean[batch.persons]).log_likelihood
        return log_likelihood

    def at(self, prior_mean: np.ndarray, weights: np.ndarray | None = None) -> Posterior:
        parts = []
        for batch in self.batches:
            posterior, gradients = self._integrate(batch, prior_mean[batch.persons])
            parts.append(posterior)
            if weights is not None:
                self._add(batch, posterior, gradients, weights[batch.persons])
        back = np.argsort(np.concatenate([batch.persons for batch in self.batches]))
        return Posterior(*(np.concatenate([getattr(part, f.name) for part in parts])[back] for f in fields(Posterior)))

    def cell_sums(self) -> list[np.ndarray]:
        return [self._gradient, *self._blocks]

    def score_terms(self, prior_mean: np.ndarray) -> Iterator[ScoreTerms]:
        """Only the scores themselves: under this rule the information comes from differences of the gradient."""
        jacobian = self.integrand.jacobian
        assert jacobian is not None
        for batch in self.batches:
            posterior, gradients = self._integrate(batch, prior_mean[batch.persons])
            scores = np.zeros((len(batch.persons), jacobian.shape[1]))
            for padded, gradient in zip(batch.kinds, gradients, strict=True):
                positions = self._positions[padded.number][padded.cell].ravel()
                starts = np.arange(len(scores) + 1) * (len(positions) // len(scores))
                by_value = sparse.csr_array((gradient.ravel(), positions, starts), (len(scores), jacobian.shape[0]))
                scores += (by_value @ jacobian).toarray()
            columns = np.arange(jacobian.shape[1])
            yield ScoreTerms(
                batch.persons, columns, scores.T[None], posterior.mean_score[None], posterior.factor_score[None]
            )

    def _place(self, batch: Batch, prior_mean: np.ndarray) -> "_Nodes":
        n, n_dimensions = prior_mean.shape
        affine = np.zeros((n, n_dimensions + 1, n_dimensions + 1))
        affine[:, 0, 0], affine[:, 1:, 0] = 1, prior_mean
        affine[:, 1:, 1:] = self.integrand.values.factors[self.shard.stratum[batch.persons]]
        standard = batch.transformed(affine)
        mode, precision = standard.mode()
        root = np.linalg.inv(np.linalg.cholesky(precision)).mT
        points, log_weights = self.integrand.rule.points()
        if self.integrand.rule.sampled:
            points = batch.signs(n_dimensions)[..., None] * points
        z = mode[..., None] + root @ points
        log_joint, scores = standard.evaluate(z)
        log_joint += log_weights
        peak = log_joint.max(1, keepdims=True)
        density = np.exp(log_joint - peak)
        total = density.sum(1, keepdims=True)
        log_likelihood = (peak + np.log(total))[:, 0] + np.log(np.diagonal(root, axis1=1, axis2=2)).sum(1)
        return _Nodes(affine, standard, mode, root, z, density / total, scores, log_likelihood)

    def _integrate(self, batch: Batch, prior_mean: np.ndarray) -> tuple[Posterior, list[np.ndarray]]:
        """Also each response's gradient in its cell's coefficients, for each kind (n, n_responses, coefficients)."""
        nodes = self._place(batch, prior_mean)
        moments = nodes.standard.moments(nodes.scores, nodes.density, nodes.z)
        moments = [sum(parts) for parts in zip(moments, *_moving_nodes(nodes, moments), strict=True)]
        factor, root = nodes.affine[:, 1:, 1:], nodes.root
        z_mean = nodes.z @ nodes.density[..., None]
        centred = nodes.z - z_mean
        z_covariance = (centred * nodes.density[:, None]) @ centred.mT if nodes.z.shape[2] > 1 else root @ root.mT
        slopes = batch.pull_back(moments)
        information = batch.curvature(prior_mean + (factor @ nodes.mode[..., None])[..., 0])[2]
        explained = information @ factor @ root
        posterior = Posterior(
            log_likelihood=nodes.log_likelihood,
            mean=prior_mean + (factor @ z_mean)[..., 0],
            covariance=factor @ z_covariance @ factor.mT,
            mean_score=slopes[..., 0],
            mean_bend=information - explained @ explained.mT,
            factor_score=slopes[..., 1:],
        )
        pairs = zip(batch.kinds, moments, strict=True)
        return posterior, [_by_coefficient(padded, moment @ nodes.affine.mT) for padded, moment in pairs]

    def _add(self, batch: Batch, posterior: Posterior, gradients: list[np.ndarray], weights: np.ndarray) -> None:
        for padded, gradient in zip(batch.kinds, gradients, strict=True):
            positions = self._positions[padded.number]
            by_cell = summing(padded.cell.ravel(), len(positions))
            by_cell.data = (padded.present * weights[:, None]).ravel()
            self._gradient[positions] += by_cell @ gradient.reshape(by_cell.shape[1], -1)
            if self._blocks:
                block = self._blocks[padded.number]
                by_response = _expected_curvature(padded, posterior).reshape(by_cell.shape[1], -1)
                block += (by_cell @ by_response).reshape(block.shape)


@dataclass(frozen=True)
class _Nodes:
    """A batch with its rule in place. (1, theta) = affine @ (1, z), and `standard` is the batch in terms of z.

    z = mode + root @ (the rule's points) is (n, d, n_nodes); `density` is the posterior on those nodes.
    """

    affine: np.ndarray
    standard: Batch
    mode: np.ndarray
    root: np.ndarray
    z: np.ndarray
    density: np.ndarray
    scores: list[np.ndarray]
    log_likelihood: np.ndarray


def _moving_nodes(nodes: _Nodes, moments: list[np.ndarray]) -> list[list[np.ndarray]]:
    """What the gradient gains because the nodes follow the mode and the curvature; EM misses it.

    With f the log joint density, the gain in a parameter x is v' d(f')/dx + <W, d(f'')/dx>. Both are derivatives of
    the complete-data score along z, so central differences turn them into a few more nodes with signed weights,
    and the families need no third derivatives.
    """
    batch, mode, root, z, density = nodes.standard, nodes.mode, nodes.root, nodes.z, nodes.density
    n_dimensions = mode.shape[1]
    slopes = batch.pull_back(moments)
    drift = slopes[..., 0] - (z @ density[..., None])[..., 0]  # E f'
    spread = slopes[..., 1:] - (z * density[:, None]) @ z.mT - drift[..., None] * mode[:, None]  # E f' (z - mode)'
    stretch = np.triu(root.mT @ spread @ np.linalg.inv(root).mT + np.eye(n_dimensions))
    sizes, axes = np.linalg.eigh((stretch + np.triu(stretch, 1).mT) / 2)  # W = root axes sizes axes' root'
    steps = DIFFERENCE_STEP * root @ axes
    around = mode[..., None] + np.concatenate([steps, -steps, 0 * steps[..., :1]], -1)
    signed = np.concatenate([sizes, sizes, -2 * sizes.sum(1, keepdims=True)], 1) / DIFFERENCE_STEP**2
    second = batch.moments(batch.evaluate(around)[1], signed, around)

    direction = root.mT @ (drift + batch.pull_back(second)[..., 0])[..., None]  # v = root direction
    length = np.linalg.norm(direction, axis=1) + 1e-100
    along = mode[..., None] + root @ (direction / length[..., None]) * [DIFFERENCE_STEP, -DIFFERENCE_STEP]
    return [second, batch.moments(batch.evaluate(along)[1], length * [1, -1] / (2 * DIFFERENCE_STEP), along)]


def _by_coefficient(padded: Padded, by_feature: np.ndarray) -> np.ndarray:
    spread = np.einsum("jnrf,nrc->nrjcf", by_feature, padded.covariates * padded.present[..., None])
    return spread.reshape(*padded.cell.shape, -1)


def _expected_curvature(padded: Padded, posterior: Posterior) -> np.ndarray:
    """Taken at the posterior mean. It only steers the optimiser, so it need not be exact."""
    features = np.column_stack([np.ones(len(posterior.mean)), posterior.mean])
    second = features[:, :, None] * features[:, None]
    second[:, 1:, 1:] += posterior.covariance
    information = padded.family.information((padded.rows @ features[..., None])[..., 0])
    products = np.einsum("nrc,nrb,nfg->nrcfbg", padded.covariates, padded.covariates, second)
    return np.einsum("jlnr,nrcfbg->nrjcflbg", information, products)
