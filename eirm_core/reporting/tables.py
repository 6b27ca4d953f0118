"""The figures of one cycle: for each domain and group, every statistic with its standard error."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np
import polars as pl

from eirm_core.data.arguments import as_tuple
from eirm_core.data.partitions import pick
from eirm_core.data.problems import missing_column, raise_errors
from eirm_core.engine import Engine, Threads
from eirm_core.errors import DesignError
from eirm_core.reporting.breakdowns import Breakdown, members
from eirm_core.reporting.replication import Replicates, Replication
from eirm_core.reporting.statistics import Statistics
from eirm_core.scoring.views import in_batches, joint_key

KEY = ("domain", "table", "by", "group", "statistic")
NUMBERS = ("estimate", "se", "sampling_variance", "imputation_variance", "per_shift", "per_stretch")
SCHEMA = dict.fromkeys(KEY, pl.String) | {"n": pl.Int64, "suppressed": pl.Boolean} | dict.fromkeys(NUMBERS, pl.Float64)
ROWS = 16_000


@dataclass(frozen=True)
class Tables:
    """
    by              : columns to break the figures down by; `region:sex` compares the sexes within each region
    labels          : for a column, the name of each code
    reference       : for a column, the value that gaps are taken from; by default the first
    levels          : each proficiency level's lower bound; `levels_in` gives a domain its own
    fewest_students : smaller groups are suppressed, as are those in fewer than `fewest_schools`
    complementary   : also suppress a second group where subtraction would give the first away
    """

    by: tuple[str, ...] = ()
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    reference: dict[str, str] = field(default_factory=dict)
    percentiles: tuple[float, ...] = (10, 25, 50, 75, 90)
    levels: dict[str, float] = field(default_factory=dict)
    levels_in: dict[str, dict[str, float]] = field(default_factory=dict)
    replication: Replication = field(default_factory=Replication)
    fewest_students: int = 30
    fewest_schools: int = 3
    complementary: bool = True

    def __post_init__(self) -> None:
        for name in ("by", "percentiles"):
            object.__setattr__(self, name, as_tuple(getattr(self, name)))
        if not all(0 < p < 100 for p in self.percentiles) or len(set(self.percentiles)) < len(self.percentiles):
            raise DesignError("Percentiles lie between 0 and 100, and each is named once. Check `percentiles`.")
        if any(len(set(levels.values())) < len(levels) for levels in (self.levels, *self.levels_in.values())):
            raise DesignError("Two proficiency levels have the same lower bound. Give each its own.")
        if unused := [name for name in (*self.reference, *self.labels) if name not in self.columns]:
            raise DesignError(f"'{unused[0]}' has a reference or labels, but is not listed under `by`. Add it there.")
        if alike := [name for name, own in self.labels.items() if len(set(own.values())) < len(own)]:
            raise DesignError(f"Two codes of '{alike[0]}' have the same label. To join groups, recode the column.")

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.by for name in term.split(":")))


class Piece(Protocol):
    """Some of the persons. It is sent to where the work is done."""

    def persons(self, columns: Sequence[str]) -> pl.DataFrame: ...


@dataclass(frozen=True)
class Sample:
    """columns: those that the pieces can give; school: the columns that name a school."""

    pieces: Sequence[Piece]
    columns: Sequence[str]
    id: str
    weight: str | None
    school: tuple[str, ...]

    def read(self, columns: Sequence[str]) -> pl.DataFrame:
        return pl.concat([piece.persons(list(dict.fromkeys(columns))) for piece in self.pieces])

    def require(self, tables: Tables) -> None:
        replication = tables.replication
        wanted = [self.id, self.weight, *self.school, *tables.columns, replication.zone, replication.half]
        raise_errors(
            missing_column(name, "the data", self.columns) for name in wanted if name and name not in self.columns
        )
        replication.supplied(self.columns)


def tabulate(
    persons: pl.DataFrame,
    scores: Mapping[str, Sequence[str]],
    tables: Tables | None = None,
    *,
    id: str = "id",
    weight: str | None = None,
    school: str | None = None,
) -> pl.DataFrame:
    """scores: for each domain, the columns of its plausible values. See `figures` for the result."""
    if persons.is_empty():
        raise DesignError("There are no persons to tabulate. Check how the data were filtered.")
    scores = {domain: as_tuple(columns) for domain, columns in scores.items()}
    pieces = [_Rows(rows) for rows in persons.iter_slices(ROWS)]
    sample = Sample(pieces, persons.columns, id, weight, (school,) if school else ())
    raise_errors(
        missing_column(c, "the data", persons.columns) for own in scores.values() for c in own if c not in persons
    )
    return figures(sample, scores, tables or Tables(), Threads())


def figures(sample: Sample, scores: Mapping[str, Sequence[str]], tables: Tables, engine: Engine) -> pl.DataFrame:
    """A row for each `KEY`. Shares are percentages. Suppressed rows hold no number at all.

    per_shift and per_stretch are how a figure moves when each score y becomes y + shift + stretch * y.
    """
    sample.require(tables)
    if unknown := [name for name in tables.levels_in if name not in scores]:
        raise DesignError(f"Levels are given for '{unknown[0]}', which is not a domain: {', '.join(scores)}.")
    replicates = Replicates.of(tables.replication, sample.columns, sample.school or (sample.id,), sample.read)
    roll = _Roll(sample, tables)
    plans = [roll.plan(domain, columns) for domain, columns in scores.items()]
    task = partial(_sums, plans, roll.breakdowns, replicates, sample.weight)
    sums: dict[tuple[int, int, int], np.ndarray] = {}
    for part in in_batches(engine, task, sample.pieces):
        for cell, own in part.items():
            sums[cell] = sums[cell] + own if cell in sums else own
    rows = [
        row
        for d, plan in enumerate(plans)
        for b, breakdown in enumerate(roll.breakdowns)
        for row in _rows(plan, b, breakdown, [sums.get((d, b, g)) for g in range(len(breakdown))], replicates, tables)
    ]
    return pl.DataFrame(rows, SCHEMA).fill_nan(None)


@dataclass(frozen=True)
class _Rows:
    frame: pl.DataFrame

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        return pick(self.frame, columns)


@dataclass(frozen=True)
class _Plan:
    """One domain. For each breakdown: the groups' sizes, which are shown, and quantiles (n_groups, 2, k, n_values)."""

    domain: str
    columns: Sequence[str]
    statistics: Statistics
    sizes: list[np.ndarray]
    shown: list[np.ndarray]
    quantiles: list[np.ndarray]


