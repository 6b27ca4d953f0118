"""What needs all students at once: the groups, which of them are shown, and their percentiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.assessment.figures.breakdowns import Breakdown, members
from eirm_core.assessment.figures.sample import Sample, unit_numbers
from eirm_core.assessment.figures.settings import Tables
from eirm_core.assessment.figures.statistics import Statistics
from eirm_core.assessment.figures.subtraction import Limit
from eirm_core.assessment.figures.suppression import Atoms, Rows, decide
from eirm_core.model.design.grouping import Units


@dataclass(frozen=True)
class Plan:
    """One domain. The lists have an entry for each breakdown.

    references : (n_groups,) the group that each one's gap is taken from, or -1
    quantiles  : (n_groups, 2, n_percentiles, n_values)
    """

    domain: str
    columns: Sequence[str]
    statistics: Statistics
    rows: list[Rows]
    references: list[np.ndarray]
    quantiles: list[np.ndarray]


class Roll:
    """It holds each student's atom, weight and school, and one score at a time."""

    def __init__(self, sample: Sample, tables: Tables) -> None:
        self.sample, self.tables = sample, tables
        tables.require_columns(sample.columns, sample.weight, *sample.school)
        persons = sample.read([*tables.columns, *sample.school, *filter(None, [sample.weight])])
        self.atoms = Units.with_missing(persons, tables.columns)
        self.atom, self.weight = self.atoms.index(persons), sample.weights_of(persons)
        self.unit = unit_numbers(persons, sample.school)
        terms = [term.split(":") if term else [] for term in dict.fromkeys(("", *tables.by))]
        self.breakdowns = [Breakdown.of(self.atoms.values, term, tables.labels) for term in terms]

    @property
    def n_units(self) -> int:
        return int(np.count_nonzero(np.bincount(self.unit, self.weight)))

    def rows(self, counted: np.ndarray, responded: np.ndarray | None = None) -> list[Rows]:
        """For the students who are `counted`."""
        atom, n_atoms, tables = self.atom[counted], len(self.atoms), self.tables
        students = np.bincount(atom, minlength=n_atoms)
        limits = [Limit("students", tables.fewest_students, sparse.diags_array(students * 1.0).tocsr(), students)]
        if self.sample.school:
            shape = (self.unit.max() + 1, n_atoms)
            by_school = sparse.csr_array((np.ones(len(atom)), (self.unit[counted], atom)), shape)
            limits.append(Limit("schools", tables.fewest_schools, by_school, np.ones(shape[0], int)))
        respondents = None if responded is None else np.bincount(atom, responded[counted], n_atoms)
        return decide(Atoms(self.atoms.values, limits, respondents), self.breakdowns, tables.complementary)

    def plan(self, domain: str, columns: Sequence[str]) -> Plan:
        first, tables = self._numbers(columns[0]), self.tables
        counted = ~np.isnan(first) & (self.weight > 0)
        levels = sorted(tables.levels_in.get(domain, tables.levels).items(), key=lambda level: level[1])
        statistics = Statistics(tables.percentiles, dict(levels), first[counted].mean(), first[counted].std())
        responded = self.sample.responded.get(domain)
        rows = self.rows(counted, self._numbers(responded) if responded else None)
        references = [
            breakdown.references(tables.reference, own.hidden == "")
            for breakdown, own in zip(self.breakdowns, rows, strict=True)
        ]
        by_value = [self._quantiles(statistics, rows, self._numbers(column), counted) for column in columns]
        quantiles = [np.stack(own, axis=-1) for own in zip(*by_value, strict=True)]
        return Plan(domain, columns, statistics, rows, references, quantiles)

    def _numbers(self, column: str) -> np.ndarray:
        return self.sample.read([column]).to_series().cast(pl.Float64).to_numpy()

    def _quantiles(
        self, statistics: Statistics, rows: list[Rows], scores: np.ndarray, counted: np.ndarray
    ) -> list[np.ndarray]:
        order = np.flatnonzero(counted)[np.argsort(scores[counted])]
        scores, weight, atom = scores[order], self.weight[order], self.atom[order]
        groups = (members(own.group.astype(np.int16)[atom], len(own.hidden)) for own in rows)
        return [np.array([statistics.quantiles(scores[some], weight[some]) for some in own]) for own in groups]
