"""Every problem with the input in one report, with the classical statistics."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import polars as pl

from eirm_core.checks import classical
from eirm_core.checks.flags import Item, flag
from eirm_core.checks.kernels import COUNT
from eirm_core.checks.suitability import merged_persons, needs_link, personal_levels
from eirm_core.checks.sums import CheckSums, add_up, levels_of, relink
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import DataProblems, Problem, Severity, counted, listing, raise_errors
from eirm_core.data.files.text import fold
from eirm_core.data.items.dataset import Dataset, MissingRules
from eirm_core.data.items.item_table import RULE_COLUMNS
from eirm_core.data.items.rules import FIRST_CELL
from eirm_core.data.load import examine
from eirm_core.data.readers.tables import write_csv
from eirm_core.engine import Engine, Threads
from eirm_core.errors import InputError
from eirm_core.model.request.placement import place
from eirm_core.model.request.specification import CLASS, Specification

Planned = Sequence[tuple[Specification, Any]]  # each model with its anchors

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
SOUND_COUNT = 25  # responses in each category of a sample


@dataclass(frozen=True)
class Findings:
    """`docs/checks.md` describes the tables. They are empty, and `dataset` is None, if nothing could be read."""

    problems: tuple[Problem, ...]
    dataset: Dataset | None = None
    items: pl.DataFrame = field(default_factory=pl.DataFrame)
    distractors: pl.DataFrame = field(default_factory=pl.DataFrame)
    booklets: pl.DataFrame = field(default_factory=pl.DataFrame)
    unanswered: pl.DataFrame = field(default_factory=pl.DataFrame)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "warning"]

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """By the stem of the file that `save` writes. Only the place of an error ever names a person."""
        schema = {column.name: pl.String for column in fields(Problem)}
        problems = pl.DataFrame([asdict(problem) for problem in self.problems], schema)
        if self.dataset is None:
            return {"problems": problems}
        statistics = {"classical": self.items, "distractors": self.distractors, "booklets": self.booklets}
        return {"problems": problems, **statistics, "unscaled": self.dataset.unscaled}

    def passed(self) -> Dataset:
        """The dataset, ready to fit. Raises `DataProblems` if there is any error."""
        raise_errors(self.problems)
        assert self.dataset is not None
        return self.dataset

    def save(self, folder: storage.Uri) -> None:
        for name, table in self.tables.items():
            write_csv(table, storage.join(folder, f"{name}.csv"))

    def statistics(self) -> str:
        """The main classical statistics, as plain text."""
        items = self.items.select("item", "n", "proportion_correct", "item_rest", "omitted", "not_reached", "flags")
        return "\n\n".join(map(_plain, (items, self.booklets)))

    def summary(self, most: int | None = None) -> str:
        """The counts, then the problems; of each kind of warning or note, at most `most`."""
        severities = Counter(problem.severity for problem in self.problems)
        lines = [", ".join(counted(severities[severity], severity) for severity in SEVERITIES) + "."]
        if self.dataset:
            lines[0] = (
                f"{counted(self.dataset.n_persons, 'person')} and {counted(self.items.height, 'item')}: {lines[0]}"
            )
        kinds: dict[tuple[str, str], list[Problem]] = {}
        for problem in self.problems:
            kinds.setdefault((problem.severity, problem.kind), []).append(problem)
        for (severity, kind), problems in kinds.items():
            shown = problems if severity == "error" else problems[:most]
            lines += [f"{severity.capitalize()}: {kind}", *(f"  {problem}" for problem in shown)]
            if rest := problems[len(shown) :]:
                lines.append(f"  Also {listing((problem.item or problem.place for problem in rest), 20)}.")
        return "\n".join(lines)


def check(
    data: Any,
    items: Any = None,
    layout: Layout | None = None,
    engine: Engine | None = None,
    models: Sequence[Specification] = (),
    anchors: Sequence[Any] = (),
    quick: bool = False,
) -> Findings:
    """Takes what `load` takes, or a `Dataset`. Bad input raises nothing here: see `Findings.passed`.

    models, anchors : what will be fitted, and each model's anchor table or None. Anchors, a formula or a rating scale
        may bridge an empty category, which is then a warning; the estimation has the last word.
    quick : for the problems alone. The statistics may then rest on two partitions, if those show no gap.
    """
    layout, engine = layout or Layout(), engine or Threads()
    try:
        dataset = data if isinstance(data, Dataset) else examine(data, items, layout)
    except DataProblems as error:
        return Findings(error.problems)
    return _findings(dataset, layout, engine, list(zip_longest(models or [Specification()], anchors)), quick)


def _findings(dataset: Dataset, layout: Layout, engine: Engine, planned: Planned, quick: bool) -> Findings:
    rules = planned[0][0].missing
    sums = (quick and _sound_sample(dataset, engine, rules)) or add_up(dataset, engine, rules, layout.booklet)
    answers = classical.answer_sums(sums, dataset, rules)
    statistics, distractors = classical.item_table(answers, dataset), classical.distractor_table(answers)
    by_item = _by_item(dataset, statistics, distractors)
    usable = np.array([len(item.scores) > 1 for item in by_item])
    if any(len(item.scores) == 1 for item in by_item):
        sums = relink(sums, dataset, engine, rules, usable)

    bridged = all(table is not None or model.formula or model.model == "rsm" for model, table in planned)
    unsuitable, tied = _suitability(dataset, planned, sums.roots, usable)
    # What follows from an item's unreadable answers would only bury the cause.
    faulty = {problem.item for problem in dataset.problems if problem.severity == "error"}
    sound = [item for item in by_item if item.row["item"] not in faulty]
    problems = [
        *dataset.problems,
        *(problem for item in sound for problem in flag(item, layout.thresholds, "warning" if bridged else "error")),
        *_design(sums, dataset, usable, "warning" if tied or layout.equivalent_groups else "error"),
        *unsuitable,
        *_lookalikes(sums.levels | levels_of(dataset.items.drop(*RULE_COLUMNS, "label", strict=False))),
    ]
    problems.sort(key=lambda problem: SEVERITIES.index(problem.severity))
    booklets = classical.booklet_table(sums, layout.thresholds.responses)
    return Findings(
        tuple(problems), dataset, _with_flags(statistics, problems), distractors, booklets, sums.unanswered.to_frame()
    )


def _sound_sample(dataset: Dataset, engine: Engine, rules: MissingRules) -> CheckSums | None:
    """More responses cannot unlink items or empty a category, so a sample without these faults speaks for all."""
    if len(dataset.partitions) < 6 or dataset.answers or dataset.response_columns:
        return None
    sums = add_up(replace(dataset, partitions=dataset.partitions[:: len(dataset.partitions) - 1]), engine, rules, None)
    often = (sums.answers[:, -FIRST_CELL:, COUNT] >= SOUND_COUNT).sum(1)
    return sums if (often > dataset.items["max_score"].to_numpy()).all() and not sums.roots.any() else None


def _plain(table: pl.DataFrame) -> str:
    columns = []
    for column in table:
        shown = (
            "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value) for value in column
        )
        cells = [column.name, *shown]
        pad, width = str.rjust if column.dtype.is_numeric() else str.ljust, max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _by_item(dataset: Dataset, statistics: pl.DataFrame, distractors: pl.DataFrame) -> list[Item]:
    answers: dict[str, list[dict[str, Any]]] = {}
    for answer in distractors.iter_rows(named=True):
        answers.setdefault(answer["item"], []).append(answer)
    rows = zip(dataset.items.iter_rows(named=True), statistics.iter_rows(named=True), strict=True)
    return [Item(row, own, answers.get(row["item"], [])) for row, own in rows]


def _suitability(
    dataset: Dataset, planned: Planned, roots: np.ndarray, usable: np.ndarray
) -> tuple[list[Problem], bool]:
    """The errors that only a model shows, and whether every model can do without links between the items' sets."""
    problems, tied = list[Problem](), True
    for model, anchors in planned:
        with suppress(InputError):  # a faulty formula or anchor table is refused by the fit, under the model's name
            latent = (CLASS,) if model.classes else ()
            placement = place(replace(dataset, person_columns=(*dataset.person_columns, *latent)), model)
            problems += [*merged_persons(placement), *personal_levels(placement, dataset)]
            if tied and len(np.unique(roots[usable])) > 1:
                tied = not needs_link(placement, dataset.items.filter(usable), roots[usable], anchors)
    return list(dict.fromkeys(problems)), tied


