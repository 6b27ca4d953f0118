"""What follows from several responses of a person: items made of parts, and items not reached."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout, Trailing
from eirm_core.data.files.problems import DataProblems, Problem, listing, missing_column, raise_errors, refusal
from eirm_core.data.files.text import as_code, respell
from eirm_core.data.items.dataset import INVALID, NOT_GIVEN, NOT_REACHED, OMITTED
from eirm_core.data.items.item_table import ItemTable
from eirm_core.data.items.marking import UNKNOWN, Unknown, distinct, look_up, take_unknown
from eirm_core.data.items.rules import FIRST_CELL, Rule, outcome_table
from eirm_core.data.readers.table import DeclaredMissing
from eirm_core.data.readers.tables import read_table

Cells = dict[str, np.ndarray]
Blocks = dict[str | None, list[list[str]]]


class UnknownOrder(DataProblems):
    """`person` is the first of those at hand whose order of items is not known."""

    person = 0


@dataclass(frozen=True)
class Derivation:
    """
    read   : the items whose answers are read from the data
    passed : those of them that only show how far a person got
    wholes : the parts of each item that the data lack
    blocks : for each booklet (None if all share one order), its timed blocks as items in order
    """

    read: tuple[str, ...]
    passed: frozenset[str]
    wholes: dict[str, list[str]]
    trailing: Trailing | None
    blocks: Blocks

    @property
    def needed(self) -> bool:
        return bool(self.wholes or self.trailing)

    def look_up(self, rule: Rule, codes: Sequence[str | None], declared: DeclaredMissing | None) -> np.ndarray:
        """The cell of each code. Where an item is not scored, any answer will do."""
        cells = look_up(rule, codes, declared)
        return np.where(cells == UNKNOWN, np.int8(0), cells) if rule.item in self.passed else cells

    def apply(
        self, cells: Cells, booklets: pl.Series | None, rules: dict[str, Rule], place: Callable[[int], str]
    ) -> list[Unknown]:
        """Changes and extends `cells`."""
        if self.trailing:
            self._mark_not_reached(cells, booklets, self.trailing, place)
        unknowns = []
        for item, parts in self.wholes.items():
            outcomes = np.stack(
                [outcome_table([rules[part]])[0][cells[part].astype(int) - FIRST_CELL] for part in parts]
            )
            total, kind = np.maximum(outcomes, 0).sum(axis=0), _kind_of_whole(outcomes)
            codes = [str(score) for score in range(total.max(initial=0) + 1)]
            cells[item] = np.where(kind < 0, kind, look_up(rules[item], codes, None)[total]).astype(np.int8)
            if len(rows := np.flatnonzero(cells[item] == UNKNOWN)):
                unknowns.append(take_unknown(item, cells[item], rows, codes, total, place))
        return unknowns

    def _mark_not_reached(
        self, cells: Cells, booklets: pl.Series | None, trailing: Trailing, place: Callable[[int], str]
    ) -> None:
        n_persons = len(next(iter(cells.values())))
        codes, index = (
            ([None], np.zeros(n_persons, int)) if booklets is None or None in self.blocks else distinct(booklets)
        )
        faults = []
        for position in np.unique(index):
            rows = np.flatnonzero(index == position)
            if codes[position] not in self.blocks:
                if (given := np.any([column[rows] != NOT_GIVEN for column in cells.values()], axis=0)).any():
                    message = f"The order of the items in booklet {codes[position]!r} is not known."
                    faults.append((rows[given][0], message, f"Add it to {trailing.order}."))
                continue
            for block in self.blocks[codes[position]]:
                answers = np.stack([cells[item][rows] for item in block])
                absent = answers == NOT_GIVEN
                if trailing.order is None and len(gaps := np.flatnonzero(absent.any(axis=0) & ~absent.all(axis=0))):
                    message = "This person was not given every item, so the item table cannot tell their order."
                    faults.append((rows[gaps[0]], message, "Give `trailing` an `order` table."))
                for item, marked in zip(block, _trailing_omissions(answers, trailing), strict=True):
                    cells[item][rows[marked]] = NOT_REACHED
        if faults:
            person, message, remedy = min(faults)
            error = UnknownOrder([Problem("error", "unknown booklet", place(person), message, remedy)])
            error.person = int(person)
            raise error


def plan_derivation(table: ItemTable, present: Collection[str], layout: Layout) -> Derivation:
    wholes = {item: table.parts[item] for item in table.scaled if item not in present and item in table.parts}
    read = [name for item in table.scaled for name in wholes.get(item, [item])]
    if any(item not in table.rules for item in read):
        raise_errors(table.problems)
    if nested := [part for parts in wholes.values() for part in parts if part in table.parts and part not in present]:
        message = f"{listing(nested)} is a part, and is itself made of parts."
        raise refusal("bad rule", table.name, message, "Name the final item in the `part_of` of each part.")
    if not layout.trailing:
        return Derivation(tuple(dict.fromkeys(read)), frozenset(), wholes, None, {})
    # An answer to an item that is not calibrated still shows that the person got that far.
    scored = set(read)
    read = [item for item in table.rules if item in scored or item in present]
    passed = frozenset(read) - scored
    return Derivation(tuple(read), passed, wholes, layout.trailing, _blocks(layout.trailing.order, read, table, layout))


def _trailing_omissions(answers: np.ndarray, trailing: Trailing) -> np.ndarray:
    """(n_items, n_persons) cells in the order of presentation, to a mask of the same shape."""
    unanswered = (answers == OMITTED) | (answers == NOT_REACHED) | (answers == NOT_GIVEN)
    run = np.logical_and.accumulate(unanswered[::-1])[::-1] & (answers != NOT_GIVEN)
    marked = run & (run.sum(axis=0) >= trailing.run)
    return marked & (run.cumsum(axis=0) > 1) if trailing.keep_first else marked


def _kind_of_whole(outcomes: np.ndarray) -> np.ndarray:
    """0 where the whole has a score: all its parts were given, and at least one was answered."""
    cases = [
        (outcomes == NOT_GIVEN).any(axis=0),
        (outcomes >= 0).any(axis=0),
        (outcomes == NOT_REACHED).all(axis=0),
        (outcomes == INVALID).any(axis=0),
    ]
    return np.select(cases, [NOT_GIVEN, 0, NOT_REACHED, INVALID], OMITTED)


def _blocks(source: str | None, read: list[str], table: ItemTable, layout: Layout) -> Blocks:
    if source is None:
        return {None: [read]}
    name, order = storage.display(source), read_table(source, ["position"], text=["item", "booklet", "block"])
    raise_errors(missing_column(column, name, order.columns) for column in ("item", "position") if column not in order)
    spelling = respell(order["item"].drop_nulls().unique().to_list(), table.names)
    order = order.with_columns(pl.col("item").replace(spelling))
    faults = _order_faults(order, [item for item in read if item not in table.unscaled], layout)
    raise_errors(
        Problem("error", "bad order", name, fault, "Give each item's position in each booklet.") for fault in faults
    )
    blocks: dict[str | None, dict[str | None, list[str]]] = {}
    for row in order.sort("position").filter(pl.col("item").is_in(read)).iter_rows(named=True):
        blocks.setdefault(as_code(row.get("booklet")), {}).setdefault(row.get("block"), []).append(row["item"])
    return {booklet: list(timed.values()) for booklet, timed in blocks.items()}


def _order_faults(order: pl.DataFrame, items: list[str], layout: Layout) -> list[str]:
    faults, listed = [], set(order["item"])
    if not order["position"].dtype.is_numeric() or order["position"].has_nulls():
        faults.append("A position is missing or is not a number.")
    if "booklet" in order.columns and not layout.booklet:
        faults.append("It lists booklets, but the setting `booklet` names no column.")
    if absent := [item for item in items if item not in listed]:
        faults.append(f"It lacks the items {listing(absent)}.")
    return faults
