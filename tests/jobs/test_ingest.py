import json
import pickle

import numpy as np
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

from datasets import TOENAIL
from eirm_core.data.datasets import partitioning
from eirm_core.data.datasets.stored import open_dataset
from eirm_core.data.files.layout import Decision, Layout, Trailing
from eirm_core.data.items.dataset import MissingRules
from eirm_core.data.load import load
from eirm_core.data.readers import delimited, parquet
from eirm_core.engine import Threads
from eirm_core.errors import DataError
from eirm_jobs.ingest import ingest
from eirm_jobs.ingest import wide as job
from spark_cluster import shared_session

ITEMS = pl.DataFrame({"item": ["Q1", "Q2", "Q3"], "key": ["B", None, None], "omitted": [9] * 3, "not_reached": [6] * 3})


class Elsewhere:
    """Like a cluster: tasks, pieces and results travel by pickle, and each task is run twice."""

    def map(self, task, pieces):
        for piece in pieces:
            sent = pickle.dumps((task, piece))
            assert len(sent) < 20_000
            for _ in range(2):
                own_task, own_piece = pickle.loads(sent)
                result = own_task(own_piece)
            yield pickle.loads(pickle.dumps(result))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(parquet, "SLICE_CELLS", 1000)
    monkeypatch.setattr(partitioning, "PERSONS", 100)
    monkeypatch.setattr(job, "BATCH_CELLS", 700)


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(1), 600
    return pl.DataFrame(
        {
            "id": [f"{number:04}" for number in range(n)],
            "school": rng.integers(0, 30, n),
            "w": rng.uniform(1, 2, n),
            "late": ["1"] * (n - 1) + ["1.5"],
            "track": pl.Series(rng.choice(["low", "high"], n), dtype=pl.Enum(["low", "high"])),
            "Q1": rng.choice([*"ABC96"], n),
            "Q2": pl.Series(rng.choice([0, 1, 2, 9, -1], n)).replace(-1, None),
            "Q3": rng.choice([0, 1, 6], n),
        }
    )


@pytest.fixture
def csv(frame, tmp_path):
    frame.write_csv(tmp_path / "responses.csv")
    return tmp_path / "responses.csv"


def assert_same(stored, loaded):
    for name in (
        "id",
        "person_columns",
        "response_columns",
        "cluster",
        "n_persons",
        "input_hash",
        "answers",
        "problems",
    ):
        assert getattr(stored, name) == getattr(loaded, name)
    assert stored.items.equals(loaded.items)
    for first, second in zip(stored.partitions, loaded.partitions, strict=True):
        persons = first.persons(stored.person_columns), second.persons(loaded.person_columns)
        assert persons[0].equals(persons[1]) and persons[0].schema == persons[1].schema
        for rules in (MissingRules(), MissingRules("left_out", "left_out", "wrong")):
            one, other = (part.responses(rules, stored.response_columns) for part in (first, second))
            for name in ("offsets", "item", "score"):
                assert_array_equal(getattr(one, name), getattr(other, name), strict=True)
            assert one.columns.equals(other.columns)
        assert_array_equal(first.given().outcome, second.given().outcome)
        assert_array_equal(first.given().answer.clip(-1), second.given().answer.clip(-1))


@pytest.mark.parametrize("cluster", [(), ("school",)])
@pytest.mark.parametrize("kind", ["csv", "utf-16", "parquet", "frame", "two files and a background"])
def test_ingesting_gives_what_loading_gives(frame, csv, tmp_path, kind, cluster):
    source, background = csv, ()
    if kind == "utf-16":
        csv.write_text(frame.write_csv(), encoding="utf-16")
    elif kind == "parquet":
        frame.write_parquet(source := tmp_path / "responses.parquet", row_group_size=170)
    elif kind == "frame":
        source = frame
    elif kind != "csv":
        source, background = [csv, tmp_path / "more.parquet"], (str(tmp_path / "background.csv"),)
        frame[:400].drop("school", "late").write_csv(source[0])
        frame[400:].drop("school", "Q3").write_parquet(source[1])
        frame.select("id", "school").reverse().write_csv(background[0])
    layout = Layout(cluster=cluster, weights=("w",), background=background)
    returned = ingest(source, ITEMS, layout, (tmp_path / "dataset").as_uri(), Elsewhere())
    stored = open_dataset(tmp_path / "dataset")
    assert len(stored.partitions) == 6 and stored.partitions == returned.partitions
    assert_same(stored, load(source, ITEMS, layout))


