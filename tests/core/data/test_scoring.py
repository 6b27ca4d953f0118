import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eirm_core.checks.check import check
from eirm_core.data.files.layout import Decision, Layout, Trailing
from eirm_core.data.items.dataset import MissingRules
from eirm_core.data.load import load
from eirm_core.errors import DataError


def one_item(answers, layout=None, **row):
    data = pl.DataFrame({"id": range(len(answers)), "Q": answers})
    return load(data, pl.DataFrame([{"item": "Q", **row}]), layout or Layout())


def from_rows(rows, items, layout, **persons):
    """Each row is a string with one character for each item."""
    columns = {item: [row[index] for row in rows] for index, item in enumerate(items["item"]) if index < len(rows[0])}
    return load(pl.DataFrame({"id": range(len(rows)), **persons, **columns}), pl.DataFrame(items), layout)


@pytest.mark.parametrize(
    ("answers", "row", "outcomes", "max_score"),
    [
        ([0, 2, None, 1], {}, "02.1", 2),
        ([0.0, 1.0, float("nan")], {"max_score": 3}, "01.", 3),
        ([True, False, None], {}, "10.", 1),
        (["TRUE", "false"], {}, "10", 1),
        ([1, 9, 8, 7, 6, -1], {"omitted": "9;-1", "invalid": 8, "not_given": 7, "not_reached": 6.0}, "1ox.ro", 1),
        (["b", " B", "A", "d", "AB", "NA"], {"key": "B"}, "11000.", 1),
        ([1, 2, 3, 0], {"key": "2; 3", "n_options": 4}, "0110", 1),
        ([1, 2, 0], {"key": 2, "n_options": 4, "omitted": 0}, "01o", 1),
        (["2.5", "2,50", "25", "paris"], {"key": "2.5|Paris"}, "1101", 1),
        ([10, 11, 20, 79, 99], {"scoring": "10-19=1; 20=2; 70-79=0", "omitted": 99, "key": 79}, "1120o", 2),
        (["low", "HIGH"], {"scoring": "low=0,high=1"}, "01", 1),
        ([0, 1, 2, 3], {"collapse": "0;0;1;2"}, "0012", 2),
        ([1, 2, 3], {"scoring": "1=0;2=1;3=2", "collapse": "2,1,0"}, "210", 2),
        ([1, None], {"omitted": "blank"}, "1o", 1),
        ([1, 2, 97, 8, 9], {"key": 1, "not_reached": "96-99", "omitted": "8 9"}, "10roo", 1),
        ([10, 21, 75], {"scoring": "10 - 19=1;20\u201329=2;79-70=0"}, "120", 2),
        (["1914-1918", "1939-1945"], {"scoring": "1914-1918=1;1939-1945=0"}, "10", 1),
        (["blank", "x", None], {"scoring": "blank=0;x=1", "not_given": "blank"}, "01.", 1),
        (["\u0661", "\u0669"], {"omitted": 9}, "1o", 1),
    ],
)
def test_an_item_is_scored_by_its_row(sheet, answers, row, outcomes, max_score):
    dataset = one_item(answers, **row)
    assert "".join(sheet(dataset).values()) == outcomes
    assert dataset.items["max_score"].to_list() == [max_score]


@pytest.mark.parametrize(
    ("answers", "row", "message"),
    [
        ([0, 2, 2], {"max_score": 1}, r"row 2 \(person '1'\): Item 'Q' has '2', .* from 0 to 1 \(2 responses\)"),
        (pl.Series([0, -1], dtype=pl.Int8), {}, "has '-1'"),
        ([0, 257], {}, "has '257', which is not a score from 0 to 63"),
        ([0.0, 0.5], {}, "has '0.5'"),
        (pl.Series([0, 99], dtype=pl.Int128), {}, "has '99'"),
        (["A"], {}, "give the item a `key`"),
        ([10, 12], {"scoring": "10=1;70=0"}, "has '12', which is not among its codes"),
        ([1, 9], {"key": 1, "n_options": 4}, "has '9'"),
        ([1], {"key": 5, "n_options": 4}, "not one of its 4 options"),
        ([1], {"key": 1, "max_score": 2}, "scores 0 or 1"),
        ([1], {"key": "?"}, "still to be filled in"),
        ([1], {"scoring": "1:1"}, "Write it like"),
        ([1], {"scoring": "1=1;1=0"}, "two scores"),
        ([1], {"scoring": "1=1;blank=0"}, "List blank under `omitted`"),
        ([1], {"key": "(Other)"}, "cannot earn a score"),
        ([1], {"collapse": "0;" * 200 + "1"}, "does not fit"),
        ([1], {"omitted": "2-99999"}, "more than 1,000"),
        (["9" * 5_000], {}, "not a score"),
        ([1], {"scoring": "1=2", "max_score": 1}, "go up to 2"),
        ([1], {"scoring": "0-500=1"}, "limits are 127 codes"),
        ([1], {"max_score": 64}, "from 0 to 63"),
        ([1], {"max_score": 2, "omitted": 2}, "also has a score"),
        ([1], {"omitted": 9, "not_reached": 9}, "both omitted and not_reached"),
        ([1], {"max_score": 2, "collapse": "0;0;2"}, "leaving no gap"),
        ([1], {"status": "scaled"}, "Write 'scale'"),
    ],
)
def test_what_a_row_does_not_cover_is_refused(answers, row, message):
    with pytest.raises(DataError, match=message):
        one_item(answers, **row)


