"""From replicates and plausible values to a standard error, its degrees of freedom and a 95% interval."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import stdtrit


def pooled(values: np.ndarray, sampling: np.ndarray, sampling_df: float) -> dict[str, np.ndarray]:
    """Rubin's rules, for statistics (n, n_values) with their sampling variances (n,)."""
    n_values = values.shape[1]
    between = values.var(1, ddof=1) if n_values > 1 else np.zeros(len(values))
    se, df = combined([(sampling, sampling_df), ((1 + 1 / n_values) * between, n_values - 1)])
    return {
        "estimate": values.mean(1),
        "se": se,
        "sampling_variance": sampling,
        "imputation_variance": between,
        "df": df,
    }


def combined(parts: Sequence[tuple[np.ndarray, np.ndarray | float]]) -> tuple[np.ndarray, np.ndarray]:
    """The standard error from independent variances, each with its degrees of freedom; and Satterthwaite's for it."""
    total = sum((variance for variance, _ in parts), np.zeros(1))
    doubt = sum((variance**2 / np.maximum(df, 1) for variance, df in parts), np.zeros(1))
    return np.sqrt(total), np.divide(total**2, doubt, out=np.full(len(doubt), np.nan), where=doubt > 0)


def with_intervals(table: pl.DataFrame, centre: str = "estimate") -> pl.DataFrame:
    """Adds `lower` and `upper`, from Student's t. Where `df` is empty it counts as infinite."""
    margin = pl.Series(stdtrit(table["df"].fill_null(np.inf).to_numpy(), 0.975)) * table["se"]
    return table.with_columns(lower=table[centre] - margin, upper=table[centre] + margin)
