"""The report of a cycle's published figures, and the page that compares two runs. Neither names a student."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from eirm_core.plots.chart import Axis, Chart
from eirm_core.plots.figures import GREY, intervals, labelled_rows
from eirm_core.plots.pages import figure, render
from eirm_core.plots.report import MOST_CHARTS, Part

if TYPE_CHECKING:
    from eirm_core.assessment.bank.bank import Bank

MOST_ROWS, MOST_GROUPS = 2_000, 40
EVERYONE = pl.col("by") == "all"
INTERVALS = "Lines are 95% intervals."
ABOUT = {
    "summary": "Errors are in reporting points. A score is intercept + slope \N{MULTIPLICATION SIGN} theta.",
    "gates": "The bank can be approved only if it passes them all.",
    "link": "Each domain's calibration, times stretch plus shift, lies on the bank's scale. The error is in logits.",
    "regressions": "The population model of the plausible values. Variances are of theta.",
    "items": "On the bank's scale, with the cycle that set each item's parameters.",
    "conversion": "From the raw score on a complete form. A dash means that there is no finite estimate.",
}


def publication_report(bank: "Bank", tables: Mapping[str, pl.DataFrame], technical: Mapping[str, pl.DataFrame]) -> str:
    failed = technical["gates"].filter(~pl.col("passed"))["gate"].unique(maintain_order=True)
    alarm = f"This cycle failed the gates for {', '.join(failed)}. Do not publish its figures." if len(failed) else ""
    parts = {name: Part(name.capitalize(), ABOUT[name], [_cut(technical[name])]) for name in ABOUT if name in technical}
    sections = {"Overview": [parts.pop("summary"), parts.pop("gates")]}
    for domain in technical["summary"]["domain"]:
        own = {name: table.filter(domain=domain).drop("domain") for name, table in tables.items()}
        sections[f"Results: {domain}"] = list(
            _results(own, bank.figures.filter(EVERYONE, domain=domain, statistic="mean"))
        )
    drift = [_drift(technical["link_items"])] if "link_items" in technical else []
    sections["Method"] = [*drift, *parts.values()]
    return _page(f"{bank.programme} {bank.cycle}", "Published figures", sections, alarm)


def comparison_report(title: str, changes: Mapping[str, pl.DataFrame]) -> str:
    items, figures = changes["parameters"], changes["figures"]
    moved = items.filter(parameter="b").partition_by("model", as_dict=True)
    charts = [
        _scatter(f"Difficulties: {model}", "Before", "Change", own["item", "before", "change"])
        for (model,), own in moved.items()
    ]
    means = figures.filter(pl.col("table").is_in(["gaps"]) | (pl.col("statistic") == "mean"))
    named = means.select(pl.concat_str("domain", "by", "group", "statistic", separator=" "), "before", "change")
    about = "The largest moves come first, measured by the earlier standard error."
    parts = [
        Part("Settings", tables=[changes["settings"]]),
        Part(
            "Published figures",
            about,
            [_cut(figures)],
            [_scatter("Means and gaps", "Before", "Change", named)] * bool(named.height),
        ),
        Part("Item parameters", about, [_cut(items)], charts[:MOST_CHARTS]),
    ]
    return _page(title, "Comparison of two runs", {"What moved": parts}, "")


def _page(title: str, kind: str, sections: Mapping[str, list[Part]], alarm: str) -> str:
    return render("sections.html", title=title, kind=kind, sections=sections, alarm=alarm, version=version("eirm"))


def _results(tables: Mapping[str, pl.DataFrame], history: pl.DataFrame) -> Iterator[Part]:
    means = tables["means"].filter(statistic="mean")
    about = f"{INTERVALS} A dash stands for a group that is suppressed, and its note says why."
    yield Part("Means", about, [_wide(tables["means"])], [_intervals(f"Mean, by {by}", own) for by, own in _by(means)])
    if "gaps" in tables:
        gaps = tables["gaps"].with_columns(
            group=pl.format("{} {}", "group", pl.col("statistic").str.strip_prefix("mean "))
        )
        charts = [_intervals(f"Gaps, by {by}", own, zero=True) for by, own in _by(gaps)]
        yield Part("Gaps", INTERVALS, [_cut(_noted(tables["gaps"].drop("suppressed", "df")))], charts)
    if "percentiles" in tables:
        yield Part("Percentiles", "Standard errors are in brackets.", [_wide(tables["percentiles"])])
    if "levels" in tables:
        charts = [_stacked(f"Levels, by {by}", own) for by, own in _by(tables["levels"])]
        yield Part("Proficiency levels", "Per cent of students.", [_wide(tables["levels"])], charts)
    if "trends" in tables:
        about = "The chart's intervals are each cycle's own. The error of a change also holds that of the link."
        shown = tables["trends"].filter(EVERYONE | pl.col("statistic").str.starts_with("mean"))
        yield Part("Trends", about, [_cut(_noted(shown.drop("suppressed", "df")))], [_trend(history)])


def _by(table: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    """Breakdowns that are small enough to draw; everyone together only if there is no other."""
    parts = table.filter(~EVERYONE | EVERYONE.all()).drop_nulls("estimate").partition_by("by", as_dict=True)
    return [(str(by), own) for (by,), own in parts.items() if own["group"].n_unique() <= MOST_GROUPS][:MOST_CHARTS]


def _wide(table: pl.DataFrame) -> pl.DataFrame:
    table = table.head(10 * MOST_ROWS)
    cells = [
        None if value is None else f"{figure(value, 1)} ({figure(se, 1)})"
        for value, se in table["estimate", "se"].rows()
    ]
    shown = table.with_columns(cell=pl.Series(cells, dtype=pl.String))
    return _cut(_noted(shown.pivot("statistic", index=["by", "group", "n", "note"], values="cell")))


def _noted(table: pl.DataFrame) -> pl.DataFrame:
    """With the notes last, if there are any."""
    return table.select(pl.exclude("note"), *[pl.col("note").fill_null("")] * bool(table["note"].count()))


def _cut(table: pl.DataFrame) -> pl.DataFrame:
    """The files have the rest, as a last row of dots shows."""
    if table.height <= MOST_ROWS:
        return table
    return pl.concat(
        [table.head(MOST_ROWS), pl.DataFrame({table.columns[0]: "\N{HORIZONTAL ELLIPSIS}"})], how="diagonal"
    )


def _intervals(title: str, table: pl.DataFrame, zero: bool = False) -> Chart:
    return intervals(title, "Points", table["group", "estimate", "lower", "upper"], 1, zero)


def _stacked(title: str, table: pl.DataFrame) -> Chart:
    groups = table.partition_by("group")
    rows = labelled_rows(table["group"].unique(maintain_order=True))
    chart = Chart(title, Axis.around("Per cent", 0, 100), rows, height=50 + 28 * len(groups))
    chart.legend += [name.rpartition(" [")[0] for name in groups[0]["statistic"]]
    for row, own in enumerate(groups):
        for level, (share, end) in enumerate(zip(own["estimate"], own["estimate"].cum_sum(), strict=True)):
            across, down = [end - share, end, end, end - share], row + 0.36 * np.array([-1, -1, 1, 1])
            chart.area(across, down, level, f"{chart.legend[level]}: {figure(share, 1)}%")
    return chart


def _trend(history: pl.DataFrame) -> Chart:
    """Years stand in their own order, and other names in that of the runs."""
    history = history.sort(pl.col("cycle").cast(pl.Float64, strict=False), maintain_order=True, nulls_last=True)
    value, margin = history["estimate"].to_numpy(), (history["upper"] - history["estimate"]).to_numpy()
    x = Axis("Cycle", -0.5, history.height - 0.5, list(enumerate(history["cycle"])))
    chart = Chart("Mean", x, Axis.around("Points", value, value - margin, value + margin).padded())
    chart.line(np.arange(history.height), value, GREY)
    for place, (middle, half) in enumerate(zip(value, margin, strict=True)):
        chart.line([place, place], [middle - half, middle + half])
        chart.dots([place], [middle], hint=figure(middle, 1))
    return chart


def _drift(items: pl.DataFrame) -> Part:
    charts = []
    for (domain,), own in list(items.partition_by("domain", as_dict=True).items())[:MOST_CHARTS]:
        charts.append(
            _scatter(str(domain), "Difficulty in the bank", "Drift", own["item", "b_old", "drift"], own["released"])
        )
        charts[-1].legend += ["anchor", "released"]
    about = "A positive drift means that the item has become harder. Released items got new parameters."
    return Part("Link items", about, [_cut(items.sort(pl.col("drift").abs(), descending=True))], charts)


def _scatter(title: str, across: str, up: str, points: pl.DataFrame, marked: pl.Series | None = None) -> Chart:
    """points: a name, x and y."""
    _, x, y = points.head(MOST_ROWS)
    chart = Chart(title, Axis.around(across, x).padded(), Axis.around(up, y, 0).padded())
    chart.rule([chart.x.low, chart.x.high], [0, 0])
    for row, (name, *place) in enumerate(points.head(MOST_ROWS).rows()):
        chart.dots(place[:1], place[1:], int(marked is not None and marked[row]), name)
    return chart