def test_the_layouts_codes_yield_to_the_items_own(sheet):
    items = {"item": ["A", "B", "C"], "max_score": [1, 9, 1], "omitted": [None, None, 8]}
    assert sheet(from_rows(["998"], items, Layout(omitted=(9,), invalid=(8,)))) == {"0": "o9o"}


@pytest.mark.parametrize(
    ("rules", "items", "scores"),
    [
        (MissingRules(), [0, 1, 2], [1, 0, 0]),
        (MissingRules(not_reached="wrong"), [0, 1, 2, 3], [1, 0, 0, 0]),
        (MissingRules(omitted="left_out"), [0, 2], [1, 0]),
        (MissingRules(invalid="left_out"), [0, 1], [1, 0]),
    ],
)
def test_each_stage_has_its_own_rule_for_each_kind_of_missing(rules, items, scores):
    layout = Layout(omitted=(9,), invalid=(8,), not_reached=(6,))
    (partition,) = from_rows([".....", "1986."], {"item": [*"ABCDE"]}, layout).partitions
    for responses in (partition.responses(rules), partition.given().under(rules)):
        assert responses.offsets.tolist() == [0, 0, len(items)]
        assert (responses.item.tolist(), responses.score.tolist()) == (items, scores)


def test_an_item_without_a_column_is_derived_from_its_parts(sheet):
    items = {
        "item": ["a", "b", "c", "d", "all", "sum"],
        "part_of": ["all", "all", "sum", "sum", None, None],
        "key": ["B", "C", None, None, None, None],
        "scoring": [None, None, None, None, "0=0;1=0;2=1", None],
    }
    dataset = from_rows(["BC12", "BA09", "9966", "B.89"], items, Layout(omitted=(9,), invalid=(8,), not_reached=(6,)))
    assert list(sheet(dataset).values()) == ["13", "00", "or", ".x"]
    assert dataset.unscaled.row(0) == ("a", "part of all")


@pytest.mark.parametrize(
    ("trailing", "outcomes"),
    [
        (Trailing(), ["1o1o", "1rrr", "o1rr", "rrrr"]),
        (Trailing(run=1), ["1o1r", "1rrr", "o1rr", "rrrr"]),
        (Trailing(keep_first=True), ["1o1o", "1orr", "o1or", "orrr"]),
    ],
)
def test_trailing_omissions_become_not_reached(sheet, trailing, outcomes):
    dataset = from_rows(["1919", "1999", "9199", "9999"], {"item": [*"ABCD"]}, Layout(omitted=(9,), trailing=trailing))
    assert list(sheet(dataset).values()) == outcomes


def test_an_answer_to_an_unscaled_item_shows_that_it_was_reached(sheet):
    items = {"item": [*"ABCD"], "status": [None, None, None, "pilot"]}
    dataset = from_rows(["199Z", "1999"], items, Layout(omitted=(9,), trailing=Trailing()))
    assert list(sheet(dataset).values()) == ["1oo", "1rr"]


def test_trailing_omissions_follow_each_booklets_blocks(tmp_path, sheet):
    order = {"booklet": [1] * 4 + [2] * 3, "item": [*"ABCD", *"CBA"], "position": [1, 2, 3, 4, 1, 2, 3]}
    pl.DataFrame({**order, "block": [1, 1, 2, 2, 1, 1, 1]}).write_csv(tmp_path / "order.csv")
    rows, items = ["9911", "991.", "199."], {"item": [*"ABCD"]}
    layout = Layout(omitted=(9,), booklet="form", trailing=Trailing(order=str(tmp_path / "order.csv")))
    assert list(sheet(from_rows(rows, items, layout, form=[1, 2, 2])).values()) == ["rr11", "rr1.", "1oo."]
    with pytest.raises(DataError, match="order of the items in booklet '3' is not known"):
        from_rows(rows, items, layout, form=[1, 2, 3])
    with pytest.raises(DataError, match="Give `trailing` an `order` table"):
        from_rows(rows, items, Layout(omitted=(9,), trailing=Trailing()))


