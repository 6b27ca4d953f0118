"""The first sweep: counts for starting values, and the products that show what the design can identify."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from eirm_core.arrays import summing
from eirm_core.engine import Arrays
from eirm_core.model.items.cells import Cells
from eirm_core.model.shards.shard import Shard


@dataclass(frozen=True)
class FirstPass:
    """x stands for (1, a response's covariates), l for its loadings, and u for (a person's regressors, stratum).

    counts, weighted_counts : (n_outcomes,)
    standing                : (n_outcomes, 2) sums of the logit of a person's share of the points, and of its square
    n_persons               : (n_strata,) with a response and a weight above 0; `weights` is their total weight
    squared_weights         : their sum
    points                  : (n_strata, 2) won and lost
    longest                 : (d,) the most responses that one person gave on each dimension
    reach                   : (u,) the largest size of each
    loading_products        : (n_strata, d, d) sum of l l'
    pair_products           : (n_strata, d, d, d, d) sum of l l' times m m' over pairs of one person's responses
    cell_gram               : (n_cells, x, x)
    cross_gram              : (n_cells, x, u, d) sum of x u l
    person_gram             : (u, d, u, d) over all steps
    """

    counts: np.ndarray
    weighted_counts: np.ndarray
    standing: np.ndarray
    n_persons: np.ndarray
    weights: np.ndarray
    squared_weights: float
    points: np.ndarray
    n_clusters: int
    longest: np.ndarray
    reach: np.ndarray
    loading_products: np.ndarray
    pair_products: np.ndarray
    cell_gram: np.ndarray
    cross_gram: np.ndarray
    person_gram: np.ndarray

    def __add__(self, other: "FirstPass") -> "FirstPass":
        sums = {field.name: getattr(self, field.name) + getattr(other, field.name) for field in fields(self)}
        largest = {name: np.maximum(getattr(self, name), getattr(other, name)) for name in ("longest", "reach")}
        return FirstPass(**sums | largest)

    def of_copies(self, n_copies: int, clustered: bool) -> "FirstPass":
        """For shards that hold each person several times."""
        shared = {
            name: getattr(self, name) / n_copies
            for name in ("counts", "weighted_counts", "standing", "n_persons", "weights", "squared_weights")
        }
        return replace(self, **shared, n_clusters=self.n_clusters // (1 if clustered else n_copies))

    @property
    def weight_scale(self) -> float:
        """Makes the weights sum to the number of persons."""
        return float(self.n_persons.sum() / self.weights.sum())

    @property
    def covariate_means(self) -> np.ndarray:
        """(n_cells, x)."""
        return self.cell_gram[:, 0] / self.cell_gram[:, 0, :1]

    @cached_property
    def regressor_gram(self) -> np.ndarray:
        """(u, u): about the sum of u u' over persons."""
        gram = np.einsum("udvd->uv", self.person_gram)
        return gram * (self.n_persons.sum() / (np.diag(gram)[-len(self.n_persons) :].sum() + 1e-300))

    def own_reach(self) -> np.ndarray:
        """(u,) a bound on the part of each that the others do not predict: little of a year, beside its square."""
        sizes = np.sqrt(np.diag(self.regressor_gram)) + 1e-100
        inflation = np.diag(np.linalg.pinv(self.regressor_gram / np.outer(sizes, sizes), 1e-13, hermitian=True))
        return np.minimum(self.reach, sizes / np.sqrt(np.maximum(inflation, 1)))


