"""Data on which a model would converge to a wrong answer are refused."""

import numpy as np
import polars as pl
import pytest

import oracle
from command_line import eirm
from eirm_core import InputError, check, fit
from eirm_core.model.request.specification import Specification

rng = np.random.default_rng(0)
N = 200
WIDE = oracle.wide(oracle.binary(rng, rng.normal(size=(N, 1)) - np.linspace(-1, 1, 6)), x=rng.normal(size=N))
ITEMS = oracle.item_table(6, kind=list("aaabbb"), mixed=list("ababab"), a=[1, 1, 1, 0, 0, 0], b=[0, 0, 0, 1, 1, 1])
first = pl.int_range(N) < N // 2
UNLINKED = WIDE.with_columns(pl.when(first).then(pl.col("^q0[1-3]$")), pl.when(~first).then(pl.col("^q0[4-6]$")))
WITH_X = "~ 0 + item + x + (1 | id)"


def anchors(*items, column="b"):
    return pl.DataFrame({"item": items, column: 1.0})


@pytest.mark.parametrize(
    ("formula", "table", "severity"),
    [
        (WITH_X, None, "error"),
        ("~ 0 + factor(item) + (0 + mixed | id)", None, "error"),
        ("~ 0 + item + (1 | id) + (1 | id:kind)", None, "error"),
        (None, anchors("q01"), "error"),
        (None, anchors("q01", "q04", column="a"), "error"),
        (None, anchors("q01", "q04"), "warning"),
        ("~ 0 + item + (0 + kind || id)", None, "warning"),
        ("~ 0 + item + (0 + a + b || id)", None, "warning"),
        ("~ 1 + (1 | item) + (1 | id)", None, "warning"),
        ("~ mixed + (1 | id)", None, "warning"),
    ],
)
def test_unlinked_sets_are_an_error_where_they_would_share_a_scale(formula, table, severity):
    findings = check(UNLINKED, ITEMS, models=[Specification(formula=formula)], anchors=[table])
    assert [problem.severity for problem in findings.problems if problem.kind == "unlinked booklets"] == [severity]


def test_one_model_s_anchors_do_not_link_another_s_items():
    assert check(UNLINKED, ITEMS, models=[Specification()] * 2, anchors=[anchors("q01", "q04"), None]).errors


def test_ids_that_start_again_in_each_school_are_refused():
    long = WIDE.unpivot(ITEMS["item"].to_list(), index="id", variable_name="item", value_name="y")
    number = pl.col("id").cast(pl.Int64)
    with pytest.raises(InputError, match="same ids are found in more than one school"):
        fit(long.with_columns(school=number % 10, id=number // 10), formula="y ~ 0 + item + (1 | school/id)")


def test_a_text_predictor_with_a_level_for_each_person_is_refused():
    with pytest.raises(InputError, match="text with a value for nearly every person"):
        fit(WIDE.with_columns(x=pl.format("{} kg", "x")), ITEMS, formula=WITH_X)


@pytest.mark.parametrize("key", ["B,D", "B/D", "BD", "B or D", "E"])
def test_a_key_that_matches_no_answer_is_an_error(key):
    data = WIDE.with_columns(q01=rng.choice([*"ABCD"], N))
    (error,) = check(data, ITEMS.with_columns(key=pl.Series([key, *[None] * 5]))).errors
    assert "matches none of its answers" in error.message
    assert "B;D" in error.remedy


def test_the_commands_refuse_unlinked_sets_under_a_formula(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    UNLINKED.write_csv("a.csv")
    ITEMS.write_csv("items.csv")
    anchors("q01").write_csv("anchors.csv")
    model = f"{{name: m, anchors: anchors.csv, formula: '{WITH_X}'}}"
    (tmp_path / "c.yaml").write_text(f"programme: p\ncycle: c\nresponses: a.csv\nitems: items.csv\nmodels: [{model}]")
    single = ("fit", "a.csv", "--items", "items.csv", "--formula", WITH_X, "--out", "out")
    for done in (eirm("check", "c.yaml"), eirm(*single)):
        assert done.returncode == 2
        assert "no person links" in done.stdout + done.stderr
    assert eirm(*single, "--equivalent-groups").returncode == 0
