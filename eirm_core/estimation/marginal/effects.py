"""The effects of schools, items and other units, given the estimated parameters."""

import numpy as np
import polars as pl

from eirm_core.engine import Engine
from eirm_core.estimation.common.effects import SCHEMA, effect_rows, with_intervals
from eirm_core.estimation.marginal.laplace import SharedPosterior
from eirm_core.likelihood.solution import Solution


def effect_table(solution: Solution, shared: SharedPosterior | None, engine: Engine) -> pl.DataFrame:
    """Posterior means for nested levels, and conditional modes for the effects that partitions share."""
    tables, blocks = [pl.DataFrame(schema=SCHEMA)], iter(solution.model.of_levels)
    for level, (units, moments) in zip(solution.model.design.persons.levels, solution.levels(engine), strict=True):
        start, order = 0, units.values.select(pl.arg_sort_by(level.key)).to_series().to_numpy()
        labels = pl.Series(units.labels).gather(order)
        for block in [next(blocks) for _ in level.blocks]:
            factor = np.zeros((len(block.terms), moments.mean.shape[1]))
            factor[:, start : (start := start + len(block.terms))] = block.factor(solution.x)
            effects = moments.transformed(factor)
            tables.append(effect_rows(block.level, labels, block.terms, effects.mean[order], effects.sd[order]))
    if shared:
        sd = np.zeros(len(solution.x))
        sd[shared.index] = np.sqrt(np.maximum(np.diag(shared.covariance), 0))
        for own, block in solution.model.shared:
            tables.append(
                effect_rows(block.level, pl.Series(own.units.labels), block.terms, solution.x[own.index], sd[own.index])
            )
    return with_intervals(pl.concat(tables))
