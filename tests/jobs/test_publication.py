import itertools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from command_line import eirm
from datasets import VERBAL
from eirm_core import InputError, Layout, MissingRules, fit
from eirm_core.assessment.bank.bank import load_bank
from eirm_core.assessment.figures.trends import Scale
from eirm_core.assessment.linking.conventions import export_parameters
from eirm_core.assessment.linking.item_parameters import parameters_of
from eirm_core.assessment.population.conditioning import Conditioning
from eirm_core.data.datasets import partitioning
from eirm_core.data.files.layout import Decision, Trailing
from eirm_core.data.readers.tables import read_table
from eirm_jobs.publication.settings import Gates, Linking, ReportingScale
from programme import DRIFTERS, MEANS, SD, answered, students, three_cycles, true_items
from publisher import Programme
from spark_cluster import shared_session

METHODS = ["fixed", "concurrent", "mean-mean", "mean-sigma", "haebara", "stocking-lord"]
TRUE_TRENDS = {
    (since, now): 100 * (MEANS[now] - MEANS[since]) / SD for since, now in itertools.combinations(range(3), 2)
}


@pytest.fixture(scope="module")
def cycles():
    return list(three_cycles(1, wobble=0))


@pytest.fixture(scope="module")
def base(cycles, tmp_path_factory):
    programme = Programme(tmp_path_factory.mktemp("base"))
    return programme, programme.run(0, cycles[0]).bank


@pytest.mark.parametrize("method", METHODS)
def test_each_method_releases_the_drifters_and_finds_the_sample_trend(method, cycles, base):
    programme, bank = base
    second = programme.run(1, cycles[1], bank, link=Linking(method))
    released = pl.read_csv(programme.out / "link_items.csv").filter("released")["item"]
    assert set(DRIFTERS[1]) <= set(released)
    assert len(released) == 2
    before, after = (np.average(wide["truth"], weights=wide["w"]) for wide, _ in cycles[:2])
    change, link_error = (
        programme.table("tables/trends").filter(by="all", statistic="mean")["change", "link_error"].row(0)
    )
    assert abs(change - 100 * (after - before) / cycles[0][0]["truth"].std()) < 4
    assert 0.5 < link_error < 3
    assert second.bank.scales == bank.scales
    assert second.bank.items.height == 48
    assert_frame_equal(second.bank.figures.filter(cycle="0"), bank.figures, check_exact=True)
    kept = second.bank.items.filter(item="i30")["b"].item() == bank.items.filter(item="i30")["b"].item()
    assert kept == (method == "fixed")


def test_the_base_cycle_sets_the_scale_and_the_bank_scores_as_the_cycle_did(cycles, tmp_path):
    programme = Programme(tmp_path)
    bank = programme.run(0, cycles[0], scale=ReportingScale(250, 50)).bank
    assert_allclose(programme.table("tables/means").filter(by="all")["estimate"], [250, 50])
    values = programme.table("students/plausible_values")
    assert_allclose(np.average(values.drop("id"), 0, cycles[0][0]["w"]).mean(), 250)
    assert_frame_equal(bank.score(cycles[0][0]), programme.table("students/scores"))
    assert_frame_equal(bank.score(cycles[0][0][7]), programme.table("students/scores")[7])
    wle = programme.table("students/scores")
    true_share = np.corrcoef(wle["theta"], cycles[0][0]["truth"])[0, 1] ** 2
    assert_allclose(pl.read_csv(programme.out / "summary.csv")["reliability"], true_share, atol=0.02)
    assert pl.read_csv(programme.out / "conversion.csv")["raw_score"].to_list() == list(range(37))
    public = [file for file in programme.out.rglob("*.*") if file.parent.name != "students"]
    assert not any(
        "pupil-" in (pl.read_parquet(f).write_csv() if f.suffix == ".parquet" else f.read_text("latin-1"))
        for f in public
    )


def test_the_bank_reads_raw_answers_with_the_cycles_keys_codes_and_decisions(cycles, tmp_path):
    wide, items = cycles[0]
    names = items["item"].to_list()
    raw = wide.with_columns(pl.col(names).replace_strict({1: "B", 0: "A"}))
    raw = raw.with_columns(
        pl.when(pl.int_range(2000) % 5 == 0).then(pl.lit("N")).otherwise(name).alias(name) for name in names[-6:]
    )
    decisions = (Decision("i0", "misprint", drop=True), Decision("i1", "wrong key", rekey="B"))
    programme = Programme(tmp_path, "rasch", layout=Layout(not_reached=("N",), decisions=decisions))
    keyed = items.with_columns(key=pl.when(item="i1").then(pl.lit("A")).otherwise(pl.lit("B")))
    bank = programme.run(0, (raw, keyed), missing=MissingRules(not_reached="wrong")).bank
    totals = raw.select(pl.sum_horizontal(pl.col(names[1:]) == "B")).to_series()
    by_total = pl.read_csv(programme.out / "conversion.csv")["score"]
    assert_allclose(bank.score(raw)["score"], by_total.gather(totals), atol=1e-3)
    with pytest.raises(InputError, match="hold no item of the bank"):
        bank.score(raw.rename({name: f"other_{name}" for name in names}))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["rsm", "grm", "nominal", "sequential", "3pl"])
