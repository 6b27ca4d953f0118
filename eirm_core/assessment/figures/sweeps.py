"""The passes over the students that give each group's statistics, and their squared deviations over the replicates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from eirm_core.arrays import summing
from eirm_core.assessment.figures.breakdowns import members
from eirm_core.assessment.figures.replication import Replicates
from eirm_core.assessment.figures.roll import Plan
from eirm_core.assessment.figures.sample import Piece, Sample, unit_numbers
from eirm_core.data.datasets.partitions import pick
from eirm_core.data.datasets.views import in_batches
from eirm_core.engine import Engine
from eirm_core.model.design.grouping import Units

Group = tuple[int, int, int]
"""The numbers of a domain, a breakdown and a group."""
Sums = dict[Group, np.ndarray]


@dataclass(frozen=True)
class Replicated:
    """One group.

    values  : (n_statistics, n_values) under the full weight; the first statistic is the mean
    slopes  : (n_statistics, 2) as `Statistics.values` gives them
    squares : (n_statistics, n_values) the sum over the replicates of their squared deviations
    crossed : (n_values,) the sum of the products of the mean's deviations with those of the group's reference
    """

    values: np.ndarray
    slopes: np.ndarray
    squares: np.ndarray
    crossed: np.ndarray


def replicate(
    sample: Sample, atoms: Units, plans: list[Plan], replicates: Replicates, engine: Engine
) -> dict[Group, Replicated]:
    """For the groups that are shown."""
    sweeps = _Sweeps(replace(sample, pieces=()), atoms, plans, replicates)
    totals = _added(sweeps.sums, sample, engine)
    found = {group: sweeps.values(group, sums) for group, sums in totals.items()}
    if replicates.leaves_out_units:
        products = _added(partial(sweeps.without_each_unit, totals), sample, engine)
    else:
        every = np.arange(max((values.shape[1] - 1 for values, _ in found.values()), default=0))
        products = sweeps.products({group: (every, values) for group, (values, _) in found.items()})
    return {
        group: Replicated(values[:, 0], slopes, products[group][:-1], products[group][-1])
        for group, (values, slopes) in found.items()
    }


def _added(task: Callable[[Piece], Sums], sample: Sample, engine: Engine) -> Sums:
    totals: Sums = {}
    for part in in_batches(engine, task, sample.pieces):
        for group, own in part.items():
            totals[group] = totals[group] + own if group in totals else own
    return totals


@dataclass(frozen=True)
class _Sweeps:
    design: Sample
    atoms: Units
    plans: list[Plan]
    replicates: Replicates

    def sums(self, piece: Piece) -> Sums:
        """(n_sums, 1 + n_replicates, n_values) for each group."""
        persons = self._read(piece)
        weights = self.replicates.weights(persons, self.design.weights_of(persons))
        return {group: _weighted(weights[rows].T, terms) for group, rows, terms in self._terms(persons)}

    def without_each_unit(self, totals: Sums, piece: Piece) -> Sums:
        """The `products` of the replicates that leave out this piece's units. Each moves only its own groups."""
        persons = self._read(piece)
        weight, unit, replicated = self.design.weights_of(persons), unit_numbers(persons, self.design.school), {}
        for group, rows, terms in self._terms(persons):
            units, own = np.unique(unit[rows], return_inverse=True)
            left = totals[group] - _weighted(summing(own, weights=weight[rows]), terms)
            replicated[group] = units, self.values(group, np.concatenate([totals[group], left], 1))[0]
        return self.products(replicated)

    def values(self, group: Group, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        plan = self.plans[group[0]]
        with np.errstate(invalid="ignore", divide="ignore"):  # a replicate may leave out a whole group
            return plan.statistics.values(sums, plan.quantiles[group[1]][group[2]])

    def products(self, replicated: dict[Group, tuple[np.ndarray, np.ndarray]]) -> Sums:
        """`Replicated.squares`, with `crossed` as one more row.

        replicated : each group's replicates by number, and its statistics (n, 1 + n_replicates, n_values)
        """
        deviations = {group: values[:, 1:] - values[:, :1] for group, (_, values) in replicated.items()}
        products = {}
        for (d, b, g), own in deviations.items():
            crossed, reference = np.zeros(own.shape[2]), (d, b, self.plans[d].references[b][g])
            if reference in replicated:
                numbers = replicated[d, b, g][0], replicated[reference][0]
                _, first, second = np.intersect1d(*numbers, assume_unique=True, return_indices=True)
                crossed = (own[0, first] * deviations[reference][0, second]).sum(0)
            products[d, b, g] = np.vstack([np.einsum("srv,srv->sv", own, own), crossed])
        return products

    def _read(self, piece: Piece) -> pl.DataFrame:
        scores = (name for plan in self.plans for name in plan.columns)
        wanted = [*self.replicates.columns, *scores, *self.atoms.values.columns, *filter(None, [self.design.weight])]
        return piece.persons(list(dict.fromkeys(wanted)))

    def _terms(self, persons: pl.DataFrame) -> Iterator[tuple[Group, np.ndarray, np.ndarray]]:
        """Each group that is shown, its rows among these persons, and what they add to its sums."""
        atom = self.atoms.index(persons)
        for d, plan in enumerate(self.plans):
            scores = pick(persons, plan.columns).cast(pl.Float64).to_numpy(order="c")
            for b, own in enumerate(plan.rows):
                for g, rows in enumerate(members(own.group[atom], len(own.hidden))):
                    if len(rows) and not own.hidden[g]:
                        yield (d, b, g), rows, plan.statistics.terms(scores[rows], plan.quantiles[b][g])


def _weighted(weights: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """(n_sums, k, n_values) from weights (k, n_persons) and terms (n_persons, n_sums, n_values)."""
    return (weights @ terms.reshape(len(terms), -1)).reshape(-1, *terms.shape[1:]).swapaxes(0, 1)
