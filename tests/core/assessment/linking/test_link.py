import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm

from eirm_core import InputError
from eirm_core.assessment.linking.conventions import import_parameters
from eirm_core.assessment.linking.item_parameters import transformed
from eirm_core.assessment.linking.link import link
from programme import peer_table, true_items

METHODS = ["mean-mean", "mean-sigma", "haebara", "stocking-lord"]


def noisy_pair(rasch=False, noise=0.1):
    random = np.random.default_rng(3)
    old = true_items(random, 20, rasch)
    new = old.with_columns(pl.col("b") - 0.4 + random.normal(0, noise, 20))
    return old, new if rasch else transformed(new.with_columns(pl.col("a") * random.lognormal(0, noise, 20)), 0.8, 0)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_undoes_a_change_of_scale_for_every_family(method):
    old = import_parameters(peer_table("plain"), "mirt")
    found = link(old, new := transformed(old, 1 / 1.3, -0.5 / 1.3), method)
    assert_allclose(found.constants["stretch", "shift", "link_error"].row(0), [1.3, 0.5, 0], atol=1e-7)
    assert_allclose(found.applied(new)["a", "b", "b1", "a2", "c"], old["a", "b", "b1", "a2", "c"], atol=1e-7)


@pytest.mark.parametrize("method", ["haebara", "stocking-lord"])
@pytest.mark.parametrize("slope_sd", [0, 0.2])
def test_the_jackknife_of_a_large_pool_equals_links_without_each_unit(method, slope_sd):
    rng, names = np.random.default_rng(4), [f"i{number:03}" for number in range(150)]
    old = pl.DataFrame({"item": names, "a": rng.lognormal(0, slope_sd, 150), "b": rng.normal(size=150)})
    new = old.with_columns(b=old["b"] - 0.4 + rng.normal(0, 0.1, 150))
    units = dict.fromkeys(names[:40], "i000")
    found = link(old, new, method, units=units, drift=None)
    whole, scale = found.lines["overall"], (1 - 1 / found.jackknife.height) ** 0.5
    for unit, shift, stretch in found.jackknife["unit", "shift", "stretch"].rows()[::20]:
        rest = new.filter(pl.col("item").replace(units) != unit)
        line = link(old, rest, method, drift=None).lines["overall"]
        moved = [line.shift - line.stretch / whole.stretch * whole.shift, line.stretch / whole.stretch - 1]
        assert [shift / scale, stretch / scale] == pytest.approx(moved, rel=0.005, abs=2e-6)


def test_the_moment_methods_follow_their_formulas():
    old, new = noisy_pair()
    for method, stretch in (
        ("mean-mean", new["a"].mean() / old["a"].mean()),
        ("mean-sigma", old["b"].std() / new["b"].std()),
    ):
        expected = stretch, old["b"].mean() - stretch * new["b"].mean()
        assert_allclose(link(old, new, method, drift=None).lines["overall"], expected)


@pytest.mark.parametrize("method", ["haebara", "stocking-lord"])
def test_the_curve_methods_minimise_their_criteria(method):
    (old, new), theta = noisy_pair(), np.linspace(-4, 4, 41)[:, None]
    (a, b), (new_a, new_b) = old["a", "b"].to_numpy().T, new["a", "b"].to_numpy().T

    def criterion(x):
        gaps = expit(a * (theta - b)) - expit(new_a / x[0] * (theta - x[0] * new_b - x[1]))
        return norm.pdf(theta[:, 0]) @ ((gaps**2).sum(1) if method == "haebara" else gaps.sum(1) ** 2)

    expected = minimize(criterion, [1, 0], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14}).x
    assert_allclose(link(old, new, method, drift=None).lines["overall"], expected, atol=1e-6)


def test_a_rasch_link_keeps_the_unit_and_has_the_textbook_error():
    old, new = noisy_pair(rasch=True)
    differences = (old["b"] - new["b"]).to_numpy()
    found = link(old, new, "mean-sigma", drift=None)
    assert_allclose(found.constants["stretch", "shift"].row(0), [1, differences.mean()])
    assert_allclose(found.constants["link_error"], differences.std(ddof=1) / np.sqrt(20))
    assert_allclose(found.items["drift"], differences.mean() - differences, atol=1e-9)
    by_unit = link(old, new, "mean-mean", drift=None, units={f"i{k}": f"u{k // 4}" for k in range(20)})
    assert_allclose(by_unit.constants["link_error"], differences.reshape(5, 4).mean(1).std(ddof=1) / np.sqrt(5))


@pytest.mark.parametrize("method", METHODS)
def test_the_screen_releases_the_items_that_moved(method):
    old, new = noisy_pair(noise=0.02)
    drifted = new.with_columns(pl.col("b") + pl.col("item").is_in(["i2", "i9", "i15"]) * 0.8)
    found = link(old, drifted, method)
    assert found.items.filter("released")["item"].to_list() == ["i2", "i9", "i15"]
    assert_allclose(
        found.lines["overall"],
        link(old, new.filter(pl.col("item").is_in(found.anchors)), method).lines["overall"],
        atol=1e-6,
    )


def test_the_screen_keeps_a_move_that_a_small_sample_explains():
    old, new = noisy_pair(rasch=True, noise=0)
    new = new.with_columns(pl.col("b") + (pl.col("item") == "i2") * 0.5)
    assert [link(old, new.with_columns(n=n)).constants["n_released"].item() for n in (40, 4000)] == [0, 1]


@pytest.mark.slow
def test_the_error_allows_for_a_screen_that_cuts_ordinary_drift():
    random = np.random.default_rng(1)
    old = true_items(random, 30, rasch=True)
    drifts = random.normal(0, 0.14, (400, 30))
    links = [link(old, old.with_columns(pl.col("b") - drift), "mean-mean") for drift in drifts]
    shifts, errors = pl.concat(one.constants for one in links)["shift", "link_error"].to_numpy().T
    # The plain mean's variance is known, and what the screen adds is independent of it.
    assert_allclose((errors**2).mean(), 0.14**2 / 30 + (shifts - drifts.mean(1)).var(), rtol=0.15)


def test_names_match_in_any_case():
    old, new = noisy_pair()
    assert link(old.with_columns(pl.col("item").str.to_uppercase()), new).lines == link(old, new).lines


def test_refusals():
    old, new = noisy_pair()
    with pytest.raises(InputError, match="Too few link items in 'overall': it has 4 in common"):
        link(old[:4], new)
    with pytest.raises(InputError, match="1 of them moved too far"):
        link(old[:5], new.with_columns(pl.col("b") + (pl.col("item") == "i2") * 3))
    steps = pl.when(item="i7").then("b")
    with pytest.raises(InputError, match="highest score of item 'i7' changed from 1 to 2"):
        link(old, new.with_columns(b1=steps, b2=steps))
    with pytest.raises(InputError, match="model of item 'i0' changed from 2pl to 3pl"):
        link(old, new.with_columns(c=0.2))
    with pytest.raises(InputError, match="all in one unit"):
        link(old, new, units=dict.fromkeys(old["item"], "passage"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"item": ["x", "y"], "d": [0.0, 1.0]}, "need the columns"),
        ({"item": ["x", "x"], "b": [0.0, 1.0]}, "several rows"),
    ],
)
def test_a_table_without_one_difficulty_for_each_item_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        link(pl.DataFrame(columns), pl.DataFrame(columns))
