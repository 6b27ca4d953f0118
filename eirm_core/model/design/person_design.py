"""The person side of a design: regressors, strata, schools and weights, read from one partition's persons at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from eirm_core.engine import Arrays
from eirm_core.errors import DesignError
from eirm_core.formula.encoding import CodedTerm, Encoding
from eirm_core.formula.terms import RandomTerm, Term
from eirm_core.model.design.cell_design import Parts
from eirm_core.model.design.grouping import Key, Units


@dataclass(frozen=True)
class TraitTerm:
    """Weights that add to theta. Weight j multiplies column[j] of `parts`, and moves theta along directions[j]."""

    term: Term
    parts: Parts
    names: tuple[str, ...]
    column: np.ndarray
    directions: np.ndarray


@dataclass(frozen=True)
class Grouping:
    """The random effects of one kind of unit, such as the school; a covariance for each random term."""

    key: Key
    blocks: tuple[tuple[RandomTerm, tuple[TraitTerm, ...]], ...]

    @property
    def terms(self) -> list[TraitTerm]:
        return [term for _, terms in self.blocks for term in terms]

    @property
    def directions(self) -> np.ndarray:
        return np.vstack([term.directions for term in self.terms])


@dataclass(frozen=True)
class Strata:
    """Persons who share a covariance: the values of `units`, or else the indicator columns of `parts`."""

    labels: tuple[str | None, ...] = (None,)
    reference: int = 0
    units: Units | None = None
    parts: tuple[Parts, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class PersonDesign:
    """
    regressors : their columns come first, less `centre`; then those of each crossed grouping, unit by unit
    levels     : nested groupings, the widest first
    """

    id: str
    encoding: Encoding
    strata: Strata
    regressors: tuple[Parts, ...]
    centre: np.ndarray
    crossed: tuple[tuple[Grouping, Units], ...]
    levels: tuple[Grouping, ...]
    cluster: Key
    weight: str | None
    school_weight: str | None

    @property
    def columns(self) -> list[str]:
        groupings = [*self.levels, *(grouping for grouping, _ in self.crossed)]
        parts = [
            *self.regressors,
            *self.strata.parts,
            *(term.parts for grouping in groupings for term in grouping.terms),
        ]
        names = {name for some in parts for factor, _ in some for name in factor.variables}
        names |= {name for grouping in groupings for name in grouping.key}
        names |= set(self.strata.units.values.columns if self.strata.units else ())
        names |= {*self.cluster, *filter(None, [self.weight, self.school_weight])}
        return sorted(names | {self.id} if names else ())

    @property
    def n_given(self) -> int:
        """Regressors that come from the data, as against those that the levels' nodes add."""
        return len(self.centre) + sum(len(units) * len(grouping.directions) for grouping, units in self.crossed)

    @property
    def n_effects(self) -> tuple[int, ...]:
        return tuple(len(level.directions) for level in self.levels)

    def arrays(self, persons: pl.DataFrame, responded: np.ndarray) -> Arrays:
        """The person arrays of a `Shard`. Those who gave no response get no weight."""
        n = len(responded)
        regressors = np.zeros((n, self.n_given))
        start = len(self.centre)
        if start:
            np.subtract(dense(self.encoding, self.regressors, persons, self.id), self.centre, out=regressors[:, :start])
        for grouping, units in self.crossed:
            design = self.effect_design(grouping, persons)
            places = start + units.index(persons)[:, None] * design.shape[1] + np.arange(design.shape[1])
            np.put_along_axis(regressors, places, design, 1)
            start += len(units) * design.shape[1]
        levels = np.array([_numbered(persons, level.key) for level in self.levels], np.int32).reshape(-1, n)
        weight, unit_weight = self._weights(persons, responded, levels[0] if len(levels) else None)
        top = levels[0] if len(levels) else np.arange(n, dtype=np.int32)
        return {
            "weight": weight,
            "unit_weight": unit_weight,
            "stratum": self.stratum(persons) if len(self.strata) > 1 else np.zeros(n, np.int32),
            "cluster": _numbered(persons, self.cluster) if self.cluster else top,
            "regressors": regressors,
            "levels": levels.T,
            "level_designs": np.hstack(
                [np.empty((n, 0)), *(self.effect_design(level, persons) for level in self.levels)]
            ),
        }

    def effect_design(self, grouping: Grouping, persons: pl.DataFrame) -> np.ndarray:
        return np.hstack(
            [dense(self.encoding, [term.parts], persons, self.id)[:, term.column] for term in grouping.terms]
        )

    def stratum(self, persons: pl.DataFrame) -> np.ndarray:
        if self.strata.units:
            return self.strata.units.index(persons)
        return dense(self.encoding, self.strata.parts, persons, self.id).argmax(1).astype(np.int32)

    def _weights(
        self, persons: pl.DataFrame, responded: np.ndarray, school: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Raw weights within a school would pass for sample size and bias its variance, so they are scaled to it."""
        weight = responded * (persons[self.weight].cast(pl.Float64).to_numpy() if self.weight else 1.0)
        if school is None:
            return weight, np.ones(len(weight))
        mean = (np.bincount(school, weight) / np.maximum(np.bincount(school, weight > 0), 1))[school]
        within = np.divide(weight, mean, out=np.zeros(len(weight)), where=mean > 0)
        if not self.school_weight:
            return within, mean
        key = self.levels[0].key
        if (varying := persons.filter(pl.col(self.school_weight).n_unique().over(key) > 1)).height:
            raise DesignError(
                f"The school weight '{self.school_weight}' varies within {':'.join(key)} "
                f"'{':'.join(map(str, varying.select(key).row(0)))}'. Give every student of a school the same value."
            )
        return within, persons[self.school_weight].cast(pl.Float64).to_numpy(writable=True)


def dense(encoding: Encoding, products: Sequence[Parts], frame: pl.DataFrame, label: str) -> np.ndarray:
    terms = [CodedTerm(Term(tuple(factor for factor, _ in parts)), parts) for parts in products]
    return encoding.dense(terms, frame, label).matrix


def _numbered(persons: pl.DataFrame, key: Key) -> np.ndarray:
    return Units.of(persons, key).index(persons)
