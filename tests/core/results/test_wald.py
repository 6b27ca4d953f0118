"""The figures of the logistic regression are R's: glm(r2 ~ btype * Gender + Anger, binomial, VerbAgg)."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from eirm_core import InputError
from verbal_aggression import fitted

GLM, LLTM = "~ btype * Gender + Anger", "~ btype + mode + Anger + (1 | id)"
R_TERMS = {"(Intercept)": 3.4104, "btype": 413.586, "Gender": 10.4946, "Anger": 59.2097, "btype:Gender": 15.6501}
R_CONTRAST = [0.596097, 0.06728, 0.464231, 0.727964]
R_ODDS = [1.39609, 1.17851, 1.65383]


def test_terms_match_r():
    table = fitted(GLM).wald()
    assert dict(table.select("hypothesis", "chisq").rows()) == pytest.approx(R_TERMS, rel=1e-3)
    assert table["df"].to_list() == [2 if "btype" in term else 1 for term in table["hypothesis"]]
    assert_allclose(table["p"], stats.chi2.sf(table["chisq"], table["df"]))


def test_a_contrast_and_an_odds_ratio_match_r():
    m = fitted(GLM)
    row = m.contrast("btype[scold] - btype[shout]").select("estimate", "se", "lower", "upper").row(0)
    assert_allclose(row, R_CONTRAST, atol=2e-4)
    assert_allclose(m.odds_ratios(0.9).row(by_predicate=pl.col("term") == "Gender[M]")[1:4], R_ODDS, atol=2e-4)


@pytest.mark.parametrize(
    "written",
    [
        ["Gender:btype"],
        ["btype[*]:Gender[M]"],
        ["btype[scold]:Gender[M]", "btype[shout]:Gender[M] = 0"],
        ["btype:Gender", "btype[scold]:Gender[M] == btype[shout]:Gender[M]"],
        [{"btype[scold]:Gender[M]": 1, "btype[shout]:Gender[M]": 1}, "-2.5*btype[shout]:Gender[M] + 1e0 = 1"],
    ],
)
def test_ways_to_write_one_hypothesis(written):
    assert fitted(GLM).wald(*written).row(0)[1:3] == (pytest.approx(R_TERMS["btype:Gender"], rel=1e-3), 2)


def test_a_matrix_and_a_value_other_than_zero():
    m = fitted(GLM)
    is_anger = (m.parameters["term"] == "Anger").to_numpy()
    estimate, se = m.parameters.filter(is_anger).select("estimate", "se").row(0)
    assert m.wald(is_anger * 3)["chisq"][0] == pytest.approx((estimate / se) ** 2)
    assert m.contrast(half="2 Anger = 0.1").row(0)[:3] == (
        "half",
        pytest.approx(2 * estimate - 0.1),
        pytest.approx(2 * se),
    )


def test_few_clusters_get_t_and_the_adjusted_f():
    m = fitted(LLTM, cluster="region")
    joint, single = m.wald("btype").row(0, named=True), m.contrast("Anger").row(0, named=True)
    assert joint["p"] == pytest.approx(stats.f.sf(joint["chisq"] * 3 / (2 * 4), 2, 3))
    assert single["p"] == pytest.approx(2 * stats.t.sf(abs(single["z"]), 4)) == m.wald("Anger")["p"][0]
    assert single["upper"] == pytest.approx(single["estimate"] + 2.776445 * single["se"])
    with pytest.raises(InputError, match="5 clusters cannot test the 24"):
        fitted(cluster="region").wald("item")


def test_variances_get_positive_intervals_and_can_be_compared():
    row = fitted().intervals().row(-1, named=True)
    assert (row["term"], row["p"]) == ("var(id)", None)
    assert_allclose([row["lower"], row["upper"]], 1.9189 * np.exp(np.array([-1.96, 1.96]) * 0.1956 / 1.9189), atol=2e-3)
    assert fitted(group="Gender").contrast("var(id)[F] - var(id)[M]")["estimate"][0] == pytest.approx(0.4373, abs=2e-3)


def test_with_slopes_theta_has_no_odds_ratios():
    assert "Anger" in fitted(LLTM).odds_ratios()["term"]
    assert fitted(LLTM, model="2pl").odds_ratios()["side"].unique().to_list() == ["item"]


@pytest.mark.parametrize(
    ("settings", "call", "message"),
    [
        ({}, lambda m: m.wald("btyp"), "Did you mean 'btype'"),
        ({}, lambda m: m.wald("Anger - mode[wish]"), r"'mode\[wish\]' is no parameter"),
        ({}, lambda m: m.wald("Anger * mode[want]"), "no parameter, term or linear equation"),
        ({}, lambda m: m.wald("Anger ="), "no parameter, term or linear equation"),
        ({}, lambda m: m.wald("Anger = 0", "Anger = 1"), "contradict"),
        ({}, lambda m: m.wald("Anger - Anger"), "nothing that was estimated"),
        ({}, lambda m: m.wald("var(id)"), r"compare\(\)"),
        ({}, lambda m: m.wald([1, 2]), "a column for each"),
        ({}, lambda m: m.contrast("btype"), "several parameters"),
        ({}, lambda m: m.intervals(95), "between 0 and 1"),
        ({"link": "probit"}, lambda m: m.odds_ratios(), "probit"),
        ({"model": "2pl", "max_passes": 3}, lambda m: m.wald(), "did not converge"),
    ],
)
def test_refusals(settings, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted(LLTM, **settings))
