"""How scores vary: within persons and schools, for Louis' identity, and between clusters, for the sandwich."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from eirm_core.estimation.integral import Factored, Persons, ScoreTerms
from eirm_core.estimation.nesting import Nesting, Node
from eirm_core.model.model import Model
from eirm_core.model.parameters import Values
from eirm_core.model.shard import Shard, summing


@dataclass(frozen=True)
class Columns:
    """The matrices' columns: first the cells' parameters, then each population value that is not fixed.

    of_value        : the latter's columns, or -1
    jacobian        : of the columns in the parameters
    of_coefficients : the Jacobian of the flat coefficients in the first columns
    precise         : multiply in double precision, as columns that a formula makes may be nearly collinear
    """

    of_value: Values
    jacobian: sparse.csr_array
    of_coefficients: sparse.csr_array
    precise: bool

    @classmethod
    def of(cls, model: Model, jacobian: sparse.csr_array) -> "Columns":
        positions = model.parameters.positions
        n_coefficients = positions.coefficients.size
        own = np.unique(jacobian[:n_coefficients].indices)
        active = n_coefficients + np.flatnonzero(np.diff(jacobian.indptr)[n_coefficients:])
        column = np.full(positions.size, -1)
        column[active] = len(own) + np.arange(len(active))
        rows = sparse.vstack([sparse.eye_array(jacobian.shape[1], format="csr")[own], jacobian[active]], format="csr")
        return cls(
            positions.filled(column), rows, jacobian[:n_coefficients][:, own], model.design.spec.formula is not None
        )

    @property
    def count(self) -> int:
        return self.jacobian.shape[0]

    def widened(self, matrix: np.ndarray) -> np.ndarray:
        """From these columns to the parameters."""
        return self.jacobian.T @ matrix @ self.jacobian


class ScoreSpread:
    def __init__(
        self, shard: Shard, nesting: Nesting, columns: Columns, unit_weight: np.ndarray, sandwich: bool
    ) -> None:
        self.shard, self.nesting, self.columns = shard, nesting, columns
        self.unit_weight, self.sandwich = unit_weight, sandwich
        self.keeps_scores = sandwich or nesting.log_likelihood(unit_weight) is not None
        self.hidden = np.zeros((columns.count, columns.count))
        self.dtype = np.float64 if columns.precise else np.float32
        self.last_terms = np.zeros((2, columns.count))
        self.scores: list[np.ndarray] = []
        self._pending: tuple[np.ndarray, np.ndarray] = (np.zeros(0, int), np.zeros((0, 0)))

    def add(self, persons: Persons, node: Node) -> None:
        shard = self.shard
        roots = np.sqrt(shard.weight * self.unit_weight * node.share).astype(self.dtype)
        scores = np.zeros((len(shard), self.columns.count), self.dtype) if self.keeps_scores else None
        for terms in persons.score_terms(node.prior_mean, self.keeps_scores):
            columns, rows, of_population = self._rows(terms, node)
            if scores is not None:  # the last terms for these persons hold their scores
                scores[np.ix_(terms.persons, columns)] = rows[0].T
            rows[1:] *= roots[terms.persons]
            blocks = [row @ row.T for row in rows[1:]]
            for term, own in zip(terms.common, of_population[len(rows) :], strict=True):
                blocks.append(self._common_block(term, own, roots[terms.persons]))
            self._add_hidden(columns, sum(blocks, np.zeros((len(columns),) * 2, self.dtype)))
            if len(terms.mean_score) > 1:  # an expansion, rather than the nodes themselves
                last = [np.diag(block) for block in blocks[-2 * node.prior_mean.shape[1] :]]
                self.last_terms[:, columns] += np.reshape(last, (2, len(last) // 2, len(columns))).sum(1)
        if scores is not None:
            self.scores.append(self.nesting.pooled(scores))

    def sums(self) -> list[np.ndarray]:
        """The hidden information, the outer products of the clusters' scores, and what the expansion's last two
        degrees gave to the diagonal."""
        self._add_hidden(np.zeros(0, int), np.zeros((0, 0)))
        if not self.scores:
            return [self.hidden, np.zeros(0), self.last_terms]
        units = self.nesting.climb(self.scores, self.unit_weight, self.columns.of_value.class_logits)
        by_cluster = summing(units.cluster) @ units.scores if self.sandwich else np.zeros((0, 0))
        return [self.hidden + units.hidden, by_cluster.T @ by_cluster, self.last_terms]

    def _common_block(self, term: Factored, of_population: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """The outer product is taken on the few rows, and only then spread over the many columns."""
        table, rows = term
        spreading = np.zeros(np.add(table.shape, len(of_population)), self.dtype)
        spreading[: len(table), : len(rows)], spreading[len(table) :, len(rows) :] = table, np.eye(len(of_population))
        rows = np.concatenate([rows, of_population], dtype=self.dtype) * roots
        return spreading @ (rows @ rows.T) @ spreading.T

    def _add_hidden(self, columns: np.ndarray, block: np.ndarray) -> None:
        """Batches of one booklet share their columns, so their blocks are added up before they are placed."""
        waiting, total = self._pending
        if np.array_equal(columns, waiting):
            total += block
        else:
            self.hidden[np.ix_(waiting, waiting)] += total
            self._pending = columns, block.astype(float)

    def _rows(self, terms: ScoreTerms, node: Node) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns, and rows (k, n_columns, n): the scores, then parts whose outer products sum to their variance.

        Last come the population's rows alone, for the common terms too.
        """
        at, persons = self.columns.of_value, terms.persons
        pieces = []
        if (at.regression >= 0).any():
            regressors = np.hstack([self.shard.regressors[persons], node.regressors[persons]])
            k, d = np.nonzero((at.regression >= 0) & np.reshape(regressors.any(0), (-1, 1)))
            pieces.append((at.regression[k, d], regressors.T[k] * terms.mean_score.mT[:, d]))
        strata = np.unique(self.shard.stratum[persons])
        member = self.shard.stratum[persons] == strata[:, None]
        for positions, score in ((at.means, terms.mean_score), (at.factors, terms.factor_score)):
            positions = positions[strata].reshape(len(strata), -1)
            stratum, entry = np.nonzero(positions >= 0)
            pieces.append(
                (positions[stratum, entry], member[stratum] * score.reshape(*score.shape[:2], -1).mT[:, entry])
            )
        columns = np.concatenate([terms.columns, *(columns for columns, _ in pieces)])
        rows = terms.cell_score.astype(self.dtype, copy=False)
        n_terms = len(rows) + len(terms.common)
        population = np.zeros((n_terms, len(columns) - len(terms.columns), len(persons)), self.dtype)
        if population.size:
            population[: len(terms.mean_score)] = np.concatenate([part for _, part in pieces], 1)
            rows = np.concatenate([rows, population[: len(rows)]], 1)
        if terms.root is not None:
            mixed = terms.root.mT.astype(self.dtype) @ np.ascontiguousarray(rows.transpose(2, 0, 1))
            rows = np.ascontiguousarray(mixed.transpose(1, 2, 0))
        return columns, rows, population
