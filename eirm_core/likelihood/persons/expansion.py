"""The complete-data score as a function of theta, expanded in each person's own orthonormal polynomials.

The information that the latent values hide is the posterior variance of that score (Louis, 1982). In this basis the
variance is a sum of a few outer products, so BLAS does the work, whatever the families. The scores of the
population are quadratic and so exact; those of the cells are smooth, and a narrow posterior needs few terms.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from eirm_core.likelihood.information import polynomials as kernels
from eirm_core.likelihood.information.projection import Projection, ScoreTable, Weighted
from eirm_core.likelihood.information.terms import Dense
from eirm_core.likelihood.persons.coupling import SplitNormal
from eirm_core.likelihood.persons.integral import Posterior, ScoreTerms
from eirm_core.model.shards.shard import Shard

SMALLEST_BATCH, LARGEST_BATCH = 200, 3056  # no power of two, whose rows would compete for the same cache sets


@dataclass(frozen=True)
class Expansion:
    """A batch of persons with their polynomials. `recurrences` are (d, 2, degree + 1, n)."""

    batch: slice
    weighted: Weighted
    recurrences: np.ndarray

    @property
    def persons(self) -> np.ndarray:
        return np.arange(self.batch.start, self.batch.stop)


def expand(
    shard: Shard, table: ScoreTable, grid: np.ndarray, marginals: np.ndarray, degree: int
) -> Iterator[Expansion]:
    longest = LARGEST_BATCH if table.cells.n_outcomes < 600 else 1008
    for batch in _batches(shard.booklet, longest):
        n = batch.stop - batch.start
        recurrences, weighted = np.empty((len(grid), 2, degree + 1, n)), []
        for marginal, nodes, recurrence in zip(marginals[:, batch], grid, recurrences, strict=True):
            occupied = np.flatnonzero(np.ones(n) @ marginal > 1e-10)
            window = slice(occupied[0], occupied[-1] + 1)
            weighted.append((window, np.empty((degree + 1, len(nodes[window]), n), np.float32)))
            kernels.orthonormal(marginal, window.start, nodes[window], weighted[-1][1], recurrence)
        yield Expansion(batch, weighted, recurrences)


def score_terms(
    shard: Shard,
    table: ScoreTable,
    prior: SplitNormal,
    posterior: Posterior,
    prior_mean: np.ndarray,
    factors: np.ndarray,
    marginals: np.ndarray,
    with_scores: bool,
) -> Iterator[ScoreTerms]:
    degree = degree_for(table, np.diagonal(posterior.covariance, axis1=1, axis2=2))
    basis, projection = _basis(len(marginals), degree), Projection(shard, table, with_scores)
    for part in expand(shard, table, prior.nodes, marginals, degree):
        residual = posterior.mean[part.batch] - prior_mean[part.batch]
        population = prior.scores(*residual_terms(basis[basis.sum(1) <= 2], residual, part.recurrences), part.persons)
        if len(marginals) == 1:
            theta = np.stack([part.recurrences[0, 0, 0], part.recurrences[0, 1, 1]])
            yield ScoreTerms(
                part.persons, projection.of_one_dimension(part.batch, *part.weighted[0], theta), *population
            )
            continue
        cells = projection.dense(part.batch, part.weighted, basis)
        mixing = _root(prior, part.persons, factors, part.recurrences, basis).mT
        rows = mixing.astype(np.float32) @ np.ascontiguousarray(cells.rows.transpose(2, 0, 1))
        mean_score, factor_score = (np.einsum("nij,jn...->in...", mixing[:, : len(s), : len(s)], s) for s in population)
        yield ScoreTerms(part.persons, Dense(cells.columns, rows.transpose(1, 2, 0)), mean_score, factor_score)


def _batches(booklet: np.ndarray, longest: int) -> Iterator[slice]:
    """A batch ends with its booklet, unless that leaves it too small to repay the calls."""
    start, ends = 0, np.append(np.flatnonzero(np.diff(booklet)) + 1, len(booklet))
    while start < len(booklet):
        end = ends[min(int(np.searchsorted(ends, start + SMALLEST_BATCH)), len(ends) - 1)]
        size = math.ceil((end - start) / math.ceil((end - start) / longest))
        yield slice(start, start := start + size)


def degree_for(table: ScoreTable, variances: np.ndarray) -> int:
    """The terms fall off with the logits that a posterior spans. For few persons, further ones cost nothing."""
    span = table.steepest_slope * np.sqrt(variances.mean(0).max())
    return int(np.clip(np.ceil(1 + 2.4 * span) + (len(variances) < 2000), 3, 10))


def _basis(n_dimensions: int, degree: int) -> np.ndarray:
    """(k, n_dimensions) degrees: 1, the lines, their products in pairs, then each dimension's higher polynomials."""
    unit = np.eye(n_dimensions, dtype=int)
    pairs = [unit[d] + unit[e] for d, e in combinations(range(n_dimensions), 2)]
    return np.vstack([0 * unit[0], unit, *pairs, *(m * unit for m in range(2, degree + 1))])


def residual_terms(
    basis: np.ndarray, residual: np.ndarray, recurrences: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients of 1, of e = theta - prior mean, and of e e', on the quadratic part of the basis."""
    n, n_dimensions = residual.shape
    alpha, beta = recurrences[:, 0], recurrences[:, 1]
    constant, linear = np.zeros((len(basis), 1, 1, 1)), np.zeros((len(basis), n, n_dimensions))
    constant[0] = 1
    for d in range(n_dimensions):
        linear[1 + d, :, d] = beta[d, 1]
    square = linear[..., None] * residual[:, None] + residual[:, :, None] * linear[:, :, None]
    square[0], linear[0] = residual[:, :, None] * residual[:, None], residual
    for d in range(n_dimensions):
        square[0, :, d, d] += beta[d, 1] ** 2
        square[1 + d, :, d, d] += beta[d, 1] * (alpha[d, 1] - alpha[d, 0])
        square[d - n_dimensions, :, d, d] = beta[d, 1] * beta[d, 2]
    for term, (d, e) in enumerate(combinations(range(n_dimensions), 2), 1 + n_dimensions):
        square[term, :, d, e] = square[term, :, e, d] = beta[d, 1] * beta[e, 1]
    return constant, linear, square


def _root(
    prior: SplitNormal, persons: np.ndarray, factors: np.ndarray, recurrences: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Polynomials of different dimensions are correlated. This factor of their Gram matrix makes them orthonormal."""
    n_terms = recurrences.shape[2]
    functions = []
    for nodes, factor, (alpha, beta) in zip(prior.nodes, factors, recurrences[..., None], strict=True):
        polynomials = [np.zeros((len(persons), len(nodes))), np.ones((len(persons), len(nodes)))]
        for m in range(n_terms - 1):
            polynomials.append(((nodes - alpha[m]) * polynomials[-1] - beta[m] * polynomials[-2]) / beta[m + 1])
        plain = np.stack(polynomials[1:], 1) * factor[persons, None]
        functions.append(np.concatenate([plain, plain[:, 1:] * polynomials[2][:, None]], 1))
    moments = prior.moments(persons, functions)
    lower, higher = np.minimum(basis[:, None], basis), np.maximum(basis[:, None], basis)
    function = np.where(lower == 1, higher + n_terms - 1, higher)
    gram = (
        moments[:, np.ravel_multi_index(tuple(function.T), [2 * n_terms - 1] * len(functions))] / moments[:, :1, None]
    )
    gram = np.where((lower > 1).any(-1), np.eye(len(basis)), gram)  # both belong to one dimension
    return np.linalg.cholesky(gram + 1e-9 * np.eye(len(basis)))
