"""Bifactor and testlet models, whose integral has two dimensions however many testlets there are.

Given the general effect the testlets are independent, so all of them can stand at their j-th node at once: each
response feels only its own. The nodes are (i, j), with i for the general effect, and j varying fastest.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eirm_core.likelihood.persons.batch import Batch
from eirm_core.likelihood.persons.nodes import Nodes, normalised, standardised
from eirm_core.likelihood.persons.rules import Adaptive


@dataclass(frozen=True)
class BifactorNodes(Nodes):
    """`density` (n, size) is the general effect's posterior.

    members     : for each kind (n, n_responses, d), the testlet of each response, or the general dimension if none
    conditional : (n, d, size, size) each testlet's posterior given the general effect
    """

    members: list[np.ndarray]
    conditional: np.ndarray

    @property
    def joint(self) -> np.ndarray:
        return (self.conditional * self.density[:, None, :, None]).reshape(self.z.shape)

    def averaged(self, kind: int, by_response: np.ndarray, functions: np.ndarray) -> np.ndarray:
        return (by_response * (self.members[kind] @ self.joint)) @ functions.mT

    def moments(self) -> list[np.ndarray]:
        """The nodes' movement is left out: it vanishes as the rule is refined."""
        features = np.concatenate([np.ones_like(self.z[:, :1]), self.z], 1)
        return [self.averaged(kind, scores, features) for kind, scores in enumerate(self.scores)]

    def latent_moments(self) -> tuple[np.ndarray, np.ndarray]:
        by_general = (self.conditional * self.z.reshape(self.conditional.shape)).sum(3)
        mean = by_general @ self.density[..., None]
        covariance = ((by_general - mean) * self.density[:, None]) @ (by_general - mean).mT
        own = np.arange(covariance.shape[1])
        covariance[:, own, own] = (self.joint * (self.z - mean) ** 2).sum(2)
        return mean, covariance

    def independent_parts(self) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        for d in range(self.z.shape[1]):
            yield [member[..., d] for member in self.members], self.conditional[:, d]


def place_bifactor(
    batch: Batch, rule: Adaptive, testlets: list[np.ndarray], prior_mean: np.ndarray, factor: np.ndarray
) -> Nodes:
    """testlets : for each kind, the dimension of each of its cells."""
    assert rule.general is not None
    general, (n, d) = rule.general, prior_mean.shape
    affine, standard = standardised(batch, prior_mean, factor)
    mode, precision = standard.mode()
    (points,), log_weights = Adaptive(1, rule.size).points()
    own = np.diagonal(precision, axis1=1, axis2=2)
    pull, is_testlet = -precision[:, general] / own, np.arange(d) != general
    pull[:, general] = 1
    sd = np.where(is_testlet, own, np.einsum("nd,nde,ne->n", pull, precision, pull)[:, None]) ** -0.5
    along = (pull * sd[:, general, None])[..., None] * points + mode[..., None]
    z = along[..., None] + (sd * is_testlet)[..., None, None] * points

    features = np.concatenate([np.ones((n, 1, rule.n_nodes)), z.reshape(n, d, -1)], 1)
    log_joint, scores, members = np.log(sd)[..., None, None] - z**2 / 2, [], []
    log_joint += np.where(is_testlet[:, None, None], log_weights, log_weights[:, None] - np.log(rule.size))
    for padded, testlet in zip(standard.kinds, testlets, strict=True):
        value, score, _ = padded.family.log_probability(padded.rows @ features, padded.score[..., None])
        members.append(np.eye(d)[testlet[padded.cell]] * padded.present[..., None])
        log_joint += (members[-1].mT @ value).reshape(z.shape)
        scores.append(score)
    conditional, by_testlet = normalised(log_joint)
    density, log_likelihood = normalised(by_testlet.sum(1))
    nodes = features[:, 1:]
    return BifactorNodes(
        rule, affine, standard, mode, precision, nodes, density, scores, log_likelihood, members, conditional
    )
