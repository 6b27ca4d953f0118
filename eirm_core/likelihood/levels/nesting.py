"""Schools, and the classes within them, integrated inside their partition by adaptive Gauss-Hermite rules.

At a node, a school's standardised effects are known, and act as further regressors of its students. So the persons'
integral is used as it is, for a stack of nodes at a time. With no levels there is a single node.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eirm_core.errors import InputError
from eirm_core.likelihood.levels.hierarchy import Hierarchy
from eirm_core.likelihood.levels.stacks import Single, Stack, stack_size, stacked
from eirm_core.likelihood.persons.integral import Persons
from eirm_core.likelihood.persons.rules import Adaptive
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard

ROWS_AT_ONCE = 1000  # of scores, to stay in the cache


@dataclass(frozen=True)
class Stacked:
    """Some nodes. `share` (k, n) is their posterior probability; `regressors` (r, k, n) are design times effects."""

    persons: Stack
    regressors: np.ndarray
    share: np.ndarray


@dataclass(frozen=True)
class UnitScores:
    """The independent units: their cluster, their weighted scores, and the posterior variance of those scores."""

    cluster: np.ndarray
    scores: np.ndarray
    hidden: np.ndarray | float


def fixed_means(shard: Shard, values: Values) -> np.ndarray:
    n_fixed = shard.regressors.shape[1]
    return values.means[shard.stratum] + (shard.regressors @ values.regression[:n_fixed] if n_fixed else 0)


class Nesting:
    """
    effects : for each level (n_nodes so far, n_units, n_effects)
    shares  : for each level (n_nodes so far, n_units), the posterior probability of each path of nodes
    """

    def __init__(self, shard: Shard, values: Values, persons: Persons, rules: tuple[Adaptive, ...]) -> None:
        self.shard, self.persons, self.rules = shard, persons, rules
        self.hierarchy = Hierarchy(shard, rules)
        self.levels = self.hierarchy.levels
        if len(values.class_logits):
            raise InputError("This is not available for a mixture, which has EAP scores and class probabilities.")
        self.fixed_mean = fixed_means(shard, values)
        self.effect_weights = values.regression[shard.regressors.shape[1] :]
        self.effects: list[np.ndarray] = []
        self.shares: list[np.ndarray] = []
        self._last: tuple[range, Stack, np.ndarray] | None = None
        if rules:
            loading = self.hierarchy.loading(self.effect_weights)
            self.effects, log_weights = self.hierarchy.nodes(loading, lambda at: persons.at(self._prior_means(at)[0]))
            self._stacks = self._split(loading)
            self._weigh(log_weights)

    @property
    def lowest_unit(self) -> np.ndarray:
        """Of each person. With no levels, the persons themselves."""
        return self.levels[-1].of_person if self.levels else np.arange(len(self.shard))

    def stacks(self) -> Iterator[Stacked]:
        if not self.levels:
            n = len(self.shard)
            yield Stacked(Single(self.persons, self.fixed_mean[None]), np.empty((0, 1, n)), np.ones((1, n)))
            return
        for numbers in self._stacks:
            yield Stacked(*self._stack(numbers), self.shares[-1][numbers].take(self.lowest_unit, 1))

    def log_likelihood(self, unit_weight: np.ndarray) -> float | None:
        """None if it is simply the sum over persons."""
        if not self.levels:
            return None
        top = self.levels[0].of_person
        return (self.unit_log_likelihood / np.bincount(top))[top] @ unit_weight

    def class_sizes(self, unit_weight: np.ndarray) -> np.ndarray:
        return np.zeros(0)

    def unit_sums(self, unit_weight: np.ndarray) -> np.ndarray:
        """(2, all effects): the weighted number of units, and of the persons whose design for the effect is not 1."""
        counts = [(unit_weight / np.bincount(level.of_person)[level.of_person]).sum() for level in self.levels]
        sizes = [level.design.shape[1] for level in self.levels]
        return np.stack([np.repeat(counts, sizes), (self.shard.level_designs != 1).sum(0)])

    def climb(self, pooled: np.ndarray, unit_weight: np.ndarray, class_columns: np.ndarray) -> UnitScores:
        """From the scores of the lowest units (n_units, n_nodes, n_columns) to those of the widest level."""
        if not self.levels:
            weights = (self.shard.weight * unit_weight)[:, None]
            return UnitScores(self.shard.cluster, pooled[:, 0] * weights.astype(pooled.dtype), 0.0)
        hidden = np.zeros((pooled.shape[2],) * 2)
        for depth in reversed(range(len(self.levels))):
            weight = np.zeros(len(pooled))
            weight[self.levels[depth].of_person] = unit_weight
            share = self.shares[depth].T.reshape(len(pooled), -1, self.rules[depth].n_nodes)
            pooled, between_nodes = _over_last_nodes(pooled, share, weight)
            hidden += between_nodes
            if depth:
                pooled = self.hierarchy.added_up(depth - 1, pooled)
        member = np.unique(self.levels[0].of_person, return_index=True)[1]
        return UnitScores(self.shard.cluster[member], pooled[:, 0] * unit_weight[member, None], hidden)

    def _split(self, loading: np.ndarray) -> list[range]:
        ranges = [np.ptp(z, axis=0)[level.of_person] for level, z in zip(self.levels, self.effects, strict=True)]
        size = stack_size(self.persons, np.einsum("ne,ned->nd", np.hstack(ranges), np.abs(loading)))
        numbers = range(len(self.effects[-1]))
        return [numbers[start : start + size] for start in numbers[::size]]

    def _stack(self, numbers: range) -> tuple[Stack, np.ndarray]:
        """The last one is kept, as it is often the only one."""
        if self._last is None or self._last[0] != numbers:
            paths = [z[np.array(numbers) * len(z) // len(self.effects[-1])] for z in self.effects]
            regressors = self.hierarchy.regressors(paths)
            self._last = numbers, stacked(self.persons, self._prior_means(regressors)), regressors
        return self._last[1:]

    def _prior_means(self, regressors: np.ndarray) -> np.ndarray:
        return self.fixed_mean + np.tensordot(regressors, self.effect_weights, (0, 0))

    def _weigh(self, log_weights: list[np.ndarray]) -> None:
        parts = [self._stack(numbers)[0].log_likelihood() for numbers in self._stacks]
        log_likelihood = np.concatenate(parts) * self.shard.weight
        conditionals = []
        for rule, adder, log_weight in reversed(list(zip(self.rules, self.hierarchy.adders, log_weights, strict=True))):
            joint = ((adder @ log_likelihood.T).T + log_weight).reshape(-1, rule.n_nodes, adder.shape[0])
            log_likelihood = np.logaddexp.reduce(joint, axis=1)
            conditionals.append(np.exp(joint - log_likelihood[:, None]))
        self.unit_log_likelihood = log_likelihood[0]
        share = np.ones((1, 1))
        for conditional, parent in zip(reversed(conditionals), self.hierarchy.parents, strict=True):
            share = (share[:, None, parent] * conditional).reshape(-1, len(parent))
            self.shares.append(share)


def _over_last_nodes(scores: np.ndarray, share: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For shares (n_units, n_paths, n): the scores' mean on each path, and the weighted sum of their covariances.

    The scores are used up.
    """
    scores = scores.reshape(*share.shape, -1)
    averaging = (share / (share.sum(2, keepdims=True) + 1e-300)).astype(scores.dtype)
    roots = np.sqrt(share * weight[:, None, None]).astype(scores.dtype)
    means, between_nodes = (averaging[:, :, None] @ scores)[:, :, 0], np.zeros((scores.shape[3],) * 2)
    size = max(ROWS_AT_ONCE // share[0].size, 1)
    for start in range(0, len(scores), size):
        deviations = scores[units := slice(start, start + size)]
        deviations -= means[units, :, None]
        deviations *= roots[units, ..., None]
        deviations = deviations.reshape(-1, len(between_nodes))
        between_nodes += deviations.T @ deviations
    return means, between_nodes
