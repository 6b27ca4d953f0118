"""What cannot be estimated is named: before the first step where the design shows it, and else in the fit's notes."""

import re

import numpy as np
import polars as pl
import pytest

import oracle
from eirm_core import InputError, fit
from oracle import estimate

rng = np.random.default_rng(0)
N = 400
THETA = rng.normal(size=N)
WIDE = oracle.wide(
    oracle.binary(rng, THETA[:, None] - np.linspace(-1, 1, 6)),
    x=rng.normal(size=N),
    land=np.repeat(["A", "B"], N // 2),
    school=np.arange(N) % 40,
    w=rng.uniform(1, 2, N),
)
ITEMS = oracle.item_table(6, kind=list("aaabbb"))
BASE = "~ 0 + item + (1 | id)"
in_a = pl.col("land") == "A"
UNLINKED = WIDE.with_columns(pl.when(in_a).then(pl.col("^q0[1-3]$")), pl.when(~in_a).then(pl.col("^q0[4-6]$")))
RATED = oracle.wide(sum(oracle.binary(rng, THETA[:, None] - np.full(6, b)) for b in (-1, 0, 1)))
STEPS = pl.DataFrame({"item": "q01", "a": 1.0, "b1": -1.0, "b2": 0.5, "b3": 1.0})


def without(column, row=7):
    return WIDE.with_columns(pl.when(pl.col("id") != row).then(pl.col(column)))


CASES = [
    (WIDE, {"formula": BASE + " + kind"}, "kind[b] cannot be told apart from item[q04], item[q05], item[q06]"),
    (WIDE, {"formula": BASE + " + x + I(2 * x + 1)"}, "I(2 * x + 1) cannot be told apart from"),
    (WIDE, {"formula": BASE + " + land", "group": "land"}, "land[B] cannot be told apart from land[B]"),
    (WIDE, {"formula": BASE + " + item:land", "group": "land", "model": "2pl"}, "DIF needs an item without it"),
    (UNLINKED, {}, "2 sets that no person links"),
    (
        UNLINKED,
        {"group": "land", "formula": BASE, "layout": {"equivalent_groups": True}},
        "Groups need items in common",
    ),
    (WIDE, {"formula": BASE + " + Lnd"}, "Did you mean 'land'?"),
    (WIDE, {"group": "lands"}, "lands"),
    (WIDE, {"group": "land", "reference": "C"}, "'C' is not a value of 'land': A, B"),
    (WIDE, {"reference": "A"}, "without a group"),
    (without("x"), {"formula": BASE + " + x"}, "first at id '7'"),
    (without("x"), {"formula": BASE + " + x:kind"}, "id '7'"),
    (without("land"), {"group": "land"}, "first for id '7'"),
    (without("school"), {"formula": BASE + " + (1 | school)"}, "first for id '7'"),
    (WIDE, {"group": "land", "cluster": "school"}, "is found in more than one land"),
    (WIDE, {"group": "land", "formula": BASE + " + (1 | school)"}, "(1 | land:school)"),
    (WIDE, {"formula": BASE + " + (1 | school)", "cluster": "land"}, "lie in several clusters"),
    (WIDE, {"formula": BASE + " + (1 | x)"}, "has one value for each id"),
    (WIDE, {"school_weight": "w"}, "needs a school effect"),
    (WIDE, {"formula": BASE + " + (1 | school)", "school_weight": "w"}, "varies within school"),
    (WIDE, {"formula": BASE + " + trait(x:kind)"}, "cannot be added to theta"),
    (WIDE.with_columns(pl.col("q02") * 2), {"formula": BASE}, "'q02' (nobody scores 1)"),
    (WIDE.with_columns(pl.col("q02") + pl.col("q03")), {"link": "probit"}, "no probit form"),
    (WIDE.with_columns(pl.col("^q.*$") * 0), {}, "No item has two different scores"),
    (WIDE.with_columns(school=1), {"cluster": "school"}, "in one cluster"),
    (WIDE.with_columns(w=in_a * 1.0), {"group": "land", "weight": "w"}, "Nobody in the group B"),
    (WIDE.with_columns(pl.col("^q0[2-6]$") * 0), {}, "One item alone"),
    (RATED.with_columns(pl.col("^q.*$") + 1), {"model": "rsm"}, "the items scored 0 to 4 (nobody scores 0)"),
    (RATED.with_columns(pl.col("q03").clip(0, 2)), {"model": "rsm"}, "has scores up to 3 and q03 less"),
    (RATED, {"model": "grm", "anchors": STEPS.with_columns(b3=0.0)}, "thresholds must rise"),
    (RATED, {"model": "grm", "anchors": STEPS.with_columns(model=pl.lit("gpcm"))}, "comes from a gpcm"),
    (RATED, {"formula": "~ (1 | id) + (1 | item)", "anchors": STEPS}, "do not combine with random items"),
    (WIDE, {"factors": 4}, "6 items cannot identify 4 factors"),
    (WIDE, {"factors": 2, "formula": BASE + " + x"}, "axes are arbitrary"),
    (WIDE, {"model": "4pl"}, "There is no model '4pl'"),
    (WIDE, {"guessing": "~ 1"}, "no item follows the 3pl"),
    (WIDE, {"guessing_prior": 5}, "the two shapes"),
    (WIDE, {"slope_prior": ("a", "b")}, "the mean and the positive"),
    (WIDE, {"classes": 2, "seed": -1}, "`seed` that is a whole number"),
    (WIDE, {"start": {"item[q01]": "easy"}}, "must give a number for 'item[q01]'"),
    (RATED, {"model": "grm", "start": {"item[q01]:step[2]": 5}}, "impossible at the starting values"),
    (WIDE, {"formula": BASE + " + (factor(school) | kind)"}, "40 effects for each kind, and the limit is 24"),
    (WIDE, {"nodes": 0}, "at least 1"),
    (WIDE, {"factors": 40}, "the limit is 24"),
    (WIDE, {"formula": BASE + " + (0 + factor(id) || school)"}, "400 effects for each school, and the limit is 24"),
    (WIDE, {"formula": "~ -1"}, "nothing to estimate"),
    (WIDE, {"formula": BASE + " + (poly(x, 6) || school)"}, "have 7 random effects, and the limit is 6"),
    (WIDE, {"anchors": pl.DataFrame({"item": ["other"], "b": [0.0]})}, "no value for any item"),
    (WIDE, {"anchors": pl.DataFrame({"item": ["q01"], "b1": [0.0], "b2": [1.0]})}, "is scored 0 to 1 here"),
    (WIDE, {"anchors": pl.DataFrame({"item": ["q01"], "b": ["hard"]})}, "gives 'hard' as b of item 'q01'"),
]


@pytest.mark.parametrize(("data", "settings", "message"), CASES, ids=[case[2] for case in CASES])
def test_refused_before_any_step(data, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        fit(data, ITEMS, **settings, progress=lambda step: pytest.fail("iterated"))


def test_school_codes_may_be_declared_nested_or_crossed():
    assert fit(WIDE, ITEMS, group="land", cluster=["land", "school"]).n_clusters == 80
    assert fit(WIDE, ITEMS, group="land", cluster="school", crossed="school").n_clusters == 40


def test_constant_and_empty_items_and_silent_persons_are_set_aside_on_the_record():
    data = WIDE.with_columns(pl.when(pl.col("id") > 2).then(pl.col("^q.*$")), q07=1, q08=pl.lit(None, pl.Int8))
    fitted = fit(data, "q*")
    assert fitted.items["status"].to_list()[6:] == ["set aside: all 400 responses score 1", "set aside: no responses"]
    assert fitted.n_persons == N - 3
    assert fitted.deviance == pytest.approx(fit(WIDE[3:], "q*").deviance)
    assert any("3 of 400 persons" in note for note in fitted.notes)
    assert fitted.scores()["theta"].null_count() == 3


def test_an_unidentified_covariance_is_named_at_once_and_held(caplog):
    def first_step(step):
        assert "cannot identify cov(kind[a], kind[b] | id)" in caplog.text

    fitted = fit(UNLINKED, ITEMS, formula="~ 0 + item + (0 + kind | id)", progress=first_step)
    assert fitted.converged
    assert fitted.n_parameters == 8
    assert estimate(fitted, "cov(kind[a], kind[b] | id)") is None
    assert any("cannot identify" in note for note in fitted.notes)


@pytest.mark.parametrize("level", ["id", "school", "land:item"])
def test_a_variance_at_zero_is_reported_and_the_rest_keep_their_errors(level):
    """Alternating responses vary less between persons than chance would have it; copied persons, between groups."""
    if level == "id":
        data = oracle.wide((np.arange(N)[:, None] + np.arange(6)) % 3 // 2 * 1.0)
    else:
        data = pl.concat(WIDE[:60].with_columns(school=k, land=pl.lit("AB"[k % 2])) for k in range(8))
    formula = BASE + f" + (1 | {level})" * (level != "id")
    fitted = fit(data.with_columns(id=pl.int_range(pl.len())), ITEMS, formula=formula)
    assert fitted.converged
    assert (estimate(fitted, f"var({level})"), estimate(fitted, f"var({level})", "se")) == (0, None)
    assert f"var({level}) is estimated at zero" in fitted.notes[0]
    assert fitted.parameters["se"].head(-1).is_between(0.01, 1).all(ignore_nulls=False)


def test_separation_is_named_and_is_not_convergence():
    data = WIDE.with_columns(q01=pl.when(in_a).then(1).otherwise("q01"))
    fitted = fit(data, ITEMS, formula=BASE + " + I((land == 'A') * (item == 'q01'))")
    assert not fitted.converged
    assert "No finite estimate for I((land" in fitted.notes[0]


@pytest.mark.parametrize("settings", [{"formula": BASE + " + rare"}, {"group": "rare", "reference": "no"}])
def test_a_rare_level_with_perfect_scores_is_not_convergence(settings):
    few = pl.int_range(pl.len()) < 3
    data = WIDE.with_columns(
        *(pl.when(few).then(1).otherwise(name).alias(name) for name in ITEMS["item"]),
        rare=pl.when(few).then(pl.lit("yes")).otherwise(pl.lit("no")),
    )
    fitted = fit(data, ITEMS, **settings)
    assert not fitted.converged
    assert "yes" in fitted.notes[0]


def test_copied_items_run_away_unless_slopes_have_a_prior():
    data = WIDE.with_columns(q02=pl.col("q03"))
    fitted = fit(data, ITEMS, model="2pl")
    assert not fitted.converged
    assert "slope:item[q0" in fitted.notes[0]
    assert fit(data, ITEMS, model="2pl", slope_prior=(1, 2)).converged


@pytest.mark.parametrize("variance", [0, 10_000])
def test_a_variance_returns_from_a_far_start(variance):
    assert fit(WIDE, ITEMS, start={"var(id)": variance}).deviance == pytest.approx(fit(WIDE, ITEMS).deviance, abs=0.01)


def test_running_out_of_passes_is_not_convergence():
    fitted = fit(WIDE, ITEMS, model="2pl", max_passes=3)
    assert not fitted.converged
    assert any("did not converge" in note for note in fitted.notes)


def test_a_variance_that_depends_on_a_held_covariance_is_not_shown():
    fitted = fit(WIDE.with_columns(b=~in_a * 1), ITEMS, formula="~ 0 + item + b + (1 + b | id)")
    by_group = fit(WIDE, ITEMS, group="land")
    assert (fitted.deviance, fitted.n_parameters) == (pytest.approx(by_group.deviance, abs=0.01), by_group.n_parameters)
    assert estimate(fitted, "var(id)") == pytest.approx(estimate(by_group, "var(id)[A]"), abs=0.002)
    assert estimate(fitted, "var(b | id)") is None


def test_a_domain_that_the_reference_group_never_saw_takes_its_scale_from_another():
    data = WIDE.with_columns(pl.when(~in_a).then(pl.col("^q0[4-6]$")))
    settings = {"formula": "~ 0 + item + (0 + kind || id)", "group": "land", "slopes": "~ 0 + kind"}
    first, second = (fit(data, ITEMS, **settings, reference=land) for land in "AB")
    assert first.converged
    assert (first.deviance, first.n_parameters) == (pytest.approx(second.deviance, abs=0.01), second.n_parameters)


def test_an_item_may_be_in_no_testlet_but_must_have_a_dimension():
    items = ITEMS.with_columns(passage=pl.Series(["u", "u", "v", "v", None, None]))
    by_hand = items.with_columns(u=pl.Series([1, 1, 0, 0, 0, 0]), v=pl.Series([0, 0, 1, 1, 0, 0]))
    fitted = fit(WIDE, items, formula=BASE + " + (0 + passage || id)", nodes=1)
    assert fitted.deviance == pytest.approx(fit(WIDE, by_hand, formula=BASE + " + (0 + u + v || id)", nodes=1).deviance)
    assert fit(WIDE, items, formula=BASE + " + (1 | id:passage)", nodes=1).n_parameters == 8
    with pytest.raises(InputError, match="'q05' has no value for 'passage'"):
        fit(WIDE, items, formula="~ 0 + item + (0 + passage | id)")
