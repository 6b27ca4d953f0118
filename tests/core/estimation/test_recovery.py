"""Simulation: the truth is recovered, and 95% intervals cover it about 95% of the time."""

import numpy as np
import polars as pl
import pytest

import oracle
from eirm_core import fit
from oracle import assert_near, estimate

A, B = np.array([0.8, 1.0, 1.2, 1.5, 1.1, 0.9, 1.3, 1.0]), np.linspace(-1.2, 1.2, 8)


def plain_2pl(rng):
    items = fit(oracle.wide(oracle.binary(rng, A * (rng.normal(size=(1500, 1)) - B))), "q*", model="2pl").items
    return np.append((items["a"] - A) / items["se_a"], (items["b"] - B) / items["se_b"])


def graded_in_booklets(rng):
    theta = rng.normal(size=1500)
    scores = np.column_stack(
        [
            oracle.draw(rng, oracle.probabilities("cumulative", theta, a, (b - 0.5, b + 0.5)))
            for a, b in zip(A, B, strict=True)
        ]
    )
    scores[(np.arange(8) // 2 == rng.integers(0, 4, (1500, 1)))] = np.nan
    items = fit(oracle.wide(scores), "q*", model="grm").items
    return np.concatenate(
        [(items[name] - truth) / items[f"se_{name}"] for name, truth in (("a", A), ("b1", B - 0.5), ("b2", B + 0.5))]
    )


def weighted_clusters(rng):
    """Able students are sampled less often, and students of a school resemble each other."""
    school = np.repeat(np.arange(100), 30)
    theta = rng.normal(0, 0.4**0.5, 100)[school] + rng.normal(0, 0.6**0.5, 3000)
    chance = np.where(theta > 0, 0.3, 0.8)
    frame = oracle.wide(oracle.binary(rng, theta[:, None] - B), school=school, w=1 / chance)
    fitted = fit(frame.filter(rng.random(3000) < chance), "q*", weight="w", cluster="school")
    return ((fitted.parameters["estimate"] - np.append(-B, 1)) / fitted.parameters["se"]).to_numpy()


def three_levels(rng):
    school, x = np.repeat(np.arange(100), 10), rng.normal(size=1000)
    theta = rng.normal(0, 0.3**0.5, 100)[school] + 0.4 * x + rng.normal(0, 0.7**0.5, 1000)
    frame = oracle.wide(oracle.binary(rng, theta[:, None] - B), school=school, x=x)
    table = fit(frame, "q*", formula="~ 0 + item + x + (1 | id) + (1 | school)").parameters
    return ((table["estimate"] - np.append(-B, [0.4, 0.7, 0.3])) / table["se"]).to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("study", [plain_2pl, graded_in_booklets, weighted_clusters, three_levels])
def test_intervals_cover(study):
    covered = np.abs([study(np.random.default_rng([11, run])) for run in range(200)]) < 1.96
    print(f"{study.__name__}: {covered.mean():.3f} of {covered.size} intervals cover")
    assert 0.93 < covered.mean() < 0.97
    assert covered.mean(0).min() > 0.89


def test_informative_sampling_of_schools_and_of_students():
    """Schools and students with low effects are sampled three times as often."""
    rng = np.random.default_rng(12)
    effect, residual = rng.normal(0, 0.3**0.5, 1200), rng.normal(0, 0.7**0.5, 120_000)
    school = np.repeat(np.arange(1200), 100)
    school_chance, chance = np.where(effect > 0, 0.2, 0.6), np.where(residual > 0, 0.25, 0.75)
    taken = (rng.random(1200) < school_chance)[school] & (rng.random(120_000) < chance)
    scores = oracle.binary(rng, (effect[school] + residual)[taken, None] - B)
    weights = {"w": 1 / (chance * school_chance[school])[taken], "sw": 1 / school_chance[school][taken]}
    frame, formula = oracle.wide(scores, school=school[taken], **weights), "~ 0 + item + (1 | id) + (1 | school)"
    truth = {"item[q01]": -B[0], "item[q08]": -B[7], "var(id)": 0.7, "var(school)": 0.3}
    assert_near(fit(frame, "q*", formula=formula, weight="w", school_weight="sw"), truth)
    assert_near(fit(frame, "q*", formula=formula, weight="w"), truth)
    assert estimate(fit(frame, "q*", formula=formula), "item[q01]") < -B[0] - 0.4


def test_random_slopes_and_crossed_groups():
    rng = np.random.default_rng(13)
    school, x, private = rng.integers(0, 150, 6000), rng.normal(size=6000), rng.integers(0, 2, 150)
    area = (school // 4 + rng.integers(0, 8, 6000)) % 40
    effects = rng.multivariate_normal([0, 0.4], [[0.3, 0.08], [0.08, 0.1]], 150)[school]
    theta = (
        effects[:, 0] + effects[:, 1] * x + 0.5 * private[school] + rng.normal(0, 0.4, 40)[area] + rng.normal(size=6000)
    )
    frame = oracle.wide(
        oracle.binary(rng, A * (theta[:, None] - B)), school=school, area=area, x=x, private=private[school]
    )
    fitted = fit(
        frame, "q*", model="2pl", formula="~ 0 + item + x + private + (1 | id) + (1 + x | school) + (1 | area)"
    )
    truth = {"x": 0.4, "private": 0.5, "var(school)": 0.3, "var(x | school)": 0.1, "var(area)": 0.16}
    assert_near(fitted, truth | {"cov((Intercept), x | school)": 0.08, "slope:item[q04]": 1.5})


def test_raters_fixed_and_random():
    rng = np.random.default_rng(14)
    person, item, _ = np.indices((800, 4, 2)).reshape(3, -1)
    rater, severity = rng.integers(0, 30, len(person)), rng.normal(0, 0.5, 30)
    theta = rng.normal(size=800)[person] - B[item] - severity[rater]
    score = oracle.draw(rng, oracle.probabilities("adjacent", theta, 1.0, (0, 0.8)))
    labels = ["weak", "fair", "good"]
    long = pl.DataFrame(
        {"id": person, "item": item, "rater": [f"r{r:02}" for r in rater], "y": np.take(labels, score.astype(int))}
    )
    fixed = fit(long, model="rsm", formula="y ~ 0 + item + rater + (1 | id)", labels=labels)
    assert_near(fixed, {"step[2]": -0.8, "var(id)": 1, "rater[r07]": severity[0] - severity[7]})
    random = fit(long, model="rsm", formula="y ~ 0 + item + (1 | id) + (1 | rater)", labels=labels)
    assert_near(random, {"step[2]": -0.8, "var(rater)": 0.25})
    assert np.corrcoef(random.random_effects("rater")["estimate"], -severity)[0, 1] > 0.95


def test_dif_in_the_slope_and_random_over_items():
    rng = np.random.default_rng(15)
    focal, kind = rng.integers(0, 2, 8000), np.arange(30) % 3 == 0
    theta = rng.normal(size=8000) - 0.5 * focal
    eta = (
        (1.2 + 0.5 * focal[:, None] * kind) * theta[:, None]
        - rng.normal(size=30)
        + focal[:, None] * rng.normal(0, 0.4, 30)
    )
    fitted = fit(
        oracle.wide(oracle.binary(rng, eta), focal=focal),
        oracle.item_table(30, kind=kind * 1),
        formula="~ 0 + item + focal + (1 | id) + (0 + focal | item)",
        slopes="~ 1 + focal:kind",
    )
    assert_near(fitted, {"focal": -0.5, "slope:(Intercept)": 1.2, "slope:focal:kind": 0.5, "var(focal | item)": 0.16})


def test_response_time_with_a_random_weight():
    rng = np.random.default_rng(16)
    person, item = np.indices((700, 8)).reshape(2, -1)
    time = rng.lognormal(size=len(person))
    eta = rng.normal(size=700)[person] + rng.normal(0.5, 0.6, 700)[person] * np.log(time) - B[item]
    long = pl.DataFrame({"id": person, "item": item, "time": time, "y": oracle.binary(rng, eta) == 1})
    fitted = fit(long, formula="y ~ 0 + item + log(time) + (1 + log(time) || id)")
    assert_near(fitted, {"log(time)": 0.5, "var(id)": 1, "var(log(time) | id)": 0.36})


def test_formulas_for_slopes_and_guessing():
    rng = np.random.default_rng(17)
    options, hard = np.tile([2, 5], 8), np.repeat([0, 1], 8)
    theta = rng.normal(size=8000)
    curves = [
        oracle.probabilities("binary", theta, 1.2 + 0.6 * h, b, 1 / k)
        for h, b, k in zip(hard, np.tile(B, 2), options, strict=True)
    ]
    frame, items = (
        oracle.wide(np.column_stack([oracle.draw(rng, c) for c in curves])),
        oracle.item_table(16, hard=hard, options=options),
    )
    fitted = fit(frame, items, model="3pl", slopes="~ hard", guessing="~ 0 + factor(options)", guessing_prior=(1, 1))
    assert_near(
        fitted, {"slope:hard": 0.6, "guessing:factor(options)[2]": 0, "guessing:factor(options)[5]": np.log(1 / 4)}
    )


def test_hundreds_of_predictors():
    rng = np.random.default_rng(18)
    x, weights = rng.normal(size=(5000, 200)), rng.normal(0, 0.05, 200)
    scores = oracle.binary(rng, (x @ weights + rng.normal(size=5000))[:, None] - B)
    names = [f"x{k}" for k in range(200)]
    fitted = fit(
        oracle.wide(scores, **dict(zip(names, x.T, strict=True))),
        "q*",
        formula=f"~ 0 + item + {' + '.join(names)} + (1 | id)",
    )
    table = fitted.parameters.filter(side="person")
    assert ((table["estimate"] - weights) / table["se"]).std() == pytest.approx(1, abs=0.15)


def test_exploratory_factors_rotate_to_the_simple_structure():
    rng = np.random.default_rng(19)
    loadings = np.kron(np.eye(2), np.full((5, 1), 1.4))
    theta = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 2500)
    fitted = fit(oracle.wide(oracle.binary(rng, theta @ loadings.T - rng.uniform(-1, 1, 10))), "q*", factors=2)
    found, se = (fitted.items.select(f"{name}_F1", f"{name}_F2").to_numpy() for name in ("a", "se_a"))
    order = slice(None, None, 1 if found[0, 0] > found[0, 1] else -1)
    assert (np.abs(found - loadings[:, order]) < 3.3 * se).all()
    assert_near(fitted, {"cor(F1, F2 | id)": 0.4})


def test_bifactor():
    rng = np.random.default_rng(20)
    passage = np.repeat([0, 1, 2], 4)
    eta = 1.3 * rng.normal(size=(1200, 1)) + rng.normal(size=(1200, 3))[:, passage] - rng.uniform(-1, 1, 12)
    items = oracle.item_table(12, passage=np.take(list("abc"), passage))
    formula = "~ 0 + item + (1 | id) + (0 + passage || id)"
    fitted = fit(oracle.wide(oracle.binary(rng, eta)), items, formula=formula, slopes="~ 0 + item:dimension")
    slopes = fitted.parameters.filter(side="slope")
    truth = np.where(slopes["term"].str.contains("Intercept"), 1.3, 1.0)
    assert fitted.n_parameters == 36
    assert ((slopes["estimate"] - truth).abs() < 3.5 * slopes["se"]).all()


def test_twelve_dimensions():
    rng = np.random.default_rng(21)
    passage = np.repeat(np.arange(11), 3)
    eta = rng.normal(size=(400, 1)) + rng.normal(size=(400, 11))[:, passage] - rng.uniform(-1, 1, 33)
    items = oracle.item_table(33, passage=[f"p{k}" for k in passage])
    fitted = fit(oracle.wide(oracle.binary(rng, eta)), items, formula="~ 0 + item + (1 | id) + (1 | id:passage)")
    assert fitted.integration_error < 0.01
    assert_near(fitted, {"var(id)": 1, "var(id:passage)": 1})
