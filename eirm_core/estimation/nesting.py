"""Schools, and the classes within them, integrated inside their partition by adaptive Gauss-Hermite rules.

At a node, a school's standardised effects are known, and act as further regressors of its students. So the persons'
integral is used as it is, once for each node. With no levels there is a single node.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eirm_core.errors import InputError
from eirm_core.estimation.coupling import product
from eirm_core.estimation.integral import Persons
from eirm_core.estimation.rules import Adaptive
from eirm_core.model.parameters import Values
from eirm_core.model.shard import Shard, summing

MODE_TOLERANCE = 0.02  # in posterior standard deviations; the rule forgives a centre that is slightly off


@dataclass(frozen=True)
class Node:
    """`share` (n_persons,) is its posterior probability; `regressors` (n_persons, k) are design times effects."""

    prior_mean: np.ndarray
    regressors: np.ndarray
    share: np.ndarray


@dataclass(frozen=True)
class Units:
    """The independent units: their cluster, their weighted scores, and the posterior variance of those scores."""

    cluster: np.ndarray
    scores: np.ndarray
    hidden: np.ndarray | float


def fixed_means(shard: Shard, values: Values) -> np.ndarray:
    n_fixed = shard.regressors.shape[1]
    return values.means[shard.stratum] + (shard.regressors @ values.regression[:n_fixed] if n_fixed else 0)


@dataclass(frozen=True)
class _Conditional:
    """Near the mode, a unit's effects given those above it are normal: centre + gain @ (their departure) + root @ z."""

    centre: np.ndarray
    gain: np.ndarray
    root: np.ndarray


