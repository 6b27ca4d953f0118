"""Data at the edge of what can be fitted. Each gives the oracle's answer, or names the cause."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core import InputError, fit
from oracle import estimate

N, K = 600, 8
BASE = "~ 0 + item + (1 | id)"
SCHOOL = np.arange(N) // 20
FINE = np.linspace(-7, 7, 701)


def responses(n=N, k=K, slopes=1.0, shift=0.0, guessing=0.0, seed=5):
    rng = np.random.default_rng(seed)
    eta = slopes * ((rng.normal(size=n) + shift)[:, None] - np.linspace(-1.5, 1.5, k))
    return np.maximum(oracle.binary(rng, eta), rng.random((n, k)) < guessing)


PLAIN, GUTTMAN = responses(), responses(slopes=1e6)
ALL_OR_NONE = np.repeat(PLAIN[:, 3:4], K, 1)


def fitted_to(scores, columns=None, **settings):
    """Whatever the data, no table holds a NaN."""
    fitted = fit(oracle.wide(scores, **columns or {}), "q*", **settings)
    for table in (fitted.items, fitted.parameters, fitted.variances, fitted.effects, fitted.curves, fitted.scores()):
        assert np.isfinite(table.select(pl.selectors.float()).fill_null(0).to_numpy()).all()
    assert np.isfinite(fitted.deviance)
    return fitted


def log_likelihoods(scores, intercepts, slopes, guessing=0.0):
    items = zip(*np.broadcast_arrays(intercepts, slopes, guessing), strict=True)
    curves = [oracle.probabilities("binary", a * FINE, 1, -d, c) for d, a, c in items]
    return oracle.marginal(scores, curves, grid=FINE)


def assert_at_the_top(fitted, objective, errors=True):
    """`objective` takes the estimated rows of `parameters`. It is probed in units of their standard errors."""
    assert fitted.converged, fitted.notes
    x, se = fitted.parameters.drop_nulls("se").select("estimate", "se").to_numpy().T
    assert_allclose(oracle.gradient(lambda z: objective(x + se * z), 0 * x), 0, atol=0.02)
    if errors:
        assert fitted.deviance == pytest.approx(-2 * objective(x), abs=0.01)
        information = -oracle.hessian(lambda z: objective(x + se * z), 0 * x, 1e-2)
        assert_allclose(np.diag(np.linalg.inv(information)) ** 0.5, 1, atol=0.02)


def assert_named(fitted, cause):
    assert not fitted.converged
    assert cause in fitted.notes[0]
    assert not any("max_passes" in note for note in fitted.notes)


@pytest.mark.parametrize("spread", [4, 10])
def test_many_perfect_and_zero_scores(spread):
    scores = responses(k=5, slopes=spread)
    assert np.isin(scores.sum(1), (0, 5)).mean() > 0.1
    patterns, counts = np.unique(scores, axis=0, return_counts=True)
    assert_at_the_top(fitted_to(scores), lambda x: counts @ log_likelihoods(patterns, x[:-1], x[-1] ** 0.5))


def test_negative_slopes():
    scores = responses(k=5, slopes=np.array([1.5, -1, 1.5, -0.7, 1.5]))
    fitted, (patterns, counts) = fitted_to(scores, model="2pl"), np.unique(scores, axis=0, return_counts=True)
    assert np.sign(fitted.items["a"]).to_list() == [1, -1, 1, -1, 1]
    assert_at_the_top(fitted, lambda x: counts @ log_likelihoods(patterns, x[:5], x[5:]))


@pytest.mark.parametrize("slope_prior", [None, (1, 2)])
@pytest.mark.parametrize("seed", range(4))
def test_a_weak_3pl_is_at_its_mode_or_names_the_slope(seed, slope_prior):
    scores = responses(150, 6, guessing=0.2, seed=seed)
    fitted = fitted_to(scores, model="3pl", slope_prior=slope_prior)

    def log_posterior(x):
        c = 1 / (1 + np.exp(-x[12:]))
        of_slopes = -((x[6:12] - 1) ** 2).sum() / 8 if slope_prior else 0
        return log_likelihoods(scores, x[:6], x[6:12], c).sum() + (4 * np.log(c) + 16 * np.log(1 - c)).sum() + of_slopes

    if fitted.converged or slope_prior:
        assert_at_the_top(fitted, log_posterior, errors=False)
    else:
        assert_named(fitted, "No finite estimate for slope:item[")


def test_guessing_that_runs_to_zero_points_to_its_prior():
    assert_named(fitted_to(responses(2000, 10), model="3pl", guessing_prior=(1, 1)), "`guessing_prior`")


@pytest.mark.parametrize(
    ("unit", "settings"),
    [
        (1, {}),
        (1e6, {}),
        (1e-6, {}),
        (1, {"model": "2pl"}),
        (1, {"link": "probit"}),
        (1, {"weight": "w"}),
        (1, {"formula": "~ 0 + item + z"}),
        (1, {"formula": "~ z + (1 | id) + (1 | item)"}),
        (1, {"formula": BASE + " + z + (1 | school)"}),
    ],
    ids=str,
)
def test_a_covariate_that_marks_the_perfect_scores(unit, settings):
    columns = {"z": unit * PLAIN.all(1), "w": np.geomspace(1e-3, 1e4, N), "school": SCHOOL}
    fitted = fitted_to(PLAIN, columns, **{"formula": BASE + " + z", **settings})
    assert_named(fitted, "No finite estimate for z: the responses are all alike")


def test_a_year_and_its_square_fit_as_they_do_when_centred():
    since = np.arange(N) % 6 - 2.0
    scores = responses(shift=-0.2 * since**2)
    centred, raw = (
        fitted_to(scores, {"year": year, "square": year**2}, formula=BASE + " + year + square")
        for year in (since, since + 2007)
    )
    assert raw.converged, raw.notes
    assert raw.passes <= centred.passes + 10
    for column in ("estimate", "se"):
        assert_allclose(estimate(raw, "square", column), estimate(centred, "square", column), rtol=1e-3)


def test_a_continuous_predictor_of_responses_that_separates_some():
    time = PLAIN * (np.arange(K) == 0) * np.random.default_rng(1).uniform(1, 2, PLAIN.shape)
    time[::2] = 0
    person, item = np.indices(PLAIN.shape).reshape(2, -1)
    long = pl.DataFrame({"id": person, "item": item.astype(str), "y": PLAIN.ravel().astype(int), "time": time.ravel()})
    assert_named(fit(long, formula="y ~ 0 + item + time + (1 | id)"), "No finite estimate for time")


def test_a_reference_group_with_perfect_scores():
    rare = np.arange(N) < 8
    fitted = fitted_to(np.where(rare[:, None], 1, PLAIN), {"land": np.where(rare, "A", "B")}, group="land")
    assert_named(fitted, "No finite estimate for land[A]")


def test_weights_from_a_thousandth_to_ten_thousand():
    weights = np.geomspace(1e-3, 1e4, N)
    fitted = fitted_to(PLAIN, {"w": weights}, weight="w", model="2pl")
    assert_at_the_top(fitted, lambda x: weights @ log_likelihoods(PLAIN, x[:K], x[K:]) / weights.mean(), errors=False)


def test_weights_that_leave_a_handful_of_persons_get_a_note():
    fitted = fitted_to(PLAIN, {"w": np.where(np.arange(N) < 10, 200.0, 1.0)}, weight="w")
    assert "rest on a sample of 17" in fitted.notes[0]  # (10 * 200 + 590)^2 / (10 * 200^2 + 590)


def weighted_groups(light, **settings):
    columns = {"w": np.where(SCHOOL < 15, light, 1e4), "land": np.where(SCHOOL < 15, "A", "B")}
    return fitted_to(PLAIN, columns, weight="w", group="land", **settings)


def test_a_group_of_tiny_weights_is_estimated_in_full():
    """It has no say in the items, so it is as if they were anchored at the other group's values."""
    fitted = weighted_groups(1e-3, reference="B")
    anchored = fitted_to(PLAIN[:300], anchors=fitted_to(PLAIN[300:]).items)
    assert fitted.converged
    assert estimate(fitted, "land[A]") == pytest.approx(estimate(anchored, "mean"), abs=0.002)
    assert estimate(fitted, "var(id)[A]") == pytest.approx(estimate(anchored, "var(id)"), abs=0.002)


