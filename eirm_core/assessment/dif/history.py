"""Flags from cycle to cycle: which are new, which persist and which have gone."""

from collections.abc import Mapping

import polars as pl

from eirm_core.assessment.dif.drift import DRIFT
from eirm_core.assessment.dif.result import Dif

PAIR = ("variable", "group", "item")
NEW, PERSISTENT, RESOLVED, UNVERIFIED = "new", "persistent", "resolved", "unverified"


def history(scans: Mapping[str, Dif]) -> pl.DataFrame:
    """The tables of all cycles, the oldest first, with each pair's `cycle` and `status`.

    A pair is set against the last cycle in which it could be tested, so a cycle that skips it resolves nothing:
    its flag is `unverified` there, even if the item or the group is absent.
    """
    open_flags = pl.DataFrame(schema=dict.fromkeys(PAIR, pl.String) | {"was_flagged": pl.Boolean})
    now, before, tables = pl.col("flagged"), pl.col("was_flagged").fill_null(False), []
    status = pl.when(now & before).then(pl.lit(PERSISTENT)).when(now).then(pl.lit(NEW))
    status = status.when(before & now.is_null()).then(pl.lit(UNVERIFIED)).when(before).then(pl.lit(RESOLVED))
    for cycle, scan in scans.items():
        table = scan.table.join(open_flags, PAIR, "full", coalesce=True, maintain_order="left_right")
        absent = pl.when(pl.col("class").is_null()).then(pl.lit("not part of this cycle")).otherwise("reason")
        table = table.with_columns(cycle=pl.lit(cycle), status=status, reason=absent)
        open_flags = table.filter(pl.col("status") != RESOLVED).select(*PAIR, was_flagged=True)
        tables.append(table.drop("was_flagged"))
    return pl.concat(tables, how="diagonal")


def summary(scans: Mapping[str, Dif], cycle: str) -> dict[str, float | None]:
    """The figures that are charted across cycles, and that alerts watch. Drift that was not tested has none."""
    scan, rows = scans[cycle], history(scans).filter(cycle=cycle)
    flagged, is_drift = pl.col("flagged").fill_null(False), pl.col("variable") == DRIFT
    of_pairs = rows.select(
        flagged=flagged.sum(),
        **{status: (pl.col("status") == status).sum() for status in (NEW, PERSISTENT, RESOLVED, UNVERIFIED)},
        class_c=(flagged & pl.col("class").str.starts_with("C")).sum(),
        flagged_items=pl.col("item").filter(flagged & ~is_drift).n_unique(),
        drifting_items=pl.col("item").filter(flagged & is_drift).n_unique(),
        not_estimable=(pl.col("flagged").is_null() & pl.col("class").is_not_null()).sum(),
        largest_effect=pl.col("effect").filter(flagged).abs().max(),
    )
    of_groups = scan.groups.select(
        largest_test_effect=pl.col("test_effect").abs().max(),
        persons_without_group=pl.col("n").filter(pl.col("group").is_null()).max(),
    )
    figures: dict[str, float | None] = {
        name: float(value or 0) for name, value in of_pairs.hstack(of_groups).row(0, named=True).items()
    }
    return figures if rows.filter(is_drift)["flagged"].count() else figures | {"drifting_items": None}
