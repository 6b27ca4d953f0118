"""Long simulations: the size of the tests, and the accuracy of the effects."""

import numpy as np
import polars as pl
import pytest

from dif_samples import simulate
from eirm_core import scan_dif

pytestmark = pytest.mark.slow

SURVEY = {"weight": "w", "cluster": "school"}
SCHOOLS = {"schools": 150, "item_sd": 0.4}
DESIGNS = {
    "simple": ({}, {}),
    "weighted": ({"schools": 150}, {"weight": "w"}),
    "groups within schools": (SCHOOLS, SURVEY),
    "schools within groups": (SCHOOLS | {"by_school": True}, SURVEY),
}


def rejections(sample, settings, means=(0, -1), n_samples=50):
    """The shares of p below 0.05, and of flags, among items without DIF."""
    samples = (simulate(500 + k, 4500, 20, means=means, polytomous=(3, 4), **sample) for k in range(n_samples))
    table = pl.concat(scan_dif(*one, group="group", reference="ref", **settings).table for one in samples)
    tests = pl.col("p", "nonuniform_p", "mh_p", "logistic_p") < 0.05
    return table.select(tests.mean(), pl.mean("flagged")).row(0, named=True)


@pytest.mark.parametrize("design", DESIGNS)
def test_with_a_gap_of_one_sd_and_no_dif_five_percent_of_the_models_tests_reject(design):
    found = rejections(*DESIGNS[design])
    print(design, found)
    # Three standard errors of a share of 1,000 tests
    assert (found["p"], found["nonuniform_p"]) == pytest.approx((0.05, 0.05), abs=0.021)
    assert found["flagged"] < 0.01


def test_the_schools_matter_in_that_simulation():
    assert rejections(DESIGNS["schools within groups"][0], {}, n_samples=20)["p"] > 0.08


def test_observed_score_tests_keep_their_size_in_a_survey_of_equal_groups():
    found = rejections(*DESIGNS["schools within groups"], means=(0, 0))
    print("equal groups", found)
    assert (found["mh_p"], found["logistic_p"]) == pytest.approx((0.05, 0.05), abs=0.021)


def test_six_planted_items_of_forty_are_the_only_flags_and_their_effects_are_unbiased():
    errors = []
    for seed in range(900, 910):
        planted = np.random.default_rng(seed).choice(40, 6, replace=False)
        shift = {("foc", item): 0.7 for item in planted}
        data, items = simulate(seed, 50_000, 40, shares=[0.6, 0.4], means=(0, -0.4), shift=shift)
        table = scan_dif(data, items, group="group").table
        assert set(table["flagged"].arg_true()) == set(planted)
        errors += ((table["effect"] - 0.7) / table["se"]).gather(planted).to_list()
    print("largest, mean and SD of the errors in SEs", np.abs(errors).max(), np.mean(errors), np.std(errors))
    assert np.abs(errors).max() < 3
    assert abs(np.mean(errors)) < 0.4
