"""Wide data: a row for each person and a column for each item, scored slice by slice."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitioning import partition
from eirm_core.data.datasets.partitions import WidePartition, pick
from eirm_core.data.datasets.persons import enrol, no_rows, read_covariates
from eirm_core.data.datasets.sources import Sources, match_columns, open_tables
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import Problem, collecting, listing, missing_column, raise_errors, refusal
from eirm_core.data.items.dataset import NOT_GIVEN, Dataset, Partition
from eirm_core.data.items.item_table import ItemTable, item_frame, label_codes, read_items
from eirm_core.data.items.marking import UNKNOWN, Unknown, distinct, narrowed, take_unknown, unknown_problems
from eirm_core.data.items.parts import Derivation, plan_derivation
from eirm_core.data.items.rules import outcome_table
from eirm_core.data.readers.table import ROW, DeclaredMissing, Slice, Table


@dataclass(frozen=True)
class Tally:
    """What scoring one slice found. `highest` is each scaled item's greatest cell."""

    highest: np.ndarray
    n_given: int
    unknowns: list[Unknown]


class _Column(NamedTuple):
    cells: pl.Series
    highest: int
    n_given: int

    @classmethod
    def of(cls, item: str, cells: np.ndarray) -> "_Column":
        return cls(pl.Series(item, cells), int(cells.max(initial=0)), int(np.count_nonzero(cells != NOT_GIVEN)))


@dataclass(frozen=True)
class Marker:
    """Everything needed to score any slice of the files. It pickles."""

    sources: Sources
    table: ItemTable
    derivation: Derivation
    person_columns: tuple[str, ...]
    problems: tuple[Problem, ...]

    def score(self, file: int, part: Slice) -> tuple[pl.DataFrame, pl.DataFrame, Tally]:
        """The slice's person columns as they were read, with `ROW`; its cells; and its tally."""
        frame = self.sources.read(file, part, set(self.derivation.read))
        present = {column.name: column for column in frame.get_columns()}
        place, declared = partial(self.sources.place, frame), self.sources.declared(file)
        scored: dict[str, _Column] = {}
        unknowns: list[Unknown] = []
        for item in self.derivation.read:
            if item in present:
                scored[item] = self._score_item(present[item], declared.get(item), place, unknowns)
            else:
                scored[item] = _Column.of(item, np.full(frame.height, NOT_GIVEN, np.int8))
        if self.derivation.needed:
            arrays = {item: own.cells.fill_null(NOT_GIVEN).to_numpy(writable=True) for item, own in scored.items()}
            booklets = present.get(self.sources.layout.booklet or "")
            unknowns += self.derivation.apply(arrays, booklets, self.table.rules, place)
            scored = {item: _Column.of(item, array) for item, array in arrays.items()}
        cells, highest, n_given = zip(*(scored[item] for item in self.table.scaled), strict=True)
        persons = pick(frame, [name for name in (*self.person_columns, ROW) if name in present])
        return persons, pl.DataFrame(cells), Tally(np.array(highest), sum(n_given), unknowns)

    def _score_item(
        self, column: pl.Series, declared: DeclaredMissing | None, place: Callable[[int], str], unknowns: list[Unknown]
    ) -> _Column:
        item, rule, column = column.name, self.table.rules[column.name], narrowed(column)
        top = _highest(column)
        if top is not None and rule.is_plain_up_to(top) and not (declared and declared.has_any_up_to(top)):
            cells = column if column.dtype == pl.Int8 else column.cast(pl.Int8)
            return _Column(cells, top, len(column) - column.null_count())
        codes, index = distinct(column)
        known = self.derivation.look_up(rule, codes, declared)
        found = known.take(index)
        if UNKNOWN in known and len(rows := np.flatnonzero(found == UNKNOWN)):
            unknowns.append(take_unknown(item, found, rows, codes, index, place))
        return _Column.of(item, found)

    def findings(self, tallies: list[Tally]) -> list[Problem]:
        unknowns = [unknown for tally in tallies for unknown in tally.unknowns]
        return [*self.problems, *unknown_problems(unknowns, self.table.rules)]


