"""Cells: the distinct situations in which a response is given, such as an item, or an item with a rater."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eirm_core.model.items.families import Family


@dataclass(frozen=True)
class Kind:
    """The cells that share a family, so that one array operation serves them all.

    cells      : (n,)
    predictors : (n_predictors, n) rows of `Values.coefficients`
    outcomes   : (n_categories, n)
    """

    family: Family
    cells: np.ndarray
    predictors: np.ndarray
    outcomes: np.ndarray


@dataclass(frozen=True)
class Cells:
    """An outcome is a cell with a score; a predictor is one logit of a cell. Both are numbered cell by cell."""

    kinds: tuple[Kind, ...]
    first_outcome: np.ndarray
    first_predictor: np.ndarray

    @classmethod
    def of(cls, families: Sequence[Family], item: np.ndarray) -> "Cells":
        """families: one for each item; item: (n_cells,)."""
        distinct = list(dict.fromkeys(families))
        kind = np.array([distinct.index(family) for family in families])[item]
        first_outcome = _starts(np.array([family.n_categories for family in distinct])[kind])
        first_predictor = _starts(np.array([family.n_predictors for family in distinct])[kind])
        kinds = tuple(
            Kind(
                family,
                cells,
                first_predictor[cells] + np.arange(family.n_predictors)[:, None],
                first_outcome[cells] + np.arange(family.n_categories)[:, None],
            )
            for number, family in enumerate(distinct)
            if len(cells := np.flatnonzero(kind == number))
        )
        return cls(kinds, first_outcome, first_predictor)

    def __len__(self) -> int:
        return len(self.first_outcome) - 1

    @property
    def n_outcomes(self) -> int:
        return int(self.first_outcome[-1])

    @property
    def n_predictors(self) -> int:
        return int(self.first_predictor[-1])

    @property
    def of_outcome(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.first_outcome))

    @property
    def of_predictor(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.first_predictor))

    @property
    def step(self) -> np.ndarray:
        """(n_predictors,) from 1; 0 marks the logit of a guessing probability."""
        step = np.zeros(self.n_predictors, dtype=np.int64)
        for kind in self.kinds:
            step[kind.predictors[: kind.family.n_steps]] = np.arange(1, kind.family.n_categories)[:, None]
        return step

    def totals(self, by_outcome: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_outcome, self.first_outcome[:-1])


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])
