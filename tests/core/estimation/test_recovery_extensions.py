"""Variants of MIRID, dependence and mixture models that have no published fit: simulation recovers the truth."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import oracle
from eirm_core import InputError, Mirid, fit, load_fit, previous_response
from oracle import assert_near, estimate

B = np.linspace(-1.5, 1.5, 12)
MIRID = Mirid("family", "part", "whole")
MIRID_ITEMS = oracle.item_table(
    18, family=np.arange(18) % 6, part=np.repeat(["norm", "harm", "whole"], 6), known=np.tile([1, 2], 9)
)
MIRID_TRUTH = {"weight[norm]": 0.5, "weight[harm]": 0.7, "composite": 0.2}


def mirid_easiness(rng):
    parts = rng.normal(size=(2, 6))
    return np.append(parts, 0.2 + [0.5, 0.7] @ parts)


def test_mirid_with_known_and_with_free_slopes(tmp_path):
    rng = np.random.default_rng(1)
    data = oracle.wide(
        oracle.binary(rng, MIRID_ITEMS["known"].to_numpy() * rng.normal(0, 0.8, (3000, 1)) + mirid_easiness(rng))
    )
    known = fit(data, MIRID_ITEMS, mirid=MIRID, slopes="~ 0 + offset(known)")
    assert_near(known, MIRID_TRUTH | {"var(id)": 0.64})
    assert_near(fit(data, MIRID_ITEMS, mirid=MIRID, model="2pl"), MIRID_TRUTH | {"slope:item[q14]": 1.6})
    known.save(tmp_path)
    assert_allclose(load_fit(tmp_path).scores(data=data)["theta"], known.scores()["theta"], atol=1e-4)


def test_mirid_with_a_dimension_for_each_component():
    rng = np.random.default_rng(2)
    theta = rng.multivariate_normal(np.zeros(3), 0.5 + 0.5 * np.eye(3), 2000)
    data = oracle.wide(oracle.binary(rng, np.repeat(theta, 6, 1) + mirid_easiness(rng)))
    fitted = fit(data, MIRID_ITEMS, mirid=MIRID, formula="~ 0 + item + (0 + part | id)")
    assert_near(fitted, MIRID_TRUTH | {"cov(part[harm], part[norm] | id)": 0.5})


def test_bundles_of_three_with_slopes_beside_single_items():
    rng = np.random.default_rng(3)
    theta, a = rng.normal(size=4000), np.tile([0.8, 1.2, 1.5], 4)
    patterns = np.indices((2, 2, 2)).reshape(3, -1).T
    scores = oracle.binary(rng, a * theta[:, None] - B)
    for members in (slice(0, 3), slice(3, 6)):
        logits = (a[members] * theta[:, None] - B[members]) @ patterns.T - 0.6 * special.comb(patterns.sum(1), 2)
        scores[:, members] = patterns[oracle.draw(rng, special.softmax(logits, 1).T).astype(int)]
    items = oracle.item_table(12, passage=["a"] * 3 + ["b"] * 3 + [None] * 6)
    fitted = fit(oracle.wide(scores), items, model="2pl", bundles="passage", dependence="~ 1")
    assert_near(
        fitted, {"dependence:(Intercept)": -0.6, "slope:item[q03]": 1.5, "item[q05]": -B[4], "slope:item[q08]": 1.2}
    )
    assert fitted.n_responses == scores.size

    scores[7, 4] = np.nan
    with pytest.raises(InputError, match="id '7' does not have exactly one response to each item of the bundle q04"):
        fit(oracle.wide(scores), items, bundles="passage")


def test_a_decaying_lag():
    rng = np.random.default_rng(4)
    theta, scores = rng.normal(size=3000), np.zeros((3000, 15))
    for item, b in enumerate(B, 3):
        scores[:, item] = oracle.binary(rng, theta - b + scores[:, item - 3 : item] @ 0.6 ** np.array([3, 2, 1]))
    long = pl.DataFrame(
        {"id": np.repeat(np.arange(3000), 12), "item": np.tile(np.arange(12), 3000), "y": scores[:, 3:].ravel()}
    )
    for lag in (1, 2, 3):
        long = previous_response(long, "id", "y", name=f"lag{lag}", lag=lag)
    fitted = fit(long, formula="y ~ 0 + item + lag1 + lag2 + lag3 + (1 | id)", decay=["lag1", "lag2", "lag3"])
    assert_near(fitted, {"decay": 0.6, "var(id)": 1})
    assert fitted.n_parameters == 14


def test_saltus_with_class_variances_probabilities_and_the_plain_likelihood():
    rng = np.random.default_rng(5)
    leapt, hard = rng.random(2500) < 0.3, np.arange(12) % 2
    scores = oracle.binary(
        rng, rng.normal(leapt * 0.5, 1 - 0.3 * leapt)[:, None] - B + 3 * leapt[:, None] * (hard - 0.5)
    )
    leap = 'I((class == "2") * (hard - 0.5))'
    formula = f"~ 0 + item + {leap} + (1 | id)"
    items = oracle.item_table(12, hard=hard)
    fitted = fit(oracle.wide(scores), items, formula=formula, group="class", classes=2, starts=3, start={leap: 1})
    assert_near(fitted, {leap: 3, "class[2]": 0.5, "var(id)[1]": 1, "var(id)[2]": 0.49, "share(class[2])": 0.3})

    def joint(k):
        curves = [
            oracle.probabilities("binary", oracle.GRID, 1, b) for b in fitted.items.filter(pl.col("class") == k)["b"]
        ]
        mean, sd = estimate(fitted, "class[2]") * (k == 2), estimate(fitted, f"sd(id)[{k}]")
        return estimate(fitted, f"share(class[{k}])") * np.exp(oracle.marginal(scores, curves, mean, sd))

    assert fitted.deviance == pytest.approx(-2 * np.log(joint(1) + joint(2)).sum(), abs=0.01)
    assert_allclose(fitted.class_probabilities()["p2"], joint(2) / (joint(1) + joint(2)), atol=1e-4)
    assert (fitted.n_persons, fitted.n_responses, fitted.scores().height) == (2500, scores.size, 2500)


def test_hybrid_of_a_trait_and_a_class_that_guesses():
    rng = np.random.default_rng(6)
    guesses = rng.random((2500, 1)) < 0.2
    scores = oracle.binary(rng, np.where(guesses, -1.0, rng.normal(1, 1, (2500, 1)) - 1.5 * B))
    able = 'as.numeric(class == "1")'
    fitted = fit(
        oracle.wide(scores), "q*", formula=f"~ 0 + item:{able} + I(1 - {able}) + (0 + {able} | id)", classes=2, starts=3
    )
    assert_near(fitted, {"share(class[2])": 0.2, f"I(1 - {able})": -1, f"var({able} | id)": 1})


def test_the_largest_class_comes_first_whatever_the_seed_and_weights_get_a_sandwich():
    rng = np.random.default_rng(7)
    other = rng.random((1500, 1)) < 0.35
    scores = oracle.binary(rng, 1.3 * rng.normal(other, 1) - np.where(other, B[::-1], B))
    settings = {"formula": "~ 0 + item:class + (1 | id)", "slopes": "~ 0 + class", "classes": 2, "starts": 1}
    fits = [
        fit(oracle.wide(scores, w=np.ones(1500)), "q*", **settings, seed=seed, weight=weight)
        for seed, weight in ((1, None), (2, None), (3, None), (4, "w"))
    ]
    for fitted in fits:
        assert_near(fitted, {"share(class[1])": 0.65})
        assert_allclose(fitted.parameters["estimate"], fits[0].parameters["estimate"], atol=2e-3)
    assert_allclose(fits[3].parameters["se"], fits[0].parameters["se"], rtol=0.2)


def test_free_and_fixed_points_find_an_ability_distribution_that_is_not_normal():
    rng = np.random.default_rng(8)
    points, masses = np.array([0.0, -2.0, 2.0]), [0.5, 0.3, 0.2]
    data = oracle.wide(oracle.binary(rng, rng.choice(points, (2000, 1), p=masses) - B))
    free = fit(data, "q*", formula="~ 0 + item + class", classes=3, starts=2)
    assert_near(free, {"class[2]": -2, "class[3]": 2, "share(class[1])": 0.5, "share(class[3])": 0.2})
    fixed = fit(data, "q*", formula="~ 0 + item + offset(2 * as.numeric(class) - 4)", classes=3, starts=1)
    assert_near(fixed, {"share(class[1])": 0.3, "share(class[2])": 0.5, "item[q01]": -B[0]})
    assert stats.chi2.sf(fixed.deviance - free.deviance, 2) > 0.001


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": 2}, "Nothing tells the classes apart"),
        ({"classes": 2, "formula": "~ class + (1 | id) + (1 | item)"}, "random terms over id only"),
        ({"mirid": Mirid("family", "part", "sum")}, "one item with 'sum'"),
        ({"bundles": "known"}, "up to 6 binary items"),
        ({"bundles": "family", "formula": "~ part + (1 | id)"}, "part"),
        ({"decay": ["lag1"]}, "does not have"),
        ({"start": {"var(idd)": 1}}, "Did you mean 'var"),
    ],
)
def test_refusals(settings, message):
    rng = np.random.default_rng(9)
    with pytest.raises(InputError, match=message):
        fit(oracle.wide(oracle.binary(rng, rng.normal(size=(200, 1)) + np.zeros(18))), MIRID_ITEMS, **settings)
