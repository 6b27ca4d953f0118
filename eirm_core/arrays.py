"""Sums by group and ragged lists, on plain arrays."""

import numpy as np
from scipy import sparse


def summing(group: np.ndarray, n_groups: int | None = None, weights: np.ndarray | None = None) -> sparse.csc_array:
    """The matrix that adds up rows by group."""
    shape = (group.max(initial=-1) + 1 if n_groups is None else n_groups, len(group))
    return sparse.csc_array(
        (np.ones(len(group)) if weights is None else weights, group, np.arange(len(group) + 1)), shape=shape
    )


def entries_of(offsets: np.ndarray, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For some of the lists that `offsets` delimit: their own offsets, and where each of their entries stood."""
    sizes = np.diff(offsets)[lists]
    own = np.append(0, np.cumsum(sizes))
    return own, np.arange(own[-1]) + np.repeat(offsets[lists] - own[:-1], sizes)


def indicators(index: np.ndarray, n_columns: int | None = None) -> sparse.csr_array:
    """A row for each entry, with a 1 in its column; a negative entry gives an empty row."""
    rows = np.flatnonzero(index >= 0)
    shape = (len(index), index.max(initial=-1) + 1 if n_columns is None else n_columns)
    return sparse.csr_array((np.ones(len(rows)), (rows, index[rows])), shape)
