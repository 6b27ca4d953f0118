"""Datasets that a model sees in place of the user's: persons repeated for each class, or items joined in bundles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eirm_core.arrays import entries_of
from eirm_core.data.items.dataset import Dataset, Given, MissingRules, Partition, Responses
from eirm_core.errors import DesignError, listed
from eirm_core.model.request.specification import CLASS, Specification

MEMBERS = "\0members"
MAX_BUNDLE = 6


def as_modelled(dataset: Dataset, spec: Specification) -> Dataset:
    dataset = _in_bundles(dataset, spec.bundles) if spec.bundles else dataset
    return _in_classes(dataset, spec.classes) if spec.classes else dataset


@dataclass(frozen=True)
class _View:
    inner: Partition

    @property
    def key(self) -> str:
        return self.inner.key  # the recipe, which knows the classes and the bundles, completes a shard's key

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        return self.inner.persons(columns)

    def given(self, columns: Sequence[str] = ()) -> Given:
        raise NotImplementedError("raw answers belong to the dataset itself")


@dataclass(frozen=True)
class _InClasses(_View):
    """Row p * n_classes + k is person p as a member of class k."""

    id: str
    n_classes: int

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        frame = self.inner.persons([name for name in columns if name != CLASS] or [self.id])
        person, member = np.divmod(np.arange(frame.height * self.n_classes), self.n_classes)
        labels = [str(number + 1) for number in range(self.n_classes)]
        return frame[person].with_columns(pl.Series(CLASS, labels, pl.Enum(labels)).gather(member)).select(columns)

    def responses(self, rules: MissingRules, columns: Sequence[str] = ()) -> Responses:
        own = self.inner.responses(rules, columns)
        offsets, rows = entries_of(own.offsets, np.repeat(np.arange(len(own.offsets) - 1), self.n_classes))
        return Responses(offsets, own.item[rows], own.score[rows], own.columns[rows] if columns else own.columns)


def _in_classes(dataset: Dataset, n_classes: int) -> Dataset:
    if CLASS in (*dataset.person_columns, *dataset.response_columns, *dataset.items.columns):
        raise DesignError(f"In a mixture, '{CLASS}' names the latent class. Rename the data's column of that name.")
    partitions = tuple(_InClasses(partition, dataset.id, n_classes) for partition in dataset.partitions)
    return replace(dataset, person_columns=(*dataset.person_columns, CLASS), partitions=partitions)


@dataclass(frozen=True)
class _InBundles(_View):
    """A bundle's score has bit j set if its member j was answered with 1."""

    id: str
    names: tuple[str, ...]
    bundle: np.ndarray
    bit: np.ndarray

    def responses(self, rules: MissingRules, columns: Sequence[str] = ()) -> Responses:
        own, n_bundles = self.inner.responses(rules), len(self.names)
        n_persons = len(own.offsets) - 1
        person = np.repeat(np.arange(n_persons), np.diff(own.offsets))
        pairs, pair = np.unique(person * n_bundles + self.bundle[own.item], return_inverse=True)
        person, item = np.divmod(pairs, n_bundles)
        sizes = np.bincount(self.bundle)[item]
        whole = (np.bincount(pair) == sizes) & (np.bincount(pair, 1 << self.bit[own.item]) == (1 << sizes) - 1)
        if not whole.all():
            first = int(whole.argmin())
            raise DesignError(
                f"{self.id} '{self.persons([self.id])[int(person[first]), 0]}' does not have exactly one response "
                f"to each item of the bundle {self.names[item[first]]}. Score the gaps, or remove the rest."
            )
        score = np.bincount(pair, own.score.astype(int) << self.bit[own.item]).astype(np.int8)
        return Responses(
            np.searchsorted(person, np.arange(n_persons + 1)), item.astype(np.int32), score, pl.DataFrame()
        )


def _in_bundles(dataset: Dataset, column: str) -> Dataset:
    """A bundle keeps the properties that its members share. An item with no value in `column` stands alone."""
    if column not in dataset.items:
        raise DesignError(f"The item table has no column '{column}' to name the bundles.")
    items = dataset.items.with_columns(pl.col("item").cast(pl.String))
    key = pl.struct(column, alone=pl.when(pl.col(column).is_null()).then("item"))
    places = items.select(first=pl.int_range(pl.len()), key=key).select(
        bundle=pl.col("first").min().over("key").rank("dense") - 1, bit=pl.int_range(pl.len()).over("key")
    )
    bundles = (
        items.group_by(places["bundle"].alias("\0bundle"), maintain_order=True)
        .agg(
            pl.when(pl.exclude("item", "max_score").n_unique() == 1).then(pl.exclude("item", "max_score").first()),
            pl.col("item").alias(MEMBERS),
            pl.col("max_score").max(),
        )
        .drop("\0bundle")
        .with_columns(item=pl.col(MEMBERS).list.join("+"))
    )
    size = pl.col(MEMBERS).list.len()
    if (unfit := bundles.filter((size > MAX_BUNDLE) | ((size > 1) & (pl.col("max_score") > 1)))).height:
        raise DesignError(f"A bundle takes up to {MAX_BUNDLE} binary items, unlike {listed(unfit['item'].to_list())}.")
    bundles = bundles.with_columns(max_score=pl.when(size > 1).then(2**size - 1).otherwise("max_score").cast(pl.Int64))
    view = dataset.id, tuple(bundles["item"]), places["bundle"].to_numpy().astype(int), places["bit"].to_numpy()
    partitions = tuple(_InBundles(partition, *view) for partition in dataset.partitions)
    return replace(dataset, items=bundles, response_columns=(), partitions=partitions)


def members_of(items: pl.DataFrame) -> list[list[str]]:
    """The user's items behind each item of the model."""
    return items[MEMBERS].to_list() if MEMBERS in items else [[name] for name in items["item"].cast(pl.String)]


def pattern_bits(n_members: int) -> np.ndarray:
    """(n_patterns, n_members): the responses behind each score of a bundle."""
    return np.arange(1 << n_members)[:, None] >> np.arange(n_members) & 1
