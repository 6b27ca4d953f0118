import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit
from scipy.stats import kstest, norm

from eirm_core import InputError, fit
from eirm_core.data.datasets import partitioning
from eirm_core.results.scores.kernels import quantile
from programme import answered, students, true_items

DOMAINS = "~ 0 + item + trait(ses:domain) + (0 + domain | id)"


def sample(n, n_items, seed=1, two_domains=False):
    """Every twentieth student has no responses."""
    random = np.random.default_rng(seed)
    items, persons = true_items(random, n_items), students(random, n)
    items = items.with_columns(domain=pl.Series(n_items // 2 * ["x", "y"]))
    other = 0.8 * persons["truth"].to_numpy() + 0.6 * random.normal(size=n)
    theta = np.column_stack([persons["truth"], other])[:, n_items // 2 * [0, 1]] if two_domains else None
    wide = answered(random, persons, items, theta)
    return wide.with_columns(pl.when(pl.int_range(n) % 20 > 0).then(pl.col(items["item"].to_list()))), items


def fitted(wide, items, formula):
    return fit(wide, items["item", "domain"], model="2pl", formula=formula, anchors=items["item", "a", "b"])


@pytest.mark.parametrize("n_right", [0, 3, 20])
def test_draws_on_a_coarse_grid_have_the_exact_posterior(n_right):
    def log_likelihood(theta):
        return n_right * log_expit(1.5 * theta) + (20 - n_right) * log_expit(-1.5 * theta)

    nodes, fine, shares = np.linspace(-7, 7, 36), np.linspace(-7, 7, 20001), (np.arange(4000) + 0.5) / 4000
    drawn, ones = np.empty(4000), np.ones(4000)
    quantile(np.tile(log_likelihood(nodes), (4000, 1)), nodes, 0.3 * ones, ones, shares, drawn)
    density = np.exp(log_likelihood(fine)) * norm.pdf(fine, 0.3)
    exact = np.interp(shares, np.cumsum(density) / density.sum(), fine)
    assert_allclose(drawn, exact, atol=0.01 * exact.std())
    assert_allclose(drawn.var(), exact.var(), rtol=2e-3)


def test_values_recover_the_variance_and_the_gap_where_eaps_do_not():
    wide, items = sample(20_000, 8)

    def summary(theta):
        return theta.var(0).mean(), theta[wide["sex"] == "boy"].mean() - theta[wide["sex"] == "girl"].mean()

    values = fitted(wide, items, "~ 0 + item + sex + ses + (1 | id) + (1 | school)").plausible_values()
    assert values.columns == ["id", *(f"pv{k}" for k in range(1, 11))]
    assert values["id"].equals(wide["id"])
    variance, gap = summary(wide["truth"].to_numpy())
    assert_allclose(summary(values.drop("id").to_numpy()), (variance, gap), atol=0.025)
    eaps = fitted(wide, items, None).scores("eap")["theta"]
    assert (np.array(summary(eaps.fill_null(eaps.mean()).to_numpy())) < 0.72 * np.array([variance, gap])).all()


@pytest.mark.parametrize(
    "formula",
    [
        "~ 0 + item + ses + (1 | id) + (1 | class) + (1 | school)",
        DOMAINS,
        DOMAINS + " + (0 + domain | school)",
    ],
)
def test_draws_have_the_moments_that_quadrature_gives(formula):
    wide, items = sample(800, 10, two_domains=True)
    model = fitted(wide.with_columns((pl.int_range(800) // 10).alias("class")), items, formula)
    eaps, n = model.scores("eap").drop("id").to_numpy(), 60
    draws = model.plausible_values(n).drop("id").to_numpy().reshape(800, -1, n)
    standard = ((draws - eaps[:, ::2, None]) / eaps[:, 1::2, None])[~np.isnan(eaps[:, 0])]
    assert_allclose(standard.mean((0, 2)), 0, atol=0.025)
    assert_allclose(standard.var((0, 2)), 1, atol=0.03)
    assert_allclose(standard.mean(2).var() * n, 1, atol=0.15)


def test_the_truth_ranks_evenly_among_the_draws_with_or_without_responses():
    wide, items = sample(4000, 10, seed=4)
    draws = (
        fitted(wide, items, "~ 0 + item + sex + ses + (1 | id) + (1 | school)")
        .plausible_values(99)
        .drop("id")
        .to_numpy()
    )
    ranks = ((draws < wide["truth"].to_numpy()[:, None]).sum(1) + np.random.default_rng(0).random(4000)) / 100
    assert min(kstest(ranks, "uniform").pvalue, kstest(ranks[::20], "uniform").pvalue) > 0.01


@pytest.mark.parametrize("formula", ["~ 0 + item + ses + (1 | id) + (1 | school)", DOMAINS])
def test_a_seed_gives_the_same_draws_in_any_order_and_partitioning(formula, monkeypatch):
    wide, items = sample(600, 10, two_domains=True)
    model = fitted(wide, items, formula)
    first = model.plausible_values(3, seed=7).sort("id").drop("id")
    monkeypatch.setattr(partitioning, "PERSONS", 100)
    again = fitted(wide.sample(fraction=1, shuffle=True, seed=1), items, formula)
    assert len(again.solution.dataset.partitions) == 6
    assert_allclose(again.plausible_values(3, seed=7).sort("id").drop("id"), first, atol=1e-6)
    assert np.abs(model.plausible_values(3, seed=8).sort("id").drop("id").to_numpy() - first.to_numpy()).mean() > 0.3


def test_a_predictor_far_from_zero_does_not_shake_the_scale():
    wide, items = sample(1000, 10)
    model = fit(wide.with_columns(year=pl.col("ses") + 2000), items["item"], formula="~ 0 + item + year + (1 | id)")
    assert model.plausible_values().drop("id").to_numpy().mean(0).std() < 0.05
    with pytest.raises(InputError, match="cannot be 0"):
        model.plausible_values(0)


@pytest.mark.parametrize("schools", ["", " + (1 | school)"])
def test_the_values_of_a_group_vary_as_much_as_its_mean_is_in_doubt(schools):
    """With the items known, n students' mean has the error variance 1 / (n I), for the mean test information I."""
    random = np.random.default_rng(3)
    items, persons = true_items(random, 20), students(random, 1200)
    persons = persons.with_columns(
        pl.col("truth") + random.normal(0, 0.5, 60)[persons["school"]], kind=pl.col("school") % 2
    )
    model = fit(
        answered(random, persons, items), items["item"], formula=f"~ 0 + item + kind + (1 | id){schools}", anchors=items
    )
    values, is_second = model.plausible_values(150).drop("id").to_numpy(), persons["kind"].to_numpy() == 1
    p = expit(items["a"].to_numpy() * (persons["truth"].to_numpy()[:, None] - items["b"].to_numpy()))
    error = (1200 * (p * (1 - p) @ items["a"].to_numpy() ** 2).mean()) ** -0.5
    gaps = values[is_second].mean(0) - values[~is_second].mean(0)
    assert_allclose([values.mean(0).std(), gaps.std()], [error, 2 * error], rtol=0.2)
