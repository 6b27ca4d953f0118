"""Compiled loops over one partition's `Given` arrays."""

import numpy as np
from numba import njit

from eirm_core.data.rules import FIRST_CELL

# What is summed over the persons who gave one answer to one item. A person's rest is their share of the points on
# their other items, so that it means the same in long and short booklets. RESTED counts those who have other items.
COUNT, OUTCOME, RESTED, REST, REST_SQUARED = range(5)
N_SUMS = 5


@njit(nogil=True, cache=True)
def add_answers(
    offsets: np.ndarray,
    item: np.ndarray,
    outcome: np.ndarray,
    answer: np.ndarray,
    score: np.ndarray,
    max_score: np.ndarray,
    sums: np.ndarray,
    n_scored: np.ndarray,
    form: np.ndarray,
) -> None:
    """Adds to (n_items, n_cells, N_SUMS) `sums`, and notes each person's count of scores and a hash of their items."""
    for p in range(len(offsets) - 1):
        points, possible, count, digest = 0, 0, 0, 17
        for r in range(offsets[p], offsets[p + 1]):
            digest = (digest ^ item[r]) * 1099511628211 + 1
            if score[r] >= 0:
                points += score[r]
                possible += max_score[item[r]]
                count += 1
        n_scored[p], form[p] = count, digest
        for r in range(offsets[p], offsets[p + 1]):
            i, cell = item[r], (answer[r] if answer[r] >= 0 else outcome[r]) - FIRST_CELL
            sums[i, cell, COUNT] += 1
            sums[i, cell, OUTCOME] += outcome[r]
            others = possible - max_score[i] * (score[r] >= 0)
            if others > 0:
                rest = (points - max(score[r], 0)) / others
                sums[i, cell, RESTED] += 1
                sums[i, cell, REST] += rest
                sums[i, cell, REST_SQUARED] += rest * rest


@njit(nogil=True, cache=True)
def add_forms(offsets: np.ndarray, outcome: np.ndarray, row: np.ndarray, sums: np.ndarray) -> None:
    """To each person's row of `sums`, unless it is -1: the squared total, the squared scores, then each score."""
    for p in range(len(offsets) - 1):
        if row[p] >= 0:
            total, squares = 0, 0
            for r in range(offsets[p], offsets[p + 1]):
                score = max(outcome[r], 0)
                total += score
                squares += score * score
                sums[row[p], 2 + r - offsets[p]] += score
            sums[row[p], 0] += total * total
            sums[row[p], 1] += squares


@njit(nogil=True, cache=True)
def link(offsets: np.ndarray, item: np.ndarray, score: np.ndarray, usable: np.ndarray, parent: np.ndarray) -> None:
    """Union-find over the usable items that each person has scores on. Leaves each item's root in `parent`."""
    for p in range(len(offsets) - 1):
        joined = -1
        for r in range(offsets[p], offsets[p + 1]):
            root = item[r]
            if score[r] < 0 or not usable[root] or parent[root] == joined:
                continue
            while parent[root] != root:
                parent[root] = parent[parent[root]]
                root = parent[root]
            if joined < 0:
                joined = root
            parent[max(root, joined)] = min(root, joined)
            joined = min(root, joined)
    for i in range(len(parent)):
        parent[i] = parent[parent[i]]
