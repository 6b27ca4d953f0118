"""Item fit from the expected counts on the grid: infit and outfit, and RMSD and MD in each group."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from eirm_core.arrays import entries_of, summing
from eirm_core.engine import Arrays, Engine, Threads
from eirm_core.results.diagnostics.limits import MEAN_SQUARE_RANGE, RMSD_CUT
from eirm_core.results.diagnostics.posteriors import Posteriors, ScoreMoments, mean_squares, solution_of
from eirm_core.results.record.record import FitRecord


@dataclass(frozen=True)
class ItemFit:
    """
    items    : item, n, infit, infit_t, outfit, outfit_t, rmsd, md, misfit; over all persons
    by_group : the same for each group of the fit and each item; an item that a group never saw has n = 0 and nulls
    """

    items: pl.DataFrame
    by_group: pl.DataFrame


def item_fit(
    fit: FitRecord,
    *,
    mean_square_range: tuple[float, float] = MEAN_SQUARE_RANGE,
    rmsd_cut: float = RMSD_CUT,
    engine: Engine | None = None,
) -> ItemFit:
    """Residuals are averaged over each person's posterior, with the fit's weights. One pass.

    `md` is positive where the item is easier than the model says. `misfit` marks an infit or outfit outside
    `mean_square_range`, or an RMSD above `rmsd_cut`.
    """
    solution = solution_of(fit)
    model, posteriors = solution.model, Posteriors.of(solution)
    labels = [label or "all" for label in model.design.persons.strata.labels]
    sums = (engine or Threads()).total(partial(_count, posteriors, len(labels)), model.sources)
    moments, names = ScoreMoments(posteriors.tables), model.design.reader.items["item"].cast(pl.String)
    statistics = partial(_statistics, moments, model.design.on_items.item, names)
    outside = [~pl.col(name).is_between(*mean_square_range) for name in ("infit", "outfit")]
    misfit = pl.any_horizontal(*outside, pl.col("rmsd") > rmsd_cut).alias("misfit")
    groups = [statistics(own).select(pl.lit(g).alias("group"), pl.all()) for g, own in zip(labels, sums, strict=True)]
    return ItemFit(statistics(sums.sum(0)).with_columns(misfit), pl.concat(groups).with_columns(misfit))


def _count(posteriors: Posteriors, n_strata: int, arrays: Arrays) -> np.ndarray:
    """(n_strata, n_outcomes, size + 2): expected counts, then the responses and the sum of their squared weights."""
    shard, weights, posterior = posteriors.open(arrays)
    tables = posteriors.tables
    n_outcomes = tables.cells.n_outcomes
    sums = np.zeros((n_strata, n_outcomes, tables.grid.size + 2))
    for stratum in np.unique(shard.stratum):
        rows = np.flatnonzero(shard.stratum == stratum)
        offsets, entries = entries_of(shard.code_offsets, rows)
        part, own = replace(shard, code_offsets=offsets, codes=shard.codes[entries]), weights[rows, None]
        sums[stratum, :, :-2] = tables.counts([part.scatter(posterior[rows].reshape(len(rows), -1) * own, n_outcomes)])
        sums[stratum, :, -2:] = part.scatter(np.hstack([own > 0, own**2]), n_outcomes)
    return sums


def _statistics(moments: ScoreMoments, item_of_cell: np.ndarray, names: pl.Series, sums: np.ndarray) -> pl.DataFrame:
    item, counts = item_of_cell[moments.cell], sums[:, :-2]
    by_item = summing(item, len(names))
    n, squared_weights = (by_item @ sums[:, -2:]).T
    totals = (moments.mean_square_terms() * counts).sum(2) @ by_item.T
    weight = np.where(n > 0, totals[0], np.nan)

    # An item may have several cells, so gaps are added up by item and score. Nodes weigh as the item's takers do.
    gaps = counts - moments.cells.totals(counts)[moments.cell] * moments.probability
    categories, category = np.unique(np.column_stack([item, moments.score]), axis=0, return_inverse=True)
    owner = categories[:, 0]
    squares = ((summing(category) @ gaps) ** 2 / ((by_item @ counts)[owner] + 1e-300)).sum(1)
    distances = {
        "rmsd": np.sqrt(np.bincount(owner, squares) / np.bincount(owner) / weight),
        "md": by_item @ (gaps.sum(1) * moments.score) / (np.bincount(owner) - 1) / weight,
    }
    columns = {"item": names, "n": n.round().astype(np.int64)} | mean_squares(totals, squared_weights / weight)
    return pl.DataFrame(columns | distances, nan_to_null=True)
