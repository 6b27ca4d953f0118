"""The cells' scores on a batch's polynomials, in the shape that costs least for what its persons answered."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from eirm_core.arrays import entries_of, summing
from eirm_core.likelihood.information import kernels
from eirm_core.likelihood.information.terms import CellTerms, Common, Dense, Form, Scattered
from eirm_core.model.items.cells import Cells
from eirm_core.model.shards.shard import Shard

MAX_FORMS = 50
SPARSE_FROM = 5  # cells in a batch for each response of a person

Weighted = list[tuple[slice, np.ndarray]]
"""For each dimension: the occupied nodes, and the posterior times each polynomial (degree + 1, those nodes, n)."""


@dataclass(frozen=True)
class ScoreTable:
    """Entry e: the score (size,) of parameter column[e] when outcome[e] is given, along dimension[e].

    In exponential families it exceeds that of the cell's lowest outcome by extra[0, e] + extra[1, e] * theta.
    """

    cells: Cells
    outcome: np.ndarray
    column: np.ndarray
    dimension: np.ndarray
    score: np.ndarray
    extra: np.ndarray | None
    steepest_slope: float
    forms: dict[float, tuple[Form, np.ndarray]] = field(default_factory=dict)  # the shards of a pass share them

    @cached_property
    def keys(self) -> np.ndarray:
        """(n_outcomes, 2): a random number for the cell, small enough for exact sums, and 1."""
        keys = np.random.default_rng(0).integers(1 << 36, size=len(self.cells))
        return np.column_stack([keys, np.ones(len(keys))])[self.cells.of_outcome]


class Projection:
    def __init__(self, shard: Shard, table: ScoreTable, with_scores: bool) -> None:
        self.shard, self.table, self.with_scores = shard, table, with_scores
        self._form: tuple[float, Form, np.ndarray, np.ndarray] | None = None

    def of_one_dimension(self, batch: slice, window: slice, weighted: np.ndarray, theta: np.ndarray) -> CellTerms:
        """`theta` (2, n) are its own coefficients on the first two polynomials."""
        if self.table.extra is not None and np.ptp(self._checksums[batch, 0]) == 0:
            form, given = self._given_lines(batch)
            return Common(form, window, weighted, given, theta.astype(np.float32))
        outcomes = self._outcomes_in(batch)
        if len(np.unique(self.table.cells.of_outcome[outcomes])) > SPARSE_FROM * self._checksums[batch, 1].mean():
            return self._scattered(batch, window, weighted)
        return self._dense(batch, outcomes, [(window, weighted)], np.arange(len(weighted))[:, None])

    def dense(self, batch: slice, weighted: Weighted, basis: np.ndarray) -> Dense:
        return self._dense(batch, self._outcomes_in(batch), weighted, basis)

    def _dense(self, batch: slice, outcomes: np.ndarray, weighted: Weighted, basis: np.ndarray) -> Dense:
        """Only the outcomes that were given take part, so the cost follows the booklet and not the bank."""
        table = self.table
        row_of = np.full(table.cells.n_outcomes, -1)
        row_of[outcomes] = np.arange(len(outcomes))
        given = self._tally(batch, *self._rows_of_codes(row_of), len(outcomes))
        touched = np.flatnonzero(row_of[table.outcome] >= 0)
        columns = np.flatnonzero(np.bincount(table.column[touched]))
        scores = np.zeros((len(basis), len(columns), given.shape[1]), np.float32)
        for d, (window, polynomials) in enumerate(weighted):
            entries = touched[table.dimension[touched] == d]
            score, row = table.score[entries, window], row_of[table.outcome[entries]]
            column = np.searchsorted(columns, table.column[entries])
            for term, polynomial in zip(np.flatnonzero(basis.sum(1) == basis[:, d]), polynomials, strict=False):
                if term or self.with_scores:
                    kernels.select(score @ polynomial, given, row, column, scores[term])
        return Dense(columns, scores)

    def _scattered(self, batch: slice, window: slice, weighted: np.ndarray) -> Scattered:
        table, shard = self.table, self.shard
        offsets = shard.code_offsets[batch.start : batch.stop + 1]
        by_code, members = entries_of(shard.member_offsets, shard.codes[offsets[0] : offsets[-1]])
        first_entry = np.searchsorted(table.outcome, np.arange(table.cells.n_outcomes + 1))
        by_outcome, entries = entries_of(first_entry, shard.members[members])
        offsets = by_outcome[by_code[offsets - offsets[0]]]
        values = kernels.project(offsets, entries, table.score[:, window].copy(), weighted.transpose(2, 0, 1).copy())
        return Scattered(np.arange(table.column.max(initial=-1) + 1), offsets, table.column[entries], values)

    @cached_property
    def _checksums(self) -> np.ndarray:
        """(n_persons, 2): a number that tells which cells a person answered, and how many they are."""
        return self.shard.gather(self.table.keys)

    def _outcomes_in(self, batch: slice) -> np.ndarray:
        """Each once."""
        shard = self.shard
        codes = np.bincount(shard.codes[shard.code_offsets[batch.start] : shard.code_offsets[batch.stop]])
        return np.flatnonzero(np.bincount(shard.members[entries_of(shard.member_offsets, np.flatnonzero(codes))[1]]))

    def _given_lines(self, batch: slice) -> tuple[Form, np.ndarray]:
        checksum, forms = self._checksums[batch.start, 0], self.table.forms
        if self._form is None or self._form[0] != checksum:
            form, row_of = forms.get(checksum) or self._form_of(batch.start)
            if len(forms) < MAX_FORMS:
                forms[checksum] = form, row_of
            self._form = checksum, form, *self._rows_of_codes(row_of)
        _, form, offsets, rows = self._form
        return form, self._tally(batch, offsets, rows, form.lines.shape[1])

    def _form_of(self, person: int) -> tuple[Form, np.ndarray]:
        """Also the line of each outcome, or -1."""
        table, cells, shard = self.table, self.table.cells, self.shard
        assert table.extra is not None
        codes = shard.codes[shard.code_offsets[person] : shard.code_offsets[person + 1]]
        own = cells.of_outcome[shard.members[entries_of(shard.member_offsets, codes)[1]]]
        times = np.bincount(own, minlength=len(cells))[cells.of_outcome[table.outcome]]
        columns = np.flatnonzero(np.bincount(table.column[times > 0]))
        column = np.searchsorted(columns, table.column)
        lowest = np.flatnonzero(times * np.isin(table.outcome, cells.first_outcome))
        shared = summing(column[lowest], len(columns), times[lowest].astype(float)) @ table.score[lowest]
        adding = np.flatnonzero(times * (table.extra.any(0) if self.with_scores else table.extra[1]))
        outcomes, line = np.unique(table.outcome[adding], return_inverse=True)
        shape = len(columns), len(outcomes)
        steps, lines = (sparse.csr_array((extra[adding], (column[adding], line)), shape) for extra in table.extra)
        row_of = np.full(cells.n_outcomes, -1)
        row_of[outcomes] = np.arange(len(outcomes))
        return Form(columns, shared, lines, steps), row_of

    def _rows_of_codes(self, row_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The codes' lists of outcomes as lists of rows, without the outcomes that have none."""
        rows = row_of[self.shard.members]
        return np.append(0, np.cumsum(rows >= 0))[self.shard.member_offsets], rows[rows >= 0]

    def _tally(self, batch: slice, row_offsets: np.ndarray, rows: np.ndarray, n_rows: int) -> np.ndarray:
        given = np.zeros((n_rows, batch.stop - batch.start), np.float32)
        offsets = self.shard.code_offsets[batch.start : batch.stop + 1]
        kernels.tally(offsets, self.shard.codes, row_offsets, rows, given)
        return given
