"""Sets of persons: the groups that have their own distribution, and the schools and other units with random effects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitions import pick
from eirm_core.data.files.columns import as_text
from eirm_core.data.items.dataset import Dataset
from eirm_core.errors import DesignError
from eirm_core.model.request.classes_and_bundles import as_modelled
from eirm_core.model.request.placement import Placement, place, require_columns
from eirm_core.model.request.specification import CLASS, Specification

FEW_UNITS = 30  # a level with fewer, above another, would leave too few partitions

Key = tuple[str, ...]


@dataclass(frozen=True)
class Units:
    """The distinct values of some columns, in a fixed order."""

    values: pl.DataFrame

    @classmethod
    def of(cls, frame: pl.DataFrame, key: Sequence[str], id: str | None = None) -> "Units":
        for name in key:
            if (absent := frame[name].is_null()).any():
                first = f", first for {id} '{frame[id].filter(absent)[0]}'" if id and id in frame else ""
                raise DesignError(
                    f"Column '{name}' has no value in {absent.sum():,} rows{first}. Fill them in or remove them."
                )
        return cls(frame.select(key).unique().sort(key))

    @classmethod
    def with_missing(cls, frame: pl.DataFrame, key: Sequence[str]) -> "Units":
        """A missing value counts as one more. Without any column, all rows are one unit."""
        return cls(pick(frame, key).unique().sort(pl.all()) if key else pl.DataFrame(height=1))

    def __len__(self) -> int:
        return self.values.height

    @property
    def labels(self) -> list[str]:
        texts = pl.DataFrame([as_text(column) for column in self.values])
        return texts.select(pl.concat_str(pl.all(), separator=":")).to_series().to_list()

    def index(self, frame: pl.DataFrame) -> np.ndarray:
        if not (key := self.values.columns):
            return np.zeros(frame.height, np.int32)
        numbered = self.values.with_row_index("\0unit")
        found = pick(frame, key).join(numbered, on=key, how="left", maintain_order="left", nulls_equal=True)
        return found["\0unit"].cast(pl.Int32).fill_null(-1).to_numpy(writable=True)


def nested_levels(dataset: Dataset, placement: Placement) -> tuple[Key, ...]:
    """The groupings that are integrated exactly, the widest first. The others are crossed with them, or few."""
    keys = list(dict.fromkeys(term.by for term in placement.groupings))
    if not keys:
        return ()
    persons = _distinct(dataset, keys)
    sizes = {key: len(Units.of(persons, key, dataset.id)) for key in keys}
    chain: list[Key] = []
    for key in sorted(keys, key=lambda key: -sizes[key]):
        below = (dataset.id,) if not chain else chain[0]
        n_below = sizes.get(below, dataset.n_persons)
        nests = not chain or _count(persons, below, key) == n_below
        if sizes[key] == 1 or (nests and sizes[key] == n_below):
            twin = "has one value only" if sizes[key] == 1 else f"has one value for each {':'.join(below)}"
            raise DesignError(f"{':'.join(key)} {twin}, so its variance cannot be told apart. Remove its random term.")
        if not chain or (nests and sizes[key] >= FEW_UNITS):
            chain.insert(0, key)
    return tuple(chain)


def partition_key(dataset: Dataset, spec: Specification, levels: tuple[Key, ...]) -> Key:
    """The units that no partition may split: the sampling clusters if there are any, or else the widest level."""
    require_columns({*spec.cluster, *filter(None, [spec.group])}, frozenset(dataset.person_columns), "The setting")
    keys = [key for key in (spec.cluster, *levels) if key]
    if not keys:
        return ()
    persons = _distinct(dataset, [*keys, tuple(filter(None, [spec.group]))])
    for key in keys:
        _refuse_shared_codes(persons, key, spec)
    if spec.cluster and levels and _count(persons, levels[0], spec.cluster) > _count(persons, levels[0]):
        raise DesignError(
            f"Some units of {':'.join(levels[0])} lie in several clusters ({':'.join(spec.cluster)}), so the clusters "
            "are not independent. Name clusters that hold whole units, or the same columns in both places."
        )
    return keys[0]


def stated_units(dataset: Dataset, spec: Specification) -> tuple[Key, ...]:
    """The sets of persons that the model's formula treats as sampled, the widest first."""
    dataset = as_modelled(dataset, spec)
    return nested_levels(dataset, place(dataset, spec))


def cluster_to_keep_whole(dataset: Dataset, spec: Specification) -> Key | None:
    """The cluster that the data must be partitioned by for this model, or None if they will do as they are."""
    key = partition_key(as_modelled(dataset, spec), spec, stated_units(dataset, spec))
    return None if is_whole(dataset, key) else key


def is_whole(dataset: Dataset, key: Key) -> bool:
    """Whether each unit lies in one partition."""
    if not key or set(key) == set(dataset.cluster):
        return True
    units = pl.concat([partition.persons(key).unique() for partition in dataset.partitions])
    return units.n_unique() == units.height


def _distinct(dataset: Dataset, keys: Sequence[Key]) -> pl.DataFrame:
    """Each partition's distinct rows of these columns. If one is empty, all persons, to name and count them."""
    names = list(dict.fromkeys(name for key in keys for name in key))
    rows = pl.concat([partition.persons(names).unique(maintain_order=True) for partition in dataset.partitions])
    return dataset.persons([dataset.id, *names]) if any(column.has_nulls() for column in rows) else rows


def _refuse_shared_codes(persons: pl.DataFrame, key: Key, spec: Specification) -> None:
    if not spec.group or spec.group in key or set(key) & set(spec.crossed) or (spec.classes and spec.group == CLASS):
        return
    pairs = persons.select(*key, spec.group).unique(maintain_order=True)
    shared = pairs.filter(pl.len().over(key) > 1)
    if shared.height:
        name, code = ":".join(key), ":".join(map(str, shared.row(0)[:-1]))
        raise DesignError(
            f"{name} '{code}' is found in more than one {spec.group}. If each {spec.group} numbers its own, write "
            f"(1 | {spec.group}:{name}) or give the cluster columns {spec.group} and {name}. If it is one and the same "
            f"{name}, list '{key[-1]}' under `crossed`."
        )


def _count(persons: pl.DataFrame, *keys: Key) -> int:
    return persons.select(list(dict.fromkeys(name for key in keys for name in key))).n_unique()
