"""What a fit expects of each person on each item."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from eirm_core.analysis.applying import apply, chosen_levels, estimated_effects, require_free_names
from eirm_core.engine import Threads
from eirm_core.errors import InputError
from eirm_core.estimation.accuracy import Rules
from eirm_core.estimation.rules import Adaptive
from eirm_core.model.applied import Applied
from eirm_core.model.families import Family
from eirm_core.model.new_data import NewData
from eirm_core.model.parameters import Values
from eirm_core.model.person_design import dense
from eirm_core.model.responses import ITEM_ROW
from eirm_core.model.shard import Shard
from eirm_core.results.fit import Fit

TYPES = ("response", "probabilities", "link")
CHUNK = 200_000  # cases


def predict(fit: Fit, new: NewData, type: str, effects: bool | str | Sequence[str]) -> pl.DataFrame:
    if type not in TYPES:
        raise InputError(f"There is no type of prediction '{type}'. Choose from {', '.join(TYPES)}.")
    levels, applied = chosen_levels(fit, effects), apply(fit, new, Threads())
    chosen = partial(estimated_effects, fit, levels)
    values = applied.values(chosen)
    theta = applied.prior_means(values, chosen)
    if fit.id in levels and new.has_responses:
        theta += _conditional_modes(fit, applied)
    n_steps = int(applied.design.models.n_steps.max())
    names = {
        "response": ["expected"],
        "probabilities": [f"p{score}" for score in range(n_steps + 1)],
        "link": [f"link{step + 1}" for step in range(n_steps)] if n_steps > 1 else ["link"],
    }[type]
    require_free_names(fit, names)
    table = np.full((len(names), len(new.item)), np.nan)
    for cases, family, eta in predictors(applied, values, theta):
        found = eta[: family.n_steps] if type == "link" else probabilities(family, eta)
        found = np.arange(len(found))[None] @ found if type == "response" else found
        table[: len(found), cases] = found
    return new.labels().hstack([pl.Series(name, row, nan_to_null=True) for name, row in zip(names, table, strict=True)])


def predictors(applied: Applied, values: Values, theta: np.ndarray) -> Iterator[tuple[np.ndarray, Family, np.ndarray]]:
    """Some cases at a time, with their family and their linear predictors (n_predictors, n_cases)."""
    new, design, on_items = applied.new, applied.design, applied.design.on_items
    products, keys = tuple(on_items.covariates)[1:], on_items.survey.cells
    names = [ITEM_ROW, *(keys.values.columns if keys else ())]
    names += [name for parts in products for factor, _ in parts for name in (new.layout.id, *factor.variables)]
    features, calibrated = np.column_stack([np.ones(len(theta)), theta]), np.flatnonzero(new.item >= 0)
    for cases in np.split(calibrated, np.arange(CHUNK, len(calibrated), CHUNK)):
        frame = new.variables(names, cases)
        cell = design.cell_of(frame)
        covariates = np.column_stack([np.ones(len(cases)), dense(design.encoding, products, frame, new.layout.id)])
        for kind in on_items.cells.kinds:
            own = np.flatnonzero(np.isin(cell, kind.cells))
            coefficients = values.coefficients[kind.predictors[:, np.searchsorted(kind.cells, cell[own])]]
            eta = np.einsum("jncf,nc,nf->jn", coefficients, covariates[own], features[new.person[cases[own]]])
            yield cases[own], kind.family, eta


def probabilities(family: Family, eta: np.ndarray) -> np.ndarray:
    """(n_categories, n_cases)."""
    found = np.exp(family.categories(eta).value)
    if np.isnan(found).any():
        raise InputError(
            "For some of these data the graded model's thresholds are out of order, so it gives no probabilities. "
            "Keep the predictors that vary by step within the range of the fit's data."
        )
    return found


def _conditional_modes(fit: Fit, applied: Applied) -> np.ndarray:
    """(n_persons, d) the persons' own effects, given their responses and all that is known of schools and items."""
    known = partial(estimated_effects, fit, None)
    values = applied.values(known)
    prior_means = applied.prior_means(values, known)
    dataset, order = applied.new.answered(fit.specification.missing)
    model = applied.model(dataset, values)
    laplace = Rules(Adaptive(values.n_dimensions, 1), ()).integrand(model, values)
    modes, start = np.zeros(prior_means.shape), 0
    for shard in applied.engine.sweep(lambda arrays: Shard(**arrays), model.sources):
        rows = order[start + shard.row]
        modes[rows] = laplace.open(shard).at(prior_means[rows]).mean - prior_means[rows]
        start += len(shard)
    return modes
