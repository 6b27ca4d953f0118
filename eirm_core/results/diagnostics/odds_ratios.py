"""Dependence between items beyond the model: their odds ratios beside those of simulated data."""

from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from eirm_core.engine import serial_blas
from eirm_core.errors import DesignError, InputError
from eirm_core.results.diagnostics.pairs import pair_sums
from eirm_core.results.new_data.applying import read_for
from eirm_core.results.new_data.new_data import NewData
from eirm_core.results.prediction.simulation import Simulator
from eirm_core.results.record.record import FitRecord

MAX_ITEMS = 2_000
N_KEPT = 3  # simulated data sets that get a column of their own


def odds_ratio_table(fit: FitRecord, data: Any, simulations: int, seed: int) -> tuple[list[str], pl.DataFrame]:
    """The items, and a row for each pair of them that someone took together."""
    if not (isinstance(simulations, Integral) and simulations >= N_KEPT and isinstance(seed, Integral)):
        raise InputError(f"`simulations` must be a whole number of at least {N_KEPT}, and `seed` a whole number.")
    fit.specification.estimator.require_population("a simulation")
    new = read_for(fit, data, None, None, None)
    if len(names := new.items.frame["item"].cast(pl.String)) > MAX_ITEMS:
        raise DesignError(f"The odds ratios are limited to {MAX_ITEMS:,} items, and the model has {len(names):,}.")
    if not new.has_responses:
        raise InputError("The data have no responses to compare with the model.")
    observed, simulator = _counts(fit, new, *_responses(fit, new)), Simulator(fit, new)
    cases = simulator.cases[np.argsort(new.person[simulator.cases], kind="stable")]
    first, second = np.nonzero(np.triu(observed.sum(0), 1))
    observed, total, simulated = observed[:, first, second], 0.0, []
    for number in range(simulations):
        scores = simulator.scores(seed * 1_000_003 + number)
        counts = _counts(fit, new, new.person[cases], new.item[cases], scores[cases])[:, first, second]
        total += counts
        simulated.append(_log_odds_ratio(counts))
    real, expected = _log_odds_ratio(observed), _log_odds_ratio(np.divide(total, simulations))
    sd = np.std(simulated, 0, ddof=1)
    columns = {"item": names.gather(first), "other": names.gather(second), "n": observed.sum(0).round().astype(int)}
    columns |= {"observed": real, "expected": expected, "difference": real - expected}
    columns |= {"z": (real - expected) / np.where(sd > 0, sd, np.nan)}
    columns |= {f"simulated{number + 1}": simulated[number] for number in range(N_KEPT)}
    return names.to_list(), pl.DataFrame(columns, nan_to_null=True)


def _responses(fit: FitRecord, new: NewData) -> list[np.ndarray]:
    """The person, the item and the score of each, person by person."""
    dataset, order = new.answered(fit.specification.missing)
    parts = [partition.responses(fit.specification.missing, []) for partition in dataset.partitions]
    person = np.repeat(order, np.concatenate([np.diff(part.offsets) for part in parts]))
    item, score = np.concatenate([part.item for part in parts]), np.concatenate([part.score for part in parts])
    by_person = np.argsort(person, kind="stable")
    return [own[by_person] for own in (person, item, score)]


def _counts(fit: FitRecord, new: NewData, person: np.ndarray, item: np.ndarray, score: np.ndarray) -> np.ndarray:
    """(4, n_items, n_items) persons who are high on both, the first, the second and neither."""
    column, top, n = fit.specification.weight, new.items.frame["max_score"].to_numpy(), new.persons.height
    weights = new.persons[column].cast(pl.Float64).to_numpy() if column else np.ones(n)
    sums = pair_sums(np.searchsorted(person, np.arange(n + 1)), item, len(top))
    weight, high = (weights / weights.mean())[person], 1.0 * (2 * score >= top[item])
    with serial_blas():
        mixed = sums(weight * high, 1 - high)
        return np.array([sums(weight * high, high), mixed, mixed.T, sums(weight * (1 - high), 1 - high)])


def _log_odds_ratio(counts: np.ndarray) -> np.ndarray:
    return np.array([1, -1, -1, 1]) @ np.log(counts + 0.5)
