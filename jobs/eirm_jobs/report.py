"""The files that people read first: the report, and the table that compares a cycle's models."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from eirm_core.checks.check import Findings
from eirm_core.data.readers.tables import write_csv
from eirm_core.plots.report import report
from eirm_core.results.disclosure import Withheld, without_suppressed_terms
from eirm_core.results.fit import Fit
from eirm_core.results.inference.comparison import compare

REPORT = "report.html"
COMPARISON = "comparison.csv"
CHECKS = "checks"


def write_report(
    folder: Path,
    title: str,
    fits: Mapping[str, Fit],
    findings: Sequence[Findings],
    withheld_of: Callable[[str], Withheld] | None = None,
) -> None:
    for number, found in enumerate(findings, 1):
        found.save(folder / (CHECKS if number == 1 else f"{CHECKS}-{number}"))
    table = comparison(fits) if len(fits) > 1 else None
    if table is not None:
        write_csv(table, folder / COMPARISON)
    shown = {name: without_suppressed_terms(fit, withheld_of) if withheld_of else fit for name, fit in fits.items()}
    (folder / REPORT).write_text(report(title, shown, findings, table), "utf-8")


def comparison(fits: Mapping[str, Fit]) -> pl.DataFrame:
    # In quotes, no name can be taken for an option of `compare`, and the notes read well.
    quoted: dict[str, Any] = {f"'{name}'": fit for name, fit in fits.items()}
    table = compare(strict=False, **quoted)
    return table.with_columns(pl.col("model", "against").str.strip_prefix("'").str.strip_suffix("'"))
