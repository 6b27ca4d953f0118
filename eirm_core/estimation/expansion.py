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
from eirm_core.estimation.integral import Factored, Posterior, ScoreTerms
from eirm_core.kernels import grid as kernels
from eirm_core.model.cells import Cells
from eirm_core.model.shard import Shard, summing

SMALLEST_BATCH, LARGEST_BATCH = 200, 3056  # no power of two, whose rows would compete for the same cache sets

Weighted = list[tuple[slice, np.ndarray]]


@dataclass(frozen=True)
class ScoreTable:
    """Entry e: the score (size,) of parameter column[e] when outcome[e] is given, along dimension[e].

    In exponential families it exceeds that of the cell's lowest outcome by a line in theta, of slope extra_slope[e].
    """

    cells: Cells
    outcome: np.ndarray
    column: np.ndarray
    dimension: np.ndarray
    score: np.ndarray
    extra_slope: np.ndarray | None
    steepest_slope: float


class _Given:
    """The outcomes that a batch gave. Only they take part, so the cost follows the booklet and not the bank.

    counts : (n_outcomes given, at least n_persons), in the rows `row_of`
    """

    def __init__(self, shard: Shard, table: ScoreTable, batch: slice, counts: np.ndarray) -> None:
        self.table, self.counts, self.n_persons = table, counts, batch.stop - batch.start
        self.row_of, offsets = np.full(len(counts), -1), shard.code_offsets[batch.start : batch.stop + 1]
        kernels.tally(offsets, shard.codes, shard.member_offsets, shard.members, self.row_of, counts)
        self.entries = np.flatnonzero(self.row_of[table.outcome] >= 0)
        self.columns = np.flatnonzero(np.bincount(table.column[self.entries]))

    def column_of(self, entries: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.columns, self.table.column[entries])

    def cells_of_all(self) -> np.ndarray:
        """The cells, if every person gave exactly one response to each; and else none."""
        outcomes = np.flatnonzero(self.row_of >= 0)
        cells, cell = np.unique(self.table.cells.of_outcome[outcomes], return_inverse=True)
        by_cell = np.zeros((len(cells), self.n_persons), np.float32)
        kernels.select(
            np.ones((len(cell), self.n_persons), np.float32), self.counts, self.row_of[outcomes], cell, by_cell
        )
        return cells if (by_cell == 1).all() else cells[:0]


@dataclass(frozen=True)
class Expansion:
    """A batch of persons with their polynomials.

    weighted    : for each dimension the occupied nodes, and the posterior times each polynomial (degree + 1, nodes, n)
    recurrences : (d, 2, degree + 1, n)
    """

    batch: slice
    given: _Given
    weighted: Weighted
    recurrences: np.ndarray

    @property
    def persons(self) -> np.ndarray:
        return np.arange(self.batch.start, self.batch.stop)

    def cell_terms(
        self, weighted: Weighted, sd: np.ndarray, with_scores: bool
    ) -> tuple[np.ndarray, np.ndarray, list[Factored]]:
        """The cells' fields of `ScoreTerms`. `sd` is theta's own coefficient on the linear polynomial."""
        table, basis = self.given.table, _basis(len(weighted), len(weighted[0][1]) - 1)
        common = _common_terms(table, self.given, *weighted[0], sd)
        scores = _cell_scores(table, self.given, weighted, basis[:1] if common else basis, with_scores)
        return self.given.columns, scores, common


def expand(
    shard: Shard, table: ScoreTable, grid: np.ndarray, marginals: np.ndarray, degree: int
) -> Iterator[Expansion]:
    longest = min(LARGEST_BATCH if table.cells.n_outcomes < 600 else 496, len(shard))
    counts = np.empty((table.cells.n_outcomes, longest), np.float32)
    for batch in _batches(shard.booklet, longest):
        n = batch.stop - batch.start
        recurrences, weighted = np.empty((len(grid), 2, degree + 1, n)), []
        for marginal, nodes, recurrence in zip(marginals[:, batch], grid, recurrences, strict=True):
            occupied = np.flatnonzero(marginal.sum(0) > 1e-11)
            window = slice(occupied[0], occupied[-1] + 1)
            weighted.append((window, np.empty((degree + 1, len(nodes[window]), n), np.float32)))
            kernels.orthonormal(marginal, window.start, nodes[window], weighted[-1][1], recurrence)
        yield Expansion(batch, _Given(shard, table, batch, counts), weighted, recurrences)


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
    basis = _basis(len(marginals), degree)
    for part in expand(shard, table, prior.nodes, marginals, degree):
        cells = part.cell_terms(part.weighted, part.recurrences[0, 1, 1], with_scores)
        residual = posterior.mean[part.batch] - prior_mean[part.batch]
        population = prior.scores(*residual_terms(basis[basis.sum(1) <= 2], residual, part.recurrences), part.persons)
        root = _root(prior, part.persons, factors, part.recurrences, basis) if len(marginals) > 1 else None
        yield ScoreTerms(part.persons, *cells, *population, root)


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


def _cell_scores(
    table: ScoreTable, given: _Given, weighted: Weighted, basis: np.ndarray, with_scores: bool
) -> np.ndarray:
    scores = np.zeros((len(basis), len(given.columns), given.n_persons), np.float32)
    for d, (window, polynomials) in enumerate(weighted):
        entries = given.entries[table.dimension[given.entries] == d]
        score, row, target = (
            table.score[entries, window],
            given.row_of[table.outcome[entries]],
            given.column_of(entries),
        )
        for term, polynomial in zip(np.flatnonzero(basis.sum(1) == basis[:, d]), polynomials, strict=False):
            if term or with_scores:
                kernels.select(score @ polynomial, given.counts, row, target, scores[term])
    return scores


def _common_terms(
    table: ScoreTable, given: _Given, window: slice, polynomials: np.ndarray, sd: np.ndarray
) -> list[Factored]:
    """Where all persons answered the same cells, their scores differ only by a line in theta. Each term then has
    about as many rows as there are nodes, however many the parameters."""
    if table.extra_slope is None or not len(cells := given.cells_of_all()):
        return []
    lowest = np.flatnonzero(np.bincount(table.cells.first_outcome[cells], minlength=len(given.row_of))[table.outcome])
    shared = summing(given.column_of(lowest), len(given.columns)) @ table.score[lowest, window]
    sloped = given.entries[table.extra_slope[given.entries] != 0]
    rows, row = np.unique(given.row_of[table.outcome[sloped]], return_inverse=True)
    lines = np.zeros((len(given.columns), len(rows)))
    lines[given.column_of(sloped), row] = table.extra_slope[sloped]
    linear = np.concatenate([polynomials[1], given.counts[rows, : given.n_persons] * sd.astype(np.float32)])
    return [(np.hstack([shared, lines]), linear), *((shared, polynomial) for polynomial in polynomials[2:])]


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