def test_the_same_responses_again_show_no_trend_in_any_family(model, tmp_path):
    items = pl.read_csv(VERBAL / "items.csv").select("item")
    wide = pl.read_csv(VERBAL / "responses_wide.csv")
    wide = wide.with_columns(w=1.0, school=pl.int_range(316) // 8, sex="Gender", ses="Anger")
    wide = wide.with_columns(pl.col(items["item"].to_list()).clip(0, 1 if model == "3pl" else 2))
    programme = Programme(tmp_path, model, layout=Layout(omitted=(9,), trailing=Trailing()))
    bank = programme.run(0, (wide, items)).bank
    assert_frame_equal(bank.score(wide), programme.table("students/scores"))
    for method in ("fixed", "concurrent", "haebara"):
        assert_allclose(programme.run(1, (wide, items), bank, link=Linking(method)).summary["mean"], 500, atol=0.1)


def test_a_first_cycle_continues_an_imported_scale(cycles, base, tmp_path):
    programme, bank = base
    export_parameters(bank.items, "mirt").write_csv(tmp_path / "old.csv")
    expected = programme.run(1, cycles[1], bank).summary["mean"]
    link = Linking(parameters=str(tmp_path / "old.csv"), convention="mirt")
    found = programme.run(1, cycles[1], link=link, scale=ReportingScale(constants=bank.scales))
    assert_allclose(found.summary["mean"], expected, atol=1)


def test_domains_and_populations_are_linked_and_tabulated_apart(tmp_path):
    random = np.random.default_rng(2)
    items = true_items(random, 36).with_columns(strand=pl.Series(12 * ["number", "space", "data"]))

    def cycle(gain, strands):
        persons = students(random, 1200).with_columns(land=pl.Series(np.repeat(["north", "south"], 600)))
        theta = persons["truth"].to_numpy()[:, None] * 0.8 + random.normal(gain, 0.6, (1200, 3))
        own = items.filter(pl.col("strand").is_in(strands))
        return answered(random, persons, items, theta[:, 12 * [0, 1, 2]]).select(*persons.columns, *own["item"]), own[
            "item", "strand"
        ]

    programme = Programme(tmp_path, formula="~ 0 + item + (0 + strand | id)")
    settings = {"plausible_values": Conditioning(n=2, population="land", school_effects="none")}
    first = programme.run(0, cycle([0, 0, 0], ["number", "space"]), **settings).bank
    second = programme.run(1, cycle([0.5, 0, 0], ["number", "data"]), first, **settings)
    assert second.summary["domain", "linked"].rows() == [("data", False), ("number", True)]
    assert_allclose(second.summary["mean"], [500, 550], atol=12)
    assert set(programme.table("tables/trends")["domain"]) == {"number"}
    assert set(programme.table("tables/means")["by"]) == {"all", "land", "sex", "land:sex"}
    assert second.bank.score(cycle([0, 0, 0], ["space"])[0][0]).select("theta_space", "theta_data").null_count().row(
        0
    ) == (0, 1)


def test_populations_too_small_for_a_school_variance_are_suppressed_and_the_rest_published(cycles, tmp_path):
    (wide, items), row = cycles[0], pl.int_range(pl.len())
    scattered = pl.when(row % 400 == 399).then(pl.lit("five schools"))
    land = scattered.when(pl.col("school") == wide["school"][0]).then(pl.lit("one school"))
    wide = wide.with_columns(land=land.when(row < 1500).then(pl.lit("north")).otherwise(pl.lit("south")))
    programme = Programme(tmp_path)
    assert not programme.run(0, (wide, items), plausible_values=Conditioning(n=2, population="land")).failed
    means = programme.table("tables/means").filter(by="land", statistic="mean")
    assert set(means.filter("suppressed")["group"]) >= {"five schools", "one school"}
    north, truth = wide.filter(land="north"), wide["truth"]
    gap = np.average(north["truth"], weights=north["w"]) - np.average(truth, weights=wide["w"])
    assert_allclose(means.filter(group="north")["estimate"], 500 + 100 * gap / truth.std(), atol=3)


def test_eirm_score_writes_what_the_bank_gives_and_names_a_bad_answer(cycles, base, tmp_path):
    wide, bank = cycles[0][0].with_columns(pl.col("id").replace("pupil-0", "=1+1")), base[1]
    wide.write_csv(tmp_path / "in.csv")
    done = eirm("score", tmp_path / "in.csv", "--bank", bank.folder, "--method", "eap", "--out", tmp_path / "out.csv")
    assert done.stdout.startswith("Scored 2,000 students")
    assert_frame_equal(read_table(tmp_path / "out.csv"), bank.score(wide, "eap"), abs_tol=1e-4)
    assert "'=1+1" in (tmp_path / "out.csv").read_text()
    wide.with_columns(i3=2).write_csv(tmp_path / "in.csv")
    done = eirm("score", tmp_path / "in.csv", "--bank", bank.folder, "--out", tmp_path / "bad.csv")
    assert (done.returncode, "'i3'" in done.stderr) == (2, True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in.csv", "out.csv"]


def test_gates_name_what_failed(cycles, base):
    programme, bank = base
    assert programme.run(1, cycles[1], bank).failed == []
    failed = programme.run(1, cycles[1], bank, gates=Gates(0.01, 0.1, 0.99, 0.1, 5000)).failed
    assert failed == [f"{gate} (overall)" for gate in vars(Gates())]


def test_refusals(cycles, base):
    (programme, bank), (wide, items) = base, cycles[1]
    renamed = {name: f"new_{name}" for name in items["item"][3:]}
    cases = {
        "Too few link items in 'overall': it has 3": {
            "data": (wide.rename(renamed), items.with_columns(pl.col("item").replace(renamed)))
        },
        "highest score of item 'i15' changed from 1 to 2": {
            "data": (wide.with_columns(pl.col("i15") + pl.col("i16")), items)
        },
        "belongs to the programme 'test', and this is 'other'": {"programme": "other"},
        "scale was frozen in 0, with mean 500": {"scale": ReportingScale(250, 50)},
        "scale was frozen": {"scale": ReportingScale(constants={"overall": Scale(0, 1)})},
        "already holds the cycle 0": {"cycle": 0},
        "no column 'books'": {"plausible_values": Conditioning(background=("books",))},
        "no column 'passage'": {"link": Linking(unit="passage")},
    }
    for message, change in cases.items():
        with pytest.raises(InputError, match=message):
            programme.run(**{"cycle": 1, "data": cycles[1], "earlier": bank} | change)


@pytest.mark.parametrize(
    "settings",
    [
        {"formula": "~ 0 + item + sex + as.numeric(sex == 'boy' & item == 'i1') + (1 | id)"},
        {"slopes": "~ sex"},
        {"link": "probit"},
        {"factors": 2, "nodes": 1},
    ],
)
def test_a_model_whose_items_have_no_single_curve_cannot_define_a_scale(settings, cycles):
    wide, items = cycles[0]
    with pytest.raises(InputError, match="cannot define a scale"):
        parameters_of(fit(wide[:300], items[:6], max_passes=8, **settings))


@pytest.mark.parametrize("name", ["items.parquet", "bank.json"])
def test_a_changed_bank_is_refused(name, base, tmp_path):
    base[1].save(tmp_path)
    assert load_bank(tmp_path).digest == base[1].digest
    if name == "bank.json":
        (tmp_path / name).write_text((tmp_path / name).read_text().replace('"wle"', '"eap"'))
    else:
        base[1].items.with_columns(pl.col("b") + 0.1).write_parquet(tmp_path / name)
    with pytest.raises(InputError, match="not as it was written"):
        load_bank(tmp_path)


@pytest.mark.slow
def test_spark_and_another_partitioning_publish_the_same(cycles, base, tmp_path, monkeypatch):
    from eirm_jobs.spark.engine import Spark

    local, bank = base
    local.run(1, cycles[1], bank, link=Linking("haebara"))
    monkeypatch.setattr(partitioning, "PERSONS", 500)
    with Spark(shared_session()) as engine:
        spark = Programme(tmp_path, engine=engine)
        spark.run(1, cycles[1], bank, link=Linking("haebara"))
    for name in ("students/plausible_values", "students/scores", "tables/trends"):
        assert_frame_equal(spark.table(name), local.table(name), abs_tol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "method"), [("2pl", "fixed"), ("rasch", "haebara")])
def test_reported_trends_are_unbiased_and_their_intervals_cover(model, method, tmp_path):
    runs = [
        Programme(tmp_path / str(seed), model).trends(three_cycles(seed, rasch=model == "rasch"), method)[0]
        for seed in range(30)
    ]
    errors, ses = np.array(
        [[(run[pair][0] - true, run[pair][1]) for pair, true in TRUE_TRENDS.items()] for run in runs]
    ).T
    assert (np.abs(errors.mean(1)) < 2.5 * errors.std(1) / np.sqrt(len(runs))).all()
    assert (np.abs(errors) < 1.96 * ses).mean() > 0.88
    assert_allclose(np.sqrt((ses**2).mean()), np.sqrt((errors**2).mean()), rtol=0.25)
