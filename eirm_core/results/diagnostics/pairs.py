"""Sums over the persons who took both items of a pair."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from eirm_core.errors import DesignError
from eirm_core.results.diagnostics.kernels import has_repeats

DENSE = 0.1  # the share of items given, from which BLAS is quicker than a sparse product
CHUNK = 2_000_000  # entries of a dense matrix


def pair_sums(offsets: np.ndarray, item: np.ndarray, n_items: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The function takes two numbers for each response, and sums the one item's first times the other's second."""
    require_one_response_each(offsets, item, n_items, "Statistics of pairs of items need")
    shape, step = (len(offsets) - 1, n_items), CHUNK // n_items

    def sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        one, other = (sparse.csr_array((own, item, offsets), shape) for own in (first, second))
        if len(item) < DENSE * shape[0] * n_items:
            return (one.T @ other).toarray()
        total = np.zeros((n_items, n_items))
        for start in range(0, shape[0], step):
            total += one[start : start + step].toarray().T @ other[start : start + step].toarray()
        return total

    return sums


def require_one_response_each(offsets: np.ndarray, item: np.ndarray, n_items: int, who_needs: str) -> None:
    if has_repeats(offsets, item, n_items):
        raise DesignError(f"{who_needs} at most one response of a person to each item, and these data have repeats.")
