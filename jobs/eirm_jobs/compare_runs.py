"""Comparing the results folders of two runs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from eirm_core.assessment.bank.bank import load_bank
from eirm_core.assessment.figures.changes import figure_changes, parameter_changes, setting_changes
from eirm_core.data.readers.tables import write_csv
from eirm_core.errors import InputError
from eirm_core.plots.publication import comparison_report
from eirm_core.results.fit import load_fit
from eirm_jobs.publication.results import BANK, PUBLICATION
from eirm_jobs.report import REPORT


@dataclass(frozen=True)
class _Run:
    settings: dict[str, Any]
    items: dict[str, pl.DataFrame]
    figures: pl.DataFrame | None


def compare_runs(before: Path, after: Path) -> dict[str, pl.DataFrame]:
    """The tables settings, parameters and figures."""
    old, new = _read(before), _read(after)
    return {
        "settings": setting_changes(old.settings, new.settings),
        "parameters": parameter_changes(old.items, new.items),
        "figures": figure_changes(old.figures, new.figures),
    }


def write_comparison(changes: dict[str, pl.DataFrame], title: str, folder: Path) -> None:
    for name, table in changes.items():
        write_csv(table, folder / f"{name}.csv")
    (folder / REPORT).write_text(comparison_report(title, changes), "utf-8")


def _read(folder: Path) -> _Run:
    if not (record := folder / "cycle.json").is_file():
        raise InputError(
            f"{folder} does not hold a run's results. Name a folder such as eirm-work/results/NAME/2026/run-1."
        )
    items = {model.name: load_fit(model).items for model in sorted((folder / "models").iterdir()) if model.is_dir()}
    settings = json.loads(record.read_text("utf-8"))
    if not (folder / PUBLICATION).exists():
        return _Run(settings, items, None)
    bank = load_bank(folder / PUBLICATION / BANK)
    current = bank.items.join(bank.rules.filter(status="scale"), on="item", how="semi", maintain_order="left")
    return _Run(settings, items | {"(bank)": current}, bank.figures.filter(cycle=bank.cycle))
