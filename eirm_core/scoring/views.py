"""A dataset as a later stage needs it: other items, some of the persons, further columns. Nothing is copied."""

import hashlib
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
import polars as pl

from eirm_core.data.dataset import Dataset, Given, MissingRules, Partition, Responses
from eirm_core.engine import Engine
from eirm_core.errors import DataError

# A view has these columns and none of the user's, so no names can clash.
ID, WEIGHT, SCHOOL = "id", "weight", "school"
BATCH = 256  # partitions whose results the driver holds at once
Result = TypeVar("Result")


class Derived(Protocol):
    """Columns that are computed from others."""

    @property
    def names(self) -> list[str]: ...

    @property
    def needs(self) -> list[str]: ...

    def __call__(self, persons: pl.DataFrame) -> pl.DataFrame: ...


@dataclass(frozen=True)
class Selection:
    """The persons who have this value, as text, in this column."""

    column: str
    value: str

    def rows(self, partition: Partition) -> np.ndarray:
        return (partition.persons([self.column])[self.column].cast(pl.String) == self.value).fill_null(False).to_numpy()


@dataclass(frozen=True)
class Lens:
    """
    row_of_item : for each of the dataset's items, its row among the view's, or -1
    weight      : the column, and the total that it is divided by
    label       : a column with one value, which also keeps ids apart from another dataset's
    """

    id: str
    row_of_item: np.ndarray
    weight: tuple[str | None, float]
    school: tuple[str, ...]
    label: tuple[str, str] | None
    selection: Selection | None
    derived: Derived | None


@dataclass(frozen=True)
class ViewPartition:
    base: Partition
    lens: Lens

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.base.key.encode() + pickle.dumps(self.lens)).hexdigest()

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        lens, (weight, total) = self.lens, self.lens.weight
        derived = lens.derived if lens.derived and set(columns) & set(lens.derived.names) else None
        needs = [lens.id, *lens.school, *filter(None, [weight]), *(derived.needs if derived else ())]
        base = self.base.persons(list(dict.fromkeys(needs)))
        base = base.filter(lens.selection.rows(self.base)) if lens.selection else base
        own = {ID: base[lens.id], WEIGHT: base[weight] / total if weight else np.full(base.height, 1 / total)}
        if lens.school:
            own[SCHOOL] = joint_key(base, lens.school)
        if lens.label:
            own |= {ID: f"{lens.label[1]} " + base[lens.id], lens.label[0]: np.full(base.height, lens.label[1])}
        frame = pl.DataFrame(own)
        return (frame.hstack(derived(base)) if derived else frame).select(columns)

    def responses(self, rules: MissingRules, columns: Sequence[str] = ()) -> Responses:
        whole = self.base.responses(rules)
        offsets, item, kept = self._kept(whole.offsets, whole.item)
        return Responses(offsets, item, whole.score[kept], pl.DataFrame(height=len(item)))

    def given(self, columns: Sequence[str] = ()) -> Given:
        whole = self.base.given()
        offsets, item, kept = self._kept(whole.offsets, whole.item)
        return Given(offsets, item, whole.outcome[kept], whole.answer[kept], pl.DataFrame(height=len(item)))

    def _kept(self, offsets: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | slice]:
        row, selection = self.lens.row_of_item.take(item), self.lens.selection
        if not selection and self.lens.row_of_item.min() >= 0:
            return offsets, row, slice(None)
        chosen = selection.rows(self.base) if selection else np.ones(len(offsets) - 1, bool)
        kept = np.flatnonzero((row >= 0) & np.repeat(chosen, np.diff(offsets)))
        return np.append(0, np.searchsorted(kept, offsets[1:][chosen])), row[kept], kept


def view(
    dataset: Dataset,
    items: pl.DataFrame,
    *,
    weight: str | None = None,
    school: tuple[str, ...] = (),
    names: Mapping[str, str] | None = None,
    label: tuple[str, str] | None = None,
    selection: Selection | None = None,
) -> Dataset:
    """items: item, domain, model and max_score; `names` renames the dataset's to match. The weights add up to 1."""
    rows = {item: row for row, item in enumerate(items["item"])}
    own = [(names or {}).get(item, item) for item in dataset.items["item"].cast(pl.String)]
    for item, top in zip(own, dataset.items["max_score"], strict=True):
        if item in rows and top > (known := items["max_score"][rows[item]]):
            raise DataError(f"Item '{item}' is scored up to {top} here, but has parameters for scores up to {known}.")
    total = float(dataset.persons([weight])[weight].sum()) if weight else dataset.n_persons
    row_of_item = np.array([rows.get(item, -1) for item in own], np.int32)
    lens = Lens(dataset.id, row_of_item, (weight, total), school, label, selection, None)
    counts = [int(selection.rows(part).sum()) if selection else 1 for part in dataset.partitions]
    return Dataset(
        id=ID,
        items=items.select("item", "max_score", "model", "domain"),
        unscaled=dataset.unscaled.clear(),
        person_columns=(ID, WEIGHT, *[SCHOOL] * bool(school), *(label or ())[:1]),
        response_columns=(),
        cluster=(),
        n_persons=sum(counts) if selection else dataset.n_persons,
        partitions=tuple(ViewPartition(part, lens) for part, n in zip(dataset.partitions, counts, strict=True) if n),
    )


def with_derived(dataset: Dataset, derived: Derived) -> Dataset:
    parts = tuple(ViewPartition(part.base, replace(part.lens, derived=derived)) for part in parts_of(dataset))
    return replace(dataset, person_columns=(*dataset.person_columns, *derived.names), partitions=parts)


def parts_of(dataset: Dataset) -> list[ViewPartition]:
    return [part for part in dataset.partitions if isinstance(part, ViewPartition)]


def domain_formula(items: pl.DataFrame, predictors: Sequence[str] = (), school_effects: str = "none") -> str:
    """For a view: the domains are correlated, and each has its own regression."""
    several = items["domain"].n_unique() > 1
    each = "0 + domain" if several else "1"
    regression = [f"trait(({' + '.join(predictors)}){':domain' * several})"] if predictors else []
    schools = {"none": [], "shared": [f"(1 | {SCHOOL})"], "each": [f"({each} | {SCHOOL})"]}[school_effects]
    return " + ".join(["~ 0 + item", *regression, f"({each} | {ID})", *schools])


def joint_key(persons: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    """Missing where any of the columns is."""
    parts = [pl.lit(persons[name]).cast(pl.String) for name in columns]
    return pl.select(pl.concat_str(parts, separator=":")).to_series()


def in_batches(engine: Engine, task: Callable[[Any], Result], pieces: Sequence[Any]) -> Iterator[Result]:
    """Like `engine.map`, for results that are too large to collect all at once."""
    for start in range(0, len(pieces), BATCH):
        yield from engine.map(task, pieces[start : start + BATCH])
