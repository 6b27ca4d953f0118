import numpy as np
import pytest
from numpy.testing import assert_allclose

from eirm_core.assessment.dif.contrasts import Departures, _Inverse


@pytest.mark.parametrize("last", [3.0, -3.0])
def test_an_information_matrix_is_inverted_even_if_it_is_indefinite(last):
    matrix = np.diag([2.0, 1.0, 4.0, last]) + 0.3
    inverse = _Inverse(matrix)
    assert_allclose(inverse.times(matrix), np.eye(4), atol=1e-12)
    assert_allclose(inverse.corner(1), np.linalg.inv(matrix)[1:, 1:])


@pytest.mark.parametrize("n_anchors", [1, 2, 4, 6])
def test_the_short_form_of_the_covariance_is_that_of_the_linear_map(n_anchors):
    rng, known = np.random.default_rng(1), np.arange(12) != 11
    root, response = (rng.normal(size=(12, k)) * known[:, None] for k in (40, 2))
    bread = root @ root.T / 4000
    found = Departures(known, np.zeros(12), bread.copy(), bread, response).against(np.arange(6) < n_anchors)
    assert np.count_nonzero(found.bread.diagonal()) >= 9
    assert_allclose(found.bread, found.covariance, atol=1e-9)
