import json
import subprocess
import sys
from dataclasses import fields
from inspect import signature
from typing import get_args

import polars as pl
import pytest

from command_line import eirm, snapshot
from datasets import TOENAIL, VERBAL
from eirm_core import load_fit
from eirm_core.model.request.choices import ModelName
from eirm_core.model.request.specification import Specification
from eirm_pipelines.commands import fit as command
from spark_cluster import shared_session

RESPONSES = pl.read_csv(VERBAL / "responses_wide.csv").with_columns(id=pl.format("pupil-{}", "id"), w=1.0)
PCM_DEVIANCE = 12639.47  # De Boeck and Wilson (2004), chapter 3, recomputed with a fine rule


@pytest.fixture
def fit(tmp_path):
    def fit(*options, responses=RESPONSES, out="out"):
        responses.write_csv(tmp_path / "responses.csv")
        return eirm(
            "fit", tmp_path / "responses.csv", "--items", VERBAL / "items.csv", "--out", tmp_path / out, *options
        )

    return fit


def changed(column, value):
    return RESPONSES.with_columns(RESPONSES[column].clone().scatter(4, value))


def test_a_fit_writes_its_results_and_a_short_summary(fit, tmp_path):
    done, out = fit("--id", "id", "--model", "PCM"), tmp_path / "out"
    assert done.returncode == 0
    assert done.stdout.startswith("pcm: 316 persons, 49 parameters, deviance 12,639.47; converged in")
    assert done.stdout.splitlines()[1:] == [f"Report: {out / 'report.html'}"]
    record = json.loads((out / "fit.json").read_text())
    assert (record["converged"], record["n_persons"]) == (True, 316)
    assert record["deviance"] == pytest.approx(PCM_DEVIANCE, abs=0.01)
    assert load_fit(out).items.height == pl.read_csv(out / "items.csv").height == 24
    assert pl.read_csv(out / "scores.csv")["id"].sort().equals(RESPONSES["id"].sort())
    assert {path.name for path in tmp_path.iterdir()} == {"responses.csv", "out"}


def test_long_data_need_only_a_formula(tmp_path):
    formula = "severe ~ treatment * month + (1 | id)"
    done = eirm("fit", TOENAIL / "visits_long.csv", "--formula", formula, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert load_fit(tmp_path).deviance == pytest.approx(1247.815, abs=0.01)  # their table 4.1, likewise


def test_the_report_names_no_student(fit, tmp_path):
    blank = RESPONSES.with_columns(pl.when(pl.col("id") != "pupil-7").then(pl.col("^S\\d.*$")))
    done = fit(responses=blank.with_columns(nickname=pl.col("Gender").replace_strict({"M": "pupil-x", "F": "Pupil-X"})))
    assert "no responses (1), similar levels (1)" in done.stdout
    assert "pupil-x" in (tmp_path / "out" / "checks" / "problems.csv").read_text()
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "1 person answered no item" in page
    assert "pupil-" not in page


@pytest.mark.parametrize(
    ("responses", "options", "words"),
    [
        (RESPONSES, ["--items", "absent.csv"], ["absent.csv"]),
        (RESPONSES, ["--anchors", "absent.csv"], ["absent.csv"]),
        (RESPONSES, ["--id", "pupil"], ["responses.csv", "'pupil'"]),
        (RESPONSES.drop("S1DoCurse"), [], ["responses.csv", "'S1DoCurse'"]),
        (changed("id", "pupil-1"), [], ["responses.csv", "'pupil-1'"]),
        (changed("S1DoCurse", -3), [], ["responses.csv", "S1DoCurse", "-3"]),
        (changed("w", -1.0), ["--weight", "w"], ["responses.csv", "'w'", "negative"]),
        (RESPONSES, ["--formula", "~ 0 + item + Angre + (1 | id)"], ["Angre"]),
        (RESPONSES, ["--random-weight", "want"], ["--mirid"]),
        (RESPONSES, ["--modle", "2pl"], ["--model"]),
    ],
)
def test_bad_input_exits_with_2_and_changes_nothing(fit, tmp_path, responses, options, words):
    refused = fit(*options, responses=responses, out="new/out")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert all(word in refused.stderr for word in words), refused.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["responses.csv"]


def test_earlier_results_outlive_a_refusal_and_give_way_to_a_new_fit(fit, tmp_path):
    fit()
    before = snapshot(tmp_path / "out")
    assert fit("--group", "absent").returncode == 2
    assert snapshot(tmp_path / "out") == before
    assert fit("--model", "rsm").returncode == 0
    assert load_fit(tmp_path / "out").specification.model == "rsm"


def test_results_do_not_overwrite_the_item_table(fit, tmp_path):
    table = tmp_path / "items.csv"
    table.write_bytes((VERBAL / "items.csv").read_bytes())
    refused = fit("--items", table, out=".")
    assert refused.returncode == 2
    assert f"would overwrite {table}" in refused.stderr
    assert table.read_bytes() == (VERBAL / "items.csv").read_bytes()


def test_earlier_results_serve_as_anchors(fit, tmp_path):
    fit(out="first")
    assert fit("--anchors", tmp_path / "first" / "items.csv").returncode == 0
    anchored = load_fit(tmp_path / "out")
    assert set(anchored.items["status"]) == {"anchor"}
    assert anchored.deviance == pytest.approx(PCM_DEVIANCE, abs=0.01)


def test_a_fit_that_did_not_converge_exits_with_3_and_says_so_everywhere(fit, tmp_path):
    done = fit("--model", "gpcm", "--max-passes", "2")
    assert done.returncode == 3
    assert "did not converge" in done.stderr
    assert not load_fit(tmp_path / "out").converged
    assert 'class="alarm"' in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_spark_gives_the_same_fit_and_leaves_no_copy_of_the_responses(fit, tmp_path):
    shared_session()
    assert fit("--engine", "spark").returncode == 0
    assert load_fit(tmp_path / "out").deviance == pytest.approx(PCM_DEVIANCE, abs=0.01)
    assert not list(tmp_path.rglob("manifest.json"))


def test_a_first_run_says_that_it_compiles(fit, monkeypatch):
    monkeypatch.setattr("eirm_core.model.shards.kernels.is_compiled", lambda: False)
    assert "Compiling" in fit().stderr


def test_the_options_have_the_choices_and_defaults_of_the_specification():
    assert get_args(command.ModelName) == get_args(ModelName)
    options = signature(command.fit).parameters
    for setting in fields(Specification):
        if setting.name in options:
            assert (options[setting.name].default or None) == (setting.default or None), setting.name


def imported_by(*arguments):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import eirm_pipelines.cli as c; c.main()"
    )
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(done.stdout.split())


def test_commands_import_only_what_they_use(tmp_path):
    assert not imported_by("--help") & {"numpy", "polars", "numba", "pydantic"}
    for_a_fit = imported_by("fit", VERBAL / "responses_wide.csv", "--items", VERBAL / "items.csv", "--out", tmp_path)
    assert not for_a_fit & {"prefect", "mlflow", "pyspark", "pandas"}
