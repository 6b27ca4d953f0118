"""Every kind of model gives on two executor processes what it gives on threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core import Mirid, fit
from spark_cluster import shared_session

rng = np.random.default_rng(0)
N = 4200  # enough for two partitions
SCHOOL, X = rng.integers(0, 60, N), rng.normal(size=N)
THETA = rng.normal(0, 0.5, 60)[SCHOOL] + 0.3 * X + rng.normal(size=N)
EASINESS = np.where(rng.random((N, 1)) < 0.3, [-2, 2, -2, 2, -2, 2, -2, 2], np.linspace(-1, 1, 8))
DATA = oracle.wide(oracle.binary(rng, THETA[:, None] + EASINESS), school=SCHOOL, x=X, w=rng.uniform(1, 2, N))
ITEMS = oracle.item_table(8, pair=np.arange(8) % 4, mode=list("aaaabbbb"), f=np.arange(8))

MODELS = {
    "three levels": {"model": "2pl", "formula": "~ 0 + item + x + (1 | id) + (1 | school)", "weight": "w"},
    "random items": {"formula": "~ f + (1 | id) + (1 | item)"},
    "adaptive": {"formula": "~ f + x:f + (1 | id)", "nodes": 3},
    "mirid": {"mirid": Mirid("pair", "mode", "b")},
    "bundles": {"bundles": "pair", "dependence": "~ 1"},
    "mixture": {"formula": "~ 0 + item:class + (1 | id)", "classes": 2, "starts": 1},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_spark_equals_threads(name):
    session = shared_session()
    from eirm_jobs.spark.engine import Spark

    local, distributed = fit(DATA, ITEMS, **MODELS[name]), fit(DATA, ITEMS, **MODELS[name], engine=Spark(session))
    assert local.converged
    assert len(local.solution.dataset.partitions) == 2
    assert distributed.deviance == pytest.approx(local.deviance, abs=1e-8)
    for column in ("estimate", "se"):
        assert_allclose(distributed.parameters[column], local.parameters[column], atol=1e-8)
