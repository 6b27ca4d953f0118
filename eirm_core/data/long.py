"""Long data: a row for each response. Its other columns are sorted out by what they are constant within.

Each step takes any group of whole persons, with their rows in the order of the files. Loading has one such group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitioning import first_rows, partition
from eirm_core.data.datasets.partitions import LongPartition, pick
from eirm_core.data.datasets.persons import enrol
from eirm_core.data.datasets.sources import Sources
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import Problem, counted, listing, refusal
from eirm_core.data.items.dataset import NOT_GIVEN, Dataset, Given, Partition
from eirm_core.data.items.item_table import ItemTable
from eirm_core.data.items.marking import (
    UNKNOWN,
    Unknown,
    distinct,
    interleaved,
    narrowed,
    take_unknown,
    unknown_problems,
)
from eirm_core.data.items.parts import Derivation, plan_derivation
from eirm_core.data.items.rules import FIRST_CELL, outcome_table
from eirm_core.data.long_items import OWN_RULES, item_names, item_positions, item_table
from eirm_core.data.long_rows import (
    ANSWER,
    common_types,
    constant_columns,
    item_examples,
    open_long,
    person_examples,
    read_slice,
)
from eirm_core.data.readers.table import ROW


@dataclass(frozen=True)
class LongResponses:
    """The responses that were given.

    frame  : the columns beside the response
    person : each row's person, numbered by first appearance
    item   : each row's position in the item table
    """

    frame: pl.DataFrame
    person: np.ndarray
    item: np.ndarray
    cells: np.ndarray


@dataclass(frozen=True)
class LongFindings:
    """What a group of persons showed.

    examples : see `person_examples`
    repeat   : the `ROW`, place and item of the first of `n_repeats` repeated responses
    highest  : the greatest cell for each row of the item table
    """

    examples: pl.DataFrame
    unknowns: list[Unknown]
    repeat: tuple[int, str, str] | None
    n_repeats: int
    n_blank: int
    n_given: int
    highest: np.ndarray


@dataclass(frozen=True)
class LongScorer:
    """Everything needed to score any group of persons. It pickles."""

    sources: Sources
    table: ItemTable
    derivation: Derivation

    def score(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, LongResponses, LongFindings]:
        """Each person's first row, the responses, and the findings."""
        item, first = self._positions(frame), first_rows(frame, [self.sources.layout.id])
        is_first = first == np.arange(len(first), dtype=first.dtype)
        person = (np.cumsum(is_first) - 1)[first]
        cells, unknowns = self._cells(frame, item)
        given = cells != NOT_GIVEN
        n_blank = int(np.count_nonzero(frame[ANSWER].is_null().to_numpy() & ~given))
        rows = LongResponses(frame, person, item, cells)
        repeats = self._repeats(rows)
        if not given.all():
            rows = LongResponses(frame.filter(given), person[given], item[given], cells[given])
        findings = LongFindings(person_examples(frame, first), unknowns, *repeats, n_blank, *self._tally(rows))
        return frame.filter(is_first), rows, findings

    def derive(
        self, persons: pl.DataFrame, rows: LongResponses, findings: LongFindings
    ) -> tuple[LongResponses, LongFindings]:
        """Derivation works on a person's whole row, so the data are wide meanwhile."""
        table, booklet = self.table, self.sources.layout.booklet
        matrix = np.full((table.frame.height, persons.height), NOT_GIVEN, np.int8)
        matrix[rows.item, rows.person] = rows.cells
        arrays, scaled = dict(zip(table.names, matrix, strict=True)), set(table.scaled)
        place = partial(self.sources.place, persons)
        unknowns = self.derivation.apply(arrays, persons[booklet] if booklet else None, table.rules, place)
        for position, name in enumerate(table.names):
            matrix[position] = arrays[name] if name in scaled else NOT_GIVEN
        person, item = np.nonzero(matrix.T != NOT_GIVEN)
        rows = LongResponses(pl.DataFrame(height=len(item)), person, item, matrix[item, person])
        n_given, highest = self._tally(rows)
        unknowns = [*findings.unknowns, *(unknown.numbered(persons[ROW]) for unknown in unknowns)]
        return rows, replace(findings, unknowns=unknowns, n_given=n_given, highest=highest)

    def with_properties(self, examples: pl.DataFrame, constant: Sequence[str]) -> tuple["LongScorer", list[str]]:
        """Moves the columns that are constant within an item to the item table, whose own columns win.

        Also returns the columns that are constant within neither persons nor items.
        """
        table, layout, item = self.table, self.sources.layout, self._positions(examples)
        example = np.full(table.frame.height, -1)  # any row of each item
        example[item] = np.arange(len(item))
        others = [column for column in examples if column.name not in (*constant, layout.item, ROW, ANSWER)]
        varying = [column.name for column in others if not column.equals(column.gather(example[item]))]
        if varying and self.derivation.needed:
            message = f"Items cannot be derived while {listing(varying)} vary within persons and items."
            remedy = "Leave those columns out, or derive the items beforehand."
            raise refusal("bad rule", self.sources.name, message, remedy)
        source, taken = pl.Series(example).replace(-1, None), {*table.frame.columns, *OWN_RULES, *varying}
        added = [column.gather(source) for column in others if column.name not in taken]
        if layout.item not in table.frame.columns:
            added.append(table.frame["item"].alias(layout.item))
        return replace(self, table=replace(table, frame=table.frame.hstack(added))), varying

    def partitions(
        self, persons: pl.DataFrame, rows: LongResponses, varying: Sequence[str], ranges: Sequence[tuple[int, int]]
    ) -> Iterator[Partition]:
        """`rows.person` and the ranges count along `persons`."""
        rules = [self.table.rules[item] for item in self.table.scaled]
        order = np.argsort(rows.person * self.table.frame.height + rows.item, kind="stable")
        offsets = np.r_[0, np.cumsum(np.bincount(rows.person, minlength=persons.height))]
        item = (np.cumsum(self._is_scaled, dtype=np.int32) - 1)[rows.item[order]]
        cells, columns = rows.cells[order], pick(rows.frame, varying)
        outcome = outcome_table(rules)[item, cells.astype(np.int16) - FIRST_CELL]
        answer = np.where(np.array([bool(rule.answers) for rule in rules])[item], cells, np.int8(NOT_GIVEN))
        for start, stop in ranges:
            span = slice(offsets[start], offsets[stop])
            own = columns[order[span]] if varying else pl.DataFrame(height=len(item[span]))
            given = Given(offsets[start : stop + 1] - offsets[start], item[span], outcome[span], answer[span], own)
            yield LongPartition(roster=persons[start:stop], text=self.sources.layout.keys, everything=given)

    def dataset(
        self,
        names: Sequence[str],
        varying: Sequence[str],
        n_persons: int,
        groups: list[LongFindings],
        found: list[Problem],
    ) -> Dataset:
        """As yet without partitions. `names` are the persons' columns, and `found` the problems with the columns."""
        layout, table = self.sources.layout, self.table
        unknowns = interleaved([unknown for group in groups for unknown in group.unknowns], table.names)
        problems = [*table.problems, *unknown_problems(unknowns, table.rules), *found]
        if repeats := [group.repeat for group in groups if group.repeat]:
            (_, place, item), count = min(repeats), sum(group.n_repeats for group in groups)
            message = f"The person has a second response to item {item!r} ({counted(count, 'repeat')} in all)."
            remedy = "Remove the repeats, or set `repeats` if they are ratings or occasions."
            problems.append(Problem("error", "repeated response", place, message, remedy))
        if blank := sum(group.n_blank for group in groups):
            message = f"{counted(blank, 'row')} with no response count as not given."
            problems.append(Problem("note", "empty response", self.sources.name, message))
        return Dataset(
            id=layout.id,
            **table.described(np.max([group.highest for group in groups], axis=0)[self._is_scaled]),
            person_columns=tuple(name for name in dict.fromkeys(names) if name not in (ROW, layout.item)),
            response_columns=tuple(varying),
            cluster=layout.cluster,
            n_persons=n_persons,
            partitions=(),
            problems=tuple(problems),
        )

    @property
    def _is_scaled(self) -> np.ndarray:
        return self.table.frame["item"].is_in(self.table.scaled).to_numpy()

    def _positions(self, frame: pl.DataFrame) -> np.ndarray:
        return item_positions(item_names(frame, self.sources), self.table, frame, self.sources)

    def _cells(self, frame: pl.DataFrame, item: np.ndarray) -> tuple[np.ndarray, list[Unknown]]:
        codes, index = distinct(narrowed(frame[ANSWER]))
        declared = self.sources.declared_anywhere(str(self.sources.layout.response))
        cells, unknowns = np.full(len(item), NOT_GIVEN, np.int8), []
        read, place = set(self.derivation.read), partial(self.sources.place, frame)
        for position, rows in _rows_by_item(item):
            if (name := self.table.names[position]) in read:
                own = index[rows]
                used, which = np.unique(own, return_inverse=True) if len(codes) > 256 else (range(len(codes)), own)
                known = self.derivation.look_up(self.table.rules[name], [codes[code] for code in used], declared)
                cells[rows] = known[which]
                if len(rows := rows[cells[rows] == UNKNOWN]):
                    unknowns.append(take_unknown(name, cells, rows, codes, index, place).numbered(frame[ROW]))
        return cells, unknowns

    def _repeats(self, rows: LongResponses) -> tuple[tuple[int, str, str] | None, int]:
        if self.sources.layout.repeats and not self.derivation.needed:
            return None, 0
        pairs = rows.person * len(self.table.names) + rows.item
        if np.diff(np.sort(pairs)).all():
            return None, 0
        again = (~pl.Series(pairs).is_first_distinct()).arg_true()
        row = again[0]
        return (rows.frame[ROW][row], self.sources.place(rows.frame, row), self.table.names[rows.item[row]]), len(again)

    def _tally(self, rows: LongResponses) -> tuple[int, np.ndarray]:
        highest = np.zeros(self.table.frame.height, np.int8)
        np.maximum.at(highest, rows.item, rows.cells)
        return len(rows.cells), highest


