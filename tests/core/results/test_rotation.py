import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracle
from eirm_core import fit
from eirm_core.errors import InputError
from eirm_core.results.tables.rotation import rotate

# R 4.5: A <- round(unclass(factanal(covmat = Harman23.cor, factors = 3)$loadings), 2)
LOADINGS = np.array(
    [
        [0.89, 0.27, -0.13],
        [0.94, 0.2, 0.28],
        [0.87, 0.19, 0.09],
        [0.88, 0.23, -0.14],
        [0.24, 0.92, -0.11],
        [0.19, 0.78, -0.02],
        [0.14, 0.76, 0],
        [0.26, 0.65, 0.16],
    ]
)
# R's columns are sorted by their sum of squares, and signed by their sum of cubes.
EXPECTED = {
    # varimax(A, eps = 1e-16)$loadings
    "varimax": [
        [0.8876502, 0.2771304, -0.1310569],
        [0.9390767, 0.2061901, 0.2786049],
        [0.8687372, 0.1962737, 0.0887259],
        [0.8779303, 0.2370885, -0.1411646],
        [0.2328102, 0.9221356, -0.1075424],
        [0.1840655, 0.7814729, -0.0178877],
        [0.1342618, 0.7610316, 0.0021559],
        [0.2554392, 0.6514263, 0.1615382],
    ],
    # GPArotation::oblimin(A, eps = 1e-8, maxit = 1e5)$loadings
    "oblimin": [
        [0.910907, 0.0591844, -0.1587634],
        [0.9487898, -0.0043369, 0.2489904],
        [0.8916986, -0.0094429, 0.0600841],
        [0.9118831, 0.0172083, -0.1703744],
        [0.0184711, 0.9411698, -0.0763402],
        [-0.0055486, 0.8060929, 0.009791],
        [-0.0565094, 0.798275, 0.0312765],
        [0.091056, 0.6568768, 0.1816602],
    ],
}


@pytest.mark.parametrize("method", EXPECTED)
def test_equals_r(method):
    rotation = rotate(LOADINGS, method)
    assert_allclose(LOADINGS @ rotation, EXPECTED[method], atol=1e-6)
    assert_allclose(np.diag(np.linalg.inv(rotation.T @ rotation)), 1)


def test_oblimin_recovers_a_simple_structure_and_its_correlation():
    simple, correlations = np.kron(np.diag([2.0, 1.0]), np.ones((3, 1))), np.array([[1, 0.6], [0.6, 1]])
    unrotated = simple @ np.linalg.cholesky(correlations)
    rotation = rotate(unrotated, "oblimin")
    assert_allclose(unrotated @ rotation, simple, atol=1e-10)
    assert_allclose(np.linalg.inv(rotation.T @ rotation), correlations, atol=1e-10)


@pytest.mark.parametrize("method", EXPECTED)
@pytest.mark.parametrize("n_factors", [1, 2, 5, 12])
def test_the_result_does_not_depend_on_the_starting_orientation(method, n_factors):
    rng = np.random.default_rng(n_factors)
    loadings = np.tile(np.eye(n_factors), (5, 1)) + rng.normal(0, 0.2, (5 * n_factors, n_factors))
    loadings[0] = 0
    turned = -loadings @ np.linalg.qr(rng.normal(size=(n_factors, n_factors))).Q
    assert_allclose(turned @ rotate(turned, method), loadings @ rotate(loadings, method), atol=1e-10, rtol=0)


def test_refusals():
    with pytest.raises(InputError, match="varimax or oblimin"):
        rotate(LOADINGS, "promax")
    with pytest.raises(InputError, match="do not span 2"):
        rotate(np.ones((4, 2)), "oblimin")


def test_a_fit_rotates_its_standardised_loadings():
    """Two steep items would decide the axes among raw slopes. Here quartimin is found by a search over both angles."""
    random, angle = np.random.default_rng(0), np.r_[np.linspace(-0.45, 0.45, 7), 0, 0.9, 1.3]
    slopes = np.column_stack([np.cos(angle), np.sin(angle)]) * np.r_[[1.1] * 7, 3, 1, 2.5][:, None]
    wide = oracle.wide(oracle.binary(random, random.normal(size=(800, 2)) @ slopes.T))
    found = fit(wide, "q*", factors=2, nodes=5)
    raw = fit(wide, "q*", factors=2, nodes=5, rotation="none").items["a_F1", "a_F2"].to_numpy()

    def correlation(loadings):
        axes = np.linspace(0, np.pi, 720, endpoint=False)
        across = (np.outer(loadings[:, 0], np.sin(axes)) - np.outer(loadings[:, 1], np.cos(axes))) ** 2
        between = np.subtract.outer(axes, axes)
        return abs(np.cos(between.flat[np.argmin((across.T @ across + 1e-12) / (np.sin(between) ** 4 + 1e-200))]))

    expected = correlation(raw / np.sqrt(1.702**2 + (raw**2).sum(1, keepdims=True)))
    assert_allclose(abs(found.variances["estimate"][-1]), expected, atol=0.01)
    assert abs(correlation(raw) - expected) > 0.03
