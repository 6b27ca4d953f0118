"""A rule placed on each person's posterior, and what its moving with the parameters does to the gradient."""

from dataclasses import dataclass

import numpy as np

from eirm_core.estimation.batch import Batch
from eirm_core.estimation.rules import Adaptive

DIFFERENCE_STEP = 2e-3  # in posterior standard deviations


@dataclass(frozen=True)
class Nodes:
    """A batch with its rule in place. (1, theta) = affine @ (1, z), and `standard` is the batch in terms of z.

    z = mode + root @ (the rule's points) is (n, d, n_nodes); `density` is the posterior on those nodes.
    """

    affine: np.ndarray
    standard: Batch
    mode: np.ndarray
    precision: np.ndarray
    root: np.ndarray
    z: np.ndarray
    density: np.ndarray
    scores: list[np.ndarray]
    log_likelihood: np.ndarray

    @property
    def features(self) -> np.ndarray:
        """(n, 1 + d, n_nodes): 1 and theta."""
        return self.affine[..., :1] + self.affine[..., 1:] @ self.z


def place_nodes(batch: Batch, rule: Adaptive, prior_mean: np.ndarray, factor: np.ndarray) -> Nodes:
    n, n_dimensions = prior_mean.shape
    affine = np.zeros((n, n_dimensions + 1, n_dimensions + 1))
    affine[:, 0, 0], affine[:, 1:, 0] = 1, prior_mean
    affine[:, 1:, 1:] = factor
    standard = batch.transformed(affine)
    mode, precision = standard.mode() if rule.moves else (0 * prior_mean, 0 * factor + np.eye(n_dimensions))
    root = np.linalg.inv(
        np.linalg.cholesky(rule.tempering * precision + (1 - rule.tempering) * np.eye(n_dimensions))
    ).mT
    points, log_weights = rule.points_for(batch.checksum)
    z = mode[..., None] + root @ points
    log_joint, scores = standard.evaluate(z)
    log_joint += log_weights
    peak = log_joint.max(1, keepdims=True)
    density = np.exp(log_joint - peak)
    total = density.sum(1, keepdims=True)
    log_likelihood = (peak + np.log(total))[:, 0] + np.log(np.diagonal(root, axis1=1, axis2=2)).sum(1)
    return Nodes(affine, standard, mode, precision, root, z, density / total, scores, log_likelihood)


def moving_nodes(nodes: Nodes, moments: list[np.ndarray], tempering: float) -> list[list[np.ndarray]]:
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
    sizes, axes = np.linalg.eigh(tempering * (stretch + np.triu(stretch, 1).mT) / 2)  # W = root axes sizes axes' root'
    steps = DIFFERENCE_STEP * root @ axes
    around = mode[..., None] + np.concatenate([steps, -steps, 0 * steps[..., :1]], -1)
    signed = np.concatenate([sizes, sizes, -2 * sizes.sum(1, keepdims=True)], 1) / DIFFERENCE_STEP**2
    second = batch.moments(batch.evaluate(around)[1], signed, around)

    v = np.linalg.solve(nodes.precision, (drift + batch.pull_back(second)[..., 0])[..., None])
    length = np.sqrt(v.mT @ nodes.precision @ v)[:, 0] + 1e-100
    along = mode[..., None] + v / length[..., None] * [DIFFERENCE_STEP, -DIFFERENCE_STEP]
    return [second, batch.moments(batch.evaluate(along)[1], length * [1, -1] / (2 * DIFFERENCE_STEP), along)]
