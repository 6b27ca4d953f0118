"""Scored responses as the engine sees them, whether they sit in memory or in Parquet files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import polars as pl

Treatment = Literal["wrong", "left_out"]


@dataclass(frozen=True)
class MissingRules:
    """What one stage does with each kind of missing response. An item that was not given is always left out."""

    omitted: Treatment = "wrong"
    invalid: Treatment = "wrong"
    not_reached: Treatment = "left_out"


@dataclass(frozen=True)
class Responses:
    """One partition's responses, person by person and, within a person, in item order.

    offsets : (n_persons + 1,) int64; person p owns responses offsets[p]:offsets[p + 1], perhaps none
    item    : (n_responses,) int32 row of `Dataset.items`
    score   : (n_responses,) int8 from 0 to the item's `max_score`
    columns : (n_responses, k) the requested columns that vary within a person
    """

    offsets: np.ndarray
    item: np.ndarray
    score: np.ndarray
    columns: pl.DataFrame


class Partition(Protocol):
    """Whole persons, and whole clusters of them. Stored partitions pickle to a few bytes."""

    @property
    def key(self) -> str:
        """Differs whenever the content does."""

    def persons(self, columns: Sequence[str]) -> pl.DataFrame: ...

    def responses(self, rules: MissingRules, columns: Sequence[str] = ()) -> Responses: ...


@dataclass(frozen=True)
class Dataset:
    """
    id               : the column that names a person; its values are text
    items            : a row for each item to calibrate: `item`, `max_score`, and the item table's other columns
    unscaled         : `item` and `reason` for the rows of the item table that are only listed
    person_columns   : columns that are constant within a person, `id` among them
    response_columns : columns of long data that vary within a person and within an item
    cluster          : the columns whose joint values are never split between partitions
    input_hash       : of the input files, where there were any
    """

    id: str
    items: pl.DataFrame
    unscaled: pl.DataFrame
    person_columns: tuple[str, ...]
    response_columns: tuple[str, ...]
    cluster: tuple[str, ...]
    n_persons: int
    partitions: tuple[Partition, ...]
    input_hash: str | None = None

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        """Every person, in partition order."""
        return pl.concat([partition.persons(columns) for partition in self.partitions])
