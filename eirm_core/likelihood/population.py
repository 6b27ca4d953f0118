"""The normal population's share of the gradient and of the complete-data curvature."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from eirm_core.arrays import summing
from eirm_core.likelihood.levels.nesting import Stacked
from eirm_core.likelihood.persons.integral import Posterior
from eirm_core.model.parameters.map import Entries, Values
from eirm_core.model.shards.shard import Shard


class PopulationTally:
    """Adds up, over a shard's nodes, what each person gives. Wide regressors then enter once, not once a node."""

    def __init__(self, shard: Shard, values: Values) -> None:
        self.shard, self.n_strata = shard, len(values.means)
        self._sums: list[np.ndarray] = []

    def add(self, nodes: Stacked, posterior: Posterior, weights: np.ndarray) -> None:
        weighted = np.concatenate([nodes.regressors * weights, weights[None]])
        parts = [
            np.einsum("akn,bkn->abn", weighted, nodes.regressors),
            weighted.sum(1)[:, None],
            np.einsum("akn,knd->adn", weighted, posterior.mean_score),
        ]
        parts = [
            np.concatenate(parts, 1).transpose(2, 0, 1),
            np.einsum("kn,knde->nde", weights, posterior.factor_score),
        ]
        self._sums = [a + b for a, b in zip(parts, self._sums, strict=True)] if self._sums else parts

    def sums(self, precisions: np.ndarray | None, with_given: bool) -> list[np.ndarray]:
        """The first fields of `PopulationSums`. The Gram matrix is left empty without `precisions`.

        Unless `with_given`, its block for the regressors that the data give is left at zero.
        """
        products, factor_score = self._sums
        n_varying, fixed = products.shape[1], self.shard.regressors
        moments = products[:, :, n_varying - 1 :]
        of_fixed = np.stack([self._by_stratum(fixed, column) for column in moments[:, -1].T], -1)
        of_varying, factor_score = self._by_stratum(moments), self._by_stratum(factor_score)
        gram = np.zeros(0) if precisions is None else self._gram(products[:, :, :n_varying], precisions, with_given)
        return [np.concatenate([of_fixed, of_varying], 1), factor_score, gram]

    def _by_stratum(self, by_person: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        flat, shape = by_person.reshape(len(by_person), -1), (self.n_strata, *by_person.shape[1:])
        if self.n_strata > 1 and flat.size:
            return (summing(self.shard.stratum, self.n_strata, weights) @ flat).reshape(shape)
        return ((np.ones(len(flat)) if weights is None else weights) @ flat).reshape(shape)

    def _gram(self, products: np.ndarray, precisions: np.ndarray, with_given: bool) -> np.ndarray:
        n_regressors = self.shard.regressors.shape[1] + products.shape[1] - 1
        gram = np.zeros((n_regressors * precisions.shape[1],) * 2)
        for stratum in np.flatnonzero(np.bincount(self.shard.stratum)) if n_regressors else ():
            rows = self.shard.stratum == stratum if self.n_strata > 1 else slice(None)
            fixed, own = self.shard.regressors[rows], products[rows]
            scaled, mixed = fixed * np.sqrt(own[:, -1, -1:]) if with_given else fixed[:0], fixed.T @ own[:, -1, :-1]
            gram += np.kron(
                np.block([[scaled.T @ scaled, mixed], [mixed.T, own[:, :-1, :-1].sum(0)]]), precisions[stratum]
            )
        return gram


@dataclass(frozen=True)
class PopulationSums:
    """
    cross        : (n_strata, n_regressors + 1, 1 + d) weighted sums of (regressors, 1) times (1, the mean's score)
    factor_score : (n_strata, d, d)
    gram         : the regressors' weighted products, each times its stratum's precision
    units        : as from `Nesting.unit_sums`
    """

    cross: np.ndarray
    factor_score: np.ndarray
    gram: np.ndarray
    class_sizes: np.ndarray
    units: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.cross[:, -1, 0]

    def gradient(self, of_coefficients: np.ndarray, values: Values) -> Values:
        of_classes = self.class_sizes - self.class_sizes.sum() * values.class_shares
        return Values(
            of_coefficients, self.cross[:, :-1, 1:].sum(0), self.cross[:, -1, 1:], self.factor_score, of_classes
        )

    def level_moves(self, values: Values, n_effects: tuple[int, ...]) -> Iterator[tuple[Values, float]]:
        """Shifts and stretches of a level's standardised effects, as changes of the values, with the curvature of
        the effects' own density along each."""
        row, effect = len(values.regression) - sum(n * n for n in n_effects), 0
        for n in n_effects:
            rows, (n_units, *_), varies = slice(row, row + n * n), *self.units[:, effect : effect + n]
            weights = values.regression[rows].reshape(n, n, -1)
            for shift in null_space(weights[varies > 0].mT.reshape(-1, n)).T:
                move = values.filled(np.zeros(values.size))
                move.means[:] = shift @ weights.sum(0)
                yield move, n_units
            for source, target in zip(*np.tril_indices(n), strict=True):
                move = values.filled(np.zeros(values.size))
                move.regression[rows][target::n] = weights[:, source]
                yield move, n_units * (1 + (source == target))
            row, effect = rows.stop, effect + n

    def curvature(self, factors: np.ndarray, shares: np.ndarray, at: Values, observed: bool) -> list[Entries]:
        """The negative Hessian of -log|F| - |z|^2 / 2, with z = F^-1 (theta - mean). In expectation, scores are 0."""
        inverse = np.linalg.inv(factors)
        precision, n = inverse.mT @ inverse, self.sizes[:, None, None]
        scores = self.cross[..., 1:] * observed
        score_by_z = self.factor_score * observed + n * inverse.mT  # the sum of (the mean's score) z'
        mean_mean = np.einsum("gk,gde->gkde", self.cross[..., 0], precision)
        mean_factor = np.einsum("gdi,gkj->gkdij", precision, scores @ factors) + np.einsum(
            "gki,gjd->gkdij", scores, inverse
        )
        factor_factor = (
            np.einsum("gik,gjl->gijkl", precision, factors.mT @ score_by_z)
            + np.einsum("gil,gjk->gijkl", score_by_z - n * inverse.mT, inverse)
            + np.einsum("gkj,gli->gijkl", score_by_z, inverse)
        )
        regression, by_factor = at.regression.ravel(), at.factors[:, None, None]
        mirrored = [
            (at.regression[:, :, None], at.means[:, None, None], mean_mean[:, :-1]),
            (at.regression[:, :, None, None], by_factor, mean_factor[:, :-1]),
            (at.means[:, :, None, None], at.factors[:, None], mean_factor[:, -1]),
        ]
        return [
            (regression[:, None], regression, self.gram),
            (at.means[:, :, None], at.means[:, None], mean_mean[:, -1]),
            (at.factors[..., None, None], by_factor, factor_factor),
            (
                at.class_logits[:, None],
                at.class_logits,
                self.class_sizes.sum() * (np.diag(shares) - np.outer(shares, shares)),
            ),
            *mirrored,
            *((columns, rows, numbers) for rows, columns, numbers in mirrored),
        ]
