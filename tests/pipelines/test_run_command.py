import json
import os
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from urllib.request import urlopen

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from command_line import EIRM, eirm, snapshot
from cycle_runs import local_servers, results, tracked
from datasets import ROOT, VERBAL, outside
from eirm_core import load_fit
from eirm_pipelines.records.store import Store
from eirm_pipelines.records.tracking import metric_names
from spark_cluster import shared_session


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds the one Prefect server and the one MLflow store that these tests share."""
    folder = tmp_path_factory.mktemp("cycles with 100% spaces")
    with local_servers(folder):
        yield folder


@pytest.fixture(scope="module")
def demonstration(home):
    eirm("simulate", home)
    responses = pl.read_csv(home / "responses.csv")
    responses.with_columns(student=pl.format("pupil-{}", "student")).write_csv(home / "responses.csv")
    done = eirm("run", home / "cycle.yaml")
    assert done.returncode == 0, done.stderr
    return home / "eirm-work" / "results" / "demonstration" / "2026" / "run-1"


@pytest.fixture
def run(home, tmp_path):
    def run(text):
        (tmp_path / "cycle.yaml").write_text(f"{text}\nwork: {home / 'eirm-work'}\n", "utf-8")
        return eirm("run", tmp_path / "cycle.yaml")

    return run


def verbal(programme, models="[{name: pcm}]", responses=VERBAL / "responses_wide.csv"):
    return f"programme: {programme}\ncycle: 1\nresponses: {responses}\nitems: {VERBAL / 'items.csv'}\nmodels: {models}"


def test_the_demonstration_recovers_what_was_simulated(demonstration, home):
    fits = {folder.name: load_fit(folder) for folder in (demonstration / "models").iterdir()}
    items = fits["two-parameter"].items.join(pl.read_csv(home / "truth.csv"), on="item", suffix="_true")
    assert ((items["a"] - items["a_true"]) / items["se_a"]).abs().max() < 4
    _, share, se = fits["schools"].intraclass_correlations.row(0)
    assert share == pytest.approx(0.45**2 / (0.45**2 + 0.8**2), abs=3 * se)
    planted = fits["sport-context"].parameters.filter(side="person-by-item").row(0, named=True)
    assert planted["estimate"] == pytest.approx(0.8, abs=3 * planted["se"])


def test_a_cycle_runs_and_tracks_the_other_estimators(run, home):
    done = run(verbal("methods", "[{name: conditional, method: cml}, {name: linear, method: lmm, formula: ~ btype}]"))
    assert done.returncode == 0, done.stderr
    assert "different likelihoods" in pl.read_csv(results(done) / "comparison.csv")["note"][1]
    assert tracked(home, "methods")[1]["conditional"].data.metrics["n_parameters"] == 47


def test_a_cycle_compares_its_models(demonstration):
    table = pl.read_csv(demonstration / "comparison.csv")
    assert table["model"].to_list() == ["rasch", "two-parameter", "schools", "sport-context"]
    assert table.sort("bic")["model"][0] == "schools"
    assert table.select("against", "df").rows() == [
        (None, None),
        ("rasch", 39),
        ("two-parameter", 2),
        ("two-parameter", 2),
    ]


def test_each_model_is_a_nested_run_of_its_kind(demonstration, home):
    client, runs = tracked(home, "demonstration")
    cycle = runs.pop("2026")
    kinds = {name: run.data.tags["kind"] for name, run in runs.items()}
    assert kinds == {
        "rasch": "calibration",
        "two-parameter": "calibration",
        "schools": "multilevel",
        "sport-context": "DIF",
        "publication": "publication",
    }
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {cycle.info.run_id}
    assert {run.info.status for run in [cycle, *runs.values()]} == {"FINISHED"}
    assert (cycle.data.tags["eirm.version"], cycle.data.params["layout.id"]) == (version("eirm"), "student")
    assert re.fullmatch("[0-9a-f]{64}", cycle.data.tags["input_hash"])
    assert {file.path for file in client.list_artifacts(cycle.info.run_id)} == {
        "report.html",
        "comparison.csv",
        "cycle.json",
        "dif",
        "dif-dashboard.html",
    }

    fit, schools = load_fit(demonstration / "models" / "schools"), runs["schools"]
    assert schools.data.params["formula"] == fit.specification.formula
    assert schools.data.metrics["deviance"] == fit.deviance
    assert schools.data.metrics["icc/school"] == fit.intraclass_correlations["estimate"][0]
    assert schools.data.metrics["variance/var_school"] == fit.variances.filter(term="var(school)")["estimate"][0]
    trace = client.get_metric_history(schools.info.run_id, "trace/deviance")
    assert [point.value for point in trace] == fit.trace["deviance"].drop_nulls().to_list()
    assert {"items.csv", "parameters.csv"} < {file.path for file in client.list_artifacts(schools.info.run_id)}


def test_scores_are_beside_the_results_and_nowhere_in_mlflow(demonstration, home):
    assert pl.read_csv(demonstration / "models" / "schools" / "scores.csv")["student"].n_unique() == 6000
    work = home / "eirm-work"
    for file in [work / "mlflow.db", *(work / "artifacts").rglob("*.*")]:
        content = pl.read_parquet(file).write_csv().encode() if file.suffix == ".parquet" else file.read_bytes()
        assert b"pupil-" not in content, file


def test_prefect_records_the_steps(demonstration, home):
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    flow_run = tracked(home, "demonstration")[1]["2026"].data.tags["flow_run"]
    with get_client(sync_client=True) as client:
        assert client.read_flow_run(flow_run).state.is_completed()
        steps = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run]}))
    assert {re.split("[- ]", step.name)[0] for step in steps} >= {"ingest", "check", "calibrate", "report"}


def test_bad_data_exit_with_2_and_leave_earlier_results_alone(run, home, tmp_path):
    responses = Path(shutil.copy(VERBAL / "responses_wide.csv", tmp_path))
    first = results(run(verbal("twice", responses=responses)))
    before = snapshot(first.parent)
    with responses.open("a") as file:
        file.write(responses.read_text().splitlines()[5] + "\n")
    refused = run(verbal("twice", responses=responses))
    assert (refused.returncode, refused.stdout) == (2, "")
    assert str(responses) in refused.stderr and "'5'" in refused.stderr and "Traceback" not in refused.stderr
    assert snapshot(first.parent) == before
    assert tracked(home, "twice")[1]["1"].info.status == "FAILED"


def test_a_mistake_in_the_last_model_publishes_none(run, home):
    refused = run(verbal("mistaken", "[{name: good}, {name: bad, formula: '~ 0 + item + mode + (1 | id)'}]"))
    assert refused.returncode == 2
    assert "'bad'" in refused.stderr
    assert not (home / "eirm-work" / "results" / "mistaken").exists()


@pytest.mark.parametrize("text", [verbal("early", responses="absent.csv"), verbal("early", "[{name: a, modle: 2pl}]")])
def test_a_mistake_in_the_configuration_starts_nothing(tmp_path, text):
    (tmp_path / "cycle.yaml").write_text(text)
    refused = eirm("run", tmp_path / "cycle.yaml")
    assert refused.returncode == 2
    assert "cycle.yaml" in refused.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["cycle.yaml"]


def test_a_second_run_keeps_the_first_and_reuses_its_dataset(run, home):
    first = results(run(verbal("again")))
    before = snapshot(first) | snapshot(home / "eirm-work" / "datasets")
    assert results(run(verbal("again", "[{name: rsm, model: rsm}]"))) == first.with_name("run-2")
    assert snapshot(first) | snapshot(home / "eirm-work" / "datasets") == before


def test_a_model_that_did_not_converge_fails_the_cycle(run, home):
    done = run(verbal("hasty", "[{name: pcm}, {name: hasty, model: gpcm, max_passes: 2}]"))
    assert done.returncode == 3
    assert pl.read_csv(results(done) / "comparison.csv")["note"][1].startswith("'hasty' did not converge")
    statuses = {name: run.info.status for name, run in tracked(home, "hasty")[1].items()}
    assert statuses == {"1": "FAILED", "pcm": "FINISHED", "hasty": "FAILED"}


def test_awkward_names_stay_text(run, home):
    name = '=<i>"é" {x} [b]/../..'
    done = run(verbal(json.dumps(name), f"[{{name: {json.dumps(name)}}}, {{name: strict}}]"))
    assert done.returncode == 0
    assert results(done).is_relative_to(home / "eirm-work" / "results")
    assert "<i>" not in (results(done) / "report.html").read_text("utf-8")
    assert "\n=" not in (results(done) / "comparison.csv").read_text("utf-8")
    assert name in tracked(home, name)[1]
    assert metric_names("v", ["var(a | b)", "var(a, b)", "%"]) == ["v/var_a_b", "v/var_a_b.2", "v/_"]


def test_the_verbal_aggression_example(run):
    done = run((ROOT / "configs" / "verbal-aggression.yaml").read_text().replace("..", str(ROOT)))
    assert done.returncode == 0, done.stderr
    deviance = dict(pl.read_csv(results(done) / "comparison.csv").select("model", "deviance").rows())
    # De Boeck and Wilson (2004), table 3.3, recomputed with a fine rule
    assert deviance["partial credit"] == pytest.approx(12639.47, abs=0.01)
    assert deviance["rating scale"] == pytest.approx(12691.68, abs=0.01)


@pytest.mark.slow
def test_pisa_gives_the_same_parameters_on_threads_and_on_two_executors(run, home, tmp_path):
    for name in ("responses.csv.gz", "items.csv"):
        shutil.copy(outside("data", "pisa2006-reading", name), tmp_path)
    example = (ROOT / "configs" / "pisa2006-reading.yaml").read_text()
    spark = shared_session().sparkContext
    spark.setJobGroup("pisa", "the cycle")
    on_spark = results(run(example))
    on_threads = results(run(f"{example}engine: local\ndatasets: threads"))
    n_passes = 0
    for model in ("pooled", "countries"):
        ours, twin = (load_fit(folder / "models" / model) for folder in (on_spark, on_threads))
        assert ours.converged
        assert_frame_equal(ours.parameters, twin.parameters, rel_tol=0, abs_tol=1e-8)
        n_passes += ours.passes
    assert len(spark.statusTracker().getJobIdsForGroup("pisa")) >= n_passes
    # TAM 4.3-25, with 61 nodes on [-6, 6]
    assert load_fit(on_spark / "models" / "pooled").log_likelihood == pytest.approx(-891090.91, abs=0.01)


@pytest.mark.slow
def test_with_nothing_set_up_the_demonstration_runs_quietly_and_the_dashboard_shows_it(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT", "MLFLOW"))}
    options = {"cwd": tmp_path, "env": environment | {"JAVA_HOME": "absent"}, "text": True}
    subprocess.run([EIRM, "simulate", "demo"], check=True, **options)
    done = subprocess.run([EIRM, "run", "demo/cycle.yaml"], capture_output=True, **options)
    assert (done.returncode, re.sub("Compiling.*\n", "", done.stderr)) == (0, "")
    assert len(done.stdout.splitlines()) <= 12
    assert "MLflow: eirm dashboard demo/cycle.yaml\n" in done.stdout
    command = [EIRM, "dashboard", "demo/cycle.yaml", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as dashboard:
        try:
            page = re.match(r"Dashboard: (http://127\.0\.0\.1:\d+)/#/experiments/(\d+)/", dashboard.stdout.readline())
            with urlopen(f"{page[1]}/api/2.0/mlflow/experiments/get?experiment_id={page[2]}") as answer:
                assert json.load(answer)["experiment"]["name"] == "demonstration"
            cycle = tracked(tmp_path / "demo", "demonstration")[1]["2026"].info.run_id
            with urlopen(f"{page[1]}/get-artifact?path=report.html&run_uuid={cycle}") as answer:
                assert answer.read() == (results(done) / "report.html").read_bytes()
        finally:
            dashboard.terminate()
    assert dashboard.returncode == 0
    with pytest.raises(OSError, match="refused"):
        urlopen(page[1])
    assert [path.name for path in tmp_path.iterdir()] == ["demo"]


def test_a_dashboard_without_runs_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    refused = eirm("dashboard", tmp_path)
    assert refused.returncode == 2
    assert "Run a cycle first" in refused.stderr


def test_the_dashboard_of_a_programme_that_never_ran_is_not_another_s(demonstration, home):
    (home / "unrun.yaml").write_text(verbal("unrun"))
    refused = eirm("dashboard", home / "unrun.yaml", "--no-browser")
    assert refused.returncode == 2
    assert "No runs of 'unrun'" in refused.stderr


def test_a_programme_without_a_bank_says_so(demonstration, home):
    (home / "unbanked.yaml").write_text(verbal("unbanked"))
    assert "has no bank yet" in eirm("bank", "list", home / "unbanked.yaml").stdout


def test_the_version_is_shown():
    assert eirm("--version").stdout == f"eirm {version('eirm')}\n"


def test_a_tracking_server_is_shown_without_its_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://user:secret@127.0.0.1:5000/mlflow/")
    assert (Store(Path()).server, Store(Path()).artifacts) == ("https://127.0.0.1:5000/mlflow", None)
