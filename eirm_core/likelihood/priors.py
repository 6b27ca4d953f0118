"""Priors on guessing and on slopes, applied once on the driver."""

import numpy as np

from eirm_core.model.items.links import LINKS, Logit
from eirm_core.model.model import Model
from eirm_core.model.parameters.map import Entries, ParameterMap, Values

ORDINARY_SLOPE = 4.0  # logits; up to here the default prior on a 3PL item's slope is flat
STEEP_SD = 1.0  # of its normal tails


class Priors:
    """A Beta(a, b) density on c, which acts like a - 1 lucky and b - 1 unlucky guesses; a normal one on slopes.

    Beside guessing, a step can fit a hard item as well as a curve does, and its slope then has no finite estimate.
    So without a `slope_prior`, the slopes of 3PL items get a density with a flat top and normal tails.
    """

    def __init__(self, model: Model) -> None:
        spec, parameters, on_items = model.design.spec, model.parameters, model.design.on_items
        places = parameters.positions.coefficients[:, 0]
        self.lucky, self.unlucky = (shape - 1 for shape in spec.guessing_prior)
        self.guesses = _distinct(parameters, places[on_items.step == 0, 0])
        if spec.slope_prior:
            self.slopes = _distinct(parameters, places[:, 1:].ravel())
            (self.slope_mean, self.slope_sd), self.flat = spec.slope_prior, 0.0
        else:
            self.slopes = _distinct(parameters, places[model.design.has_guessing, 1:].ravel())
            anchored = np.abs(parameters.offset[places[:, 1:]])
            typical = np.median(anchored[anchored > 0]) if anchored.any() else 0.0
            unit = LINKS[spec.link].logits_per_unit
            self.slope_mean, self.slope_sd, self.flat = 0.0, STEEP_SD / unit, max(ORDINARY_SLOPE / unit, 2 * typical)

    def at(self, values: Values) -> tuple[float, np.ndarray, Entries]:
        """The log density, its gradient in the flat values, and its negative Hessian."""
        logit, z = values.coefficients.ravel()[self.guesses], self.slope_departures(values)
        log_c, missed = Logit().log_cdf(logit)
        value = (self.lucky * log_c + self.unlucky * (log_c - logit)).sum() - z @ z / 2
        places, gradient = np.append(self.guesses, self.slopes), np.zeros(values.size)
        gradient[places] = np.append(self.lucky * missed - self.unlucky * (1 - missed), -z / self.slope_sd)
        of_slopes = ((z != 0) | (not self.flat)) / self.slope_sd**2
        bend = np.append((self.lucky + self.unlucky) * missed * (1 - missed), of_slopes)
        return value, gradient, (places, places, bend)

    def slope_departures(self, values: Values) -> np.ndarray:
        """How many standard deviations each of `slopes` lies beyond the top of its prior."""
        departure = values.coefficients.ravel()[self.slopes] - self.slope_mean
        return (departure - np.clip(departure, -self.flat, self.flat)) / self.slope_sd


def _distinct(parameters: ParameterMap, places: np.ndarray) -> np.ndarray:
    """One of each set of places that always hold the same estimated value, so that its prior counts once."""
    marks = parameters.matrix[places] @ np.random.default_rng(0).uniform(1, 2, len(parameters))
    _, first = np.unique(marks, return_index=True)
    return places[first[marks[first] != 0]]
