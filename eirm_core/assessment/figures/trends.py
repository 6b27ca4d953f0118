"""Changes between cycles, whose errors add the link's to those of the two samples."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from eirm_core.assessment.figures.tables import KEY
from eirm_core.assessment.figures.variance import combined, with_intervals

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
    before = figures.filter(pl.col("cycle") != cycle).select(
        *KEY, since="cycle", earlier="estimate", earlier_se="se", earlier_df="df", earlier_note="note"
    )
    pairs = now.join(before, on=KEY, maintain_order="left_right").with_row_index()
    (link_error, link_df), slopes = np.zeros((2, pairs.height)), pairs["per_shift", "per_stretch"].to_numpy()
    for domain, since, rows in pairs.group_by("domain", "since").agg("index").iter_rows():
        sign = pl.col("cycle").replace_strict({cycle: 1, since: -1}, default=0)
        apart = (
            moves.filter(pl.col("domain") == domain).select("unit", _MOVE * sign).group_by("unit").sum().sort("unit")
        )
        shift, stretch = apart["shift", "stretch"].to_numpy().T
        on_scale = np.array([scales[domain].slope * shift - scales[domain].intercept * stretch, stretch])
        link_error[rows] = np.linalg.norm(slopes[rows] @ on_scale, axis=1)
        link_df[rows] = np.count_nonzero(on_scale.any(0)) - 1
    of_cycles = [
        (pairs[f"{whose}se"].to_numpy() ** 2, pairs[f"{whose}df"].fill_null(np.inf).to_numpy())
        for whose in ("", "earlier_")
    ]
    se, df = combined([*of_cycles, (link_error**2, link_df)])
    change = pl.col("estimate") - pl.col("earlier")
    was_hidden = pl.col("earlier").is_null() & pl.col("estimate").is_not_null()
    table = pairs.select(
        *KEY,
        "since",
        "earlier",
        "estimate",
        change=change,
        se=pl.Series(se, nan_to_null=True),
        link_error=pl.when(change.is_not_null()).then(pl.Series(link_error, nan_to_null=True)),
        suppressed=change.is_null(),
        df=pl.Series(df, nan_to_null=True),
        note=pl.when(was_hidden)
        .then("suppressed in " + pl.col("since"))
        .otherwise(pl.coalesce("note", "earlier_note")),
    )
    return with_intervals(table, "change").select(pl.exclude("note"), "note")
