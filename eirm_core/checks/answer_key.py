"""Writing an agency's own key into a drafted item table."""

import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.problems import listing, missing_column, raise_errors, refusal
from eirm_core.data.files.text import respell
from eirm_core.data.items.item_table import RULE_COLUMNS
from eirm_core.data.readers.tables import read_table

GUESSED_TOGETHER = ("key", "scoring", "max_score")
KEY_QUESTION = r" ?Its answers are .*"


def with_key(drafted: pl.DataFrame, source: str) -> tuple[pl.DataFrame, list[str]]:
    """The key's filled cells replace the draft's. Also returns the key's items that the draft lacks."""
    key = _read(source, drafted["item"].to_list())
    ruled = key.filter(pl.any_horizontal(pl.col("^(key|scoring)$").is_not_null()))
    is_open = ~pl.col("item").is_in(ruled["item"].to_list())
    items = drafted.with_columns(pl.when(is_open).then(name) for name in GUESSED_TOGETHER if name in drafted)
    items = items.with_columns(pl.lit(None, pl.String).alias(name) for name in key.columns if name not in items)
    if "review" in drafted:
        answered = pl.col("review").str.replace(KEY_QUESTION, "").replace("", None)
        items = items.with_columns(pl.when(is_open).then("review").otherwise(answered))
        items = items.select(pl.exclude("review"), "review")
    strays = key.join(drafted, on="item", how="anti", maintain_order="left")
    return items.update(key, on="item"), strays["item"].to_list()


def _read(source: str, names: list[str]) -> pl.DataFrame:
    key, place = read_table(source, text=RULE_COLUMNS).cast(pl.String), storage.display(source)
    needed = ("item",) if "scoring" in key else ("item", "key")
    raise_errors(missing_column(name, place, key.columns) for name in needed if name not in key)
    key = key.drop_nulls("item")
    key = key.with_columns(pl.col("item").replace(respell(key["item"].to_list(), names)))
    if repeated := key["item"].filter(key["item"].is_duplicated()).unique(maintain_order=True).to_list():
        raise refusal("repeated item", place, f"It lists {listing(repeated)} more than once.", "Keep one row for each.")
    if not key["item"].is_in(names).any():
        raise refusal("no items", place, f"It has none of the items {listing(names)}.", "Name them as the data do.")
    return key
