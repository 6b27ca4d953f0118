"""The persons' ids, clusters and weights, and the columns that background files add."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import polars as pl

from eirm_core.data.datasets.sources import Sources, match_columns, open_tables
from eirm_core.data.files import columns
from eirm_core.data.files.columns import Survey, as_number, as_text
from eirm_core.data.files.problems import Problem, counted, listing, missing_column, raise_errors, refusal
from eirm_core.data.readers.table import ROW

SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


def enrol(persons: pl.DataFrame, sources: Sources, known: Sequence[str]) -> tuple[pl.DataFrame, list[Problem]]:
    """Joins the background files, makes the weights numbers, and checks all that identifies or weighs a person.

    persons : typed, with `ROW` and at least those required columns that the response files have
    known   : every column of the response files
    """
    layout, problems = sources.layout, _check_ids(persons, sources)
    place = partial(sources.place, persons)
    for uri in layout.background:
        persons, found = _join_background(persons, uri, sources, [*known, *persons.columns])
        problems += found
    absent = [name for name in layout.required if name not in persons.columns]
    if absent:
        raise_errors([*problems, *(missing_column(name, sources.name, sources.columns) for name in absent)])
    for name in layout.cluster:
        remedy = "Give every person a cluster."
        problems += _where(persons[name].is_null(), place, "missing cluster", f"{name!r} is empty", remedy)
    for name in layout.weights:
        problems += check_weight(persons[name], place)
        persons = persons.with_columns(as_number(persons[name]))
    return persons, problems


def read_covariates(
    sources: Sources, frames: Sequence[tuple[int, pl.DataFrame]], text: Sequence[str] = ()
) -> tuple[pl.DataFrame, list[Problem]]:
    """Stacks slices, each with its file's number, and gives their columns one natural type."""
    # With many columns a slice has few rows, and the cost of each call would outweigh its work.
    alike = groupby(frames, lambda entry: (entry[0], entry[1].dtypes))
    cleaned = [(file, *sources.covariates(file, pl.concat(frame for _, frame in run))) for (file, _), run in alike]
    seen = columns.merge(columns.survey(frame, sources.headers[file].decimal_comma) for file, frame, _ in cleaned)
    whole = pl.concat([columns.convert(frame, seen, [*sources.layout.keys, *text]) for _, frame, _ in cleaned])
    return whole, covariate_notes(seen, sum((Counter(counts) for *_, counts in cleaned), Counter()), sources)


def covariate_notes(seen: Survey, blanked: Counter[str], sources: Sources) -> list[Problem]:
    problems = []
    if blanked:
        message = f"Missing codes in {listing(blanked)} are read as no value ({counted(blanked.total(), 'cell')})."
        problems.append(Problem("note", "missing values", sources.name, message))
    layout = sources.layout
    # A weight that is no number has a message of its own, which names the row.
    spared = {*layout.keys, layout.item, *(name for name in layout.weights if "text" in seen.get(name, ()))}
    doubtful = {name: forms for name, forms in seen.items() if name not in spared}
    return problems + columns.doubts(doubtful, (*layout.weights, *layout.columns), sources.name)


def no_rows(sources: Sources) -> Exception:
    return refusal("empty file", sources.name, "There are no rows of data.", "Export the file again.")


def _where(mask: pl.Series, place: Callable[[int], str], kind: str, fault: str, remedy: str) -> list[Problem]:
    if not mask.any():
        return []
    rows = mask.arg_true()
    message = f"{fault} here and in {counted(len(rows) - 1, 'more row')}." if len(rows) > 1 else f"{fault}."
    return [Problem("error", kind, place(rows[0]), message, remedy)]


