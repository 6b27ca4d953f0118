import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from eirm_core import InputError, fit, log_odds_ratios, marginal_probit
from verbal_aggression import NAMES, SCHOOLS, WIDE, fitted


def bundled(n):
    """Probit responses to two testlets of four items, with variances of 1 over persons and 0.8 within testlets."""
    rng, testlet = np.random.default_rng(1), np.repeat([0, 1], 4)
    latent = rng.normal(size=(n, 1)) + rng.normal(0, 0.8**0.5, (n, 2))[:, testlet] + rng.normal(size=(n, 8))
    items = pl.DataFrame({"item": [f"<i{k}>" for k in range(8)], "testlet": testlet.astype(str)})
    scores = (latent > np.linspace(-1, 1, 8)).astype(int)
    return pl.DataFrame(scores, items["item"].to_list()).with_row_index("id"), items


def same_testlet(pairs):
    first, second = (pairs[name].str.slice(2, 1).cast(int) // 4 for name in ("item", "other"))
    return first == second


def test_testlets_stand_out_from_the_simulated_data():
    found = log_odds_ratios(fit(*bundled(3000)), simulations=5)
    pairs, within = found.pairs, same_testlet(found.pairs)
    assert pairs.height == 28 and pairs.filter(within)["difference"].min() > 0 > pairs.filter(~within)["z"].max()
    assert (pairs["simulated1"] - pairs["expected"]).abs().max() < 0.4
    page = found.plot()
    assert page.count("<svg") == 4 and "&lt;i7&gt;" in page and "<i7>" not in page


def test_odds_ratios_use_the_weights_the_upper_scores_and_the_pairs_taken():
    data = WIDE.select("id", *NAMES[:4], w=SCHOOLS["w"])
    data = data.with_columns(pl.when(pl.col("id") % 2 == half).then(NAMES[2 + half]) for half in (0, 1))
    pairs = log_odds_ratios(fit(data, NAMES[:4], weight="w"), simulations=3).pairs
    cell = (data.select(NAMES[:2]).to_numpy() > 0) @ [2, 1]
    n = np.bincount(cell, data["w"] / data["w"].mean()) + 0.5
    assert pairs.height == 5 and pairs["observed"][0] == pytest.approx(np.log(n[0] * n[3] / n[1] / n[2]))


def test_the_marginal_reading_recovers_the_latent_correlations():
    data, items = bundled(4000)
    sampling = {"method": "gibbs", "chains": 1, "draws": 200, "warmup": 150}
    m = fit(data, items, formula="~ 0 + item + (1 | id) + (1 | id:testlet)", link="probit", **sampling)
    found = marginal_probit(m)
    assert_allclose(
        found.correlations["correlation"], np.where(same_testlet(found.correlations), 1.8, 1) / 2.8, atol=0.03
    )
    assert_allclose(found.items["proportion"], data.drop("id").mean().row(0), atol=0.005)
    assert_allclose(found.items["threshold"], np.linspace(-1, 1, 8) / 2.8**0.5, atol=0.06)
    assert_allclose([found.items["a"], found.items["b"]], [[1.8**-0.5] * 8, np.linspace(-1, 1, 8)], atol=0.1)


def test_the_marginal_reading_is_refused_where_it_would_not_hold():
    with pytest.raises(InputError, match="link probit"):
        marginal_probit(fitted())
    with pytest.raises(InputError, match="one population"):
        marginal_probit(fitted(link="probit", group="Gender"))
