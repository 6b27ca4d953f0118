"""Planted DIF is found, in every design; what cannot be tested says so."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

from dif_samples import hide, name, simulate
from eirm_core import DifRules, InputError, Layout, fit, free_misfit, load_dif, scan_dif, scan_drift, to_long
from eirm_core.assessment.dif import modelled

PLANTED = {("foc", 0): 0.8, ("foc", 5): -0.8}
DATA, ITEMS = simulate(2, n=8000, shift=PLANTED, polytomous=[5, 6], schools=200)
FOCAL = pl.col("group") == "foc"
THREE = {"groups": ("a", "b", "c"), "means": (0, -0.6, 0.4), "n": 9000}


def scan(data=DATA, items=ITEMS, **settings):
    return scan_dif(data, items, **{"group": "group", "reference": "ref"} | settings)


def assert_finds(found, planted):
    assert found.converged
    assert set(found.flagged.select("group", "item").rows()) == {(group, name(item)) for group, item in planted}
    for group, item, effect, se in found.table.drop_nulls("effect").select("group", "item", "effect", "se").rows():
        assert effect == pytest.approx(planted.get((group, int(item[1:])), 0), abs=3.5 * se)


@pytest.mark.parametrize(
    "settings", [{}, {"weight": "w", "cluster": "school"}, {"anchors": ["q01", "Q02", "Q03", "Q06"]}]
)
def test_uniform_dif_in_binary_and_polytomous_items(settings):
    found = scan(**settings)
    assert_finds(found, PLANTED)
    assert found.flagged["class"].to_list() == ["C-", "C+"]
    assert found.groups["mean"][1] == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize("model", ["rasch", "rsm", "3pl", "grm", "sequential", "nominal"])
def test_every_item_model(model):
    found = scan(model=model, rules=DifRules(flag_by="model"))
    assert found.converged
    assert found.flagged.select("item", pl.col("effect").sign()).rows() == [("Q00", 1), ("Q05", -1)]


def test_crossing_curves_are_flagged_without_a_sign():
    data, items = simulate(3, n=12000, means=(0, 0), tilt={("foc", 2): 1.2})
    row = scan(data, items).flagged.row(by_predicate=pl.lit(True), named=True)
    assert (row["item"], row["flagged_by"], row["class"][1:]) == ("Q02", "model", "")
    assert row["slope_difference"] == pytest.approx(1.2, abs=3 * row["slope_se"])


def test_a_significant_trifle_is_not_flagged():
    data, items = simulate(4, n=30000, shift={("foc", 0): 0.25})
    row = scan(data, items).table.row(0, named=True)
    assert row["q"] < 1e-6
    assert (row["flagged"], row["class"], row["anchor"]) == (False, "A", True)
    assert scan(data, items, rules=DifRules(delta=(0.4, 1.5))).flagged["item"].to_list() == ["Q00"]


def test_purification_removes_the_bias_of_one_sided_dif():
    planted = {("foc", item): 1.0 for item in range(3)}
    data, items = simulate(5, n=10000, shift=planted)
    assert scan(data, items, rules=DifRules(max_rounds=0)).table["effect"][3:].mean() < -0.15
    assert_finds(scan(data, items), planted)


def test_the_effect_on_the_test_is_that_of_the_true_curves():
    data, items = simulate(6, n=20000, shift={("foc", 0): 0.9, ("foc", 1): 0.9})
    theta = data.filter(FOCAL)["theta"].to_numpy()[:, None]
    logits = items["a"].to_numpy()[:2] * (theta - items["b"].to_numpy()[:2])
    truth = (expit(logits - 0.9) - expit(logits)).mean(0)
    found = scan(data, items)
    group = found.groups.row(1, named=True)
    assert found.table["score_effect"][:2].to_list() == pytest.approx(truth, abs=0.02)
    assert group["test_effect"] == pytest.approx(truth.sum(), abs=3 * group["test_effect_se"])
    assert 0.005 < group["test_effect_se"] < 0.02


def test_groups_give_the_same_alone_together_and_in_batches(monkeypatch):
    planted = {("b", 0): 0.8, ("c", 0): -0.8, ("c", 7): 0.9}
    data, items = simulate(7, shift=planted, **THREE)
    together = scan(data, items, reference="a")
    assert_finds(together, planted)
    columns = ["effect", "se", "mh_delta", "mh_se"]
    alone = scan(data.filter(pl.col("group") != "b"), items, reference="a")
    assert_frame_equal(alone.table[columns], together.table.filter(group="c")[columns], abs_tol=0.002)
    monkeypatch.setattr(modelled, "MAX_DEPARTURES", 30)
    assert_frame_equal(scan(data, items, reference="a").table[columns], together.table[columns], abs_tol=0.002)


def test_several_variables_at_once():
    found = scan(DATA.with_columns(parity=pl.col("id") % 2), group=["group", "parity"], reference={"parity": 1})
    assert found.table.group_by("variable", maintain_order=True).agg(pl.sum("flagged")).rows() == [
        ("group", 2),
        ("parity", 0),
    ]
    assert set(found.table.filter(variable="parity").select("group", "reference").rows()) == {("0", "1")}


def test_a_multistage_test():
    planted = {("foc", 1): 0.8, ("foc", 9): 0.9}
    data, items = simulate(8, n=16000, n_items=20, means=(0, -0.8), shift=planted)
    high = pl.sum_horizontal(map(name, range(8))) > 4
    assert_finds(scan(hide(hide(data, range(8, 14), high), range(14, 20), ~high), items), planted)


def test_a_test_that_adapts_item_by_item_leaves_the_work_to_the_model():
    planted = {("foc", 20): 1.0}
    data, items = simulate(9, n=12000, n_items=40, shift=planted)
    scores, random = data.select(items["item"].to_list()).to_numpy(), np.random.default_rng(0)
    given, level, rows = np.zeros(scores.shape, bool), np.zeros(len(scores)), np.arange(len(scores))
    for turn in range(14):
        distance = np.abs(items["b"].to_numpy() - level[:, None]) + random.exponential(1, scores.shape) + 99 * given
        given[rows, item := distance.argmin(1)] = True
        level += (scores[rows, item] - 0.5) * 2 / (2 + turn)
    adaptive = data.with_columns(pl.when(pl.Series(given[:, k])).then(pl.col(name(k))) for k in range(40))
    found = scan(adaptive, items)
    assert_finds(found, planted)
    assert set(found.table["ets_class"]) == {"not estimable"}


def test_likelihood_ratios_are_those_of_two_fits():
    data, items = simulate(10, n=1500, n_items=5, shift={("foc", 0): 0.3})
    row = scan(data, items, model="rasch", likelihood_ratio=True, rules=DifRules(max_rounds=0)).table.row(0, named=True)
    wider = '~ 0 + item + as.numeric(item == "Q00" & group == "foc") + (1 | id)'
    tied, free = (fit(data, items, group="group", formula=formula) for formula in (None, wider))
    assert (row["lr_chi2"], row["lr_df"]) == (pytest.approx(tied.deviance - free.deviance, abs=0.01), 1)
    assert row["lr_p"] == pytest.approx(row["p"], rel=0.2)


def test_a_property_explains_its_share():
    random = np.random.default_rng(0)
    wordy = np.arange(30) % 3 == 0
    shifts = 0.4 * wordy + random.normal(0, 0.15, 30)
    data, items = simulate(11, n=20000, n_items=30, shift={("foc", k): shift for k, shift in enumerate(shifts)})
    facets = scan(data, items.with_columns(wordy=wordy, copy=wordy), explain="wordy + copy").facets
    residual = shifts - np.where(wordy, shifts[wordy].mean(), shifts[~wordy].mean())
    assert facets["estimate"][1] == pytest.approx(shifts[wordy].mean() - shifts[~wordy].mean(), abs=0.05)
    assert facets["share_explained"][1] == pytest.approx(1 - residual.var() / shifts.var(), abs=0.1)
    assert facets["estimate"][2] is None


def test_what_cannot_be_tested_is_counted_and_never_passes_as_class_a():
    label = pl.when(pl.col("id") < 60).then(pl.lit("tiny")).when(pl.col("id") >= 360).then("group")
    data = hide(hide(DATA, [1], FOCAL), [2], ~FOCAL).with_columns(Q04=1)
    found = scan(hide(data, [3], FOCAL & (pl.col("id") > 500)).with_columns(group=label))
    unknown = found.table.filter(pl.col("flagged").is_null())
    assert dict(unknown.filter(FOCAL).select("item", "reason").rows()) == {
        "Q01": "the group never saw the item",
        "Q02": "the reference never saw the item",
        "Q03": "the group gave fewer than 200 responses",
        "Q04": "all responses are alike",
    }
    assert unknown.filter(group="tiny")["reason"].to_list() == ["the group has fewer than 200 persons"] * 12
    assert set(unknown.select(pl.col("^.*class$")).to_numpy().ravel()) == {"not estimable"}
    assert found.groups.select("group", "n", "n_not_estimable").rows()[2:] == [("tiny", 60, 12), (None, 300, None)]
    assert "300 persons have no value" in found.notes[0]
    assert_finds(found, PLANTED)


@pytest.mark.parametrize(
    ("data", "settings", "reason"),
    [
        (DATA.head(300), {}, "fewer than 200 persons"),
        (DATA.with_columns(school=pl.when(FOCAL).then(-1).otherwise("school")), {"cluster": "school"}, "5 clusters"),
    ],
)
def test_a_scan_in_which_nothing_can_be_tested(data, settings, reason):
    table = scan(data, explain="~ a", **settings).table
    assert table["flagged"].is_null().all()
    assert table["reason"].str.contains(reason).all()


def test_an_item_that_one_group_always_fails_is_flagged_and_spares_the_rest():
    found = scan(DATA.with_columns(Q01=pl.when(FOCAL).then(0).otherwise("Q01")))
    assert found.flagged.select("item", "class").rows() == [("Q00", "C-"), ("Q01", "C-"), ("Q05", "C+")]
    assert found.table["ets_class"][1] == "not estimable"


def test_an_infinite_odds_ratio_leaves_the_matching_score():
    found = scan(DATA.with_columns(Q01=pl.when(FOCAL).then("Q01").otherwise(1)))
    assert found.flagged["item"].to_list() == ["Q00", "Q01", "Q05"]


def test_a_group_that_answers_at_random_does_not_spoil_the_others():
    data, items = simulate(13, shift={("b", 0): 0.9}, **THREE | {"n": 4500})
    shuffled = (
        pl.when(group="c").then(pl.col(name(k)).shuffle(k)).otherwise(name(k)).alias(name(k)) for k in range(12)
    )
    found = scan(data.with_columns(shuffled), items, reference="a", rules=DifRules(flag_by="model"))
    assert not found.converged
    assert found.flagged.select("group", "item").rows() == [("b", "Q00")]
    assert set(found.table.filter(group="c")["reason"]) == {"the model did not converge"}


def test_the_form_of_the_input_changes_nothing():
    columns, plain = ["effect", "se", "mh_delta", "mh_se"], scan()
    coded = DATA.with_columns(group=FOCAL.cast(pl.Float64)).reverse()
    assert_frame_equal(scan(coded, reference=0).table[columns], plain.table[columns], abs_tol=1e-3)
    truth_values = scan(DATA.with_columns(group=FOCAL), reference=False)
    assert_frame_equal(truth_values.table[columns], plain.table[columns], abs_tol=1e-3)
    long = to_long(DATA, ITEMS["item"].to_list(), "score")
    assert_frame_equal(scan(long, layout=Layout(response="score")).table[columns], plain.table[columns], abs_tol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group": "gruop"}, "Did you mean 'group'"),
        ({"reference": "x"}, "not a value of 'group'"),
        ({"group": "theta", "reference": None}, "cut a continuous one"),
        ({"group": ["group", "school"]}, "whose reference"),
        ({"anchors": "Q99"}, "Q99"),
        ({"explain": "~ colour"}, "colour"),
        ({"explain": "~ (1 | item)"}, "cannot explain"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        scan(**settings)


def test_a_saved_scan_keeps_its_thresholds(tmp_path):
    found = scan(rules=DifRules(delta=(0.8, 2.0)))
    found.save(tmp_path)
    again = load_dif(tmp_path)
    assert (again.rules, again.settings) == (found.rules, found.settings)
    assert_frame_equal(again.table, found.table)


def test_drift_is_dif_between_cycles_with_items_that_come_and_go():
    old, new = (DATA.filter(rows).with_columns(id=pl.int_range(pl.len())) for rows in (~FOCAL, FOCAL))
    rescored = ITEMS.filter(pl.col("item") != "Q02")
    rescored = rescored.with_columns(max_score=pl.when(item="Q06").then(1).otherwise("max_score")).reverse()
    cycles = {
        2025: (old, ITEMS.filter(pl.col("item") != "Q01")),
        2026: (new.with_columns(pl.col("Q06") // 2), rescored),
    }
    found = scan_drift(cycles, weight="w", cluster="school")
    assert set(found.flagged.select("item", "group", "reference", "flagged_by").rows()) == {
        ("Q00", "2026", "2025", "both"),
        ("Q05", "2026", "2025", "both"),
    }
    assert set(found.table.filter(pl.col("flagged").is_null())["item"]) == {"Q01", "Q02", "Q06", "Q06 (2025)"}


def test_misfitting_pairs_get_parameters_of_their_own():
    data, items = simulate(12, shift={("b", 0): 1.5, ("c", 3): -1.5}, **THREE)
    common = fit(data, items, model="2pl", group="group")
    freed = free_misfit(common)
    assert set(freed.pairs.select("item", "group").rows()) == {("Q00", "b"), ("Q03", "c")}
    assert freed.remaining.is_empty()
    assert freed.fit.n_parameters == common.n_parameters + 4
    own = freed.fit.items.row(by_predicate=pl.col("item") == "Q00 [b]", named=True)
    assert own["b"] == pytest.approx(items["b"][0] + 1.5 / items["a"][0], abs=3.5 * own["se_b"])
    with pytest.raises(InputError, match="`group`"):
        free_misfit(replace(common, specification=replace(common.specification, group=None)))


def test_settings_are_typed_as_for_a_fit():
    data = DATA[:600].with_columns(group=(pl.col("group") == "ref").cast(pl.Float64))
    found = scan(data, reference=0.0, model="rasch", rules={"min_cases": 50}, missing={"omitted": "left_out"})
    assert (found.table["reference"][0], found.rules.min_cases) == ("0", 50)
    assert found.settings["missing"]["omitted"] == "left_out"


def test_a_folder_without_a_scan_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a DIF scan"):
        load_dif(tmp_path)
