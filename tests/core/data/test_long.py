import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from datasets import TOENAIL, VERBAL
from eirm_core.data.files.layout import Layout, Trailing
from eirm_core.data.items.dataset import MissingRules
from eirm_core.data.load import load
from eirm_core.errors import DataError


@pytest.fixture(scope="module")
def verbal():
    wide = pl.read_csv(VERBAL / "responses_wide.csv").unpivot(index=["id", "Gender", "Anger"], variable_name="item")
    return wide.join(pl.read_csv(VERBAL / "items.csv"), "item", maintain_order="left")


def scores(values, **settings):
    frame = (pd if isinstance(values, pd.Categorical) else pl).DataFrame({"id": range(len(values)), "y": values})
    dataset = load(frame, None, Layout(response="y", **settings))
    return dataset.partitions[0].responses(MissingRules()).score.tolist(), dataset.items["max_score"][0]


@pytest.mark.parametrize("cluster", [(), ("Anger",)])
def test_long_data_in_any_order_are_the_wide_data(verbal, sheet, cluster):
    shuffled = verbal.sample(fraction=1, shuffle=True, seed=1)
    long = load(shuffled, VERBAL / "items.csv", Layout(response="value", cluster=cluster))
    wide = load(VERBAL / "responses_wide.csv", VERBAL / "items.csv", Layout(cluster=cluster))
    assert sheet(long) == sheet(wide)
    assert long.items.equals(wide.items)
    assert long.persons(long.person_columns).sort("id").equals(wide.persons(wide.person_columns).sort("id"))


def test_columns_are_sorted_by_what_they_are_constant_within(verbal):
    frame = verbal.rename({"item": "question"}).with_columns(study=1, seconds=np.arange(verbal.height))
    dataset = load(frame, None, Layout(response="value", item="question"))
    assert dataset.person_columns == ("id", "Gender", "Anger", "study")
    properties = ["btype", "situ", "mode", "situation", "question"]
    assert dataset.items.columns == ["item", "max_score", *properties, "max_score_inferred"]
    assert dataset.response_columns == ("seconds",)
    assert dataset.partitions[0].responses(MissingRules(), ["seconds"]).columns["seconds"][:3].to_list() == [
        0,
        316,
        632,
    ]


def test_without_an_item_column_all_rows_are_one_item():
    dataset = load(TOENAIL / "visits_long.csv", None, Layout(response="severe", repeats=True))
    responses, rows = (
        dataset.partitions[0].responses(MissingRules(), ["time"]),
        pl.read_csv(TOENAIL / "visits_long.csv"),
    )
    assert (dataset.n_persons, dataset.items["item"].to_list()) == (294, ["severe"])
    assert responses.score.tolist() == rows["severe"].to_list()
    assert responses.columns["time"].equals(rows["time"])
    with pytest.raises(DataError, match=r"row 3 \(person '1'\): The person has a second response"):
        load(TOENAIL / "visits_long.csv", None, Layout(response="severe"))


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        ([True, False], (), ([1, 0], 1)),
        (["Y", "N", None], (), ([1, 0], 1)),
        (["no", "Yes"], (), ([0, 1], 1)),
        (["pass", "fail"], ("fail", "pass"), ([1, 0], 1)),
        ([1, 3], (1, 2, 3), ([0, 2], 2)),
        (pl.Series(["often", "never"], dtype=pl.Enum(["never", "often", "always"])), (), ([1, 0], 2)),
        (pd.Categorical(["b", "a"], ["b", "a"], ordered=True), (), ([0, 1], 1)),
    ],
)
def test_responses_may_be_labels_in_a_known_order(values, labels, expected):
    assert scores(values, labels=labels) == expected


@pytest.mark.parametrize("values", [["right", "wrong"], pd.Categorical(["agree", "disagree", "neutral"])])
def test_the_order_of_labels_is_never_guessed(values):
    with pytest.raises(DataError, match=r"no known order. Give `labels`"):
        scores(values)


def test_items_follow_the_order_of_an_enum():
    frame = pl.DataFrame({"id": [1, 1], "item": pl.Series(["a", "b"], dtype=pl.Enum(["b", "c", "a"])), "y": [0, 1]})
    assert load(frame, None, Layout(response="y")).items["item"].to_list() == ["b", "a"]


def test_a_long_file_of_raw_answers_is_scored_like_a_wide_one(tmp_path, sheet):
    (path := tmp_path / "long.csv").write_text("id,item,answer\n01,a,B\n01,b,9\n01,c,9\n02,C,20\n02,b,c\n02,a,9\n")
    items = pl.DataFrame(
        {"item": [*"abc"], "key": ["B", "C", None], "scoring": [None, None, "10=1;20=2"], "omitted": [9] * 3}
    )
    assert sheet(load(path, items, Layout(response="answer"))) == {"01": "1oo", "02": "o12"}
    assert sheet(load(path, items, Layout(response="answer", trailing=Trailing()))) == {"01": "1rr", "02": "o12"}
    with pytest.raises(DataError, match=r"row 2 \(person '01'\): Item 'a' is not in the item table"):
        load(path, items[1:], Layout(response="answer"))


def test_a_key_in_the_long_data_scores_them(sheet):
    frame = pl.DataFrame({"id": [1, 1, 2, 2], "item": [*"abab"], "key": [2, 3, 2, 3], "y": [2, 2, 1, 3]})
    assert sheet(load(frame, None, Layout(response="y"))) == {"1": "10", "2": "01"}
    with pytest.raises(DataError, match="Item 'b' has more than one 'key'"):
        load(frame.with_columns(key=pl.Series([2, 3, 2, 4])), None, Layout(response="y"))


def test_a_person_has_one_cluster():
    frame = pl.DataFrame({"id": [1, 1], "item": ["a", "b"], "school": [1, 2], "y": [0, 1]})
    with pytest.raises(DataError, match="'school' is 2 here, but 1 in the person's first row"):
        load(frame, None, Layout(response="y", cluster=("school",)))


def test_a_missing_code_that_only_a_later_file_declares_is_no_score(tmp_path):
    for id, declared in ((1, None), (2, {"y": [9]})):
        frame = pd.DataFrame({"id": [id, id], "item": ["A", "B"], "y": [0, 9 if declared else 1]})
        pyreadstat.write_sav(frame, tmp_path / f"{id}.sav", missing_ranges=declared)
    with pytest.raises(DataError, match="has '9', which the file declares missing"):
        load([tmp_path / "1.sav", tmp_path / "2.sav"], None, Layout(response="y"))
