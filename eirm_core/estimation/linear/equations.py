"""The equations of a weighted linear mixed model. Persons are absorbed one at a time, and then the nested units."""

from dataclasses import dataclass

import numpy as np

from eirm_core.estimation.common.problem import EstimationProblem
from eirm_core.estimation.linear import kernels
from eirm_core.estimation.linear.bordered import Bordered, Root, places

MAX_COLUMNS = 4_000  # besides those of the nested units
MAX_TABLE = 50_000_000


@dataclass(frozen=True)
class Absorbed:
    """What the persons leave of the equations, at their `factors`. The kernels describe roots, links and pulls."""

    factors: np.ndarray
    roots: np.ndarray
    links: np.ndarray
    pulls: np.ndarray
    matrix: Bordered
    right: np.ndarray
    log_determinant: float
    squares: float


@dataclass(frozen=True)
class Solved:
    """The equations at given variances. The units' effects are standardised, so a variance of zero does no harm.

    root, pull : the design's weights have the precision root root' and the mean root'^-1 pull
    """

    persons: Absorbed
    unit_factors: list[np.ndarray]
    root: Root
    pull: np.ndarray

    @property
    def squares(self) -> float:
        """Of the weighted residuals and the standardised effects."""
        return self.persons.squares - self.pull @ self.pull

    def log_determinant(self, n_columns: int) -> float:
        """Of the precision of the persons' effects and the design's first columns."""
        return self.persons.log_determinant + 2 * np.log(self.root.diagonal[:n_columns]).sum()


class Equations:
    def __init__(self, problem: EstimationProblem) -> None:
        problem.require_identified()
        self.model, self.rows, self.person = problem.model, problem.rows(), problem.person
        design, self.stratum = self.rows.design, problem.stratum
        n_blocks, k = self.rows.nested.columns.shape if self.rows.nested else (0, 0)
        width, self._nested, self._n_nested = design.shape[1], (n_blocks, k), n_blocks * k
        if (n_rest := width - self._n_nested) > (most := min(MAX_COLUMNS, MAX_TABLE // max(width, 1))):
            raise problem.spec.estimator.refusal(f"{n_rest:,} weights and effects of units; the limit is {most:,}")
        self._table_shape = width, k + n_rest
        design.sum_duplicates()
        # A link joins a person to a column of the design that one of their responses uses.
        pairs = np.repeat(self.person, np.diff(design.indptr)) * max(width, 1) + design.indices
        links, link_of_entry = np.unique(pairs, return_inverse=True)
        link_person, link_column = np.divmod(links, max(width, 1))
        self._n_links, first_link = len(links), np.searchsorted(link_person, np.arange(len(self.stratum) + 1))
        of_links = link_column, places(*self._nested, n_rest)[link_column], first_link, link_of_entry
        # Unsigned indices spare the kernels a test for negative ones.
        indices = problem.first_response, self.stratum, design.indptr, design.indices, *of_links
        numbers = design.data, np.ascontiguousarray(self.rows.loadings)
        self.layout = (*(index.astype(np.uint32) for index in indices), *numbers)

    def absorb(self, x: np.ndarray, weight: np.ndarray, response: np.ndarray) -> Absorbed:
        """At the variances in x, for working responses on the scale of the logits with the precisions `weight`."""
        n, d, factors = len(self.stratum), self.rows.loadings.shape[1], self.model.parameters.values(x).factors
        roots, links, pulls = np.empty((n, d, d)), np.empty((self._n_links, d)), np.empty((n, d))
        table, right = np.zeros(self._table_shape), np.zeros(self._table_shape[0])
        sums = kernels.absorb(
            self.layout, factors, weight, response - self.rows.offset, roots, links, pulls, table, right
        )
        return Absorbed(factors, roots, links, pulls, Bordered.of(table, *self._nested), right, *sums)

    def solve(self, x: np.ndarray, persons: Absorbed) -> Solved:
        """At the units' variances in x."""
        factors = [units.covariance.factor(x) for units in self.rows.units]
        matrix = self._both_turned(persons.matrix, factors)
        is_effect = np.arange(self._n_nested, len(persons.right)) < self.rows.n_effects
        root = Root(
            Bordered(matrix.blocks + np.eye(self._nested[1]), matrix.border, matrix.corner + np.diag(is_effect))
        )
        return Solved(persons, factors, root, root.forward(self._turned(persons.right, factors)))

    def effects(self, solved: Solved, rng: np.random.Generator | None = None) -> tuple[np.ndarray, ...]:
        """The design's weights, the persons' effects and the logits: their mean, or with `rng` one joint draw."""
        persons = solved.persons
        pull, pulls = (own + rng.standard_normal(own.shape) if rng else own for own in (solved.pull, persons.pulls))
        weights = self._turned(solved.root.backward(pull), [factor.T for factor in solved.unit_factors])
        of_persons, logits = np.empty(pulls.shape), np.empty(len(self.person))
        kernels.restore(self.layout, persons.factors, persons.roots, persons.links, pulls, weights, of_persons, logits)
        return weights, of_persons, logits + self.rows.offset

    def covariance(self, solved: Solved, n_columns: int) -> Bordered:
        """Of the design's first columns, given the others."""
        return self._both_turned(solved.root.inverse(n_columns), [factor.T for factor in solved.unit_factors])

    def fixed_covariance(self, solved: Solved) -> np.ndarray:
        first = self.rows.n_effects - self._n_nested
        return self.covariance(solved, len(solved.pull)).corner[first:, first:]

    def logit_moments(self, solved: Solved, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Each logit's variance, and its covariance (n, d) with the person's standardised effects.

        Both are given the responses and the weights of all but the design's first columns.
        """
        persons, table = solved.persons, self.covariance(solved, n_columns).table() if n_columns else np.zeros((0, 0))
        variances, covariances = np.empty(len(self.person)), np.empty(self.rows.loadings.shape)
        kernels.moments(self.layout, persons.factors, persons.roots, persons.links, table, variances, covariances)
        return variances, covariances

    def _both_turned(self, matrix: Bordered, factors: list[np.ndarray]) -> Bordered:
        """F' matrix F, where F has each unit's factor on its diagonal."""
        pairs, first = zip(self.rows.units, factors, strict=True), self._n_nested
        own = next((factor for units, factor in pairs if units is self.rows.nested), np.eye(0))
        corner = self._turned(self._turned(matrix.corner, factors, first).T, factors, first)
        return Bordered(own.T @ matrix.blocks @ own, own.T @ self._turned(matrix.border, factors, first), corner)

    def _turned(self, array: np.ndarray, factors: list[np.ndarray], first: int = 0) -> np.ndarray:
        """Multiplies each unit's entries by its factor. The last axis has the design's columns from `first` on."""
        array = array.copy()
        for units, factor in zip(self.rows.units, factors, strict=True):
            if (columns := units.columns - first)[0, 0] >= 0:
                array[..., columns] = np.tensordot(array[..., columns], factor, 1)
        return array
