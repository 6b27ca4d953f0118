import math
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from eirm_core.engine import Subtotal, Threads, grand_total, paired


@pytest.mark.parametrize("n", [1, 2, 7, 64, 625])
def test_a_total_is_the_same_however_the_work_is_shared_out(n):
    rng = np.random.default_rng(n)
    leaves = [Subtotal(position, 1, value) for position, value in enumerate(rng.lognormal(0, 5, n))]
    assert grand_total(leaves) == pytest.approx(math.fsum(leaf.value for leaf in leaves), rel=1e-14)
    for n_cuts in range(1, 20):
        shares = [paired(leaves[a:b]) for a, b in pairwise([0, *sorted(rng.integers(0, n + 1, n_cuts)), n])]
        assert grand_total(subtotal for share in shares for subtotal in share) == grand_total(leaves)
        assert max(map(len, shares)) <= 2 * n.bit_length()


def test_threads_keep_the_arrays_in_use_and_only_so_many_others(monkeypatch):
    monkeypatch.setattr("eirm_core.engine.IDLE_BYTES", 100)
    engine, built = Threads(1), []
    for keys in ("abc", "abc", "d", "c", "a"):
        sources = [SimpleNamespace(key=key, build=lambda k=key: built.append(k) or {"x": np.ones(10)}) for key in keys]
        assert engine.total(lambda arrays: arrays["x"].sum(), sources) == 10 * len(keys)
    assert "".join(built) == "abcda"
