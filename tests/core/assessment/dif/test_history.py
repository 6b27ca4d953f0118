from dataclasses import replace

import polars as pl

from dif_samples import simulate
from eirm_core import scan_dif
from eirm_core.assessment.dif.history import history, summary


def test_a_flag_is_resolved_only_by_a_test_that_clears_it():
    scan = scan_dif(*simulate(1, n=1000, n_items=5), group="group")
    flags = {
        "1": [True, True, True, True, False],
        "2": [True, False, None, "absent", True],
        "3": [False, True, True, False, False],
    }
    scans = {}
    for cycle, row in flags.items():
        table = scan.table.with_columns(flagged=pl.Series([flag if flag != "absent" else None for flag in row]))
        scans[cycle] = replace(scan, table=table.filter(pl.Series([flag != "absent" for flag in row])))
    statuses = history(scans).sort("item", "cycle").group_by("item", maintain_order=True).agg("status")
    assert statuses["status"].to_list() == [
        ["new", "persistent", "resolved"],
        ["new", "resolved", "new"],
        ["new", "unverified", "persistent"],
        ["new", "unverified", "resolved"],
        [None, "new", "resolved"],
    ]
    figures = summary(scans, "2")
    names = ("flagged", "new", "persistent", "resolved", "unverified", "not_estimable")
    assert [figures[name] for name in names] == [2, 1, 1, 1, 2, 1]
    assert figures["drifting_items"] is None
