"""Schools, and the classes within them, integrated inside their partition by adaptive Gauss-Hermite rules.

At a node, a school's standardised effects are known, and act as further regressors of its students. So the persons'
integral is used as it is, for a stack of nodes at a time. With no levels there is a single node.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eirm_core.errors import InputError
from eirm_core.estimation.coupling import product
from eirm_core.estimation.integral import Persons
from eirm_core.estimation.rules import Adaptive
from eirm_core.estimation.stacks import Single, Stack, stack_size, stacked
from eirm_core.model.parameters import Values
from eirm_core.model.shard import Shard, summing

MODE_TOLERANCE = 0.02  # in posterior standard deviations; the rule forgives a centre that is slightly off
ROWS_AT_ONCE = 1000  # of scores, to stay in the cache


@dataclass(frozen=True)
class Stacked:
    """Some nodes. `share` (k, n) is their posterior probability; `regressors` (r, k, n) are design times effects."""

    persons: Stack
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
        self.shard, self.persons, self.rules = shard, persons, rules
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
        self._last: tuple[range, Stack, np.ndarray] | None = None
        if rules:
            loading = self._loading()
            log_weights = self._spread(self._modes(loading))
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

    def climb(self, pooled: np.ndarray, unit_weight: np.ndarray, class_columns: np.ndarray) -> Units:
        """From the scores of the lowest units (n_units, n_nodes, n_columns) to those of the widest level."""
        if not self.levels:
            weights = (self.shard.weight * unit_weight)[:, None]
            return Units(self.shard.cluster, pooled[:, 0] * weights.astype(pooled.dtype), 0.0)
        hidden = np.zeros((pooled.shape[2],) * 2)
        for depth in reversed(range(len(self.levels))):
            weight = np.zeros(len(pooled))
            weight[self.levels[depth].of_person] = unit_weight
            share = self.shares[depth].T.reshape(len(pooled), -1, self.rules[depth].n_nodes)
            mean, spread = _over_last_nodes(pooled, share, weight)
            hidden += spread
            pooled = (
                (self.adders[depth - 1] @ mean.reshape(len(mean), -1)).reshape(-1, *mean.shape[1:]) if depth else mean
            )
        member = np.unique(self.levels[0].of_person, return_index=True)[1]
        return Units(self.shard.cluster[member], pooled[:, 0] * unit_weight[member, None], hidden)

    def _split(self, loading: np.ndarray) -> list[range]:
        ranges = [np.ptp(z, axis=0)[level.of_person] for level, z in zip(self.levels, self.effects, strict=True)]
        size = stack_size(self.persons, np.einsum("ne,ned->nd", np.hstack(ranges), np.abs(loading)))
        numbers = range(len(self.effects[-1]))
        return [numbers[start : start + size] for start in numbers[::size]]

    def _stack(self, numbers: range) -> tuple[Stack, np.ndarray]:
        """The last one is kept, as it is often the only one."""
        if self._last is None or self._last[0] != numbers:
            paths = [z[np.array(numbers) * len(z) // len(self.effects[-1])] for z in self.effects]
            regressors = self._regressors(paths)
            self._last = numbers, stacked(self.persons, self._prior_means(regressors)), regressors
        return self._last[1:]

    def _regressors(self, effects: list[np.ndarray]) -> np.ndarray:
        """(r, k, n) from each level's effects (k, n_units, n_effects)."""
        pairs = zip(self.levels, effects, strict=True)
        parts = [level.design.T[:, None, None] * np.moveaxis(z, 2, 0).take(level.of_person, 2) for level, z in pairs]
        return np.concatenate([part.reshape(-1, *part.shape[2:]) for part in parts])

    def _prior_means(self, regressors: np.ndarray) -> np.ndarray:
        return self.fixed_mean + np.tensordot(regressors, self.effect_weights, (0, 0))

    def _loading(self) -> np.ndarray:
        """(n, all effects, d): what each standardised effect adds to the prior mean."""
        sizes = [rule.n_dimensions for rule in self.rules]
        blocks = np.split(self.effect_weights, np.cumsum(np.square(sizes))[:-1])
        pairs = zip(self.levels, sizes, blocks, strict=True)
        return np.hstack([np.tensordot(level.design, block.reshape(n, n, -1), 1) for level, n, block in pairs])

    def _modes(self, loading: np.ndarray) -> list[_Conditional]:
        """Newton's method on all effects at once. The nesting makes each step one sweep up and one down."""
        modes = [
            np.zeros((len(parent), rule.n_dimensions)) for parent, rule in zip(self.parents, self.rules, strict=True)
        ]
        for iteration in range(40):
            posterior = self.persons.at(self._prior_means(self._regressors([mode[None] for mode in modes]))[0])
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

    def _weigh(self, log_weights: list[np.ndarray]) -> None:
        parts = [self._stack(numbers)[0].log_likelihood() for numbers in self._stacks]
        log_likelihood = np.concatenate(parts) * self.shard.weight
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


def _over_last_nodes(scores: np.ndarray, share: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For shares (n_units, n_paths, n): the scores' mean on each path, and the weighted sum of their covariances.

    The scores are used up.
    """
    scores = scores.reshape(*share.shape, -1)
    averaging = (share / (share.sum(2, keepdims=True) + 1e-300)).astype(scores.dtype)
    roots = np.sqrt(share * weight[:, None, None]).astype(scores.dtype)
    means, spread = (averaging[:, :, None] @ scores)[:, :, 0], np.zeros((scores.shape[3],) * 2)
    size = max(ROWS_AT_ONCE // share[0].size, 1)
    for start in range(0, len(scores), size):
        deviations = scores[units := slice(start, start + size)]
        deviations -= means[units, :, None]
        deviations *= roots[units, ..., None]
        deviations = deviations.reshape(-1, len(spread))
        spread += deviations.T @ deviations
    return means, spread
