import numpy as np
import pandas as pd
import polars as pl
import pytest

from eirm_core.data.datasets.partitioning import partition
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import DataProblems
from eirm_core.data.items.dataset import MissingRules
from eirm_core.data.load import load
from eirm_core.errors import DataError

SMALL = pl.DataFrame({"id": [1, 2, 3], "school": [7, 8, 7], "w": [1.0, 2, 3], "Q1": [0, 1, 1], "Q2": [1, None, 0]})


@pytest.mark.parametrize("cluster", [(), ("school",)])
def test_responses_are_the_cells_that_a_plain_loop_finds(cluster):
    rng = np.random.default_rng(1)
    scores = rng.choice([-1, 0, 1, 2, 6, 9], (4100, 7))
    frame = pl.DataFrame(scores.astype(np.int8), [f"Q{n}" for n in range(7)]).select(pl.all().replace(-1, None))
    frame = frame.with_columns(id=np.arange(4100), school=rng.integers(0, 40, 4100))
    dataset = load(frame, "Q*", Layout(cluster=cluster, omitted=(9,), not_reached=(6,)))
    assert sorted(map(int, dataset.persons(["id"])["id"])) == list(range(4100))
    for part in dataset.partitions:
        offsets, kept = [0], []
        for id in part.persons(["id"])["id"]:
            kept += [(item, score % 9) for item, score in enumerate(scores[int(id)].tolist()) if score not in (-1, 6)]
            offsets.append(len(kept))
        responses = part.responses(MissingRules())
        assert responses.offsets.tolist() == offsets
        assert list(zip(responses.item.tolist(), responses.score.tolist(), strict=True)) == kept


@pytest.mark.parametrize(
    ("n_persons", "n_items", "count"),
    [(1, 5, 1), (3999, 60, 1), (4000, 5, 2), (33_000, 5, 4), (200_000, 60, 14), (200_000, 100, 20), (1500, 2000, 4)],
)
def test_partitions_are_even_in_number_and_equal_in_size(n_persons, n_items, count):
    sizes = [stop - start for start, stop in partition(pl.DataFrame(height=n_persons), (), n_persons * n_items).ranges]
    assert (len(sizes), sum(sizes)) == (count, n_persons)
    assert max(sizes) - min(sizes) <= 1


def test_a_cluster_is_never_split_and_its_key_is_joint():
    rng = np.random.default_rng(2)
    frame = pl.DataFrame({"id": range(40_000), "country": rng.choice(["A", "B"], 40_000), "Q": [1] * 40_000})
    frame = frame.with_columns(school=rng.integers(0, 50, 40_000))
    partitions = load(frame, ["Q"], Layout(cluster=("country", "school"))).partitions
    keys = [part.persons(["country", "school"]) for part in partitions]
    assert sum(own.n_unique() for own in keys) == 100
    assert [own.height for own in keys] == pytest.approx([10_000] * 4, abs=450)
    assert len({part.key for part in partitions}) == 4


def test_ids_and_clusters_are_text_and_other_columns_keep_their_type_and_order():
    frame = SMALL.to_pandas().astype({"id": float}).assign(track=pd.Categorical(["low", "high", None], ["low", "high"]))
    persons = load(frame.set_index("id"), frame.columns[3:5], Layout(cluster=("school",))).persons(
        ["id", "school", "w", "track"]
    )
    assert persons.rows() == [("1", "7", 1, "low"), ("3", "7", 3, None), ("2", "8", 2, "high")]
    assert persons["track"].dtype == pl.Enum(["low", "high"])


@pytest.mark.parametrize("items", [["Q1", "Q2"], "Q*", "q?", "Q1, Q2", r"^Q\d$", pd.DataFrame({"Item": ["Q1", "Q2"]})])
def test_items_are_chosen_by_list_pattern_or_table(sheet, items):
    dataset = load(SMALL, items, Layout())
    assert sheet(dataset) == {"1": "01", "2": "1.", "3": "10"}
    assert dataset.person_columns == ("id", "school", "w")