def test_a_light_reference_group_has_the_same_contrast_or_is_named():
    first, second = (weighted_groups(2.0, reference=land) for land in "AB")
    assert estimate(first, "land[B]", "se") == pytest.approx(estimate(second, "land[A]", "se"), rel=0.02)
    too_light = weighted_groups(1e-3, reference="A", model="2pl", max_passes=40)
    assert not too_light.converged
    assert "reference group 'A' has 1e-07 of the weight" in too_light.notes[0]


@pytest.mark.parametrize("model", ["rasch", "2pl"])
def test_a_group_three_standard_deviations_away(model):
    far = np.arange(3000) % 3 == 0
    fitted = fitted_to(responses(3000, 12, shift=3.0 * far), {"far": far * 1}, group="far", model=model)
    oracle.assert_near(fitted, {"far[1]": 3, "var(id)[1]": 1})


def test_a_single_student_or_item_is_refused():
    with pytest.raises(InputError, match=r"(?i)one person|No item has two different scores"):
        fitted_to(PLAIN[:1])
    with pytest.raises(InputError, match="One item alone"):
        fitted_to(PLAIN[:, :1])


@pytest.mark.parametrize("n", [600, 30_000])
@pytest.mark.parametrize("seed", range(3))
def test_two_items_do_not_identify_their_slopes(n, seed):
    fitted = fitted_to(responses(n, seed=seed)[:, 3:5], model="2pl")
    assert not fitted.converged
    assert "not identified" in fitted.notes[0]


