import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.sparse.csgraph import connected_components

from datasets import outside
from eirm_core.checks.check import check
from eirm_core.data.datasets import partitioning
from eirm_core.data.files.layout import Decision, Layout, Thresholds
from eirm_core.engine import Threads
from eirm_core.errors import DataError
from eirm_core.model.request.specification import Specification
from eirm_jobs.ingest import ingest

N = 900
NAMES = [f"Q{number}" for number in range(8)]


@pytest.fixture(autouse=True)
def several_partitions(monkeypatch):
    monkeypatch.setattr(partitioning, "PERSONS", 250)


@pytest.fixture
def right():
    rng = np.random.default_rng(1)
    return (1.5 * rng.normal(size=(N, 1)) > rng.logistic(size=(N, 8))).astype(int)


def wide(scores, **columns):
    frame = pl.DataFrame(scores, NAMES).select(pl.all().replace(-1, None))
    return frame.with_columns(id=np.arange(len(scores)), **columns)


def letters(right):
    return np.where(right, "B", np.random.default_rng(2).choice([*"ACD"], right.shape))


def flagged(findings, severity):
    return {(problem.item, problem.kind) for problem in findings.problems if problem.severity == severity}


def alpha(scores):
    k = scores.shape[1]
    return k / (k - 1) * (1 - scores.var(axis=0).sum() / scores.sum(axis=1).var())


def test_statistics_of_a_complete_design_are_the_textbook_ones(right):
    right[:, 0] += right[:, 1]
    findings = check(wide(right), NAMES)
    rest = right.sum(axis=1, keepdims=True) - right
    assert findings.problems == ()
    assert findings.items["proportion_correct"].to_numpy() == pytest.approx(right.mean(axis=0) / right.max(axis=0))
    assert findings.items["item_rest"].to_list() == pytest.approx(
        [np.corrcoef(right[:, i], rest[:, i])[0, 1] for i in range(8)]
    )
    total = right.sum(axis=1)
    assert findings.booklets.row(0)[1:] == pytest.approx((N, N, 8, total.mean(), total.std(ddof=1), alpha(right)))


def test_statistics_of_booklets_follow_the_rules_for_missing_responses(right):
    booklet = np.arange(N) % 2
    right[booklet == 0, :2], right[booklet == 1, 5:] = -1, -1
    right[:60, 3], right[60:90, 3], right[0, 4] = 9, 6, -1
    findings = check(wide(right, form=booklet), NAMES, Layout(booklet="form", omitted=(9,), not_reached=(6,)))
    scores = np.select([right == 9, (right == 6) | (right == -1)], [0, np.nan], right)
    kept = ~np.isnan(scores[:, 3])
    rest = np.nanmean(np.delete(scores, 3, axis=1), axis=1)
    row = findings.items.row(3, named=True)
    assert (row["n_given"], row["n"], row["omitted"], row["not_reached"]) == pytest.approx((N, N - 30, 60 / N, 30 / N))
    assert row["mean"] == pytest.approx(np.nanmean(scores[:, 3]))
    assert row["item_rest"] == pytest.approx(np.corrcoef(scores[kept, 3], rest[kept])[0, 1])
    zeroed = np.nan_to_num(scores)
    assert findings.booklets.select("booklet", "n_persons", "n_alike", "n_items").rows() == [
        ("0", 450, 449, 6),
        ("1", 450, 450, 5),
    ]
    assert findings.booklets["alpha"].to_list() == pytest.approx([alpha(zeroed[2::2, 2:]), alpha(zeroed[1::2, :5])])


def test_the_distractor_table_has_every_option_in_memory_and_stored(right, tmp_path):
    answers, items = letters(right), pl.DataFrame({"item": NAMES, "key": "B", "n_options": 5})
    frame = pl.DataFrame(answers, NAMES).with_row_index("id")
    findings, rest = check(frame, items), right[:, 1:].mean(axis=1)
    table = findings.distractors.filter(item="Q0")
    assert table.select("answer", "n").rows() == [(option, (answers[:, 0] == option).sum()) for option in "ABCDE"]
    for option, mean_rest, correlation in table[:4].select("answer", "mean_rest", "correlation").rows():
        chose = answers[:, 0] == option
        assert (mean_rest, correlation) == pytest.approx((rest[chose].mean(), np.corrcoef(chose, rest)[0, 1]))
    assert flagged(findings, "warning") == {(item, "unused option") for item in NAMES}
    assert_frame_equal(check(ingest(frame, items, Layout(), tmp_path, Threads())).distractors, findings.distractors)


