import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from command_line import eirm, snapshot
from cycle_runs import local_servers, results
from datasets import ROOT, outside
from eirm_core.assessment.bank.bank import load_bank
from eirm_core.assessment.figures.tables import tabulate
from eirm_core.assessment.linking.conventions import import_parameters
from eirm_pipelines.records.registry import Registry
from eirm_pipelines.settings.config import read_cycle
from programme import three_cycles

pytestmark = pytest.mark.slow

CYCLE = """
programme: {programme}
cycle: {cycle}
responses: responses-{data}.csv
items: items-{data}.csv
layout: {layout}
models: [{{name: main, model: 2pl, weight: w, cluster: school}}]
publication:
  plausible_values: {{n: 3, background: ses}}
  tables: {{by: sex, levels: {levels}}}
  {more}
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("publishing with 100% [spaces]")
    for number, (responses, items) in enumerate(three_cycles(1, 1000), 1):
        responses.write_csv(folder / f"responses-{number}.csv")
        items.write_csv(folder / f"items-{number}.csv")
    with local_servers(folder):
        yield folder


def run(home, cycle, programme="maths", data=None, layout="{}", levels="{basic: 420}", more="", status=0):
    text = CYCLE.format(programme=programme, cycle=cycle, data=data or cycle, layout=layout, levels=levels, more=more)
    (home / f"{programme}.yaml").write_text(text)
    done = eirm("run", home / f"{programme}.yaml")
    assert done.returncode == status, done.stderr
    return done


def reused(done):
    return re.search("not repeated: (.*)", done.stdout)[1].split(", ")


def artifacts(home, programme):
    """Every file that MLflow keeps for the programme."""
    client = Registry.of(read_cycle(home / f"{programme}.yaml")).client
    runs = {run.info.run_id for run in client.search_runs([client.get_experiment_by_name(programme).experiment_id])}
    return [file for file in (home / "eirm-work" / "artifacts").rglob("*") if file.is_file() and runs & set(file.parts)]


@pytest.fixture(scope="module")
def three(home):
    """The results of three cycles, and the first one's files as they were before the others ran."""
    first = results(run(home, 1))
    before = snapshot(first)
    return [first, results(run(home, 2)), results(run(home, 3))], before


def test_later_cycles_leave_the_first_as_it_was_published(three, home):
    (first, _, third), before = three
    assert snapshot(first) == before
    published = pl.read_parquet(first / "publication/tables/means.parquet", glob=False)
    trends = pl.read_parquet(third / "publication/tables/trends.parquet", glob=False)
    assert trends.filter(pl.col("statistic").is_in(["mean", "sd"]), since="1")["earlier"].equals(published["estimate"])
    assert set(trends["since"]) == {"1", "2"}
    registry = Registry.of(read_cycle(home / "maths.yaml"))
    assert registry.load(registry.version(1)).digest == load_bank(first / "publication/bank").digest
    assert registry.approved().tags["cycle"] == "3"
    assert (third / "publication/report.html").read_text().count("<svg") == 5


def test_running_an_earlier_cycle_again_repeats_nothing_and_moves_no_alias(three, home):
    again = run(home, 2)
    assert reused(again) == ["calibrate main", "link", "plausible values", "tables", "scores"]
    assert "version 2, not approved" in again.stdout
    assert "3: cycle 3, gates passed, approved" in eirm("bank", "list", home / "maths.yaml").stdout


def test_no_student_reaches_mlflow(three, home):
    files = artifacts(home, "maths")
    assert {"tables.xlsx", "bank.json", "MLmodel"} <= {file.name for file in files}
    for file in files:
        text = pl.read_parquet(file, glob=False).write_csv() if file.suffix == ".parquet" else file.read_text("latin-1")
        assert "pupil-" not in text, file


def test_the_approved_bank_scores_as_a_command_and_as_an_mlflow_model(three, home, monkeypatch):
    from mlflow import pyfunc

    expected = pl.read_parquet(three[0][2] / "publication/students/scores.parquet", glob=False)
    arguments = (
        "score",
        home / "responses-3.csv",
        "--bank",
        home / "maths.yaml",
        "--out",
        home / "scored" / "all.parquet",
    )
    done = eirm(*arguments)
    assert "no column for 24 of the bank's items" in done.stdout
    assert_frame_equal(pl.read_parquet(arguments[-1], glob=False), expected)
    assert list((home / "scored").iterdir()) == [arguments[-1]]
    assert "would overwrite" in eirm(*arguments).stderr

    one = pl.read_csv(home / "responses-3.csv", glob=False)[5]
    one.write_csv(home / "one.csv")
    eirm("score", home / "one.csv", "--bank", three[0][2] / "publication/bank", "--out", home / "one-scored.csv")
    assert_frame_equal(pl.read_csv(home / "one-scored.csv", glob=False), expected[5], abs_tol=1e-4)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", Registry.of(read_cycle(home / "maths.yaml")).client.tracking_uri)
    assert_allclose(
        pyfunc.load_model("models:/maths@approved").predict(one.drop("id").to_pandas())["score"], expected["score"][5]
    )


def test_a_version_exports_its_parameters(three, home):
    eirm("bank", "export", home / "maths.yaml", "--version", 1, "--convention", "tam", "--out", home / "tam.csv")
    assert_frame_equal(
        import_parameters(home / "tam.csv", "tam")["item", "a", "b"],
        load_bank(three[0][0] / "publication/bank").items["item", "a", "b"],
    )


def test_a_bank_of_another_programme_is_refused(three, home):
    done = run(home, 2, "science", more=f"link: {{bank: '{three[0][0]}/publication/bank'}}", status=2)
    assert "belongs to the programme 'maths'" in done.stderr


