"""Data to which a fit is applied. They may lack responses, and each column keeps the role that it had in the fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitioning import first_rows
from eirm_core.data.datasets.partitions import LongPartition, pick
from eirm_core.data.datasets.persons import enrol, no_rows, read_covariates
from eirm_core.data.datasets.sources import Sources, match_columns, open_tables
from eirm_core.data.files.columns import as_text
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import listing, missing_column, raise_errors
from eirm_core.data.files.text import as_code, respell
from eirm_core.data.items import marking
from eirm_core.data.items.dataset import NOT_GIVEN, Dataset, Given, MissingRules, Partition
from eirm_core.data.load import load
from eirm_core.data.readers.table import ROW, Table
from eirm_core.errors import DataError
from eirm_core.model.design.grouping import Units
from eirm_core.model.design.responses import ITEM_ROW, ResponseReader
from eirm_core.results.new_data.new_items import NewItems
from eirm_core.results.record.saved_model import SavedModel

RESPONSE = "response"  # the column of long data, where the fit was made on wide data


class NewData:
    """A case is one person meeting one item: a row of long data, or a cell of wide data.

    frame   : the data in the caller's order, without the responses
    answers : the response columns that the data have, as they were written
    persons : a row for each, in order of first appearance; the id is text
    own     : the columns of long data that are read case by case
    """

    def __init__(self, frozen: SavedModel, data: Any, items: Any, layout: Layout) -> None:
        self.frozen, self.data = frozen, data
        tables = open_tables(data, layout)
        sources = _sources(frozen, tables, layout)
        self.layout, self.columns = sources.layout, sources.columns
        if response := self.layout.response:
            self._read(tables, sources, [response])
            names = self._item_names(response)
            distinct = names.unique(maintain_order=True).to_list()
            self.items = NewItems.of(frozen, items, distinct, distinct, self.layout)
            self._names = names.replace(respell(distinct, self.items.table.names))
        else:
            others = [name for name in self.columns if name not in (layout.id, *frozen.person_variables)]
            self.items = NewItems.of(frozen, items, others, [], self.layout)
            self._read(tables, sources, self.items.table.scaled)
            self._require_items()
        varying = {*frozen.response_variables, *frozen.item_variables} - {"item", self.layout.item}
        self.own = [name for name in self.frame.columns if name in varying] if response else []
        self._enrol(sources)

    @property
    def has_responses(self) -> bool:
        given = any(column.null_count() < len(column) for column in self.answers)
        return given or any(self._has_parts(item) for item in self.items.chosen)

    @cached_property
    def person(self) -> np.ndarray:
        """(n_cases,) rows of `persons`."""
        return self._person_of_row if self.layout.response else np.repeat(self._person_of_row, len(self.items.chosen))

    @cached_property
    def item(self) -> np.ndarray:
        """(n_cases,) rows of `items.frame`; -1 for an item that was not calibrated, or a row that was left blank."""
        if self.layout.response:
            return np.where(self._blank_rows(), np.int32(-1), self._rows_of(self._names))
        return np.tile(self._rows_of(pl.Series(self.items.chosen)), self.persons.height)

    def labels(self) -> pl.DataFrame:
        """The id and the item of each case."""
        names = self._names if self.layout.response else self.items.frame["item"].gather(self.item)
        return pl.DataFrame([self.persons[self.layout.id].gather(self.person), names.alias(self.layout.item)])

    def variables(self, names: Sequence[str], cases: np.ndarray) -> pl.DataFrame:
        """These variables for cases of calibrated items, wherever each is kept."""

        def column(name: str) -> pl.Series:
            if name == ITEM_ROW:
                return pl.Series(name, self.item[cases])
            if name in self.own:
                return self.frame[name].gather(cases)
            frame, rows = (self.persons, self.person) if name in self.persons else (self.items.frame, self.item)
            return frame[name].gather(rows[cases])

        return pl.DataFrame([column(name) for name in dict.fromkeys(names)])

    def cells(self, key: list[str]) -> pl.DataFrame:
        """The distinct values of ITEM_ROW and `key` among the cases."""
        id = self.layout.id
        if self.layout.response:
            cases = self.variables([id, ITEM_ROW, *key], np.flatnonzero(self.item >= 0))
            return Units.of(cases, [ITEM_ROW, *key], id).values
        items = pl.DataFrame({ITEM_ROW: self._rows_of(pl.Series(self.items.chosen))})
        return items.join(Units.of(self.persons, key, id).values, how="cross") if key else items

    def unanswered(self) -> Dataset:
        """The items and the columns' roles, without partitions."""
        nothing = pl.DataFrame(schema={"item": pl.String, "reason": pl.String})
        roles = tuple(self.persons.columns), tuple(self.own)
        return Dataset(self.layout.id, self.items.frame, nothing, *roles, (), self.persons.height, ())

    def answered(self, rules: MissingRules) -> tuple[Dataset, np.ndarray]:
        """The scored responses with no school split, and the row of `persons` for each person of the dataset."""
        levels, id = self.frozen.levels, self.layout.id
        layout = replace(self.layout, cluster=tuple(levels[0]) if levels else ())
        loaded = load(
            self.data, self.items.rules(self.items.table.scaled if layout.response else self.items.chosen), layout
        )
        reader = ResponseReader.of(loaded, rules, np.ones(loaded.items.height, bool))
        row_of_item = self._rows_of(loaded.items["item"])
        order = Units(self.persons.select(id)).index(loaded.persons([id]))
        partitions: list[Partition] = []
        start = 0
        for partition in loaded.partitions:
            read = reader.read(partition, self.own)
            roster = self.persons[order[start : (start := start + len(read.offsets) - 1)]]
            columns = pick(read.columns, self.own) if self.own else pl.DataFrame(height=len(read.item))
            given = Given(
                read.offsets, row_of_item[read.item], read.score, np.full_like(read.score, NOT_GIVEN), columns
            )
            partitions.append(LongPartition(roster=roster, text=(), everything=given))
        return replace(self.unanswered(), partitions=tuple(partitions)), order

    def _blank_rows(self) -> np.ndarray:
        """Rows of long data that lack both response and predictor, like the response time of an item not given."""
        gaps = [self.frame[name].is_null().to_numpy() for name in self.frozen.response_variables]
        if not (np.any(gaps) and self.has_responses):
            return np.zeros(self.frame.height, bool)
        codes, index = marking.distinct(self.answers.to_series())
        unanswered = {None, *map(as_code, (*self.layout.not_given, *self.layout.not_reached))}
        return np.any(gaps, axis=0) & np.array([code in unanswered for code in codes])[index]

    def _rows_of(self, names: pl.Series) -> np.ndarray:
        rows = names.cast(pl.String).cast(pl.Enum(self.items.frame["item"]), strict=False).to_physical()
        return rows.cast(pl.Int32).fill_null(-1).to_numpy()

    def _read(self, tables: list[Table], sources: Sources, responses: Sequence[str]) -> None:
        frames = [(file, sources.read(file, part)) for file, table in enumerate(tables) for part in table.slices()]
        if not any(frame.height for _, frame in frames):
            raise no_rows(sources)
        beside = [(file, frame.drop(responses, strict=False)) for file, frame in frames]
        self.frame = read_covariates(sources, beside, text=[self.layout.item])[0]
        answers = [pick(frame, [ROW, *(name for name in responses if name in frame)]) for _, frame in frames]
        self.answers = pl.concat(answers, how="diagonal_relaxed").drop(ROW)

    def _item_names(self, response: str) -> pl.Series:
        """Without an item column, all rows count as one item, as they do in a fit."""
        name = self.layout.item
        if name not in self.frame:
            return pl.repeat(response, self.frame.height, eager=True)
        Units.of(self.frame, [name], self.layout.id)
        return as_text(self.frame[name])

    def _has_parts(self, item: str) -> bool:
        return any(part in self.columns for part in self.items.table.parts.get(item, ()))

    def _require_items(self) -> None:
        absent = [item for item in self.items.chosen if item not in self.answers and not self._has_parts(item)]
        if not self.items.chosen:
            raise DataError("None of the items in `items` was calibrated. List some that were.")
        if absent and len(absent) < len(self.items.chosen):
            raise DataError(
                f"The data have no column for the items {listing(absent)}. If they were not given, "
                "list those that were in `items`. If they are made of parts, pass the item table."
            )

    def _enrol(self, sources: Sources) -> None:
        id, frame = self.layout.id, self.frame
        if id not in frame:
            frame = frame.with_columns(pl.int_range(1, frame.height + 1).alias(id))
        first = first_rows(frame, [id]) if self.layout.response else np.arange(frame.height)
        firsts, self._person_of_row = np.unique(first, return_inverse=True)
        names = [
            name for name in dict.fromkeys([*self.frozen.person_variables, *self.layout.required]) if name in frame
        ]
        for name in names if self.layout.response else ():
            if len(odd := frame[name].ne_missing(frame[name].gather(first)).arg_true()):
                raise DataError(
                    f"{sources.place(frame, odd[0])}: '{name}' differs from the person's first row, but in the fit it "
                    "describes a person. Give each person one value, or give these rows ids of their own."
                )
        persons, problems = enrol(pick(frame, [*names, ROW])[firsts], sources, sources.columns)
        absent = [name for name in self.frozen.person_variables if name not in persons]
        absent += [name for name in self.frozen.response_variables if name not in self.own]
        raise_errors([*problems, *(missing_column(name, sources.name, sources.columns) for name in absent)])
        kept = dict.fromkeys([*self.frozen.person_variables, *self.layout.weights])
        self.persons = pick(persons, list(kept)).with_columns(as_text(persons[id]))