def prepare(data: Any, items: Any, layout: Layout) -> tuple[Marker, list[Table]]:
    """Reads the headers and the item table, and no responses yet."""
    if items is None:
        remedy = (
            "Give an item table, which `eirm init FILE` drafts, or a list or pattern of columns. "
            "For long data, name the response column."
        )
        raise refusal("no items", "items", "Nothing says which columns are items.", remedy)
    tables = open_tables(data, layout)
    names = dict.fromkeys(name for table in tables for name in table.header.columns)
    table = read_items(*item_frame(items, list(names), layout), layout, label_codes(layout.labels))
    sources = match_columns(tables, layout, table.names, [layout.id])
    present, listed = dict.fromkeys(sources.columns), set(table.names)
    derivation = plan_derivation(table, present, layout)
    problems = [
        *table.problems,
        *_absent_items([item for item in derivation.read if item not in present], sources, table),
    ]
    if clash := [name for name in layout.required if name in listed]:
        message = f"{listing(clash)} is listed as an item, but describes the persons."
        raise refusal("bad rule", table.name, message, "Take it out of the items.")
    if not layout.background and (absent := [name for name in layout.required if name not in present]):
        raise_errors([*(missing_column(name, sources.name, list(present)) for name in absent), *problems])
    person_columns = tuple(name for name in present if name not in listed)
    return Marker(sources, table, derivation, person_columns, tuple(problems)), tables


def load_wide(data: Any, items: Any, layout: Layout) -> Dataset:
    scorer, tables = prepare(data, items, layout)
    scored, problems = [], list[Problem]()
    for file, table in enumerate(tables):
        for part in table.slices():
            with collecting(problems):
                scored.append((file, *scorer.score(file, part)))
    tallies = [tally for *_, tally in scored]
    if problems:
        raise_errors([*problems, *scorer.findings(tallies)])
    if not any(cells.height for _, _, cells, _ in scored):
        raise no_rows(scorer.sources)
    persons, notes = read_covariates(scorer.sources, [(file, frame) for file, frame, *_ in scored])
    persons, problems = enrol(persons, scorer.sources, scorer.sources.columns)
    cells = pl.concat([cells for _, _, cells, _ in scored])
    return Dataset(
        id=layout.id,
        **scorer.table.described(np.max([tally.highest for tally in tallies], axis=0)),
        person_columns=tuple(name for name in persons.columns if name != ROW),
        response_columns=(),
        cluster=layout.cluster,
        n_persons=persons.height,
        partitions=wide_partitions(persons, cells, sum(tally.n_given for tally in tallies), scorer.table, layout),
        problems=(*scorer.findings(tallies), *problems, *notes),
    )


def wide_partitions(
    persons: pl.DataFrame, cells: pl.DataFrame, n_given: int, table: ItemTable, layout: Layout
) -> tuple[Partition, ...]:
    plan = partition(persons, layout.cluster, n_given)
    make = partial(WidePartition, text=layout.keys, **look_up_tables(table))
    if plan.order is None:
        return tuple(make(roster=persons[a:b], cells=cells[a:b]) for a, b in plan.ranges)
    persons, cells = persons[plan.order], cells.rechunk()
    return tuple(make(roster=persons[a:b], cells=cells, rows=plan.order[a:b]) for a, b in plan.ranges)


def look_up_tables(table: ItemTable) -> dict[str, Any]:
    rules = [table.rules[item] for item in table.scaled]
    return {"outcomes": outcome_table(rules), "answered": np.array([bool(rule.answers) for rule in rules])}


def _highest(column: pl.Series) -> int | None:
    """None unless the column is integers that are not negative."""
    if not column.dtype.is_integer():
        return None
    return (column.max() or 0) if (column.min() or 0) >= 0 else None  # type: ignore[return-value, operator]


def _absent_items(absent: list[str], sources: Sources, table: ItemTable) -> list[Problem]:
    remedy = "Correct the name, or give the item a `status` other than 'scale'."
    messages = {item: f"There is no column for item {item!r} of {table.name}." for item in absent}
    return [Problem("error", "missing column", sources.name, text, remedy, item) for item, text in messages.items()]