@pytest.mark.parametrize(
    ("scores", "settings", "name"),
    [
        (GUTTMAN, {}, "var(id)"),
        (GUTTMAN, {"link": "probit"}, "var(id)"),
        (GUTTMAN, {"nodes": 1}, "var(id)"),
        (GUTTMAN, {"model": "2pl"}, "slope:item["),
        (GUTTMAN[:, :4] + GUTTMAN[:, 4:], {}, "var(id)"),
        (responses(3000, 2, 1e6), {}, "var(id)"),
        (responses(3000, 4, 1e6), {"link": "probit"}, "var(id)"),
        (ALL_OR_NONE, {}, "var(id)"),
        (np.where(SCHOOL[:, None] == 0, ALL_OR_NONE, PLAIN), {"group": "first"}, "var(id)[1]"),
        (np.repeat(SCHOOL[:, None] % 2.0, K, 1), {"formula": "~ 0 + item + (1 | school)"}, "var(school)"),
        (PLAIN[:, [0, 0]], {}, "var(id)"),
        (np.c_[PLAIN, 1 - PLAIN[:, 0]], {"model": "2pl"}, "slope:item[q0"),
    ],
)
def test_responses_without_chance_name_what_runs_away(scores, settings, name):
    columns = {"school": SCHOOL, "first": (SCHOOL == 0) * 1} if len(scores) == N else {}
    fitted = fitted_to(scores, columns, **settings)
    assert_named(fitted, f"No finite estimate for {name}")
    assert (fitted.trace["purpose"] != "difference").sum() < 120


def test_a_copied_item_under_rasch():
    scores = PLAIN[:, [0, 2, 4, 6, 6]]
    patterns, counts = np.unique(scores, axis=0, return_counts=True)
    assert_at_the_top(fitted_to(scores), lambda x: counts @ log_likelihoods(patterns, x[:-1], x[-1] ** 0.5))


def test_a_large_variance_on_the_scale_of_anchors_is_no_runaway():
    anchors = oracle.item_table(K, a=[0.01] * K, b=100 * np.linspace(-1.5, 1.5, K))
    oracle.assert_near(fitted_to(PLAIN, model="2pl", anchors=anchors), {"mean": 0, "var(id)": 100**2})