def read_ids(data: Any, layout: Layout) -> pl.Series:
    """As text, in order of first appearance."""
    tables = open_tables(data, layout)
    sources = match_columns(tables, replace(layout, missing_values={}), [], [layout.id])
    slices = ((file, part) for file, table in enumerate(tables) for part in table.slices())
    frames = [(file, pick(sources.read(file, part), [layout.id])) for file, part in slices]
    return as_text(read_covariates(sources, frames)[0][layout.id]).unique(maintain_order=True)


def _sources(frozen: SavedModel, tables: list[Table], layout: Layout) -> Sources:
    """Data are long if they have an item column, and wide if they have items as columns; otherwise as in the fit."""
    items, response = frozen.items["item"].to_list(), layout.response or RESPONSE
    variables = [*frozen.person_variables, *frozen.item_variables, *frozen.response_variables]
    sources = match_columns(tables, layout, [layout.item, response, *items, *variables], [])
    present = set(sources.columns)
    is_long = layout.item in present or (bool(layout.response) and not present & (set(items) - {response}))
    present |= set(layout.required if layout.background else ())
    layout = replace(
        layout,
        response=response if is_long else None,
        repeats=is_long,
        cluster=tuple(name for name in layout.cluster if name in present),
        weights=tuple(name for name in layout.weights if name in present),
        booklet=layout.booklet if layout.booklet in present else None,
        missing_values={name: codes for name, codes in layout.missing_values.items() if name in present},
    )
    return replace(sources, layout=layout)
