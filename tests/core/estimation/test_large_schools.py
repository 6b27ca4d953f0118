"""With few large schools, the information on the items' origin is a small difference of large sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core import fit
from eirm_core.engine import Threads
from eirm_core.likelihood.objective import Objective
from eirm_core.likelihood.persons.integral import Need


def by_differences(solution):
    """The information from the gradient alone."""
    objective = Objective(solution.model, Threads())
    rules = objective.evaluate(solution.x, Need.VALUE, "step").rules.finer()

    def gradient(step):
        return objective.evaluate(solution.x + step, Need.GRADIENT, "difference", rules).gradient

    return np.array([gradient(-step) - gradient(step) for step in 1e-4 * np.eye(len(solution.x))]) / 2e-4


@pytest.mark.parametrize(("spread", "predictors"), [(0.5, ""), (0.07, ""), (0.5, " + x + twin")])
def test_standard_errors_match_differences_of_the_gradient(spread, predictors):
    rng, school = np.random.default_rng(1), np.arange(30_000) // 3000
    theta = spread * rng.normal(size=10)[school] + rng.normal(size=len(school))
    scores = oracle.binary(rng, theta[:, None] - np.linspace(-1.8, 1.8, 10))
    x, noise = rng.normal(size=(2, len(school)))
    data = oracle.wide(scores, school=school, x=x, twin=x + noise / 100)
    fitted = fit(data, "q*", formula="~ 0 + item + (1 | id) + (1 | school)" + predictors)
    expected = np.diag(np.linalg.inv(by_differences(fitted.solution)))
    assert fitted.converged
    assert_allclose(np.sqrt(np.diag(fitted.solution.covariance)), np.sqrt(expected), rtol=2e-3)
