"""The prior on guessing, applied once on the driver."""

import numpy as np

from eirm_core.errors import DesignError
from eirm_core.model.families import Logit
from eirm_core.model.model import Model
from eirm_core.model.parameters import Entries, Values


class GuessingPrior:
    """A Beta(a, b) density on c, which acts like a - 1 lucky and b - 1 unlucky guesses. Cells that share c share it."""

    def __init__(self, model: Model) -> None:
        self.lucky, self.unlucky = (shape - 1 for shape in model.design.spec.guessing_prior)
        if min(self.lucky, self.unlucky) < 0:
            raise DesignError("Both numbers of `guessing_prior` must be at least 1; (1, 1) means no prior.")
        places = model.parameters.positions.coefficients[model.design.on_items.step == 0, 0, 0]
        rows = model.parameters.matrix[places] @ np.random.default_rng(0).uniform(1, 2, len(model.parameters))
        _, first = np.unique(rows, return_index=True)
        self.places = places[first[rows[first] != 0]]

    def at(self, values: Values) -> tuple[float, np.ndarray, Entries]:
        """The log density, its gradient in the flat values, and its negative Hessian."""
        logit = values.coefficients.ravel()[self.places]
        log_c, unlucky = Logit().log_cdf(logit)
        gradient = np.zeros(values.size)
        gradient[self.places] = self.lucky * unlucky - self.unlucky * (1 - unlucky)
        value = (self.lucky * log_c + self.unlucky * (log_c - logit)).sum()
        return value, gradient, (self.places, self.places, (self.lucky + self.unlucky) * unlucky * (1 - unlucky))
