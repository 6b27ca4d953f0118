"""One partition as the kernels want it: packed responses, and a few arrays with a row for each person."""

from dataclasses import dataclass

import numpy as np

from eirm_core.arrays import entries_of
from eirm_core.model.shards import kernels


@dataclass(frozen=True)
class Level:
    """Classes or schools. `of_person`: (n_persons,) from 0 within the shard; `design`: (n_persons, n_effects)."""

    of_person: np.ndarray
    design: np.ndarray


@dataclass(frozen=True)
class Shard:
    """
    code_offsets, codes     : each person's codes; a code stands for several responses
    member_offsets, members : each code's outcomes
    row                     : (n_persons,) in the partition; here they are sorted by `booklet`, stratum and score
    weight                  : (n_persons,) within the school, where there are school effects
    unit_weight             : (n_persons,) of the person's school, or else 1
    stratum, cluster        : (n_persons,)
    regressors              : (n_persons, n)
    covariates              : (n_responses, n) continuous person-by-item predictors; with any, codes are not packed
    levels, level_designs   : (n_persons, n_levels) and (n_persons, all effects), the widest level first
    """

    code_offsets: np.ndarray
    codes: np.ndarray
    member_offsets: np.ndarray
    members: np.ndarray
    row: np.ndarray
    booklet: np.ndarray
    weight: np.ndarray
    unit_weight: np.ndarray
    stratum: np.ndarray
    cluster: np.ndarray
    regressors: np.ndarray
    covariates: np.ndarray
    levels: np.ndarray
    level_designs: np.ndarray

    def __len__(self) -> int:
        return len(self.weight)

    def gather(self, by_outcome: np.ndarray) -> np.ndarray:
        """(n_outcomes, k) -> (n_persons, k): the sum over each person's responses."""
        table = kernels.aligned(len(self.member_offsets) - 1, by_outcome.shape[1])
        kernels.gather(np.ascontiguousarray(by_outcome), self.member_offsets, self.members, table)
        by_person = kernels.aligned(len(self), by_outcome.shape[1])
        kernels.gather(table, self.code_offsets, self.codes, by_person)
        return by_person

    def scatter(self, by_person: np.ndarray, n_outcomes: int) -> np.ndarray:
        """(n_persons, k) -> (n_outcomes, k): the sum over the persons who gave each outcome."""
        table = kernels.aligned(len(self.member_offsets) - 1, by_person.shape[1])
        kernels.scatter(np.ascontiguousarray(by_person), self.code_offsets, self.codes, table)
        by_outcome = np.empty((n_outcomes, by_person.shape[1]))
        kernels.scatter(table, self.member_offsets, self.members, by_outcome)
        return by_outcome

    def unpacked(self) -> tuple[np.ndarray, np.ndarray]:
        """The person and the outcome of each response, person by person."""
        offsets, entries = entries_of(self.member_offsets, self.codes)
        return np.repeat(np.arange(len(self)), np.diff(offsets[self.code_offsets])), self.members[entries]

    def in_partition_order(self, by_person: np.ndarray) -> np.ndarray:
        restored = np.empty_like(by_person)
        restored[self.row] = by_person
        return restored

    def nested(self, n_effects: tuple[int, ...]) -> list[Level]:
        designs = np.split(self.level_designs, np.cumsum(n_effects, dtype=int), axis=1)
        return [Level(of_person, design) for of_person, design in zip(self.levels.T, designs, strict=False)]
