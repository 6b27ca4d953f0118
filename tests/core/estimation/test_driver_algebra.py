"""The driver's shortcuts against the plain dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import oracle
from eirm_core import InputError, fit
from eirm_core.estimation.marginal.shared_effects import EffectPosterior, Shared
from eirm_core.likelihood.curvature import Curvature
from eirm_core.linear_algebra import sparse_cholesky


@pytest.mark.parametrize("n", [20, 400])
def test_the_expanded_curvature_solves_like_its_dense_schur_complement(n):
    rng = np.random.default_rng(0)
    root = sparse.eye_array(n + 3) + sparse.diags_array(rng.uniform(-0.5, 0.5, n + 2), offsets=1)
    complete, jacobian = sparse.csr_array(root @ root.T), sparse.eye_array(n + 3, n, format="csr")
    moves, costs, vector = rng.normal(size=(n + 3, 2)), np.array([0.0, 3.0]), rng.normal(size=n)
    full = complete.toarray()
    mixed = full[:n] @ moves
    plain = full[:n, :n] - mixed @ np.linalg.inv(moves.T @ full @ moves + np.diag(costs)) @ mixed.T
    curvature = Curvature.expanded(complete, jacobian, moves, costs)
    assert (sparse_cholesky(curvature.own) is not None) == (n == 400)
    assert_allclose(curvature.diagonal, np.diag(plain))
    assert_allclose(curvature.solver()(vector), np.linalg.solve(plain, vector), atol=1e-6)


def test_the_gradient_in_the_covariance_of_shared_effects():
    rng = np.random.default_rng(1)
    data = oracle.wide(oracle.binary(rng, rng.normal(size=(200, 1)) + rng.normal(size=6)), male=np.arange(200) % 2)
    formula = "~ 1 + (1 | id) + (1 + male | item) + (1 | kind)"
    shared = Shared(fit(data, oracle.item_table(6, kind=list("aabbcc")), formula=formula).solution.model)
    root, (left, right), spread = rng.normal(size=(15, 15)), rng.normal(size=(2, 15)), rng.uniform(0.5, 1, 4)
    curvature = root @ root.T

    def plain(spread):
        prior = (shared.factor(spread) @ shared.factor(spread).T).toarray()
        log_determinant = np.linalg.slogdet(np.eye(15) + prior @ curvature)[1]
        return left @ np.linalg.inv(np.linalg.inv(prior) + curvature) @ right - log_determinant / 2

    found = EffectPosterior(shared, curvature, spread).gradient(left, right)
    assert_allclose(found, oracle.gradient(plain, spread), atol=1e-6)


def test_a_collinear_term_is_named_among_hundreds():
    rng = np.random.default_rng(2)
    data = oracle.wide(oracle.binary(rng, rng.normal(size=(100, 1)) + np.zeros(300)))
    items = oracle.item_table(300, late=np.arange(300) // 298)
    with pytest.raises(InputError, match=r"late cannot be told apart from item\[q299\], item\[q300\]"):
        fit(data, items, formula="~ 0 + item + late + (1 | id)")
