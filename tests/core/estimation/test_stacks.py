"""A stack of nodes from one tilted posterior gives what the persons' rule gives node by node."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core.api import load_for
from eirm_core.engine import Threads
from eirm_core.estimation import stacks
from eirm_core.estimation.integral import Need
from eirm_core.estimation.objective import Objective
from eirm_core.model.model import build_model
from eirm_core.model.specification import Specification

N = 300
rng = np.random.default_rng(8)
THETA = rng.normal(size=N) + rng.normal(size=N // 10).repeat(10)
SCORES = np.column_stack(
    [oracle.draw(rng, oracle.probabilities("adjacent", THETA, 1.2, b)) for b in [-1, 0, (-0.5, 0.5), 1, 0.3] * 4]
)
COLUMNS = {"x": rng.normal(size=N), "w": rng.uniform(0.2, 3, N), "region": np.arange(N) < 120}
COLUMNS |= {"school": np.arange(N) // 10, "room": np.arange(N) // 5, "home": np.arange(N) * 9 // 10}
THREE_LEVELS = "~ 0 + item + (1 | id) + (1 | school/room)"
CASES = {
    "three levels": {"model": "gpcm", "formula": THREE_LEVELS},
    "weights and groups": {"model": "grm", "formula": THREE_LEVELS, "group": "region", "weight": "w"},
    "random slope": {"formula": "~ 0 + item + x + (1 | id) + (1 + x | school)", "cluster": ("school",)},
    "wide tilts": {"formula": "~ 0 + item + (1 | id) + (1 | home)", "start": {"var(id)": 0.4, "var(home)": 2.0}},
}


@pytest.mark.parametrize("n_nodes", [3, 100])
@pytest.mark.parametrize("name", CASES)
def test_stacks_equal_single_nodes(name, n_nodes, monkeypatch):
    spec, engine = Specification(**CASES[name]), Threads()
    dataset = load_for(spec, oracle.wide(SCORES, **COLUMNS), oracle.item_table(20), spec.layout("id"))
    model, tilted, points = build_model(dataset, spec, None, engine), [], []
    monkeypatch.setattr(stacks, "Tilted", lambda *given, make=stacks.Tilted: tilted.append(1) or make(*given))
    for size in (1, n_nodes):
        monkeypatch.setattr(stacks, "LONGEST_STACK", size * N)
        points.append(Objective(model, engine).evaluate(model.start, Need.INFORMATION, "information"))
        assert bool(tilted) == (size > 1)
    single, stacked = points
    assert stacked.value == pytest.approx(single.value, abs=1e-8)
    assert_allclose(stacked.gradient, single.gradient, atol=1e-7)
    for own, expected in ((stacked.information, single.information), (stacked.meat, single.meat)):
        if expected is not None:
            scale = np.sqrt(np.abs(np.diag(expected)))
            assert_allclose(own / np.outer(scale, scale), expected / np.outer(scale, scale), atol=1e-3)
