"""A first item table and the roles of the other columns, guessed from a response file for its user to review."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from string import ascii_letters

import polars as pl

from eirm_core.checks.guess import Row, from_codes, from_labels
from eirm_core.data.files import storage
from eirm_core.data.files.columns import as_text
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import DataProblems, missing_column, refusal
from eirm_core.data.files.text import as_code, fold
from eirm_core.data.items.dataset import KINDS
from eirm_core.data.items.item_table import item_frame
from eirm_core.data.items.rules import UNDECIDED
from eirm_core.data.readers import open_table
from eirm_core.data.readers.table import Table

MOST_CODES = 40
COLUMNS = ("item", "label", "key", "scoring", "max_score", *KINDS, "part_of", "status", "review")

# The names that columns usually have in each role, from the most telling down.
_IDS = (r"^(id|idstud|cntstuid|(student|person|pupil|candidate)[ _]?(id)?)$", r"^id|id$|stud|person|pupil")
_WEIGHTS = (r"^(totwgt|w_fstuwt|origwt|(student[ _]?|final[ _]?)?weight|wgt|w)$",)
_SCHOOLS = (r"^(idschool|cntschid|school[ _]?(id|code)?)$",)
_COUNTRIES = (r"^(idcntry|cnt|country)$",)
_BOOKLETS = (r"^(idbook|bookid|booklet|form)$",)
_RESPONSES = (r"^(response|resp|answer|score|value|y)$",)
_BACKGROUND = (
    r"sex|gender|^age$|grade|^id|^jk|book|^form$|country|^cnt|school|class|region|strat|group|lang|weight|wgt"
    r"|^wave|^year|^var_|^version$|^scope$|^ses$|migra|track|^total|^sum"
)


@dataclass(frozen=True)
class Draft:
    """`items` has a column `review` that says what is doubtful about each row."""

    items: pl.DataFrame
    layout: Layout
    weight: str | None
    cluster: tuple[str, ...]
    person_columns: list[str]


@dataclass
class _Profile:
    """`codes` stops growing once it is past `MOST_CODES`."""

    codes: set[str] = field(default_factory=set)
    unique: bool = True

    def add(self, column: pl.Series) -> None:
        self.unique = self.unique and not column.has_nulls() and _all_differ(column.head(200)) and _all_differ(column)
        if len(self.codes) <= MOST_CODES:
            self.note(column.unique().head(4 * MOST_CODES).to_list())

    def note(self, values: Iterable[object]) -> None:
        for code in filter(None, map(as_code, values)):
            if len(self.codes) > MOST_CODES:
                return
            self.codes.add(code)


def _all_differ(column: pl.Series) -> bool:
    return column.n_unique() == len(column)


def draft(source: storage.Uri, id: str | None = None, items: str | None = None, layout: Layout | None = None) -> Draft:
    """`id` and the pattern `items` replace the guesses; `layout` tells how to read the file."""
    layout = layout or Layout()
    table = open_table(source, [id] if id else [], layout)
    names = table.header.columns
    item = _named(names, (r"^item$",))
    response = _stated(table, layout.response) if layout.response else _named(names, _RESPONSES) if item else None
    columns, candidates = _profiles(table, item, response)
    layout = replace(layout, id=_id(table, id, columns, long=bool(response)), booklet=_named(names, _BOOKLETS))
    weight, school = _named(names, _WEIGHTS), _named(names, _SCHOOLS)
    country = _named((name for name in names if len(columns[name].codes) > 1), _COUNTRIES)
    cluster = tuple(name for name in (country, school) if name and school)
    if response:
        layout = replace(layout, item=item or layout.item, response=response, repeats=not item)
        candidates = candidates or {response: columns[response]}
    else:
        candidates = {name: own for name, own in columns.items() if name not in (*layout.required, weight, *cluster)}
    chosen = item_frame(items, list(candidates), layout)[0]["item"].to_list() if items else None
    rows = _item_rows(table, candidates, chosen or (list(candidates) if response else None), response)
    if not rows:
        raise refusal("no items", table.header.name, "No column looks like an item.", "Give a pattern for the items.")
    frame = pl.DataFrame([{"item": name, **row} for name, row in rows.items()], dict.fromkeys(COLUMNS, pl.String))
    kept = [column for column in frame if column.name in ("key", "status") or column.null_count() < len(column)]
    others = [name for name in names if name not in rows and name not in (item, response)]
    return Draft(pl.DataFrame(kept), layout, weight, cluster, others)


def _profiles(table: Table, item: str | None, response: str | None) -> tuple[dict[str, _Profile], dict[str, _Profile]]:
    """Of each column, and of each item of long data."""
    columns = {name: _Profile() for name in table.header.columns}
    items: dict[str, _Profile] = {}
    n_rows = 0
    for part in table.slices():
        frame = part.read()
        n_rows += frame.height
        for name, profile in columns.items():
            profile.add(frame.get_column(name))
        if item and response:
            pairs = pl.DataFrame({"item": as_text(frame[item]), "response": frame[response]})
            pairs = table.header.tidied(pairs.unique(maintain_order=True)).drop_nulls("item")
            for name, answers in pairs.group_by("item", maintain_order=True).agg("response").iter_rows():
                items.setdefault(name, _Profile()).note(answers)
    if not n_rows:
        raise refusal("empty file", table.header.name, "There are no rows of data.", "Export the file again.")
    return columns, items


def _named(names: Iterable[str], patterns: Iterable[str]) -> str | None:
    names = list(names)
    return next((name for pattern in patterns for name in names if re.search(pattern, fold(name))), None)


def _stated(table: Table, name: str) -> str:
    found = _named(table.header.columns, [f"^{re.escape(fold(name))}$"])
    if found is None:
        raise DataProblems([missing_column(name, table.header.name, table.header.columns)])
    return found


def _id(table: Table, stated: str | None, columns: dict[str, _Profile], long: bool) -> str:
    if stated:
        return _stated(table, stated)
    unique = [name for name, profile in columns.items() if profile.unique or long]
    first = table.header.columns[0]
    if found := _named(unique, _IDS) or _named(columns, _IDS[:1]) or (first if first in unique else None):
        return found
    raise refusal("missing id", table.header.name, "No column looks like the persons' id.", "Name it with --id.")


def _item_rows(
    table: Table, candidates: dict[str, _Profile], chosen: list[str] | None, response: str | None
) -> dict[str, Row]:
    """Where labels mark some columns as scored items, the others are taken for background questions."""
    labelled, plain = {}, {}
    for name in chosen or candidates:
        codes, column = sorted(candidates[name].codes), response or name
        labels = {code: text for value, text in table.value_labels.get(column, {}).items() if (code := as_code(value))}
        declared = table.header.missing.get(column)
        arguments = codes, labels, list(filter(declared.has, codes)) if declared else []
        if row := from_labels(*arguments):
            labelled[name] = row
        elif row := from_codes(*arguments) if len(codes) <= MOST_CODES else None:
            plain[name] = row
        elif chosen:
            plain[name] = {"key": UNDECIDED, "review": "Its answers are not simple codes. Give a key or a scoring."}
    if not chosen:
        plain = {} if labelled else {name: plain[name] for name in _in_families(list(plain))}
    rows = {name: row for name in candidates if (row := labelled.get(name) or plain.get(name))}
    for name, row in rows.items():
        row.update(
            label=table.labels.get(name), status=row.get("status") or ("scale" if candidates[name].codes else "empty")
        )
    _mark_by_label(rows)
    return rows


def _in_families(names: list[str]) -> list[str]:
    """Items are mostly named alike. If so, a column whose name starts like no other is not one."""
    names = [name for name in names if not re.search(_BACKGROUND, fold(name))]
    initials = Counter(fold(name)[:1] for name in names)
    alike = [name for name in names if initials[fold(name)[:1]] > 1 or re.search("[0-9]", name)]
    return alike if len(alike) > 0.75 * len(names) else names


def _mark_by_label(rows: dict[str, Row]) -> None:
    """A derived item's parts would count twice, and so would a second marking under the same label."""
    seen: dict[tuple[str, str], str] = {}
    wholes = {name for name, row in rows.items() if "(derived)" in fold(row["label"] or "")}
    for name, row in sorted(rows.items(), key=lambda entry: len(entry[0])):
        label = fold(row["label"] or "")
        whole = name[:-1] if name[:-1] in wholes and name[-1] in ascii_letters else None
        twin = seen.setdefault((label, name[:2] + re.sub(r"^\D*", "", name)), name) if label else name
        if "(excluded)" in label:
            row.update(status="excluded")
        elif whole and row["status"] == "scale":
            row.update(status="part", part_of=whole)
        elif twin != name and row["status"] == "scale":
            row.update(status="second marking", review=f"It has the label and number of {twin}.")