class Nesting:
    """
    effects : for each level (n_nodes so far, n_units, n_effects)
    shares  : for each level (n_nodes so far, n_units), the posterior probability of each path of nodes
    """

    def __init__(self, shard: Shard, values: Values, persons: Persons, rules: tuple[Adaptive, ...]) -> None:
        self.shard, self.rules = shard, rules
        self.levels = shard.nested(tuple(rule.n_dimensions for rule in rules))
        if len(values.class_logits):
            raise InputError("This is not available for a mixture, which has EAP scores and class probabilities.")
        self.fixed_mean, self.effect_weights = (
            fixed_means(shard, values),
            values.regression[shard.regressors.shape[1] :],
        )
        self.parents = [np.zeros(level.of_person.max() + 1, int) for level in self.levels]
        for upper, level, parent in zip(self.levels, self.levels[1:], self.parents[1:], strict=False):
            parent[level.of_person] = upper.of_person
        self.adders = [
            summing(child) for child in [*self.parents[1:], *(level.of_person for level in self.levels[-1:])]
        ]
        self.effects: list[np.ndarray] = []
        self.shares: list[np.ndarray] = []
        if rules:
            self._weigh(persons, self._spread(self._modes(persons)))

    def nodes(self) -> Iterator[Node]:
        if not self.levels:
            yield Node(self.fixed_mean, np.empty((len(self.shard), 0)), np.ones(len(self.shard)))
        for number, share in enumerate(self.shares[-1] if self.levels else ()):
            regressors = self._regressors(number)
            yield Node(self.fixed_mean + regressors @ self.effect_weights, regressors, share[self.levels[-1].of_person])

    def log_likelihood(self, unit_weight: np.ndarray) -> float | None:
        """None if it is simply the sum over persons."""
        if not self.levels:
            return None
        top = self.levels[0].of_person
        return (self.unit_log_likelihood / np.bincount(top))[top] @ unit_weight

    def class_sizes(self, unit_weight: np.ndarray) -> np.ndarray:
        return np.zeros(0)

    def pooled(self, scores: np.ndarray) -> np.ndarray:
        """The persons' scores at one node, added up within the lowest units."""
        if not self.levels:
            return scores
        return summing(self.levels[-1].of_person, weights=self.shard.weight) @ scores

    def climb(self, pooled: list[np.ndarray], unit_weight: np.ndarray, class_columns: np.ndarray) -> Units:
        """From the pooled scores at each node to those of the widest level."""
        if not self.levels:
            weights = (self.shard.weight * unit_weight)[:, None]
            return Units(self.shard.cluster, pooled[0] * weights.astype(pooled[0].dtype), 0.0)
        scores = np.stack(pooled)
        hidden = np.zeros((scores.shape[2], scores.shape[2]))
        for depth in reversed(range(len(self.levels))):
            share = self.shares[depth].reshape(-1, self.rules[depth].n_nodes, scores.shape[1], 1)
            scores = scores.reshape(*share.shape[:3], -1)
            mean = (share * scores).sum(1) / (share.sum(1) + 1e-300)
            weight = np.zeros(share.shape[2])
            weight[self.levels[depth].of_person] = unit_weight
            deviations = (np.sqrt(share * weight[:, None]) * (scores - mean[:, None])).reshape(-1, len(hidden))
            hidden += deviations.T @ deviations
            scores = np.stack([self.adders[depth - 1] @ part for part in mean]) if depth else mean
        member = np.unique(self.levels[0].of_person, return_index=True)[1]
        return Units(self.shard.cluster[member], scores[0] * unit_weight[member, None], hidden)

    def _regressors(self, node: int) -> np.ndarray:
        n_nodes = len(self.effects[-1])
        return self._crossed([effects[node * len(effects) // n_nodes] for effects in self.effects])

    def _crossed(self, effects: list[np.ndarray]) -> np.ndarray:
        pairs = zip(self.levels, effects, strict=True)
        return np.hstack(
            [(level.design[:, :, None] * z[level.of_person, None]).reshape(len(self.shard), -1) for level, z in pairs]
        )

    def _modes(self, persons: Persons) -> list[_Conditional]:
        """Newton's method on all effects at once. The nesting makes each step one sweep up and one down."""
        sizes = [rule.n_dimensions for rule in self.rules]
        blocks = np.split(self.effect_weights, np.cumsum(np.square(sizes))[:-1])
        pairs = zip(self.levels, sizes, blocks, strict=True)
        loading = np.hstack([np.tensordot(level.design, block.reshape(n, n, -1), 1) for level, n, block in pairs])
        modes = [np.zeros((len(parent), n)) for parent, n in zip(self.parents, sizes, strict=True)]
        for iteration in range(40):
            posterior = persons.at(self.fixed_mean + self._crossed(modes) @ self.effect_weights)
            weighted = loading * self.shard.weight[:, None, None]
            gradient = product(weighted, posterior.mean_score[..., None])
            steps = self._eliminate(modes, gradient, product(product(weighted, posterior.mean_bend), loading.mT))
            above, largest = np.zeros((1, 0, 1)), 0.0
            for mode, step, parent in zip(modes, steps, self.parents, strict=True):
                move = step.centre + step.gain @ above[parent]
                largest = max(largest, np.abs(np.linalg.solve(step.root, move)).max())
                limit = 2 * 0.8**iteration  # Newton overshoots where the likelihood flattens; shrinking stops a see-saw
                move *= limit / np.maximum(np.linalg.norm(move, axis=1, keepdims=True), limit)
                mode += move[..., 0]
                above = np.concatenate([above[parent], move], 1)
            if largest**2 < MODE_TOLERANCE:
                break
        return [_Conditional(mode[..., None], step.gain, step.root) for mode, step in zip(modes, steps, strict=True)]

    def _eliminate(self, modes: list[np.ndarray], gradient: np.ndarray, bend: np.ndarray) -> list[_Conditional]:
        steps = []
        for mode, adder in zip(reversed(modes), reversed(self.adders), strict=True):
            gradient, bend = ((adder @ a.reshape(len(a), -1)).reshape(-1, *a.shape[1:]) for a in (gradient, bend))
            cut = bend.shape[1] - mode.shape[1]
            sizes, axes = np.linalg.eigh(bend[:, cut:, cut:])
            root = axes / np.sqrt(1 + np.maximum(sizes, 0))[:, None]
            covariance = root @ root.mT
            step, gain = covariance @ (gradient[:, cut:] - mode[..., None]), -covariance @ bend[:, cut:, :cut]
            steps.append(_Conditional(step, gain, root))
            gradient, bend = (
                gradient[:, :cut] - bend[:, :cut, cut:] @ step,
                bend[:, :cut, :cut] + bend[:, :cut, cut:] @ gain,
            )
        return steps[::-1]

    def _spread(self, conditionals: list[_Conditional]) -> list[np.ndarray]:
        """Place the nodes, and return their log-weights with the prior density included."""
        above, log_weights = np.zeros((1, 1, 0, 1)), []
        for rule, conditional, parent in zip(self.rules, conditionals, self.parents, strict=True):
            points, rule_weights = rule.points()
            above = np.repeat(above[:, parent], rule.n_nodes, 0)
            n_paths = len(above) // rule.n_nodes
            departure = conditional.gain @ above + conditional.root @ np.tile(points.T, (n_paths, 1))[:, None, :, None]
            self.effects.append((conditional.centre + departure)[..., 0])
            volume = np.linalg.slogdet(conditional.root)[1]
            log_weights.append(np.tile(rule_weights, n_paths)[:, None] + volume - (self.effects[-1] ** 2).sum(2) / 2)
            above = np.concatenate([above, departure], 2)
        return log_weights

    def _weigh(self, persons: Persons, log_weights: list[np.ndarray]) -> None:
        means = (
            self.fixed_mean + self._regressors(node) @ self.effect_weights for node in range(len(self.effects[-1]))
        )
        log_likelihood = np.stack([persons.log_likelihood(mean) for mean in means]) * self.shard.weight
        conditionals = []
        for rule, adder, log_weight in reversed(list(zip(self.rules, self.adders, log_weights, strict=True))):
            joint = ((adder @ log_likelihood.T).T + log_weight).reshape(-1, rule.n_nodes, adder.shape[0])
            log_likelihood = np.logaddexp.reduce(joint, axis=1)
            conditionals.append(np.exp(joint - log_likelihood[:, None]))
        self.unit_log_likelihood = log_likelihood[0]
        share = np.ones((1, 1))
        for conditional, parent in zip(reversed(conditionals), self.parents, strict=True):
            share = (share[:, None, parent] * conditional).reshape(-1, len(parent))
            self.shares.append(share)
