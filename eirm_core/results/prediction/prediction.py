"""What a fit expects of each person on each item."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from eirm_core.engine import Threads
from eirm_core.errors import InputError
from eirm_core.likelihood.persons.batch import batches
from eirm_core.likelihood.persons.nodes import standardised
from eirm_core.model.design.person_design import dense
from eirm_core.model.design.responses import ITEM_ROW
from eirm_core.model.items.families import Family
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard
from eirm_core.results.new_data.applied import Applied
from eirm_core.results.new_data.applying import apply, chosen_levels, estimated_effects, require_free_names
from eirm_core.results.new_data.new_data import NewData
from eirm_core.results.record.record import FitRecord
from eirm_core.results.scores.modes import TabulatedModes

TYPES = ("response", "probabilities", "link")
CHUNK = 50_000  # cases


def predict(fit: FitRecord, new: NewData, type: str, effects: bool | str | Sequence[str]) -> pl.DataFrame:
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
    for cases, family, eta in predictors(applied, values, theta, np.flatnonzero(new.item >= 0)):
        found = eta[: family.n_steps] if type == "link" else probabilities(family, eta)
        found = np.arange(len(found))[None] @ found if type == "response" else found
        table[: len(found), cases] = found
    return new.labels().hstack([pl.Series(name, row, nan_to_null=True) for name, row in zip(names, table, strict=True)])


def predictors(
    applied: Applied, values: Values, theta: np.ndarray, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, Family, np.ndarray]]:
    """Some of the `wanted` cases at a time, with their family and their linear predictors (n_predictors, n_cases)."""
    new, design, on_items = applied.new, applied.design, applied.design.on_items
    products, keys = tuple(on_items.covariates)[1:], on_items.survey.cells
    names = [ITEM_ROW, *(keys.values.columns if keys else ())]
    names += [name for parts in products for factor, _ in parts for name in (new.layout.id, *factor.variables)]
    features, kinds = np.column_stack([np.ones(len(theta)), theta]), on_items.cells.kinds
    kind_of, place = np.empty((2, len(on_items.cells)), int)
    for number, kind in enumerate(kinds):
        kind_of[kind.cells], place[kind.cells] = number, np.arange(len(kind.cells))
    tables = [values.coefficients[kind.predictors] for kind in kinds]
    for cases in np.split(wanted, np.arange(CHUNK, len(wanted), CHUNK)):
        frame = new.variables(names, cases)
        cell = design.cell_of(frame)
        covariates = np.column_stack([np.ones(len(cases)), dense(design.encoding, products, frame, new.layout.id)])
        for number, (kind, table) in enumerate(zip(kinds, tables, strict=True)):
            own = np.flatnonzero(kind_of[cell] == number)
            of_cases = covariates.take(own, 0), features.take(new.person[cases[own]], 0)
            eta = np.einsum("jncf,nc,nf->jn", table.take(place[cell[own]], 1), *of_cases)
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


def _conditional_modes(fit: FitRecord, applied: Applied) -> np.ndarray:
    """(n_persons, d) the persons' own effects, given their responses and all that is known of schools and items."""
    known = partial(estimated_effects, fit, chosen_levels(fit, True))
    values = applied.values(known)
    prior_means = applied.prior_means(values, known)
    dataset, order = applied.new.answered(fit.specification.missing)
    model = applied.model(dataset, values)
    tabulated, modes, start = TabulatedModes.of(model, values, prior_means), np.zeros(prior_means.shape), 0
    for shard in applied.engine.sweep(lambda arrays: Shard(**arrays), model.sources):
        rows, start = order[start + shard.row], start + len(shard)
        if tabulated:
            modes[rows] = tabulated.at(shard, prior_means[rows])[0, :, None] - prior_means[rows]
            continue
        for batch in batches(shard, model.cells, values, 1):
            own, factors = rows[batch.persons], values.factors[shard.stratum[batch.persons]]
            modes[own] = np.einsum("nde,ne->nd", factors, standardised(batch, prior_means[own], factors)[1].mode()[0])
    return modes
