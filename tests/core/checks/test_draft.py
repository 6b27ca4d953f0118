import pandas as pd
import polars as pl
import pyreadstat
import pytest

from datasets import TOENAIL, VERBAL, outside
from eirm_core.checks.draft import draft
from eirm_core.data.files.layout import Layout
from eirm_core.errors import DataError


def test_labels_give_keys_credits_and_missing_codes(tmp_path):
    columns = {"IDSTUD": [1, 2], "IDSCHOOL": [5, 5], "TOTWGT": [1.5, 2], "BOOKS": [1, 2], "M1": [1, 2], "M2": [10, 98]}
    labels = {
        "BOOKS": {1: "Few", 2: "Many"},
        "M1": {1: "A", 2: "B*", 6: "Not reached", 9: "Omitted or invalid"},
        "M2": {10: "Partially correct", 20: "Correct", 70: "Incorrect"},
    }
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(pd.DataFrame(columns), path, variable_value_labels=labels, missing_ranges={"M2": [98]})
    drafted = draft(path)
    assert (drafted.layout.id, drafted.weight, drafted.cluster) == ("IDSTUD", "TOTWGT", ("IDSCHOOL",))
    assert drafted.items.select("item", "key", "scoring", "omitted", "not_reached").rows() == [
        ("M1", "2", "1=0;2=1", "9", "6"),
        ("M2", None, "10=1;20=2;70=0", "98", None),
    ]
    assert "a guess" in drafted.items["review"][1]


def test_without_labels_what_is_unknown_is_left_to_the_user(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Spring\npupil,sex,Q1,Q2,Q3,Q4,Q5\n1,1,0,A,1,10,\n2,2,1,C,4,79,\n3,1,9,B,2,96,\n"
    )
    items = draft(path).items
    assert items.select("item", "key", "scoring", "omitted", "not_reached", "status").rows() == [
        ("Q1", None, None, "9", None, "scale"),
        ("Q2", "?", None, None, None, "scale"),
        ("Q3", "?", None, None, None, "scale"),
        ("Q4", None, "10=1;79=0", None, "96", "scale"),
        ("Q5", None, None, None, None, "empty"),
    ]
    assert draft(path, id="SEX", items="Q1,Q2").items["item"].to_list() == ["Q1", "Q2"]
    with pytest.raises(DataError, match="no column 'student'"):
        draft(path, id="student")


def test_scored_columns_are_told_from_person_columns():
    drafted = draft(VERBAL / "responses_wide.csv")
    assert drafted.person_columns == ["id", "Gender", "Anger"]
    assert drafted.items["max_score"].to_list() == ["2"] * 24


def test_long_files_are_drafted(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,item,score\n1,a,0\n1,b,2\n2,a,1\n2,b,0\n")
    drafted = draft(path)
    assert (drafted.layout.response, drafted.items.select("item", "max_score").rows()) == (
        "score",
        [("a", "1"), ("b", "2")],
    )
    assert draft(TOENAIL / "visits_long.csv", layout=Layout(response="severe")).items["item"].to_list() == ["severe"]


def test_the_draft_of_timss_is_its_item_table():
    folder = outside("data", "timss2023-nzl-g8-math")
    columns = ["item", "key", "scoring", "max_score", "omitted", "not_reached", "status"]
    expected = pl.read_csv(folder / "items.csv", infer_schema=False)
    assert draft(folder / "responses.sav").items.select(columns).equals(expected.select(columns))
