"""Scores of single persons."""

import numpy as np
import polars as pl

from eirm_core.engine import Engine, Threads
from eirm_core.errors import InputError
from eirm_core.results.fit import Fit
from eirm_core.results.items import ItemTable


def scores(fit: Fit, method: str, engine: Engine | None) -> pl.DataFrame:
    if method != "eap":
        raise InputError(f"There is no scoring method '{method}'. Choose eap.")
    if (solution := fit.solution) is None:
        raise InputError("A fit that was loaded holds no responses to score.")
    moments, responded = solution.persons(engine or Threads())
    moments = moments.transformed(np.linalg.inv(ItemTable(solution).rotation(solution.x)))
    names, columns = solution.model.design.loadings.names, []
    for d, name in enumerate(names):
        suffix = f"_{name}" if len(names) > 1 else ""
        for label, numbers in ((f"theta{suffix}", moments.mean), (f"se{suffix}", moments.sd)):
            columns.append(pl.Series(label, np.where(responded, numbers[:, d], np.nan), nan_to_null=True))
    return solution.dataset.persons([fit.id]).with_columns(columns)
