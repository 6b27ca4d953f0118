"""The observed-score methods, against their textbook formulas applied person by person."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.stats import chi2

from dif_samples import hide, name, simulate
from eirm_core import DifRules, Layout, scan_dif

NAMES = [name(item) for item in range(12)]
DATA, ITEMS = simulate(1, shift={("foc", 0): 0.9, ("foc", 5): 0.7}, tilt={("foc", 1): 0.6}, polytomous=[5], schools=100)
BOOKLETS = hide(hide(DATA, [2, 3], pl.col("id") % 2 == 0), [4], pl.col("id") % 2 == 1).with_columns(
    booklet=pl.col("id") % 2
)
ONE_PASS = DifRules(max_rounds=0)


def strata(data, item, matching=NAMES):
    """For each booklet and score that has both groups: the item's scores, who is focal, and the weights."""
    scored = data.with_columns(total=pl.sum_horizontal({*matching, item})).drop_nulls(item)
    for _, rows in scored.group_by("booklet", "total"):
        if rows["group"].n_unique() == 2:
            yield rows[item].to_numpy().astype(float), (rows["group"] == "foc").to_numpy(), rows["w"].to_numpy()


def odds_ratio(data, item, matching=NAMES, weighted=False):
    top = bottom = 0
    for y, focal, w in strata(data, item, matching):
        w = w if weighted else np.ones(len(y))
        top += w[~focal & (y == 1)].sum() * w[focal & (y == 0)].sum() / w.sum()
        bottom += w[~focal & (y == 0)].sum() * w[focal & (y == 1)].sum() / w.sum()
    return top / bottom


def scanned(data, **settings):
    table = scan_dif(data, ITEMS, group="group", reference="ref", **settings).table
    return {row["item"]: row for row in table.iter_rows(named=True)}


@pytest.mark.parametrize("weight", [None, "w"])
def test_strata_are_booklets_by_scores(weight):
    found = scanned(BOOKLETS, rules=ONE_PASS, weight=weight)
    for item in ("Q00", "Q02", "Q04"):
        assert found[item]["mh_alpha"] == pytest.approx(odds_ratio(BOOKLETS, item, weighted=bool(weight)))


def test_purification_drops_the_flagged_items_from_every_score_but_their_own():
    found = scanned(BOOKLETS)
    anchors = [item for item, row in found.items() if row["flagged_by"] not in ("both", "mantel_haenszel")]
    assert set(NAMES) - set(anchors) == {"Q00", "Q05"}
    for item in ("Q00", "Q07"):
        assert found[item]["mh_alpha"] == pytest.approx(odds_ratio(BOOKLETS, item, anchors))


def test_not_reached_counts_as_zero_in_the_score_and_not_at_all_in_its_own_table():
    late = pl.col("id") % 5 == 0
    data = DATA.with_columns(Q11=pl.when(late).then(6).otherwise("Q11"), booklet=0)
    found = scanned(data, rules=ONE_PASS, layout=Layout(not_reached=(6,)))
    for item in ("Q00", "Q11"):
        assert found[item]["mh_alpha"] == pytest.approx(odds_ratio(hide(data, [11], late), item))


def test_mantel_and_smd_of_a_polytomous_item():
    row, parts = scanned(BOOKLETS, rules=ONE_PASS)["Q05"], list(strata(BOOKLETS, "Q05"))
    excess = sum(y[f].sum() - f.sum() * y.mean() for y, f, _ in parts)
    variance = sum(f.sum() * (~f).sum() * y.var(ddof=1) / len(y) for y, f, _ in parts)
    smd = np.average([y[f].mean() - y[~f].mean() for y, f, _ in parts], weights=[f.sum() for _, f, _ in parts])
    assert (row["mh_chi2"], row["smd"]) == pytest.approx((excess**2 / variance, smd))
    assert row["smd_effect"] == pytest.approx(smd / np.concatenate([y for y, _, _ in parts]).std())
    assert -0.25 < row["smd_effect"] < -0.17
    assert (row["ets_class"], row["mh_delta"]) == ("BB-", None)


def test_logistic_regression():
    y, focal = BOOKLETS["Q01"].to_numpy(), (BOOKLETS["group"] == "foc").to_numpy()
    scored = BOOKLETS.select("booklet", total=pl.sum_horizontal(NAMES))
    z = scored.select(((pl.col("total") - pl.mean("total")) / pl.std("total")).over("booklet")).to_series().to_numpy()
    booklet = scored["booklet"].to_numpy()
    columns = np.column_stack([np.ones(len(y)), booklet, z, booklet * z, focal, focal * z])

    def deviance(k):
        x = columns[:, :k]
        return minimize(lambda b: 2 * (np.logaddexp(0, x @ b) - y * (x @ b)).sum(), np.zeros(k)).fun

    null, score, group, product = map(deviance, (1, 4, 5, 6))
    nagelkerke = (1 - np.exp((np.array([score, product]) - null) / len(y))) / (1 - np.exp(-null / len(y)))
    row = scanned(BOOKLETS, rules=ONE_PASS)["Q01"]
    found = chi2.isf([row["logistic_p_uniform"], row["logistic_p_nonuniform"]], 1)
    assert found == pytest.approx([score - group, group - product], abs=0.02)
    assert row["logistic_r2"] == pytest.approx(nagelkerke[1] - nagelkerke[0], abs=1e-5)


def test_copies_of_a_person_in_one_cluster_add_no_certainty():
    copies = pl.concat([DATA] * 4).with_columns(person="id", id=pl.int_range(pl.len()))
    once, often = scanned(DATA, rules=ONE_PASS, cluster="id"), scanned(copies, rules=ONE_PASS, cluster="person")
    for column in ("se", "mh_se"):
        assert often["Q00"][column] == pytest.approx(once["Q00"][column], rel=0.01)
    assert often["Q00"]["design_effect"] == pytest.approx(4)
