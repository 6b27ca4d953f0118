"""The figures of one cycle: for each domain and group, every statistic with its standard error."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from eirm_core.assessment.figures.breakdowns import Breakdown
from eirm_core.assessment.figures.replication import Replicates
from eirm_core.assessment.figures.roll import Plan, Roll
from eirm_core.assessment.figures.sample import Sample
from eirm_core.assessment.figures.settings import Tables
from eirm_core.assessment.figures.sweeps import Replicated, replicate
from eirm_core.assessment.figures.variance import pooled, with_intervals
from eirm_core.data.files.arguments import as_tuple
from eirm_core.engine import Engine, Threads
from eirm_core.errors import DesignError

KEY = ("domain", "table", "by", "group", "statistic")
NUMBERS = (
    "estimate", "se", "sampling_variance", "imputation_variance", "per_shift", "per_stretch", "df", "lower", "upper",
)  # fmt: skip
SCHEMA = (
    dict.fromkeys(KEY, pl.String)
    | {"n": pl.Int64, "suppressed": pl.Boolean}
    | dict.fromkeys(NUMBERS, pl.Float64)
    | {"note": pl.String}
)
JOINED = "includes a few students without a value"
NO_REFERENCE = "the group that it is compared with is suppressed"


def tabulate(
    persons: pl.DataFrame,
    scores: Mapping[str, Sequence[str]],
    tables: Tables | None = None,
    *,
    id: str = "id",
    weight: str | None = None,
    school: str | None = None,
) -> pl.DataFrame:
    """See `figures` for the result.

    scores : for each domain, the columns of its plausible values
    school : the unit of sampling; by default the halves of the zones, or else the `id`
    """
    if persons.is_empty():
        raise DesignError("There are no persons to tabulate. Check how the data were filtered.")
    tables, scores = tables or Tables(), {domain: as_tuple(columns) for domain, columns in scores.items()}
    tables.require_columns(persons.columns, *(name for columns in scores.values() for name in columns))
    has_repeats = id in persons and not persons[id].is_unique().all()
    units = as_tuple(school) or tables.replication.halves or (id,) * has_repeats
    persons = persons.with_columns(
        persons[name].fill_nan(None) for name in tables.columns if persons[name].dtype.is_float()
    )
    return figures(Sample.of_frame(persons, weight, units), scores, tables, Threads())


def figures(sample: Sample, scores: Mapping[str, Sequence[str]], tables: Tables, engine: Engine) -> pl.DataFrame:
    """A row for each `KEY`. Shares are percentages. Suppressed rows hold no number at all, and `note` says why.

    per_shift and per_stretch are how a figure moves when each score y becomes y + shift + stretch * y.
    """
    if unknown := [name for name in tables.levels_in if name not in scores]:
        raise DesignError(f"Levels are given for '{unknown[0]}', which is not a domain: {', '.join(scores)}.")
    roll = Roll(sample, tables)
    replicates = Replicates.of(tables.replication, sample, roll.n_units)
    plans = [roll.plan(domain, columns) for domain, columns in scores.items()]
    found = replicate(sample, roll.atoms, plans, replicates, engine)
    rows = [
        row
        for d, plan in enumerate(plans)
        for b, breakdown in enumerate(roll.breakdowns)
        for row in _rows(plan, b, breakdown, [found.get((d, b, g)) for g in range(len(breakdown))], replicates)
    ]
    return with_intervals(pl.DataFrame(rows, SCHEMA).fill_nan(None))


def _rows(
    plan: Plan, number: int, breakdown: Breakdown, found: list[Replicated | None], replicates: Replicates
) -> Iterator[dict[str, object]]:
    groups, labels = plan.rows[number], breakdown.labels
    for g, (own, reference) in enumerate(zip(found, plan.references[number], strict=True)):
        blocks = [(plan.statistics.names, own, [g])]
        if reference >= 0:
            gap = _gap(own, other) if own and (other := found[reference]) else None
            blocks.append(([("gaps", f"mean minus {labels[reference]}")], gap, [g, reference]))
        for names, block, involved in blocks:
            numbers = _numbers(block, replicates, groups.units[involved].min()) if block else {}
            note = JOINED * bool(groups.joined[involved].any()) if block else groups.hidden[g] or NO_REFERENCE
            for k, (table, statistic) in enumerate(names):
                row = dict[str, object](
                    zip(KEY, (plan.domain, table, breakdown.name, labels[g], statistic), strict=True)
                )
                row |= {"n": groups.students[g] if block else None, "suppressed": not block, "note": note or None}
                yield row | {name: values[k] for name, values in numbers.items()}


def _gap(own: Replicated, other: Replicated) -> Replicated:
    """Two groups of one sample are not independent, so it is the difference that is replicated."""
    squares = np.maximum(own.squares[:1] + other.squares[:1] - 2 * own.crossed, 0)
    return Replicated(own.values[:1] - other.values[:1], own.slopes[:1] - other.slopes[:1], squares, 0 * own.crossed)


def _numbers(found: Replicated, replicates: Replicates, n_units: int) -> dict[str, np.ndarray]:
    """A group's sampling variance rests on its own schools. That of a single one is unknown."""
    squares = found.squares[:, 0] if replicates.settings.first_only else found.squares.mean(1)
    sampling = replicates.factor * squares * (np.nan if replicates.factor and n_units < 2 else 1)
    numbers = pooled(found.values, sampling, min(replicates.df, n_units - 1))
    return numbers | {"per_shift": found.slopes[:, 0], "per_stretch": found.slopes[:, 1]}
