"""The origin and the unit of theta, where anchors, offsets and shared terms have a say in them."""

import itertools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core import fit

# Section 7 of the LSAT, as printed by Bock and Lieberman (1970). mirt gives its 2PL a deviance of 5317.61.
LSAT = [
    12, 19, 1, 7, 3, 19, 3, 17, 10, 5, 3, 7, 7, 23, 8, 28, 7, 39, 11, 34, 14, 51, 15, 90, 6, 25, 7, 35, 18, 136, 32,
    308,
]  # fmt: skip
N, DOMAIN = 1200, np.arange(12) % 2
ITEMS = oracle.item_table(12, domain=np.array(["m", "r"])[DOMAIN])
SCHOOL = np.arange(N) // 20


@pytest.mark.parametrize(("n", "stretch", "shift"), [(1, 1, 2), (2, 1, 1), (5, 1, -3), (5, 100, 500), (2, 0.3, 4)])
def test_anchored_difficulties_only_place_the_scale(n, stretch, shift):
    wide = oracle.wide(np.repeat(list(itertools.product((0, 1), repeat=5)), LSAT, 0))
    free = fit(wide, "q*", model="2pl").items
    anchored = fit(wide, "q*", model="2pl", anchors=free.head(n).select("item", pl.col("b") * stretch + shift))
    assert anchored.converged
    assert_allclose(anchored.deviance, 5317.61, atol=0.01)
    assert_allclose(anchored.items["population_mean", "population_sd"][0], [[shift, stretch]], atol=0.01 * stretch)


def test_anchored_difficulties_in_the_wrong_order_stop_the_fit_and_are_named():
    """The easier item is given the higher difficulty, which no finite unit can honour."""
    random = np.random.default_rng(3)
    wide = oracle.wide(oracle.binary(random, random.normal(size=(2000, 1)) - [0, 0.3, -1, -0.5, 0.5, 1]))
    anchors = pl.DataFrame({"item": wide.drop("id").columns[:2], "b": [0.1, 0.0]})
    found = fit(wide, "q*", model="2pl", anchors=anchors)
    assert not found.converged
    assert "do not tell the anchored difficulties apart" in found.notes[0]


def two_domains(weights, school_sd=0.0, seed=1):
    """The residual SDs are 1.5 and 0.6."""
    random = np.random.default_rng(seed)
    x, residual = random.normal(size=N), random.multivariate_normal([0, 0], [[2.25, 0.45], [0.45, 0.36]], N)
    theta = residual + np.outer(x, weights) + random.normal(0, school_sd, 60)[SCHOOL, None]
    return oracle.wide(oracle.binary(random, theta[:, DOMAIN] - np.linspace(-1, 1, 12)), x=x, school=SCHOOL)


@pytest.mark.parametrize(
    ("term", "weight", "school_sd", "variances"),
    [
        ("x", 0.8, 0, [1, 0.16]),
        ("(1 | school)", 0, 0.8, [1, 0.16]),
        ("offset(x)", 1, 0, [2.25, 0.36]),
        ("trait(x:domain)", 0.8, 0, [1, 1]),
    ],
)
def test_a_2pl_estimates_the_variances_that_its_slopes_cannot_absorb(term, weight, school_sd, variances):
    wide, formula = two_domains([weight, weight], school_sd), f"~ 0 + item + {term} + (0 + domain | id)"
    rasch, found = (fit(wide, ITEMS, formula=formula, model=model) for model in ("rasch", "2pl"))
    assert found.converged
    assert found.deviance < rasch.deviance
    assert_allclose(found.variances["estimate"][:2], variances, rtol=0.45)


def test_a_shared_weight_that_is_too_weak_leaves_the_unit_to_convention():
    found = fit(two_domains([0.0, -0.03], seed=2), ITEMS, formula="~ 0 + item + x + (0 + domain | id)", model="2pl")
    assert found.converged
    assert "too weak to tell a dimension's unit" in found.notes[0]
    assert_allclose(found.variances["estimate"][:2], 1)


def test_a_shared_weight_with_opposite_signs_is_named():
    found = fit(two_domains([0.5, -0.5]), ITEMS, formula="~ 0 + item + x + (0 + domain | id)", model="2pl")
    assert not found.converged
    assert "does not act on it as the formula says" in found.notes[0]
