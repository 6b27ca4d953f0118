import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from eirm_core.likelihood.information import kernels as information
from eirm_core.likelihood.information import polynomials
from eirm_core.model.items.cells import Cells
from eirm_core.model.items.families import Adjacent
from eirm_core.model.items.links import Logit
from eirm_core.model.shards import kernels
from eirm_core.model.shards.packing import shard_arrays
from eirm_core.model.shards.shard import Shard


def random_shard(seed, n_persons, n_cells, share):
    """Also how often each person gave each outcome, in the shard's order. Some give several responses to a cell."""
    rng = np.random.default_rng(seed)
    n_categories = rng.choice([2, 2, 2, 3, 5], n_cells)
    cells = Cells.of([Adjacent(int(n), Logit()) for n in n_categories], np.arange(n_cells))
    repeats = (rng.random((n_persons, n_cells)) < share) * rng.choice(
        [1, 2, 3], (n_persons, n_cells), p=[0.98, 0.01, 0.01]
    )
    person, cell = np.divmod(np.repeat(np.arange(repeats.size), repeats.ravel()), n_cells)
    score = rng.integers(0, n_categories[cell])
    counts = np.zeros((n_persons, cells.n_outcomes))
    np.add.at(counts, (person, cells.first_outcome[cell] + score), 1)
    persons = dict.fromkeys(["weight", "unit_weight", "stratum", "cluster"], np.zeros(n_persons, np.int32))
    persons |= dict.fromkeys(["regressors", "levels", "level_designs"], np.zeros((n_persons, 0)))
    offsets = np.append(0, np.cumsum(repeats.sum(1)))
    shard = Shard(
        **shard_arrays(cells, offsets, cell.astype(np.int32), score.astype(np.int8), np.empty((0, 0)), persons)
    )
    return shard, counts[shard.row]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.sampled_from([1, 7, 300, 5000]), st.integers(1, 25), st.sampled_from([0.1, 0.9, 1.0]))
def test_packed_codes_stand_for_the_responses(seed, n_persons, n_cells, share):
    shard, counts = random_shard(seed, n_persons, n_cells, share)
    rng = np.random.default_rng(seed)
    table, rows = rng.normal(size=(counts.shape[1], 11)), rng.normal(size=(n_persons, 11))
    assert_allclose(shard.gather(table), counts @ table, atol=1e-12)
    assert_allclose(shard.scatter(rows, len(table)), counts.T @ rows, atol=1e-10)

    unpacked = np.zeros(counts.shape)
    np.add.at(unpacked, shard.unpacked(), 1)
    assert_array_equal(unpacked, counts)

    tallied = np.zeros((len(table), n_persons), np.float32)
    information.tally(shard.code_offsets, shard.codes, shard.member_offsets, shard.members, tallied)
    assert_array_equal(tallied.T, counts)


def test_many_persons_share_wide_packs():
    shard, counts = random_shard(0, 20_000, 24, 1.0)
    assert len(shard.codes) < counts.sum() / 2


@pytest.mark.parametrize("floor", [-32.0, -300.0])
def test_posterior_is_the_normalised_product_even_far_below_underflow(floor):
    rng = np.random.default_rng(0)
    nodes, n = np.linspace(-5, 5, 43), 70
    log_likelihood = -5000 - 40 * rng.uniform(0.3, 1, (n, 1)) * (nodes - np.sort(rng.normal(size=(n, 1)), 0)) ** 2
    centre, precision, weights = rng.normal(size=n), rng.uniform(0.2, 4, n), rng.uniform(0, 3, n)
    out, summary = np.empty((n, 43)), np.empty((3, n))
    kernels.posterior(log_likelihood, nodes, centre, precision, weights, floor, out, summary)

    log_joint = log_likelihood - precision[:, None] * (nodes - centre[:, None]) ** 2 / 2
    density = special.softmax(log_joint, axis=1)
    mean = density @ nodes
    assert_allclose(out, density * weights[:, None], rtol=1e-10, atol=3 * np.exp(floor))
    assert_allclose(summary, [special.logsumexp(log_joint, axis=1), mean, density @ nodes**2 - mean**2], atol=1e-10)


def test_orthonormal_matches_a_qr_decomposition():
    nodes = np.linspace(-4, 4, 30)
    density = special.softmax(-(np.abs(nodes - np.array([[-1.0], [0.3], [2.0]])) ** 1.5), axis=1)
    out, recurrence = np.empty((6, 30, 3), np.float32), np.empty((2, 6, 3))
    polynomials.orthonormal(np.pad(density, [(0, 0), (2, 1)]), 2, nodes, out, recurrence)
    for person, mass in enumerate(density):
        q, r = np.linalg.qr(np.sqrt(mass)[:, None] * np.vander(nodes, 6, increasing=True))
        assert_allclose(out[:, :, person].T, np.sqrt(mass)[:, None] * q * np.sign(np.diag(r)), atol=1e-6)
        assert_allclose(recurrence[:, :2, person][[0, 1], [0, 1]], [mass @ nodes, abs(r[1, 1])])


def test_select_keeps_the_scores_of_the_outcomes_given():
    rng = np.random.default_rng(0)
    projections, times = rng.random((9, 20), np.float32), rng.integers(0, 3, (4, 20)).astype(np.float32)
    row, column, out = rng.integers(0, 4, 9), rng.integers(0, 3, 9), np.zeros((3, 20), np.float32)
    information.select(projections, times, row, column, out)
    assert_allclose(out, np.eye(3)[column].T @ (projections * times[row]), rtol=1e-6)
