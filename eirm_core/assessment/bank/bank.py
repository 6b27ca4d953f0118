"""An item bank as one cycle left it: all that linking and scoring need later. No student is in it."""

import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

import polars as pl

from eirm_core.assessment.figures.trends import Scale
from eirm_core.assessment.figures.variance import with_intervals
from eirm_core.assessment.linking.item_parameters import with_populations
from eirm_core.data.datasets.sources import open_tables
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout, Trailing
from eirm_core.data.files.problems import listing
from eirm_core.data.files.text import fold
from eirm_core.data.items.dataset import KINDS, Dataset, MissingRules
from eirm_core.data.load import load
from eirm_core.data.readers.folders import FolderFormat
from eirm_core.engine import Engine, Threads
from eirm_core.errors import DataError
from eirm_core.model.items.curves import Normal
from eirm_core.results.scores.point_estimates import ScoreMethod, column_name

FORMAT = FolderFormat(
    "an item bank", "bank.json", version=2, remedy="Restore it; to change a bank, run its cycle again.", sealed=True
)
ORDER = "order.parquet"
CODES = (*KINDS, "labels")


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    """
    history     : the cycles so far, each with the digest of the bank that it was linked to
    scales      : each domain's frozen reporting scale; `target` is the mean and SD that its base cycle was given
    populations : this cycle's distribution of theta, which is the prior of EAPs and MAPs
    reading     : the id, booklet and `long` columns, the layout's `CODES`, and how omissions that end a block count
    items       : parameters on the bank's scale, each with the `cycle` that set them
    rules       : the item table, with keys and codes; `order` is that of the items in the booklets, if it matters
    covariance  : term, estimate and a column for each of the items' terms, from this cycle's last calibration
    moves       : the link errors of every cycle, as `trends.chained` gives them
    figures     : what every cycle published
    """

    programme: str
    cycle: str
    history: dict[str, str | None]
    target: Normal
    scales: dict[str, Scale]
    populations: dict[str, Normal]
    method: ScoreMethod
    missing: MissingRules
    reading: dict[str, Any]
    lineage: dict[str, Any]
    items: pl.DataFrame
    rules: pl.DataFrame
    order: pl.DataFrame
    covariance: pl.DataFrame
    moves: pl.DataFrame
    figures: pl.DataFrame
    folder: str | None = None

    def __repr__(self) -> str:
        return f"<Bank: {self.programme} {self.cycle}, {self.items.height:,} items>"

    @cached_property
    def digest(self) -> str:
        """Of the content, so equal banks have equal digests wherever they are kept."""
        tables = [getattr(self, name).write_csv() for name in TABLES]
        return hashlib.sha256(json.dumps([self._facts(), tables]).encode()).hexdigest()

    def save(self, folder: storage.Uri) -> None:
        files = {f"{name}.parquet": getattr(self, name) for name in TABLES}
        FORMAT.write(folder, {"digest": self.digest, **self._facts()}, files)

    def score(self, data: Any, method: ScoreMethod | None = None, *, id: str | None = None) -> pl.DataFrame:
        """From raw answers in a frame or file: the id, and for each domain theta, se, score and score_se."""
        layout = self.layout(data, id)
        return pl.concat(self.scored(load(data, self.item_table(data, layout), layout), method, Threads()))

    def scored(self, dataset: Dataset, method: ScoreMethod | None, engine: Engine) -> Iterator[pl.DataFrame]:
        from eirm_core.assessment.linking.anchored_scores import anchored_scores

        scales = {domain: self.scales[domain] for domain in self.populations}
        frames = anchored_scores(dataset, self.items, self.populations, method or self.method, self.missing, engine)
        return (on_scale(frame, scales) for frame in frames)

    def layout(self, data: Any, id: str | None = None) -> Layout:
        """The data are long if the cycle's were and they have its item and response columns, and otherwise wide."""
        trailing = self.reading["trailing"]
        order = storage.join(self.folder, ORDER) if self.order.height and self.folder else None
        codes: dict[str, Any] = {name: tuple(self.reading[name]) for name in CODES}
        wide = Layout(
            id=id or self.reading["id"],
            booklet=self.reading["booklet"] if order else None,
            trailing=trailing and Trailing(**trailing, order=order),
            **codes,
        )
        long = self.reading["long"]
        is_long = long and {fold(long["item"]), fold(long["response"])} <= {*map(fold, _columns(data, wide))}
        return replace(wide, **long) if is_long else wide

    def item_table(self, data: Any, layout: Layout) -> pl.DataFrame:
        """The rules, with the items that wide data lack set aside."""
        if layout.response:
            return self.rules
        columns = _columns(data, layout)
        table = self.rules.with_columns(
            pl.when((pl.col("status") != "scale") | self._readable({*map(fold, columns)}))
            .then("status")
            .otherwise(pl.lit("absent"))
        )
        if "scale" not in table["status"]:
            raise DataError(
                f"The data hold no item of the bank of {self.programme} {self.cycle}, such as "
                f"{listing(self.items['item'][:3])}. Their columns are {listing(columns)}. Is it another programme's?"
            )
        return table

    def absences(self, item_table: pl.DataFrame) -> list[str]:
        """A warning, if items were set aside: a misspelt column would otherwise pass unseen."""
        absent = item_table.filter(status="absent")["item"]
        found = f"The data have no column for {len(absent):,} of the bank's items, which count as not given"
        return [f"{found}: {listing(absent)}."] * bool(len(absent))

    def _readable(self, columns: Collection[str]) -> pl.Series:
        """Whether each row of the rules has its own column, or those of all its parts."""
        rules = self.rules.with_columns(present=pl.Series([fold(item) in columns for item in self.rules["item"]]))
        wholes = dict(rules.group_by("part_of").agg(pl.col("present").all()).rows()) if "part_of" in rules else {}
        return pl.Series([present or wholes.get(item, False) for item, present in rules["item", "present"].rows()])

    def _facts(self) -> dict[str, Any]:
        return json.loads(json.dumps({name: getattr(self, name) for name in FACTS}, default=asdict))


