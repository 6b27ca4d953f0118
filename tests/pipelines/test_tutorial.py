"""The tutorial's commands run as they are printed, and give what it says."""

import os
import re
import shlex
import subprocess
from pathlib import Path
from urllib.request import urlopen

import polars as pl
import pytest

from command_line import EIRM
from datasets import ROOT
from eirm_core import load_fit

PAGE = (ROOT / "docs" / "tutorial.md").read_text("utf-8")


def command(words):
    assert words[0] == "eirm"
    if words[1] != "dashboard":
        done = subprocess.run([EIRM, *words[1:]], capture_output=True, text=True)
        assert (done.returncode, re.sub("Compiling.*\n", "", done.stderr)) == (0, "")
        return done.stdout
    with subprocess.Popen([EIRM, *words[1:]], stdout=subprocess.PIPE, text=True) as dashboard:
        try:
            line = dashboard.stdout.readline()
            server, run, file = re.match(r"Dashboard: (.*)/#/.*/runs/(\w+)/artifacts/(.*)\?", line).groups()
            with urlopen(f"{server}/get-artifact?path={file}&run_uuid={run}") as answer:
                return answer.read().decode()
        finally:
            dashboard.terminate()


@pytest.mark.slow
def test_from_raw_answers_to_the_dashboard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROWSER", "true")
    for name in [name for name in os.environ if name.startswith(("PREFECT", "MLFLOW", "SPARK"))]:
        monkeypatch.delenv(name)
    shown = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
        if language == "yaml":
            Path("cycle.yaml").write_text(block)
        elif language == "text":
            assert all(line in shown for line in block.splitlines()), shown
        else:
            for words in map(shlex.split, block.splitlines()):
                shown = monkeypatch.chdir(words[1]) if words[0] == "cd" else command(words)

    results = Path(re.search("The results are in `(.*)`", PAGE)[1])
    files = re.findall(r"^\| `(.*\.\w+)` \|", PAGE, re.MULTILINE)
    assert files and all((results / file).is_file() for file in files)
    listed = set(re.findall(r"`([\w.-]+)/?`", (ROOT / "docs" / "outputs.md").read_text("utf-8")))
    written = [file for file in results.rglob("*") if file.is_file()]
    assert not [
        file for file in written if not {file.name, *({file.parent.name} & {"tables", "bank", "students"})} & listed
    ]
    assert {entry.name for entry in Path("eirm-work").iterdir()} <= listed
    assert shown == (results / "dif-dashboard.html").read_text("utf-8")
    assert load_fit("first").items.filter(pl.col("a") < 0)["item"].to_list() == ["M04"]
    sport = pl.read_csv("key.csv").filter(context="sport")["item"].to_list()
    assert pl.read_csv(results / "dif" / "flags.csv")["item"].to_list() == sport == ["M03", "M13", "M23", "M33"]
    _, share, se = load_fit(results / "models" / "schools").intraclass_correlations.row(0)
    assert share == pytest.approx(0.25, abs=2 * se)
