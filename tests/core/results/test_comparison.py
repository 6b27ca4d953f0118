import polars as pl
import pytest
from scipy.stats import chi2

from eirm_core import InputError, compare, fit
from verbal_aggression import BINARY, ITEMS, NAMES, WIDE, fitted

LLTM, TWO = "~ btype + mode + situ + (1 | id)", "~ 0 + item + (0 + mode | id)"


def last(*fits, **settings):
    return compare(*fits, **settings).row(-1, named=True)


@pytest.mark.parametrize("order", [1, -1])
def test_fixed_terms_get_the_chi_square_in_either_order(order):
    row = last(*[fitted(), fitted("~ 0 + item + Anger + Gender + (1 | id)")][::order])
    assert (row["df"], row["reference"], row["against"]) == (2, "chisq(2)", "m1")
    assert row["chisq"] == pytest.approx(8073.81 - 8059.923, abs=0.01)
    assert row["p"] == pytest.approx(chi2.sf(row["chisq"], 2))


def test_one_more_variance_halves_p():
    row = last(fitted(LLTM), fitted(f"{LLTM} + (1 | item)"))
    assert row["reference"] == "0.5 chisq(0) + 0.5 chisq(1)"
    assert row["p"] == pytest.approx(chi2.sf(row["chisq"], 1) / 2, abs=0)


def test_one_more_dimension_mixes_one_and_two_degrees_of_freedom():
    row = last(fitted(), fitted(TWO))
    assert row["chisq"] == pytest.approx(93.68, abs=0.01)
    assert row["p"] == pytest.approx(chi2.sf(row["chisq"], [1, 2]).mean(), abs=0)


@pytest.mark.parametrize(
    ("settings", "reference"), [({"group": "Gender"}, "chisq(2)"), ({"model": "2pl"}, "chisq(23)")]
)
def test_group_variances_and_slopes_lie_on_no_boundary(settings, reference):
    assert last(fitted(), fitted(**settings))["reference"] == reference


def test_several_variances_at_once_get_a_bound():
    assert last(fitted(LLTM), fitted(f"{LLTM} + (1 | item) + (1 | school)"))["reference"].endswith("conservative")


@pytest.mark.parametrize(
    ("small", "large", "reason"),
    [
        ({"formula": "~ 0 + item + Anger + (1 | id)"}, {"model": "2pl"}, "the term Anger"),
        ({"formula": f"{LLTM} + (1 | item)"}, {}, "random effects over item"),
        ({"formula": TWO}, {"model": "2pl"}, "2 dimensions"),
        ({"formula": LLTM, "link": "probit"}, {}, "probit"),
        ({}, {"link": "probit"}, "equally many"),
        ({"group": "Gender"}, {"formula": "~ 0 + item + Gender + (1 | id)", "model": "2pl"}, "variance for each group"),
    ],
)
def test_models_that_are_not_nested_get_criteria_and_no_test(small, large, reason):
    row = last(fitted(**small), fitted(**large))
    assert row["p"] is None and reason in row["note"] and row["aic"] > row["deviance"]


def test_polytomous_families():
    table = compare(**{model: fit(WIDE, ITEMS, model=model) for model in ("rsm", "pcm", "grm")})
    assert table["against"].to_list() == [None, "rsm", None]
    assert table["chisq"][1] == pytest.approx(12691.681 - 12639.467, abs=0.01)


def test_the_caller_can_vouch_for_recoded_columns():
    small = fit(BINARY.with_columns(male=pl.col("Gender") == "M"), ITEMS, formula="~ 0 + item + male + (1 | id)")
    large = fitted("~ 0 + item + Anger + Gender + (1 | id)")
    assert last(small, large)["p"] is None
    assert last(small, large, nested=True)["chisq"] == pytest.approx(8071.364 - 8059.923, abs=0.01)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (fitted, lambda: fit(BINARY.head(300), ITEMS, model="2pl"), "different responses"),
        (fitted, lambda: fit(BINARY, NAMES[1:], model="2pl"), "different responses"),
        (fitted, lambda: fitted(LLTM, nodes=1), "integrated differently"),
        (lambda: fitted(nodes=3), lambda: fitted(LLTM, nodes=1), "integrated differently"),
        (fitted, lambda: fitted(model="2pl", max_passes=3), "did not converge"),
        (lambda: fitted(weight="w"), lambda: fitted(LLTM, weight="w"), r"wald\(\)"),
        (lambda: fitted(cluster="school"), lambda: fitted(LLTM, cluster="school"), r"wald\(\)"),
    ],
)
def test_refusals_raise_or_become_notes(first, second, message):
    fits = first(), second()
    with pytest.raises(InputError, match=message) as raised:
        compare(*fits)
    row = last(*fits, strict=False)
    assert (row["p"], row["note"]) == (None, str(raised.value))


def test_a_table_of_models_tests_each_against_the_latest_that_suits():
    table = compare(lltm=fitted(LLTM), rasch=fitted(), laplace=fitted(nodes=1), two=fitted(TWO), strict=False)
    assert table["against"].to_list() == [None, "lltm", None, "rasch"]


def test_a_model_without_person_effects_needs_no_integration():
    assert last(fitted("~ 0 + item"), fitted(nodes=1))["df"] == 1


@pytest.mark.parametrize(
    ("small", "large", "note"),
    [
        ("offset(Anger / 20)", "Gender", "has offset("),
        ("Gender", "Gender + Gender:mode + offset(Anger / 20)", "has a weight of 0 for Anger"),
        ("offset(Anger / 20)", "offset(Anger / 20) + Gender", None),
        ("offset(log(Anger))", "log(Anger)", None),
    ],
)
def test_an_offset_must_be_shared_or_free_in_the_larger_model(small, large, note):
    row = last(*(fitted(f"~ 0 + item + {terms} + (1 | id)") for terms in (small, large)), strict=False)
    assert note in row["note"] if note else row["df"] == 1
