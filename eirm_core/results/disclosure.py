"""A named school's effect is that school's result, and a tiny school's is a student's."""

import numpy as np
import polars as pl

from eirm_core.data.limits import FEWEST_DESCRIBED
from eirm_core.model.grouping import Units
from eirm_core.results.fit import Fit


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
