"""Yen's Q3: the correlation of two items' residuals, which local independence puts at zero."""

from functools import partial

import numpy as np
import polars as pl

from eirm_core.arrays import summing
from eirm_core.data.datasets.booklets import booklet_keys, item_keys
from eirm_core.engine import Arrays, Engine, Threads
from eirm_core.errors import DesignError
from eirm_core.results.diagnostics import kernels
from eirm_core.results.diagnostics.pairs import pair_sums
from eirm_core.results.diagnostics.posteriors import Posteriors, ScoreMoments, solution_of
from eirm_core.results.record.record import FitRecord

MAX_CELLS = 3_000


def q3(fit: FitRecord, *, engine: Engine | None = None) -> pl.DataFrame:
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
    cell, n_cells = moments.cell[outcome], len(moments.mean)
    sums = np.zeros((3, n_cells, n_cells))
    for d in range(posterior.shape[1]):
        own = np.flatnonzero(moments.dimension[outcome] == d)
        offsets, score = np.searchsorted(person[own], np.arange(len(shard) + 1)), moments.score[outcome[own]]
        sums += _products(offsets, cell[own], score, np.ascontiguousarray(posterior[:, d]), moments.mean, weights)
    return sums


def _products(
    offsets: np.ndarray,
    cell: np.ndarray,
    score: np.ndarray,
    posterior: np.ndarray,
    mean: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Of (x - E)(x - E)', only E E' needs the whole posterior; persons who took the same items share that sum."""
    expected, expected_square = kernels.posterior_means(offsets, cell, posterior, mean)
    weight, ones, sums = np.repeat(weights, np.diff(offsets)), np.ones(len(cell)), pair_sums(offsets, cell, len(mean))
    keys = booklet_keys(offsets, cell, item_keys(len(mean)))
    _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
    half = sums(weight * score, score / 2 - expected)
    kernels.add_products(offsets, cell, first, summing(pattern, weights=weights) @ posterior, mean, half)
    square = score * (score - 2 * expected) + expected_square
    return np.stack([half + half.T, sums(weight * square, ones), sums(1.0 * (weight > 0), ones)])
