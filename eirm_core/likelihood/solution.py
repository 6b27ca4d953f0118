"""A model at its estimates, and what the responses then say about each person and each school."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Arrays, Engine
from eirm_core.likelihood.accuracy import Accuracy
from eirm_core.likelihood.levels.mixing import Mixing, above_persons
from eirm_core.likelihood.levels.nesting import Nesting
from eirm_core.likelihood.persons.integral import Integrand
from eirm_core.likelihood.persons.rules import Adaptive
from eirm_core.model.design.grouping import Units
from eirm_core.model.model import Model
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard


@dataclass(frozen=True)
class Moments:
    """Posterior means (n, k) and covariances (n, k, k)."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of_mixture(cls, first: np.ndarray, second: np.ndarray) -> "Moments":
        return cls(first, second - first[:, :, None] * first[:, None])

    @classmethod
    def joined(cls, parts: list["Moments"]) -> "Moments":
        return cls(np.concatenate([part.mean for part in parts]), np.concatenate([part.covariance for part in parts]))

    def transformed(self, matrix: np.ndarray) -> "Moments":
        return Moments(self.mean @ matrix.T, matrix @ self.covariance @ matrix.T)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.maximum(np.diagonal(self.covariance, axis1=1, axis2=2), 0))


@dataclass(frozen=True)
class Solution:
    dataset: Dataset
    model: Model
    x: np.ndarray
    covariance: np.ndarray
    accuracy: Accuracy

    @cached_property
    def values(self) -> Values:
        return self.model.parameters.values(self.x)

    def persons(self, engine: Engine, residual: bool = False) -> Iterator[tuple[Moments, np.ndarray]]:
        """For each partition: its persons' theta, and whether they gave a response.

        `residual` leaves out what the predictors and the schools give.
        """
        return engine.sweep(partial(_of_persons, residual, *self.integration()), self.model.sources)

    def classes(self, engine: Engine) -> np.ndarray:
        """(n_persons, n_classes) posterior probabilities."""
        return np.vstack(list(engine.sweep(partial(_of_classes, *self.integration()[:2]), self.model.sources)))

    def levels(self, engine: Engine) -> list[tuple[Units, Moments]]:
        """The standardised effects of each nested level."""
        if not (levels := self.model.design.persons.levels):
            return []
        parts = list(engine.sweep(partial(_of_levels, *self.integration()), self.model.sources))
        found = []
        for depth, level in enumerate(levels):
            units = [Units.of(partition.persons(level.key), level.key).values for partition in self.dataset.partitions]
            found.append((Units(pl.concat(units)), Moments.joined([part[depth] for part in parts])))
        return found

    def integration(self) -> tuple[Values, Integrand, tuple[Adaptive, ...]]:
        """The values, the rule over persons and those over nested levels, for a sweep at the estimates."""
        accuracy = copy(self.accuracy)
        # A perfect score's posterior has the prior's own tail, so it needs a wider grid than the deviance does.
        accuracy.reach = accuracy.reach + np.sqrt(np.diagonal(self.values.covariances, axis1=1, axis2=2)).max(0)
        rules = accuracy.rules(self.values, accuracy.test_information(self.values))
        return self.values, rules.integrand(self.model, self.values), rules.levels


def _of_persons(
    residual: bool, values: Values, integrand: Integrand, rules: tuple[Adaptive, ...], arrays: Arrays
) -> tuple[Moments, np.ndarray]:
    shard = Shard(**arrays)
    persons = integrand.open(shard)
    first, second = np.zeros((len(shard), values.n_dimensions)), np.zeros((len(shard), *values.factors.shape[1:]))
    for nodes in above_persons(shard, values, persons, rules).stacks():
        posterior = nodes.persons.at()
        mean = posterior.mean - residual * nodes.persons.prior_mean
        first += np.einsum("kn,knd->nd", nodes.share, mean)
        second += np.einsum("kn,knde->nde", nodes.share, posterior.covariance + mean[..., None] * mean[..., None, :])
    n_copies = len(values.class_logits) or 1
    first, second, n_codes = (
        shard.in_partition_order(part).reshape(-1, n_copies, *part.shape[1:]).sum(1)
        for part in (first, second, np.diff(shard.code_offsets))
    )
    return Moments.of_mixture(first, second), n_codes > 0


def _of_classes(values: Values, integrand: Integrand, arrays: Arrays) -> np.ndarray:
    shard = Shard(**arrays)
    return Mixing(shard, values, integrand.open(shard)).probabilities


def _of_levels(values: Values, integrand: Integrand, rules: tuple[Adaptive, ...], arrays: Arrays) -> list[Moments]:
    shard = Shard(**arrays)
    nesting = Nesting(shard, values, integrand.open(shard), rules)
    return [
        Moments.of_mixture(np.einsum("su,sur->ur", share, z), np.einsum("su,sur,sut->urt", share, z, z))
        for share, z in zip(nesting.shares, nesting.effects, strict=True)
    ]
