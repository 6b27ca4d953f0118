import numpy as np
import polars as pl
from numpy.testing import assert_allclose

import oracle
from datasets import outside
from eirm_core import fit


def with_last_item(right, n=1500):
    """Nine ordinary 3PL items, and one with the probability `right(theta)`."""
    random = np.random.default_rng(2)
    theta = random.normal(size=n)
    chances = np.column_stack(
        [0.2 + 0.8 / (1 + np.exp(1.5 * (np.linspace(-1.5, 1, 9) - theta[:, None]))), right(theta)]
    )
    return oracle.wide((random.random(chances.shape) < chances) * 1.0)


def test_an_item_that_only_the_ablest_know_gets_a_finite_slope_and_a_note():
    wide = with_last_item(lambda theta: np.where(theta > 1, 1, 0.2), 500)
    found = fit(wide, "q*", model="3pl")
    assert found.converged
    assert 4 < found.items["a"][-1] < 7
    assert_allclose(found.items["b"][-1], 1, atol=0.15)
    assert "a prior holds back slope:item[q10]." in found.notes[0]

    free = fit(wide, "q*", model="3pl", slope_prior=(1, 1000))
    assert not free.converged
    assert free.notes[0].startswith("No finite estimate for slope:item[q10]: the item's curve becomes a step")


def test_ordinary_slopes_feel_no_prior():
    wide = with_last_item(lambda theta: 0.2 + 0.8 / (1 + np.exp(-theta)))
    found, flat = (fit(wide, "q*", model="3pl", slope_prior=prior) for prior in (None, (1, 1e4)))
    assert_allclose(found.items["a", "b", "c", "se_a"], flat.items["a", "b", "c", "se_a"], atol=2e-3)


def test_an_item_below_chance_is_not_said_to_have_responses_all_alike():
    wide = with_last_item(lambda theta: 0.1 + 0 * theta)
    found = fit(wide, "q*", model="3pl", slopes="~ 1", guessing="~ 1")
    assert found.notes[0].startswith("No finite estimate for item[q10]: right answers are no commoner than guessing")


def test_timss_fits_with_guessing_in_its_multiple_choice_items():
    folder = outside("data", "timss2023-nzl-g8-math")
    items = pl.read_csv(folder / "items.csv", infer_schema=False)
    items = items.with_columns(model=pl.when(format="MC").then(pl.lit("3pl")))
    found = fit(folder / "responses.csv", items, id="IDSTUD", model="2pl", weight="TOTWGT", cluster="IDSCHOOL")
    official = pl.read_csv(folder / "responses.csv", infer_schema_length=None).select(pl.mean_horizontal("^BSMMAT.*$"))
    assert found.converged
    assert found.items["se_a"].max() < 1.5
    assert found.scores().hstack(official).select(pl.corr("theta", official.columns[0])).item() > 0.95
