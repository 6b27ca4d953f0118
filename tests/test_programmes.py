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
