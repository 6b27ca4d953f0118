import polars as pl
import pytest
from numpy.testing import assert_allclose

from datasets import TOENAIL
from eirm_core import fit

# Patients who leave early, and a predictor that tells them from the others.
VISITS = pl.read_csv(TOENAIL / "visits_long.csv").filter((pl.col("id") % 3 > 0) | (pl.col("visit") < 3))
VISITS = VISITS.with_columns(code=pl.col("id") % 3 + pl.col("id") / 100)
# From over_rows.R: glmer's deviance and fixed effects.
GLMER = {
    "scale(code)": [988.9767, -1.7893, -0.5449, 0.1104],
    "poly(code, 2)": [985.3993, -1.8369, -0.5436, 9.6117, 20.6075],
    "ns(code, df = 2)": [985.6813, -0.5594, -0.5438, -2.4122, 2.0826],
}


@pytest.mark.parametrize("term", GLMER)
def test_a_persons_predictor_is_transformed_over_the_rows_as_in_glmer(term):
    found = fit(VISITS, formula=f"severe ~ month + {term} + (1 | id)", nodes=25)
    estimates = dict(found.parameters["term", "estimate"].rows())
    own = [value for name, value in estimates.items() if name.startswith(term)]
    assert_allclose([found.deviance, estimates["(Intercept)"], estimates["month"], *own], GLMER[term], atol=0.01)


def test_an_items_property_is_transformed_over_the_rows_too():
    rows = VISITS.with_columns(item=pl.col("visit").cast(pl.String)).drop("month")
    items = pl.DataFrame({"item": list("1234567"), "month": [0, 1, 2, 3, 6, 9, 12]})
    found = fit(rows, items, formula="severe ~ scale(month) + (1 | id)", nodes=1)
    by_hand = VISITS.with_columns(z=(pl.col("month") - pl.col("month").mean()) / pl.col("month").std())
    expected = fit(by_hand, formula="severe ~ z + (1 | id)", nodes=1)
    assert_allclose(found.parameters["estimate"], expected.parameters["estimate"], atol=1e-3)
