"""From raw answers and a key to a checked cycle."""

from pathlib import Path

import polars as pl
import pytest

from command_line import eirm
from eirm_core.assessment.demo.demonstration import simulate_test

INIT = ("init", "answers.csv", "--key", "key.csv")


@pytest.fixture(autouse=True)
def raw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Next: eirm init answers.csv --key key.csv" in eirm("simulate", ".", "--raw", "--students", 600).stdout


def table(name):
    return pl.read_csv(name, infer_schema=False)


def test_the_key_gives_back_the_simulated_scores_but_for_one_item():
    answers, scores, differing = table("answers.csv"), simulate_test(600).responses, []
    for item, key, _ in table("key.csv").rows():
        assert answers[item].is_null().equals(scores[item].is_null())
        scored = answers[item] == key if key else answers[item].replace("9", "0")
        if (scored.cast(int) != scores[item]).filter(answers[item] != "8").any():
            differing.append(item)
    assert differing == ["M04"]


def test_the_draft_takes_the_key_and_its_other_columns():
    assert eirm(*INIT).returncode == 0
    items = table("items.csv")
    assert items["item", "key", "context"].equals(table("key.csv"))
    assert items.filter(item="M05")["max_score"].item() == "2"
    assert not items["review"].str.contains("key").any()


def test_a_key_as_people_type_it():
    Path("key.csv").write_text("Item;Key;Scoring\nm01 ;b;\nM02;;A=1\nM05;2;\nM99;C;\n;;\n")
    assert "not among the items: 'M99'" in eirm(*INIT).stdout
    items = table("items.csv")
    assert items["key", "scoring", "max_score"].rows()[:5] == [
        ("b", None, None),
        (None, "A=1", None),
        ("?", None, None),
        ("?", None, None),
        ("2", None, None),
    ]
    assert "Give the key" in items["review"][2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name,key\nM01,A\n", "'item'"),
        ("item,answer\nM01,A\n", "'key'"),
        ("item,key\nM01,A\nM01,B\n", "'M01' more than once"),
        ("item,key\n1,A\n", "none of the items"),
    ],
)
def test_a_key_that_cannot_be_used_is_refused(text, words):
    Path("key.csv").write_text(text)
    refused = eirm(*INIT)
    assert refused.returncode == 2
    assert "key.csv" in refused.stderr and words in refused.stderr
    assert not Path("items.csv").exists()


def test_a_model_of_the_manual_can_be_pasted_below_the_draft():
    eirm(*INIT)
    with Path("cycle.yaml").open("a") as file:
        file.write("  - name: schools\n    formula: ~ 0 + item + ses + (1 | student) + (1 | school)\n")
    assert eirm("check", "cycle.yaml").returncode == 0


def test_check_names_every_misspelt_column_of_a_cycle():
    eirm(*INIT)
    with Path("cycle.yaml").open("a") as file:
        file.write("  - {name: second, formula: ~ 0 + item + sess + (1 | student)}\n")
        file.write("dif: {groups: [gendr, language], references: {language: main}}\n")
        file.write("publication: {tables: {by: langage}}\n")
    refused = eirm("check", "cycle.yaml")
    assert refused.returncode == 2
    assert "4 errors" in refused.stdout
    assert all(word in refused.stdout for word in ("model 'second'", "sess", "gendr", "'main'", "langage"))