def _check_ids(persons: pl.DataFrame, sources: Sources) -> list[Problem]:
    ids, place = persons[sources.layout.id], partial(sources.place, persons)
    remedy = "Give every person an id, or remove the row if it is not a person's."
    problems = _where(ids.is_null(), place, "missing id", f"The id {ids.name!r} is empty", remedy)
    if ids.dtype == pl.String and ids.tail(5).str.to_lowercase().is_in(SUMMARIES).any():
        summary = ids.str.to_lowercase().is_in(SUMMARIES).fill_null(False)
        problems += _where(summary, place, "totals row", "This is a summary and not a person", "Remove the row.")
    increasing = ids.dtype.is_integer() and not problems and (ids.slice(1) > ids.head(-1)).all()
    if not increasing and ids.n_unique() < len(ids):
        repeated = ~ids.is_first_distinct() & ids.is_not_null()
        if repeated.any():
            first = place((ids == ids.filter(repeated)[0]).arg_true()[0]).partition(" (person")[0]
            remedy = "Give each person one row and an id that is unique across schools and files."
            problems += _where(repeated, place, "repeated id", f"An id is repeated (first in {first})", remedy)
    return problems


def check_weight(written: pl.Series, place: Callable[[int], str]) -> list[Problem]:
    name, weight = written.name, as_number(written)
    faults = {
        "is empty": written.is_null(),
        "is not a finite number": written.is_not_null() & ~weight.is_finite().fill_null(False),
        "is negative": (weight < 0) & weight.is_finite(),
    }
    problems = []
    for fault, mask in faults.items():
        value = written.filter(mask)[0] if mask.any() else None
        fault = f"The weight {name!r} {fault}" + ("" if value is None else f" ({value})")
        problems += _where(mask, place, "bad weight", fault, "Give every person a weight of 0 or more.")
    if not problems and not weight.sum() > 0:
        message = f"The weight {name!r} is 0 here and in every other row."
        problems.append(Problem("error", "bad weight", place(0), message, "Use another."))
    return problems


def _join_background(
    persons: pl.DataFrame, uri: str, sources: Sources, known: Sequence[str]
) -> tuple[pl.DataFrame, list[Problem]]:
    layout = replace(sources.layout, fields=None, sheet=None)
    (table,) = open_tables(uri, layout)
    source = match_columns([table], layout, known, [layout.id])
    frames = [(0, source.read(0, part)) for part in table.slices()]
    if not any(frame.height for _, frame in frames):
        raise no_rows(source)
    background, problems = read_covariates(source, frames)
    raise_errors(_check_ids(background, source))
    ids, theirs = as_text(persons[layout.id]), as_text(background[layout.id])
    rows = ids.to_frame().join(theirs.to_frame().with_row_index(ROW), layout.id, "left", maintain_order="left")[ROW]
    problems += _unmatched(ids.filter(rows.is_null()), theirs, len(ids), source.name)
    taken = {*known, layout.id, ROW}
    if shared := [name for name in background.columns if name in taken and name not in (layout.id, ROW)]:
        message = f"The columns {listing(shared)} are in an earlier file too, and are taken from there."
        problems.append(Problem("note", "background", source.name, message))
    added = [column.gather(rows) for column in background if column.name not in taken]
    return persons.hstack(added), problems


def _unmatched(lacking: pl.Series, theirs: pl.Series, n_persons: int, name: str) -> list[Problem]:
    problems = []
    if len(lacking):
        message = f"It has no row for {counted(len(lacking), 'person')}."
        if lacking.str.strip_chars_start("0").is_in(theirs.str.strip_chars_start("0").implode()).any():
            remedy = "The ids differ in their leading zeros; write them the same way in both files."
            problems.append(Problem("error", "background", name, message, remedy))
        elif len(lacking) == n_persons:
            problems.append(Problem("error", "background", name, message, "Check that it uses the same ids."))
        else:
            problems.append(Problem("warning", "background", name, message, "Add them, or their values stay missing."))
    if (unused := len(theirs) - (n_persons - len(lacking))) > 0:
        message = f"It has {counted(unused, 'row')} of persons who are not in the response files."
        problems.append(Problem("note", "background", name, message))
    return problems
