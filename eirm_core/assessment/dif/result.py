"""A DIF scan, as users see it and as it is stored."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import polars as pl

from eirm_core.assessment.dif.rules import DifRules
from eirm_core.data.files import storage
from eirm_core.data.readers.folders import FolderFormat, with_tuples
from eirm_core.data.readers.tables import write_csv

FORMAT = FolderFormat("a DIF scan", "dif.json", version=2)
TABLES = ("table", "groups", "facets", "curves")
FACTS = ("converged", "settings", "notes")
CSV_FILES = {"groups": "groups.csv", "facets": "facets.csv", "table": "dif.csv"}


@dataclass(frozen=True, eq=False, repr=False)
class Dif:
    """
    table    : a row for each variable, focal group and item; `flagged` is null where nothing is estimable
    groups   : a row for each group, and one with a null group for those who have no value; by `domain` if several
    facets   : the regressions of DIF on item properties, if any were asked for
    curves   : mean item scores by ability in each group, observed and modelled
    settings : the model, weight, cluster and anchors that were used, beside the `rules`
    """

    table: pl.DataFrame
    groups: pl.DataFrame
    facets: pl.DataFrame
    curves: pl.DataFrame
    rules: DifRules
    settings: dict[str, object]
    converged: bool
    notes: list[str]

    @classmethod
    def joined(cls, parts: Sequence["Dif"]) -> "Dif":
        """Scans of several variables as one."""
        tables = (pl.concat([getattr(part, name) for part in parts], how="diagonal") for name in TABLES)
        table, groups, facets, curves = tables
        notes = [note for part in parts for note in part.notes]
        converged = all(part.converged for part in parts)
        return cls(table, groups, facets, curves, parts[0].rules, parts[0].settings, converged, notes)

    def withholding(self, variable: str, labels: Collection[str]) -> "Dif":
        """Without the size and the ability of these groups. Their flags stay, as they are about the items.

        The reference is the origin of the scale, so without it no group's ability can be given.
        """
        of_variable = pl.col("variable") == variable
        is_hidden = (of_variable & pl.col("group").is_in(list(labels))).fill_null(False)
        has_origin = self.groups.filter(is_hidden, "is_reference").is_empty()
        is_placed = ~(is_hidden if has_origin else of_variable)
        table = self.table.with_columns(
            pl.when(~is_hidden).then("n"),
            pl.when(is_placed).then(pl.col("mh_n", "effect_at")),
            pl.when(~of_variable | has_origin).then("n_reference"),
        )
        groups = self.groups.with_columns(pl.when(~is_hidden).then("n"), pl.when(is_placed).then(pl.col("mean", "sd")))
        return replace(self, table=table, groups=groups, curves=self.curves.filter(is_placed))

    @property
    def flagged(self) -> pl.DataFrame:
        return self.table.filter("flagged")

    def __repr__(self) -> str:
        unknown = self.table["flagged"].null_count()
        return f"<Dif: {self.table.height:,} pairs, {self.flagged.height:,} flagged, {unknown:,} not estimable>"

    def save(self, folder: storage.Uri) -> None:
        """Writes dif.csv, groups.csv, facets.csv and what `load_dif` reads. None describes a person."""
        for name, file in CSV_FILES.items():
            write_csv(getattr(self, name), storage.join(folder, file))
        facts = {name: getattr(self, name) for name in FACTS} | {"rules": asdict(self.rules)}
        FORMAT.write(folder, facts, {f"tables/{name}.parquet": getattr(self, name) for name in TABLES})


def load_dif(folder: storage.Uri) -> Dif:
    """Reads what `Dif.save` wrote."""
    with FORMAT.opened(folder) as saved:
        parts: dict[str, Any] = {name: saved.table(f"tables/{name}.parquet") for name in TABLES}
        parts |= {name: saved.record[name] for name in FACTS}
        return Dif(**parts, rules=DifRules(**with_tuples(saved.record["rules"])))
