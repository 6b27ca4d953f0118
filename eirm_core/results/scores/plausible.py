"""Plausible values: for each, draw the population model, then the schools' effects, then each person's abilities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import polars as pl
from scipy.special import ndtri

from eirm_core import keyed_random
from eirm_core.engine import Engine, serial_blas
from eirm_core.errors import DesignError
from eirm_core.likelihood.levels.nesting import Nesting, fixed_means
from eirm_core.likelihood.persons.batch import batches
from eirm_core.likelihood.persons.grid import GridTables
from eirm_core.likelihood.persons.integral import Integrand, Persons
from eirm_core.likelihood.persons.nodes import place_nodes
from eirm_core.likelihood.persons.rules import Adaptive
from eirm_core.likelihood.solution import Solution
from eirm_core.model.items.cells import Cells
from eirm_core.model.parameters.covariance import NONE, Covariance
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard
from eirm_core.model.shards.sources import ShardSource
from eirm_core.results.scores import kernels
from eirm_core.results.scores.point_estimates import column_name

MOST_VALUES = 1000
TAILS = 4  # half the degrees of freedom of the proposals


@dataclass(frozen=True)
class ValueSampler:
    """Made on the driver and sent to every partition. `drawn` has the parameters for each plausible value."""

    id: str
    seed: int
    cells: Cells
    values: Values
    drawn: list[Values]
    integrand: Integrand
    levels: tuple[Adaptive, ...]

    @classmethod
    def of(cls, solution: Solution, n: int, seed: int, name: str = "") -> "ValueSampler":
        """name: keeps the draws of one population's parameters apart from another's."""
        require_count(n)
        if not solution.model.of_persons:
            raise DesignError("The model has no effect that varies over persons, so there is nothing to draw.")
        if solution.model.design.spec.classes:
            raise DesignError("A mixture has no plausible values. Use its EAP scores and class probabilities.")
        values, integrand, levels = solution.integration()
        with serial_blas():
            drawn = _drawn_parameters(solution, n, keyed_random.keys(seed, "regression", [name]))
        return cls(solution.dataset.id, seed, solution.model.cells, values, drawn, integrand, levels)

    def __call__(self, source: ShardSource) -> np.ndarray:
        """(n_persons, n_dimensions, n_values), in the partition's order."""
        shard = Shard(**source.build())
        keys = keyed_random.keys(self.seed, "plausible", source.partition.persons([self.id]).to_series().to_list())[
            shard.row
        ]
        on_grid = isinstance(self.integrand, GridTables) and self.values.n_dimensions == 1
        draw = self._by_inversion(shard, keys) if on_grid else self._by_metropolis(shard, keys)
        persons, theta = self.integrand.open(shard) if self.levels else None, []
        for number, values in enumerate(self.drawn):
            schools = self._school_effects(shard, persons, keys, number) if persons else 0.0
            theta.append(draw(fixed_means(shard, values) + schools, number))
        return shard.in_partition_order(np.stack(theta, axis=-1))

    def _school_effects(self, shard: Shard, persons: Persons, keys: np.ndarray, number: int) -> np.ndarray:
        """(n_persons, d): normal, with the exact mean and covariance of the posterior under the drawn regression.

        The responses pin down a school's mean, so its effect falls by nearly as much as a drawn intercept rises.
        A class's draw is conditional on its school's.
        """
        nesting = Nesting(shard, self.drawn[number], persons, self.levels)
        share, lowest = nesting.shares[-1], nesting.levels[-1].of_person
        member = np.unique(lowest, return_index=True)[1]
        paths, unit_keys = [], []
        for level, effects in zip(nesting.levels, nesting.effects, strict=True):
            paths.append(np.repeat(effects, len(share) // len(effects), 0)[:, level.of_person[member]])
            own = keyed_random.keys(self.seed, "level", [str(len(paths))]).repeat(effects.shape[1])
            np.bitwise_xor.at(own, level.of_person, keys)
            unit_keys.append(own[level.of_person[member]])
        z = np.concatenate(paths, axis=2)
        mean = np.einsum("su,sur->ur", share, z)
        root = np.linalg.cholesky(np.einsum("su,sur,sut->urt", share, z - mean, z - mean) + 1e-12 * np.eye(z.shape[2]))
        sizes = [rule.n_dimensions for rule in self.levels]
        noise = ndtri(np.hstack([_uniforms(own, number, n) for own, n in zip(unit_keys, sizes, strict=True)]))
        by_level = np.split((mean + (root @ noise[..., None])[..., 0])[lowest], np.cumsum(sizes)[:-1], axis=1)
        products = [level.design[:, :, None] * z[:, None] for level, z in zip(nesting.levels, by_level, strict=True)]
        return np.hstack([part.reshape(len(shard), -1) for part in products]) @ nesting.effect_weights

    def _by_inversion(self, shard: Shard, keys: np.ndarray) -> Callable[[np.ndarray, int], np.ndarray]:
        assert isinstance(self.integrand, GridTables)
        log_likelihood, nodes = shard.gather(self.integrand.log_probability[:, 0]), self.integrand.nodes[0]

        def draw(prior_mean: np.ndarray, number: int) -> np.ndarray:
            theta, precision = np.empty(len(shard)), 1 / self.drawn[number].covariances[shard.stratum, 0, 0]
            kernels.quantile(
                log_likelihood, nodes, prior_mean.ravel(), precision, _uniforms(keys, number, 1).ravel(), theta
            )
            return theta[:, None]

        return draw

    def _by_metropolis(self, shard: Shard, keys: np.ndarray) -> Callable[[np.ndarray, int], np.ndarray]:
        """Independent proposals from a t at the mode. Most are accepted, so a short chain forgets its start."""
        d = self.values.n_dimensions
        n_steps = 10 + 2 * d
        groups = batches(shard, self.cells, self.values, n_steps)

        def draw(prior_mean: np.ndarray, number: int) -> np.ndarray:
            theta, factors = np.empty_like(prior_mean), self.drawn[number].factors
            for batch in groups:
                rows = batch.persons
                placed = place_nodes(batch, Adaptive(d, 1), prior_mean[rows], factors[shard.stratum[rows]])
                random = _uniforms(keys[rows], number, (d + TAILS + 1) * n_steps).reshape(len(rows), -1, n_steps)
                points = _student(random[:, :-1])
                z = placed.mode[..., None] + np.linalg.solve(np.linalg.cholesky(placed.precision).mT, points)
                log_proposal = -(TAILS + d / 2) * np.log1p((points**2).sum(1) / (2 * TAILS))
                log_weight = placed.standard.evaluate(z)[0] - log_proposal
                chosen = np.take_along_axis(z, _last_accepted(log_weight, random[:, -1])[:, None, None], 2)
                theta[rows] = prior_mean[rows] + (placed.affine[:, 1:, 1:] @ chosen)[..., 0]
            return theta

        return draw


def plausible_values(solution: Solution, n: int, seed: int, engine: Engine) -> np.ndarray:
    """(n_persons, n_dimensions, n) in the dataset's order."""
    return np.concatenate(list(engine.map(ValueSampler.of(solution, n, seed), solution.model.sources)))


def value_names(n: int, domains: list[str]) -> dict[str, list[str]]:
    return {domain: [column_name(f"pv{number + 1}", domain, domains) for number in range(n)] for domain in domains}


def value_columns(theta: np.ndarray, domains: list[str]) -> pl.DataFrame:
    names = [name for own in value_names(theta.shape[2], domains).values() for name in own]
    return pl.DataFrame(theta.reshape(len(theta), -1), names, orient="row", nan_to_null=True)


def require_count(n: int) -> None:
    if not isinstance(n, Integral) or not 1 <= n <= MOST_VALUES:
        raise DesignError(f"The number of plausible values cannot be {n!r}. Ask for 1 to {MOST_VALUES:,}.")


def _drawn_parameters(solution: Solution, n: int, key: np.ndarray) -> list[Values]:
    """The population's parameters vary as their estimates do. The items stay fixed, since they define the scale."""
    model, values = solution.model, solution.values
    own = np.unique(model.parameters.jacobian(solution.x)[values.coefficients.size :].indices)
    sizes, axes = np.linalg.eigh(np.nan_to_num(solution.covariance[np.ix_(own, own)]))
    root, centre, drawn = (axes * np.sqrt(np.maximum(sizes, 0))) @ axes.T, model.design.persons.centre, []
    for number in range(n):
        x = solution.x.copy()
        x[own] += root @ ndtri(_uniforms(key, number, len(own))[0])
        for block in (*(block for _, block in model.of_persons), *model.of_levels):
            _vary_as_covariance(block, solution.x, x)
        new = model.parameters.values(x)
        # Where the items carry the intercept, a slope must turn about its predictor's middle, not about zero.
        pivot = 0 if model.anchors else centre @ (new.regression - values.regression)[: len(centre)]
        drawn.append(replace(new, means=new.means - pivot, coefficients=values.coefficients[:0]))
    return drawn


def _vary_as_covariance(block: Covariance, estimate: np.ndarray, drawn: np.ndarray) -> None:
    """Rewrites `drawn` so that the covariance F F' moves by F dF' + dF F', and stays positive.

    Near a variance of zero the factor's own error is huge, and its square would inflate every value.
    """
    if block.unit.any():
        return
    factor, free = block.factor(estimate), block.index != NONE
    change = (block.factor(drawn) - factor) @ factor.T
    sizes, axes = np.linalg.eigh(factor @ factor.T + change + change.T)
    drawn[block.index[free]] = np.linalg.cholesky(axes * (np.abs(sizes) + 1e-10) @ axes.T)[free]


def _uniforms(keys: np.ndarray, number: int, n: int) -> np.ndarray:
    """(n_keys, n) for one plausible value."""
    return keyed_random.uniform(keys[:, None], number * n + np.arange(n))


def _student(random: np.ndarray) -> np.ndarray:
    """(n, d, k) from uniforms (n, d + TAILS, k)."""
    return ndtri(random[:, TAILS:]) / np.sqrt(-np.log(random[:, :TAILS]).mean(1, keepdims=True))


def _last_accepted(log_weight: np.ndarray, random: np.ndarray) -> np.ndarray:
    state, current, hurdle = np.zeros(len(random), int), log_weight[:, 0], log_weight - np.log(random)
    for step in range(1, random.shape[1]):
        accepted = hurdle[:, step] > current
        state, current = np.where(accepted, step, state), np.where(accepted, log_weight[:, step], current)
    return state
