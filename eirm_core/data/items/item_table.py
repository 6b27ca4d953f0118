"""The item table, with the reviewers' decisions applied."""

import fnmatch
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.columns import as_text, doubts, survey
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.limits import MAX_ITEMS
from eirm_core.data.files.problems import Problem, listing, missing_column, raise_errors, refusal
from eirm_core.data.files.text import as_code, fold, respell
from eirm_core.data.items.dataset import KINDS
from eirm_core.data.items.decisions import decide
from eirm_core.data.items.rules import BadRule, Row, Rule, parse_key, parse_rule
from eirm_core.data.readers import SUFFIXES, open_table, read_whole, suffix_of
from eirm_core.data.readers.table import ROW

INFERRED = "max_score_inferred"  # marks the items whose highest score is only what the data show
RULE_COLUMNS = ("item", "key", "scoring", "collapse", "max_score", *KINDS, "status", "part_of", "model")


@dataclass(frozen=True)
class ItemTable:
    """
    frame    : every row of the table, with the decisions written in
    rules    : for the items to calibrate, their parts, and any other row whose rule can be read
    scaled   : the items to calibrate
    unscaled : the reason for each of the others
    parts    : for an item that is named as `part_of`, the rows that name it
    """

    name: str
    frame: pl.DataFrame
    rules: dict[str, Rule]
    scaled: tuple[str, ...]
    unscaled: dict[str, str]
    parts: dict[str, list[str]]
    problems: tuple[Problem, ...]

    @cached_property
    def names(self) -> list[str]:
        return self.frame["item"].to_list()

    def described(self, highest: np.ndarray) -> dict[str, Any]:
        """The fields of `Dataset` that are about items; `highest` is each scaled item's greatest cell in the data."""
        rules = [self.rules[item] for item in self.scaled]
        tops = [
            max(int(top) if rule.max_score is None else rule.max_score, 1)
            for rule, top in zip(rules, highest, strict=True)
        ]
        rows = self.frame.filter(self.frame["item"].is_in(self.scaled))
        items = rows.drop("max_score", strict=False).insert_column(1, pl.Series("max_score", tops, pl.Int64))
        if any(inferred := [self.rules[item].max_score is None for item in items["item"]]):
            items = items.with_columns(pl.Series(INFERRED, inferred))
        unscaled = pl.DataFrame([*self.unscaled.items()], schema={"item": pl.String, "reason": pl.String}, orient="row")
        return {
            "items": items,
            "unscaled": unscaled,
            "answers": {rule.item: rule.answers for rule in rules if rule.answers},
        }


def item_frame(items: Any, available: Sequence[str], layout: Layout) -> tuple[pl.DataFrame, str]:
    """The item table and its name, from a table, a list of names, or a pattern over the available names."""
    if isinstance(items, str) and not _is_file(items):
        items = _matching(items, [name for name in available if name not in layout.required])
    if isinstance(items, list | tuple | pl.Series | np.ndarray) or type(items).__name__ in ("Index", "Series"):
        return pl.DataFrame({"item": [str(name) for name in items]}, {"item": pl.String}), "the list of items"
    table = open_table(items, ["item"], name="the item table")
    frame = read_whole(table, ["n_options", *layout.columns], text=RULE_COLUMNS, numbered=True)
    if "item" not in frame.columns:
        raise_errors([missing_column("item", table.header.name, table.header.columns)])
    return frame, table.header.name


def read_items(frame: pl.DataFrame, name: str, layout: Layout, labels: Sequence[str] = ()) -> ItemTable:
    if frame.height > MAX_ITEMS:
        message = f"It has {frame.height:,} items, and the limit is {MAX_ITEMS:,}."
        raise refusal("limit", name, message, "Check that it names items and not persons.")
    frame, problems = _named_once(frame, name)
    properties = frame.drop("item", *RULE_COLUMNS[1:], strict=False)
    problems += doubts(survey(properties), layout.columns, name)
    rows = _rows(frame)
    problems += _misspellings(frame, rows, name)
    problems += [decide(decision, rows, name) for decision in layout.decisions]
    parts = _parts(rows)
    wanted = {item for item, row in rows.items() if row["status"] == "scale"}
    problems += _orphans(parts, rows, name) if wanted.intersection(parts) else []
    wanted |= {part for item in wanted for part in parts.get(item, ())}
    rules, faults = _rules(rows, layout, labels, name)
    problems += [fault for fault in faults if fault.item in wanted]
    scaled = tuple(item for item, row in rows.items() if row["status"] == "scale" and item in rules)
    if not scaled:
        remedy = "List the items in the column `item`, with `status` empty or 'scale'."
        raise_errors([*problems, Problem("error", "no items", name, "There is no item to calibrate.", remedy)])
    unscaled = {item: row.get("reason") or _reason(row) for item, row in rows.items() if row["status"] != "scale"}
    return ItemTable(name, _updated(frame, rows), rules, scaled, unscaled, parts, tuple(problems))


def _rows(frame: pl.DataFrame) -> dict[str, Row]:
    rows = frame.select(column for column in (*RULE_COLUMNS, "n_options", ROW) if column in frame).to_dicts()
    for row in rows:
        row["status"] = fold(row.get("status") or ("part" if row.get("part_of") else "scale"))
        if row.get("scoring") is not None and row.get("key") is not None:
            try:
                parse_key(row["key"])
            except BadRule:  # such as a draft's question mark, which the scoring has answered
                row["key"] = None
    return {row["item"]: row for row in rows}


