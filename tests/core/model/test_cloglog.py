"""The complementary log-log link, which is the one whose curve is not symmetric."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core import InputError, conversion_table, export_parameters, fit
from verbal_aggression import BINARY, ITEMS, fitted

FORMULA = "~ 0 + btype + (1 | id)"


def test_a_fit_matches_glmer():
    """tests/data/published/cloglog.R prints these."""
    model = fitted(FORMULA, link="cloglog")
    terms = model.parameters.filter(side="item").sort("term")
    assert_allclose(terms["estimate"], [0.082394, -0.532910, -1.209779], atol=2e-4)
    assert_allclose(terms["se"], [0.0563220, 0.0579940, 0.0621123], rtol=3e-3)
    assert_allclose(model.variances.filter(term="var(id)")["estimate"], 0.72674, atol=5e-4)
    assert_allclose(model.deviance, 8711.5466, atol=0.01)


def test_a_conversion_table_follows_the_curve():
    """Where all items are alike, the ML estimate is the ability that gives the share of right answers."""
    table = conversion_table(oracle.item_table(8, a=1.4, b=0.3, link="cloglog"), "ml")
    assert_allclose(table["theta"][1:-1], 0.3 + np.log(-np.log1p(-np.arange(1, 8) / 8)) / 1.4, atol=1e-4)


def test_what_assumes_a_symmetric_curve_is_refused():
    items = fitted(link="cloglog").items
    with pytest.raises(InputError, match="cannot be converted"):
        export_parameters(items, "mirt")
    with pytest.raises(InputError, match="cannot be converted"):
        fit(BINARY, ITEMS, model="2pl", anchors=items)
    with pytest.raises(InputError, match="cannot fit the cloglog link"):
        fit(BINARY, ITEMS, link="cloglog", method="gibbs")
