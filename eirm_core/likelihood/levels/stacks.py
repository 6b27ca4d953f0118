"""Persons under several prior means each, one for each node of the schools above them.

Moving a normal prior by s multiplies the posterior by exp(s theta / variance). On a grid of one dimension, a single
posterior therefore gives those of a whole stack of nodes. Other rules take the nodes one at a time.
"""

from collections.abc import Iterator
from dataclasses import fields
from typing import Protocol

import numpy as np

from eirm_core.likelihood.information import polynomials
from eirm_core.likelihood.information.projection import Projection
from eirm_core.likelihood.persons import expansion
from eirm_core.likelihood.persons.grid import GridPersons
from eirm_core.likelihood.persons.integral import Persons, Posterior, ScoreTerms
from eirm_core.model.shards import kernels

LONGEST_STACK = 1 << 20  # nodes times persons
TAIL = 8.0  # standard deviations of the prior
LARGEST_LOG = 280.0


class Stack(Protocol):
    """All arrays have the nodes first."""

    prior_mean: np.ndarray

    def log_likelihood(self) -> np.ndarray: ...

    def at(self, weights: np.ndarray | None = None) -> Posterior: ...

    def score_terms(self, share: np.ndarray, regressors: np.ndarray, with_scores: bool) -> Iterator[ScoreTerms]:
        """The variance in them is that within the nodes, averaged with the weights `share`."""


