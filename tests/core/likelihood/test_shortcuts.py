"""The fast ways through a pass give what the plain way gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core.engine import Threads
from eirm_core.likelihood.information import projection
from eirm_core.likelihood.levels import stacks
from eirm_core.likelihood.objective import Objective
from eirm_core.likelihood.persons.integral import Need
from eirm_core.model.loading import load_for
from eirm_core.model.model import build_model
from eirm_core.model.request.specification import Specification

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
    "weighted regression": {"model": "gpcm", "formula": "~ 0 + item + x + (1 | id)", "weight": "w"},
}


def model_of(name):
    spec = Specification(**CASES[name])
    dataset = load_for(spec, oracle.wide(SCORES, **COLUMNS), oracle.item_table(20), spec.layout("id"))
    return build_model(dataset, spec, None, Threads())


def informed(model):
    return Objective(model, Threads()).evaluate(model.start, Need.INFORMATION, "information")


def spy(monkeypatch, module, name):
    made, make = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: made.append(name) or make(*given))
    return made


def assert_same(point, plain, tolerance):
    assert point.value == pytest.approx(plain.value, abs=1e-8)
    assert_allclose(point.gradient, plain.gradient, atol=1e-7)
    for own, expected in ((point.information, plain.information), (point.meat, plain.meat)):
        if expected is not None:
            scale = np.sqrt(np.abs(np.outer(np.diag(expected), np.diag(expected))))
            assert_allclose(own / scale, expected / scale, atol=tolerance)


@pytest.mark.parametrize("n_nodes", [3, 100])
@pytest.mark.parametrize("name", list(CASES)[:4])
def test_tilted_stacks_equal_single_nodes(name, n_nodes, monkeypatch):
    model, tilted = model_of(name), spy(monkeypatch, stacks, "Tilted")
    monkeypatch.setattr(stacks, "LONGEST_STACK", 1)
    plain = informed(model)
    assert not tilted
    monkeypatch.setattr(stacks, "LONGEST_STACK", n_nodes * N)
    assert_same(informed(model), plain, 1e-3)
    assert tilted


@pytest.mark.parametrize("shape", ["Common", "Scattered"])
@pytest.mark.parametrize("name", ["three levels", "random slope", "weighted regression"])
def test_other_shapes_of_terms_equal_dense_ones(name, shape, monkeypatch):
    model, made, checksums = model_of(name), spy(monkeypatch, projection, shape), projection.Projection._checksums
    monkeypatch.setattr(projection.Projection, "_checksums", np.column_stack([np.arange(N), np.full(N, 20)]))
    plain = informed(model)
    assert not made
    if shape == "Common":
        monkeypatch.setattr(projection.Projection, "_checksums", checksums)
    monkeypatch.setattr(projection, "SPARSE_FROM", 0)
    assert_same(informed(model), plain, 1e-4)
    assert made
