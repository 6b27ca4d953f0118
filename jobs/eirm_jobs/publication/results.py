"""The last step: figures, trends and gates, and the folder that holds all that a publication gives."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from eirm_core.assessment.bank.bank import Bank, load_bank
from eirm_core.assessment.figures.sheets import published, write_tables
from eirm_core.assessment.figures.tables import figures
from eirm_core.assessment.figures.trends import Scale, trends
from eirm_core.data.readers.tables import write_csv
from eirm_core.model.items.item_columns import POPULATION
from eirm_core.plots.publication import publication_report
from eirm_jobs.publication.banking import new_bank
from eirm_jobs.publication.context import Context
from eirm_jobs.publication.gates import judge
from eirm_jobs.publication.linking import Linked
from eirm_jobs.publication.population import Drawn
from eirm_jobs.report import REPORT
from eirm_jobs.score import write_frames

PUBLICATION = "publication"
BANK, TABLES, STUDENTS = "bank", "tables", "students"


@dataclass(frozen=True)
class Published:
    """summary: a row for each domain."""

    bank: Bank
    gates: pl.DataFrame
    summary: pl.DataFrame

    @property
    def failed(self) -> list[str]:
        return [f"{gate} ({of})" for gate, of in self.gates.filter(~pl.col("passed"))["gate", "of"].rows()]


def tabulate_cycle(context: Context, drawn: Drawn, scales: dict[str, Scale]) -> pl.DataFrame:
    inputs = (drawn.folder, scales, context.settings.all_tables)
    folder = context.steps.once("tables", inputs, partial(_tabulate_into, context, drawn, scales))
    return pl.read_parquet(Path(folder, "figures.parquet"), glob=False)


def write_results(
    folder: Path,
    context: Context,
    converged: bool,
    linked: Linked,
    drawn: Drawn,
    scales: dict[str, Scale],
    own: pl.DataFrame,
    scored: Path,
) -> Published:
    """Only the folder `STUDENTS` holds anything about single students."""
    new_bank(context, linked, drawn.moments, scales, own).save(folder / BANK)
    bank, suffix = load_bank(folder / BANK), context.settings.student_files
    write_frames(drawn.frames(context, scales), folder / STUDENTS / f"plausible_values.{suffix}")
    shutil.copyfile(scored / f"scores.{suffix}", folder / STUDENTS / f"scores.{suffix}")
    technical = {
        name: pl.read_parquet(scored / f"{name}.parquet", glob=False) for name in ("reliability", "forms", "conversion")
    }
    summary = _summary(own, technical.pop("reliability"), linked, scales)
    fits = {"calibration": converged and linked.fit.converged}
    fits |= {f"regression of {name}": done for name, done in drawn.regressions["population", "converged"].rows()}
    gates = judge(context.settings.gates, fits, summary)
    technical |= {"summary": summary, "gates": gates, "items": linked.items.drop(POPULATION, "link", strict=False)}
    technical["regressions"] = _without_suppressed(context, drawn.regressions)
    technical |= {"link": linked.link.constants, "link_items": linked.link.items} if linked.link else {}
    for name, table in technical.items():
        if table.height:
            write_csv(table, folder / f"{name}.csv")
    tables = published(own, trends(bank.figures, bank.moves, bank.scales, context.cycle))
    write_tables(tables, folder / TABLES)
    (folder / REPORT).write_text(publication_report(bank, tables, technical), "utf-8")
    return Published(bank, gates, summary)


def _without_suppressed(context: Context, regressions: pl.DataFrame) -> pl.DataFrame:
    if not (column := context.settings.plausible_values.population):
        return regressions
    is_shown = ~pl.col("population").is_in(list(context.withheld(column).labels))
    return regressions.with_columns(pl.when(is_shown).then(pl.col("students", "^.*_variance$")))


def _tabulate_into(context: Context, drawn: Drawn, scales: dict[str, Scale], folder: str) -> None:
    table = figures(drawn.sample(context, scales), drawn.names, context.settings.all_tables, context.engine)
    table.write_parquet(Path(folder, "figures.parquet"), mkdir=True)


def _summary(own: pl.DataFrame, reliability: pl.DataFrame, linked: Linked, scales: dict[str, Scale]) -> pl.DataFrame:
    links = {row["domain"]: row for row in linked.link.constants.to_dicts()} if linked.link else {}
    overall, rows = own.filter(by="all", statistic="mean"), []
    for domain, n, mean, se in overall["domain", "n", "estimate", "se"].rows():
        link, scale = links.get(domain), scales[domain]
        rows.append(
            {"domain": domain, "students": n, "mean": mean, "standard_error": se}
            | {
                "reliability": reliability.filter(domain=domain)["reliability"].fill_nan(None).item(),
                "linked": bool(link),
            }
            | {"link_error": link and link["link_error"] * scale.slope}
            | {"released_share": link and link["n_released"] / (link["n_released"] + link["n_items"])}
            | vars(scale)
        )
    return pl.DataFrame(rows, infer_schema_length=None)
