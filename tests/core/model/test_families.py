import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import oracle
from eirm_core.model.items.families import Adjacent, Baseline, Cumulative, Guessing, Sequential
from eirm_core.model.items.links import LINKS, Logit

CDFS = {LINKS[name]: cdf for name, cdf in oracle.CDFS.items()}
FAMILIES = [
    *((Sequential(2, link), "binary") for link in CDFS),
    *((Guessing(2, link), "binary") for link in CDFS),
    *((Sequential(4, link), "sequential") for link in CDFS),
    *((Cumulative(4, link), "cumulative") for link in CDFS),
    (Adjacent(4, Logit()), "adjacent"),
    (Baseline(4, Logit()), "baseline"),
]
each_family = pytest.mark.parametrize(("family", "model"), FAMILIES, ids=[repr(family) for family, _ in FAMILIES])
STEPS = np.array([-0.8, 0.1, 1.3])


def predictors(family, theta):
    eta = theta - STEPS[: family.n_steps, None]
    return np.vstack([eta, np.full(len(theta), special.logit(0.2))]) if isinstance(family, Guessing) else eta


@each_family
def test_probabilities_are_the_textbook_ones(family, model):
    theta = np.linspace(-3, 3, 7)
    c = 0.2 * isinstance(family, Guessing)
    expected = oracle.probabilities(model, theta, 1.0, STEPS[: family.n_steps], c, CDFS[family.link])
    # The oracle subtracts from 1, and so has no digits below 1e-16.
    assert_allclose(np.exp(family.categories(predictors(family, theta)).value), expected, rtol=1e-9, atol=1e-15)


@each_family
def test_derivatives_are_the_slopes_of_the_log_probability(family, model):
    eta = predictors(family, np.linspace(-3, 3, 7))
    terms = family.categories(eta, curvature=True)
    zero = np.zeros(len(eta))
    assert_allclose(
        terms.gradient, oracle.gradient(lambda h: family.categories(eta + h[:, None]).value, zero), atol=1e-8
    )
    slopes = oracle.gradient(lambda h: family.categories(eta + h[:, None]).gradient, zero)
    assert_allclose(terms.curvature, -slopes, atol=1e-7)
    assert_allclose(family.information(eta), (terms.curvature * np.exp(terms.value)).sum(2), atol=1e-10)


@each_family
def test_extreme_predictors_stay_finite(family, model):
    terms = family.categories(predictors(family, np.array([-900.0, -40.0, 40.0, 900.0])), curvature=True)
    assert all(np.isfinite(part).all() for part in terms)
    assert_allclose(np.exp(terms.value).sum(0), 1)
