"""Quasi-likelihood and Gibbs sampling, which share their equations."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from eirm_core import fit
from eirm_core.estimation.linear import kernels
from eirm_core.estimation.linear.variances import VarianceSearch
from verbal_aggression import BINARY, ITEMS, LONG, NAMES

SCHOOLS = "y ~ age + hard + time + (1 | id) + (1 + sex | school) + (1 | item)"
TRUTH = {"age": 0.4, "hard": -1, "time": 0.3, "var(id)": 0.64, "var(school)": 0.36, "var(item)": 0.25}


@cache
def pupils(n_schools=40, size=10, n_items=16):
    rng, n = np.random.default_rng(3), n_schools * size
    person, item = np.indices((n, n_items)).reshape(2, -1)
    school, sex, age, time = person // size, person % 2, rng.normal(15, 1, n)[person], rng.normal(size=len(item))
    logit = 0.4 * (age - 14) - item % 2 + 0.3 * time + rng.normal(0, 0.8, n)[person] + rng.normal(0, 0.5, n_items)[item]
    logit += rng.normal(0, 0.6, n_schools)[school] + rng.normal(0, 0.6, n_schools)[school] * sex
    columns = {"id": person, "item": item, "school": school, "sex": sex, "age": age, "time": time, "hard": item % 2}
    return pl.DataFrame(columns).with_columns(y=(rng.random(len(item)) < expit(logit)).astype(int))


def errors_in_se(m, truth):
    return [(estimate - truth[term]) / se for term, estimate, se, _ in m.parameters.rows() if term in truth]


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"method": "pql2"}, marks=pytest.mark.slow),
        {"method": "gibbs", "chains": 1, "draws": 300, "warmup": 50},
    ],
    ids=["pql2", "gibbs"],
)
def test_schools_items_and_predictors_are_recovered(settings):
    m = fit(pupils(), formula=SCHOOLS, **settings)
    assert_allclose(errors_in_se(m, TRUTH), np.zeros(len(TRUTH)), atol=3)
    assert m.intraclass_correlations["level"].to_list() == ["school"]


@pytest.mark.parametrize("method", ["pql", "mql"])
def test_quasi_likelihood_solves_the_dense_equations(method):
    data = pupils(6, 8, 8)
    m = fit(data, formula=SCHOOLS, method=method)
    x, y = dict(m.parameters.select("term", "estimate").rows()), data["y"].to_numpy()
    fixed, of_sex = np.column_stack([np.ones(len(y)), data.select("age", "hard", "time")]), data["sex"].to_numpy()
    b = np.array([x[name] for name in ("(Intercept)", "age", "hard", "time")])
    same = {name: np.equal.outer(*2 * [data[name].to_numpy()]) for name in ("id", "school", "item")}
    parts = {f"var({name})": own for name, own in same.items()}
    parts["var(sex | school)"] = same["school"] * np.outer(of_sex, of_sex)
    parts["cov((Intercept), sex | school)"] = same["school"] * np.add.outer(of_sex, of_sex)
    random, logit = sum(x[name] * part for name, part in parts.items()), fixed @ b
    for _ in range(8):
        p = expit(logit)
        precision = np.linalg.inv(random + np.diag(1 / (p * (1 - p))))
        scaled = precision @ (logit + (y - p) / (p * (1 - p)) - fixed @ b)
        logit = fixed @ b + (random @ scaled if method == "pql" else 0)
    assert_allclose(fixed.T @ scaled, 0, atol=1e-3)
    assert_allclose(
        m.covariance[:4, :4].diagonal().prod(), np.linalg.inv(fixed.T @ precision @ fixed).diagonal().prod(), 1e-3
    )
    for name in ("var(id)", "var(item)"):
        assert scaled @ parts[name] @ scaled == pytest.approx((precision * parts[name]).sum(), rel=1e-3)
    schools = m.random_effects("school").filter(term="(Intercept)")
    moved = scaled * (x["var(school)"] + x["cov((Intercept), sex | school)"] * of_sex)
    assert_allclose(schools["estimate"], np.bincount(data["school"], moved)[schools["school"].cast(int)], atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"formula": "r2 ~ 0 + item + (0 + mode | id)", "link": "probit"},
        pytest.param({"formula": "r2 ~ btype + (1 | id) + (1 | id:mode)", "group": "Gender"}, marks=pytest.mark.slow),
    ],
    ids=["correlated", "tied_in_groups"],
)
def test_the_posterior_lies_at_the_marginal_likelihood(settings):
    exact, m = fit(LONG, **settings), fit(LONG, **settings, method="gibbs", chains=1, draws=500, warmup=100)
    assert m.parameters["term"].equals(exact.parameters["term"])
    assert_allclose((m.parameters["estimate"] - exact.parameters["estimate"]) / exact.parameters["se"], 0, atol=0.8)
    assert_allclose(m.parameters["se"], exact.parameters["se"], rtol=0.3)
    summary = m.parameters.join(m.posterior, "term")
    assert_allclose(summary.select("estimate", "se"), summary.select("mean", "sd"), rtol=1e-6)


def test_thousands_of_schools_of_one_share_out_the_variance_of_persons():
    """Nine schools in ten have one pupil, so the others alone tell the two variances apart."""
    rng, n = np.random.default_rng(5), 10_000
    school = np.repeat(np.arange(n), np.where(np.arange(n) % 10, 1, 10))[:n]
    theta = rng.normal(0, 0.6, n) + rng.normal(0, 0.5, n)[school]
    scores = {f"i{k}": (rng.logistic(size=n) < theta).astype(int) for k in range(8)}
    data, formula = pl.DataFrame({"id": range(n), "school": school} | scores), "~ 1 + (1 | id) + (1 | school)"
    m = fit(data, list(scores), formula=formula, method="pql2")
    assert m.converged and m.effects.height > 5000
    assert_allclose(errors_in_se(m, {"var(id)": 0.36, "var(school)": 0.25}), [0, 0], atol=3)


def test_a_variance_of_zero_is_named():
    data = LONG.filter(pl.col("id") <= 60).with_columns(half=pl.col("r2").sum().over("id").rank("dense") % 2)
    m = fit(data, formula="r2 ~ btype + (1 | id) + (1 | half)", method="pql")
    assert m.converged and m.variances.filter(term="var(half)").row(0)[1:] == (0, None)
    assert "var(half) is estimated at zero" in " ".join(m.notes)


def short(seed=1):
    return fit(BINARY[:40], NAMES[:6], method="gibbs", chains=3, draws=41, warmup=5, seed=seed)


def test_chains_are_seeded_and_short_ones_do_not_pass_for_converged():
    m = short()
    assert m.draws.equals(short().draws) and not m.draws.equals(short(seed=2).draws)
    assert len(set(m.chains()["var(id)"][:, 0])) == 3
    assert not m.converged and "have not mixed" in m.notes[0]


def test_arviz_reads_the_draws_and_agrees_on_their_mixing():
    from arviz_base import from_dict
    from arviz_stats.base import array_stats

    m = fit(BINARY[:40], NAMES[:6], method="gibbs", chains=2, draws=400, warmup=5)
    tree = from_dict({"posterior": m.chains()})
    assert dict(tree["posterior"].sizes) == {"chain": 2, "draw": 400}
    draws = np.array([tree["posterior"][term] for term in m.posterior["term"]])
    assert_allclose(m.posterior["rhat"], array_stats.rhat(draws), atol=1e-6)
    assert_allclose(m.posterior["ess"], array_stats.ess(draws), rtol=0.05)


def test_the_predictive_check_finds_an_item_that_runs_backward():
    data = BINARY.with_columns(pl.col(NAMES[1]) ^ 1)
    checks = fit(data, ITEMS[:12], method="gibbs", link="probit", chains=1, draws=100, warmup=50).predictive_checks
    assert checks.filter(pl.col("p") == 0)["item"].to_list() == ["(all)", NAMES[1]]


@pytest.mark.parametrize("logit", [0.01, 1.5, -3.0, 3.3, 12.0, 80.0])
def test_polya_gamma_draws_have_their_laplace_transform(logit):
    draws = np.empty(100_000)
    kernels.polya_gamma(np.random.default_rng(1), np.full(len(draws), logit), draws)
    for t in np.array([0.2, 1, 3]) / draws.mean():
        values, exact = np.exp(-t * draws), np.cosh(logit / 2) / np.cosh(np.sqrt(logit**2 / 4 + t / 2))
        assert values.mean() == pytest.approx(exact, abs=4 * stats.sem(values))


@pytest.mark.parametrize(("logit", "score"), [(1.0, 1), (-0.2, 1), (0.3, 0), (-2.0, 1), (9.0, 0)])
def test_latent_responses_are_truncated_normals(logit, score):
    draws = np.empty(20_000)
    kernels.probit_latents(np.random.default_rng(1), np.full(len(draws), logit), np.full(len(draws), score), draws)
    bounds = (-logit, np.inf) if score else (-np.inf, -logit)
    assert stats.kstest(draws - logit, stats.truncnorm(*bounds).cdf).pvalue > 0.001


def test_the_second_order_term_settles_under_a_large_variance():
    rng = np.random.default_rng(2)
    theta = rng.normal(0, 1, 400) + 4 * (np.arange(400) % 2)
    scores = {f"i{k}": (rng.logistic(size=400) < theta - k / 5).astype(int) for k in range(10)}
    data = pl.DataFrame({"id": range(400)} | scores)
    m, exact = (fit(data, list(scores), method=method, max_passes=100) for method in ("pql2", "mml"))
    assert m.converged
    assert m.parameters["estimate"][-1] == pytest.approx(exact.parameters["estimate"][-1], rel=0.25)


@pytest.mark.parametrize("random", ["(1 | id)", "(1 + time | id)"])
def test_the_errors_of_groups_variances_are_those_of_one_difference_each(random, monkeypatch):
    data = pupils().with_columns(region=pl.col("school") % 3)
    settings = {"formula": f"y ~ age + hard + time + {random}", "group": "region", "method": "pql"}
    with monkeypatch.context() as patch:
        patch.delattr(VarianceSearch, "_hessian")
        together = fit(data, **settings)
    monkeypatch.setattr(VarianceSearch, "_owners", lambda search: None)
    assert_allclose(together.covariance, fit(data, **settings).covariance, rtol=1e-3, atol=1e-7)
