"""Item parameters on their own, apart from any data: a table laid out like `Fit.items`, with D = 1.

Its columns are item, domain, model, max_score, a and b. Polytomous items have b1, b2, ..., nominal ones a1, a2, ...,
and 3PL ones c. `link` is logit unless it is given. Optional are standard errors (se_a, ...), the number of responses
(n), what they are worth as a simple random sample (n_effective), and the population's mean and SD in each domain.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.special import logit

from eirm_core.data.readers.tables import read_table
from eirm_core.errors import DesignError
from eirm_core.formula.parse import parse
from eirm_core.model.items.cells import Cells
from eirm_core.model.items.curves import Curves, Normal
from eirm_core.model.items.item_columns import DIFFICULTIES, POPULATION, SLOPES, VALUES, checked, in_link, links_of
from eirm_core.model.items.item_models import ItemModels
from eirm_core.model.parameters import sides
from eirm_core.model.request.placement import variables_of
from eirm_core.model.request.specification import Specification

if TYPE_CHECKING:
    from eirm_core.results.fit import Fit

OVERALL = "overall"  # the domain of a test that has only one
LEVEL_IN_NAME = r"^[^\[]*\[(.*)\]$"  # of a dimension such as strand[algebra]
EXTRAS = rf"^(se_([ab]\d*|c)|n|n_effective|{'|'.join(POPULATION)})$"


def parameters_of(fit: "Fit") -> pl.DataFrame:
    """Refuses a fit whose item table does not tell the whole of how items behave."""
    spec, levels = fit.specification, [level.split(":") for level in fit.effects["level"].unique()]
    varies = any("item" in names and len(names) > 1 for names in levels) or bool(fit.frozen.response_variables)
    obstacles = {
        "its items load on several dimensions": "b" not in fit.items,
        "its items differ between persons or responses": varies or sides.PERSON_BY_ITEM in fit.parameters["side"],
        "its slopes or guessing differ between persons": bool(
            variables_of_items(spec) & set(fit.frozen.person_variables)
        ),
        "it has latent classes": spec.classes,
        "its responses depend on each other": spec.bundles or spec.decay,
        f"it has the {spec.link} link": spec.link != "logit",
    }
    if reasons := [reason for reason, applies in obstacles.items() if applies]:
        raise DesignError(f"This model cannot define a scale, because {reasons[0]}. Use a model without that.")
    return standardised(fit.items.filter(pl.col("model").is_not_null()))


def domains_of(fit: "Fit") -> list[str]:
    """The domain of each of the fit's dimensions."""
    dimensions = pl.Series(fit.frozen.dimensions)
    return dimensions.str.replace(LEVEL_IN_NAME, "$1").to_list() if len(dimensions) > 1 else [OVERALL]


def calibrated(source: Any) -> pl.DataFrame:
    """The rows of a fit's item table that have parameters, standardised. It may be a frame or a file."""
    table = read_table(source, text=("item", "domain"))
    if not table.select(pl.col(f"^(?i){DIFFICULTIES}")).width:
        raise DesignError("The parameters need the columns `item` and `b`, with each item on one dimension.")
    table = checked(table).filter(pl.any_horizontal(pl.col(DIFFICULTIES).is_not_null()))
    if len(twice := table.filter(pl.col("item").is_duplicated())["item"]):
        raise DesignError(f"Item '{twice[0]}' has several rows of parameters. Keep one row for each item.")
    table = standardised(table)
    if len(bare := table.filter(pl.all_horizontal(pl.col(r"^a\d*$").is_null()))["item"]):
        raise DesignError(f"Item '{bare[0]}' has no slope. Give it one, or remove the column `a` if all slopes are 1.")
    return table


