import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats

from eirm_core import Layout, fit, keyed_random
from verbal_aggression import BINARY, ITEMS, LONG, NAMES, SCHOOLS, WIDE, fitted

MULTILEVEL = "~ 0 + item + Anger + (1 | id) + (1 | school)"


def many(n):
    number = pl.int_range(n)
    return pl.select(id=number, Anger=11 + number % 23, school=1000 + number // 20, male=number % 2).with_columns(
        Gender=pl.col("male").replace_strict({0: "F", 1: "M"})
    )


def test_the_generator_is_splitmix64():
    first_outputs_from_zero = np.array([0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F], float)
    assert_allclose(
        keyed_random.uniform(np.zeros(3, np.uint64), np.arange(3)), first_outputs_from_zero / 2.0**64, rtol=1e-12
    )


def test_keyed_draws_are_independent_standard_normals():
    z = np.hstack(
        [keyed_random.normal(keyed_random.keys(seed, "person", map(str, range(20_000))), 2) for seed in (1, 2)]
    )
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.01
    assert_allclose(np.corrcoef(z.T), np.eye(4), atol=0.03)


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        (WIDE, {"model": "grm", "group": "Gender"}),
        (SCHOOLS, {"formula": MULTILEVEL}),
        (SCHOOLS, {"formula": "~ 0 + item + (0 + mode | id)"}),
    ],
)
def test_a_fit_to_simulated_data_finds_the_parameters_again(data, settings):
    truth = fit(data, ITEMS, **settings)
    found = fit(truth.simulate(many(6000), seed=1), ITEMS, **settings)
    assert found.parameters["term"].to_list() == truth.parameters["term"].to_list()
    free = found.parameters["se"].is_not_null().to_numpy()
    error = (found.parameters["estimate"] - truth.parameters["estimate"]).to_numpy()[free]
    assert stats.chi2.sf(error @ np.linalg.solve(found.covariance[np.ix_(free, free)], error), free.sum()) > 0.001


def test_draws_follow_the_seed_and_the_person_and_not_the_rows():
    m, persons = fitted(MULTILEVEL), many(200)
    drawn = m.simulate(persons, seed=5)
    assert_frame_equal(m.simulate(persons.reverse().head(50), seed=5), drawn.reverse().head(50))
    assert not m.simulate(persons, seed=6).equals(drawn)
    long = drawn.unpivot(NAMES, index=persons.columns, variable_name="item", value_name="response")
    assert_frame_equal(m.simulate(long.drop("response"), seed=5), long)


def test_repeated_responses_are_drawn_apart():
    m = fit(LONG, formula="r2 ~ 0 + item + (1 | id)")
    twice = pl.concat([LONG.with_columns(occasion=1), LONG.with_columns(occasion=2)])
    drawn = m.simulate(twice, seed=1)
    assert 0.2 < (drawn["r2"].head(LONG.height) != drawn["r2"].tail(LONG.height)).mean() < 0.5
    assert_frame_equal(m.simulate(twice.reverse(), seed=1), drawn.reverse())
    assert_frame_equal(drawn.drop("r2"), twice.drop("r2"))


def test_known_schools_keep_their_effects_unless_asked_otherwise():
    m = fitted(MULTILEVEL)
    schools = m.random_effects("school").select(pl.col("school").cast(int), "estimate")
    persons = many(4000).with_columns(school=pl.col("id") % schools.height)

    def likeness(**settings):
        totals = m.simulate(persons, seed=1, **settings).group_by("school").agg(total=pl.sum_horizontal(NAMES).mean())
        return totals.join(schools, "school").select(pl.corr("total", "estimate")).item()

    assert likeness() > 0.98
    assert abs(likeness(effects=False)) < 0.6


def test_what_was_not_given_stays_so():
    booklets = BINARY.with_columns(
        pl.when(pl.col("id") % 3 != k % 3).then(name).alias(name) for k, name in enumerate(NAMES)
    )
    drawn = fit(booklets, ITEMS).simulate(seed=1)
    assert_frame_equal(drawn.select(pl.all().is_null()), booklets.select(pl.all().is_null()))
    assert drawn.schema == booklets.schema and not drawn.equals(booklets)


@pytest.mark.parametrize(
    ("codes", "dtype"),
    [(["N", "Y"], pl.String), (["never", "Always"], pl.Enum(["never", "Always"])), ([False, True], pl.Boolean)],
)
def test_labels_are_drawn_as_labels(codes, dtype):
    def coded(data):
        return data.with_columns(pl.col("r2").replace_strict([0, 1], codes, return_dtype=dtype))

    formula = "r2 ~ btype + (1 | id)"
    assert_frame_equal(
        fit(coded(LONG), formula=formula).simulate(seed=2), coded(fit(LONG, formula=formula).simulate(seed=2))
    )


def test_raw_answers_are_drawn_so_that_the_key_scores_them():
    def raw(data):
        return data.with_columns(pl.col(NAMES).replace_strict({0: 4, 1: 2}))

    m = fit(raw(BINARY), ITEMS.with_columns(key=pl.lit("2")), layout=Layout(omitted=(0,)))
    assert_frame_equal(m.simulate(seed=3), raw(fitted().simulate(BINARY, seed=3)))
