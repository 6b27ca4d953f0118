"""Every rule's gradient is the slope of its value, and its information the slope of its gradient."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core import to_long
from eirm_core.engine import Threads
from eirm_core.likelihood.objective import Objective
from eirm_core.likelihood.persons.integral import Need
from eirm_core.model.loading import load_for
from eirm_core.model.model import build_model
from eirm_core.model.request.specification import Mirid, Specification

rng = np.random.default_rng(5)
N = 120
THETA = rng.normal(size=N)
SCORES = np.column_stack(
    [
        oracle.draw(rng, oracle.probabilities("adjacent", THETA, 1.0, b))
        for b in [-0.5, 0.4, 0, (-0.5, 0.5), 0.2, (0, 0.3)]
    ]
)
SCORES[rng.random(SCORES.shape) < 0.1] = np.nan
WIDE = oracle.wide(
    SCORES,
    sex=np.arange(N) % 7 > 2,
    x=rng.normal(size=N),
    w=rng.uniform(0.5, 2, N),
    room=np.arange(N) // 2,
    school=np.arange(N) // 4,
)
ITEMS = oracle.item_table(
    6, half=list("aabbab"), third=list("uvwuvw"), part=["one"] * 3 + ["whole"] * 3, f=[0.0, 1, 0.5, 0, 1, 2]
)
LONG = to_long(WIDE, ITEMS, response="y").drop_nulls("y").with_columns(rt=pl.int_range(pl.len()).sin())
BINARY = WIDE.with_columns(pl.col("^q.*$").clip(0, 1))
MIXED = ITEMS.with_columns(model=pl.Series(["3pl", "rasch", "2pl", "grm", "2pl", "nominal"]))

MODELS = {
    "partial credit": {},
    "mixed families": {"items": MIXED},
    "probit": {"model": "grm", "link": "probit", "slope_prior": (1, 2)},
    "sequential": {"model": "sequential", "slopes": "~ f"},
    "groups and regression": {"model": "2pl", "group": "sex", "formula": "~ 0 + item + x + (1 | id)", "weight": "w"},
    "anchors": {"model": "2pl", "anchors": pl.DataFrame({"item": ["q01", "q02"], "a": [1.1, None], "b": [-0.4, 0.5]})},
    "three domains": {"model": "2pl", "formula": "~ 0 + item + trait(x:third) + (0 + third | id)"},
    "two domains by group": {"formula": "~ 0 + item + (0 + half | id)", "group": "sex"},
    "random school slope": {"formula": "~ f + x + (1 | id) + (1 + x | school)", "weight": "w"},
    "four levels": {"formula": "~ f + (1 | id) + (1 | school/room)"},
    "domains in schools": {"formula": "~ f + (0 + half | id) + (1 | school)"},
    "within items": {"items": MIXED, "formula": "~ 0 + item + x + (1 + f | id)"},
    "laplace": {"model": "2pl", "formula": "~ 0 + item + x + (1 + f | id)", "group": "sex", "nodes": 1},
    "three nodes": {"items": MIXED, "nodes": 3},
    "sampled": {"formula": "~ f + (1 | id) + (0 + half + f || id) + (1 | id:third)"},
    "testlets": {"items": MIXED, "formula": "~ 0 + item + x + (1 | id) + (0 + third || id)", "weight": "w"},
    "testlets in schools": {"formula": "~ f + (1 | id) + (1 | id:half) + (1 | school)"},
    "response times": {"data": LONG, "items": None, "formula": "y ~ 0 + item + rt:half + (1 + rt | id)"},
    "fixed nodes": {"model": "2pl", "nodes": 5, "adaptive": False},
    "mixture": {"items": MIXED, "formula": "~ 0 + item + x + class:f + (1 | id)", "group": "class", "classes": 3},
    "latent classes": {"formula": "~ class * f", "classes": 2, "weight": "w"},
    "mirid": {"data": BINARY, "mirid": Mirid("third", "part", "whole", random=("one",))},
    "bundles": {"data": BINARY.fill_null(0), "model": "2pl", "bundles": "half"},
    "decay": {
        "data": LONG,
        "items": None,
        "formula": "y ~ rt + x:f + I(f > 0.7):rt + (1 | id)",
        "decay": ("rt", "x:f"),
    },
    "laplace in schools": {"formula": "~ f + (1 | id) + (1 | school)", "nodes": 1},
}


@pytest.mark.parametrize("name", MODELS)
def test_gradient_and_information(name):
    settings = dict(MODELS[name])
    data, items, anchors = settings.pop("data", WIDE), settings.pop("items", ITEMS), settings.pop("anchors", None)
    spec, engine = Specification(**settings), Threads()
    model = build_model(load_for(spec, data, items, spec.layout("id")), spec, anchors, engine)
    objective = Objective(model, engine)
    objective.accuracy.fineness = objective.accuracy.level_fineness = 0 if name == "sampled" else 1
    random = np.random.default_rng(0)
    x = model.start + random.uniform(-0.1, 0.1, len(model.start))
    point = objective.resolved(objective.evaluate(x, Need.INFORMATION, "information"))

    # A random direction touches every entry, at the cost of two passes.
    for direction in random.normal(size=(2, len(x))):
        ends = [objective.evaluate(x + h * direction, Need.GRADIENT, "step", point.rules) for h in (1e-5, -1e-5)]
        assert (ends[0].value - ends[1].value) / 2e-5 == pytest.approx(point.gradient @ direction, abs=2e-3)
        tolerance = 0.03 if name == "sampled" else 1e-3
        expected = (ends[1].gradient - ends[0].gradient) / 2e-5
        assert_allclose(point.information @ direction, expected, atol=tolerance * np.abs(expected).max())
