"""Latent classes. The shard holds each person once for each class, and the copies share the person's weight."""

from collections.abc import Iterator

import numpy as np
from scipy.special import log_softmax

from eirm_core.likelihood.levels.nesting import Nesting, Stacked, UnitScores, fixed_means
from eirm_core.likelihood.levels.stacks import Single
from eirm_core.likelihood.persons.integral import Persons
from eirm_core.likelihood.persons.rules import Adaptive
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard


class Mixing(Nesting):
    """A single node, whose share is the posterior probability of each copy's class.

    copies, probabilities : (n_persons, n_classes), in the partition's order
    """

    def __init__(self, shard: Shard, values: Values, persons: Persons) -> None:
        self.shard, self.levels, self._only = shard, [], Single(persons, fixed_means(shard, values)[None])
        self.copies = shard.in_partition_order(np.arange(len(shard))).reshape(-1, len(values.class_logits))
        self.prior = np.exp(log_prior := log_softmax(values.class_logits))
        joint = self._only.log_likelihood()[0].take(self.copies.T.copy()) + log_prior[:, None]
        scaled = np.exp(joint - joint.max(0))
        self._log_likelihood = joint.max(0) + np.log(scaled.sum(0))
        self.probabilities = (scaled / scaled.sum(0)).T

    def stacks(self) -> Iterator[Stacked]:
        yield Stacked(self._only, np.empty((0, 1, len(self.shard))), self.probabilities.ravel()[None, self.shard.row])

    def log_likelihood(self, unit_weight: np.ndarray) -> float:
        return self._log_likelihood @ self._weights(unit_weight)

    def class_sizes(self, unit_weight: np.ndarray) -> np.ndarray:
        return self._weights(unit_weight) @ self.probabilities

    def climb(self, pooled: np.ndarray, unit_weight: np.ndarray, class_columns: np.ndarray) -> UnitScores:
        by_class, weights = pooled[self.copies.T, 0], self._weights(unit_weight)
        free = class_columns >= 0
        by_class[..., class_columns[free]] = (np.eye(len(self.prior)) - self.prior)[:, None, free]
        mean = np.einsum("pk,kpc->pc", self.probabilities, by_class)
        by_class -= mean
        by_class *= np.sqrt(self.probabilities.T * weights)[..., None]
        deviations = by_class.reshape(-1, mean.shape[1])
        return UnitScores(self.shard.cluster[self.copies[:, 0]], mean * weights[:, None], deviations.T @ deviations)

    def _weights(self, unit_weight: np.ndarray) -> np.ndarray:
        return (self.shard.weight * unit_weight)[self.copies[:, 0]]


def above_persons(shard: Shard, values: Values, persons: Persons, rules: tuple[Adaptive, ...]) -> Nesting:
    return Mixing(shard, values, persons) if len(values.class_logits) else Nesting(shard, values, persons, rules)
