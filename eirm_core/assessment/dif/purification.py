"""Choosing the anchors: drop the flagged items and test again, until nothing changes."""

from collections.abc import Callable
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np

Found = TypeVar("Found")
Ending = Literal["settled", "cycle", "cap"]


class Purified(NamedTuple, Generic[Found]):
    """`found` is what the test gave with these `anchors` (n_focal, n_items)."""

    anchors: np.ndarray
    found: Found
    rounds: int
    ending: Ending


def purify(
    test: Callable[[np.ndarray], tuple[np.ndarray, Found]], anchors: np.ndarray, max_rounds: int
) -> Purified[Found]:
    """`test` turns anchors into the next ones. Sets that recur in a cycle give way to the items that they all keep."""
    seen: list[np.ndarray] = []
    while True:
        proposed, found = test(anchors)
        if np.array_equal(proposed, anchors):
            return Purified(anchors, found, len(seen), "settled")
        if len(seen) >= max_rounds:
            return Purified(anchors, found, len(seen), "cap")
        seen.append(anchors)
        for start, earlier in enumerate(seen):
            if np.array_equal(proposed, earlier):
                common = np.logical_and.reduce(seen[start:])
                anchors = np.where(common.any(1, keepdims=True), common, anchors)
                return Purified(anchors, test(anchors)[1], len(seen), "cycle")
        anchors = proposed


def unflagged(flagged: np.ndarray, size: np.ndarray, at_least: int) -> np.ndarray:
    """The next anchors. A group that has too few tested items left keeps the flagged ones of the smallest `size`."""
    order = np.lexsort((np.abs(size), flagged, np.isnan(size)), axis=1)
    return ~flagged | (np.argsort(order, axis=1) < at_least)
