"""Arguments and files as people type them give the clean result, or a message."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import oracle
from eirm_core import InputError, Layout, check, fit
from eirm_core.data.files.layout import Decision, Trailing
from eirm_core.model.request.specification import Specification

rng = np.random.default_rng(0)
N = 100
WIDE = oracle.wide(oracle.binary(rng, rng.normal(size=(N, 1)) - np.linspace(-1, 1, 4)), x=rng.normal(size=N))
ITEMS = oracle.item_table(4)
LONG = WIDE.unpivot(ITEMS["item"].to_list(), index="id", variable_name="item", value_name="y")


def test_a_layout_takes_lone_values_and_dicts():
    typed = Layout(
        not_reached="96",
        omitted=99,
        cluster="school",
        background=Path("bg.csv"),
        missing_values={"x": 999},
        trailing={"run": 3},
        decisions=[{"item": "q", "reason": "thin", "collapse": [0, 0, 1]}],
    )
    assert (typed.not_reached, typed.omitted, typed.cluster) == (("96",), (99,), ("school",))
    assert (typed.background, typed.missing_values, typed.trailing) == (("bg.csv",), {"x": (999,)}, Trailing(3))
    assert typed.decisions == (Decision("q", "thin", collapse=(0, 0, 1)),)


def test_fit_takes_dicts_and_finds_the_person_under_any_layout():
    data, formula = WIDE.rename({"id": "s"}), "~ 0 + item + (1 | s)"
    m = fit(data, ITEMS, formula=formula, layout={"omitted": 9}, missing={"omitted": "left_out"})
    assert (m.id, m.specification.missing.omitted) == ("s", "left_out")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group": ["x", "id"]}, "`group` takes the name of one column"),
        ({"weight": np.ones(N)}, "`weight` takes the name of one column"),
        ({"cluster": np.arange(N)}, "`cluster` takes the names of columns"),
        ({"labels": "no,yes"}, "`labels` takes a list"),
        ({"missing": {"omitted": "zero"}}, "'wrong' or 'left_out'"),
        ({"layout": {"trailing": {"run": None}}}, "`run` takes a number"),
        ({"layout": {"decisions": {"item": ITEMS["item"][0], "reason": None, "drop": True}}}, "what to do and why"),
        ({"layout": {"ids": "id"}}, "the keys ids"),
    ],
)
def test_other_forms_get_a_message(settings, message):
    with pytest.raises(InputError, match=message):
        fit(WIDE, ITEMS, **settings)


@pytest.mark.parametrize(("column", "person"), [("id", "id"), ("ID", "id"), ("pupil", "school")])
def test_an_id_column_wins_over_the_formula_s_only_grouping(column, person):
    data = LONG.rename({"id": column}).with_columns(school=1)
    assert Specification(formula="y ~ 0 + item + (1 | school)").person_column(data, Layout()) == person


def test_typeset_minus_signs_are_read(tmp_path):
    (tmp_path / "a.csv").write_text(WIDE.write_csv().replace("-", "\u2212"), "utf-8")
    assert check(tmp_path / "a.csv", ITEMS).passed().persons(["x"]).equals(WIDE.select("x"))


def test_spaces_as_separators_are_named(tmp_path):
    WIDE.write_csv(tmp_path / "a.txt", separator=" ")
    assert "separated by spaces" in check(tmp_path / "a.txt", ITEMS).summary()


def test_ordered_categories_in_wide_data_are_pointed_to_labels():
    data = WIDE.with_columns(pl.col("q01").replace_strict([0, 1], ["no", "yes"], return_dtype=pl.Enum(["no", "yes"])))
    assert "`labels`" in check(data, ITEMS).errors[0].remedy


@pytest.mark.parametrize(("id", "method"), [("theta", "scores"), ("expected", "predict")])
def test_an_id_named_like_a_result_gets_a_message(id, method):
    with pytest.raises(InputError, match=f"id column is called '{id}'"):
        getattr(fit(WIDE.rename({"id": id}), ITEMS, id=id), method)()


@pytest.mark.parametrize("code", [None, 8])
def test_rows_without_response_and_predictor_get_no_prediction(code):
    given = pl.Series(rng.random(LONG.height) > 0.15)
    data = LONG.with_columns(y=pl.when(given).then("y").otherwise(code), t=pl.when(given).then(rng.random(len(given))))
    m = fit(data, formula="y ~ 0 + item + t + (1 | id)", layout=Layout(not_given=8))
    expected = m.predict()["expected"]
    assert (expected.is_not_null() == given).all()
    np.testing.assert_allclose(expected.drop_nulls(), m.predict(data.filter(given))["expected"], atol=1e-6)
