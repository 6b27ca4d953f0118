"""Different ways of saying the same thing give the same fit."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core import fit, to_long
from eirm_core.engine import Threads
from oracle import estimate

rng = np.random.default_rng(0)
N = 600
X, SEX = rng.normal(size=N), rng.choice(["F", "M"], N)
THETA = 0.5 * X + 0.4 * (SEX == "M") + rng.normal(size=N)
SCORES = oracle.binary(rng, rng.uniform(0.8, 1.8, 8) * (THETA[:, None] - np.linspace(-1, 1, 8)))
WIDE = oracle.wide(SCORES, x=X, sex=SEX, times=rng.integers(1, 4, N))
ITEMS = oracle.item_table(8, domain=list("aaaabbbb"))


def assert_same(first, second, atol=1e-3):
    assert first.converged and second.converged
    assert first.deviance == pytest.approx(second.deviance, abs=0.01)
    for column in ("estimate", "se"):
        assert_allclose(first.parameters[column], second.parameters[column], atol=atol)


def test_a_weight_counts_like_repeated_persons():
    repeated = WIDE[np.repeat(np.arange(N), WIDE["times"])].with_columns(id=pl.int_range(pl.len()))
    weighted, plain = fit(WIDE, ITEMS, model="2pl", weight="times"), fit(repeated, ITEMS, model="2pl")
    assert_allclose(weighted.parameters["estimate"], plain.parameters["estimate"], atol=1e-3)
    assert weighted.deviance == pytest.approx(plain.deviance * N / repeated.height, abs=0.01)


def test_order_of_rows_and_number_of_threads_change_nothing():
    many = pl.concat([WIDE] * 10).with_columns(id=pl.int_range(pl.len()))
    settings = {"model": "2pl", "group": "sex", "weight": "times"}
    fitted = fit(many, ITEMS, **settings, engine=Threads(1))
    assert fitted.parameters.equals(fit(many, ITEMS, **settings, engine=Threads(3)).parameters)
    assert_same(fitted, fit(many.sample(fraction=1, shuffle=True, seed=0), ITEMS, **settings), atol=1e-6)


def test_long_data_equal_wide_data():
    formula = "~ 0 + item + x + I((sex == 'M') * (domain == 'a')) + (1 | id)"
    assert_same(fit(WIDE, ITEMS, formula=formula), fit(to_long(WIDE, ITEMS, response="y"), formula="y " + formula))


def test_the_grid_equals_the_adaptive_rule():
    independent = {"formula": "~ 0 + item + x + (0 + domain || id)", "group": "sex"}
    for one in ({"model": "2pl", "group": "sex"}, independent, independent | {"model": "2pl"}):
        assert_same(fit(WIDE, ITEMS, **one), fit(WIDE, ITEMS, **one, nodes=19), atol=2e-3)


def test_a_common_slope_is_the_rasch_standard_deviation():
    rasch, common = fit(WIDE, ITEMS), fit(WIDE, ITEMS, slopes="~ 1")
    assert common.deviance == pytest.approx(rasch.deviance, abs=0.01)
    assert common.items["a"][0] == pytest.approx(estimate(rasch, "sd(id)"), abs=1e-3)
    assert common.items["se_a"][0] == pytest.approx(estimate(rasch, "sd(id)", "se"), abs=1e-4)


def test_a_group_equals_a_mean_and_a_variance_by_formula():
    assert_same(fit(WIDE, ITEMS, group="sex"), fit(WIDE, ITEMS, formula="~ 0 + item + sex + (0 + sex | id)"))


def test_another_reference_rescales_the_groups():
    women, men = (fit(WIDE, ITEMS, model="2pl", group="sex", reference=level) for level in "FM")
    assert women.deviance == pytest.approx(men.deviance, abs=0.01)
    assert estimate(men, "sex[F]") == pytest.approx(-estimate(women, "sex[M]") / estimate(women, "sd(id)[M]"), abs=1e-3)


def test_anchors_on_another_scale_carry_the_rest_there():
    free = fit(WIDE, ITEMS, model="2pl")
    moved = free.items.select("item", a=pl.col("a") / 2, b=2 * pl.col("b") + 3)
    anchored = fit(WIDE, ITEMS, model="2pl", anchors=moved.head(3))
    assert anchored.deviance == pytest.approx(free.deviance, abs=0.01)
    assert_allclose(anchored.items.select("a", "b"), moved.select("a", "b"), atol=2e-3)
    assert (estimate(anchored, "mean"), estimate(anchored, "sd(id)")) == pytest.approx((3, 2), abs=2e-3)
    assert anchored.items["status"].to_list() == ["anchor"] * 3 + ["estimated"] * 5
    assert anchored.items["se_b"].is_null().to_list() == [True] * 3 + [False] * 5
    assert anchored.n_parameters == 10 + 2


@pytest.mark.parametrize("model", ["rasch", "2pl"])
def test_the_origin_of_a_predictor_moves_only_the_items(model):
    near, far = (
        fit(WIDE.with_columns(pl.col("x") + k), ITEMS, model=model, formula="~ 0 + item + x + (1 | id)")
        for k in (0, 2000)
    )
    assert far.deviance == pytest.approx(near.deviance, abs=0.01)
    for column in ("estimate", "se"):
        assert estimate(far, "x", column) == pytest.approx(estimate(near, "x", column), rel=1e-3)
    assert_allclose(far.items["b"], near.items["b"] + 2000 * estimate(far, "x"), atol=1e-3)
    assert_allclose(far.items["se_b"], 2000 * estimate(far, "x", "se"), rtol=0.01)
    assert_allclose(far.scores()["theta"], near.scores()["theta"] + 2000 * estimate(far, "x"), atol=1e-3)


def test_an_offset_is_a_term_with_a_known_weight():
    free = fit(WIDE, ITEMS, formula="~ 0 + item + x + (1 | id)")
    known = fit(
        WIDE.with_columns(o=pl.col("x") * estimate(free, "x")), ITEMS, formula="~ 0 + item + offset(o) + (1 | id)"
    )
    assert known.deviance == pytest.approx(free.deviance, abs=0.01)
    assert known.n_parameters == free.n_parameters - 1


def test_a_continuous_interaction_is_the_same_in_theta_and_on_the_responses():
    in_theta = fit(WIDE, ITEMS, formula="~ 0 + item + x:domain + (0 + domain || id)")
    on_responses = fit(
        WIDE, ITEMS, formula="~ 0 + item + I(x * (domain == 'a')) + I(x * (domain == 'b')) + (0 + domain || id)"
    )
    assert (in_theta.integration, on_responses.integration) == ("grid", "adaptive quadrature")
    assert_same(in_theta, on_responses)


def test_testlets_by_grouping_share_one_variance():
    fitted = fit(WIDE, ITEMS, formula="~ 0 + item + (1 | id:domain)")
    halves = pl.concat([WIDE.select("^q0[1-4]$"), WIDE.select("^q0[5-8]$")], how="diagonal").with_row_index("id")
    assert_same(fitted, fit(halves, ITEMS, layout={"equivalent_groups": True}))


def test_two_thousand_items_do_not_underflow():
    random = np.random.default_rng(1)
    theta, b = random.normal(size=150), np.sort(random.normal(size=2000))
    scores = oracle.binary(random, theta[:, None] - b)
    fitted = fit(oracle.wide(scores), oracle.item_table(2000, known=b), formula="~ known + (1 | id)")
    assert fitted.converged
    assert estimate(fitted, "known") == pytest.approx(-1, abs=0.02)
    assert np.corrcoef(fitted.scores()["theta"], theta)[0, 1] > 0.998


RATINGS = oracle.wide(np.column_stack([SCORES[:, k] + SCORES[:, k + 4] for k in range(4)]))


@pytest.mark.parametrize(
    ("data", "settings", "columns"),
    [
        (RATINGS, {"model": "rsm"}, ["b1", "b2"]),
        (RATINGS, {"model": "rsm"}, ["b"]),
        (WIDE, {"slopes": "~ 1"}, ["a", "b"]),
    ],
)
def test_anchors_pass_on_what_they_share_with_other_items(data, settings, columns):
    free = fit(data, "q*", **settings)
    anchored = fit(data, "q*", **settings, anchors=free.items.select("item", *columns).head(2))
    assert anchored.deviance == pytest.approx(free.deviance, abs=0.01)
    assert_allclose(anchored.items.select(columns), free.items.select(columns), atol=1e-3)


def test_anchors_set_the_steps_of_a_rating_scale_or_are_refused():
    anchors = pl.DataFrame({"item": ["q01", "q02"], "b1": [-1.0, -0.5], "b2": [0.0, 0.5]})
    items = fit(RATINGS, "q*", model="rsm", anchors=anchors).items
    assert_allclose(items["b2"] - items["b1"], 1)
    with pytest.raises(ValueError, match=r"The anchors disagree about step\[2\]"):
        fit(RATINGS, "q*", model="rsm", anchors=anchors.with_columns(b2=0.5))


def test_any_name_for_the_item_gives_each_item_its_steps_and_slope():
    long, expected = to_long(RATINGS, RATINGS.columns[1:], response="y"), fit(RATINGS, "q*", model="gpcm")
    tasks = long.rename({"item": "task"})
    assert_same(fit(long, formula="y ~ 0 + factor(item) + (1 | id)", model="gpcm"), expected)
    assert_same(fit(tasks, formula="y ~ 0 + task + (1 | id)", model="gpcm", item="task"), expected)
    with pytest.raises(ValueError, match="no item column"):
        fit(tasks, formula="y ~ 0 + task + (1 | id)", model="gpcm")


def test_a_weight_of_zero_leaves_the_person_out():
    data = WIDE.with_columns(school=(pl.col("x").rank() // 20), w=pl.col("times") * (pl.col("id") >= 200))
    settings = {"formula": "~ 0 + item + (1 | id) + (1 | school)", "weight": "w"}
    assert_same(fit(data, ITEMS, **settings), fit(data[200:], ITEMS, **settings))


@pytest.mark.parametrize(("men", "reference"), [(pl.col("sex") == "M", True), ((pl.col("sex") == "M") * 1.0, 1)])
def test_the_reference_may_be_a_boolean_or_a_number(men, reference):
    assert_same(
        fit(WIDE.with_columns(men), ITEMS, group="sex", reference=reference),
        fit(WIDE, ITEMS, group="sex", reference="M"),
    )


@pytest.mark.parametrize("n_without", [300, 599])
def test_the_adaptive_rule_serves_persons_who_had_no_partial_credit_item(n_without):
    scores = np.column_stack([SCORES[:, :6], SCORES[:, 6:].sum(1)])
    scores[np.argsort(THETA)[:n_without], 6] = np.nan
    anchors = oracle.item_table(7, b=[*np.linspace(-1, 1, 6), None], b1=[None] * 6 + [0.0], b2=[None] * 6 + [1.0])
    found = fit(oracle.wide(scores), oracle.item_table(7, max_score=[1] * 6 + [2]), anchors=anchors, nodes=41)
    steps = [*np.linspace(-1, 1, 6), [0, 1]]
    curves = [oracle.probabilities("adjacent", oracle.GRID, 1, b) for b in steps]
    mean, sd = estimate(found, "mean"), estimate(found, "sd(id)")
    assert_allclose(found.deviance, -2 * oracle.marginal(scores, curves, mean, sd).sum(), atol=1e-3)


def test_the_grid_serves_prior_means_that_lie_off_the_ridge_of_a_high_correlation():
    """The domains' residuals correlate by 0.98, while x raises one and lowers the other."""
    random = np.random.default_rng(1)
    common, x = random.normal(size=(2, 1500, 1))
    theta = common + 0.14 * random.normal(size=(1500, 2)) + x * [0.8, -0.8]
    wide = oracle.wide(oracle.binary(random, 2 * (theta[:, np.arange(24) % 2] - np.linspace(-1, 1, 24))), x=x[:, 0])
    items = oracle.item_table(24, domain=12 * ["a", "b"])
    anchors = oracle.item_table(24, a=2.0, b=np.linspace(-1, 1, 24))
    settings = {"formula": "~ 0 + item + trait(x:domain) + (0 + domain | id)", "anchors": anchors}
    on_grid, adaptive = (fit(wide, items, nodes=nodes, **settings) for nodes in (None, 9))
    assert on_grid.integration == "grid"
    assert_allclose(on_grid.deviance, adaptive.deviance, atol=0.02)
    assert_allclose(on_grid.parameters["estimate", "se"], adaptive.parameters["estimate", "se"], atol=2e-3)
