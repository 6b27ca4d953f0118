"""Which persons go together. It depends on the data alone, so every engine adds up the same sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

import numpy as np
import polars as pl

PERSONS = 16_000
RESPONSES = 1_000_000
SPLIT_FROM = 4_000


@dataclass(frozen=True)
class Partitioning:
    """
    order  : input rows, cluster by cluster in order of first appearance; None if they come that way
    ranges : each partition's start and stop in that order
    """

    order: np.ndarray | None
    ranges: list[tuple[int, int]]


def partition(persons: pl.DataFrame, cluster: Sequence[str], n_responses: int) -> Partitioning:
    n_persons = persons.height
    count = max(ceil(n_persons / PERSONS), ceil(n_responses / RESPONSES), 2 if n_persons >= SPLIT_FROM else 1)
    count += count % 2 if count > 1 else 0
    cuts, order = np.arange(count + 1) * n_persons // count, None
    if cluster:
        first = first_rows(persons, cluster)
        if (first[1:] < first[:-1]).any():
            order = pl.Series(first).arg_sort().to_numpy()
            first = first[order]
        edges = np.r_[0, np.flatnonzero(first[1:] != first[:-1]) + 1, n_persons]
        above = np.searchsorted(edges, cuts[1:-1]).clip(1)
        inner = np.where(edges[above] - cuts[1:-1] <= cuts[1:-1] - edges[above - 1], edges[above], edges[above - 1])
        cuts = np.r_[0, inner, n_persons]
    return Partitioning(order, list(pairwise(np.unique(cuts).tolist())))


def first_rows(frame: pl.DataFrame, key: Sequence[str]) -> np.ndarray:
    """For each row, the first row that has the same key."""
    keys = pl.DataFrame([frame[name].alias(f"key{index}") for index, name in enumerate(key)])
    # Equal keys mostly stand together, and only the first of each run need be hashed.
    changes = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in keys.columns)
    starts = keys.with_row_index().filter(changes | (pl.col("index") == 0))
    first = starts.select(pl.col("index").min().over(keys.columns)).to_series().to_numpy()
    return np.repeat(first, np.diff(np.r_[starts["index"].to_numpy(), keys.height]))
