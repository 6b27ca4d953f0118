import contextlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from eirm_core.errors import FormulaError
from eirm_core.formula.encoding import Encoding, code
from eirm_core.formula.functions import FUNCTIONS
from eirm_core.formula.parse import parse
from eirm_core.formula.terms import Factor

R = json.loads(Path(__file__).with_name("model_matrices.json").read_text())
OLD, NEW = pl.DataFrame(R["old"]), pl.DataFrame(R["new"])


def learn(formula, frame, label=None):
    terms, encoding = parse(formula).fixed, Encoding()
    for term in terms:
        for factor in term.factors:
            encoding.learn(factor, frame, label)
    return encoding, code(terms, encoding.is_categorical)


def design(formula, frame):
    encoding, coded = learn(formula, frame)
    return encoding.dense(coded, frame)


@pytest.mark.parametrize("formula", R["matrices"])
def test_columns_equal_those_of_r_on_old_and_new_data(formula):
    encoding, coded = learn(formula, OLD)
    restored = Encoding.from_json(json.loads(json.dumps(encoding.to_json())))
    for frame, expected in [(OLD, R["matrices"][formula]["old"]), (NEW, R["matrices"][formula]["new"])]:
        names, matrix = encoding.dense(coded, frame)
        assert_allclose(matrix, expected, rtol=1e-9, atol=1e-9)
        assert len(set(names)) == matrix.shape[1]
        assert_array_equal(np.hstack([restored.columns(t.parts, frame).matrix.toarray() for t in coded]), matrix)
        assert encoding.dense(coded, frame.clear()).matrix.shape == (0, len(names))


def test_names_follow_the_columns():
    assert design("a:b + poly(x,2) + flag*z - 1", OLD).names == (
        *("poly(x, 2)[1]", "poly(x, 2)[2]", "flag[FALSE]", "flag[TRUE]", "z"),
        *("a[ask]:b[f]", "a[do]:b[f]", "a[Want]:b[f]", "a[ask]:b[m]", "a[do]:b[m]", "a[Want]:b[m]", "flag[TRUE]:z"),
    )
    assert design("C(a, contr.sum)", OLD).names == ("(Intercept)", "C(a, contr.sum)[ask]", "C(a, contr.sum)[do]")


def test_a_subset_of_parts_needs_only_its_own_columns():
    encoding, coded = learn("a * x", OLD)
    names, matrix = pickle.loads(pickle.dumps(encoding)).columns(coded[-1].parts[:1], pl.DataFrame({"a": ["Want"]}))
    assert names == ("a[do]", "a[Want]")
    assert_array_equal(matrix.toarray(), [[0, 1]])


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_text_is_sorted_as_in_r(dtype):
    # sort() in R 4.5 with ICU collation
    ordered = ("_x", "10", "9", "a", "A", "a b", "a_1", "a-1", "a.1", "a1", "ab", "B", "e", "E", "é", "Éa", "eb", "Z")
    frame = pl.DataFrame({"f": sorted(ordered)}, schema={"f": dtype})
    assert learn("f", frame)[0].levels(Factor.column("f")) == ordered


def test_an_enum_keeps_its_order_and_loses_unused_levels():
    frame = pl.DataFrame({"f": ["high", "low"]}, schema={"f": pl.Enum(["low", "mid", "high"])})
    encoding, coded = learn("f + as.numeric(f)", frame)
    assert encoding.levels(Factor.column("f")) == ("low", "high")
    assert_array_equal(encoding.dense(coded, pl.DataFrame({"f": ["high"]})).matrix, [[1, 1, 2]])


def test_storage_types_change_nothing():
    small = pl.DataFrame({"n": [100, 2]}, schema={"n": pl.Int8})
    encoding, coded = learn("0 + I(n * n) + factor(n) + center(n)", small)
    for frame in (small, small.cast(pl.Float32)):
        assert_array_equal(encoding.dense(coded, frame).matrix, [[10_000, 0, 1, 49], [4, 1, 0, -49]])


def test_awkward_names_work_inside_functions():
    frame = pl.DataFrame({"class": [1], "lambda": [2], "school.type": [3], "a b": [4], "log": [1], "^.*$": [5]})
    _, matrix = design("0 + I(class + lambda * school.type) + sqrt(`a b`) + log(log) + `^.*$`", frame)
    assert_array_equal(matrix, [[7, 2, 0, 5]])


def test_an_offset_is_one_column_of_numbers():
    encoding, (offset, text) = Encoding(), parse("~ offset(2 * x) + offset(a)").offsets
    encoding.learn(offset, OLD)
    assert_allclose(encoding.columns([(offset, False)], OLD).matrix.toarray()[:, 0], 2 * OLD["x"])
    with pytest.raises(FormulaError, match="numbers are needed"):
        encoding.learn(text, OLD)


