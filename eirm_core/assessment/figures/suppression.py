"""Which rows of a domain's tables are shown, decided over all of its breakdowns together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.arrays import indicators
from eirm_core.assessment.figures.breakdowns import Breakdown
from eirm_core.assessment.figures.subtraction import Limit, leaks, safe_rows
from eirm_core.assessment.population.background import FEWEST_IF_SHOWN
from eirm_core.model.design.grouping import Units

NOBODY = "nobody in it has a score"
UNMEASURED = f"fewer than {FEWEST_IF_SHOWN} of its students responded in this domain"
COMPLEMENT = "subtraction would give away a group that is too small"


@dataclass(frozen=True)
class Atoms:
    """The combinations of the values of all tabulated columns, a missing value being one more.

    limits      : that on students, and that on schools where they are known
    respondents : (n_atoms,) students who gave a response in the domain, where that is known
    """

    values: pl.DataFrame
    limits: Sequence[Limit]
    respondents: np.ndarray | None

    def too_small(self, sets: sparse.csr_array) -> np.ndarray:
        """For each set of atoms, the first limit that it falls under, or ''."""
        short = [limit.count(sets) < max(limit.fewest, 1) for limit in self.limits]
        return np.select(short, [f"fewer than {limit.fewest} {limit.name}" for limit in self.limits], "")


@dataclass(frozen=True)
class Rows:
    """The rows of one breakdown.

    group    : (n_atoms,) or -1
    students : (n_groups,) and `units`, which are the schools if those are known
    hidden   : (n_groups,) why the group is suppressed, or ''
    joined   : (n_groups,) whether it takes in students who lack a value
    """

    group: np.ndarray
    students: np.ndarray
    units: np.ndarray
    hidden: np.ndarray
    joined: np.ndarray


def decide(atoms: Atoms, breakdowns: Sequence[Breakdown], complementary: bool) -> list[Rows]:
    groups = [breakdown.groups.index(atoms.values) for breakdown in breakdowns]
    tables = _Tables(atoms, breakdowns, groups)
    if complementary and (found := tables.leaks()):
        tables = _Tables(atoms, breakdowns, _with_stragglers(atoms, breakdowns, np.any(found, 0)))
        tables.hide_complements()
    return tables.rows(groups)


class _Tables:
    """The rows of all breakdowns, one after another."""

    def __init__(self, atoms: Atoms, breakdowns: Sequence[Breakdown], groups: list[np.ndarray]) -> None:
        self.atoms, self.breakdowns, self.groups = atoms, breakdowns, groups
        self.students = atoms.limits[0].worth
        blocks = [indicators(group, len(one)).T for one, group in zip(breakdowns, groups, strict=True)]
        self.sets = sparse.csr_array(sparse.vstack(blocks) * (self.students > 0))
        self.sizes = self.sets @ self.students
        self.hidden = np.where(self.sizes > 0, atoms.too_small(self.sets), NOBODY).astype(object)
        if atoms.respondents is not None:
            self.hidden[(self.hidden == "") & (self.sets @ atoms.respondents < FEWEST_IF_SHOWN)] = UNMEASURED

    def leaks(self) -> list[np.ndarray]:
        shown = self.sets[np.flatnonzero(self.hidden == "")]
        return [leak for limit in self.atoms.limits for leak in leaks(shown, limit)]

    def hide_complements(self) -> None:
        """Rows of fewer columns come first, and then larger groups. A row is hidden only if it completes a leak."""
        depth = np.repeat([len(one.columns) for one in self.breakdowns], list(map(len, self.breakdowns)))
        order = np.lexsort((-self.sizes, depth))
        order, secrets = order[self.hidden[order] == ""], list[sparse.csr_array]()
        while found := self.leaks():
            secrets += [sparse.csr_array(leak[None]) for leak in found]
            is_safe = safe_rows(self.sets[order], sparse.vstack(secrets, format="csr"))
            assert (is_safe != (self.hidden[order] == "")).any(), "a leak lies in the span of the rows shown"
            self.hidden[order] = np.where(is_safe, "", COMPLEMENT)

    def rows(self, as_given: list[np.ndarray]) -> list[Rows]:
        ends = np.cumsum(list(map(len, self.breakdowns)))[:-1]
        parts = (np.split(whole, ends) for whole in (self.sizes, self.atoms.limits[-1].count(self.sets), self.hidden))
        return [
            Rows(group, sizes, units, hidden, np.isin(np.arange(len(sizes)), group[(given < 0) & (self.students > 0)]))
            for group, given, sizes, units, hidden in zip(self.groups, as_given, *parts, strict=True)
        ]


def _with_stragglers(atoms: Atoms, breakdowns: Sequence[Breakdown], exposed: np.ndarray) -> list[np.ndarray]:
    """Each atom's group in each breakdown, where the few who lack a value and are `exposed` join the largest group.

    They join it in every table, since two tables would otherwise differ by those few. Only where a fine breakdown
    gathers many from its several cells do the other tables leave them out, as they would weigh on those figures.
    """
    values = atoms.values
    for breakdown in sorted(breakdowns, key=lambda one: len(one.columns))[1:]:
        filled = _filled(atoms, values, breakdown, exposed)
        for name in breakdown.columns:
            gained = filled[name].zip_with(values[name].is_null(), pl.Series([None], dtype=filled[name].dtype))
            value = gained.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
            is_few = np.append(atoms.too_small(sparse.csr_array(indicators(value).T)) != "", False)
            values = values.with_columns(filled[name].zip_with(pl.Series(is_few[value]), values[name]))
    return [breakdown.groups.index(_filled(atoms, values, breakdown, exposed)) for breakdown in breakdowns]


def _filled(atoms: Atoms, values: pl.DataFrame, breakdown: Breakdown, exposed: np.ndarray) -> pl.DataFrame:
    """The breakdown's columns. A small cell that lacks values takes those of the largest group that agrees with it."""
    if not breakdown.columns:
        return values
    cells = Units.with_missing(values, breakdown.columns)
    cell, students = cells.index(values), atoms.limits[0].worth
    sets = sparse.csr_array(indicators(cell).T)
    codes = np.column_stack([column.rank("dense").fill_null(0) for column in cells.values])
    is_small, is_complete = atoms.too_small(sets) != "", codes.all(1)
    sizes, target = (sets @ students) * (is_complete & ~is_small), np.arange(len(cells))
    for straggler in np.flatnonzero(~is_complete & is_small & (sets @ (students * ~exposed) == 0)):
        agreeing = sizes * ((codes == codes[straggler]) | (codes[straggler] == 0)).all(1)
        target[straggler] = agreeing.argmax() if agreeing.any() else straggler
    return cells.values[target[cell]]