def prepare_long(items: Any, examples: pl.DataFrame, sources: Sources) -> LongScorer:
    """`examples` are the `item_examples` of all the rows."""
    named = item_names(examples, sources)
    table = item_table(items, named, examples, examples[ANSWER], sources)
    present = {table.names[position] for position in np.unique(item_positions(named, table, examples, sources))}
    return LongScorer(sources, table, plan_derivation(table, present, sources.layout))


def load_long(data: Any, items: Any, layout: Layout) -> Dataset:
    sources, tables = open_long(data, layout)
    slices = [read_slice(sources, file, part) for file, table in enumerate(tables) for part in table.slices()]
    types, notes = common_types([seen for _, seen in slices], sources)
    frame = pl.concat([types.convert(frame) for frame, _ in slices])
    del slices
    examples = item_examples(frame, layout)
    scorer = prepare_long(items, examples, sources)
    persons, rows, findings = scorer.score(frame)
    constant = constant_columns(findings.examples, sources)
    persons, found = enrol(pick(persons, [*constant, ROW]), sources, sources.columns)
    scorer, varying = scorer.with_properties(examples, constant)
    if scorer.derivation.needed:
        rows, findings = scorer.derive(persons, rows, findings)
    plan = partition(persons, layout.cluster, findings.n_given)
    if plan.order is not None:
        persons, rows = persons[plan.order], replace(rows, person=np.argsort(plan.order)[rows.person])
    dataset = scorer.dataset(persons.columns, varying, persons.height, [findings], notes + found)
    return replace(dataset, partitions=tuple(scorer.partitions(persons, rows, varying, plan.ranges)))


def _rows_by_item(item: np.ndarray) -> list[tuple[int, np.ndarray]]:
    groups = np.split(np.argsort(item.astype(np.int16), kind="stable"), np.cumsum(np.bincount(item))[:-1])
    return [(position, rows) for position, rows in enumerate(groups) if len(rows)]
