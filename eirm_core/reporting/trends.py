"""Changes between cycles, whose errors add the link's to those of the two samples."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from eirm_core.reporting.tables import KEY

MOVES = {"cycle": pl.String, "domain": pl.String, "unit": pl.String, "shift": pl.Float64, "stretch": pl.Float64}
_MOVE = pl.col("shift", "stretch")


@dataclass(frozen=True)
class Scale:
    """A reported score is intercept + slope * theta."""

    intercept: float
    slope: float


def chained(jackknife: pl.DataFrame, origins: pl.DataFrame, earlier: pl.DataFrame, cycle: str) -> pl.DataFrame:
    """How leaving out each unit would move this cycle against the base: through its own link, and through earlier ones.

    jackknife : of this cycle's `Link`
    origins   : for each of its anchors, the domain and the `cycle` that gave it its parameters
    earlier   : what this returned for the cycles before

    A unit that serves in several links moves them together. Adding the links' variances would miss that.
    """
    shares = (
        origins.group_by("domain", "cycle").len().with_columns(share=pl.col("len") / pl.col("len").sum().over("domain"))
    )
    inherited = earlier.join(shares, on=["domain", "cycle"]).select("domain", "unit", _MOVE * pl.col("share"))
    moves = pl.concat([jackknife, inherited]).group_by("domain", "unit").sum().sort("domain", "unit")
    return moves.select(pl.lit(cycle).alias("cycle"), pl.all())


def trends(figures: pl.DataFrame, moves: pl.DataFrame, scales: Mapping[str, Scale], cycle: str) -> pl.DataFrame:
    """Each of the cycle's figures against the same one in every other cycle, as that was published."""
    now = figures.filter(pl.col("cycle") == cycle)
    before = figures.filter(pl.col("cycle") != cycle).select(*KEY, since="cycle", earlier="estimate", earlier_se="se")
    pairs = now.join(before, on=KEY, maintain_order="left_right").with_row_index()
    link_error, slopes = np.zeros(pairs.height), pairs["per_shift", "per_stretch"].to_numpy()
    for domain, since, rows in pairs.group_by("domain", "since").agg("index").iter_rows():
        sign = pl.col("cycle").replace_strict({cycle: 1, since: -1}, default=0)
        apart = (
            moves.filter(pl.col("domain") == domain).select("unit", _MOVE * sign).group_by("unit").sum().sort("unit")
        )
        shift, stretch = apart["shift", "stretch"].to_numpy().T
        on_scale = np.array([scales[domain].slope * shift - scales[domain].intercept * stretch, stretch])
        link_error[rows] = np.linalg.norm(slopes[rows] @ on_scale, axis=1)
    change = pl.col("estimate") - pl.col("earlier")
    return pairs.with_columns(link_error=pl.Series(link_error, nan_to_null=True)).select(
        *KEY,
        "since",
        "earlier",
        "estimate",
        change=change,
        se=(pl.col("se") ** 2 + pl.col("earlier_se") ** 2 + pl.col("link_error") ** 2).sqrt(),
        link_error=pl.when(change.is_not_null()).then("link_error"),
        suppressed=change.is_null(),
    )
