"""Tables from raw scores to abilities, for a fixed set of items."""

from typing import Any

import numpy as np
import polars as pl

from eirm_core.assessment.linking.item_parameters import calibrated, curves_of, populations_of, slopes_are_fixed
from eirm_core.errors import DesignError
from eirm_core.model.items.curves import Normal, Terms
from eirm_core.results.scores.point_estimates import ScoreMethod, estimator


def conversion_table(items: Any, method: ScoreMethod = "wle", prior: tuple[float, float] | None = None) -> pl.DataFrame:
    """raw_score, theta and se for a person who took all these items, from the likelihood of the raw score alone.

    With equal slopes and the logit link the raw score tells all, and these are the persons' own scores.

    prior : the mean and SD of theta, for "eap" and "map"; by default those of the population that `items` records
    """
    items = calibrated(items)
    if items["domain"].n_unique() != 1:
        raise DesignError("A conversion table needs the items of exactly one domain. Filter the table first.")
    curves = curves_of(items)
    chosen = estimator(curves, method, _prior(items, prior) if method in ("eap", "map") else Normal())
    terms = _of_total(curves.terms(chosen.nodes), curves.cells.first_outcome)
    theta, se = chosen.estimates(chosen.table(terms, np.zeros(len(terms.value), int)))
    return pl.DataFrame({"raw_score": np.arange(len(theta)), "theta": theta, "se": se}, nan_to_null=True)


def _prior(items: pl.DataFrame, given: tuple[float, float] | None) -> Normal:
    """Estimated slopes imply a standard normal, but slopes of 1 leave the variance open."""
    if given is not None:
        if len(given) != 2 or not given[1] > 0:
            raise DesignError("`prior` takes the mean and the positive standard deviation of theta.")
        return Normal(*given)
    if recorded := populations_of(items).get(items["domain"][0]):
        return recorded
    if slopes_are_fixed(items):
        raise DesignError(
            "These items do not record their population, which EAP and MAP need. Give `prior=(mean, sd)`."
        )
    return Normal()


def _of_total(terms: Terms, first_outcome: np.ndarray) -> Terms:
    """Lord and Wingersky's recursion, in logs. A sum's derivatives are moments over the ways to reach it."""
    value, slope, bend = np.zeros((3, 1, terms.value.shape[1]))
    for outcomes in np.split(np.arange(first_outcome[-1]), first_outcome[1:-1]):
        ways = np.zeros((3, len(outcomes), len(value) + len(outcomes) - 1, value.shape[1]))
        ways[0] = -np.inf
        for score, row in enumerate(outcomes):
            added = value + terms.value[row], slope + terms.slope[row], bend + terms.bend[row]
            ways[:, score, score : score + len(value)] = added
        value = np.logaddexp.reduce(ways[0])
        share = np.exp(ways[0] - value)
        slope = (share * ways[1]).sum(0)
        bend = (share * (ways[2] - (ways[1] - slope) ** 2)).sum(0)
    return Terms(value, slope, bend)
