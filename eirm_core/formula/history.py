"""Predictors made from a person's other responses, for dynamic and dependence models.

Each function returns the long Polars or pandas frame it was given, in the same row order, with one more column.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl

from eirm_core.errors import DataError, did_you_mean

if TYPE_CHECKING:
    import pandas as pd

Frame = TypeVar("Frame", pl.DataFrame, "pd.DataFrame")


def previous_response(
    data: Frame, id: str, response: str, order: str | None = None, name: str = "previous", lag: int = 1
) -> Frame:
    """The person's latest earlier response, or the one `lag` back, passing over missing ones; 0 if there is none.

    Earlier means a smaller value of `order`, or without it an earlier row.
    """
    given = pl.col("response").is_not_null()
    place = given.cum_sum().cast(pl.Int64) - given.cast(pl.Int64) - lag
    earlier = pl.col("response").drop_nulls().append(0.0).gather(place.clip(0))
    return _in_sequence(data, id, response, order, pl.when(place >= 0).then(earlier).otherwise(0), name)


def running_sum(data: Frame, id: str, response: str, order: str | None = None, name: str = "running_sum") -> Frame:
    """The sum of the person's earlier responses, to which missing ones add nothing.

    Earlier means a smaller value of `order`, or without it an earlier row.
    """
    return _in_sequence(data, id, response, order, pl.col("response").fill_null(0).cum_sum().shift(fill_value=0), name)


def partner_response(
    data: Frame,
    id: str,
    response: str,
    partners: "Mapping[Any, Any] | pl.DataFrame | pd.DataFrame",
    item: str = "item",
    name: str = "partner",
) -> Frame:
    """The person's response to the item's partner, or 0 for an item without one.

    `partners` maps items to their partners, or is a table with the columns `item` and `partner`.
    Where the response to the partner is missing or has no row, the result is missing: it is not known to be 0.
    """
    rows = _responses(data, response, id=id, item=item).with_columns(pl.col("item").cast(pl.String))
    pairs = _pairs(partners, item, rows["item"].unique().to_list())
    answers = rows.filter(pl.col("item").is_in(pairs["partner"].to_list()))
    _require_distinct(answers, "item", item)
    answers = answers.rename({"item": "partner", "response": "answer"})
    joined = rows.join(pairs, on="item", how="left", maintain_order="left").join(
        answers, on=["id", "partner"], how="left", maintain_order="left"
    )
    return _with_column(data, joined.select(pl.when(pl.col("partner").is_null()).then(0).otherwise("answer")), name)


def to_long(wide: Frame, items: Sequence[str] | Frame, response: str = "response") -> Frame:
    """A row per person and item, person by person, with the items in the order given. Other columns are repeated.

    items : the item columns, or an item table, whose properties are joined on
    """
    given: Any = items
    table: pl.DataFrame
    table = _select(given, ["item", *given.columns]) if hasattr(given, "columns") else pl.DataFrame({"item": given})
    names: list[str] = table["item"].to_list()
    frame = _select(wide, [*wide.columns, *names])
    others = frame.drop(names)
    for name in (*table.columns, response):
        _require_unused(others, name)
    long = frame.unpivot(names, index=others.columns, variable_name="item", value_name=response)
    long = long[np.arange(long.height).reshape(len(names), frame.height).T.ravel()]
    long = long.join(table, on="item", maintain_order="left")
    return long if isinstance(wide, pl.DataFrame) else long.to_pandas()


def _in_sequence(data: Frame, id: str, response: str, order: str | None, predictor: pl.Expr, name: str) -> Frame:
    if order is None:
        return _with_column(data, _responses(data, response, id=id).select(predictor.over("id")), name)
    rows = _responses(data, response, id=id, order=order)
    if rows["order"].dtype in (pl.String, pl.Categorical):
        raise DataError(f"Column '{order}' holds text, in which 10 comes before 2. Convert it to numbers or times.")
    _require_distinct(rows, "order", order)
    return _with_column(data, rows.select(predictor.over("id", order_by="order")), name)


def _select(data: Frame, columns: Sequence[str]) -> pl.DataFrame:
    known = set(data.columns)
    for column in columns:
        if column not in known:
            raise DataError(f"There is no column '{column}'. {did_you_mean(column, list(map(str, data.columns)))}")
    chosen = data[list(dict.fromkeys(columns))]
    return chosen if isinstance(chosen, pl.DataFrame) else pl.from_pandas(chosen)


def _responses(data: Frame, response: str, **keys: str) -> pl.DataFrame:
    """The columns under the names of their roles, with the response as floats."""
    frame = _select(data, [response, *keys.values()]).fill_nan(None)
    if not (frame[response].dtype.is_numeric() or frame[response].dtype == pl.Boolean):
        raise DataError(f"Column '{response}' must hold scores, not labels. Recode it to numbers first.")
    for column in keys.values():
        if frame[column].has_nulls():
            raise DataError(f"Column '{column}' is missing in row {frame[column].is_null().arg_true()[0] + 1}.")
    return pl.DataFrame({"response": frame[response].cast(pl.Float64)} | {role: frame[c] for role, c in keys.items()})


def _pairs(partners: Any, item: str, items: list[str]) -> pl.DataFrame:
    if isinstance(partners, Mapping):
        partners = pl.DataFrame({item: list(partners), "partner": list(partners.values())})
    pairs = _select(partners, [item, "partner"]).cast(pl.String).rename({item: "item"})
    pairs = pairs.filter(pl.col("partner") != "").unique(maintain_order=True)
    known, paired = set(items), set()
    for name, partner in pairs.iter_rows():
        if unknown := {name, partner} - known:
            raise DataError(f"The partners name the item '{unknown.pop()}', which is not in column '{item}'.")
        if name == partner or name in paired:
            raise DataError(f"Item '{name}' must have one partner, other than itself.")
        paired.add(name)
    return pairs


def _require_distinct(rows: pl.DataFrame, role: str, column: str) -> None:
    repeated = rows.select("id", role).is_duplicated()
    if repeated.any():
        person, value = rows.filter(repeated).select("id", role).row(0)
        raise DataError(f"Person '{person}' has several rows with {column} '{value}', so the predictor is ambiguous.")


def _require_unused(data: Frame, name: str) -> None:
    if name in data.columns:
        raise DataError(f"There is already a column '{name}'. Rename it, or choose another name for the new one.")


def _with_column(data: Frame, values: pl.DataFrame, name: str) -> Frame:
    _require_unused(data, name)
    if isinstance(data, pl.DataFrame):
        return data.with_columns(values.to_series().alias(name))
    return data.assign(**{name: values.to_series().to_numpy()})
