"""A rule placed on each person's posterior, and what its moving with the parameters does to the gradient."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eirm_core.likelihood.persons.batch import Batch
from eirm_core.likelihood.persons.rules import Adaptive

DIFFERENCE_STEP = 2e-3  # in posterior standard deviations


@dataclass(frozen=True)
class Nodes:
    """A batch with its rule in place. (1, theta) = affine @ (1, z), and `standard` is the batch in terms of z.

    The nodes `z` are (n, d, n_nodes), and `density` is the posterior on them.
    """

    rule: Adaptive
    affine: np.ndarray
    standard: Batch
    mode: np.ndarray
    precision: np.ndarray
    z: np.ndarray
    density: np.ndarray
    scores: list[np.ndarray]
    log_likelihood: np.ndarray

    @property
    def features(self) -> np.ndarray:
        """(n, 1 + d, n_nodes): 1 and theta."""
        return self.affine[..., :1] + self.affine[..., 1:] @ self.z

    @property
    def root(self) -> np.ndarray:
        return _root(self.rule, self.precision)

    def averaged(self, kind: int, by_response: np.ndarray, functions: np.ndarray) -> np.ndarray:
        """Posterior means of (..., n, n_responses, n_nodes) times each of the functions (n, k, n_nodes)."""
        return by_response @ (functions * self.density[:, None]).mT

    def moments(self) -> list[np.ndarray]:
        """For each kind, the log-likelihood's gradient in the `rows` of the standard batch."""
        moments = self.standard.moments(self.scores, self.density, self.z)
        if not self.rule.moves:
            return moments
        return [a + b + c for a, b, c in zip(moments, *_moving_nodes(self, moments), strict=True)]

    def latent_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean (n, d, 1) and covariance of z."""
        mean = self.z @ self.density[..., None]
        if self.z.shape[2] == 1:
            return mean, np.linalg.inv(self.precision)
        return mean, ((self.z - mean) * self.density[:, None]) @ (self.z - mean).mT

    def independent_parts(self) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        """Sets of responses that are independent at each node of `density`: masks, and the posterior on finer nodes."""
        yield [padded.present for padded in self.standard.kinds], np.ones((*self.density.shape, 1))


def standardised(batch: Batch, prior_mean: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, Batch]:
    n, n_dimensions = prior_mean.shape
    affine = np.zeros((n, n_dimensions + 1, n_dimensions + 1))
    affine[:, 0, 0], affine[:, 1:, 0], affine[:, 1:, 1:] = 1, prior_mean, factor
    return affine, batch.transformed(affine)


def normalised(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shares along the last axis, and the log of the total."""
    peak = logs.max(-1, keepdims=True)
    shares = np.exp(logs - peak)
    total = shares.sum(-1, keepdims=True)
    return shares / total, (peak + np.log(total))[..., 0]


def place_nodes(batch: Batch, rule: Adaptive, prior_mean: np.ndarray, factor: np.ndarray) -> Nodes:
    affine, standard = standardised(batch, prior_mean, factor)
    mode, precision = standard.mode() if rule.moves else (0 * prior_mean, 0 * factor + np.eye(rule.n_dimensions))
    root, (points, log_weights) = _root(rule, precision), rule.points_for(batch.checksum)
    z = mode[..., None] + root @ points
    log_joint, scores = standard.evaluate(z)
    density, log_total = normalised(log_joint + log_weights)
    log_likelihood = log_total + np.log(np.diagonal(root, axis1=1, axis2=2)).sum(1)
    return Nodes(rule, affine, standard, mode, precision, z, density, scores, log_likelihood)


def _root(rule: Adaptive, precision: np.ndarray) -> np.ndarray:
    """z = mode + root @ the rule's points."""
    tempered = rule.tempering * precision + (1 - rule.tempering) * np.eye(rule.n_dimensions)
    return np.linalg.inv(np.linalg.cholesky(tempered)).mT


def _moving_nodes(nodes: Nodes, moments: list[np.ndarray]) -> list[list[np.ndarray]]:
    """What the gradient gains because the nodes follow the mode and the curvature; EM misses it.

    With f the log joint density, the gain in a parameter x is v' d(f')/dx + <W, d(f'')/dx>. Both are derivatives of
    the complete-data score along z, so central differences turn them into a few more nodes with signed weights,
    and the families need no third derivatives.
    """
    batch, mode, root, z, density = nodes.standard, nodes.mode, nodes.root, nodes.z, nodes.density
    n_dimensions = mode.shape[1]
    slopes = batch.pull_back(moments)
    drift = slopes[..., 0] - (z @ density[..., None])[..., 0]  # E f'
    slope_by_z = slopes[..., 1:] - (z * density[:, None]) @ z.mT - drift[..., None] * mode[:, None]  # E f' (z - mode)'
    stretch = np.triu(root.mT @ slope_by_z @ np.linalg.inv(root).mT + np.eye(n_dimensions))
    sizes, axes = np.linalg.eigh(
        nodes.rule.tempering * (stretch + np.triu(stretch, 1).mT) / 2
    )  # W = root axes sizes axes' root'
    steps = DIFFERENCE_STEP * root @ axes
    around = mode[..., None] + np.concatenate([steps, -steps, 0 * steps[..., :1]], -1)
    signed = np.concatenate([sizes, sizes, -2 * sizes.sum(1, keepdims=True)], 1) / DIFFERENCE_STEP**2
    second = batch.moments(batch.evaluate(around)[1], signed, around)

    v = np.linalg.solve(nodes.precision, (drift + batch.pull_back(second)[..., 0])[..., None])
    length = np.sqrt(v.mT @ nodes.precision @ v)[:, 0] + 1e-100
    along = mode[..., None] + v / length[..., None] * [DIFFERENCE_STEP, -DIFFERENCE_STEP]
    return [second, batch.moments(batch.evaluate(along)[1], length * [1, -1] / (2 * DIFFERENCE_STEP), along)]
