"""From responses to a shard's codes. One code stands for several responses, so a pass looks up fewer table rows."""

import numpy as np

from eirm_core.arrays import entries_of
from eirm_core.engine import Arrays
from eirm_core.model.items.cells import Cells
from eirm_core.model.shards import kernels

MAX_PATTERNS = 1 << 16  # in one pack, counting absent responses
LOOKUPS_PER_ROW = 16  # below this, building a table row costs more than it saves


def shard_arrays(
    cells: Cells, offsets: np.ndarray, cell: np.ndarray, score: np.ndarray, covariates: np.ndarray, persons: Arrays
) -> Arrays:
    """The fields of a `Shard`. Like persons come together, so that neighbours touch the same rows and nodes."""
    arrays = (_plain if covariates.shape[1] else _packed)(cells, offsets, cell, score)
    booklet, total = _booklets_and_totals(cells, **arrays)
    row = np.argsort((booklet << 47) + (persons["stratum"].astype(np.int64) << 32) + total, kind="stable")
    code_offsets, moved = entries_of(arrays["code_offsets"], row)
    arrays |= {"code_offsets": code_offsets, "codes": arrays["codes"].take(moved), "row": row, "booklet": booklet[row]}
    arrays["covariates"] = covariates[moved] if covariates.shape[1] else covariates
    return arrays | {name: array.take(row, 0) for name, array in persons.items()}


def _plain(cells: Cells, offsets: np.ndarray, cell: np.ndarray, score: np.ndarray) -> Arrays:
    outcomes = np.arange(cells.n_outcomes + 1)
    codes = (cells.first_outcome[cell] + score).astype(np.int32)
    return {
        "code_offsets": offsets,
        "codes": codes,
        "member_offsets": outcomes,
        "members": outcomes[:-1].astype(np.int32),
    }


def _packed(cells: Cells, offsets: np.ndarray, cell: np.ndarray, score: np.ndarray) -> Arrays:
    """Packs are as wide as the number of persons repays, and narrower when few persons share their items."""
    n_categories = np.diff(cells.first_outcome)
    capacity = min(len(cell) / len(cells) / 2 / LOOKUPS_PER_ROW, 256)
    while True:
        pack_of, place_value, first_pattern = _packs(n_categories, capacity)
        code_offsets, codes = np.zeros(len(offsets), np.int64), np.empty(len(cell), np.int32)
        used = np.zeros(first_pattern[-1], bool)
        kernels.pack(offsets, cell, score, pack_of, place_value, first_pattern, code_offsets, codes, used)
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
    """Runs of cells with at most `capacity` complete patterns: cells' packs and place values, and packs' starts."""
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


def _booklets_and_totals(
    cells: Cells, code_offsets: np.ndarray, codes: np.ndarray, member_offsets: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A booklet is told by which sixteenths of the bank a person saw, which forgives a few missing responses."""
    cell = cells.of_outcome[members]
    part = np.left_shift(1, cell[member_offsets[:-1]] * 16 // len(cells))
    points = np.add.reduceat(np.append(members - cells.first_outcome[cell], 0), member_offsets[:-1])
    padded, starts = np.append(codes, len(part)), code_offsets[:-1]
    booklet = np.bitwise_or.reduceat(np.append(part, 0).take(padded), starts)
    return booklet, np.add.reduceat(np.append(points, 0).take(padded), starts)
