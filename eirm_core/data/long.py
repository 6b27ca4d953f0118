"""Long data: a row for each response. Its other columns are sorted out by what they are constant within."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.columns import as_text
from eirm_core.data.dataset import NOT_GIVEN, Dataset, Given, Partition
from eirm_core.data.derived import Derivation, plan_derivation
from eirm_core.data.items import ItemTable
from eirm_core.data.layout import Layout
from eirm_core.data.long_items import item_names, item_positions, item_table
from eirm_core.data.partitioning import first_rows, partition
from eirm_core.data.partitions import LongPartition, pick
from eirm_core.data.persons import enrol, no_rows, read_covariates
from eirm_core.data.problems import Problem, counted, listing, raise_errors, refusal
from eirm_core.data.readers.table import ROW, Table
from eirm_core.data.rules import FIRST_CELL, outcome_table
from eirm_core.data.scoring import UNKNOWN, Unknown, distinct, narrowed, take_unknown, unknown_problems
from eirm_core.data.sources import Sources, match_columns, open_tables
from eirm_core.data.wide import wide_partitions


@dataclass(frozen=True)
class _Rows:
    """
    frame  : the columns beside the response
    person : each row's person, numbered by first appearance
    item   : each row's position in the item table
    """

    frame: pl.DataFrame
    person: np.ndarray
    item: np.ndarray
    cells: np.ndarray


def load_long(data: Any, items: Any, layout: Layout, response: str) -> Dataset:
    tables = open_tables(data, layout)
    sources = match_columns(tables, layout, [layout.item], [layout.id, response])
    frame, answers, problems = _read(tables, sources, response)
    named = item_names(frame, sources, response)
    table = item_table(items, named, frame, answers, sources)
    item = item_positions(named, table, frame, sources)
    derivation = plan_derivation(table, {table.names[index] for index in np.flatnonzero(np.bincount(item))}, layout)
    cells, unknowns = _score(answers, item, table, derivation, frame, sources)
    persons, person = _persons(frame, sources)
    others = [name for name in frame.columns if name not in persons and name != layout.item]
    persons, found = enrol(persons, sources, sources.columns)
    rows = _Rows(frame, person, item, cells)
    problems += found + _repeats(rows, table, sources, layout.repeats and not derivation.needed)
    table, varying = _with_properties(table, rows, others, layout)
    if derivation.needed:
        partitions, highest = _derive(rows, persons, table, derivation, varying, sources, unknowns)
    else:
        partitions, highest = _partitions(rows, persons, table, varying, layout)
    if blank := int(np.count_nonzero(answers.is_null().to_numpy() & (cells == NOT_GIVEN))):
        message = f"{counted(blank, 'row')} with no response count as not given."
        problems.append(Problem("note", "empty response", sources.name, message))
    return Dataset(
        id=layout.id,
        **table.described(highest),
        person_columns=tuple(name for name in persons.columns if name not in (ROW, layout.item)),
        response_columns=tuple(varying),
        cluster=layout.cluster,
        n_persons=persons.height,
        partitions=partitions,
        problems=(*table.problems, *unknown_problems(unknowns, table.rules), *problems),
    )


def _read(tables: list[Table], sources: Sources, response: str) -> tuple[pl.DataFrame, pl.Series, list[Problem]]:
    frames = [(file, sources.read(file, part)) for file, table in enumerate(tables) for part in table.slices()]
    if not any(frame.height for _, frame in frames):
        raise no_rows(sources)
    answers = [sources.headers[file].tidied(pick(frame, [response])).to_series() for file, frame in frames]
    if len({column.dtype for column in answers}) > 1 or any(response in header.unordered for header in sources.headers):
        answers = [as_text(column) for column in answers]
    beside = [(file, frame.drop(response)) for file, frame in frames]
    frame, problems = read_covariates(sources, beside, text=[sources.layout.item])
    return frame, pl.concat(answers), problems


def _score(
    answers: pl.Series,
    item: np.ndarray,
    table: ItemTable,
    derivation: Derivation,
    frame: pl.DataFrame,
    sources: Sources,
) -> tuple[np.ndarray, list[Unknown]]:
    codes, index = distinct(narrowed(answers))
    declared = sources.declared_anywhere(answers.name)
    cells, unknowns, names = np.full(len(item), NOT_GIVEN, np.int8), [], table.names
    read, place = set(derivation.read), partial(sources.place, frame)
    for position, rows in _rows_by_item(item):
        if (name := names[position]) in read:
            used, which = (
                np.unique(index[rows], return_inverse=True) if len(codes) > 256 else (range(len(codes)), index[rows])
            )
            cells[rows] = derivation.look_up(table.rules[name], [codes[code] for code in used], declared)[which]
            if len(rows := rows[cells[rows] == UNKNOWN]):
                unknowns.append(take_unknown(name, cells, rows, codes, index, place))
    return cells, unknowns


def _rows_by_item(item: np.ndarray) -> list[tuple[int, np.ndarray]]:
    groups = np.split(np.argsort(item.astype(np.int16), kind="stable"), np.cumsum(np.bincount(item))[:-1])
    return [(position, rows) for position, rows in enumerate(groups) if len(rows)]


def _persons(frame: pl.DataFrame, sources: Sources) -> tuple[pl.DataFrame, np.ndarray]:
    """Each person's first row, in the columns that are constant within persons; and each row's person."""
    first = first_rows(frame, [sources.layout.id])
    is_first = first == np.arange(len(first), dtype=first.dtype)
    constant = [c.name for c in frame if c.name == sources.layout.id or (c.name != ROW and _same_as(c, first))]
    _refuse_varying_keys(frame, constant, first, sources)
    return pick(frame, [*constant, ROW]).filter(is_first), (np.cumsum(is_first) - 1)[first]


def _same_as(column: pl.Series, rows: np.ndarray) -> bool:
    head = rows[:1000]
    return column.head(1000).equals(column.gather(head)) and column.equals(column.gather(rows))


def _refuse_varying_keys(frame: pl.DataFrame, constant: list[str], first: np.ndarray, sources: Sources) -> None:
    problems = []
    for name in (name for name in sources.layout.required if name in frame.columns and name not in constant):
        row = frame[name].ne_missing(frame[name].gather(first)).arg_true()[0]
        message = (
            f"{name!r} is {frame[name][row]!r} here, but {frame[name][int(first[row])]!r} in the person's first row."
        )
        remedy = "Give each person one value, and an id that is unique across schools and files."
        problems.append(Problem("error", "repeated id", sources.place(frame, row), message, remedy))
    raise_errors(problems)


def _repeats(rows: _Rows, table: ItemTable, sources: Sources, allowed: bool) -> list[Problem]:
    if allowed:
        return []
    pairs = rows.person * len(table.names) + rows.item
    if np.diff(np.sort(pairs)).all():
        return []
    again = (~pl.Series(pairs).is_first_distinct()).arg_true()
    item = table.names[rows.item[again[0]]]
    message = f"The person has a second response to item {item!r} ({counted(len(again), 'repeat')} in all)."
    remedy = "Remove the repeats, or set `repeats` if they are ratings or occasions."
    return [Problem("error", "repeated response", sources.place(rows.frame, again[0]), message, remedy)]


def _with_properties(table: ItemTable, rows: _Rows, others: list[str], layout: Layout) -> tuple[ItemTable, list[str]]:
    """Moves the columns that are constant within an item to the item table, whose own columns win."""
    example = np.full(table.frame.height, -1)  # any row of each item
    example[rows.item] = np.arange(len(rows.item))
    properties = [name for name in others if _same_as(rows.frame[name], example[rows.item])]
    source = pl.Series(example).replace(-1, None)
    taken = {*table.frame.columns, "key", "scoring", "max_score"}
    added = [rows.frame[name].gather(source) for name in properties if name not in taken]
    if layout.item not in table.frame.columns:
        added.append(table.frame["item"].alias(layout.item))
    return replace(table, frame=table.frame.hstack(added)), [name for name in others if name not in properties]


def _partitions(
    rows: _Rows, persons: pl.DataFrame, table: ItemTable, varying: list[str], layout: Layout
) -> tuple[tuple[Partition, ...], np.ndarray]:
    rules = [table.rules[item] for item in table.scaled]
    kept = np.flatnonzero(rows.cells != NOT_GIVEN)
    plan = partition(persons, layout.cluster, len(kept))
    person = rows.person[kept] if plan.order is None else np.argsort(plan.order)[rows.person[kept]]
    persons = persons if plan.order is None else persons[plan.order]
    kept = kept[np.argsort(person * table.frame.height + rows.item[kept], kind="stable")]
    offsets = np.r_[0, np.cumsum(np.bincount(person, minlength=persons.height))]
    item = (np.cumsum(table.frame["item"].is_in(table.scaled).to_numpy(), dtype=np.int32) - 1)[rows.item[kept]]
    cells, columns = rows.cells[kept], pick(rows.frame, varying)
    outcome = outcome_table(rules)[item, cells.astype(np.int16) - FIRST_CELL]
    answer = np.where(np.array([bool(rule.answers) for rule in rules])[item], cells, np.int8(NOT_GIVEN))
    highest = np.zeros(len(rules), np.int8)
    np.maximum.at(highest, item, cells)

    def part(start: int, stop: int) -> Partition:
        span = slice(offsets[start], offsets[stop])
        own = columns[kept[span]] if varying else pl.DataFrame(height=len(item[span]))
        given = Given(offsets[start : stop + 1] - offsets[start], item[span], outcome[span], answer[span], own)
        return LongPartition(roster=persons[start:stop], text=layout.keys, everything=given)

    return tuple(part(*span) for span in plan.ranges), highest


def _derive(
    rows: _Rows,
    persons: pl.DataFrame,
    table: ItemTable,
    derivation: Derivation,
    varying: list[str],
    sources: Sources,
    unknowns: list[Unknown],
) -> tuple[tuple[Partition, ...], np.ndarray]:
    """Derivation works on a person's whole row, so the data become wide."""
    layout = sources.layout
    if varying:
        message = f"Items cannot be derived while {listing(varying)} vary within persons and items."
        raise refusal("bad rule", sources.name, message, "Leave those columns out, or derive the items beforehand.")
    matrix = np.full((table.frame.height, persons.height), NOT_GIVEN, np.int8)
    matrix[rows.item, rows.person] = rows.cells
    arrays = dict(zip(table.names, matrix, strict=True))
    booklets = persons[layout.booklet] if layout.booklet else None
    unknowns += derivation.apply(arrays, booklets, table.rules, partial(sources.place, persons))
    scaled = np.stack([arrays[item] for item in table.scaled])
    cells = pl.DataFrame(dict(zip(table.scaled, scaled, strict=True)))
    n_given = int(np.count_nonzero(scaled != NOT_GIVEN))
    return wide_partitions(persons, cells, n_given, table, layout), scaled.max(axis=1)
