"""Whole programmes with a known truth, under every linking and replication method. EIRM_PROGRAMMES sets how many."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import polars as pl
import pytest

from known_truth import errors_of

pytestmark = pytest.mark.slow
N_PROGRAMMES = int(os.environ.get("EIRM_PROGRAMMES", 60))


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"):
            patch.setenv(name, "1")
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            found = pl.concat(pool.map(partial(errors_of, tmp_path_factory.mktemp("programmes")), range(N_PROGRAMMES)))
    return found.with_columns(is_census=pl.col("design") == "census")


def by_kind(errors, *keys):
    """Each breakdown has the same say, or else the many regions would drown the total and the sexes."""
    by_breakdown = errors.group_by(*keys, "by").agg(pl.col("covered", "z").mean())
    return by_breakdown.group_by(keys).agg(pl.col("covered", "z").mean()).sort(keys)


def assert_covering(table):
    """The bounds are those for 200 programmes, and widen with the simulation's own error for fewer."""
    print(*table.rows(), sep="\n")
    margin = 0.03 * max(200 / N_PROGRAMMES, 1) ** 0.5
    assert table.filter((pl.col("covered") - 0.95).abs() > margin).is_empty()


def test_intervals_cover_for_each_kind_of_figure_in_a_sample_and_in_a_census(errors):
    assert errors["kind"].n_unique() == 10
    assert_covering(by_kind(errors, "is_census", "kind"))


def test_intervals_cover_under_each_replication_method(errors):
    assert_covering(by_kind(errors, "design"))


def test_trends_cover_under_each_linking_method(errors):
    assert_covering(by_kind(errors.filter(pl.col("kind").str.starts_with("trend")), "link"))


def test_no_kind_of_figure_is_biased(errors):
    """A census has the smallest errors, so a bias shows most there. Opposite biases of the sexes must not cancel."""
    census = errors.filter("is_census", pl.col("by") != "region")
    biases = census.group_by("kind", "group", "statistic").agg(pl.col("z").mean())
    print(*biases.sort(pl.col("z").abs()).tail(3).rows(), sep="\n")
    assert biases["z"].abs().max() < 0.15 + 3 / N_PROGRAMMES**0.5
