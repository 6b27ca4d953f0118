"""From a fit and what the caller passed to the model on those data, and to the effects of its schools and items."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.datasets.stored import is_dataset
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.readers import is_path
from eirm_core.engine import Engine
from eirm_core.errors import DesignError, InputError
from eirm_core.results.new_data.applied import Applied
from eirm_core.results.new_data.new_data import NewData
from eirm_core.results.record.record import FitRecord
from eirm_core.results.record.saved_model import LevelCovariance


def read_for(fit: FitRecord, data: Any, items: Any, response: str | None, layout: Layout | None) -> NewData:
    if fit.specification.classes or fit.specification.bundles:
        raise DesignError("A mixture or a bundle model cannot yet be applied to data beyond its own fit.")
    if data is None:
        if fit.source is None:
            raise InputError("This fit holds no data, as a saved fit never does. Pass the data.")
        data, layout = fit.source[0], replace(fit.source[1], decisions=(), cluster=fit.frozen.layout.cluster)
    if is_stored(data):
        raise InputError(f"{storage.display(data)} is an ingested dataset. Pass the file or frame it was made from.")
    own = fit.frozen.layout
    layout = layout or own
    response = response or layout.response or own.response
    layout = replace(layout, id=fit.id, response=response, labels=layout.labels or own.labels)
    return NewData(fit.frozen, data, items, layout)


def require_free_names(fit: FitRecord, columns: Collection[str]) -> None:
    if fit.id in columns:
        raise InputError(f"The id column is called '{fit.id}', like a column of the result. Rename it, and fit again.")


def is_stored(data: Any) -> bool:
    return is_path(data) and is_dataset(data)


def apply(fit: FitRecord, new: NewData, engine: Engine) -> Applied:
    return Applied(new, fit.specification, dict(fit.parameters.select("term", "estimate").rows()), engine)


def chosen_levels(fit: FitRecord, effects: bool | str | Sequence[str]) -> set[str]:
    levels = [fit.id, *dict.fromkeys(block.level for block in fit.frozen.level_covariances)]
    if isinstance(effects, bool):
        return set(levels) if effects else set()
    chosen = {effects} if isinstance(effects, str) else set(effects)
    if unknown := chosen - set(levels):
        raise InputError(f"The model has no effects of '{min(unknown)}'; it has: {', '.join(levels)}.")
    return chosen


def known_effects(fit: FitRecord, block: LevelCovariance, labels: list[str]) -> np.ndarray:
    """(n_units, n_terms); NaN for a unit that the fit has not seen."""
    units, rows = pl.DataFrame({"unit": labels}), fit.effects.filter(pl.col("level") == block.level)
    if rows["unit"].has_nulls() and not set(labels) <= set(rows["unit"]):
        raise InputError(
            f"This copy of the fit keeps some effects of '{block.level}' back as confidential. Load the fit from its "
            "folder in the results, or leave that level out of `effects`."
        )
    found = (
        units.join(rows.filter(pl.col("term") == term), "unit", "left", maintain_order="left") for term in block.terms
    )
    return np.column_stack([table["estimate"].to_numpy() for table in found])


def estimated_effects(fit: FitRecord, levels: set[str], block: LevelCovariance, labels: list[str]) -> np.ndarray:
    """Zero for new units, and for the levels that are not among those chosen."""
    if block.level not in levels:
        return np.zeros((len(labels), len(block.terms)))
    return np.nan_to_num(known_effects(fit, block, labels))
