"""A batch of persons with their responses padded to rectangles, so that each person can have nodes of their own."""

from dataclasses import dataclass, replace

import numpy as np

from eirm_core.model.items.cells import Cells
from eirm_core.model.items.families import Family
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard

WORKING_SET = 150_000  # responses times nodes in a batch, to stay in the cache
MOST_NODES = 600  # that count towards it; still smaller batches would not repay the search for their modes
MODE_TOLERANCE = 1e-8
LEAST_PRECISION = 0.05


@dataclass(frozen=True)
class Padded:
    """The responses to one kind of cell, as (n_persons, n_responses) arrays.

    number     : which kind; `cell` counts within it
    covariates : (n_persons, n_responses, 1 + n_covariates)
    rows       : (n_predictors, n_persons, n_responses, 1 + d) intercepts and loadings
    """

    number: int
    family: Family
    cell: np.ndarray
    score: np.ndarray
    present: np.ndarray
    covariates: np.ndarray
    rows: np.ndarray

    @property
    def loadings(self) -> np.ndarray:
        """Zero for the padding."""
        return self.rows[..., 1:] * self.present[..., None]


@dataclass(frozen=True)
class Batch:
    """`checksum` (n,) is of each person's responses: a random key that no ordering or partitioning changes."""

    persons: np.ndarray
    kinds: tuple[Padded, ...]
    checksum: np.ndarray

    def transformed(self, affine: np.ndarray) -> "Batch":
        return replace(self, kinds=tuple(replace(padded, rows=padded.rows @ affine) for padded in self.kinds))

    def evaluate(self, z: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """At nodes (n, d, n_nodes): the log joint density, with a standard normal prior, and the gradients in eta."""
        features = _features(z)
        log_joint, scores = -(z**2).sum(1) / 2, []
        for padded in self.kinds:
            value, score, _ = padded.family.log_probability(padded.rows @ features, padded.score[..., None])
            log_joint += (padded.present[:, None] @ value)[:, 0]
            scores.append(score)
        return log_joint, scores

    def moments(self, scores: list[np.ndarray], weights: np.ndarray, z: np.ndarray) -> list[np.ndarray]:
        """Weighted sums over nodes of each response's gradient times (1, z), shaped like `rows`."""
        weighted = (_features(z) * weights[:, None]).mT
        return [score @ weighted for score in scores]

    def pull_back(self, moments: list[np.ndarray]) -> np.ndarray:
        """(n, d, 1 + d): the same sums for the log-likelihood's gradient in the latent values."""
        return np.sum([(p.loadings.mT @ moment).sum(0) for p, moment in zip(self.kinds, moments, strict=True)], 0)

    def curvature(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log-likelihood at one point (n, d) for each person, its gradient and its negative Hessian."""
        n, n_dimensions = point.shape
        value, gradient, bend = np.zeros(n), np.zeros((n, n_dimensions)), np.zeros((n, n_dimensions, n_dimensions))
        for padded in self.kinds:
            terms = padded.family.log_probability(
                (padded.rows @ _features(point[..., None]))[..., 0], padded.score, True
            )
            assert terms.curvature is not None
            loadings = padded.loadings
            value += (terms.value * padded.present).sum(1)
            gradient += (terms.gradient[:, :, None] @ loadings).sum(0)[:, 0]
            bend += (loadings.mT @ np.einsum("jlnr,lnrd->jnrd", terms.curvature, loadings)).sum(0)
        return value, gradient, bend

    def mode(self) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mode under a standard normal prior and the precision there, by Newton steps with halving."""
        n, n_dimensions = len(self.persons), self.kinds[0].rows.shape[-1] - 1
        mode, step, best = np.zeros((n, n_dimensions)), np.zeros((n, n_dimensions)), np.full(n, -np.inf)
        for _ in range(100):
            trial = mode + step
            value, gradient, bend = self.curvature(trial)
            value -= (trial**2).sum(1) / 2
            precision = _definite(np.nan_to_num(bend) + np.eye(n_dimensions))
            newton = np.linalg.solve(precision, (gradient - trial)[..., None])[..., 0]
            better = value >= best - 1e-9
            mode[better], best[better] = trial[better], value[better]
            step = np.where(better[:, None], newton, step / 2)
            if np.abs(step).max() < MODE_TOLERANCE:
                break
        return mode + step, precision


def batches(shard: Shard, cells: Cells, values: Values, n_nodes: int) -> list[Batch]:
    """Persons with similar numbers of responses go together, which keeps the padding small."""
    person, outcome = shard.unpacked()
    cell = cells.of_outcome[outcome]
    score = outcome - cells.first_outcome[cell]
    covariates = np.column_stack([np.ones(len(person)), *shard.covariates.T])
    n_responses = np.bincount(person, minlength=len(shard))
    checksum = np.bincount(person, (outcome + 1.0) ** 2 * 40503 % 1000003 * 2654435, len(shard)).astype(np.int64) >> 4
    order = np.argsort(n_responses, kind="stable")
    cost = np.cumsum((n_responses[order] + 1) * np.clip(n_nodes, 2 * values.n_dimensions + 1, MOST_NODES))
    groups = np.split(order, np.flatnonzero(np.diff(cost // WORKING_SET)) + 1)
    padded: list[list[Padded]] = [[] for _ in groups]
    for number, kind in enumerate(cells.kinds):
        within = np.full(len(cells), -1)
        within[kind.cells] = np.arange(len(kind.cells))
        own = np.flatnonzero(within[cell] >= 0)
        counts = np.bincount(person[own], minlength=len(shard))
        first = np.cumsum(counts) - counts
        # The padding is a score of 0 in the kind's first cell, so that even a batch without this kind has a column.
        kind_cell, kind_score = np.append(within[cell[own]], 0), np.append(score[own], 0)
        kind_covariates = np.vstack([covariates[own], np.eye(1, covariates.shape[1])])
        for persons, kinds in zip(groups, padded, strict=True):
            rank = np.arange(max(counts[persons].max(), 1))
            present = rank < counts[persons, None]
            response = np.where(present, first[persons, None] + rank, len(own))
            local, x = kind_cell[response], kind_covariates[response]
            rows = np.einsum("jnrcf,nrc->jnrf", values.coefficients[kind.predictors[:, local]], x)
            kinds.append(Padded(number, kind.family, local, kind_score[response], present.astype(float), x, rows))
    return [Batch(persons, tuple(kinds), checksum[persons]) for persons, kinds in zip(groups, padded, strict=True)]


def _definite(precision: np.ndarray) -> np.ndarray:
    """Guessing can make the posterior convex in places. The test is far cheaper than the cure."""
    try:
        np.linalg.cholesky(precision - LEAST_PRECISION * np.eye(precision.shape[1]))
    except np.linalg.LinAlgError:
        sizes, axes = np.linalg.eigh(precision)
        return axes @ (np.maximum(sizes, LEAST_PRECISION)[..., None] * axes.mT)
    return precision


def _features(z: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones_like(z[:, :1]), z], 1)
