"""The groups that a table has rows for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitions import pick
from eirm_core.data.datasets.views import joint_key
from eirm_core.data.files.columns import as_text
from eirm_core.data.files.problems import listing
from eirm_core.errors import DesignError
from eirm_core.model.design.grouping import Units

EVERYONE = "all"
MOST_GROUPS = 5_000


@dataclass(frozen=True)
class Breakdown:
    """With several columns, groups are compared on the last within the others.

    groups : the values of each, sorted
    names  : for some columns, what to call their codes
    """

    groups: Units
    names: dict[str, dict[str, str]]

    @classmethod
    def of(cls, persons: pl.DataFrame, columns: Sequence[str], names: dict[str, dict[str, str]]) -> "Breakdown":
        groups = Units.with_missing(pick(persons, columns).drop_nulls() if columns else persons, columns)
        if len(groups) > MOST_GROUPS:
            raise DesignError(
                f"'{':'.join(columns)}' makes {len(groups):,} groups; the limit is {MOST_GROUPS:,}. Join some."
            )
        return cls(groups, names)

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def columns(self) -> list[str]:
        return self.groups.values.columns

    @property
    def name(self) -> str:
        return ":".join(self.columns) or EVERYONE

    @property
    def labels(self) -> list[str]:
        return self._labels(self.columns) if self.columns else [EVERYONE]

    def references(self, chosen: dict[str, str], shown: np.ndarray) -> np.ndarray:
        """For each group, the one that its gap is taken from, or -1: the chosen one, or else the first shown."""
        reference = np.full(len(self), -1)
        if not self.columns:
            return reference
        *outer, column = self.columns
        family = Units.with_missing(self.groups.values, outer).index(self.groups.values)
        labels, wanted = np.array(self._labels([column])), chosen.get(column)
        wanted = wanted and self.names.get(column, {}).get(wanted, wanted)
        if wanted and wanted not in labels:
            raise DesignError(f"The reference '{wanted}' is not a value of '{column}': {listing(np.unique(labels))}.")
        for group in np.flatnonzero(labels == wanted if wanted else shown)[::-1]:
            reference[family == family[group]] = group
        return np.where(reference == np.arange(len(self)), -1, reference)

    def _labels(self, columns: Sequence[str]) -> list[str]:
        named = [as_text(self.groups.values[name]).replace(self.names.get(name, {})) for name in columns]
        return joint_key(pl.DataFrame(named), columns).to_list()


def members(index: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """The positions of each group's persons, in their order."""
    order = np.argsort(index, kind="stable")
    return np.split(order, np.searchsorted(index[order], np.arange(n_groups)))[1:]
