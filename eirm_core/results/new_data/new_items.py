"""The item table of new data: the fit's own items, scored as they were, and any that are new."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import raise_errors
from eirm_core.data.files.text import respell
from eirm_core.data.items.item_table import RULE_COLUMNS, ItemTable, item_frame, label_codes, read_items
from eirm_core.errors import DataError
from eirm_core.results.record.saved_model import SavedModel


@dataclass(frozen=True)
class NewItems:
    """
    table  : every item that the fit or the caller knows; those of the fit come first, whether or not they were given
    frame  : its scaled items, as in `Dataset.items`
    chosen : those of them that the caller listed, or else all
    """

    table: ItemTable
    frame: pl.DataFrame
    chosen: list[str]

    @classmethod
    def of(cls, frozen: SavedModel, items: Any, available: list[str], named: list[str], layout: Layout) -> "NewItems":
        """`available` are the names that a pattern may match; `named` are items whether or not a table lists them."""
        own = frozen.items.with_columns(status=pl.lit("scale"), max_score=_stated_top(frozen.items))
        known = [*own["item"], *frozen.left_out]
        listed = None if items is None else item_frame(items, available, layout)[0]
        parts = [own, pl.DataFrame({"item": frozen.left_out, "status": ["left out"] * len(frozen.left_out)})]
        for more in (listed, pl.DataFrame({"item": named})):
            if more is not None and more.height:
                spelling = respell(more["item"].drop_nulls().to_list(), known)
                more = more.with_columns(pl.col("item").replace(spelling))
                known += more["item"].to_list()
                parts.append(more.select(name for name in more.columns if name in _wanted(frozen)))
        table = read_items(_merged(parts), "the item table", layout, label_codes(layout.labels))
        raise_errors(table.problems)
        frame = table.described(_highest(frozen, table))["items"]
        if layout.item not in frame.columns:
            frame = frame.with_columns(pl.col("item").alias(layout.item))
        wanted = set(table.scaled if listed is None else parts[2]["item"] if listed.height else ())
        return cls(table, frame, [item for item in table.scaled if item in wanted])

    def rules(self, given: Collection[str]) -> pl.DataFrame:
        """An item table that scores the `given` items, and refuses a score that the model has no category for."""
        table = self.table.frame.select(name for name in (*RULE_COLUMNS, "n_options") if name in self.table.frame)
        tops = self.frame.select("item", max_score=_stated_top(self.frame))
        absent = pl.col("item").is_in([item for item in self.table.scaled if item not in given])
        return table.update(tops, on="item").with_columns(
            status=pl.when(absent).then(pl.lit("absent")).otherwise("status")
        )


def _wanted(frozen: SavedModel) -> set[str]:
    return {*RULE_COLUMNS, "n_options", *frozen.item_variables}


def _stated_top(items: pl.DataFrame) -> pl.Expr:
    """Beside `collapse`, a stated max_score would be read as that before collapsing."""
    top = pl.col("max_score").cast(pl.String)
    return pl.when(pl.col("collapse").is_null()).then(top) if "collapse" in items else top


def _merged(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """An item's first row counts, except that the parts of an item are known only from the caller's table."""
    parts = [part for part in parts if part.height]
    mixed = {name for name in parts[0].columns if len({part[name].dtype for part in parts if name in part}) > 1}
    text = [name for name in mixed if not parts[0][name].dtype.is_numeric() and parts[0][name].dtype != pl.Boolean]
    frame = pl.concat(
        [part.cast({name: pl.String for name in text if name in part}) for part in parts], how="diagonal_relaxed"
    )
    if "part_of" in frame:
        described = pl.col("part_of").is_not_null().any().over("item")
        frame = frame.filter(~described | pl.col("status").ne_missing("left out"))
    return frame.unique("item", keep="first", maintain_order=True)


def _highest(frozen: SavedModel, table: ItemTable) -> np.ndarray:
    """A new item that does not state its categories has those of the calibrated ones."""
    tops = frozen.items["max_score"].unique()
    if len(tops) > 1 and (unknown := [item for item in table.scaled if table.rules[item].max_score is None]):
        raise DataError(f"The fit does not know item '{unknown[0]}'. If it is new, give its max_score in `items`.")
    return np.full(len(table.scaled), tops[0])