class _Roll:
    """What needs all persons at once: counts and percentiles. It holds their groups, and one score at a time."""

    def __init__(self, sample: Sample, tables: Tables) -> None:
        self.sample, self.tables = sample, tables
        persons = sample.read([*tables.columns, *sample.school, *filter(None, [sample.weight])] or [sample.id])
        self.breakdowns = [
            Breakdown.of(persons, term.split(":") if term else [], tables.labels)
            for term in dict.fromkeys(("", *tables.by))
        ]
        self.groups = [(one.index(persons), one.parent.index(persons)) for one in self.breakdowns]
        self.weight = _weight(persons, sample.weight)
        self.school = joint_key(persons, sample.school).rank("dense").fill_null(0).to_numpy() if sample.school else None

    def plan(self, domain: str, columns: Sequence[str]) -> _Plan:
        first = self._scores(columns[0])
        counted = ~np.isnan(first) & (self.weight > 0)
        levels = sorted(self.tables.levels_in.get(domain, self.tables.levels).items(), key=lambda level: level[1])
        statistics = Statistics(self.tables.percentiles, dict(levels), first[counted].mean(), first[counted].std())
        sizes, shown = zip(*(self._screen(number, counted) for number in range(len(self.breakdowns))), strict=True)
        by_value = [self._quantiles(statistics, self._scores(column), counted) for column in columns]
        quantiles = [np.stack(own, axis=-1) for own in zip(*by_value, strict=True)]
        return _Plan(domain, columns, statistics, list(sizes), list(shown), quantiles)

    def _scores(self, column: str) -> np.ndarray:
        return self.sample.read([column]).to_series().cast(pl.Float64).to_numpy()

    def _screen(self, number: int, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        breakdown, tables = self.breakdowns[number], self.tables
        group, family = (index[counted].astype(np.int64) + 1 for index in self.groups[number])
        sizes = np.bincount(group, minlength=len(breakdown) + 1)[1:]
        shown = sizes >= max(tables.fewest_students, 1)
        if self.school is not None:
            pairs = pl.Series(group << 32 | self.school[counted]).unique().to_numpy()
            shown &= np.bincount(pairs >> 32, minlength=len(breakdown) + 1)[1:] >= tables.fewest_schools
        if tables.complementary:
            shown = breakdown.complement(shown, sizes, np.bincount(family)[1:], tables.fewest_students)
        return sizes, shown

    def _quantiles(self, statistics: Statistics, scores: np.ndarray, counted: np.ndarray) -> list[np.ndarray]:
        order = np.flatnonzero(counted)[np.argsort(scores[counted])]
        scores, weight = scores[order], self.weight[order]
        return [
            np.array(
                [statistics.quantiles(scores[rows], weight[rows]) for rows in members(group[order], len(breakdown))]
            )
            for breakdown, (group, _) in zip(self.breakdowns, self.groups, strict=True)
        ]


def _weight(persons: pl.DataFrame, column: str | None) -> np.ndarray:
    weight = persons[column].cast(pl.Float64, strict=False).to_numpy() if column else np.ones(persons.height)
    if not (np.isfinite(weight) & (weight >= 0)).all():
        raise DesignError(f"The weight '{column}' must be a number of 0 or more for every student. Mend the column.")
    return weight


def _sums(
    plans: list[_Plan], breakdowns: list[Breakdown], replicates: Replicates, weight: str | None, piece: Piece
) -> dict[tuple[int, int, int], np.ndarray]:
    """By the numbers of domain, breakdown and group."""
    wanted = [*replicates.columns, *(name for plan in plans for name in plan.columns)]
    wanted += [name for breakdown in breakdowns for name in breakdown.values.columns]
    persons = piece.persons(list(dict.fromkeys([*wanted, *filter(None, [weight])])))
    weights, sums = replicates.weights(persons, _weight(persons, weight)), {}
    scores = [pick(persons, plan.columns).cast(pl.Float64).to_numpy(order="c") for plan in plans]
    for b, breakdown in enumerate(breakdowns):
        for g, rows in enumerate(members(breakdown.index(persons), len(breakdown))):
            for d, plan in enumerate(plans):
                if len(rows) and plan.shown[b][g]:
                    sums[d, b, g] = plan.statistics.sums(scores[d][rows], weights[rows], plan.quantiles[b][g])
    return sums


def _rows(
    plan: _Plan,
    number: int,
    breakdown: Breakdown,
    sums: list[np.ndarray | None],
    replicates: Replicates,
    tables: Tables,
) -> Iterator[dict[str, object]]:
    # A replicate may leave out a whole group, whose error is then unknown.
    with np.errstate(invalid="ignore", divide="ignore"):
        found = [
            None if own is None else plan.statistics.values(own, quantiles)
            for own, quantiles in zip(sums, plan.quantiles[number], strict=True)
        ]
    labels, references = breakdown.labels, breakdown.references(tables.reference, plan.shown[number])
    for label, own, size, reference in zip(labels, found, plan.sizes[number], references, strict=True):
        blocks = [(plan.statistics.names, own)]
        if reference >= 0:
            # The groups are not independent, so the difference itself is replicated.
            other = found[reference]
            gap = (own[0][:1] - other[0][:1], own[1][:1] - other[1][:1]) if own and other else None
            blocks.append(([("gaps", f"mean minus {labels[reference]}")], gap))
        for names, block in blocks:
            numbers = _numbers(replicates, *block) if block else {}
            for k, (table, statistic) in enumerate(names):
                row = dict[str, object](zip(KEY, (plan.domain, table, breakdown.name, label, statistic), strict=True))
                row |= {"n": size if block else None, "suppressed": not block}
                yield row | {name: values[k] for name, values in numbers.items()}


def _numbers(replicates: Replicates, values: np.ndarray, slopes: np.ndarray) -> dict[str, np.ndarray]:
    return replicates.pooled(values) | {"per_shift": slopes[:, 0], "per_stretch": slopes[:, 1]}
