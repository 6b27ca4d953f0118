"""Yen's Q3: the correlation of two items' residuals, which local independence puts at zero."""

from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.diagnostics.posteriors import Posteriors, ScoreMoments, solution_of
from eirm_core.engine import Arrays, Engine, Threads
from eirm_core.errors import DesignError
from eirm_core.model.shard import summing
from eirm_core.results.fit import Fit

MAX_CELLS = 3_000
CHUNK = 2_000  # persons whose residuals are held as one dense matrix


def q3(fit: Fit, *, engine: Engine | None = None) -> pl.DataFrame:
    """item, other, n and q3 for the pairs of one dimension that someone took together, the largest first. One pass.

    Products of residuals are averaged over each person's posterior. That avoids the negative bias of residuals
    from a point estimate, so the values need no centring.
    """
    solution = solution_of(fit)
    model, posteriors = solution.model, Posteriors.of(solution)
    if len(model.cells) > MAX_CELLS:
        raise DesignError(f"Q3 is limited to {MAX_CELLS:,} items or cells, and the model has {len(model.cells):,}.")
    task = partial(_sum, posteriors, ScoreMoments(posteriors.tables))
    by_item = summing(model.design.on_items.item)
    sums = (engine or Threads()).total(task, model.sources)
    products, squares, n = (by_item @ (by_item @ part.T).T for part in sums)
    first, second = np.nonzero(np.triu(n, 1))
    names = model.design.reader.items["item"].cast(pl.String)
    correlation = products[first, second] / np.sqrt(squares[first, second] * squares[second, first])
    pairs = {"item": names.gather(first), "other": names.gather(second), "n": n[first, second].round().astype(np.int64)}
    return pl.DataFrame(pairs | {"q3": correlation}).sort(pl.col("q3").abs(), descending=True, maintain_order=True)


def _sum(posteriors: Posteriors, moments: ScoreMoments, arrays: Arrays) -> np.ndarray:
    """(3, n_cells, n_cells) over those who took both: the residuals' products, the first one's square, the persons."""
    shard, weights, posterior = posteriors.open(arrays)
    person, outcome = shard.unpacked()
    shape, places = (len(shard), len(moments.mean)), (person, moments.cell[outcome])
    taken, scores = (sparse.csr_array((v, places), shape) for v in (np.ones(len(person)), 1.0 * moments.score[outcome]))
    if taken.max() > 1:
        raise DesignError("Q3 needs at most one response of a person to each item, and these data have repeats.")
    sums = np.zeros((3, shape[1], shape[1]))
    for start in range(0, len(shard), CHUNK):
        rows = slice(start, start + CHUNK)
        given, score = taken[rows].toarray(), scores[rows].toarray()
        for d in range(posterior.shape[1]):
            cells = np.flatnonzero(given.any(0) & (posteriors.tables.dimension == d))
            if len(cells):
                part = _products(
                    given[:, cells], score[:, cells], posterior[rows, d], moments.mean[cells], weights[rows]
                )
                sums[:, cells[:, None], cells] += part
    return sums


def _products(
    given: np.ndarray, score: np.ndarray, posterior: np.ndarray, mean: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Of (x - E)(x - E)', only E E' needs the whole posterior; persons who took the same items share that sum."""
    expected, column = given * (posterior @ mean.T), weights[:, None]
    mixed = (score * column).T @ (score / 2 - expected)
    _, first, pattern = np.unique(given @ np.random.default_rng(0).integers(1 << 40, size=len(mean)), True, True)
    roots, patterns = np.sqrt(summing(pattern) @ (posterior * column)), given[first]
    shared = sum((rows := patterns * root[:, None] * at).T @ rows for root, at in zip(roots.T, mean.T, strict=True))
    square = score * (score - 2 * expected) + given * (posterior @ mean.T**2)
    return np.stack([mixed + mixed.T + shared, (square * column).T @ given, (given * (column > 0)).T @ given])