@pytest.mark.parametrize(
    ("formula", "values", "message"),
    [
        ("log(Anger)", [1, 2, 3], "no column 'Anger'. Did you mean 'anger'"),
        ("anger", [1, None, None], "'anger' is missing .* 2 of 3 rows, first at id 'q'"),
        ("I(anger > 1)", [1.0, 2.0, float("nan")], "'anger' is missing .* first at id 'r'"),
        ("anger", ["a", " ", "b"], "'anger' is missing"),
        ("anger", [[1], [2], [3]], "Convert it"),
        ("log(anger)", [1, 0, 2], "not finite in 1 of 3 rows, first at id 'q'"),
        ("I(sqrt(anger) > 1)", [1, -1, 2], "not finite"),
        ("anger", ["a", "a", "a"], "only one level, 'a'"),
        ("I(anger > 9)", [1, 2, 3], "only one level, 'FALSE'"),
        ("scale(anger)", [0.1, 0.1, 0.1], "constant"),
        ("poly(anger, 2)", [1, 2, 2], "distinct values"),
        ("poly(anger, 1e9)", [1, 2, 3], "from 1 to 20"),
        ("log(poly(anger, 2))", [1, 2, 3], "inside another"),
        ("factor(poly(anger, 2))", [1, 2, 3], "inside another"),
        ("ns(anger, knots = 7)", [1, 2, 3], "inside the range"),
        ("log(anger)", ["1", "2", "3"], "numbers are needed"),
        ("as.numeric(anger)", ["1", "2", "x"], "'x' is not a number"),
        ("relevel(anger, 'c')", ["a", "b", "a"], r"one of the levels \(a, b\)"),
        ("factor(anger, levels = c(1, 2))", [1, 2, 3], "level '3'"),
    ],
)
def test_unsuitable_data_are_named(formula, values, message):
    with pytest.raises(FormulaError, match=message):
        learn(formula, pl.DataFrame({"id": ["p", "q", "r"], "anger": values}), label="id")


@pytest.mark.parametrize("formula", ["a", "C(a, contr.sum)", "relevel(a, 'do')"])
def test_an_unseen_level_is_refused(formula):
    encoding, coded = learn(formula, OLD)
    with pytest.raises(FormulaError, match=r"level 'shout' .* first at row 2"):
        encoding.dense(coded, pl.DataFrame({"a": ["do", "shout"]}))


def test_limits_on_levels_and_columns():
    frame = pl.DataFrame({"n": range(20_001)})
    with pytest.raises(FormulaError, match="20,001 levels"):
        design("factor(n)", frame)
    with pytest.raises(FormulaError, match="160,000 columns"):
        design("factor(n):factor(-n)", frame.head(400))
    with pytest.raises(FormulaError, match=r"contr\.poly takes 21"):
        design("C(n, contr.poly)", frame.head(22))


def test_a_saved_encoding_cannot_run_other_functions():
    saved = learn("log(z)", OLD)[0].to_json()
    saved["factors"][0]["expr"] = "print(z)"
    with pytest.raises(FormulaError, match="cannot call print"):
        Encoding.from_json(saved).columns([(Factor("print(z)", frozenset("z")), False)], OLD)
    with pytest.raises(FormulaError, match="format 0"):
        Encoding.from_json(saved | {"format_version": 0})


def test_heavy_libraries_stay_unloaded():
    script = "import sys, eirm_core.formula.parse, eirm_core.formula.encoding; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "formulaic", "scipy.interpolate"} & set(loaded)


AWKWARD = pl.DataFrame({"x": [0.5, -1, 2, 7, 3], "f": list("abcab"), "b": [True, False] * 2 + [True]}).with_columns(
    huge=pl.col("x") * 1e200, tiny=pl.col("x") * 1e-200, wide=pl.col("x").cast(pl.Int128)
)


@pytest.mark.parametrize("formula", ["scale(huge)", "poly(huge, 2)", "poly(tiny, 2)"])
def test_values_whose_squares_leave_the_range_of_floats_are_refused(formula):
    with pytest.raises(FormulaError, match="too large or too small"):
        design(formula, AWKWARD)


def calls(arguments):
    return st.builds("{}({})".format, st.sampled_from(list(FUNCTIONS)), st.lists(arguments, max_size=3).map(", ".join))


EXPRESSIONS = st.recursive(
    st.sampled_from([*AWKWARD.columns, "0", "2", "1e999", "TRUE", "'a'", "c(1, 2)", "contr.sum"]),
    lambda inner: calls(inner) | st.builds("{} {} {}".format, inner, st.sampled_from([*"+/^<&", "==", "%in%"]), inner),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.sampled_from(list(FUNCTIONS)), EXPRESSIONS)
@example("abs", "wide")
def test_any_call_is_refused_or_gives_finite_columns_that_one_new_row_repeats(function, argument):
    encoding = None
    with contextlib.suppress(FormulaError):
        matrix = design(formula := f"{function}({argument})", AWKWARD).matrix
        encoding, coded = learn(formula, AWKWARD)
    if encoding:
        restored = Encoding.from_json(json.loads(json.dumps(encoding.to_json(), allow_nan=False)))
        assert np.isfinite(matrix).all()
        assert_allclose(restored.dense(coded, AWKWARD[:1]).matrix, matrix[:1], atol=1e-12)
