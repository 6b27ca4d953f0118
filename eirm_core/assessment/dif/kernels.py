"""The loops of the observed-score methods. A row of the tables is one item in one booklet at one matching score.

score : negative for a response that is left out of its item's table; it adds 0 to the matching score
group : 0 for the reference, which is compared with each focal group; negative for none
"""

from typing import Any

import numpy as np
from numba import njit

from eirm_core.compiled import kernel

Persons = tuple[Any, ...]
"""offsets, item, score, group, booklet, weight, and first_row (n_booklets, n_items)."""


@kernel
def count(offsets: np.ndarray, item: np.ndarray, score: np.ndarray, group: np.ndarray, out: np.ndarray) -> None:
    """out[group, item, score] += 1."""
    for person in range(len(group)):
        if group[person] >= 0:
            for response in range(offsets[person], offsets[person + 1]):
                if score[response] >= 0:
                    out[group[person], item[response], score[response]] += 1


@njit(inline="always")
def _compared(group: int, n_focal: int) -> tuple[int, int]:
    return (0, n_focal) if group == 0 else (group - 1, group)


@njit(inline="always")
def _matching_score(item: np.ndarray, score: np.ndarray, anchors: np.ndarray) -> int:
    total = 0
    for response in range(len(item)):
        total += max(score[response], 0) * anchors[np.uint32(item[response])]
    return total


@njit(inline="always")
def _row(first_row: int, total: int, score: int, is_anchor: bool) -> np.uint64:
    """An item is part of its own matching score."""
    return np.uint64(first_row + total + score * (not is_anchor))


@kernel
def tabulate(persons: Persons, anchors: np.ndarray, out: np.ndarray) -> None:
    """out[focal, row, side, score] += weight, and the last column counts persons. Side 0 is the reference."""
    offsets, item, score, group, booklet, weight, first_row = persons
    last = out.shape[3] - 1
    for person in range(len(group)):
        if booklet[person] < 0:
            continue
        items, scores = item[offsets[person] : offsets[person + 1]], score[offsets[person] : offsets[person + 1]]
        side, rows = min(group[person], 1), first_row[booklet[person]]
        for focal in range(*_compared(group[person], len(anchors))):
            total = _matching_score(items, scores, anchors[focal])
            for response in range(len(items)):
                i, x = np.uint32(items[response]), scores[response]
                if x >= 0 and rows[i] >= 0:
                    row = _row(rows[i], total, x, anchors[focal, i])
                    out[focal, row, side, np.uint8(x)] += weight[person]
                    out[focal, row, side, last] += 1


@kernel
def cluster_variance(
    persons: Persons,
    anchors: np.ndarray,
    influence: np.ndarray,
    by_cluster: np.ndarray,
    cluster: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[focal, item] += the square of each cluster's weighted total of influence[focal, row, side, score]."""
    offsets, item, score, group, booklet, weight, first_row = persons
    totals, current, low, high = np.zeros(out.shape), -1, 0, 0
    for person in by_cluster:
        if booklet[person] < 0:
            continue
        start, stop = _compared(group[person], len(anchors))
        if cluster[person] != current:
            for focal in range(low, high):
                for k in range(out.shape[1]):
                    out[focal, k] += totals[focal, k] ** 2
                    totals[focal, k] = 0
            current, low, high = cluster[person], start, stop
        low, high = min(low, start), max(high, stop)
        items, scores = item[offsets[person] : offsets[person + 1]], score[offsets[person] : offsets[person + 1]]
        side, rows = min(group[person], 1), first_row[booklet[person]]
        for focal in range(start, stop):
            total = _matching_score(items, scores, anchors[focal])
            for response in range(len(items)):
                i, x = np.uint32(items[response]), scores[response]
                if x >= 0 and rows[i] >= 0:
                    row = _row(rows[i], total, x, anchors[focal, i])
                    totals[focal, i] += weight[person] * influence[focal, row, side, np.uint8(x)]
    out += totals**2
