"""What a fit must keep back. A named school's effect is that school's result, and a small group's term is its mean."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eirm_core.data.files.limits import FEWEST_DESCRIBED
from eirm_core.model.design.grouping import Units
from eirm_core.model.parameters import sides
from eirm_core.results.fit import Fit


@dataclass(frozen=True)
class Withheld:
    """How a publication protects the small groups of one column.

    labels : the groups whose figures are suppressed
    joined : the group that takes in the few persons without a value, whom subtraction would find otherwise
    """

    labels: frozenset[str] = frozenset()
    joined: str | None = None


def without_suppressed_terms(fit: Fit, withheld_of: Callable[[str], Withheld]) -> Fit:
    """The fit as a report may show it. It no longer matches its covariance, so it is good for nothing else."""
    terms = fit.parameters.filter(pl.col("side") != sides.VARIANCE)["term"]
    group, hidden = fit.specification.group, set[str]()
    for column in sorted({*fit.frozen.person_variables, *filter(None, [group])}):
        level = re.compile(rf"(?:^|[:(`]){re.escape(column)}[`)]*\[(.*?)\](?=:|$)")
        label_of = {term: found[1] for term in terms if (found := level.search(term))}
        if not label_of and column != group:
            continue
        labels = withheld_of(column).labels
        # A suppressed group without a term is the reference, and each other term is a distance from its mean.
        has_origin = labels <= set(label_of.values())
        hidden |= {term for term, label in label_of.items() if label in labels or not has_origin}
        # A group's variance is var(id)[label], and that of a random term's level is var(column[label] | id).
        marks = [f"{mark}[{label}]" for label in labels for mark in ([column, ")"] if column == group else [column])]
        hidden |= {term for term in fit.variances["term"] if any(mark in term for mark in marks)}
        if column == group:
            is_placed = ~pl.col("group").is_in(list(labels)) & has_origin
            fit = replace(fit, abilities=fit.abilities.filter(is_placed)) if fit.abilities.height else fit
    if not hidden:
        return fit
    is_shown, note = ~pl.col("term").is_in(list(hidden)), "Terms that would give away a suppressed group are left out."
    return replace(
        fit,
        parameters=fit.parameters.filter(is_shown),
        variances=fit.variances.filter(is_shown),
        notes=[*fit.notes, note],
    )


def public_effects(fit: Fit, named: bool) -> pl.DataFrame:
    """`Fit.effects` for readers who may not see students' data. The fit must hold its data.

    Sets of persons keep their names only if `named`. The smallest keep neither name nor figures.
    """
    assert fit.solution is not None
    parts = [fit.effects.clear()]
    for (level,), rows in fit.effects.partition_by("level", as_dict=True).items():
        if set(key := str(level).split(":")) <= set(fit.frozen.person_variables):
            persons = fit.solution.dataset.persons(key)
            units = Units.of(persons, key)
            large = pl.Series(units.labels).filter(np.bincount(units.index(persons)) >= FEWEST_DESCRIBED)
            is_large = pl.col("unit").is_in(large.implode())
            rows = rows.with_columns(
                pl.when(is_large).then(pl.col("estimate", "se", "lower", "upper")),
                pl.when(is_large & named).then("unit"),
            )
            rows = rows if named else rows.sort("estimate", nulls_last=True)  # their order would name them
        parts.append(rows)
    return pl.concat(parts)
