import shutil

import polars as pl
import pytest

from datasets import VERBAL
from eirm_pipelines.cli import main


@pytest.fixture
def eirm(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(VERBAL / "responses_wide.csv", "responses.csv")

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        return exit.value.code, "".join(capsys.readouterr())

    return run


def test_a_draft_can_be_checked_and_given_decisions(eirm, tmp_path):
    assert eirm("init", "responses.csv", "--out", "draft")[0] == 0
    cycle = tmp_path / "draft" / "cycle.yaml"
    ruling = "  decisions:\n  - {item: S1DoCurse, collapse: [0, 1, 1], reason: =rare}\n  # decisions:"
    cycle.write_text(cycle.read_text().replace("  # decisions:", ruling))
    status, printed = eirm("check", str(cycle), "--out", "draft")
    assert status == 0
    assert "316 persons and 24 items: 0 errors" in printed and "collapsed to 0;1;1: =rare" in printed
    assert pl.read_csv("draft/classical.csv").filter(item="S1DoCurse")["max_score"].item() == 1
    status, printed = eirm("init", "responses.csv", "--out", "draft")
    assert status == 2 and "would overwrite" in printed and "=rare" in cycle.read_text()


def test_check_lists_every_error_and_exits_with_2(eirm):
    pl.read_csv(VERBAL / "items.csv").with_columns(max_score=1).write_csv("items.csv")
    status, printed = eirm("check", "responses.csv", "--items", "items.csv")
    assert status == 2
    assert printed.count("which is not a score from 0 to 1") == 24


def test_names_stay_text_in_the_draft_and_the_tables(eirm):
    names = {"S1WantCurse": '=HYPERLINK("x")', "S1WantScold": "<b>'1", "id": "a: #b"}
    pl.read_csv("responses.csv").rename(names).write_csv("responses.csv")
    assert (
        eirm("init", "responses.csv", "--items", "S*,=*,<*")[0] == eirm("check", "cycle.yaml", "--out", "out")[0] == 0
    )
    for file in ("items.csv", "out/classical.csv", "out/distractors.csv"):
        assert pl.read_csv(file)["item"].unique(maintain_order=True)[:2].to_list() == ['\'=HYPERLINK("x")', "<b>'1"]
