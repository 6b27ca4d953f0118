import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit

from datasets import outside
from eirm_core import InputError, Layout, MissingRules, fit
from eirm_core.assessment.bank.conversion import conversion_table
from eirm_core.assessment.linking.anchored_scores import anchored_scores
from eirm_core.assessment.linking.conventions import import_parameters
from eirm_core.assessment.linking.item_parameters import parameters_of, standardised
from eirm_core.data.load import load
from eirm_core.engine import Threads
from eirm_core.model.items.curves import Normal
from programme import PEERS, answered, peer_table, students, true_items

RESPONSES = pl.DataFrame(PEERS["responses"]).with_row_index("id")


def scores(responses, items, method):
    dataset = load(responses, items["item", "max_score"], Layout())
    found = pl.concat(anchored_scores(dataset, items, {"overall": Normal()}, method, MissingRules(), Threads()))
    return found["theta", "se"].to_numpy()


def test_wles_match_tam():
    assert_allclose(
        scores(RESPONSES, import_parameters(peer_table("tam"), "tam"), "wle"), PEERS["tam"]["wle"], atol=2e-4
    )


@pytest.mark.parametrize("method", ["eap", "map", "ml"])
def test_scores_under_mixed_families_match_mirt(method):
    found, expected = (
        scores(RESPONSES, import_parameters(peer_table("plain"), "mirt"), method),
        np.array(PEERS["plain"][method], float),
    )
    assert_allclose(found[:, 0], expected[:, 0], atol=2e-4)
    # For the peaks mirt takes the observed information, and we the expected; they differ under guessing.
    assert_allclose(found[:, 1], expected[:, 1], rtol=1e-5 if method == "eap" else 0.3)


def test_the_conversion_table_matches_mirts_summed_score_eaps():
    table = conversion_table(import_parameters(peer_table("plain"), "mirt"), "eap")
    assert_allclose(table["theta", "se"], PEERS["plain"]["summed"], atol=1e-5)


@pytest.mark.parametrize(("n_items", "c"), [(1, 0.0), (12, 0.0), (25, 0.2), (400, 0.0)])
def test_a_wle_solves_warms_equation(n_items, c):
    random = np.random.default_rng(n_items)
    items = true_items(random, n_items).with_columns(pl.col("a") * random.lognormal(0, 0.5, n_items), pl.col("b") * 2)
    responses = answered(random, students(random, 40).with_columns(pl.col("truth") * 3), items)
    a, b = items["a", "b"].to_numpy().T

    def terms(theta, x):
        known = expit(a * (theta - b))
        p, q, rise = (
            c + (1 - c) * known,
            (1 - c) * expit(-a * (theta - b)),
            (1 - c) * a * known * expit(-a * (theta - b)),
        )
        information = (rise**2 / p / q).sum()
        return ((x - p) * rise / p / q).sum() + (
            rise**2 * a * (1 - 2 * known) / p / q
        ).sum() / 2 / information, information

    for x, (theta, se) in zip(
        responses[items["item"].to_list()].to_numpy(),
        scores(responses, standardised(items.with_columns(c=c)), "wle"),
        strict=True,
    ):
        root = brentq(lambda t, x=x: terms(t, x)[0], theta - 0.05, theta + 0.05)
        assert abs(theta - root) < 1e-3 * se
        assert_allclose(se, terms(root, x)[1] ** -0.5, rtol=1e-3)


def test_under_guessing_ml_takes_the_highest_peak_or_none():
    random = np.random.default_rng(5)
    items = true_items(random, 10).with_columns(pl.col("a") * 2, pl.col("b") * 2, c=0.25)
    x, grid = random.integers(0, 2, (200, 10)), np.linspace(-12, 12, 12001)
    p = 0.25 + 0.75 * expit(items["a"].to_numpy() * (grid[:, None] - items["b"].to_numpy()))
    heights = x @ np.log(p).T + (1 - x) @ np.log1p(1e-15 - p).T
    clear = heights.max(1) > heights[:, [0, -1]].max(1) + 0.02
    found = scores(
        pl.DataFrame(x, items["item"].to_list(), orient="row").with_row_index("id"), standardised(items), "ml"
    )[:, 0]
    assert_allclose(found[clear], grid[heights.argmax(1)][clear], atol=3e-3)
    assert np.isnan(found[heights.argmax(1) == 0]).all()


def test_each_domain_of_a_fit_is_scored_from_its_own_items():
    random = np.random.default_rng(2)
    items = true_items(random, 16).with_columns(domain=pl.Series(8 * ["x", "y"]))
    persons = students(random, 400)
    wide = answered(random, persons, items, random.normal(size=(400, 2))[:, 8 * [0, 1]])
    wide = wide.with_columns(pl.when(pl.int_range(400) > 0).then(pl.col(items["item"][1::2].to_list())))
    model = fit(wide, items["item", "domain"], formula="~ 0 + item + (0 + domain | id)")
    own = parameters_of(model).filter(domain="y").with_columns(domain=pl.lit("overall"))
    found = model.scores("wle")
    assert_allclose(found[:, 3:], scores(wide, own, "wle"), atol=1e-4)
    assert found.row(0)[3:] == (None, None)
    assert found.row(0)[1] is not None
    assert_allclose(model.scores("ml", wide[5:8])[:, 1:], model.scores("ml")[5:8, 1:], atol=1e-4)
    with pytest.raises(InputError, match="depend on one ability"):
        fit(wide, items["item", "domain"], formula="~ 0 + item + (1 | id) + (1 | id:domain)", nodes=1).scores("wle")


def test_the_wles_of_the_first_international_mathematics_study():
    """TAM's tam.wle, for the raw scores 0, 7 and 14."""
    model = fit(
        outside("data", "fims-aus-jpn", "responses.csv"), outside("data", "fims-aus-jpn", "items.csv"), id="student"
    )
    expected = [[-4.1298, 1.568], [0.0721, 0.648], [4.2168, 1.559]]
    table = conversion_table(model.items)
    assert_allclose(table["theta", "se"][[0, 7, 14]], expected, atol=6e-4)
    assert_allclose(model.scores("wle")["theta"].round(6).unique().sort(), table["theta"], atol=1e-5)
