"""The students that tables are made from, in pieces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitions import pick
from eirm_core.errors import DesignError
from eirm_core.model.design.grouping import Units

ROWS = 16_000


class Piece(Protocol):
    """Some of the persons, in whole schools. It is sent to where the work is done."""

    def persons(self, columns: Sequence[str]) -> pl.DataFrame: ...


@dataclass(frozen=True)
class Sample:
    """
    columns   : those that the pieces can give
    school    : the columns that name a school
    responded : for each domain, a column that says who gave a response, where that is known
    """

    pieces: Sequence[Piece]
    columns: Sequence[str]
    weight: str | None
    school: tuple[str, ...]
    responded: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_frame(cls, persons: pl.DataFrame, weight: str | None, school: tuple[str, ...]) -> "Sample":
        """Missing columns are left for the tables to name."""
        unit = unit_numbers(persons, [name for name in school if name in persons])
        order = np.argsort(unit, kind="stable")
        starts = np.unique(np.searchsorted(unit[order], unit[order][::ROWS]))
        pieces = [_Rows(persons, rows) for rows in np.split(order, starts[1:])]
        return cls(pieces, persons.columns, weight, school)

    def read(self, columns: Sequence[str]) -> pl.DataFrame:
        names = list(dict.fromkeys(columns))
        frame = pl.concat([piece.persons(names or self.columns[:1]) for piece in self.pieces])
        return pick(frame, names)

    def weights_of(self, persons: pl.DataFrame) -> np.ndarray:
        if not self.weight:
            return np.ones(persons.height)
        weight = persons[self.weight].cast(pl.Float64, strict=False).to_numpy()
        if not (np.isfinite(weight) & (weight >= 0)).all():
            raise DesignError(
                f"The weight '{self.weight}' must be a number of 0 or more for every student. Mend the column."
            )
        return weight


def unit_numbers(persons: pl.DataFrame, school: Sequence[str]) -> np.ndarray:
    """Each person's unit of sampling, from 0: the school, or else the person."""
    return Units.with_missing(persons, school).index(persons) if school else np.arange(persons.height)


@dataclass(frozen=True)
class _Rows:
    frame: pl.DataFrame
    rows: np.ndarray

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        return pick(self.frame, columns)[self.rows]
