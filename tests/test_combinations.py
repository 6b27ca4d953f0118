"""What must hold for any combination of features. EIRM_COMBINATIONS and EIRM_FIRST_SEED choose the draws."""

import os

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from combinations import Form, Test, draw_features, draw_form
from eirm_core import InputError, Replication, Tables, load_fit
from eirm_jobs.publication.settings import Linking
from publisher import Conditioning, Programme

FIRST, COUNT = int(os.environ.get("EIRM_FIRST_SEED", 0)), int(os.environ.get("EIRM_COMBINATIONS", 24))
PLAIN = Form()
METHODS = ("fixed", "concurrent", "mean-mean", "mean-sigma", "haebara", "stocking-lord")


def numbers(table):
    return table.select(sorted(table.columns)).cast(pl.Float64).to_numpy()


def placed(test, fit, form):
    """EAP scores and their errors, apart from the origin and the unit that labels and orders may choose."""
    table = test.in_order(fit.scores(), form)
    theta, se = (numbers(table.select(f"^{name}.*$")) for name in ("theta", "se"))
    return np.hstack([theta - np.nanmean(theta, 0), se]) / np.tile(np.nanstd(theta, 0), 2)


def assert_same_maximum(first, second):
    """The deviance leaves priors out, so with guessing it is not level at the maximum."""
    assert_allclose(first.deviance, second.deviance, atol=0.1 if first.specification.model == "3pl" else 0.02)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_a_drawn_combination(seed, tmp_path):
    random = np.random.default_rng([13, seed])
    features, form = draw_features(random), draw_form(random)
    test = Test(features, random)
    print(features, form)
    fit = test.fitted(PLAIN, tmp_path)
    if not fit.converged:
        assert fit.notes[0].startswith("No finite estimate"), fit.notes
        return  # so few persons can leave an estimate infinite, and then there is nothing to compare
    scores = placed(test, fit, PLAIN)

    rewritten = test.fitted(form, tmp_path)
    assert rewritten.converged, rewritten.notes
    assert_same_maximum(rewritten, fit)
    assert rewritten.n_parameters == fit.n_parameters
    assert_allclose(placed(test, rewritten, form), scores, atol=0.01)

    if smaller := test.smaller(random):
        assert fit.deviance < test.fitted(PLAIN, tmp_path, smaller).deviance + (2 if features.family == "3pl" else 0.02)

    anchored = test.fitted(form, tmp_path, anchors=fit.items)
    assert anchored.converged, anchored.notes
    if any("a prior holds back" in note for note in fit.notes):
        # The prior shrank the slopes against a variance held at 1. With anchors it is free to make up for that.
        assert anchored.deviance < fit.deviance + 0.02
        assert_allclose(placed(test, anchored, form), scores, atol=0.05)
    else:
        assert_same_maximum(anchored, fit)
        assert_allclose(placed(test, anchored, form), scores, atol=0.01)

    rewritten.save(tmp_path / "fit")
    for method in ("eap", "wle"):
        own, saved = rewritten.scores(method), load_fit(tmp_path / "fit").scores(method, test.written(form)[0])
        assert_allclose(*(numbers(test.in_order(table, form)) for table in (own, saved)), atol=2e-3)
        assert np.isfinite(numbers(own.drop("id"))).mean() > 0.98

    assert_publishes(test, form, random, tmp_path)


def assert_publishes(test, form, random, folder):
    """The bank scores as the fit does, and the same responses again show no trend."""
    programme = Programme(folder / "work", layout=test.layout, anchors=test.anchors, **test.settings(form))
    settings = {
        "weight": None,
        "school": (),
        "plausible_values": Conditioning(n=2, population=[None, "land"][random.integers(2)]),
        "tables": Tables(by=("sex",), replication=Replication(["groups", "census"][random.integers(2)])),
        "link": Linking(METHODS[random.integers(len(METHODS))]),
    }
    data = test.written(form)
    if test.features.link != "logit":
        with pytest.raises(InputError, match=f"{test.features.link} link"):
            programme.run(0, data, **settings)
        return
    first = programme.run(0, data, **settings)
    assert not first.failed
    of_bank = test.in_order(first.bank.score(data[0]), form).select("^(theta|se).*$")
    assert_allclose(numbers(of_bank), numbers(test.in_order(programme.fit.scores("wle"), form)), atol=2e-3)
    if random.random() < 0.3:
        assert not programme.run(1, data, first.bank, **settings).failed
        trends = programme.table("tables/trends").filter(pl.col("statistic").is_in(["mean", "sd"]))
        # A joint fit estimates the items anew.
        assert_allclose(trends["change"], 0, atol=2 if settings["link"].method == "concurrent" else 0.2)
