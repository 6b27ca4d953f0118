"""A shard's schools and the classes within them, and Gauss-Hermite nodes around the mode of their effects."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eirm_core.arrays import summing
from eirm_core.likelihood.persons.coupling import product
from eirm_core.likelihood.persons.integral import Posterior
from eirm_core.likelihood.persons.rules import Adaptive
from eirm_core.model.shards.shard import Shard

MODE_TOLERANCE = 0.02  # in posterior standard deviations; the rule forgives a centre that is slightly off

Integral = Callable[[np.ndarray], Posterior]
"""The persons' posterior, given the regressors of one node."""


@dataclass(frozen=True)
class _Conditional:
    """Near the mode, a unit's effects given those above it are normal: centre + gain @ (their departure) + root @ z."""

    centre: np.ndarray
    gain: np.ndarray
    root: np.ndarray


class Hierarchy:
    """`adders` add up, for each level, what the next lower level or the persons give."""

    def __init__(self, shard: Shard, rules: tuple[Adaptive, ...]) -> None:
        self.rules, self.weight = rules, shard.weight
        self.levels = shard.nested(tuple(rule.n_dimensions for rule in rules))
        self.parents = [np.zeros(level.of_person.max() + 1, int) for level in self.levels]
        for upper, level, parent in zip(self.levels, self.levels[1:], self.parents[1:], strict=False):
            parent[level.of_person] = upper.of_person
        self.adders = [
            summing(child) for child in [*self.parents[1:], *(level.of_person for level in self.levels[-1:])]
        ]

    def added_up(self, depth: int, rows: np.ndarray) -> np.ndarray:
        return (self.adders[depth] @ rows.reshape(len(rows), -1)).reshape(-1, *rows.shape[1:])

    def regressors(self, effects: list[np.ndarray]) -> np.ndarray:
        """(r, k, n) from each level's effects (k, n_units, n_effects)."""
        pairs = zip(self.levels, effects, strict=True)
        parts = [level.design.T[:, None, None] * np.moveaxis(z, 2, 0).take(level.of_person, 2) for level, z in pairs]
        return np.concatenate([part.reshape(-1, *part.shape[2:]) for part in parts])

    def loading(self, effect_weights: np.ndarray) -> np.ndarray:
        """(n, all effects, d): what each standardised effect adds to the prior mean."""
        sizes = [rule.n_dimensions for rule in self.rules]
        blocks = np.split(effect_weights, np.cumsum(np.square(sizes))[:-1])
        pairs = zip(self.levels, sizes, blocks, strict=True)
        return np.hstack([np.tensordot(level.design, block.reshape(n, n, -1), 1) for level, n, block in pairs])

    def nodes(self, loading: np.ndarray, at: Integral) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each level: the effects (n_nodes so far, n_units, n_effects), and log-weights with the prior density."""
        above, effects, log_weights = np.zeros((1, 1, 0, 1)), [], []
        for rule, conditional, parent in zip(self.rules, self._modes(loading, at), self.parents, strict=True):
            points, rule_weights = rule.points()
            above = np.repeat(above[:, parent], rule.n_nodes, 0)
            n_paths = len(above) // rule.n_nodes
            departure = conditional.gain @ above + conditional.root @ np.tile(points.T, (n_paths, 1))[:, None, :, None]
            effects.append((conditional.centre + departure)[..., 0])
            volume = np.linalg.slogdet(conditional.root)[1]
            log_weights.append(np.tile(rule_weights, n_paths)[:, None] + volume - (effects[-1] ** 2).sum(2) / 2)
            above = np.concatenate([above, departure], 2)
        return effects, log_weights

    def _modes(self, loading: np.ndarray, at: Integral) -> list[_Conditional]:
        """Newton's method on all effects at once. The nesting makes each step one sweep up and one down."""
        modes = [
            np.zeros((len(parent), rule.n_dimensions)) for parent, rule in zip(self.parents, self.rules, strict=True)
        ]
        for iteration in range(40):
            posterior = at(self.regressors([mode[None] for mode in modes]))
            weighted = loading * self.weight[:, None, None]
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
        for depth, mode in reversed(list(enumerate(modes))):
            gradient, bend = self.added_up(depth, gradient), self.added_up(depth, bend)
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
