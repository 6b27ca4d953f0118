"""Priors on guessing and on slopes, applied once on the driver."""

import numpy as np

from eirm_core.model.families import Logit
from eirm_core.model.model import Model
from eirm_core.model.parameters import Entries, ParameterMap, Values


class Priors:
    """A Beta(a, b) density on c, which acts like a - 1 lucky and b - 1 unlucky guesses; a normal one on slopes."""

    def __init__(self, model: Model) -> None:
        spec, places = model.design.spec, model.parameters.positions.coefficients
        self.lucky, self.unlucky = (shape - 1 for shape in spec.guessing_prior)
        self.guesses = _distinct(model.parameters, places[model.design.on_items.step == 0, 0, 0])
        self.slopes = _distinct(model.parameters, places[:, 0, 1:].ravel()[: None if spec.slope_prior else 0])
        self.slope_mean, self.slope_sd = spec.slope_prior or (1.0, 1.0)

    def at(self, values: Values) -> tuple[float, np.ndarray, Entries]:
        """The log density, its gradient in the flat values, and its negative Hessian."""
        coefficients = values.coefficients.ravel()
        logit, z = coefficients[self.guesses], (coefficients[self.slopes] - self.slope_mean) / self.slope_sd
        log_c, missed = Logit().log_cdf(logit)
        value = (self.lucky * log_c + self.unlucky * (log_c - logit)).sum() - z @ z / 2
        places, gradient = np.append(self.guesses, self.slopes), np.zeros(values.size)
        gradient[places] = np.append(self.lucky * missed - self.unlucky * (1 - missed), -z / self.slope_sd)
        bend = np.append((self.lucky + self.unlucky) * missed * (1 - missed), np.full(len(z), self.slope_sd**-2))
        return value, gradient, (places, places, bend)


def _distinct(parameters: ParameterMap, places: np.ndarray) -> np.ndarray:
    """One of each set of places that always hold the same estimated value, so that its prior counts once."""
    marks = parameters.matrix[places] @ np.random.default_rng(0).uniform(1, 2, len(parameters))
    _, first = np.unique(marks, return_index=True)
    return places[first[marks[first] != 0]]
