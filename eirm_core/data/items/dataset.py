"""Scored responses as the engine sees them, whether they sit in memory or in Parquet files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, get_args

import numpy as np
import polars as pl

from eirm_core.data.files.problems import Problem
from eirm_core.errors import InputError

Treatment = Literal["wrong", "left_out"]

# The outcome of a response is its score, or one of these kinds of missing.
NOT_GIVEN, OMITTED, INVALID, NOT_REACHED = -1, -2, -3, -4
KINDS = {"not_given": NOT_GIVEN, "omitted": OMITTED, "invalid": INVALID, "not_reached": NOT_REACHED}


@dataclass(frozen=True)
class MissingRules:
    """What one stage does with each kind of missing response. An item that was not given is always left out."""

    omitted: Treatment = "wrong"
    invalid: Treatment = "wrong"
    not_reached: Treatment = "left_out"

    def __post_init__(self) -> None:
        for kind, treatment in vars(self).items():
            if treatment not in get_args(Treatment):
                raise InputError(f"`{kind}` responses count as 'wrong' or 'left_out', not as {treatment!r}.")

    def apply(self, outcome: np.ndarray) -> np.ndarray:
        """Scores, with `NOT_GIVEN` for whatever is left out."""
        score = np.maximum(outcome, NOT_GIVEN)
        for kind in ("omitted", "invalid", "not_reached"):
            if getattr(self, kind) == "wrong":
                score += outcome == KINDS[kind]
        return score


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


@dataclass(frozen=True)
class Given:
    """Every item put to a partition's persons, before any rule for missing responses; ordered like `Responses`.

    outcome : (n_given,) int8 score, `OMITTED`, `INVALID` or `NOT_REACHED`
    answer  : (n_given,) int8 position in the item's `Dataset.answers`; negative where there is none
    """

    offsets: np.ndarray
    item: np.ndarray
    outcome: np.ndarray
    answer: np.ndarray
    columns: pl.DataFrame

    def under(self, rules: MissingRules) -> Responses:
        score = rules.apply(self.outcome)
        left_out = np.flatnonzero(score < 0)
        if not len(left_out):
            return Responses(self.offsets, self.item, score, self.columns)
        kept = score >= 0
        columns = self.columns.filter(pl.Series(kept)) if self.columns.width else pl.DataFrame(height=int(kept.sum()))
        return Responses(self.offsets - np.searchsorted(left_out, self.offsets), self.item[kept], score[kept], columns)


class Partition(Protocol):
    """Whole persons, and whole clusters of them. Stored partitions pickle to a few bytes."""

    @property
    def key(self) -> str:
        """Differs whenever the content does."""

    def persons(self, columns: Sequence[str]) -> pl.DataFrame: ...

    def responses(self, rules: MissingRules, columns: Sequence[str] = ()) -> Responses: ...

    def given(self, columns: Sequence[str] = ()) -> Given: ...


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
    answers          : for each item with a key or a scoring map, the raw answers that `Given.answer` points into
    problems         : what reading found, and its record of what was set aside or overruled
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
    answers: dict[str, tuple[str, ...]] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        """Every person, in partition order."""
        return pl.concat([partition.persons(columns) for partition in self.partitions])
