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

from eirm_core.estimation.coupling import SplitNormal
from eirm_core.estimation.integral import Posterior, ScoreTerms
from eirm_core.kernels import grid as kernels
from eirm_core.model.shard import Shard

BATCH = 752  # not a power of two, whose rows would compete for the same cache sets


@dataclass(frozen=True)
class ScoreTable:
    """Entry e: the score (size,) of parameter column[e] when outcome[e] is given, along dimension[e]."""

    outcome: np.ndarray
    column: np.ndarray
    dimension: np.ndarray
    score: np.ndarray
    n_outcomes: int
    steepest_slope: float


def score_terms(
    shard: Shard,
    table: ScoreTable,
    prior: SplitNormal,
    posterior: Posterior,
    prior_mean: np.ndarray,
    factors: np.ndarray,
    marginals: np.ndarray,
) -> Iterator[ScoreTerms]:
    n_dimensions = len(marginals)
    degree = _degree(table, posterior)
    basis = _basis(n_dimensions, degree)
    quadratic = basis[basis.sum(1) <= 2]
    given = np.empty((table.n_outcomes, BATCH), np.float32)
    for batch in _batches(shard.booklet):
        persons = np.arange(batch.start, batch.stop)
        recurrences, weighted = np.empty((n_dimensions, 2, degree + 1, len(persons))), []
        for marginal, nodes, recurrence in zip(marginals[:, batch], prior.nodes, recurrences, strict=True):
            occupied = np.flatnonzero(marginal.sum(0) > 1e-11)
            window = slice(occupied[0], occupied[-1] + 1)
            weighted.append((window, np.empty((degree + 1, len(nodes[window]), len(persons)), np.float32)))
            kernels.orthonormal(marginal, window.start, nodes[window], weighted[-1][1], recurrence)
        columns, cell_score = _cell_scores(shard, table, batch, weighted, basis, given)
        residual = posterior.mean[batch] - prior_mean[batch]
        constant, linear, square = _residual_terms(quadratic, residual, recurrences)
        population = prior.scores(constant, linear, square, persons)
        root = _root(prior, persons, factors, recurrences, basis) if n_dimensions > 1 else None
        yield ScoreTerms(persons, columns, cell_score, *population, root)


def _batches(booklet: np.ndarray) -> Iterator[slice]:
    """A batch ends with its booklet, unless that leaves it too small to repay the calls."""
    start, ends = 0, np.append(np.flatnonzero(np.diff(booklet)) + 1, len(booklet))
    while start < len(booklet):
        end = ends[min(int(np.searchsorted(ends, start + BATCH // 4)), len(ends) - 1)]
        size = math.ceil((end - start) / math.ceil((end - start) / BATCH))
        yield slice(start, start := start + size)


def _degree(table: ScoreTable, posterior: Posterior) -> int:
    """The terms fall off with the logits that a posterior spans. For few persons, further ones cost nothing."""
    span = table.steepest_slope * np.sqrt(np.diagonal(posterior.covariance, axis1=1, axis2=2).mean(0).max())
    return int(np.clip(np.ceil(1 + 2.4 * span) + (len(posterior.mean) < 2000), 3, 10))


def _basis(n_dimensions: int, degree: int) -> np.ndarray:
    """(k, n_dimensions) degrees: 1, the lines, their products in pairs, then each dimension's higher polynomials."""
    unit = np.eye(n_dimensions, dtype=int)
    pairs = [unit[d] + unit[e] for d, e in combinations(range(n_dimensions), 2)]
    return np.vstack([0 * unit[0], unit, *pairs, *(m * unit for m in range(2, degree + 1))])


def _cell_scores(
    shard: Shard,
    table: ScoreTable,
    batch: slice,
    weighted: list[tuple[slice, np.ndarray]],
    basis: np.ndarray,
    given: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Only the outcomes that these persons gave take part, so the cost follows the booklet and not the bank."""
    row_of = np.full(table.n_outcomes, -1)
    offsets = shard.code_offsets[batch.start : batch.stop + 1]
    kernels.tally(offsets, shard.codes, shard.member_offsets, shard.members, row_of, given)
    entries = np.flatnonzero(row_of[table.outcome] >= 0)
    columns, column = np.unique(table.column[entries], return_inverse=True)
    scores = np.zeros((len(basis), len(columns), len(offsets) - 1), np.float32)
    for d, (window, polynomials) in enumerate(weighted):
        own = table.dimension[entries] == d
        score, row, target = table.score[entries[own], window], row_of[table.outcome[entries[own]]], column[own]
        for term, polynomial in zip(np.flatnonzero(basis.sum(1) == basis[:, d]), polynomials, strict=True):
            kernels.select(score @ polynomial, given, row, target, scores[term])
    return columns, scores


def _residual_terms(basis: np.ndarray, residual: np.ndarray, recurrences: np.ndarray) -> tuple[np.ndarray, ...]:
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
