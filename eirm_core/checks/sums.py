"""All that the checks need from the responses, as sums that add up over partitions."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from eirm_core.checks import kernels
from eirm_core.data.files.columns import as_text
from eirm_core.data.items.dataset import Dataset, Given, MissingRules, Partition
from eirm_core.data.items.rules import FIRST_CELL
from eirm_core.engine import Engine

MOST_FORMS = 500  # in one partition; an adaptive test has about as many as persons
MOST_LEVELS = 300


@dataclass(frozen=True)
class FormSums:
    """Persons of one booklet who were given the same items. `sums` are those of `kernels.add_forms`."""

    n_persons: int
    sums: np.ndarray

    def __add__(self, other: "FormSums") -> "FormSums":
        return FormSums(self.n_persons + other.n_persons, self.sums + other.sums)


@dataclass(frozen=True)
class CheckSums:
    """
    answers    : (n_items, n_cells, kernels.N_SUMS)
    roots      : (n_items,) the first item that each is linked to through persons
    forms      : by booklet and a hash of the items
    booklets   : the persons in each
    unanswered : the ids of the persons with no score
    levels     : the values of the columns that look like factors
    """

    answers: np.ndarray
    roots: np.ndarray
    forms: dict[tuple[str | None, int], FormSums]
    booklets: Counter[str | None]
    unanswered: pl.Series
    levels: dict[str, set[str]]

    def __add__(self, other: "CheckSums") -> "CheckSums":
        shared = {key: form + other.forms[key] for key, form in self.forms.items() if key in other.forms}
        return CheckSums(
            self.answers + other.answers,
            _join(self.roots, other.roots),
            self.forms | other.forms | shared,
            self.booklets + other.booklets,
            pl.concat([self.unanswered, other.unanswered]),
            {name: self.levels.get(name, set()) | other.levels.get(name, set()) for name in self.levels | other.levels},
        )


@dataclass(frozen=True)
class _Task:
    id: str
    booklet: str | None
    factors: tuple[str, ...]
    response_columns: tuple[str, ...]
    rules: MissingRules
    max_score: np.ndarray
    n_cells: int

    def __call__(self, partition: Partition) -> CheckSums:
        given = partition.given(self.response_columns)
        score, n_items, n_persons = self.rules.apply(given.outcome), len(self.max_score), len(given.offsets) - 1
        answers = np.zeros((n_items, self.n_cells, kernels.N_SUMS))
        n_scored, digest = np.empty(n_persons, np.int64), np.empty(n_persons, np.int64)
        offsets, item, outcome, answer = map(_fixed, (given.offsets, given.item, given.outcome, given.answer))
        kernels.add_answers(offsets, item, outcome, answer, score, _fixed(self.max_score), answers, n_scored, digest)
        booklet = as_text(partition.persons([self.booklet]).to_series()) if self.booklet else None
        unanswered = np.flatnonzero(n_scored == 0)
        ids = partition.persons([self.id]).to_series() if len(unanswered) else pl.Series(dtype=pl.String)
        return CheckSums(
            answers,
            _roots(given.offsets, given.item, score, np.ones(n_items, bool), np.arange(n_items)),
            _forms(given, digest, booklet),
            Counter() if booklet is None else Counter(dict(booklet.rename("booklet").value_counts().iter_rows())),
            ids.cast(pl.String).gather(unanswered).alias(self.id),
            levels_of(partition.persons(self.factors)) | levels_of(given.columns),
        )


def add_up(dataset: Dataset, engine: Engine, rules: MissingRules, booklet: str | None) -> CheckSums:
    max_score = dataset.items["max_score"].to_numpy(writable=True)
    n_cells = max(int(max_score.max()) + 1, *map(len, dataset.answers.values()), 0) - FIRST_CELL
    first = dataset.partitions[0].persons([name for name in dataset.person_columns if name != dataset.id])
    task = _Task(dataset.id, booklet, tuple(levels_of(first)), dataset.response_columns, rules, max_score, n_cells)
    return reduce(add, engine.map(task, dataset.partitions))


def relink(sums: CheckSums, dataset: Dataset, engine: Engine, rules: MissingRules, usable: np.ndarray) -> CheckSums:
    """With only the links that run through usable items."""
    return replace(sums, roots=reduce(_join, engine.map(partial(_link, rules, usable), dataset.partitions)))


def levels_of(frame: pl.DataFrame) -> dict[str, set[str]]:
    text = (column.unique().drop_nulls() for column in frame if column.dtype == pl.String)
    return {levels.name: set(levels) for levels in text if len(levels) <= MOST_LEVELS}


def _forms(given: Given, digest: np.ndarray, booklet: pl.Series | None) -> dict[tuple[str | None, int], FormSums]:
    persons = pl.DataFrame({"digest": digest, "length": np.diff(given.offsets)}).with_row_index("person")
    persons = persons.with_columns(booklet=pl.lit(None, pl.String) if booklet is None else booklet)
    forms = persons.filter(pl.col("length") > 0).group_by("booklet", "digest", "length", maintain_order=True)
    common = forms.agg("person", n=pl.len()).sort("n", descending=True, maintain_order=True).head(MOST_FORMS)
    row = np.full(len(digest), -1)
    row[common["person"].explode().to_numpy()] = np.repeat(np.arange(common.height), common["n"])
    sums = np.zeros((common.height, 2 + max(common["length"], default=0)))
    kernels.add_forms(_fixed(given.offsets), _fixed(given.outcome), row, sums)
    return {
        (name, key): FormSums(n, own[: 2 + length])
        for (name, key, length, n), own in zip(common.drop("person").iter_rows(), sums, strict=True)
    }


def _link(rules: MissingRules, usable: np.ndarray, partition: Partition) -> np.ndarray:
    responses = partition.responses(rules)
    return _roots(responses.offsets, responses.item, responses.score, usable, np.arange(len(usable)))


def _join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Links each item to its root in the second, as if one person had answered the two."""
    n = len(first)
    pairs = np.column_stack([np.arange(n), second]).ravel().astype(np.int32)
    return _roots(np.arange(n + 1) * 2, pairs, np.zeros(2 * n, np.int8), np.ones(n, bool), first.copy())


def _roots(
    offsets: np.ndarray, item: np.ndarray, score: np.ndarray, usable: np.ndarray, parent: np.ndarray
) -> np.ndarray:
    kernels.link(_fixed(offsets), _fixed(item), _fixed(score), _fixed(usable), parent)
    return parent


def _fixed(array: np.ndarray) -> np.ndarray:
    """Polars hands out read-only arrays, and a kernel would compile once more for each mixture with others."""
    view = array.view()
    view.flags.writeable = False
    return view
