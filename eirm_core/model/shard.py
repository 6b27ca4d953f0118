"""One partition as the kernels want it: packed responses, and a few arrays with a row for each person."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from eirm_core.engine import Arrays
from eirm_core.kernels import grid
from eirm_core.model.cells import Cells

MAX_PATTERNS = 1 << 16  # in one pack, counting absent responses
LOOKUPS_PER_ROW = 16  # below this, building a table row costs more than it saves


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
    order                   : the persons, those with the same stratum and booklet together
    weight                  : (n_persons,) within the school, where there are school effects
    unit_weight             : (n_persons,) of the person's school, or else 1
    stratum, cluster        : (n_persons,)
    regressors              : (n_persons, n)
    covariates              : (n_responses, n) continuous person-by-item predictors; with any, codes are not packed
    levels, level_designs   : (n_levels, n_persons) and (n_persons, all effects), the widest level first
    """

    code_offsets: np.ndarray
    codes: np.ndarray
    member_offsets: np.ndarray
    members: np.ndarray
    order: np.ndarray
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
        table = np.empty((len(self._all_codes), by_outcome.shape[1]))
        grid.gather(np.ascontiguousarray(by_outcome), self.member_offsets, self.members, self._all_codes, table)
        by_person = np.empty((len(self), by_outcome.shape[1]))
        grid.gather(table, self.code_offsets, self.codes, self.order, by_person)
        return by_person

    def scatter(self, by_person: np.ndarray, n_outcomes: int) -> np.ndarray:
        """(n_persons, k) -> (n_outcomes, k): the sum over the persons who gave each outcome."""
        table = np.zeros((len(self._all_codes), by_person.shape[1]))
        grid.scatter(np.ascontiguousarray(by_person), self.code_offsets, self.codes, self.order, table)
        by_outcome = np.zeros((n_outcomes, by_person.shape[1]))
        grid.scatter(table, self.member_offsets, self.members, self._all_codes, by_outcome)
        return by_outcome

    def unpacked(self) -> tuple[np.ndarray, np.ndarray]:
        """The person and the outcome of each response, person by person."""
        sizes = np.diff(self.member_offsets)[self.codes]
        owner = np.repeat(np.arange(len(self)), np.diff(self.code_offsets))
        shift = self.member_offsets[self.codes] - (np.cumsum(sizes) - sizes)
        return np.repeat(owner, sizes), self.members[np.arange(sizes.sum()) + np.repeat(shift, sizes)]

    def nested(self, n_effects: tuple[int, ...]) -> list[Level]:
        designs = np.split(self.level_designs, np.cumsum(n_effects, dtype=int), axis=1)
        return [Level(of_person, design) for of_person, design in zip(self.levels, designs, strict=False)]

    @cached_property
    def _all_codes(self) -> np.ndarray:
        return np.arange(len(self.member_offsets) - 1, dtype=np.uint32)


def summing(group: np.ndarray, n_groups: int | None = None) -> sparse.csc_array:
    """The matrix that adds up rows by group."""
    shape = (group.max(initial=-1) + 1 if n_groups is None else n_groups, len(group))
    return sparse.csc_array((np.ones(len(group)), group, np.arange(len(group) + 1)), shape=shape)


def encode(
    cells: Cells, offsets: np.ndarray, cell: np.ndarray, score: np.ndarray, stratum: np.ndarray, packed: bool
) -> Arrays:
    """The response arrays of a `Shard`."""
    if packed:
        arrays = _packed(cells, offsets, cell, score)
    else:
        outcomes = np.arange(cells.n_outcomes + 1)
        codes = (cells.first_outcome[cell] + score).astype(np.int32)
        arrays = {
            "code_offsets": offsets,
            "codes": codes,
            "member_offsets": outcomes,
            "members": outcomes[:-1].astype(np.int32),
        }
    return arrays | {"order": _by_booklet(cells, stratum, **arrays)}


def _packed(cells: Cells, offsets: np.ndarray, cell: np.ndarray, score: np.ndarray) -> Arrays:
    """Packs are as wide as the number of persons repays, and narrower when few persons share their items."""
    n_categories = np.diff(cells.first_outcome)
    capacity = min(len(cell) / len(cells) / 2 / LOOKUPS_PER_ROW, 256)
    while True:
        pack_of, place_value, first_pattern = _packs(n_categories, capacity)
        code_offsets, codes = np.zeros(len(offsets), np.int64), np.empty(len(cell), np.int32)
        used = np.zeros(first_pattern[-1], bool)
        grid.pack(offsets, cell, score, pack_of, place_value, first_pattern, code_offsets, codes, used)
        if capacity < 4 or used.sum() * LOOKUPS_PER_ROW <= code_offsets[-1]:
            break
        capacity /= 4
    patterns = np.flatnonzero(used)
    pack = np.searchsorted(first_pattern, patterns, side="right") - 1
    width = np.bincount(pack_of)
    column = np.arange(width.max())
    member = np.minimum((np.cumsum(width) - width)[pack, None] + column, len(cells) - 1)
    digit = (patterns - first_pattern[pack])[:, None] // place_value[member] % (n_categories[member] + 1)
    present = (digit > 0) & (column < width[pack, None])
    return {
        "code_offsets": code_offsets,
        "codes": (np.cumsum(used, dtype=np.int32) - 1).take(codes[: code_offsets[-1]]),
        "member_offsets": np.append(0, np.cumsum(present.sum(1))),
        "members": (cells.first_outcome[member] + digit - 1)[present].astype(np.int32),
    }


def _packs(n_categories: np.ndarray, capacity: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Runs of cells with at most `capacity` complete patterns: each cell's pack and place value, and the packs' starts."""
    pack_of, place_value, sizes = [], [], []
    complete, size = np.inf, 1
    for n in n_categories.tolist():
        if complete * n > capacity or size * (n + 1) > MAX_PATTERNS:
            complete, size = 1, 1
            sizes.append(1)
        pack_of.append(len(sizes) - 1)
        place_value.append(size)
        complete, size = complete * n, size * (n + 1)
        sizes[-1] = size
    return np.array(pack_of, np.int32), np.array(place_value, np.int32), np.cumsum([0, *sizes], dtype=np.int32)


def _by_booklet(
    cells: Cells,
    stratum: np.ndarray,
    code_offsets: np.ndarray,
    codes: np.ndarray,
    member_offsets: np.ndarray,
    members: np.ndarray,
) -> np.ndarray:
    """Sort persons by which sixteenths of the bank they saw. This finds booklets, and forgives a few missing responses."""
    part = np.left_shift(1, cells.of_outcome[members[member_offsets[:-1]]] * 16 // len(cells)).astype(np.uint16)
    seen = np.bitwise_or.reduceat(np.append(part.take(codes), np.uint16(0)), code_offsets[:-1])
    order = np.argsort(seen, kind="stable")
    return (order[np.argsort(stratum[order], kind="stable")] if stratum.any() else order).astype(np.uint32)
