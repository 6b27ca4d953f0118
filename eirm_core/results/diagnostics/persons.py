"""Person fit: how far each person's answers stray from what their own ability predicts."""

from functools import partial

import numpy as np
import polars as pl

from eirm_core.engine import Arrays, Engine, Threads
from eirm_core.results.diagnostics.posteriors import Posteriors, ScoreMoments, mean_squares, solution_of
from eirm_core.results.record.record import FitRecord


def person_fit(fit: FitRecord, *, engine: Engine | None = None) -> pl.DataFrame:
    """The id column, n, infit, infit_t, outfit, outfit_t and lz, each averaged over the person's posterior. One pass.

    `lz` is the standardised log-likelihood of the answers; a very negative one marks an unlikely pattern.
    It is null where the posterior leaves it no variance, as with some perfect and zero scores.
    """
    solution = solution_of(fit)
    posteriors = Posteriors.of(solution)
    moments = ScoreMoments(posteriors.tables)
    surprise = moments.log_probability - moments.expected(moments.log_probability)[moments.cell]
    slope = np.gradient(moments.log_probability, axis=1) / posteriors.tables.grid.spacing[moments.dimension, None]
    products = [moments.expected(surprise * other)[moments.cell] for other in (surprise, slope)]
    terms = np.vstack([moments.mean_square_terms(), [surprise, *products]])
    tables = np.zeros((len(terms), *posteriors.tables.log_probability.shape))
    tables[:, np.arange(len(moments.cell)), moments.dimension] = terms
    sums = np.vstack(list((engine or Threads()).sweep(partial(_sum, posteriors, tables), solution.model.sources))).T
    lz = sums[-2] / np.sqrt(np.where(sums[-1] > 0, sums[-1], np.nan))
    columns = {"n": sums[0].round().astype(np.int64)} | mean_squares(sums[:-2]) | {"lz": lz}
    return solution.dataset.persons([fit.id]).hstack(pl.DataFrame(columns, nan_to_null=True))


def _sum(posteriors: Posteriors, tables: np.ndarray, arrays: Arrays) -> np.ndarray:
    shard, _, posterior = posteriors.open(arrays)
    gathered = (shard.gather(table.reshape(len(table), -1)).reshape(posterior.shape) for table in tables)
    *sums, variance, with_ability = (np.einsum("pdq,pdq->pd", part, posterior) for part in gathered)
    first, second = ((posterior * posteriors.tables.nodes**power).sum(2) for power in (1, 2))
    # The posterior has fitted the answers, and so taken a share of the variance away (as in Snijders' lz*).
    sums.append(variance - with_ability**2 * (second - first**2))
    return shard.in_partition_order(np.sum(sums, 2).T)
