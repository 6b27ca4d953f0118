"""The verbal aggression data in the shapes and codings that the book and the paper use."""

from functools import cache

import polars as pl

from datasets import VERBAL
from eirm_core import fit, to_long

ITEMS = pl.read_csv(VERBAL / "items.csv")
NAMES = ITEMS["item"].to_list()
WIDE = pl.read_csv(VERBAL / "responses_wide.csv")
BINARY = WIDE.with_columns(pl.col(NAMES).clip(0, 1))
# Groupings without meaning, whose schools differ because they follow the sum score a little.
SCHOOLS = BINARY.with_columns(
    school=(pl.sum_horizontal(NAMES) + pl.col("id") % 23).rank("ordinal") % 317 // 16,
    region=pl.col("id") % 5,
    w=1 + pl.col("id") % 3,
)

_btype, _male = pl.col("btype"), pl.col("Gender") == "M"
LONG = (
    to_long(WIDE, NAMES, "resp")
    .join(ITEMS, "item", maintain_order="left")
    .with_columns(
        pl.col("item").cast(pl.Enum(NAMES)),
        pl.col("mode").cast(pl.Enum(["want", "do"])),
        pl.col("situation").cast(pl.Enum(["bus", "train", "store", "call"])),
        r2=pl.col("resp").clip(0, 1),
        male=_male.cast(int),
        female=(~_male).cast(int),
        do=(pl.col("mode") == "do").cast(int),
        other=(pl.col("situ") == "other").cast(int),
        curse=(_btype == "curse").cast(int),
        scold=(_btype == "scold").cast(int),
        blame=pl.when(_btype == "shout").then(-1).otherwise(0.5),
        express=pl.when(_btype == "scold").then(-1).otherwise(0.5),
        facet=((pl.col("mode") == "do") & (_btype != "shout")).cast(int),
    )
    .with_columns(dif=pl.col("facet") * pl.col("male"))
)


@cache
def fitted(formula=None, **settings):
    """A binary model of the wide data, fitted once for all tests."""
    return fit(SCHOOLS, ITEMS, formula=formula, **settings)