def test_a_bank_that_fails_a_gate_is_never_approved(home):
    failed = run(home, 1, "strict", more="gates: {reliability: 0.99}\n  track_student_files: true", status=3)
    assert "failed these gates: reliability (overall)" in failed.stderr
    assert "Do not publish" in (results(failed) / "publication/report.html").read_text()
    assert "failed its gates" in eirm("bank", "approve", home / "strict.yaml", 1).stderr
    assert "never approved" in run(home, 2, "strict", status=2).stderr
    assert "plausible_values.parquet" in {file.name for file in artifacts(home, "strict")}


def test_dropping_an_item_shows_in_the_comparison_and_new_levels_repeat_only_the_tables(home):
    first = run(home, 1, "trial", more="approve: false")
    assert "not approved" in first.stdout
    assert "Approved version 1" in eirm("bank", "approve", home / "trial.yaml", 1).stdout
    assert reused(run(home, 1, "trial", levels="{basic: 450}")) == ["calibrate main", "plausible values", "scores"]
    second = run(home, 1, "trial", layout="{decisions: [{item: i4, drop: true, reason: misprint}]}")
    done = eirm("compare", results(first), results(second), "--out", home / "moved")
    assert "layout.decisions.i4.reason: not set -> misprint" in done.stdout
    parameters, figures = (
        pl.read_csv(home / "moved" / f"{name}.csv", glob=False) for name in ("parameters", "figures")
    )
    assert set(parameters.filter(status="gone")["item"]) == {"i4"}
    before, after = (
        pl.read_csv(results(one) / "publication/tables/gaps.csv", glob=False)["estimate"] for one in (first, second)
    )
    assert_allclose(figures.filter(table="gaps")["change"], after - before)
    assert "does not hold a run's results" in eirm("compare", home, results(second)).stderr


def gaps_in_sds(figures):
    sd = figures.filter(by="all", statistic="sd").select("domain", sd="estimate")
    gaps = figures.filter(table="gaps").join(sd, on="domain", maintain_order="left")
    return gaps.select("domain", "by", "group", pl.col("estimate", "se") / pl.col("sd"))


def beside_official(home, data, configuration, official, extra=None):
    """Our gaps less those of the official plausible values, in their standard errors; and the students."""
    folder = Path(shutil.copytree(outside("data", data), home / data, copy_function=shutil.copyfile))
    folder.chmod(0o700)
    cycle = read_cycle(Path(shutil.copy(ROOT / "configs" / configuration, folder)))
    done = eirm("run", folder / configuration)
    assert done.returncode == 0, done.stderr
    id, read = (
        cycle.layout.id,
        {"infer_schema_length": None, "schema_overrides": {cycle.layout.id: pl.String}, "glob": False},
    )
    persons = pl.read_csv(folder / "responses.csv", **read)
    persons = persons.join(pl.read_csv(folder / extra, **read), on=id) if extra else persons
    persons = persons.with_columns(
        pl.col(name).replace(int(codes[0]), None) for name, codes in cycle.layout.missing_values.items()
    )
    theirs = gaps_in_sds(tabulate(persons, official, cycle.publication.tables, id=id, weight=cycle.models[0].weight))
    ours = gaps_in_sds(load_bank(results(done) / "publication/bank").figures)
    gaps = theirs.join(ours, on=["domain", "by", "group"], suffix="_ours", maintain_order="left")
    for name in ("plausible_values", "scores"):
        persons = persons.join(
            pl.read_parquet(results(done) / f"publication/students/{name}.parquet", glob=False), on=id
        )
    return gaps.with_columns(apart=(pl.col("estimate_ours") - pl.col("estimate")).abs() / pl.col("se")), persons


def test_timss_gaps_agree_with_the_official_ones(home):
    official = {"overall": [f"BSMMAT0{k}" for k in range(1, 6)]}
    gaps, persons = beside_official(home, "timss2023-nzl-g8-math", "timss2023-new-zealand.yaml", official)
    print(gaps)
    assert gaps.height == 5
    assert gaps["apart"].max() < 1
    assert persons["pv1"].count() == 3930


def test_pisa_gaps_agree_with_the_official_ones_or_else_with_the_responses(home):
    official = {
        domain: [f"PV{k}{domain[:4].upper()}" for k in range(1, 6)] for domain in ("math", "reading", "science")
    }
    gaps, persons = beside_official(home, "pisa2012-deu", "pisa2012-germany.yaml", official, "replicate_weights.csv.gz")
    print(gaps)
    assert gaps.height == 6
    assert gaps.filter(pl.col("domain") != "reading")["apart"].max() < 1

    # Among those who took reading items, these are the gaps of TAM's latent regression, tam.mml(Y, pweights), in SDs.
    took = persons.filter(pl.col("theta_reading").is_not_null())
    for column, focal, other, expected in (("sex", "Male", "Female", -0.4055), ("repeated", "yes", "no", -0.7701)):
        ours, theirs = (
            gap_in_sds(took, values, column, focal, other) for values in (r"^pv\d+_reading$", official["reading"])
        )
        print(column, ours, theirs)
        assert abs(ours - expected) < 0.02 < 0.04 < expected - theirs


def gap_in_sds(persons, values, column, focal, other):
    y, w = persons.select(values).to_numpy(), persons["W_FSTUWT"].to_numpy()
    first, second = (np.average(y, 0, w * persons[column].eq_missing(group).to_numpy()) for group in (focal, other))
    return np.mean((first - second) / np.sqrt(np.diag(np.cov(y.T, aweights=w))))