def _rules(
    rows: dict[str, Row], layout: Layout, labels: Sequence[str], name: str
) -> tuple[dict[str, Rule], list[Problem]]:
    """The items of a large bank share a few rules, and each of those is read once."""
    rules, faults, known = {}, [], dict[str, Rule]()
    for item, row in rows.items():
        written = repr(row | {"item": None, ROW: None})
        try:
            known[written] = known.get(written) or parse_rule(row, layout, labels)
            rules[item] = replace(known[written], item=item)
        except BadRule as error:
            place = f"{name}, row {row[ROW]}, item {item!r}" if ROW in row else f"item {item!r}"
            faults.append(Problem("error", "bad rule", place, error.args[0], error.args[1], item))
    return rules, faults


def _is_file(text: str) -> bool:
    return not text.startswith("^") and (suffix_of(text) in SUFFIXES or storage.is_file(text))


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    try:
        if pattern.startswith("^"):
            found = [name for name in names if re.match(pattern, name)]
        else:
            found = _globbed([part.strip() for part in pattern.split(",")], names)
    except re.error as error:
        raise refusal("no items", repr(pattern), f"It is not a regular expression ({error}).", "Correct it.") from None
    if not found:
        remedy = f"Give an item table, or a pattern such as 'Q*' or '^Q[0-9]+$' for some of {listing(names)}."
        raise refusal("no items", repr(pattern), "It is not a file, and matches no column.", remedy)
    return found


def _globbed(globs: list[str], names: Sequence[str]) -> list[str]:
    """One of several globs that matches nothing is kept as a name, so that it is reported as missing."""
    folded = [fold(name) for name in names]
    matches = {glob: fnmatch.filter(folded, fold(glob)) for glob in globs}
    matched = set().union(*matches.values())
    found = [name for name, key in zip(names, folded, strict=True) if key in matched]
    return found + [glob for glob in globs if len(globs) > 1 and not matches[glob]]


def _named_once(frame: pl.DataFrame, name: str) -> tuple[pl.DataFrame, list[Problem]]:
    items, problems = frame["item"], []
    if items.has_nulls():
        place = f"{name}, row {frame[ROW].filter(items.is_null())[0]}"
        problems.append(Problem("error", "unnamed item", place, "The item has no name.", "Name it or remove the row."))
    for item in (item for item, count in Counter(items.drop_nulls()).items() if count > 1):
        problems.append(Problem("error", "repeated item", name, f"{item!r} is listed twice.", "Keep one row.", item))
    return frame.filter(items.is_not_null() & items.is_first_distinct()) if problems else frame, problems


def _misspellings(frame: pl.DataFrame, rows: dict[str, Row], name: str) -> list[Problem]:
    """Any column may be an item property and any status sets an item aside, so a slip would pass unseen."""
    problems, absent = [], [column for column in (*RULE_COLUMNS[1:-1], "n_options") if column not in frame.columns]
    for column in frame.columns:
        if meant := get_close_matches(fold(column), absent, n=1, cutoff=0.85):
            message, remedy = f"Column {column!r} is read as an item property.", f"Did you mean {meant[0]!r}?"
            problems.append(Problem("warning", "similar column", name, message, remedy))
    for item, row in rows.items():
        if row["status"] != "scale" and row["status"].startswith("scal"):
            message, remedy = f"Item {item!r} has the status {row['status']!r}.", "Write 'scale' to calibrate it."
            problems.append(Problem("error", "bad rule", name, message, remedy, item))
    return problems


def _parts(rows: dict[str, Row]) -> dict[str, list[str]]:
    named = {item: row["part_of"] for item, row in rows.items() if row.get("part_of")}
    spelling = respell(list(dict.fromkeys(named.values())), rows)
    parts: dict[str, list[str]] = {}
    for item, whole in named.items():
        if "reason" not in rows[item]:
            parts.setdefault(spelling.get(whole, whole), []).append(item)
    return parts


def _orphans(parts: dict[str, list[str]], rows: dict[str, Row], name: str) -> list[Problem]:
    """A slip in `part_of` would leave a whole one part short."""
    remedy = "Correct its `part_of`, or give it a `status`."
    return [
        Problem("error", "bad rule", name, f"Item {item!r} is part of {whole!r}, which is not listed.", remedy, item)
        for whole, items in parts.items()
        for item in items
        if whole not in rows and rows[item]["status"] == "part"
    ]


def _reason(row: Row) -> str:
    return (
        f"part of {row['part_of']}" if row["status"] == "part" and row.get("part_of") else f"status is {row['status']}"
    )


def _updated(frame: pl.DataFrame, rows: dict[str, Row]) -> pl.DataFrame:
    changed = [name for name in ("key", "scoring", "collapse") if any(name in row for row in rows.values())]
    columns = [pl.Series(name, [row.get(name) for row in rows.values()], pl.String) for name in changed]
    if "model" in frame.columns:
        columns.append(as_text(frame["model"]).str.to_lowercase())
    return frame.drop(ROW, strict=False).with_columns(columns)


def label_codes(labels: Sequence[object]) -> list[str]:
    codes = [as_code(label) or "" for label in labels]
    if "" in codes or len(set(codes)) < len(codes):
        message = f"The labels {listing(labels)} hold a blank or a repeat."
        raise refusal("bad rule", "the setting `labels`", message, "Name each response once, from the lowest up.")
    return codes
