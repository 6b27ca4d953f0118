"""The items of long data: their names, their table, and each row's place in it."""

from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.datasets.sources import Sources
from eirm_core.data.files.columns import as_text
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import SHOWN, Problem, listing, missing_column, raise_errors, refusal
from eirm_core.data.files.text import as_code, fold
from eirm_core.data.items.item_table import ItemTable, item_frame, label_codes, read_items
from eirm_core.data.items.rules import Rule
from eirm_core.data.readers.table import ROW

NO_AND_YES = (["n", "y"], ["no", "yes"], ["f", "t"])
OWN_RULES = ("key", "scoring", "max_score")
MOST_LABELS = 1000


def item_names(frame: pl.DataFrame, sources: Sources) -> pl.Series:
    name, response = sources.layout.item, str(sources.layout.response)
    if name not in frame.columns and name == Layout.item:
        return pl.repeat(response, frame.height, dtype=pl.Enum([response]), eager=True)
    if name not in frame.columns:
        raise_errors([missing_column(name, sources.name, sources.columns)])
    if frame[name].has_nulls():
        place = sources.place(frame, frame[name].is_null().arg_true()[0])
        raise refusal("unnamed item", place, f"{name!r} is empty.", "Name the item, or remove the row.")
    return frame[name]


def item_table(items: Any, named: pl.Series, beside: pl.DataFrame, answers: pl.Series, sources: Sources) -> ItemTable:
    layout = sources.layout
    found = as_text(named.unique().sort() if named.dtype == pl.Enum else named.unique(maintain_order=True)).to_list()
    frame, name = item_frame(found if items is None else items, found, layout)
    if items is None:
        frame = frame.hstack(_own_rules(named, beside, frame["item"], sources))
    selected = {fold(item) for item in frame["item"] if item}
    if ROW not in frame.columns and (left_out := [item for item in found if fold(item) not in selected]):
        statuses = ["scale"] * frame.height + ["not selected"] * len(left_out)
        frame = pl.DataFrame({"item": [*frame["item"], *left_out], "status": statuses})
    table = read_items(frame, sources.name if items is None else name, layout, label_codes(layout.labels))
    plain = [rule for item in table.scaled if not (rule := table.rules[item]).answers]
    labels = _natural_labels(answers, plain[0], sources) if len(plain) == len(table.scaled) else []
    return read_items(frame, table.name, layout, labels) if labels else table


def _own_rules(named: pl.Series, beside: pl.DataFrame, items: pl.Series, sources: Sources) -> list[pl.Series]:
    """Exports of computer tests often repeat an item's key on each of its rows."""
    if not (names := [name for name in OWN_RULES if name in beside.columns]):
        return []
    rules = pl.DataFrame([as_text(named).alias("item"), *(as_text(beside[name]) for name in names)]).unique()
    if rules.height > len(items):
        item = rules["item"].filter(rules["item"].is_duplicated()).min()
        message = f"Item {item!r} has more than one {listing(names)}."
        raise refusal("bad rule", sources.name, message, "Give an item table, or rename the column.")
    return items.to_frame().join(rules, "item", maintain_order="left").drop("item").get_columns()


def _natural_labels(answers: pl.Series, rule: Rule, sources: Sources) -> list[str]:
    """The order of the labels where it can be had without guessing; none for numbers."""
    if isinstance(answers.dtype, pl.Enum):
        return label_codes([label for label in answers.dtype.categories if as_code(label) not in rule.cells])
    if answers.dtype.is_numeric():
        return []
    codes = map(as_code, answers.unique(maintain_order=True).head(MOST_LABELS))
    labels = sorted({code for code in codes if code and code not in rule.cells})
    if not labels or any(label.lstrip("-").replace(".", "").isdecimal() for label in labels):
        return []
    if labels in NO_AND_YES:
        return labels
    remedy = "Give `labels` in order from the lowest score up, or an item table with a `key` or `scoring`."
    raise refusal("unknown code", sources.name, f"The responses {listing(labels)} have no known order.", remedy)


def item_positions(named: pl.Series, table: ItemTable, frame: pl.DataFrame, sources: Sources) -> np.ndarray:
    found = named.unique(maintain_order=True)
    names, position = as_text(found).to_list(), {item: index for index, item in enumerate(table.names)}
    folded = {fold(item): index for item, index in position.items()}
    positions = [position.get(name, folded.get(fold(name))) for name in names]
    raise_errors(
        Problem(
            "error",
            "unknown item",
            sources.place(frame, (named == found[index]).arg_true()[0]),
            f"Item {names[index]!r} is not in {table.name}.",
            "Add it, with a `status` if it is not to be calibrated.",
        )
        for index in [index for index, position in enumerate(positions) if position is None][:SHOWN]
    )
    return named.replace_strict(found, positions, return_dtype=pl.Int32).to_numpy()
