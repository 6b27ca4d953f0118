"""Compiled loops over one partition's `Given` arrays."""

import numpy as np
from numba import njit

from eirm_core.data.items.rules import FIRST_CELL

# What is summed over the persons who gave one answer to one item. A person's rest is their share of the points on
# their other items, so that it means the same in long and short booklets. RESTED counts those who have other items.
COUNT, OUTCOME, RESTED, REST, REST_SQUARED = range(5)
N_SUMS = 5


@njit(nogil=True, cache=True, error_model="numpy")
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
        responses = range(np.uint64(offsets[p]), np.uint64(offsets[p + 1]))  # unsigned indices skip a test for wrapping
        points, possible, count, digest = 0, 0, 0, 17
        for r in responses:
            digest = (digest ^ item[r]) * 1099511628211 + 1
            points += max(score[r], 0)
            possible += max_score[np.uint32(item[r])] * (score[r] >= 0)
            count += score[r] >= 0
        n_scored[p], form[p] = count, digest
        for r in responses:
            i, cell = np.uint32(item[r]), np.uint32((answer[r] if answer[r] >= 0 else outcome[r]) - FIRST_CELL)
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
            outcomes, by_item = outcome[offsets[p] : offsets[p + 1]], sums[row[p], 2:]
            for k in range(np.uint64(len(outcomes))):
                score = max(outcomes[k], 0)
                total += score
                squares += score * score
                by_item[k] += score
            sums[row[p], 0] += total * total
            sums[row[p], 1] += squares


@njit(nogil=True, cache=True)
def link(offsets: np.ndarray, item: np.ndarray, score: np.ndarray, usable: np.ndarray, parent: np.ndarray) -> None:
    """Union-find over the usable items that each person has scores on. Leaves each item's root in `parent`."""
    for p in range(len(offsets) - 1):
        if p % 256 == 1 and not parent.any():  # all are linked already
            break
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
