"""What moved between two runs."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from eirm_core.assessment.figures.tables import KEY, SCHEMA

PARAMETERS = r"^([abd]\d*|c|a_.*)$"


def parameter_changes(before: Mapping[str, pl.DataFrame], after: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """From item tables by model: model, item, parameter, and the columns that `_changes` adds."""
    return _changes(_long(before), _long(after), ["model", "item", "parameter"])


def figure_changes(before: pl.DataFrame | None, after: pl.DataFrame | None) -> pl.DataFrame:
    tables = [pl.DataFrame(schema=SCHEMA) if table is None else table for table in (before, after)]
    return _changes(tables[0], tables[1], list(KEY))


def setting_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> pl.DataFrame:
    old, new = dict(_flat(before, "")), dict(_flat(after, ""))
    rows = [(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)]
    return pl.DataFrame(rows, dict.fromkeys(("setting", "before", "after"), pl.String), orient="row")


def _changes(before: pl.DataFrame, after: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """before, after, change, in_se and status. What came or went is listed first, then the largest moves."""
    old, new = before.select(*key, "se", before="estimate"), after.select(*key, after="estimate")
    both = old.join(new, on=key, how="full", coalesce=True, maintain_order="left_right")
    change, gone, added = pl.col("after") - pl.col("before"), pl.col("after").is_null(), pl.col("before").is_null()
    status = pl.when(gone).then(pl.lit("gone")).when(added).then(pl.lit("new")).when(change == 0).then(pl.lit("same"))
    table = both.filter(~(gone & added)).select(
        *key,
        "before",
        "after",
        change=change,
        in_se=pl.when(pl.col("se") > 0).then(change / pl.col("se")),
        status=status.otherwise(pl.lit("moved")),
    )
    return table.sort(gone | added, pl.col("in_se").abs(), descending=True, nulls_last=True, maintain_order=True)


def _long(tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(
        table.select(
            model=pl.lit(model),
            item="item",
            parameter=pl.lit(name),
            estimate=pl.col(name).cast(pl.Float64),
            se=pl.col(f"se_{name}").cast(pl.Float64) if f"se_{name}" in table else pl.lit(None, pl.Float64),
        )
        for model, table in tables.items()
        for name in table.select(pl.col(PARAMETERS)).columns
    )


def _flat(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = {entry.get("name") or entry.get("item") or number: entry for number, entry in enumerate(value, 1)}
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _flat(child, f"{name}.{key}".lstrip("."))
    elif value not in (None, []):
        yield name, ", ".join(map(str, value)) if isinstance(value, list) else str(value)
