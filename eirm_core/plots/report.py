"""The calibration report: one HTML page that needs no other file, and says nothing about single persons."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from importlib.metadata import version

import polars as pl

from eirm_core.checks.check import Findings
from eirm_core.data.files.problems import Problem
from eirm_core.model.items.item_columns import POPULATION
from eirm_core.model.parameters import sides
from eirm_core.model.request.specification import Specification
from eirm_core.plots import figures
from eirm_core.plots.chart import Chart
from eirm_core.plots.pages import render
from eirm_core.results.fit import Fit
from eirm_core.results.inference.wald import with_tests

MOST_EFFECTS = 40
MOST_CHARTS = 12
MOST_BOOKLETS = 200
# Other problems that name no item may quote a value from a person's row.
IMPERSONAL = {"unlinked booklets", "not calibrated", "similar column", "missing values", "no responses", "background"}


@dataclass(frozen=True)
class Part:
    """What stands under one heading. `panels` are small charts, of which there may be thousands."""

    heading: str
    about: str = ""
    tables: Sequence[pl.DataFrame] = ()
    charts: Sequence[Chart] = ()
    panels: Sequence[Chart] = ()

    def __bool__(self) -> bool:
        return bool(self.charts or self.panels or any(table.height for table in self.tables))


def report(
    title: str, fits: Mapping[str, Fit], findings: Sequence[Findings] = (), comparison: pl.DataFrame | None = None
) -> str:
    models = [
        {"name": name, "fit": fit, "settings": _settings(fit), "facts": _facts(fit), "parts": filter(None, _parts(fit))}
        for name, fit in fits.items()
    ]
    return render(
        "report.html",
        title=title,
        models=models,
        comparison=None if comparison is None else _filled(comparison),
        checks=[part for found in findings for part in _checks(found)],
        input_hash=next((found.dataset.input_hash for found in findings if found.dataset), None),
        version=version("eirm"),
    )


def _settings(fit: Fit) -> dict[str, str]:
    """The model, and whatever else is not the default."""
    usual, shown = Specification(), {}
    for name in (setting.name for setting in fields(Specification)):
        if (value := getattr(fit.specification, name)) != getattr(usual, name) or name == "model":
            shown[name] = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return shown


def _facts(fit: Fit) -> dict[str, object]:
    return {
        "Persons": fit.n_persons,
        "Responses": fit.n_responses,
        "Clusters": fit.n_clusters,
        "Parameters": fit.n_parameters,
        "Deviance": fit.deviance,
        "AIC": fit.aic,
        "BIC": fit.bic,
        "Converged": fit.converged,
    }


def _parts(fit: Fit) -> Iterator[Part]:
    yield _effects(fit)
    yield Part(
        "Variances",
        "An entry without a standard error is fixed to set the scale, or lies at a boundary.",
        tables=[fit.variances],
    )
    yield Part(
        "Intraclass correlations",
        "Each level's share of the variance in ability that the predictors leave.",
        tables=[fit.intraclass_correlations],
    )
    levels = list(fit.effects.drop_nulls("estimate").partition_by("level", "term", as_dict=True).items())[:MOST_CHARTS]
    yield Part(
        "Random effects",
        "With 95% intervals, given the estimated parameters. Point at a line for its figures.",
        charts=[figures.caterpillar(f"{level}: {term}", table) for (level, term), table in levels],
    )
    items = fit.items.select("item", "model", "n", pl.exclude("item", "model", "n", "link", *POPULATION))
    yield Part("Items", _logit(fit), tables=[_filled(items)])
    yield Part(
        "Posterior",
        "With 95% intervals. R-hat near 1 says that the chains agree. A small p says that an item does not fit.",
        tables=[fit.posterior, fit.predictive_checks],
    )
    if fit.curves.is_empty():
        return
    yield Part(
        "The test as a whole",
        f"Information is that of all items together. The fit took {fit.passes} passes; integration: {fit.integration}.",
        charts=[*_maps(fit), figures.information(fit.test_information), figures.convergence(fit.trace)],
    )
    yield Part(
        "Item curves",
        "Probability against ability: of the right answer, or of each score from 0 (blue) up. Lines are the model. "
        f"Points are observed proportions, where at least {figures.FEWEST_OBSERVED} persons lie.",
        panels=figures.item_curves(fit.curves),
    )


def _effects(fit: Fit) -> Part:
    """Single items' own parameters are left to the item table."""
    is_own = (pl.col("side") != sides.PERSON_BY_ITEM) & pl.col("term").str.contains(r"(^|:)item\[")
    terms, charts = with_tests(fit, fit.parameters.filter(~is_own & (pl.col("side") != sides.VARIANCE))), []
    for (side,), table in terms.partition_by("side", as_dict=True).items():
        title = f"{side.capitalize()} terms"
        if table.height > MOST_EFFECTS:
            title += f": the {MOST_EFFECTS} of {table.height:,} with the largest z"
            table = table.sort(pl.col("z").abs(), descending=True, nulls_last=True)
        shown = table.head(MOST_EFFECTS)["term", "estimate", "lower", "upper"]
        charts.append(figures.intervals(title, "Effect (logits)", shown))
    about = "Effects add, as in lme4: a positive one makes higher scores more likely. Lines are 95% intervals."
    return Part("Effects", about, tables=[terms["term", "side", "estimate", "se", "z"]], charts=charts)


def _logit(fit: Fit) -> str:
    if fit.specification.method == "lmm":
        return ""
    link = fit.specification.link
    if "b" in fit.items.columns:
        return f"The {link} is a(\N{GREEK SMALL LETTER THETA} \N{MINUS SIGN} b), with D = 1, so a larger b is harder."
    return f"The {link} is the sum of each loading a times its dimension, plus d, so a larger d is easier."


def _maps(fit: Fit) -> Iterator[Chart]:
    """Items that load on several dimensions have no single place on any."""
    if "b" not in fit.items.columns:
        return
    items = fit.items.join(fit.curves.select("item", on="dimension").unique(), on="item", maintain_order="left")
    populations = fit.abilities.partition_by("dimension", as_dict=True)
    for (dimension,), abilities in list(populations.items())[:MOST_CHARTS]:
        if (own := items.filter(pl.col("on") == dimension)).height:
            title = "Person-item map" + (f" ({dimension})" if len(populations) > 1 else "")
            yield figures.person_item_map(title, abilities, own.select("item", "b"))


def _checks(findings: Findings) -> Iterator[Part]:
    rows = [(problem.severity, problem.kind, _shareable(problem)) for problem in findings.problems]
    problems = pl.DataFrame(rows, ["severity", "problem", "finding"], orient="row")
    yield Part("Findings", "" if rows else "The checks found nothing wrong.", tables=[problems])
    yield Part("Classical statistics", tables=[_filled(findings.items)])
    if findings.booklets.height:
        about = f"The first {MOST_BOOKLETS}." if findings.booklets.height > MOST_BOOKLETS else ""
        yield Part("Booklets", about, tables=[_filled(findings.booklets.head(MOST_BOOKLETS))])


def _shareable(problem: Problem) -> str:
    if problem.item or problem.kind in IMPERSONAL:
        return str(problem)
    return "The details may quote a person's row, so they are only in problems.csv, in the results' folder of checks."


def _filled(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(column for column in table if column.null_count() < table.height)