def test_decisions_overrule_the_item_table_on_the_record(sheet):
    items = {"item": [*"ABCD"], "key": [None, "A", "1", None], "scoring": [None, None, "1=1;2=0", None]}
    decisions = (
        Decision("A", "misprint", drop=True),
        Decision("b", "key copied wrongly", rekey="C"),
        Decision("C", "both are right", rekey=2),
        Decision("D", "rare", collapse=(0, 1, 1)),
    )
    dataset = from_rows(["1A12", "0C20"], items, Layout(decisions=decisions))
    assert sheet(dataset) == {"0": "001", "1": "110"}
    assert dataset.items.select("key", "max_score").rows() == [("C", 1), ("2", 1), (None, 1)]
    assert dataset.unscaled.rows() == [("A", "dropped by decision: misprint")]
    assert str(dataset.problems[1]) == "item 'B': It is rekeyed to C: key copied wrongly"
    assert [problem.kind for problem in dataset.problems] == ["decision"] * 4


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        (Decision("R", "why", drop=True), "no such item"),
        (Decision("Q", " ", collapse=(0, 1)), "Give a `reason`"),
        (Decision("Q", "why"), "what to do"),
        (Decision("Q", "why", rekey=1), "Rekeying needs the raw answers"),
    ],
)
def test_a_decision_that_cannot_be_carried_out_is_refused(decision, message):
    with pytest.raises(DataError, match=message):
        one_item([0, 1], Layout(decisions=(decision,)))


@pytest.mark.parametrize("written", ["8,9", "8, 9", "8;9", "8 9", "8-9"])
def test_the_layouts_codes_may_be_one_piece_of_text(sheet, written):
    assert "".join(sheet(one_item([1, 2, 8, 9], Layout(not_reached=written), key=1)).values()) == "10rr"


def test_missing_values_may_be_a_range():
    layout = Layout(missing_values={"age": "97-99"})
    assert from_rows("01", {"item": ["A"]}, layout, age=[15, 98]).persons(["age"]).rows() == [(15,), (None,)]


def test_a_scoring_answers_the_question_mark_of_a_draft():
    assert not check(one_item([1, 2, 2], key="?", scoring="1=0;2=1")).errors


@pytest.mark.parametrize(
    ("part_of", "message"),
    [
        (["W", "WW", None, None], "'B' is part of 'WW', which is not listed"),
        (["W", "V", None, "W"], "'V' is a part, and is itself made of parts"),
    ],
)
def test_parts_that_do_not_add_up_are_refused(part_of, message):
    items = {"item": [*"ABWV"], "part_of": part_of, "status": [None, None, None, "part"]}
    with pytest.raises(DataError, match=message):
        from_rows(["01"], items, Layout())


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.dictionaries(st.integers(0, 30), st.sampled_from("0123or"), min_size=1, max_size=6),
    st.sampled_from([";", " ; ", "|", ", "]),
    st.sampled_from(["{}", "{:02}", " {}.0", "{0}-{0}"]),
)
def test_a_rule_means_the_same_however_it_is_typed(sheet, outcomes, separator, form):
    outcomes |= {31: "1"}
    entries = {"scoring": [], "omitted": [], "not_reached": []}
    for code, outcome in outcomes.items():
        column = {"o": "omitted", "r": "not_reached"}.get(outcome, "scoring")
        entries[column].append(form.format(code) + (f" = {outcome}" if column == "scoring" else ""))
    dataset = one_item(list(outcomes), **{column: separator.join(own) for column, own in entries.items()})
    assert list(sheet(dataset).values()) == list(outcomes.values())


PIECES = [*"0129aB;,|=-? ", "64", "blank", "NA", "(other)", "1e99", "0-999", "9" * 5_000, "0;" * 70]
RULE_COLUMNS = ["key", "n_options", "scoring", "max_score", "collapse", "omitted", "not_given", "status", "part_of"]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.dictionaries(
        st.sampled_from(RULE_COLUMNS), st.lists(st.sampled_from(PIECES), max_size=5).map("".join), max_size=2
    )
)
def test_any_row_gives_findings_or_scores_on_its_scale(row):
    findings = check(pl.DataFrame({"id": [1, 2, 3], "Q": [0, 1, None]}), pl.DataFrame([{"item": "Q", **row}]))
    assert all(error.place and error.remedy for error in findings.errors)
    if not findings.errors:
        assert findings.distractors["score"].max() <= findings.items["max_score"][0]
