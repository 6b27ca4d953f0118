"""Fit statistics, against other programs and against their definitions on a dense grid."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from datasets import outside
from dif_samples import hide, name, simulate
from eirm_core import InputError, fit, item_fit, load_fit, person_fit, q3
from eirm_core.results.diagnostics.pairs import pair_sums

DATA, ITEMS = simulate(1, n=600, n_items=6, polytomous=[2], schools=30)
DATA = hide(hide(DATA, [0], pl.col("id") % 3 == 0), range(6), pl.col("id") == 7)


class Dense:
    """Arrays (n_persons, n_items, n_nodes) for a weighted GPCM."""

    def __init__(self):
        self.fit = fit(DATA, ITEMS, model="2pl", weight="w")
        theta, scores = np.linspace(-7, 7, 141), DATA.select(ITEMS["item"].to_list()).to_numpy().astype(float)
        self.given, self.w = ~np.isnan(scores), DATA["w"].to_numpy()
        self.p = np.zeros((6, 3, len(theta)))
        for item, row in enumerate(self.fit.items.iter_rows(named=True)):
            steps = np.array([row["b1"], row["b2"]] if item == 2 else [row["b"]])
            odds = np.exp(np.vstack([0 * theta, row["a"] * (theta - steps[:, None])]).cumsum(0))
            self.p[item, : len(odds)] = odds / odds.sum(0)
        self.x, mask, k = np.nan_to_num(scores).astype(int), self.given[..., None], np.arange(3)[:, None]
        mean = (self.p * k).sum(1)
        self.residual = (self.x[..., None] - mean) * mask
        self.variance = (self.p * (k - mean[:, None]) ** 2).sum(1)
        joint = np.where(mask, self.p[np.arange(6), self.x], 1).prod(1) * np.exp(-(theta**2) / 2)
        self.h = joint / joint.sum(1, keepdims=True)

    def mean(self, values):
        return (values * self.h[:, None]).sum(2) * self.given


@pytest.fixture(scope="module")
def dense():
    return Dense()


def test_item_fit_follows_its_definition(dense):
    found, w = item_fit(dense.fit).items, dense.w
    assert_allclose(found["infit"], w @ dense.mean(dense.residual**2) / (w @ dense.mean(dense.variance)), atol=1e-5)
    assert_allclose(found["outfit"], w @ dense.mean(dense.residual**2 / dense.variance) / (w @ dense.given), atol=1e-4)
    counts = np.array([(w * dense.given[:, 2] * (dense.x[:, 2] == k)) @ dense.h for k in range(3)])
    gaps, density = counts / counts.sum(0) - dense.p[2], counts.sum(0) / counts.sum()
    assert found["rmsd"][2] == pytest.approx(np.sqrt((gaps**2).mean(0) @ density), abs=1e-5)


def test_person_fit_follows_its_definition(dense):
    found, answered = person_fit(dense.fit), dense.given.any(1)
    assert found.row(7) == ("7", 0, None, None, None, None, None)
    squares, variances = (dense.mean(part).sum(1)[answered] for part in (dense.residual**2, dense.variance))
    assert_allclose(found["infit"].drop_nulls(), squares / variances, atol=1e-4)


def test_q3_follows_its_definition(dense):
    products = np.einsum("p,pq,piq,pjq->ij", dense.w, dense.h, dense.residual, dense.residual)
    squares = (dense.mean(dense.residual**2).T * dense.w) @ dense.given
    for item, other, n, value in q3(dense.fit).rows():
        i, j = int(item[1:]), int(other[1:])
        assert value == pytest.approx(products[i, j] / np.sqrt(squares[i, j] * squares[j, i]), abs=1e-5)
        assert n == (dense.given[:, i] & dense.given[:, j]).sum()


def test_a_copied_answer_and_a_careless_person_stand_out():
    data, items = simulate(2, n=3000, n_items=30)
    easy = items["b"] < items["b"].median()
    data = data.with_columns(Q01=pl.when(pl.col("id") % 2 == 0).then("Q00").otherwise("Q01"))
    data = data.with_columns(pl.when(id=5).then(1 - easy[k]).otherwise(name(k)).alias(name(k)) for k in range(30))
    model = fit(data, items, model="2pl")
    pairs, persons = q3(model), person_fit(model)
    assert pairs.row(0)[:2] == ("Q00", "Q01")
    assert pairs["q3"][0] > 0.3 > 0.1 > pairs["q3"][1:].abs().max()
    assert persons.sort("lz")["id"][0] == "5"
    assert (persons["lz"].mean(), persons["lz"].std()) == pytest.approx((0, 1), abs=0.1)


@pytest.mark.parametrize("formula", ["~ 0 + item + (1 | id) + (1 | school)", "~ 0 + item + (0 + half | id)"])
def test_true_models_with_schools_or_dimensions_fit(formula):
    data, items = simulate(3, n=2000, schools=50)
    if "half" in formula:  # half of the items measure something else
        other = simulate(4, n=2000)[0]
        data = data.with_columns(other[name(item)] for item in range(1, 12, 2))
    model = fit(data, items.with_columns(half=pl.Series(["x", "y"] * 6)), model="2pl", formula=formula)
    assert_allclose(item_fit(model).items["infit"], 1, atol=0.03)
    assert q3(model)["q3"].abs().max() < 0.08


def test_infit_and_rmsd_agree_with_tam_and_cdm():
    files = [outside("data", "fims-aus-jpn", name) for name in ("responses.csv", "items.csv")]
    first = item_fit(fit(*files, id="student")).items.head(1)
    assert first.select("outfit", "infit").row(0) == pytest.approx((1.0719, 1.0199), abs=1e-4)
    assert first.select("outfit_t", "infit_t").row(0) == pytest.approx((2.329, 1.172), abs=1e-3)
    by_country = item_fit(fit(*files, id="student", group="country")).by_group.filter(item="M1PTI22")
    assert_allclose(by_country.select("rmsd", "md"), [[0.0714, -0.0551], [0.1291, 0.1161]], atol=1e-4)


def test_fits_without_a_grid_or_without_data_are_refused(dense, tmp_path):
    with pytest.raises(InputError, match="on the grid"):
        item_fit(fit(DATA, ITEMS, nodes=1))
    dense.fit.save(tmp_path)
    with pytest.raises(InputError, match="loaded"):
        q3(load_fit(tmp_path))


def test_sums_over_pairs_are_the_same_for_few_and_many_items_given():
    rng = np.random.default_rng(1)
    for share in (0.05, 0.6):
        given, numbers = rng.random((70, 40)) < share, rng.normal(size=(2, 70, 40))
        sums = pair_sums(np.append(0, given.sum(1).cumsum()), np.nonzero(given)[1], 40)
        assert sums(*numbers[:, given]) == pytest.approx((numbers[0] * given).T @ (numbers[1] * given))
