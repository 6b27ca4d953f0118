"""How long a step in the parameters is, in logits."""

import numpy as np

from eirm_core.model.model import Model
from eirm_core.model.parameters.sides import VARIANCE

LONGEST_MOVE = 3.0  # logits


def length(model: Model, x: np.ndarray, step: np.ndarray) -> float:
    """The most that a short step moves any value."""
    return np.abs(model.parameters.jacobian(x) @ step * model.units.flat()).max()


def shortened(model: Model, x: np.ndarray, step: np.ndarray) -> np.ndarray:
    """No quadratic model holds over more than a few logits."""
    parameters, k = model.parameters, len(model.design.persons.centre)
    before, after = parameters.values(x), parameters.values(x + step)
    of_regressors = (after.regression - before.regression)[:k]
    moves = (
        (after.coefficients - before.coefficients)[:, 0],
        after.means - before.means,
        of_regressors * model.units.regression[:k] / 2 * _uncancelled(model, of_regressors),
        after.class_logits - before.class_logits,
        2 * (step / (1 + np.abs(x)))[np.array(parameters.sides) == VARIANCE],
    )
    longest = max(np.abs(move).max(initial=0) for move in moves)
    return step * min(1, LONGEST_MOVE / (longest + 1e-300))


def _uncancelled(model: Model, moves: np.ndarray) -> np.ndarray:
    """(d,) the share of these moves that reaches the logits. Those of a year and its square all but cancel."""
    gram = model.first_pass.regressor_gram[: len(moves), : len(moves)]
    return np.sqrt(np.clip((gram @ moves * moves).sum(0) / (np.diag(gram) @ moves**2 + 1e-300), 0, 1))
