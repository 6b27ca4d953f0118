"""A table of item parameters means the same curves to everything that reads it."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import oracle
from eirm_core import InputError, conversion_table, export_parameters, fit, import_parameters, link

random = np.random.default_rng(0)
B = np.linspace(-1, 1, 8)
SCORES = (1.4 * random.normal(size=(3000, 1)) - B + random.normal(size=(3000, 8)) > 0).astype(float)
WIDE = oracle.wide(SCORES)
OGIVES = oracle.item_table(8, a=1.4, b=B / 1.4, link="probit")


@pytest.fixture(scope="module")
def probit():
    return fit(WIDE, "q*", model="2pl", link="probit")


def test_a_probit_conversion_table_follows_the_normal_ogive():
    """Where all items are alike, the ML estimate is the ability that gives the share of right answers."""
    table = conversion_table(oracle.item_table(8, a=1.4, b=0.3, link="probit"), "ml")
    assert_allclose(table["theta"][1:-1], 0.3 + special.ndtri(np.arange(1, 8) / 8) / 1.4, atol=1e-4)


def test_exported_probits_give_nearly_the_same_curves_in_the_other_programs_logits():
    theta = np.linspace(-3, 3, 13)[:, None]
    mirt, scaled = (export_parameters(OGIVES, convention) for convention in ("mirt", "d1.7"))
    expected = stats.norm.cdf(1.4 * theta - B)
    assert_allclose(special.expit(theta * mirt["a1"].to_numpy() + mirt["d"].to_numpy()), expected, atol=0.01)
    assert_allclose(scaled["a"], 1.4, rtol=2e-3)
    assert import_parameters(export_parameters(OGIVES))["link"].unique().to_list() == ["probit"]


@pytest.mark.parametrize("method", ["mean-mean", "haebara", "stocking-lord"])
def test_fits_to_the_same_responses_are_on_one_scale_whatever_their_link(probit, method):
    line = link(fit(WIDE, "q*", model="2pl").items, probit.items, method).lines["overall"]
    assert_allclose(line, [1, 0], atol=0.04)


def test_anchors_are_converted_to_the_link_of_the_fit(probit):
    logit = fit(WIDE, "q*", model="2pl", anchors=OGIVES)
    oracle.assert_near(logit, {"var(id)": 1, "mean": 0})
    assert "converted" in logit.notes[0]
    oracle.assert_near(fit(WIDE, "q*", model="2pl", link="probit", anchors=logit.items), {"var(id)": 1})
    assert not fit(WIDE, "q*", model="2pl", link="probit", anchors=OGIVES.drop("link")).notes
    with pytest.raises(InputError, match="under another link"):
        fit(WIDE, "q*", anchors=probit.items)


def test_a_conversion_table_takes_its_prior_from_the_fit():
    rasch = fit(WIDE, "q*")
    b, sd = rasch.items["b"].to_numpy(), oracle.estimate(rasch, "sd(id)")
    assert sd > 2

    def log_posterior(theta, raw):
        return raw * theta - np.logaddexp(0, np.subtract.outer(theta, b)).sum(-1) + stats.norm.logpdf(theta, 0, sd)

    grid = np.linspace(-20, 20, 2001)
    means = [special.softmax(log_posterior(grid, raw)) @ grid for raw in range(9)]
    modes = [optimize.minimize_scalar(lambda t, raw=raw: -log_posterior(t, raw)).x for raw in range(9)]
    assert_allclose(conversion_table(rasch.items, "eap")["theta"], means, atol=1e-3)
    assert_allclose(conversion_table(rasch.items, "map")["theta"], modes, atol=1e-3)
    assert_allclose(conversion_table(rasch.items["item", "b"], "eap", (0, sd))["theta"], means, atol=1e-3)
    with pytest.raises(InputError, match="do not record their population"):
        conversion_table(rasch.items["item", "b"], "eap")


@pytest.mark.parametrize(
    ("columns", "convention", "message"),
    [
        ({"a": 1.0, "b": 0.5, "g": 0.2}, "eirm", "a value in g, which the convention 'eirm'"),
        ({"a": 1.0, "b": 0.5, "d1": 0.4, "d2": -0.4}, "eirm", "a value in d1, d2"),
        ({"a": 1.0, "b": 0.5, "pseudo": 0.2}, "d1.7", "a value in pseudo"),
        ({"a1": 1.0, "d": 0.5, "c": 0.2}, "mirt", "a value in c"),
        # As mirt 1.46.1 prints itemtype = "ideal", alone and beside a 2PL item.
        ({"a1": [0.426, 0.465], "d": [-1.666, -1.063]}, "mirt", "ideal-point item"),
        ({"a1": [0.423, 1.299], "d": [-1.664, 0.370], "g": [None, 0], "u": [None, 1]}, "mirt", "'q01' has a1 and d"),
    ],
)
def test_no_number_is_passed_over_on_import(columns, convention, message):
    with pytest.raises(InputError, match=message):
        import_parameters(oracle.item_table(2, **columns), convention)


def test_labels_and_a_table_that_cannot_be_ideal_points_pass():
    table = oracle.item_table(2, a1=[1.0, 2.0], d=[-1.0, 1.0], topic=["x", "y"])
    assert import_parameters(table, "mirt")["b"].to_list() == [1, -0.5]


def test_another_programs_columns_are_refused_wherever_a_table_is_read():
    table = oracle.item_table(8, a=1.0, b=B, g=0.2)
    for attempt in (
        lambda: fit(WIDE, "q*", anchors=table),
        lambda: link(table, table),
        lambda: conversion_table(table),
    ):
        with pytest.raises(InputError, match="has g, which is not among"):
            attempt()


def test_a_table_may_be_a_pandas_frame_or_a_file(tmp_path):
    """Two Rasch items at -1 and 1: by symmetry one right answer means an ability of 0."""
    table = pl.DataFrame({"item": ["01", "02"], "b": [-1.0, 1.0]})
    table.write_csv(tmp_path / "items.csv")
    for source in (table.to_pandas(), tmp_path / "items.csv"):
        assert_allclose(conversion_table(source)["theta"][1], 0, atol=1e-6)
        assert export_parameters(source)["item"].to_list() == ["01", "02"]


@pytest.mark.parametrize(("slope", "message"), [("#REF!", "'#REF!' as a"), ("inf", "'inf' as a"), ("", "has no slope")])
def test_a_cell_that_holds_no_number_is_named(slope, message, tmp_path):
    (tmp_path / "items.csv").write_text(f"Item,A,B\nfirst,1.2,0\nsecond,{slope},1\n")
    with pytest.raises(InputError, match=message):
        conversion_table(tmp_path / "items.csv")