def test_one_report_has_all_the_problems(right):
    few = np.where(np.arange(N) < 30, right[:, 0], -1)
    extra = {
        "constant": np.ones(N, int),
        "empty": np.full(N, -1),
        "rating": right[:, :4].sum(axis=1) + 1,
        "gap": right[:, 0] * 2,
        "skipped": np.where(np.arange(N) % 5 == 0, 9, right[:, 1]),
        "reversed": 1 - right[:, 2],
        "few": few,
        "typo": np.where(np.arange(N) == 7, 11, right[:, 3]),
        "miskeyed": letters(right)[:, 4],
        "numbered": right[:, 5] + 1,
    }
    frame = wide(right, **extra, sex=pl.Series(["f", "m", "F"] * 300), w=np.arange(N) - 1.0)
    frame = pl.concat([frame, pl.DataFrame({"id": [N], "w": [1.0]})], how="diagonal")
    items = pl.DataFrame(
        {"item": [*NAMES, *extra], "key": [None] * 16 + ["C", "B"], "max_score": [None] * 15 + [1, None, None]}
    )
    findings = check(frame, items, Layout(omitted=(9,), not_given=(-1,), weights=("w",)))
    assert flagged(findings, "error") == {
        ("typo", "unknown code"),
        (None, "bad weight"),
        ("rating", "empty category"),
        ("gap", "empty category"),
        ("numbered", "likely wrong key"),
    }
    assert flagged(findings, "warning") == {
        ("constant", "constant item"),
        ("numbered", "constant item"),
        ("empty", "empty item"),
        ("skipped", "high omission"),
        ("reversed", "weak item"),
        ("few", "few responses"),
        ("miskeyed", "likely wrong key"),
        (None, "no responses"),
        (None, "similar levels"),
    }
    for remedy in ("1=0;2=1;3=2;4=3;5=4", "collapse: [0, 0, 1]", "rekey: B"):
        assert remedy in findings.summary()
    assert findings.unanswered["id"].to_list() == ["900"]
    assert findings.items.filter(item="gap")["flags"].item() == "empty category"
    with pytest.raises(DataError, match="5 errors in the input"):
        findings.passed()


def test_the_remedies_work(right):
    frame = wide(right, gap=right[:, 0] * 2, miskeyed=letters(right)[:, 4])
    items = pl.DataFrame({"item": [*NAMES, "gap", "miskeyed"], "key": [None] * 9 + ["C"]})
    decisions = Decision("gap", "unused", collapse=(0, 0, 1)), Decision("miskeyed", "slip", rekey="B")
    assert {problem.severity for problem in check(frame, items, Layout(decisions=decisions)).problems} == {"note"}
    assert not check(frame, items, models=[Specification(model="rsm")]).errors


def test_thresholds_are_settings(right):
    findings = check(wide(right), NAMES, Layout(thresholds=Thresholds(item_rest=0.9)))
    assert flagged(findings, "warning") == {(item, "weak item") for item in NAMES}


def test_unlinked_booklets_are_listed_and_a_constant_item_links_nothing(right):
    right[: N // 2, 3:7], right[N // 2 :, :3], right[:, 7] = -1, -1, 1
    (error,) = check(wide(right), NAMES).errors
    assert "2 sets that no person links: (1) 'Q0', 'Q1', 'Q2'; (2) 'Q3', 'Q4', 'Q5', 'Q6'." in error.message
    assert not check(wide(right), NAMES, Layout(equivalent_groups=True)).errors


@pytest.mark.parametrize("seed", range(5))
def test_linked_sets_are_the_components_of_the_graph(seed):
    rng = np.random.default_rng(seed)
    pairs = np.repeat([rng.choice(40, 2, replace=False) for _ in range(24)], 30, axis=0)
    long = pl.DataFrame({"id": np.arange(1440) // 2, "item": pairs.ravel(), "y": np.arange(1440) // 2 % 2})
    graph = np.zeros((40, 40))
    graph[pairs[:, 0], pairs[:, 1]] = 1
    count = len(set(connected_components(graph, directed=False)[1][pairs[:, 0]]))
    (error,) = check(long, None, Layout(response="y")).errors
    assert f"fall into {count} sets" in error.message


def test_unreadable_input_is_a_finding_too(tmp_path):
    findings = check([tmp_path / "a.csv", tmp_path / "b.csv"], "Q*")
    assert [problem.kind for problem in findings.errors] == ["missing file"] * 2
    assert list(findings.tables) == ["problems"]


def test_the_odd_item_of_fims_is_pointed_out():
    folder = outside("data", "fims-aus-jpn")
    findings = check(folder / "responses.csv", folder / "items.csv", Layout(id="student"))
    assert not findings.errors
    assert [problem.item for problem in findings.problems if problem.kind == "likely wrong key"] == ["M1PTI21"]
    assert findings.items.filter(item="M1PTI21")["item_rest"].item() == pytest.approx(0.04, abs=0.005)
