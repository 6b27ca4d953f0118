"""The complete-data score as a function of theta, expanded in each person's own orthonormal polynomials.

The information that the latent values hide is the posterior variance of that score (Louis, 1982). In this basis the
variance is a sum of a few outer products, so BLAS does the work, whatever the families. The scores of the
population are quadratic and so exact; those of the cells are smooth, and a narrow posterior needs few terms.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from eirm_core.estimation.coupling import SplitNormal
from eirm_core.estimation.integral import Posterior, ScoreTerms
from eirm_core.kernels import grid as kernels
from eirm_core.model.shard import Shard

BATCH = 512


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
    n_dimensions, _, size = marginals.shape
    degree = _degree(table, posterior)
    basis = _basis(n_dimensions, degree)
    quadratic = basis[basis.sum(1) <= 2]
    given = np.empty((table.n_outcomes, BATCH), np.float32)
    for start in range(0, len(shard), BATCH):
        persons = shard.order[start : start + BATCH]
        weighted = np.empty((n_dimensions, degree + 1, size, len(persons)), np.float32)
        recurrences = np.empty((n_dimensions, 2, degree + 1, len(persons)))
        for d, nodes in enumerate(prior.nodes):
            kernels.orthonormal(marginals[d], nodes, persons, weighted[d], recurrences[d])
        columns, cell_score = _cell_scores(shard, table, persons, weighted, basis, given)
        residual = posterior.mean[persons] - prior_mean[persons]
        population = prior.scores(*_residual_terms(quadratic, residual, recurrences), persons)
        root = _root(prior, persons, factors, recurrences, basis) if n_dimensions > 1 else None
        yield ScoreTerms(persons, columns, cell_score, *population, root)


def _degree(table: ScoreTable, posterior: Posterior) -> int:
    """Enough for standard errors right to four digits: the terms fall off with the logits that a posterior spans."""
    span = table.steepest_slope * np.sqrt(np.diagonal(posterior.covariance, axis1=1, axis2=2).mean(0).max())
    return int(np.clip(np.ceil(1.8 + 2.4 * span), 3, 10))


def _basis(n_dimensions: int, degree: int) -> np.ndarray:
    """(k, n_dimensions) degrees, the quadratic ones first: 1, each dimension's polynomials, and products of two lines."""
    unit = np.eye(n_dimensions, dtype=int)
    pairs = [unit[d] + unit[e] for d, e in combinations(range(n_dimensions), 2)]
    return np.vstack([0 * unit[0], unit, 2 * unit, *pairs, *(m * unit for m in range(3, degree + 1))])


def _cell_scores(
    shard: Shard, table: ScoreTable, persons: np.ndarray, weighted: np.ndarray, basis: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Only the outcomes that these persons gave take part, so the cost follows the booklet and not the bank."""
    row_of = np.full(table.n_outcomes, -1)
    kernels.tally(shard.code_offsets, shard.codes, shard.member_offsets, shard.members, persons, row_of, given)
    entries = np.flatnonzero(row_of[table.outcome] >= 0)
    columns, column = np.unique(table.column[entries], return_inverse=True)
    scores = np.zeros((len(basis), len(columns), len(persons)), np.float32)
    for d, polynomials in enumerate(weighted):
        own = table.dimension[entries] == d
        score, row, target = table.score[entries[own]], row_of[table.outcome[entries[own]]], column[own]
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
        square[1 + n_dimensions + d, :, d, d] = beta[d, 1] * beta[d, 2]
    for term, (d, e) in enumerate(combinations(range(n_dimensions), 2), 1 + 2 * n_dimensions):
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