TABLES = tuple(field.name for field in fields(Bank) if field.type is pl.DataFrame)
FACTS = tuple(field.name for field in fields(Bank) if field.name not in (*TABLES, "folder"))


def load_bank(folder: storage.Uri) -> Bank:
    """Reads the folder `bank` of a cycle's results. A bank that was changed since is refused."""
    with FORMAT.opened(folder) as saved:
        record = saved.record
        tables: dict[str, Any] = {table: saved.table(f"{table}.parquet") for table in TABLES}
        bank = replace(
            Bank(**{fact: record[fact] for fact in FACTS}, **tables, folder=storage.absolute(folder)),
            target=Normal(**record["target"]),
            scales={domain: Scale(**scale) for domain, scale in record["scales"].items()},
            populations={domain: Normal(**normal) for domain, normal in record["populations"].items()},
            missing=MissingRules(**record["missing"]),
        )
    if saved.version == 1:
        bank = _from_first_format(bank)
    vars(bank)["digest"] = record["digest"]  # another release of Polars might print the tables differently
    return bank


def _columns(data: Any, layout: Layout) -> list[str]:
    return [name for table in open_tables(data, layout) for name in table.header.columns]


def _from_first_format(bank: Bank) -> Bank:
    """It lacked the items' link and population, the figures' degrees of freedom and notes, and long data's columns."""
    figures = bank.figures.with_columns(df=pl.lit(None, pl.Float64))
    return replace(
        bank,
        reading=bank.reading | {"long": None},
        items=with_populations(bank.items.with_columns(link=pl.lit("logit")), bank.populations),
        figures=with_intervals(figures).with_columns(note=pl.lit(None, pl.String)),
    )


def on_scale(scores: pl.DataFrame, scales: dict[str, Scale]) -> pl.DataFrame:
    """Adds score and score_se beside each domain's theta and se."""
    for domain, scale in scales.items():
        theta, se, score, error = (
            column_name(name, domain, list(scales)) for name in ("theta", "se", "score", "score_se")
        )
        added = {score: scale.intercept + scale.slope * scores[theta], error: scale.slope * scores[se]}
        scores = scores.with_columns(**added)
    return scores
