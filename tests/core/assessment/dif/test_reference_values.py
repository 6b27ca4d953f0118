"""Real data, against figures from other programs."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from datasets import ROOT, outside
from eirm_core import DifRules, scan_dif
from verbal_aggression import BINARY, ITEMS, NAMES

CASES = json.loads((ROOT / "tests" / "data" / "published" / "recomputed.json").read_text())
FACETS = ITEMS.with_columns(facet=((pl.col("mode") == "do") & (pl.col("btype") != "shout")).cast(int))


def men_against_women(**settings):
    return scan_dif(BINARY, FACETS, group="Gender", rules=DifRules(min_cases=50), **{"model": "rasch"} | settings)


@pytest.mark.parametrize(("case", "anchors"), [("dif_do_items", NAMES[:12]), ("dif_uniform_all", NAMES[23:])])
def test_uniform_dif_of_the_book(case, anchors):
    found = men_against_women(anchors=anchors)
    studied, men = found.table.filter(~pl.col("anchor")), found.groups.row(1, named=True)
    assert_allclose(studied["effect"], CASES[case]["estimates"]["delta"], atol=0.002)
    assert_allclose(studied["se"], CASES[case]["se"]["delta"], atol=0.002)
    assert men["mean"] == pytest.approx(CASES[case]["estimates"]["mean_m"], abs=0.002)


def test_nonuniform_dif_of_the_book():
    case = CASES["dif_nonuniform_all"]
    table = men_against_women(anchors=NAMES[23], model="2pl").table
    shift = table["effect"] + table["effect_at"] * table["slope_difference"]
    assert_allclose(shift[:23], case["estimates"]["delta"], atol=0.002)
    assert_allclose(table["slope_difference"][:23], case["estimates"]["delta_alpha"], atol=0.002)
    assert_allclose(table["slope_se"][:23], case["se"]["delta_alpha"], atol=0.002)
    assert table["effect"][23] is None, "the only anchor has nothing to be tested against"


def test_the_facet_of_the_book_explains_the_dif():
    """The book fits the facet within the model; a regression of the items' effects comes close to that."""
    facet = men_against_women(explain="~ facet").facets.row(by_predicate=pl.col("term") == "facet", named=True)
    assert facet["estimate"] == pytest.approx(CASES["dff"]["estimates"]["delta"], abs=0.02)
    assert facet["se"] == pytest.approx(CASES["dff"]["se"]["delta"], abs=0.01)
    assert facet["share_explained"] > 0.9


def test_mantel_haenszel_agrees_with_r():
    files = (outside("data", "fims-aus-jpn", name) for name in ("responses.csv", "items.csv"))
    table = scan_dif(*files, id="student", group="country", model="rasch", rules=DifRules(max_rounds=0)).table
    # mantelhaen.test, for M1PTI1 in Japan
    assert table.select("mh_alpha", "mh_delta", "mh_se").row(0) == pytest.approx((1.6931, -1.2375, 0.1838), abs=1e-4)
    assert table.select("mh_chi2", "ets_class").row(0) == (pytest.approx(45.005, abs=1e-3), "B-")
    worst = dict(table.filter(pl.col("ets_class").str.starts_with("C")).select("item", "ets_class").rows())
    assert worst == {"M1PTI7": "C+", "M1PTI12": "C-", "M1PTI14": "C-", "M1PTI22": "C+"}
    assert table.filter(item="M1PTI22").select("rmsd", "md").row(0) == pytest.approx((0.1291, 0.1161), abs=1e-4)


@pytest.mark.slow
def test_the_26_countries_of_pisa():
    responses, items = (outside("data", "pisa2006-reading", name) for name in ("responses.csv.gz", "items.csv"))
    found = scan_dif(responses, items, id="student", group="country", weight="weight", cluster=["country", "school"])
    assert found.converged
    assert found.table.height == 25 * 28
    absent = pl.read_csv(items).drop_nulls("absent_in").select("item", pl.col("absent_in").str.extract_all("[A-Z]{3}"))
    unknown = found.table.filter(pl.col("flagged").is_null())
    assert set(unknown.select("item", "group").rows()) == set(absent.explode("absent_in").rows())
    assert set(unknown["reason"]) == {"the group never saw the item"}
    # The two methods share nothing but the responses.
    assert np.corrcoef(found.table.select("delta", "mh_delta").drop_nulls().to_numpy().T)[0, 1] > 0.85
    assert found.table["design_effect"].min() > 1
