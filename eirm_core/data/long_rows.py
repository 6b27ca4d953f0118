"""The rows of long data: read slice by slice, given common types, and cut down to the few that decide a question."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitioning import first_rows
from eirm_core.data.datasets.partitions import pick
from eirm_core.data.datasets.persons import covariate_notes, no_rows
from eirm_core.data.datasets.sources import Sources, match_columns, open_tables
from eirm_core.data.files import columns
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import Problem, raise_errors
from eirm_core.data.long_items import MOST_LABELS, OWN_RULES
from eirm_core.data.readers.table import ROW, Slice, Table

ANSWER = "\0answer"  # the response column


@dataclass(frozen=True)
class Seen:
    """What one slice holds."""

    n_rows: int
    survey: columns.Survey
    blanked: dict[str, int]
    answer_type: Any


@dataclass(frozen=True)
class Types:
    """The types that suit every slice. `text` names the columns of codes."""

    survey: columns.Survey
    text: tuple[str, ...]
    answers_as_text: bool

    def convert(self, frame: pl.DataFrame) -> pl.DataFrame:
        answers = columns.as_text(frame[ANSWER]) if self.answers_as_text else frame[ANSWER]
        return columns.convert(frame, self.survey, self.text).hstack([answers])


def open_long(data: Any, layout: Layout) -> tuple[Sources, list[Table]]:
    tables = open_tables(data, layout)
    return match_columns(tables, layout, [layout.item], [layout.id, str(layout.response)]), tables


def read_slice(sources: Sources, file: int, part: Slice) -> tuple[pl.DataFrame, Seen]:
    frame, header, response = sources.read(file, part), sources.headers[file], str(sources.layout.response)
    answers = header.tidied(pick(frame, [response])).to_series().alias(ANSWER)
    beside, blanked = sources.covariates(file, frame.drop(response))
    seen = Seen(frame.height, columns.survey(beside, header.decimal_comma), blanked, answers.dtype)
    return beside.hstack([answers]), seen


def common_types(slices: Sequence[Seen], sources: Sources) -> tuple[Types, list[Problem]]:
    if not any(one.n_rows for one in slices):
        raise no_rows(sources)
    layout, survey = sources.layout, columns.merge(one.survey for one in slices)
    unordered = any(layout.response in header.unordered for header in sources.headers)
    types = Types(survey, (*layout.keys, layout.item), unordered or len({one.answer_type for one in slices}) > 1)
    return types, covariate_notes(survey, sum((Counter(one.blanked) for one in slices), Counter()), sources)


def item_examples(frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """The few rows that give the same item table and the same item properties as all of them."""
    item = [layout.item] if layout.item in frame.columns else []
    first = first_rows(frame, item) if item else np.zeros(frame.height, np.uint32)
    kept = first == np.arange(frame.height)
    if rules := [name for name in OWN_RULES if name in frame.columns]:
        kept |= first_rows(frame, [*item, *rules]) == np.arange(frame.height)
    kept[frame[ANSWER].arg_unique().head(MOST_LABELS).to_numpy()] = True
    kept[list(_first_changes(frame, first).values())] = True
    return frame.filter(kept)


def person_examples(frame: pl.DataFrame, first: np.ndarray) -> pl.DataFrame:
    """The few rows that show which columns vary within a person; `first` is the first row of each row's person."""
    changes = list(_first_changes(frame, first).values())
    return frame[sorted({0, *changes, *first[changes].tolist()})]


def constant_columns(examples: pl.DataFrame, sources: Sources) -> list[str]:
    """Those that are constant within persons, as every required one must be."""
    first = first_rows(examples, [sources.layout.id])
    changes, problems = _first_changes(examples, first), []
    for name in (name for name in sources.layout.required if name in changes):
        row, column = changes[name], examples[name]
        message = f"{name!r} is {column[row]!r} here, but {column[int(first[row])]!r} in the person's first row."
        remedy = "Give each person one value, and an id that is unique across schools and files."
        problems.append(Problem("error", "repeated id", sources.place(examples, row), message, remedy))
    raise_errors(problems)
    return [name for name in examples.columns if name not in (ROW, ANSWER, *changes)]


def _first_changes(frame: pl.DataFrame, first: np.ndarray) -> dict[str, int]:
    """For each column, the earliest row that differs from the first of its group, if any does."""
    changes = {}
    for column in (column for column in frame if column.name not in (ROW, ANSWER)):
        for n_rows in (1000, len(first)):  # most columns that vary do so at once
            if (differs := column.head(n_rows).ne_missing(column.gather(first[:n_rows]))).any():
                changes[column.name] = differs.arg_true()[0]
                break
    return changes
