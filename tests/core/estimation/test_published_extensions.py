"""MIRID, bundles, mixtures and fixed rules from De Boeck and Wilson (2004), against independent fits."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from datasets import ROOT, TOENAIL
from eirm_core import Mirid, compare, fit
from oracle import estimate
from verbal_aggression import BINARY, ITEMS, LONG, NAMES, fitted

CASES = json.loads((ROOT / "tests" / "data" / "published" / "extensions.json").read_text())
PAIRED = ITEMS.with_columns(pair=pl.int_range(24) % 12)
WANTS = [f"item[{name}]" for name in NAMES[:12]]


def check(m, case, **terms):
    """Each keyword gives our terms for one of the case's estimates; a leading minus turns the sign."""
    assert m.converged
    assert (m.deviance, m.n_parameters) == (pytest.approx(case["deviance"], abs=0.01), case["n_parameters"])
    for key, names in terms.items():
        names = np.atleast_1d(names)
        signs = np.where(np.char.startswith(names, "-"), -1, 1)
        assert_allclose(signs * [estimate(m, name.lstrip("-")) for name in names], case["estimates"][key], atol=0.002)
        if key in case.get("se", {}):
            assert_allclose([estimate(m, name.lstrip("-"), "se") for name in names], case["se"][key], atol=0.002)


def test_mirid():
    m = fit(BINARY, PAIRED, mirid=Mirid("pair", "mode", composite="do"))
    check(m, CASES["mirid"], weight="weight[want]", constant="composite", variance="var(id)", alpha=WANTS)


def test_rw_mirid():
    m = fit(BINARY, PAIRED, mirid=Mirid("pair", "mode", composite="do", random=("want",)))
    spread = {"var_theta": "var(id)", "var_g": "var(weight[want] | id)", "cov": "-cov((Intercept), weight[want] | id)"}
    check(m, CASES["rw_mirid"], weight="weight[want]", constant="composite", alpha=WANTS, **spread)


@pytest.mark.parametrize(
    ("case", "dependence", "levels"),
    [
        ("ccdm_pair", None, [f"{want}:{do}" for want, do in zip(NAMES[:12], NAMES[12:], strict=True)]),
        ("ccdm_behaviour", "~ 0 + btype", [f"btype[{name}]" for name in ("curse", "scold", "shout")]),
        ("ccdm_situation", "~ 0 + situation", [f"situation[{name}]" for name in ("bus", "train", "store", "call")]),
        ("ccdm_common", "~ 1", ["(Intercept)"]),
    ],
)
def test_constant_combination(case, dependence, levels):
    m = fit(BINARY, PAIRED, bundles="pair", dependence=dependence)
    check(m, CASES[case], delta=[f"dependence:{level}" for level in levels], variance="var(id)")
    assert compare(fitted(), m)["deviance"].to_list() == [fitted().deviance, m.deviance]


def mixture(terms):
    return fit(LONG, formula=f"r2 ~ {terms} + blame + express + do", id="id", classes=2)


SHARED = {"blame": "blame", "express": "express", "do": "do"}


def test_mixture_a():
    """The best solution has about 1% of the persons endorsing everything."""
    m = mixture("0 + class + other + (1 | id)")
    assert m.deviance == pytest.approx(CASES["mixture_a"]["deviance"], abs=0.01)
    assert estimate(m, "share(class[1])") == pytest.approx(CASES["mixture_a"]["estimates"]["pi_1"], abs=0.002)
    assert not m.converged
    assert any("A class has degenerated" in note for note in m.notes)


def test_mixture_b():
    m = mixture("0 + class + other:class + (1 | id)")
    by_class = {"intercept": ["class[2]", "class[1]"], "other": ["class[2]:other", "class[1]:other"]}
    check(m, CASES["mixture_b"], variance="var(id)", pi_1="share(class[2])", **by_class, **SHARED)


def test_mixture_c():
    m = mixture("other:class + (1 | id)")
    weights = {"intercept": "(Intercept)", "other": ["other:class[2]", "other:class[1]"]}
    check(m, CASES["mixture_c"], variance="var(id)", pi_1="share(class[2])", **weights, **SHARED)


def test_latent_class_lltm():
    m = mixture("0 + class + other")
    check(
        m,
        CASES["latent_class_lltm"],
        intercept=["class[1]", "class[2]"],
        other="other",
        pi_1="share(class[1])",
        **SHARED,
    )


def test_mixed_rasch():
    m = fit(BINARY, ITEMS, formula="~ 0 + item:class + (0 + class | id)", classes=2)
    difficulties = {f"beta_class_{k}": [f"-item[{name}]:class[{k}]" for name in NAMES] for k in (1, 2)}
    check(
        m,
        CASES["mixed_rasch"],
        pi_1="share(class[1])",
        variance=["var(id)[class[1]]", "var(id)[class[2]]"],
        **difficulties,
    )
    assert_allclose(
        m.items.filter(pl.col("class") == 2)["b"], CASES["mixed_rasch"]["estimates"]["beta_class_2"], atol=0.002
    )


@pytest.mark.parametrize("nodes", [5, 10, 15, 20, 21, 30, 41, 61])
def test_rasch_node_sensitivity(nodes):
    m, case = fit(BINARY, ITEMS, nodes=nodes, adaptive=False), CASES["rasch_node_sensitivity"][f"nodes_{nodes}"]
    assert m.deviance == pytest.approx(case["deviance"], abs=0.01)
    assert estimate(m, "var(id)") == pytest.approx(case["variance"], abs=0.002)


@pytest.mark.parametrize("nodes", [3, 5, 10, 20, 50])
def test_toenail_quadrature_with_fixed_nodes(nodes):
    """Coarse rules have several peaks, so these fits start near the printed values."""
    case = CASES["toenail_quadrature"][f"nonadaptive_{nodes}"]
    terms = ["(Intercept)", "treatment[terbinafine]", "month", "treatment[terbinafine]:month"]
    start = dict(zip(terms, np.round(case["coefficients"], 1), strict=False)) | {
        "var(id)": round(case["coefficients"][4] ** 2)
    }
    m = fit(
        TOENAIL / "visits_long.csv",
        formula="severe ~ treatment * month + (1 | id)",
        nodes=nodes,
        adaptive=False,
        start=start,
    )
    assert m.deviance == pytest.approx(case["deviance"], abs=0.01)
    for column, key in (("estimate", "coefficients"), ("se", "se")):
        assert_allclose([estimate(m, term, column) for term in [*terms, "sd(id)"]], case[key], atol=0.002)