def standardised(table: pl.DataFrame) -> pl.DataFrame:
    """Fills in what a table may leave out: the domain, slopes of 1, the highest score, the mean step and the model."""
    steps = step_columns(table)
    domain = pl.col("dimension").str.replace(LEVEL_IN_NAME, "$1") if "dimension" in table else pl.lit(OVERALL)
    defaults = {"domain": domain, "a": pl.lit(1.0), "b": pl.lit(None), "c": pl.lit(None), "model": pl.lit(None)}
    table = table.with_columns(value.alias(name) for name, value in defaults.items() if name not in table)
    table = table.cast({"item": pl.String, "domain": pl.String, "model": pl.String})
    table = table.with_columns(pl.col(VALUES).cast(pl.Float64))
    n_steps = pl.sum_horizontal(pl.col(steps).is_not_null()) if steps else pl.lit(0)
    is_polytomous = n_steps > 1
    usual = pl.when(is_polytomous).then(pl.lit("gpcm")).when(pl.col("c") > 0).then(pl.lit("3pl"))
    table = table.with_columns(
        *(pl.when(is_polytomous).then(name).alias(name) for name in steps),
        max_score=n_steps.clip(1).cast(pl.Int64),
        b=pl.coalesce(pl.mean_horizontal(steps), "b") if steps else "b",
        c=pl.when(pl.col("c") > 0).then("c"),
        model=pl.col("model").fill_null(usual.otherwise(pl.lit("2pl"))),
    )
    numbers = table.select(pl.col(VALUES), pl.col(EXTRAS))
    filled = [column for column in numbers if column.null_count() < table.height or column.name in ("a", "b")]
    table = table.select("item", "domain", "model", "max_score", *filled, links_of(table, "logit"))
    return in_link(table, "logit") if table["link"].n_unique() > 1 else table


def populations_of(table: pl.DataFrame) -> dict[str, Normal]:
    """For the domains whose population the table records."""
    if not set(POPULATION) <= set(table.columns):
        return {}
    rows = table.select("domain", *POPULATION).drop_nulls().unique("domain", keep="first").rows()
    return {domain: Normal(mean, sd) for domain, mean, sd in rows}


def with_populations(table: pl.DataFrame, populations: Mapping[str, Normal]) -> pl.DataFrame:
    known = [(domain, one.mean, one.sd) for domain, one in populations.items()]
    rows = pl.DataFrame(known, {"domain": pl.String} | dict.fromkeys(POPULATION, pl.Float64), orient="row")
    return table.drop(POPULATION, strict=False).join(rows, on="domain", how="left", maintain_order="left")


def step_columns(table: pl.DataFrame) -> list[str]:
    return sorted(table.select(pl.col(r"^b\d+$")).columns, key=lambda name: int(name[1:]))


def transformed(table: pl.DataFrame, stretch: float, shift: float) -> pl.DataFrame:
    """The same curves on the scale stretch * theta + shift."""
    return table.with_columns(
        pl.col(SLOPES) / stretch,
        pl.col(r"^(b\d*|population_mean)$") * stretch + shift,
        pl.col(r"^(se_b\d*|population_sd)$") * stretch,
    )


def slopes_are_fixed(table: pl.DataFrame) -> bool:
    """Then the logit is the unit, and only the origin is open."""
    return bool((table["a"].fill_null(0) - 1).abs().le(1e-9).all())


def steps_of(row: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The slope and the difficulty of each step of one item."""
    numbers = range(1, row["max_score"] + 1)
    slopes, difficulties = ([_own_or_common(row, letter, step) for step in numbers] for letter in "ab")
    return np.array(slopes, float), np.array(difficulties, float)


def curves_of(table: pl.DataFrame) -> Curves:
    families = ItemModels.of(table, Specification(link=table["link"][0])).families
    intercepts, slopes = [], []
    for row, family in zip(table.iter_rows(named=True), families, strict=True):
        a, b = steps_of(row)
        guessing = [logit(row.get("c") or 1e-12)] * (family.n_predictors - family.n_steps)
        intercepts += [*(-a * b), *guessing]
        slopes += [*a, *np.zeros(len(guessing))]
    return Curves(Cells.of(families, np.arange(table.height)), np.array(intercepts), np.array(slopes))


def variables_of_items(spec: Specification) -> set[str]:
    """Those in the formulas for slopes and guessing."""
    return {name for text in (spec.slopes, spec.guessing) if text for name in variables_of(parse(text))}


def _own_or_common(row: dict[str, Any], letter: str, step: int) -> float | None:
    own = row.get(f"{letter}{step}")
    return row[letter] if own is None else own
