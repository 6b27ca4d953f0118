"""Scores of single persons."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from eirm_core.engine import Engine
from eirm_core.errors import InputError
from eirm_core.likelihood.accuracy import accuracy_reaching
from eirm_core.likelihood.solution import Moments, Solution
from eirm_core.model.design.grouping import Units
from eirm_core.results.new_data.applying import apply, chosen_levels, estimated_effects, is_stored, require_free_names
from eirm_core.results.new_data.new_data import NewData, read_ids
from eirm_core.results.record.record import FitRecord
from eirm_core.results.scores import plausible
from eirm_core.results.scores.likelihood_scores import likelihood_scores
from eirm_core.results.scores.modes import TabulatedModes
from eirm_core.results.scores.point_estimates import known_method, score_columns


def scores(fit: FitRecord, method: str, new: NewData | None, residual: bool, engine: Engine) -> pl.DataFrame:
    method = known_method(method)
    require_free_names(fit, ("theta", "se"))
    solution = fit.solution if new is None else _solution_on(fit, new, engine)
    if solution is None:
        raise InputError("This fit holds no data, as a saved fit never does. Pass the data.")
    if fit.specification.classes and method != "eap":
        raise InputError("A mixture has only EAP scores, which average over its classes.")
    if method in ("wle", "ml"):
        if residual:
            raise InputError(f"'{method}' does not use the population, so it has no residual. Use eap or map.")
        table = likelihood_scores(solution, method, engine)
    else:
        table = _posterior_scores(fit, solution, method, residual, engine)
    return _as_given(fit, solution, table) if new is None else _in_order(table, new.persons[fit.id])


def class_probabilities(fit: FitRecord, engine: Engine) -> pl.DataFrame:
    if not fit.specification.classes or (solution := fit.solution) is None:
        raise InputError("Class probabilities need a mixture that still holds its data. Fit one with `classes`.")
    probabilities = solution.classes(engine)
    columns = {f"p{number + 1}": column for number, column in enumerate(probabilities.T)}
    table = solution.dataset.persons([fit.id]).with_columns(**{"class": probabilities.argmax(1) + 1}, **columns)
    return _as_given(fit, solution, table)


def plausible_values(fit: FitRecord, n: int, seed: int, engine: Engine) -> pl.DataFrame:
    if (solution := fit.solution) is None:
        raise InputError("This fit holds no data, as a saved fit never does. Fit the data with its items as `anchors`.")
    theta = plausible.plausible_values(solution, n, seed, engine)
    theta = np.linalg.inv(fit.frozen.rotation) @ theta if fit.specification.factors else theta
    table = solution.dataset.persons([fit.id]).hstack(plausible.value_columns(theta, list(fit.frozen.dimensions)))
    return _as_given(fit, solution, table)


def _posterior_scores(fit: FitRecord, solution: Solution, method: str, residual: bool, engine: Engine) -> pl.DataFrame:
    """Partition by partition, so that millions of persons are held only once."""
    parts = _modes(solution, residual, engine) if method == "map" else solution.persons(engine, residual)
    tables, unrotating = [], np.linalg.inv(fit.frozen.rotation)
    for (moments, responded), partition in zip(parts, solution.dataset.partitions, strict=True):
        moments = moments.transformed(unrotating)
        found = np.where(responded[:, None, None], np.stack([moments.mean, moments.sd], 2), np.nan)
        tables.append(partition.persons([fit.id]).with_columns(score_columns(found, fit.frozen.dimensions)))
    return pl.concat(tables)


def _as_given(fit: FitRecord, solution: Solution, table: pl.DataFrame) -> pl.DataFrame:
    if solution.dataset.cluster and fit.source and not is_stored(fit.source[0]):
        return _in_order(table, read_ids(*fit.source))
    return table


def _modes(solution: Solution, residual: bool, engine: Engine) -> Iterator[tuple[Moments, np.ndarray]]:
    model, values, accuracy = solution.model, solution.values, copy(solution.accuracy)
    ends = values.means[:, None] + accuracy.reach * [[-1], [1]]
    if not model.design.persons.levels and (tabulated := TabulatedModes.of(model, values, ends)):
        return engine.sweep(partial(tabulated.of_persons, residual), model.sources)
    accuracy.nodes = 1  # the one node stands at the mode
    return replace(solution, accuracy=accuracy).persons(engine, residual)


def _in_order(table: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """Partitions keep schools together, which is not the order that the caller knows."""
    return table[Units(table.select(ids.name)).index(ids.to_frame())]


def _solution_on(fit: FitRecord, new: NewData, engine: Engine) -> Solution:
    if not new.has_responses:
        wanted = f"a column '{new.layout.response}'" if new.layout.response else "a column for each item"
        raise InputError(
            f"The data have no responses to score: they need {wanted}. "
            "If long data call their response column otherwise, name it with `response`."
        )
    # The effects of nested levels come from these persons' own responses.
    shared = chosen_levels(fit, True) - {":".join(key) for key in fit.frozen.levels}
    applied, known = apply(fit, new, engine), partial(estimated_effects, fit, shared)
    values, dataset = applied.values(known), new.answered(fit.specification.missing)[0]
    model = applied.model(dataset, values)
    persons, departures = model.design.persons, applied.prior_means(values, known) - values.means[applied.stratum]
    largest = max((np.abs(persons.effect_design(level, new.persons)).max() for level in persons.levels), default=0)
    accuracy = accuracy_reaching(model, values.regression, departures, largest)
    accuracy.fineness = accuracy.level_fineness = fit.frozen.fineness
    return Solution(dataset, model, np.zeros(0), np.zeros((0, 0)), accuracy)
