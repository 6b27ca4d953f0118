import polars as pl
import pytest
from numpy.testing import assert_array_equal

from eirm_core.errors import DataError
from eirm_core.formula.history import partner_response, previous_response, running_sum, to_long

LONG = pl.DataFrame(
    [
        ("p", "c", 3, 0),
        ("q", "a", 1, 1),
        ("p", "a", 1, 2),
        ("q", "b", 2, None),
        ("p", "b", 2, 1),
        ("q", "c", 3, 1),
    ],
    schema=["id", "item", "position", "y"],
    orient="row",
)


@pytest.fixture(params=["polars", "pandas"])
def long(request):
    return LONG if request.param == "polars" else LONG.to_pandas().set_axis([9, 4, 4, 2, 7, 0])


def test_earlier_responses_follow_the_order_column(long):
    assert_array_equal(previous_response(long, "id", "y", "position")["previous"], [1, 0, 0, 1, 2, 1])
    assert_array_equal(running_sum(long, "id", "y", "position", name="sum")["sum"], [3, 0, 0, 1, 2, 1])


def test_without_an_order_column_rows_give_the_order(long):
    result = running_sum(long, "id", "y")
    assert_array_equal(result["running_sum"], [0, 0, 0, 1, 2, 1])
    assert result[list(long.columns)].equals(long)


@pytest.mark.parametrize("partners", [{"c": "b"}, pl.DataFrame({"item": ["a", "b", "c"], "partner": [None, "", "b"]})])
def test_a_missing_partner_response_stays_missing(long, partners):
    assert_array_equal(partner_response(long, "id", "y", partners)["partner"].to_numpy(), [1, 0, 0, 0, 0, float("nan")])


def test_to_long_goes_person_by_person():
    wide = pl.DataFrame({"id": [7, 3], "a": [1, 0], "b": [None, 2]})
    assert to_long(wide, ["b", "a"]).rows() == [(7, "b", None), (7, "a", 1), (3, "b", 2), (3, "a", 0)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: running_sum(LONG, "ID", "y"), "Did you mean 'id'"),
        (lambda: running_sum(LONG, "id", "item"), "scores, not labels"),
        (lambda: running_sum(LONG, "id", "y", "item"), "holds text"),
        (lambda: running_sum(LONG, "id", "position", "y"), "missing in row 4"),
        (lambda: running_sum(LONG, "id", "y", name="y"), "already a column"),
        (lambda: running_sum(pl.concat([LONG, LONG]), "id", "y", "position"), "several rows with position"),
        (lambda: partner_response(pl.concat([LONG, LONG]), "id", "y", {"c": "b"}), "several rows with item 'b'"),
        (lambda: partner_response(LONG, "id", "y", {"c": "B"}), "item 'B'"),
        (lambda: partner_response(LONG, "id", "y", {"c": "c"}), "other than itself"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(DataError, match=message):
        call()
