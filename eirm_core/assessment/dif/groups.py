"""The groups of one variable, and views of a dataset in which groups have items of their own."""

import hashlib
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eirm_core.arrays import entries_of
from eirm_core.data.datasets.partitions import pick
from eirm_core.data.files.columns import as_text
from eirm_core.data.items.dataset import Dataset, Given, MissingRules, Partition, Responses
from eirm_core.errors import DesignError, listed

MAX_GROUPS = 500


@dataclass(frozen=True)
class Groups:
    """`labels` start with the reference; `sizes` are their numbers of persons.

    joined : the group that takes in the persons without a value; otherwise they are left out
    """

    variable: str
    labels: tuple[str, ...]
    sizes: tuple[int, ...]
    n_without_value: int
    joined: str | None = None

    @classmethod
    def of(cls, dataset: Dataset, variable: str, reference: str | None, joined: str | None = None) -> "Groups":
        """Unless it is named, the reference is the largest group."""
        values = dataset.persons([variable]).to_series().alias("value")
        present = values.drop_nulls().drop_nans() if values.dtype.is_float() else values.drop_nulls()
        counts = present.value_counts().sort("value")
        sizes = dict(zip(as_text(counts["value"]), counts["count"], strict=True))
        if joined is not None:
            sizes[joined] += len(values) - len(present)
        if not 2 <= len(sizes) <= MAX_GROUPS:
            raise DesignError(
                f"DIF compares 2 to {MAX_GROUPS} groups, and '{variable}' has {len(sizes):,}. "
                "Name another column, or cut a continuous one into bands."
            )
        reference = max(sizes, key=sizes.__getitem__) if reference is None else reference
        if values.dtype == pl.Boolean:
            reference = reference.lower()
        if reference not in sizes:
            raise DesignError(f"The reference '{reference}' is not a value of '{variable}': {listed(list(sizes), 30)}.")
        labels = (reference, *(label for label in sizes if label != reference))
        return cls(variable, labels, tuple(sizes[label] for label in labels), len(values) - sum(sizes.values()), joined)

    def only(self, numbers: Sequence[int] | np.ndarray) -> "Groups":
        labels, sizes = tuple(self.labels[k] for k in numbers), tuple(self.sizes[k] for k in numbers)
        return replace(self, labels=labels, sizes=sizes)

    def index(self, partition: Partition) -> np.ndarray:
        """(n_persons,) the place of each person's label, or -1."""
        values = as_text(partition.persons([self.variable]).to_series())
        values = values if self.joined is None else values.fill_null(self.joined)
        return values.cast(pl.Enum(self.labels), strict=False).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()


@dataclass(frozen=True)
class Regrouped:
    """A partition whose responses go to the item `item_of[group, item]`, or nowhere if that is -1.

    Persons of no listed group are left out. Without `groups`, all have the `label`.
    """

    inner: Partition
    variable: str
    groups: Groups | None
    label: str
    item_of: np.ndarray

    @property
    def key(self) -> str:
        recipe = (self.inner.key, self.variable, self.groups, self.label, self.item_of.tolist())
        return hashlib.sha256(pickle.dumps(recipe)).hexdigest()

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        frame = self.inner.persons([name for name in columns if name != self.variable])
        if self.groups is None:
            return pick(
                frame.with_columns(pl.repeat(self.label, frame.height, eager=True).alias(self.variable)), columns
            )
        group, labels = (
            self.groups.index(self.inner),
            pl.Series(self.variable, self.groups.labels, pl.Enum(self.groups.labels)),
        )
        return pick(frame.with_columns(labels.gather(group.clip(0))).filter(group >= 0), columns)

    def responses(self, rules: MissingRules, columns: Sequence[str] = ()) -> Responses:
        inner = self.inner.responses(rules, columns)
        offsets, item, kept, rest = self._moved(inner)
        return Responses(offsets, item, inner.score[kept], rest)

    def given(self, columns: Sequence[str] = ()) -> Given:
        inner = self.inner.given(columns)
        offsets, item, kept, rest = self._moved(inner)
        return Given(offsets, item, inner.outcome[kept], inner.answer[kept], rest)

    def _moved(self, inner: Responses | Given) -> tuple[np.ndarray, np.ndarray, np.ndarray | slice, pl.DataFrame]:
        group = self.groups.index(self.inner) if self.groups else np.zeros(len(inner.offsets) - 1, np.int32)
        n_items = self.item_of.shape[1]
        if group.min() >= 0 and (self.item_of == np.arange(n_items)).all():
            return inner.offsets, inner.item, slice(None), inner.columns
        members = np.flatnonzero(group >= 0)
        offsets, kept = entries_of(inner.offsets, members)
        item = self.item_of.astype(np.int32).take(
            np.repeat(group[members] * n_items, np.diff(offsets)) + inner.item[kept]
        )
        if len(lost := np.flatnonzero(item < 0)):
            offsets, kept, item = offsets - np.searchsorted(lost, offsets), kept[item >= 0], item[item >= 0]
        return offsets, item, kept, inner.columns[kept] if inner.columns.width else pl.DataFrame(height=len(kept))


def regrouped(
    dataset: Dataset, groups: Groups, items: pl.DataFrame | None = None, item_of: np.ndarray | None = None
) -> Dataset:
    """The persons of these groups alone; with `item_of` (n_groups, n_items), their responses go to rows of `items`."""
    if item_of is None:
        item_of = np.tile(np.arange(dataset.items.height), (len(groups.labels), 1))
    parts = dataset.partitions
    if sum(groups.sizes) < dataset.n_persons:
        parts = tuple(part for part in parts if groups.index(part).max() >= 0)
    partitions = tuple(Regrouped(part, groups.variable, groups, "", item_of) for part in parts)
    items = dataset.items if items is None else items
    return replace(dataset, items=items, n_persons=sum(groups.sizes), partitions=partitions)


def with_items(dataset: Dataset, is_kept: np.ndarray) -> Dataset:
    """All persons, with their responses to some of the items."""
    item_of = np.where(is_kept, np.cumsum(is_kept) - 1, -1)[None]
    partitions = tuple(Regrouped(part, "\0unused", None, "", item_of) for part in dataset.partitions)
    return replace(dataset, items=dataset.items.filter(is_kept), partitions=partitions)
