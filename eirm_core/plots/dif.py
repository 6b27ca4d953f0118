"""The DIF page: one file that holds its data, and a script that draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import polars as pl
import polars.selectors as cs

from eirm_core.assessment.dif.history import history
from eirm_core.assessment.dif.result import Dif
from eirm_core.plots.pages import render

SHOWN = (
    "cycle", "variable", "group", "item", "reference", "status", "flagged", "class", "flagged_by", "reason", "n",
    "effect", "se", "q", "score_effect", "nonuniform_effect", "nonuniform_class", "mh_delta", "smd_effect",
    "ets_class", "rmsd", "infit",
)  # fmt: skip
FEW_PERSONS = 15  # a band of ability with fewer gets no dot


def dif_page(title: str, scans: Mapping[str, Dif], alerts: Mapping[str, Sequence[str]] | None = None) -> str:
    """scans and alerts: by cycle, the oldest first. Only the latest has its curves, which keeps the page light."""
    latest = list(scans.values())[-1]
    cycles = [
        {
            "name": name,
            "alerts": list((alerts or {}).get(name, ())),
            "notes": scan.notes,
            "rules": asdict(scan.rules),
            "settings": scan.settings,
            "groups": _packed(scan.groups),
            "facets": _packed(scan.facets),
        }
        for name, scan in scans.items()
    ]
    data = {"cycles": cycles, "pairs": _packed(history(scans).select(SHOWN)), "curves": _packed(_curves(latest))}
    return render("dif.html", title=title, data=data)


def _curves(scan: Dif) -> pl.DataFrame:
    observed = pl.when(pl.col("n") >= FEW_PERSONS).then("observed")
    by_pair = scan.curves.group_by("variable", "group", "item", maintain_order=True)
    return by_pair.agg(pl.col("theta", "expected").round(2), observed.round(2))


def _packed(table: pl.DataFrame) -> dict[str, Any]:
    return {"columns": table.columns, "rows": table.with_columns(cs.float().round(4).fill_nan(None)).rows()}