def test_names_may_hold_anything(sheet):
    names = ['=1+"x"', "<b>", "^a.*$", "*"]
    frame = pl.DataFrame({"i d": ["a", "b"], **{name: [0, 1] for name in names}})
    dataset = load(frame, names, Layout(id="i d"))
    assert (dataset.items["item"].to_list(), sheet(dataset)) == (names, {"a": "0000", "b": "1111"})


def test_every_error_is_listed_with_its_place(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,school,w,Q1,Q2\n1,7,1,0,5\n1,,-2,x,1\n,7,,1,1\n4,7,heavy,1,1\n")
    items = pl.DataFrame({"item": ["Q1", "Q2", "Q3"], "max_score": [1, 1, 1]})
    with pytest.raises(DataProblems) as caught:
        load(path, items, Layout(cluster=("school",), weights=("w",)))
    assert [(problem.kind, problem.place.removeprefix(str(path))) for problem in caught.value.problems] == [
        ("missing column", ""),
        ("unknown code", ", row 3 (person '1')"),
        ("unknown code", ", row 2 (person '1')"),
        ("missing id", ", row 4"),
        ("repeated id", ", row 3 (person '1')"),
        ("missing cluster", ", row 3 (person '1')"),
        ("bad weight", ", row 4"),
        ("bad weight", ", row 5 (person '4')"),
        ("bad weight", ", row 3 (person '1')"),
    ]


@pytest.mark.parametrize(
    ("data", "items", "layout", "message"),
    [
        ("absent.csv", "Q*", Layout(), "absent.csv: There is no such file"),
        (SMALL, "absent.csv", Layout(), "absent.csv: There is no such file"),
        (SMALL, "Z*", Layout(), "matches no column"),
        (SMALL, None, Layout(), "which columns are items"),
        (SMALL, "Q*", Layout(id="pupil"), "no column 'pupil'"),
        (SMALL, "Q*", Layout(cluster=("shool",)), "Did you mean 'school'"),
        (SMALL, ["id", "Q1"], Layout(), "describes the persons"),
        (SMALL, ["Q1", "Q1"], Layout(), "listed twice"),
        (SMALL.clear(), "Q*", Layout(), "no rows"),
        (SMALL.with_columns(w=0), "Q*", Layout(weights=("w",)), "is 0 here and in every other row"),
        (SMALL, [f"Q{n}" for n in range(30_001)], Layout(), "the limit is 30,000"),
        (np.zeros((2, 2)), "Q*", Layout(), "not a table"),
    ],
)
def test_bad_input_is_refused(data, items, layout, message):
    with pytest.raises(DataError, match=message):
        load(data, items, layout)


def test_several_files_are_stacked_by_column_name(tmp_path, sheet):
    SMALL.write_parquet(first := tmp_path / "north.parquet")
    (second := tmp_path / "south.csv").write_text("Q3;ID;W;q1\n1;04;0,5;0\n")
    dataset = load([first, second], ["Q1", "Q2", "Q3"], Layout(weights=("w",)))
    assert sheet(dataset) == {"1": "01.", "2": "1..", "3": "10.", "04": "0.1"}
    assert dataset.persons(["school", "w"]).row(3) == (None, 0.5)
    second.write_text("id,Q1\n2,0\n")
    with pytest.raises(DataError, match=r"south.csv, row 2 .*first in .*north.parquet, row 2"):
        load([first, second], "Q*", Layout())


def test_a_background_file_is_joined_by_id(tmp_path):
    (path := tmp_path / "background.csv").write_text("ID,ses,w\n3,0.5,9\n9,1,9\n1,99,9\n")
    layout = Layout(background=(str(path),), missing_values={"ses": (99,)})
    dataset = load(SMALL, "Q*", layout)
    assert dataset.persons(["id", "ses", "w"]).rows() == [("1", None, 1), ("2", None, 2), ("3", 0.5, 3)]
    assert "no row for 1 person" in next(str(p) for p in dataset.problems if p.severity == "warning")
    for content, message in {"01,1\n02,1": "leading zeros", "7,1": "the same ids", "1,1\n1,2": "repeated"}.items():
        path.write_text(f"id,ses\n{content}\n")
        with pytest.raises(DataError, match=message):
            load(SMALL, "Q*", layout)
