"""How scores vary: within persons and schools, for Louis' identity, and between clusters, for the sandwich."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from eirm_core.arrays import summing
from eirm_core.likelihood.information.kernels import pool
from eirm_core.likelihood.information.terms import Hidden
from eirm_core.likelihood.levels.nesting import Nesting, Stacked
from eirm_core.likelihood.persons.integral import Posterior, ScoreTerms
from eirm_core.model.model import Model
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard

PERSONS_AT_ONCE = 2000
FEW_REGRESSORS = 10


@dataclass(frozen=True)
class ScoreColumns:
    """The matrices' columns: first the cells' parameters, then each population value that is not fixed.

    of_value        : the latter's columns, or -1
    jacobian        : of the columns in the parameters
    of_coefficients : the Jacobian of the flat coefficients in the first columns
    precise         : multiply in double precision, as a formula's continuous columns may be nearly collinear
    """

    of_value: Values
    jacobian: sparse.csr_array
    of_coefficients: sparse.csr_array
    precise: bool

    @classmethod
    def of(cls, model: Model, jacobian: sparse.csr_array) -> "ScoreColumns":
        positions = model.parameters.positions
        n_coefficients = positions.coefficients.size
        own = np.unique(jacobian[:n_coefficients].indices)
        active = n_coefficients + np.flatnonzero(np.diff(jacobian.indptr)[n_coefficients:])
        column = np.full(positions.size, -1)
        column[active] = len(own) + np.arange(len(active))
        rows = sparse.vstack([sparse.eye_array(jacobian.shape[1], format="csr")[own], jacobian[active]], format="csr")
        of_coefficients = jacobian[:n_coefficients][:, own]
        measured = model.design.persons.n_given or positions.coefficients.shape[1] > 1
        precise = bool(model.design.spec.formula and (measured or not np.isin(of_coefficients.data, (-1, 1)).all()))
        return cls(positions.filled(column), rows, of_coefficients, precise)

    @property
    def count(self) -> int:
        return self.jacobian.shape[0]

    def widened(self, matrix: np.ndarray) -> np.ndarray:
        """From these columns to the parameters."""
        return self.jacobian.T @ matrix @ self.jacobian


class ScoreVariance:
    def __init__(
        self, shard: Shard, nesting: Nesting, columns: ScoreColumns, unit_weight: np.ndarray, sandwich: bool
    ) -> None:
        self.shard, self.nesting, self.columns = shard, nesting, columns
        self.unit_weight, self.sandwich = unit_weight, sandwich
        self.keeps_scores = sandwich or nesting.log_likelihood(unit_weight) is not None
        self.dtype = np.float64 if columns.precise else np.float32
        self.hidden = Hidden(columns.count, self.dtype)
        self.last_terms = np.zeros((2, columns.count))
        self.pooled: list[np.ndarray] = []
        self._unit = nesting.lowest_unit.astype(np.int64)
        self._own_weight = shard.weight if nesting.levels else np.ones(len(shard))

    def add_terms(self, nodes: Stacked) -> None:
        """The variance within these nodes, and the cells' scores at each."""
        roots = np.sqrt(self.shard.weight * self.unit_weight * nodes.share.sum(0))
        if self.keeps_scores:
            self.pooled.append(np.zeros((self._unit.max() + 1, len(nodes.share), self.columns.count), self.dtype))
        for terms in nodes.persons.score_terms(nodes.share, nodes.regressors, self.keeps_scores):
            diagonals = terms.cells.add_variance(self.hidden, roots[terms.persons])
            if self.keeps_scores and len(terms.cells.columns):
                self._pool_cells(terms)
            if len(terms.mean_score) > 1:  # an expansion, rather than the nodes themselves
                if self.columns.count > self.columns.of_coefficients.shape[1]:
                    self._add_population_terms(terms, nodes, roots[terms.persons])
                n_dimensions = terms.mean_score.shape[2]
                last = diagonals[-2 * n_dimensions :].reshape(2, n_dimensions, len(terms.cells.columns))
                self.last_terms[:, terms.cells.columns] += last.sum(1)

    def add_population(self, nodes: Stacked, posterior: Posterior) -> None:
        """The population's scores at the nodes whose terms were added last."""
        if not self.keeps_scores:
            return
        for start in range(0, len(self.shard), PERSONS_AT_ONCE):
            persons = np.arange(len(self.shard))[own := slice(start, start + PERSONS_AT_ONCE)]
            mean_score = posterior.mean_score[:, own]
            effect_score = nodes.regressors[:, :, own, None] * mean_score
            columns, rows = self._population_rows(persons, mean_score, posterior.factor_score[:, own], effect_score)
            units, unit = np.unique(self._unit[own], return_inverse=True)
            by_unit = summing(unit, weights=self._own_weight[own]) @ rows.transpose(2, 0, 1).reshape(len(persons), -1)
            self.pooled[-1][units[:, None], :, columns] += by_unit.reshape(len(units), len(rows), len(columns)).mT

    def sums(self) -> list[np.ndarray]:
        """The hidden information, the outer products of the clusters' scores, and what the expansion's last two
        degrees gave to the diagonal."""
        if not self.pooled:
            return [self.hidden.total(), np.zeros(0), self.last_terms]
        pooled = np.concatenate(self.pooled, 1) if len(self.pooled) > 1 else self.pooled[0]
        units = self.nesting.climb(pooled, self.unit_weight, self.columns.of_value.class_logits)
        by_cluster = summing(units.cluster) @ units.scores if self.sandwich else np.zeros((0, 0))
        return [self.hidden.total() + units.hidden, by_cluster.T @ by_cluster, self.last_terms]

    def _pool_cells(self, terms: ScoreTerms) -> None:
        by_node = np.ones((1, 1, len(terms.persons))) if terms.by_node is None else terms.by_node
        rows = np.ascontiguousarray(terms.cells.dense(len(by_node)).transpose(2, 0, 1), self.dtype)
        by_node = np.ascontiguousarray((by_node * self._own_weight[terms.persons]).T, self.dtype)
        pool(rows, by_node, self._unit[terms.persons], terms.cells.columns, self.pooled[-1])

    def _add_population_terms(self, terms: ScoreTerms, nodes: Stacked, roots: np.ndarray) -> None:
        """Their products with each other and with the cells' terms."""
        effect_score = terms.effect_score
        if effect_score is None:
            effect_score = nodes.regressors[:, :, terms.persons, None] * terms.mean_score
        n_terms = len(terms.mean_score)
        at_once = n_terms if self.shard.regressors.shape[1] < FEW_REGRESSORS else 1  # most terms skip the regressors
        for start in range(1, n_terms, at_once):
            own = slice(start, start + at_once)
            scores = terms.mean_score[own], terms.factor_score[own], effect_score[:, own]
            columns, by_term = self._population_rows(terms.persons, *scores)
            for term, rows in enumerate(np.multiply(by_term, roots, dtype=self.dtype), start):
                self.hidden.add_mirrored(columns, columns, rows @ rows.T / 2)
                if term < len(terms.cells):
                    crossed = terms.cells.times(term, rows * roots.astype(self.dtype))
                    self.hidden.add_mirrored(terms.cells.columns, columns, crossed)

    def _population_rows(
        self, persons: np.ndarray, mean_score: np.ndarray, factor_score: np.ndarray, effect_score: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The population's columns that these persons touch, and the scores in them (k, n_columns, n)."""
        at, fixed = self.columns.of_value, self.shard.regressors[persons]
        of_fixed, of_effects = np.split(at.regression, [fixed.shape[1]])
        k, d = np.nonzero((of_fixed >= 0) & np.outer(fixed.any(0), mean_score.any((0, 1))))
        pieces = [(of_fixed[k, d], fixed.T[k] * mean_score.mT[:, d])]
        k, d = np.nonzero(of_effects >= 0)
        pieces.append((of_effects[k, d], effect_score[k, :, :, d].swapaxes(0, 1)))
        strata = np.flatnonzero(np.bincount(self.shard.stratum[persons]))
        member = self.shard.stratum[persons] == strata[:, None]
        for positions, score in ((at.means, mean_score), (at.factors, factor_score)):
            positions = positions[strata].reshape(len(strata), -1)
            stratum, entry = np.nonzero(positions >= 0)
            pieces.append(
                (positions[stratum, entry], member[stratum] * score.reshape(*score.shape[:2], -1).mT[:, entry])
            )
        return np.concatenate([columns for columns, _ in pieces]), np.concatenate([rows for _, rows in pieces], 1)
