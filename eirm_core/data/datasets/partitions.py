"""Partitions held in memory: wide ones as slices of the input, long ones as arrays."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from eirm_core.data.files.columns import as_text
from eirm_core.data.items.dataset import NOT_GIVEN, Given, MissingRules, Responses
from eirm_core.data.items.rules import ALL_CELLS

NO_ANSWER = np.int8(-2)  # any negative cell but `NOT_GIVEN`, which the kernel skips


@dataclass(frozen=True, kw_only=True)
class _InMemory:
    """`text` names the id and cluster columns, which may be integers until they are asked for."""

    roster: pl.DataFrame
    text: tuple[str, ...]
    key: str = field(default_factory=lambda: os.urandom(16).hex())

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        chosen = pick(self.roster, columns)
        keys = [as_text(column) for column in chosen if column.name in self.text and column.dtype.is_integer()]
        return chosen.with_columns(keys) if keys else chosen


@dataclass(frozen=True, kw_only=True)
class WidePartition(_InMemory):
    """
    cells    : a column of cells for each item, where null is not given; or (n_persons, n_items) int8
    rows     : this partition's rows of `cells`, if it does not hold them alone
    outcomes : see `rules.outcome_table`
    answered : (n_items,) whether an item's cells point into raw answers
    """

    cells: pl.DataFrame | np.ndarray
    outcomes: np.ndarray
    answered: np.ndarray
    rows: np.ndarray | None = None

    def responses(self, rules: MissingRules, columns: Sequence[str] = ()) -> Responses:
        offsets, item, score = _compress(self._matrix(), rules.apply(self.outcomes))
        return Responses(offsets, item, score, pick(pl.DataFrame(height=len(item)), columns))

    def given(self, columns: Sequence[str] = ()) -> Given:
        matrix = self._matrix()
        offsets, item, outcome = _compress(matrix, self.outcomes)
        if self.answered.any():
            answer = _compress(matrix, np.where(self.answered[:, None] | (ALL_CELLS < 0), ALL_CELLS, NO_ANSWER))[2]
        else:
            answer = np.full(len(item), NO_ANSWER)
        return Given(offsets, item, outcome, answer, pick(pl.DataFrame(height=len(item)), columns))

    def _matrix(self) -> np.ndarray:
        if isinstance(self.cells, np.ndarray):
            return self.cells
        return cell_matrix(self.cells if self.rows is None else self.cells[self.rows])


@dataclass(frozen=True, kw_only=True)
class LongPartition(_InMemory):
    everything: Given

    def responses(self, rules: MissingRules, columns: Sequence[str] = ()) -> Responses:
        return self.given(columns).under(rules)

    def given(self, columns: Sequence[str] = ()) -> Given:
        return replace(self.everything, columns=pick(self.everything.columns, columns))


def pick(frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Unlike `select`, it reads no name as a pattern, and keeps the height when there are no columns."""
    return pl.DataFrame([frame.get_column(name) for name in dict.fromkeys(columns)] or None, height=frame.height)


def cell_matrix(cells: pl.DataFrame) -> np.ndarray:
    """(n_persons, n_items) int8, item by item in memory."""
    end_to_end = pl.concat(cells.get_columns(), rechunk=True).fill_null(NOT_GIVEN)
    return end_to_end.to_numpy().reshape(cells.width, cells.height).T


def _compress(matrix: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from eirm_core.data.datasets.kernels import compress

    # One spare place takes the kernel's writes after the last response that it keeps.
    room = np.count_nonzero(matrix != NOT_GIVEN) + 1
    offsets, item, value = np.zeros(len(matrix) + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.int8)
    compress(matrix, table, offsets, item, value)
    return offsets, item[: offsets[-1]], value[: offsets[-1]]