def count_shard(cells: Cells, loadings: np.ndarray, n_regressors: int, n_strata: int, arrays: Arrays) -> FirstPass:
    """loadings : (n_cells, x, d) at arbitrary parameters."""
    shard, d = Shard(**arrays), loadings.shape[2]
    outcome, x, gather, scatter = _rows(shard, cells)
    cell = cells.of_outcome[outcome]
    score, n_steps = outcome - cells.first_outcome[cell], np.diff(cells.first_outcome)[cell] - 1
    load = np.einsum("rx,rxd->rd", x, loadings[cell])
    square = (load[:, :, None] * load[:, None]).reshape(len(load), d * d)
    by_person = gather(np.column_stack([score, n_steps - score, square, square * n_steps[:, None], load != 0]))
    points, products, stepped, lengths = np.split(by_person, np.cumsum([2, d * d, d * d]), 1)

    weights, standing = shard.weight * shard.unit_weight, np.log((points[:, 0] + 0.5) / (points[:, 1] + 0.5))
    regressors, by_stratum = shard.regressors[:, :n_regressors], summing(shard.stratum, n_strata)
    members = shard.stratum[:, None] == np.arange(n_strata)
    by_row = scatter(np.column_stack([weights, standing, standing**2, regressors, members]))
    u, in_stratum = by_row[:, 3:], by_row[:, 3 + n_regressors :]
    n, by_cell, by_outcome = in_stratum.sum(1), summing(cell, len(cells)), summing(outcome, cells.n_outcomes)
    cross = np.stack([[by_cell @ (u * (x_c * l_d)[:, None]) for l_d in load.T] for x_c in x.T])
    return FirstPass(
        counts=by_outcome @ n,
        weighted_counts=by_outcome @ by_row[:, 0],
        standing=by_outcome @ by_row[:, 1:3],
        n_persons=np.bincount(shard.stratum[weights > 0], minlength=n_strata),
        weights=by_stratum @ weights,
        squared_weights=float(weights @ weights),
        points=by_stratum @ (points * (weights > 0)[:, None]),
        n_clusters=int((np.bincount(shard.cluster, weights) > 0).sum()),
        longest=lengths.max(0),
        reach=np.append(np.maximum(regressors.max(0), -regressors.min(0)), np.ones(n_strata)),
        loading_products=(in_stratum.T @ square).reshape(n_strata, d, d),
        pair_products=_pair_products(shard.stratum, products, square, in_stratum).reshape(n_strata, d, d, d, d),
        cell_gram=np.stack([by_cell @ (x * (x_c * n)[:, None]) for x_c in x.T], 1),
        cross_gram=cross.transpose(2, 0, 3, 1),
        person_gram=_person_gram(regressors, by_stratum, stepped.reshape(len(shard), d, d)),
    )


def _pair_products(stratum: np.ndarray, by_person: np.ndarray, by_row: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """All pairs of a person's responses, less each paired with itself. `counts` is (n_rows, n_strata)."""
    pairs = np.zeros((counts.shape[1], by_row.shape[1], by_row.shape[1]))
    for number in np.flatnonzero(counts.any(0)):
        own = by_person[stratum == number] if len(pairs) > 1 else by_person
        every = own.T @ own
        distinct = every - (by_row.T * counts[:, number]) @ by_row
        pairs[number] = np.where(np.abs(distinct) > 1e-11 * np.abs(every), distinct, 0)  # the rest is rounding
    return pairs


def _person_gram(regressors: np.ndarray, by_stratum: sparse.csc_array, weights: np.ndarray) -> np.ndarray:
    """weights : (n_persons, d, d)."""
    size, n_dimensions = regressors.shape[1] + by_stratum.shape[0], weights.shape[1]
    gram = np.zeros((size, n_dimensions, size, n_dimensions))
    for d, e in np.argwhere(np.tril(weights.any(0))):
        weighted = regressors * weights[:, d, e, None]
        mixed, of_strata = by_stratum @ weighted, np.diag(by_stratum @ weights[:, d, e])
        gram[:, d, :, e] = gram[:, e, :, d] = np.block([[weighted.T @ regressors, mixed.T], [mixed, of_strata]])
    return gram


Transfer = Callable[[np.ndarray], np.ndarray]


def _rows(shard: Shard, cells: Cells) -> tuple[np.ndarray, np.ndarray, Transfer, Transfer]:
    """Rows are outcomes or, with covariates, responses: their outcomes, their x, and the sums to and from persons."""
    if not shard.covariates.shape[1]:
        n = cells.n_outcomes
        return np.arange(n), np.ones((n, 1)), shard.gather, partial(shard.scatter, n_outcomes=n)
    person, outcome = shard.unpacked()
    x = np.column_stack([np.ones(len(person)), shard.covariates])
    return outcome, x, summing(person, len(shard)).dot, lambda by_person: by_person[person]
