"""A dataset as a later stage needs it: other items, some of the persons, further columns. Nothing is copied."""

import hashlib
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitions import pick
from eirm_core.data.files.columns import as_text
from eirm_core.data.items.dataset import Dataset, Given, MissingRules, Partition, Responses
from eirm_core.engine import Engine
from eirm_core.errors import DataError

# A view has these columns and none of the user's, so no names can clash.
ID, WEIGHT, SCHOOL, STRATUM = "id", "weight", "school", "stratum"
BATCH = 256  # partitions whose results the driver holds at once
Result = TypeVar("Result")


class DerivedColumns(Protocol):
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
        return (as_text(partition.persons([self.column]).to_series()) == self.value).fill_null(False).to_numpy()


@dataclass(frozen=True)
class Lens:
    """
    row_of_item : for each of the dataset's items, its row among the view's, or -1
    weight      : the column, and the total that it is divided by
    label       : keeps ids and schools apart from another dataset's
    """

    id: str
    row_of_item: np.ndarray
    weight: tuple[str | None, float]
    school: tuple[str, ...]
    label: str | None
    selection: Selection | None
    derived: DerivedColumns | None


@dataclass(frozen=True)
class ViewPartition:
    base: Partition
    lens: Lens

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.base.key.encode() + pickle.dumps(self.lens)).hexdigest()

    def original(self, columns: Sequence[str]) -> pl.DataFrame:
        """The user's own columns, for the persons in view."""
        persons = self.base.persons(list(dict.fromkeys(columns)) or [self.lens.id])
        return pick(persons.filter(self.lens.selection.rows(self.base)) if self.lens.selection else persons, columns)

    def rows(self) -> np.ndarray:
        """Where the persons in view stand in the base."""
        selection = self.lens.selection
        return np.flatnonzero(selection.rows(self.base)) if selection else np.arange(self.original([]).height)

    def n_responses(self, rules: MissingRules, domain: np.ndarray, n_domains: int | None = None) -> np.ndarray:
        """(n_persons, n_domains), given each item's domain: the responses that count in its likelihood."""
        responses, weight = self.responses(rules), self.persons([WEIGHT]).to_numpy()
        n_persons, n_domains = len(weight), n_domains or domain.max() + 1
        place = np.repeat(np.arange(n_persons) * n_domains, np.diff(responses.offsets)) + domain[responses.item]
        return np.bincount(place, minlength=n_persons * n_domains).reshape(n_persons, n_domains) * (weight > 0)

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        lens, (weight, total) = self.lens, self.lens.weight
        derived = lens.derived if lens.derived and set(columns) & set(lens.derived.names) else None
        base = self.original([lens.id, *lens.school, *filter(None, [weight]), *(derived.needs if derived else ())])
        own = {ID: base[lens.id], WEIGHT: base[weight] / total if weight else np.full(base.height, 1 / total)}
        if lens.school:
            own[SCHOOL] = joint_key(base, lens.school)
        if lens.label:
            own |= {name: f"{lens.label} " + pl.Series(own[name]) for name in own.keys() & {ID, SCHOOL}}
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
    label: str | None = None,
    selection: Selection | None = None,
    properties: Sequence[str] = (),
) -> Dataset:
    """items: item, domain, model, max_score and any `properties`; `names` renames the dataset's to match.

    The weights add up to 1.
    """
    rows = {item: row for row, item in enumerate(items["item"])}
    own = [(names or {}).get(item, item) for item in dataset.items["item"].cast(pl.String)]
    for item, top in zip(own, dataset.items["max_score"], strict=True):
        if item in rows and top > (known := items["max_score"][rows[item]]):
            raise DataError(f"Item '{item}' is scored up to {top} here, but has parameters for scores up to {known}.")
    total = float(dataset.persons([weight])[weight].sum()) if weight else dataset.n_persons
    row_of_item = np.array([rows.get(item, -1) for item in own], np.int32)
    lens = Lens(dataset.id, row_of_item, (weight, total), school, label, selection, None)
    counts = [int(selection.rows(part).sum()) if selection else 1 for part in dataset.partitions]
    in_domain = {name: (items["domain"] == domain).cast(pl.Int8) for domain, name in _indicators(items).items()}
    return Dataset(
        id=ID,
        items=items.select("item", "max_score", "model", "domain", *properties, **in_domain),
        unscaled=dataset.unscaled.clear(),
        person_columns=(ID, WEIGHT, *[SCHOOL] * bool(school)),
        response_columns=(),
        cluster=(),
        n_persons=sum(counts) if selection else dataset.n_persons,
        partitions=tuple(ViewPartition(part, lens) for part, n in zip(dataset.partitions, counts, strict=True) if n),
    )


def with_derived(dataset: Dataset, derived: DerivedColumns) -> Dataset:
    parts = tuple(ViewPartition(part.base, replace(part.lens, derived=derived)) for part in parts_of(dataset))
    return replace(dataset, person_columns=(*dataset.person_columns, *derived.names), partitions=parts)


def parts_of(dataset: Dataset) -> list[ViewPartition]:
    return [part for part in dataset.partitions if isinstance(part, ViewPartition)]


def domain_formula(
    items: pl.DataFrame, predictors: Mapping[str, str | None] | None = None, school_effects: str = "none"
) -> str:
    """For a view: the domains are correlated, and each has its own regression.

    predictors : each with the one domain that it is for, or None
    """
    several, predictors, in_domain = items["domain"].n_unique() > 1, predictors or {}, _indicators(items)
    each = "0 + domain" if several else "1"
    common = [name for name, domain in predictors.items() if domain is None]
    terms = [f"({' + '.join(common)}){':domain' * several}"] if common else []
    terms += [f"{name}:{in_domain[domain]}" for name, domain in predictors.items() if domain is not None]
    regression = [f"trait({' + '.join(terms)})"] if terms else []
    schools = {"none": [], "shared": [f"(1 | {SCHOOL})"], "each": [f"({each} | {SCHOOL})"]}[school_effects]
    return " + ".join(["~ 0 + item", *regression, f"({each} | {ID})", *schools])


def _indicators(items: pl.DataFrame) -> dict[str, str]:
    """For each domain, the view's column that marks its items. A formula then need not quote the user's text."""
    return {domain: f"in_domain_{number}" for number, domain in enumerate(items["domain"].unique().sort(), 1)}


def joint_key(persons: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    """Missing where any of the columns is."""
    parts = [pl.lit(as_text(persons[name])) for name in columns]
    return pl.select(pl.concat_str(parts, separator=":")).to_series()


def in_batches(engine: Engine, task: Callable[[Any], Result], pieces: Sequence[Any]) -> Iterator[Result]:
    """Like `engine.map`, for results that are too large to collect all at once."""
    for start in range(0, len(pieces), BATCH):
        yield from engine.map(task, pieces[start : start + BATCH])
