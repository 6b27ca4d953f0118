"""The cases of De Boeck and Wilson (2004) that other estimators fit, against independent fits.

The book subtracts item effects, and formulas add them.
"""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from datasets import ROOT, TOENAIL
from eirm_core import check, fit, log_odds_ratios, q3
from verbal_aggression import BINARY, ITEMS, LONG, NAMES, WIDE

CASES = json.loads((ROOT / "tests" / "data" / "published" / "estimators.json").read_text())
SIGNED = LONG.with_columns(do=2 * pl.col("do") - 1, other=2 * pl.col("other") - 1)
PROPERTIES = ("do", "other", "blame", "express")
TERMS = " + ".join(PROPERTIES)
ERROR_SD = 1.7  # of the book's probit models, where ours is 1


def close(ours, theirs, tolerance=0.002):
    assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def named(m, *names, column="estimate"):
    table = pl.concat([m.parameters.drop("side"), m.variances])
    return np.array([table.filter(term=name)[column][0] for name in names]).squeeze()


def test_descriptives():
    case, found, binary = CASES["descriptives"], check(WIDE, ITEMS), check(BINARY, ITEMS)
    close(found.booklets["alpha"], case["cronbach_alpha"], 1e-4)
    close(binary.booklets["alpha"], case["cronbach_alpha_binary"], 1e-4)
    close([found.items["item_rest"].min(), found.items["item_rest"].max()], case["item_rest_correlation_range"], 1e-4)
    items = found.items.join(ITEMS, "item")
    sets = {name: pl.col("mode") == name for name in ("want", "do")}
    sets |= {name: pl.col("situ") == name for name in ("other", "self")}
    for name, without in {"blaming": "shout", "expressing": "scold"}.items():
        sets |= {name: pl.col("btype") != without, f"not_{name}": pl.col("btype") == without}
    for name, chosen in sets.items():
        close(items.filter(chosen)["mean"].mean(), case[f"mean_{name}"], 1e-4)


def test_individual_regressions():
    case = CASES["individual_regressions"]
    m = fit(SIGNED.filter(pl.col("id") <= 4), formula=f"resp ~ 0 + factor(id) + factor(id):({TERMS})", method="lmm")
    for name, suffix in {"constant": "", **{name: f":{name}" for name in PROPERTIES}}.items():
        close(named(m, *(f"factor(id)[{person}]{suffix}" for person in (1, 2, 3, 4))), case[name], 0.001)


def linear_mixed(reml):
    return fit(SIGNED, formula=f"resp ~ {TERMS} + (1 + {TERMS} | id)", method="lmm", reml=reml)


def test_linear_mixed():
    case, m = CASES["linear_mixed"], linear_mixed(reml=True)
    figures = case["estimates"]
    assert m.converged and m.n_parameters == case["n_parameters"] and m.aic is None
    close(m.deviance, case["reml_criterion"], 0.01)
    close(named(m, "(Intercept)", *PROPERTIES), figures["fixed"], 2e-4)
    close(named(m, "(Intercept)", *PROPERTIES, column="se"), case["se"]["fixed"], 2e-4)
    close(named(m, "var(id)", *(f"var({name} | id)" for name in PROPERTIES)), figures["variances"], 2e-4)
    close(named(m, "var(Residual)"), figures["residual_variance"], 2e-4)
    for name in (name for name in figures if name.startswith("cor_")):
        _, one, other = name.replace("constant", "(Intercept)").split("_")
        close(named(m, f"cor({one}, {other} | id)"), figures[name])


@pytest.mark.slow
def test_linear_mixed_by_maximum_likelihood():
    close(linear_mixed(reml=False).deviance, CASES["linear_mixed"]["ml_deviance"], 0.01)


def test_toenail_gee():
    case, visits = CASES["toenail_gee"], pl.read_csv(TOENAIL / "visits_long.csv").rename({"visit": "item"})
    m = fit(visits, formula="severe ~ 0 + treatment + treatment:month", method="gee", correlation="unstructured")
    terms = [f"treatment[{name}]{slope}" for slope in ("", ":month") for name in ("itraconazole", "terbinafine")]
    assert m.converged and m.n_clusters == 294 and m.variances.height == 21
    close(named(m, *terms), list(case["estimates"].values()), 2e-4)
    close(named(m, *terms, column="se"), list(case["se"].values()), 2e-4)


def test_rasch_pql():
    case, m = CASES["rasch_pql"], fit(BINARY, ITEMS, method="pql", reml=True)
    close([m.items["b"], m.items["se_b"]], [case["estimates"]["beta"], case["se"]["beta"]], 2e-4)
    close(named(m, "var(id)"), case["estimates"]["variance_reml"], 2e-4)
    close(named(fit(BINARY, ITEMS, method="pql"), "var(id)"), case["estimates"]["variance_ml"], 2e-4)


# MLwiN's variances lie 0.05 and 0.04 below ours, which lie nearer those of maximum likelihood.


def test_rasch_pql2():
    m = fit(BINARY, ITEMS, method="pql2", reml=True)
    printed, exact = (CASES["rasch_pql2"][name]["estimates"] for name in ("printed", "maximum_likelihood"))
    close(m.items["b"], printed["beta"], 0.02)
    close(named(m, "var(id)"), printed["variance"], 0.06)
    close([*m.items["b"], named(m, "var(id)")], [*exact["beta"], exact["variance"]], 0.01)


