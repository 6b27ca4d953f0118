"""The groups that a table has rows for, and which of them are too small to publish."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from eirm_core.data.partitions import pick
from eirm_core.data.problems import listing
from eirm_core.errors import DesignError
from eirm_core.scoring.views import joint_key

EVERYONE = "all"
MOST_GROUPS = 5_000


@dataclass(frozen=True)
class Breakdown:
    """values: a row for each group, sorted. With several columns, groups are compared on the last within the others."""

    values: pl.DataFrame
    names: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, persons: pl.DataFrame, columns: list[str], names: dict[str, dict[str, str]]) -> "Breakdown":
        """names: for some columns, what to call their codes."""
        if not columns:
            return cls(pl.DataFrame(height=1))
        values = pick(persons, columns).unique().drop_nulls().sort(pl.all())
        if values.height > MOST_GROUPS:
            raise DesignError(
                f"'{':'.join(columns)}' makes {values.height:,} groups; the limit is {MOST_GROUPS:,}. Join some."
            )
        return cls(values, names)

    def __len__(self) -> int:
        return self.values.height

    @property
    def name(self) -> str:
        return ":".join(self.values.columns) or EVERYONE

    @property
    def labels(self) -> list[str]:
        return _labels(self.values, self.names) if self.values.width else [EVERYONE]

    def index(self, persons: pl.DataFrame) -> np.ndarray:
        """-1 for a person who lacks a value."""
        if not (key := self.values.columns):
            return np.zeros(persons.height, np.int16)
        found = pick(persons, key).join(self.values.with_row_index("\0"), on=key, how="left", maintain_order="left")
        return found["\0"].cast(pl.Int16).fill_null(-1).to_numpy()

    @property
    def parent(self) -> "Breakdown":
        return Breakdown.of(self.values, self.values.columns[:-1], self.names)

    def references(self, chosen: dict[str, str], shown: np.ndarray) -> np.ndarray:
        """For each group, the one that its gap is taken from, or -1: the chosen one, or else the first shown."""
        reference = np.full(len(self), -1)
        if not self.values.width:
            return reference
        column, family = self.values.columns[-1], self.parent.index(self.values)
        labels, wanted = np.array(_labels(pick(self.values, [column]), self.names)), chosen.get(column)
        wanted = wanted and self.names.get(column, {}).get(wanted, wanted)
        if wanted and wanted not in labels:
            raise DesignError(f"The reference '{wanted}' is not a value of '{column}': {listing(np.unique(labels))}.")
        for group in np.flatnonzero(labels == wanted if wanted else shown)[::-1]:
            reference[family == family[group]] = group
        return np.where(reference == np.arange(len(self)), -1, reference)

    def complement(self, shown: np.ndarray, sizes: np.ndarray, family_sizes: np.ndarray, fewest: int) -> np.ndarray:
        """Also hide the smallest group of a family, where subtracting the others from the total would expose a few."""
        shown, family = shown.copy(), self.parent.index(self.values)
        for number in np.unique(family[~shown & (sizes > 0)]):
            members = np.flatnonzero((family == number) & shown)
            if len(members) and family_sizes[number] - sizes[members].sum() < fewest:
                shown[members[sizes[members].argmin()]] = False
        return shown


def members(index: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """The positions of each group's persons, in their order."""
    order = np.argsort(index, kind="stable")
    return np.split(order, np.searchsorted(index[order], np.arange(n_groups)))[1:]


def _labels(values: pl.DataFrame, names: dict[str, dict[str, str]]) -> list[str]:
    """A code is the same whether a file stores it as 1 or as 1.0."""
    text = values.with_columns(pl.selectors.float().cast(pl.String).str.strip_suffix(".0"))
    text = text.with_columns(column.cast(pl.String).replace(names.get(column.name, {})) for column in text)
    return joint_key(text, text.columns).to_list()
