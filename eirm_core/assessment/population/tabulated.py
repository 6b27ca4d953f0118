"""The groups that tables will show, as terms of the population model: each gets a mean, and large ones a variance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from eirm_core.arrays import summing
from eirm_core.data.datasets.views import ViewPartition, in_batches, parts_of
from eirm_core.data.items.dataset import Dataset, MissingRules
from eirm_core.engine import Engine
from eirm_core.model.design.grouping import Units

FEWEST_IN_STRATUM = 35  # effective respondents, times the square of the number of domains
HALF_RELIABLE = 8  # responses: about so many give a reliability of one half within a group
MOST_STRATA = 100


@dataclass(frozen=True)
class Indicators:
    """The groups of one population as columns of 0 and 1.

    combinations : of the values of all tabulated columns, a missing value being one more
    column       : (n_terms, n_combinations) where each has its 1; -1 in a term's commonest group
    stratum      : (n_combinations,) persons of one stratum share a covariance
    is_shown     : (n_columns,) whether the group is large enough for a table
    """

    combinations: Units
    column: np.ndarray
    stratum: np.ndarray
    is_shown: np.ndarray

    def __len__(self) -> int:
        return len(self.is_shown)

    @property
    def n_strata(self) -> int:
        return int(self.stratum.max()) + 1

    def __call__(self, persons: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The columns (n_persons, k), and each person's stratum."""
        combination = self.combinations.index(persons)
        columns = np.zeros((persons.height, len(self) + 1))
        np.put_along_axis(columns, self.column.T[combination], 1, axis=1)
        return columns[:, :-1], self.stratum[combination]


@dataclass(frozen=True)
class Tabulated:
    """
    group    : (n_terms, n_combinations) each combination's group in each term
    is_shown : the same shape; whether that group is large enough for a table
    """

    combinations: Units
    group: np.ndarray
    is_shown: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, terms: Sequence[Sequence[str]] = (), fewest_students: int = 0) -> "Tabulated":
        """terms: the columns of each breakdown. Earlier ones have the first claim to variances of their own."""
        persons = dataset.persons(list(dict.fromkeys(name for term in terms for name in term)) or [dataset.id])
        combinations = Units.with_missing(persons, persons.columns if terms else [])
        students = np.bincount(combinations.index(persons))
        groups = [Units.with_missing(combinations.values, term).index(combinations.values) for term in terms]
        is_shown = [np.bincount(group, students)[group] >= fewest_students for group in groups]
        shape = len(terms), len(combinations)
        return cls(combinations, np.reshape(groups, shape).astype(int), np.reshape(is_shown, shape).astype(bool))

    def within(self, population: Dataset, rules: MissingRules, engine: Engine) -> Indicators:
        """For a view of some of the persons."""
        domain = population.items["domain"].rank("dense").to_numpy() - 1
        tallies = in_batches(engine, partial(_tally, self.combinations, domain, rules), parts_of(population))
        tally = sum(tallies, np.zeros(1))
        column, is_shown = np.full(self.group.shape, -1), list[bool]()
        for own, group, shown in zip(column, self.group, self.is_shown, strict=True):
            sizes = np.bincount(group, tally[:, 0])
            others = np.argsort(-sizes, kind="stable")[1 : np.count_nonzero(sizes)]
            number = np.full(len(sizes), -1)
            number[others] = len(is_shown) + np.arange(len(others))
            own[:] = number[group]
            is_shown += (np.bincount(group, shown)[others] > 0).tolist()
        return Indicators(self.combinations, column, self._strata(tally[:, 1:]), np.array(is_shown, bool))

    def _strata(self, respondents: np.ndarray) -> np.ndarray:
        """Term by term, each stratum splits into the groups that have enough respondents, and a rest.

        respondents : (n_combinations, n_domains) effective ones
        """
        fewest = np.maximum(FEWEST_IN_STRATUM * respondents.shape[1] ** 2, respondents.sum(0) / MOST_STRATA)
        stratum = np.zeros(len(respondents), int)
        for group in self.group:
            for number in range(stratum.max() + 1):
                members = np.flatnonzero(stratum == number)
                sizes = summing(group[members]) @ respondents[members]
                order = np.argsort(-sizes.sum(1), kind="stable")
                own = order[(sizes[order] >= fewest).all(1)]
                is_rest_enough = (sizes.sum(0) - sizes[own].sum(0) >= fewest).all()
                for leaving in own if is_rest_enough else own[:-1]:
                    stratum[members[group[members] == leaving]] = stratum.max() + 1
        return stratum


def _tally(combinations: Units, domain: np.ndarray, rules: MissingRules, part: ViewPartition) -> np.ndarray:
    """(n_combinations, 1 + n_domains): the students, and the effective respondents in each domain.

    For a variance, a student who is measured with the reliability r is worth r squared of one whose ability is known.
    """
    n_responses = part.n_responses(rules, domain)
    worth = (n_responses / (n_responses + HALF_RELIABLE)) ** 2
    combination = combinations.index(part.original(combinations.values.columns))
    return summing(combination, len(combinations)) @ np.column_stack([np.ones(len(worth)), worth])