def test_latent_regression_pql2():
    m = fit(LONG, formula="r2 ~ 0 + item + Anger + Gender + (1 | id)", method="pql2", reml=True)
    for source, tolerance in {"printed": 0.05, "maximum_likelihood": 0.025}.items():
        figures = CASES["latent_regression_pql2"][source]["estimates"]
        close(named(m, "Anger", "Gender[M]"), [figures["anger"], figures["male"]], tolerance / 5)
        close([*-m.items["b"], named(m, "var(id)")], [*figures["easiness"], figures["variance"]], tolerance)


RUNS = [pytest.param(2, 400, 0.05, id="short"), pytest.param(5, 3000, 0.02, id="as_published", marks=pytest.mark.slow)]


def check_gibbs(id, random, chains, draws, tolerance):
    settings = {"chains": chains, "draws": draws, "warmup": 100, "variance_prior": (1, 1e-4 / ERROR_SD**2)}
    case, m = CASES[id], fit(LONG, formula=f"r2 ~ {TERMS} + {random}", method="gibbs", link="probit", **settings)
    terms = {"intercept": ("(Intercept)", -ERROR_SD), **{name: (name, -ERROR_SD) for name in PROPERTIES}}
    terms |= {"variance": ("var(id)", ERROR_SD**2), "item_variance": ("var(item)", ERROR_SD**2)}
    terms |= {"r_squared": ("r_squared(item)", 1)}
    for name, theirs in case["estimates"].items():
        term, scale = terms[name]
        mean, sd = m.posterior.filter(term=term).select("mean", "sd").row(0)
        close([scale * mean, abs(scale) * sd], [theirs, case["se"][name]], tolerance)
    assert m.converged or draws < 1000
    return m


@pytest.mark.parametrize(("chains", "draws", "tolerance"), RUNS)
def test_lltm_gibbs(chains, draws, tolerance):
    m = check_gibbs("lltm_gibbs", "(1 | id)", chains, draws, tolerance)
    assert m.predictive_checks["p"][0] < 0.01  # as the likelihood ratio against the Rasch model says too


@pytest.mark.parametrize(("chains", "draws", "tolerance"), RUNS)
def test_lltm_error_gibbs(chains, draws, tolerance):
    case = CASES["lltm_error_gibbs"]
    m = check_gibbs("lltm_error_gibbs", "(1 | id) + (1 | item)", chains, draws, tolerance)
    overall, *of_items = m.predictive_checks["p"]
    close([overall, min(of_items), max(of_items)], [case["ppc_p"], *case["ppc_p_item_range"]], 0.07)
    lower, upper = np.quantile(m.draws.select(f"item[{name}] (random)" for name in NAMES), [0.05, 0.95], 0)
    close((lower * upper > 0).sum(), case["items_outside_90"], 1)
    close((m.effects["lower"] * m.effects["upper"] > 0).sum(), case["items_outside_95"], 1)


def test_rasch_cml():
    case, m = CASES["rasch_cml"], fit(BINARY, ITEMS, method="cml")
    assert m.converged and m.n_parameters == 23
    close([m.log_likelihood, *m.items["b"]], [case["conditional_loglikelihood"], *case["estimates"]["beta"]], 1e-4)


def test_rasch_jml():
    case, m, sums = CASES["rasch_jml"], fit(BINARY, ITEMS, method="jml"), CASES["descriptives"]
    assert m.converged and m.n_persons == case["n_persons"] == m.scores("ml")["theta"].is_finite().sum()
    close([m.deviance, *m.items["b"]], [case["deviance"], *case["estimates"]["beta"]], 1e-3)
    assert f"sum: {sums['n_binary_all_zero']}; with the highest: {sums['n_binary_all_one']}." in " ".join(m.notes)


def means_by_set(pairs, column):
    pairs = pairs.join(ITEMS, "item").join(ITEMS, left_on="other", right_on="item")
    mode, btype, situation = (pl.col(name) == pl.col(f"{name}_right") for name in ("mode", "btype", "situation"))
    return [pairs.filter(chosen)[column].mean() for chosen in (True, mode & btype, situation, situation & btype)]


def test_residual_dependence():
    case, m = CASES["residual_dependence"], fit(BINARY, ITEMS)
    pairs = log_odds_ratios(m, simulations=40).pairs
    close(means_by_set(pairs, "observed"), list(case["log_odds_ratio"].values()), 1e-4)
    close(means_by_set(pairs, "expected"), list(case["log_odds_ratio_rasch"].values()), 0.05)
    # The case takes residuals at the EAP, which biases Q3 downward; q3() averages them over the posterior.
    residuals = BINARY.select(NAMES).to_numpy() - expit(
        m.scores()["theta"].to_numpy()[:, None] - m.items["b"].to_numpy()
    )
    at_eap = pairs.with_columns(q3=np.corrcoef(residuals.T)[np.triu_indices(len(NAMES), 1)])
    close(means_by_set(at_eap, "q3"), list(case["q3"].values()))
    ours = q3(m)
    assert list(ours.row(0)[:2]) == case["largest_q3"][:2]
    close(means_by_set(ours, "q3"), np.subtract(list(case["q3"].values()), case["q3"]["all_pairs"]), 0.02)