def test_long_data_are_stored_with_their_response_columns(tmp_path):
    layout = Layout(response="severe", repeats=True)
    ingest(TOENAIL / "visits_long.csv", None, layout, tmp_path, Threads())
    assert_same(open_dataset(tmp_path), load(TOENAIL / "visits_long.csv", None, layout))


@pytest.fixture(params=["by person", "by item", "shuffled"])
def long(frame, request):
    rows = frame[:300].unpivot(["Q1", "Q2", "Q3"], index=["id", "school", "w", "track"], variable_name="item")
    rows = rows.with_columns(topic=pl.col("item") == "Q2", late=pl.col("id").replace("0299", "1.5").str.slice(-3))
    if request.param == "shuffled":
        return rows.sample(fraction=1, shuffle=True, seed=1)
    return rows.sort("id", "item") if request.param == "by person" else rows


def changed(frame, name, values):
    column = frame[name].clone().scatter(list(values), list(values.values()))
    return frame.with_columns(column)


@pytest.fixture
def larger_pieces(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 10_000)
    monkeypatch.setattr(parquet, "SLICE_CELLS", 1600)
    monkeypatch.setattr(partitioning, "PERSONS", 50)


@pytest.mark.parametrize(
    "kind", ["csv", "parquet", "frame", "spss", "no item table", "derived", "files and a background", "silent"]
)
def test_ingesting_long_data_gives_what_loading_gives(long, tmp_path, kind, larger_pieces):
    source, items, settings = tmp_path / "long.csv", ITEMS, {"cluster": ("school",), "weights": ("w",)}
    if kind == "derived":
        items = pl.concat(
            [ITEMS.with_columns(part_of=pl.Series([None, "S", "S"])), pl.DataFrame({"item": ["S"]})], how="diagonal"
        )
        long = long.with_columns(pl.col("value").fill_null("9"))
        settings["trailing"] = Trailing(run=1)
    else:
        # One row makes each of `rare` and `topic` vary.
        long = changed(long.with_columns(rare=pl.col("school"), order=pl.row_index()), "rare", {850: -1})
        long = changed(long, "topic", {700: None}) if kind == "csv" else long
    if kind == "no item table":
        long, items = pl.concat([long, long[::7]]).filter(pl.col("item") != "Q1"), None
        settings = {"repeats": True}
    if kind == "silent":
        long = long.with_columns(value=pl.when(pl.col("id") == "0000").then("value"))
    long.write_csv(source)
    if kind == "parquet":
        long.write_parquet(source := tmp_path / "long.parquet")
    elif kind == "frame":
        source = long
    elif kind == "spss":
        pyreadstat.write_sav(long.to_pandas(), source := tmp_path / "long.zsav", compress=True)
    elif kind == "files and a background":
        source, settings["background"] = [source, tmp_path / "more.parquet"], (str(tmp_path / "background.csv"),)
        long[:400].drop("school", "order").write_csv(source[0])
        long[400:].drop("school").write_parquet(source[1])
        long.select("id", "school").unique().sort("id").write_csv(settings["background"][0])
    layout = Layout(response="value", **settings)
    ingest(source, items, layout, tmp_path / "dataset", Elsewhere())
    stored = open_dataset(tmp_path / "dataset")
    assert_same(stored, load(source, items, layout))
    assert len(stored.partitions) == 6 and ("late" in stored.person_columns)
    if kind == "csv":
        assert stored.response_columns == ("topic", "rare", "order")
    if kind == "parquet":
        assert stored.items["topic"].to_list() == [False, True, False]
        assert sum(len(part.given().item) for part in stored.partitions) == long["value"].count()


@pytest.mark.slow
@pytest.mark.parametrize("long", ["shuffled"], indirect=True)
def test_long_data_are_ingested_on_spark(long, tmp_path, larger_pieces):
    session = shared_session()
    from eirm_jobs.spark.engine import Spark

    long.write_csv(source := tmp_path / "long.csv")
    layout = Layout(response="value", cluster=("school",))
    assert_same(ingest(source, ITEMS, layout, tmp_path / "dataset", Spark(session)), load(source, ITEMS, layout))


LONG_FAULTS = {
    "not a score": lambda rows: changed(rows, "value", {row: f"-{row % 7 + 1}" for row in range(30, 900, 11)}),
    "second response": lambda rows: pl.concat([rows, rows[::-50]]),
    "in the person's first row": lambda rows: changed(rows, "school", {400: 77, 650: 78, 899: 79}),
    "'Q9' is not in": lambda rows: changed(rows, "item", {500: "Q9", 600: "Q8", 800: "Q9"}),
    "'item' is empty": lambda rows: changed(rows, "item", {500: None, 800: None}),
    "'id' is empty": lambda rows: changed(rows, "id", {500: None}),
    "is negative": lambda rows: rows.with_columns(w=pl.col("w") - 1.1),
    "not given every item": lambda rows: rows,
    "no rows": lambda rows: rows[:0],
}


