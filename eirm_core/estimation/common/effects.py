"""The effects of schools, items and other units, with 95% intervals given the estimated parameters."""

import numpy as np
import polars as pl

from eirm_core.estimation.common.problem import UnitEffects

Z_95 = 1.959964
SCHEMA = {"level": pl.String, "unit": pl.String, "term": pl.String, "estimate": pl.Float64, "se": pl.Float64}


def effect_rows(
    level: str, units: pl.Series, terms: tuple[str, ...], estimate: np.ndarray, se: np.ndarray
) -> pl.DataFrame:
    unit, term = np.indices(estimate.shape).reshape(2, -1)
    columns = [[level] * len(unit), units.gather(unit), pl.Series(terms).gather(term), estimate.ravel(), se.ravel()]
    return pl.DataFrame(dict(zip(SCHEMA, columns, strict=True)), SCHEMA)


def effects_of(units: UnitEffects, estimate: np.ndarray, se: np.ndarray) -> pl.DataFrame:
    """From an estimate and a standard error for each column of the design."""
    block, columns = units.covariance, units.columns
    return with_intervals(
        effect_rows(block.level, pl.Series(units.labels), block.terms, estimate[columns], se[columns])
    )


def with_intervals(table: pl.DataFrame) -> pl.DataFrame:
    margin = Z_95 * pl.col("se")
    return table.with_columns(lower=pl.col("estimate") - margin, upper=pl.col("estimate") + margin)