def _design(sums: CheckSums, dataset: Dataset, usable: np.ndarray, unlinked: Severity) -> Iterator[Problem]:
    if len(sums.unanswered):
        message = f"{counted(len(sums.unanswered), 'person')} answered no item."
        remedy = "They are set aside from the calibration; `eirm check --out` lists them."
        yield Problem("warning", "no responses", "persons", message, remedy)
    if dataset.unscaled.height:
        message = f"Not calibrated, by status or decision: {listing(dataset.unscaled['item'])}."
        yield Problem("note", "not calibrated", "the item table", message)
    if not usable.any() and dataset.n_persons == 1:
        remedy = "To score them, use the scores of a fit to more persons."
        yield Problem("error", "no items", "persons", "The data hold only one person.", remedy)
    elif not usable.any():
        yield Problem("error", "no items", "items", "No item has two different scores.", "Check the keys and scoring.")
    roots = np.unique(sums.roots[usable])
    if len(roots) > 1:
        sets = [dataset.items["item"].filter(usable & (sums.roots == root)) for root in roots[:20]]
        listed = "; ".join(f"({number}) {listing(names, 12)}" for number, names in enumerate(sets, 1))
        message = f"The items fall into {len(roots)} sets that no person links: {listed}."
        remedy = (
            "Add link items, anchor an item of each set, or calibrate the sets apart. "
            "If booklets were dealt at random, set `equivalent_groups`."
        )
        yield Problem(unlinked, "unlinked booklets", "the design", message, remedy)


def _lookalikes(levels: dict[str, set[str]]) -> Iterator[Problem]:
    for name, values in levels.items():
        spellings: dict[str, list[str]] = {}
        for value in sorted(values):
            spellings.setdefault(re.sub(r"\s+", " ", fold(value)).rstrip("."), []).append(value)
        for alike in (alike for alike in spellings.values() if len(alike) > 1):
            message = f"{listing(alike)} count as different levels."
            yield Problem(
                "warning", "similar levels", f"column {name!r}", message, "If they are one, spell them alike."
            )


def _with_flags(statistics: pl.DataFrame, problems: list[Problem]) -> pl.DataFrame:
    kinds: dict[str | None, dict[str, None]] = {}
    for problem in problems:
        kinds.setdefault(problem.item, {})[problem.kind] = None
    flags = ["; ".join(kinds.get(item, ())) or None for item in statistics["item"]]
    return statistics.with_columns(pl.Series("flags", flags, pl.String))
