"""The effects of schools, items and other units, with 95% intervals given the estimated parameters."""

import numpy as np
import polars as pl

from eirm_core.engine import Engine
from eirm_core.estimation.laplace import SharedPosterior
from eirm_core.estimation.solution import Solution

Z_95 = 1.959964
SCHEMA = {"level": pl.String, "unit": pl.String, "term": pl.String, "estimate": pl.Float64, "se": pl.Float64}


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
    margin = Z_95 * pl.col("se")
    return pl.concat(tables).with_columns(lower=pl.col("estimate") - margin, upper=pl.col("estimate") + margin)


def effect_rows(
    level: str, units: pl.Series, terms: tuple[str, ...], estimate: np.ndarray, se: np.ndarray
) -> pl.DataFrame:
    unit, term = np.indices(estimate.shape).reshape(2, -1)
    columns = [[level] * len(unit), units.gather(unit), pl.Series(terms).gather(term), estimate.ravel(), se.ravel()]
    return pl.DataFrame(dict(zip(SCHEMA, columns, strict=True)), SCHEMA)
