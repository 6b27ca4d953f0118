"""Dependence between items beyond the model: odds ratios beside simulated ones, and testlets read as correlations."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtr

from eirm_core.analysis.applying import read_for
from eirm_core.analysis.simulation import Simulator
from eirm_core.diagnostics.pairs import pair_sums
from eirm_core.diagnostics.posteriors import solution_of
from eirm_core.engine import serial_blas
from eirm_core.errors import DesignError, InputError
from eirm_core.model.families import Sequential
from eirm_core.model.new_data import NewData
from eirm_core.results.fit import Fit

MAX_ITEMS = 2_000
N_KEPT = 3  # simulated data sets that get a column of their own


@dataclass(frozen=True)
class OddsRatios:
    """
    pairs : item, other and n, for the pairs that someone took together; then the log odds ratio `observed`, the one
            `expected` from the mean simulated counts, their `difference`, that difference as a `z` in standard
            deviations of the simulations, and `simulated1` to `simulated3`
    """

    items: list[str]
    pairs: pl.DataFrame

    def plot(self) -> str:
        """One HTML page, with the observed matrix beside those of the simulated data."""
        from eirm_core.plots.dependence import odds_ratio_page

        return odds_ratio_page(self.items, self.pairs)


@dataclass(frozen=True)
class MarginalProbit:
    """
    items        : the `threshold` that a unit normal latent response must pass, the `proportion` that does, and
                   the curve Phi(a (theta - b)) along the first dimension with the others averaged out
    correlations : item, other and the `correlation` of their latent responses
    """

    items: pl.DataFrame
    correlations: pl.DataFrame


def log_odds_ratios(fit: Fit, data: Any = None, *, simulations: int = 20, seed: int = 1) -> OddsRatios:
    """Of each pair of items, with .5 added to the four counts. A score counts as high from half its maximum up.

    data : read as in `Fit.predict`; by default the data of the fit
    """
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
    spread = np.std(simulated, 0, ddof=1)
    columns = {"item": names.gather(first), "other": names.gather(second), "n": observed.sum(0).round().astype(int)}
    columns |= {"observed": real, "expected": expected, "difference": real - expected}
    columns |= {"z": (real - expected) / np.where(spread > 0, spread, np.nan)}
    columns |= {f"simulated{number + 1}": simulated[number] for number in range(N_KEPT)}
    return OddsRatios(names.to_list(), pl.DataFrame(columns, nan_to_null=True))


def marginal_probit(fit: Fit) -> MarginalProbit:
    """A probit model with its persons' effects averaged out, which makes it a multivariate probit model."""
    solution = solution_of(fit)
    model, design, values = solution.model, solution.model.design, solution.values
    is_binary = all(type(family) is Sequential and family.n_categories == 2 for family in design.models.families)
    if fit.specification.link != "probit" or not is_binary:
        raise DesignError("The marginal reading is exact only for binary items, without guessing and with link probit.")
    if values.regression.size or len(values.means) > 1 or design.on_items.survey.cells or design.on_items.n_covariates:
        raise DesignError("The marginal reading needs one population: no groups, schools or predictors of persons.")
    intercept, loadings = values.coefficients[:, 0, 0], values.coefficients[:, 0, 1:]
    covariance, means = values.covariances[0], values.means[0]
    shared = loadings @ covariance @ loadings.T
    sd, mean = np.sqrt(1 + np.diag(shared)), intercept + loadings @ means
    slope = loadings @ covariance[0] / (covariance[0, 0] or np.nan)
    names = model.design.reader.items["item"].cast(pl.String)
    items = {"item": names, "threshold": -mean / sd, "proportion": ndtr(mean / sd)}
    items |= {
        "a": slope / np.sqrt(sd**2 - slope**2 * covariance[0, 0]),
        "b": means[0] - mean / np.where(slope == 0, np.nan, slope),
    }
    first, second = np.triu_indices(len(names), 1)
    pairs = {"item": names.gather(first), "other": names.gather(second)}
    pairs |= {"correlation": (shared / np.outer(sd, sd))[first, second]}
    return MarginalProbit(pl.DataFrame(items, nan_to_null=True), pl.DataFrame(pairs))


def _responses(fit: Fit, new: NewData) -> list[np.ndarray]:
    """The person, the item and the score of each, person by person."""
    dataset, order = new.answered(fit.specification.missing)
    parts = [partition.responses(fit.specification.missing, []) for partition in dataset.partitions]
    person = np.repeat(order, np.concatenate([np.diff(part.offsets) for part in parts]))
    item, score = np.concatenate([part.item for part in parts]), np.concatenate([part.score for part in parts])
    by_person = np.argsort(person, kind="stable")
    return [own[by_person] for own in (person, item, score)]


def _counts(fit: Fit, new: NewData, person: np.ndarray, item: np.ndarray, score: np.ndarray) -> np.ndarray:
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