def stack_size(persons: Persons, reach: np.ndarray) -> int:
    """How many nodes go together, if a person's prior means lie up to `reach` (n, d) apart."""
    if not isinstance(persons, GridPersons) or reach.shape[1] > 1:
        return 1
    scale = np.sqrt(persons.prior.own_precision)
    shift = reach[:, 0] * scale
    largest = np.maximum((TAIL + shift) ** 2 / 2, shift * scale * np.ptp(persons.tables.nodes))
    return max(LONGEST_STACK // len(reach), 1) if largest.max() < LARGEST_LOG else 1


def stacked(persons: Persons, prior_mean: np.ndarray) -> Stack:
    if len(prior_mean) > 1 and isinstance(persons, GridPersons):
        return Tilted(persons, prior_mean)
    return Single(persons, prior_mean)


class Single:
    def __init__(self, persons: Persons, prior_mean: np.ndarray) -> None:
        self.persons, self.prior_mean, self._only = persons, prior_mean, prior_mean[0]

    def log_likelihood(self) -> np.ndarray:
        return self.persons.log_likelihood(self._only)[None]

    def at(self, weights: np.ndarray | None = None) -> Posterior:
        posterior = self.persons.at(self._only, None if weights is None else weights[0])
        return Posterior(*(getattr(posterior, field.name)[None] for field in fields(Posterior)))

    def score_terms(self, share: np.ndarray, regressors: np.ndarray, with_scores: bool) -> Iterator[ScoreTerms]:
        return self.persons.score_terms(self._only, with_scores)


class Tilted:
    def __init__(self, persons: GridPersons, prior_mean: np.ndarray) -> None:
        self.persons, self.prior_mean, self.nodes = persons, prior_mean, persons.tables.nodes[0]
        precision, self.centre = persons.prior.own_precision, prior_mean.mean(0)
        self.shift = (prior_mean - self.centre)[..., 0]
        slope = self.shift * precision
        floor = -((TAIL + np.sqrt((slope * self.shift).max())) ** 2) / 2
        (self.density,), log_scale, moments = persons.factors(self.centre, floor=floor)
        self.ratio = np.exp(slope * persons.tables.grid.spacing[0])
        self._mean = moments[0, 0]
        (self.mass,), origin = self._power_sums(1)
        self._log_likelihood = log_scale + np.log(self.mass) + slope * (origin - self.centre[:, 0] - self.shift / 2)

    def log_likelihood(self) -> np.ndarray:
        return self._log_likelihood

    def at(self, weights: np.ndarray | None = None) -> Posterior:
        if weights is not None:
            self.persons.expect(self._mixed(weights))
        first, second = self._power_sums(3)[0][1:] / self.mass
        mean, variance = (self._mean + first)[..., None], (second - first**2)[..., None, None]
        return self.persons.prior.posterior(self._log_likelihood, mean - self.prior_mean, mean, variance)

    def score_terms(self, share: np.ndarray, regressors: np.ndarray, with_scores: bool) -> Iterator[ScoreTerms]:
        """The polynomials are those of the mixture over the nodes. They are recombined to be orthonormal within one."""
        share = (share + 1e-200) / (share + 1e-200).sum(0)
        (mixture,), shard, table = self._mixed(share), self.persons.shard, self.persons.tables.scores
        assert table is not None
        degree = expansion.degree_for(table, (mixture @ self.nodes**2 - (mixture @ self.nodes) ** 2)[:, None])
        projection = Projection(shard, table, with_scores)
        for part in expansion.expand(shard, table, self.nodes[None], mixture[None], degree + 1):
            batch, (window, weighted), recurrence = part.batch, part.weighted[0], part.recurrences[0]
            multipliers = np.concatenate([self.shift[None, :, batch], regressors[:, :, batch]])
            means = self._polynomial_means(part, mixture)
            root, by_node = _within_nodes(means, recurrence, share[:, batch], multipliers)
            weighted[1:-1] = np.einsum("jin,jqn->iqn", root[:degree, :degree].astype(np.float32), weighted[1:-1])
            theta = np.stack([recurrence[0, 0], recurrence[1, 1] * root[0, 0]])
            cells = projection.of_one_dimension(batch, window, weighted[:-1], theta)
            yield ScoreTerms(part.persons, cells, *self._population_terms(part, root, degree), by_node)

    def _polynomial_means(self, part: expansion.Expansion, mixture: np.ndarray) -> np.ndarray:
        """(n_polynomials, k, n), over just those points of the grid on which the polynomials are orthonormal."""
        batch, (window, _), (alpha, beta) = part.batch, part.weighted[0], part.recurrences[0]
        density, ratio = np.zeros_like(self.density[batch]), self.ratio[:, batch].copy()
        density[:, window] = self.density[batch, window] * (mixture[batch, window] > polynomials.NEGLIGIBLE)
        sums = np.empty((len(alpha), *ratio.shape))
        polynomials.tilted_sums(density, self.nodes, ratio, np.stack([alpha, beta**2]), sums)
        return sums / sums[0] / np.maximum(np.cumprod(beta, 0), 1e-30)[:, None]

    def _population_terms(
        self, part: expansion.Expansion, root: np.ndarray, degree: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With e = theta - centre - shift, these scores are linear in e, e ** 2 and the regressors times e."""
        prior, (alpha, beta) = self.persons.prior, part.recurrences[0, ..., None]
        _, _, square = expansion.residual_terms(
            np.arange(3)[:, None], alpha[0] - self.centre[part.batch], part.recurrences
        )
        terms = np.pad(root, ((0, 0), (1, 0), (0, 0)))[..., None]  # the constant takes no part in a variance
        square = terms[0] * square[1, :, 0] + terms[1] * square[2, :, 0] - 2 * beta[1] * terms[degree]
        mean_score, factor_score = prior.scores(0.0, terms[0] * beta[1], square[..., None], part.persons)
        return mean_score, factor_score, terms[degree + 1 :] * beta[1] * prior.own_precision[part.batch, None]

    def _power_sums(self, n_powers: int) -> tuple[np.ndarray, np.ndarray]:
        recurrence, sums = np.zeros((2, n_powers, len(self._mean))), np.empty((n_powers, *self.ratio.shape))
        recurrence[0] = self._mean
        return sums, polynomials.tilted_sums(self.density, self.nodes, self.ratio, recurrence, sums)

    def _mixed(self, weights: np.ndarray) -> np.ndarray:
        marginals = kernels.aligned(1, *self.density.shape)
        polynomials.tilted_mixture(self.density, self.ratio, weights / self.mass, marginals[0])
        return marginals


def _within_nodes(
    means: np.ndarray, recurrence: np.ndarray, share: np.ndarray, multipliers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of the polynomials but the first and the last, and then of each multiplier (k, n) times the linear one:

    the Cholesky factor (b, b, n) of their covariance within a node, and the polynomials' means (degree + 1, k, n)
    after that factor has recombined them.
    """
    alpha, beta = recurrence[:, :, None]
    own, degree = means[1:-1], len(means) - 2
    products = (beta[2:] * means[2:] + (alpha[1:-1] - alpha[0]) * own + beta[1:-1] * means[:-2]) / beta[1]
    with_line = products - own[0] * own
    size = degree + len(multipliers)
    gram = np.zeros((size + len(share), size, share.shape[1]))
    gram[:degree, :degree] = np.eye(degree)[..., None] - np.einsum("ikn,jkn->ijn", own * share, own)
    gram[degree:size] = np.einsum(
        "ikn,jkn->ijn", multipliers * share, np.concatenate([with_line, multipliers * with_line[0]])
    )
    gram[size:, :degree] = own.swapaxes(0, 1)  # rows below the square come out solved by the factor
    for column in range(size):
        rest = gram[column:, column] - np.einsum("ijn,jn->in", gram[column:, :column], gram[column, :column])
        is_new = rest[0] > 1e-9 * np.abs(gram[column, column]) + 1e-200
        gram[:column, column], gram[column:, column] = 0, rest * is_new / np.sqrt(np.where(is_new, rest[0], 1))
    return gram[:size], np.concatenate([means[:1], gram[size:, :degree].swapaxes(0, 1)])