@pytest.mark.parametrize("long", ["shuffled"], indirect=True)
@pytest.mark.parametrize("fault", LONG_FAULTS)
def test_long_data_are_refused_as_loading_refuses_them(long, tmp_path, fault, larger_pieces):
    LONG_FAULTS[fault](long).write_csv(source := tmp_path / "long.csv")
    trailing = Trailing() if fault == "not given every item" else None
    layout = Layout(response="value", cluster=("school",), weights=("w",), trailing=trailing)
    with pytest.raises(DataError, match=fault) as loading:
        load(source, ITEMS, layout)
    with pytest.raises(DataError) as ingesting:
        ingest(source, ITEMS, layout, tmp_path / "dataset", Elsewhere())
    assert ingesting.value.problems == loading.value.problems
    assert not (tmp_path / "dataset").exists()


def test_the_long_table_names_each_kind_of_missing(frame, csv, tmp_path):
    ingest(csv, ITEMS, Layout(), tmp_path / "dataset", Threads())
    table = pl.read_parquet(tmp_path / "dataset" / "*" / "responses" / "*.parquet").filter(item=0)
    expected = frame["Q1"].replace({"A": "0", "B": "1", "C": "0", "9": "omitted", "6": "not_reached"})
    assert table["outcome"].to_list() == expected.to_list()


def test_keys_and_hash_follow_the_content(frame, csv, tmp_path):
    first, again = (ingest(csv, ITEMS, Layout(), tmp_path / "dataset", Threads()) for _ in range(2))
    frame[-1, "Q3"] = 1 - frame[-1, "Q3"] % 2
    frame.write_csv(csv)
    changed = ingest(csv, ITEMS, Layout(), tmp_path / "dataset", Threads())
    keys = [[part.key for part in dataset.partitions] for dataset in (first, again, changed)]
    assert first.input_hash == again.input_hash != changed.input_hash
    assert keys[0] == keys[1] and keys[0][:-1] == keys[2][:-1] and keys[0][-1] != keys[2][-1]
    assert len(list((tmp_path / "dataset").iterdir())) == 2


def test_a_failure_leaves_nothing_new_and_all_that_was_there(frame, csv, tmp_path):
    ingest(csv, ITEMS, Layout(), tmp_path / "old", Threads())
    before = sorted((tmp_path / "old").rglob("*"))
    frame[[10, 500], "Q3"], frame[599, "id"] = -5, "0000"
    frame.write_csv(csv)
    for name in ("old", "new"):
        with pytest.raises(DataError, match=r"(?s)row 12 .*'-5'.*\(2 responses\).*row 601 .*repeated"):
            ingest(csv, ITEMS, Layout(), tmp_path / name, Elsewhere())
    assert sorted((tmp_path / "old").rglob("*")) == before
    assert not (tmp_path / "new").exists()


def test_a_streamed_file_keeps_its_row_numbers(frame, tmp_path):
    frame[500, "Q3"] = -5
    pyreadstat.write_sav(frame.to_pandas(), source := tmp_path / "responses.sav")
    with pytest.raises(DataError, match=r"row 501 \(person '0500'\)"):
        ingest(source, ITEMS, Layout(), tmp_path / "dataset", Elsewhere())


def test_a_truncated_partition_and_a_newer_format_are_refused(csv, tmp_path):
    dataset = ingest(csv, ITEMS, Layout(), folder := tmp_path / "dataset", Threads())
    (file,) = folder.glob("*/responses/00001.parquet")
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(DataError, match=r"00001.parquet: .*cut short"):
        dataset.partitions[1].responses(MissingRules())
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(DataError, match=r"has format 2.*Upgrade eirm"):
        open_dataset(folder)


def test_a_stored_dataset_is_loaded_only_for_a_layout_that_it_suits(csv, tmp_path):
    ingest(csv, ITEMS, Layout(cluster=("school",)), folder := tmp_path / "dataset", Threads())
    assert load(folder, None, Layout(cluster=("school", "track"), weights=("w",))).n_persons == 600
    refusals = {
        "not partitioned by 'track'": Layout(cluster=("track",)),
        "weight 'track' is not a finite number": Layout(weights=("track",)),
        "no column 'v'": Layout(weights=("v",)),
        "without the decisions on 'Q1'": Layout(decisions=(Decision("Q1", "misprint", drop=True),)),
    }
    for message, layout in refusals.items():
        with pytest.raises(DataError, match=message):
            load(folder, None, layout)
