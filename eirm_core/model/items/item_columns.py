"""The columns of a table of item parameters, and what a slope in it means."""

import re

import polars as pl

from eirm_core.data.files.columns import as_number
from eirm_core.errors import DataError, DesignError, listed
from eirm_core.model.items.links import LINKS
from eirm_core.model.request.choices import LinkName

DIFFICULTIES, SLOPES, VALUES = r"^b\d*$", r"^(se_)?a\d*$", r"^([ab]\d*|c)$"
POPULATION = ("population_mean", "population_sd")

_OF_OTHER_PROGRAMS = re.compile(r"(d|ak|t|tau|delta)[._]?\d*|g|u|guess(ing)?|a_.+|xsi(\..+)?|axsi_\..+|b\.cat.+")


def links_of(table: pl.DataFrame, unstated: LinkName) -> pl.Series:
    stated = table["link"].cast(pl.String) if "link" in table else pl.repeat(unstated, table.height, eager=True)
    links = stated.str.strip_chars().str.to_lowercase().fill_null(unstated).alias("link")
    if unknown := set(links) - set(LINKS):
        raise DataError(f"The parameter table gives the link '{min(unknown)}'. Write one of {', '.join(LINKS)}.")
    return links


def slope_factor(source: str, target: str) -> float:
    """What a slope under one link is multiplied by, to give nearly the same curve under the other."""
    if source != target and not (LINKS[source].is_symmetric and LINKS[target].is_symmetric):
        raise DesignError(
            f"No {target} curve is near a {source} curve, so these parameters cannot be converted. "
            "Calibrate the items under one link."
        )
    return LINKS[source].logits_per_unit / LINKS[target].logits_per_unit


def in_link(table: pl.DataFrame, link: LinkName) -> pl.DataFrame:
    """With the slopes that give nearly the same curves under this link. A row that names no link has it already."""
    links = links_of(table, link)
    factor = links.replace_strict({own: slope_factor(own, link) for own in set(links)}, return_dtype=pl.Float64)
    converted = table.with_columns(pl.col(SLOPES) * factor) if (factor != 1).any() else table
    return converted.with_columns(link=pl.lit(link))


def checked(table: pl.DataFrame) -> pl.DataFrame:
    """A user's table with its names in lower case and its parameters as numbers."""
    table = table.rename(lambda name: name.strip().lower())
    _refuse_other_parameters(table)
    if "item" not in table:
        raise DesignError("The parameter table does not name its items. Add a column 'item'.")
    return table.with_columns(_numbers(column, table["item"]) for column in table.select(pl.col(VALUES)))


def _numbers(column: pl.Series, items: pl.Series) -> pl.Series:
    numbers = as_number(column).cast(pl.Float64)
    is_right = numbers.is_between(0, 1, "left") if column.name == "c" else numbers.is_finite()
    if len(wrong := (column.is_not_null() & ~is_right.fill_null(False)).arg_true()):
        raise DesignError(
            f"The parameter table gives '{column[wrong[0]]}' as {column.name} of item '{items[wrong[0]]}'. "
            "Give a number, for c from 0 to below 1."
        )
    return numbers


def _refuse_other_parameters(table: pl.DataFrame) -> None:
    """Passing over another program's guessing or steps would give other curves than the table means."""
    foreign = [c.name for c in table if _OF_OTHER_PROGRAMS.fullmatch(c.name.lower()) and c.count()]
    if foreign:
        raise DataError(
            f"The parameter table has {listed(foreign)}, which is not among a, b, c and b1, b2 and so on. Convert "
            "another program's table with import_parameters, and give each item one dimension."
        )
