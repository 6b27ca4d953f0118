"""Real assessments. The fixed figures are TAM 4.3-25's, with 61 nodes on [-6, 6]."""

import numpy as np
import polars as pl
import pytest

import oracle
from datasets import outside
from eirm_core import Layout, fit
from oracle import estimate


def files(name, responses="responses.csv"):
    return outside("data", name, responses), outside("data", name, "items.csv")


def test_fims_rasch():
    fitted = fit(*files("fims-aus-jpn"), id="student")
    assert fitted.deviance == pytest.approx(94239.779, abs=0.01)
    assert (estimate(fitted, "var(student)"), fitted.items["b"][0]) == pytest.approx((1.0332, -1.4703), abs=2e-4)


def test_fims_rasch_by_country():
    responses, items = files("fims-aus-jpn")
    fitted = fit(responses, items, id="student", group="country")
    mean, *variances = (estimate(fitted, term) for term in ("country[JPN]", "var(student)[AUS]", "var(student)[JPN]"))
    assert (mean, *variances) == pytest.approx((0.9191, 0.6550, 1.3066), abs=2e-4)

    # TAM's grid ends 4.4 standard deviations above Japan's mean, which costs it 0.012 of deviance.
    frame = pl.read_csv(responses)
    scores = frame.select(pl.col(item) == key for item, key in pl.read_csv(items).select("item", "key").rows())
    japan = (frame["country"] == "JPN").to_numpy()

    def deviance(grid):
        curves = [oracle.probabilities("binary", grid, 1, b) for b in fitted.items["b"]]
        sd = np.sqrt(np.take(variances, japan * 1))
        return -2 * oracle.marginal(scores.to_numpy() * 1.0, curves, japan * mean, sd, grid).sum()

    assert deviance(np.linspace(-6, 6, 61)) == pytest.approx(93272.912, abs=0.01)
    assert fitted.deviance == pytest.approx(deviance(oracle.GRID), abs=0.001)


def test_pisa_reading_2pl():
    fitted = fit(*files("pisa2006-reading", "responses.csv.gz"), id="student", model="2pl")
    assert fitted.log_likelihood == pytest.approx(-891090.91, abs=0.005)


@pytest.mark.slow
def test_pisa_reading_weighted_three_levels():
    responses, items = files("pisa2006-reading", "responses.csv.gz")
    formula = "~ 0 + item + country + (1 | student) + (1 | country:school)"
    fitted = fit(responses, items, id="student", model="2pl", weight="weight", formula=formula)
    assert fitted.converged
    assert (fitted.n_persons, fitted.n_clusters) == (110_236, 7_383)
    assert 0.25 < fitted.intraclass_correlations["estimate"][0] < 0.45
    share = pl.mean_horizontal(pl.col(r"^R\d.*$"))
    observed = pl.read_csv(responses).group_by("country").agg((share * pl.col("weight")).sum() / pl.col("weight").sum())
    means = [estimate(fitted, f"country[{name}]") if name != "AUS" else 0 for name in observed["country"]]
    assert np.corrcoef(means, observed[:, 1])[0, 1] > 0.97


@pytest.mark.slow
def test_pisa_domains_correlate_as_the_official_plausible_values_do():
    responses, items = files("pisa2012-deu")
    formula = "~ 0 + item + (0 + domain | student)"
    fitted = fit(responses, items, id="student", formula=formula, weight="W_FSTUWT", layout=Layout(not_reached=(8,)))
    assert fitted.converged
    frame = pl.read_csv(responses, columns=["W_FSTUWT", "PV1MATH", "PV1READ", "PV1SCIE"])
    covariance = np.cov(frame[:, 1:].to_numpy().T, aweights=frame["W_FSTUWT"])
    official = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    ours = fitted.variances.filter(pl.col("term").str.starts_with("cor"))["estimate"]
    assert ours.to_list() == pytest.approx(official[np.tril_indices(3, -1)], abs=0.03)
