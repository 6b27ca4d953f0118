"""The equations of a weighted linear mixed model. Persons are absorbed one at a time; what they share is dense."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular

from eirm_core.estimators import mixed_kernels
from eirm_core.estimators.problem import Problem

MAX_COLUMNS = 4_000


@dataclass(frozen=True)
class Solved:
    """The equations at given variances. The units' effects are standardised, so a variance of zero does no harm.

    root, pull : the design's weights have the precision root root' and the mean root'^-1 pull
    criterion  : -2 log-likelihood up to a constant, and `restriction` what REML adds to it
    """

    factors: np.ndarray
    unit_factors: list[np.ndarray]
    roots: np.ndarray
    links: np.ndarray
    pulls: np.ndarray
    root: np.ndarray
    pull: np.ndarray
    criterion: float
    restriction: float


class Equations:
    def __init__(self, problem: Problem) -> None:
        problem.require_binary()
        problem.require_identified()
        self.model, self.rows, self.person = problem.model, problem.rows(), problem.person
        design, self.stratum = self.rows.design, problem.stratum
        if (width := design.shape[1]) > MAX_COLUMNS:
            raise problem.spec.estimator.refusal(
                f"{width:,} weights and effects of units; the limit is {MAX_COLUMNS:,}"
            )
        design.sum_duplicates()
        # A link joins a person to a column of the design that one of their responses uses.
        pairs = np.repeat(self.person, np.diff(design.indptr)) * max(width, 1) + design.indices
        links, link_of_entry = np.unique(pairs, return_inverse=True)
        link_person, link_column = np.divmod(links, max(width, 1))
        self._links = link_column, np.searchsorted(link_person, np.arange(len(self.stratum) + 1))
        # Unsigned indices spare the kernels a test for negative ones.
        indices = problem.first_response, self.stratum, design.indptr, design.indices, *self._links, link_of_entry
        numbers = design.data, np.ascontiguousarray(self.rows.loadings)
        self.layout = (*(index.astype(np.uint32) for index in indices), *numbers)

    def solve(self, x: np.ndarray, weight: np.ndarray, response: np.ndarray) -> Solved:
        """At the variances in x, for working responses on the scale of the logits with the precisions `weight`."""
        n_persons, d, width, k = (
            len(self.stratum),
            self.rows.loadings.shape[1],
            len(self.rows.parameters),
            self.rows.n_effects,
        )
        factors, unit_factors = (
            self.model.parameters.values(x).factors,
            [u.covariance.factor(x) for u in self.rows.units],
        )
        persons = np.empty((n_persons, d, d)), np.empty((len(self._links[0]), d)), np.empty((n_persons, d))
        lower, right = np.zeros((width, width)), np.zeros(width)
        log_determinant, squares = mixed_kernels.absorb(
            self.layout, factors, weight, response - self.rows.offset, *persons, lower, right
        )
        if k:
            lower = self._turned(self._turned(lower + np.tril(lower, -1).T, unit_factors).T, unit_factors)
            lower[np.arange(k), np.arange(k)] += 1
        root = cholesky(lower, lower=True, check_finite=False)
        pull = solve_triangular(root, self._turned(right, unit_factors), lower=True, check_finite=False)
        logs = 2 * np.log(root.diagonal())
        criterion = log_determinant + logs[:k].sum() + squares - pull @ pull
        return Solved(factors, unit_factors, *persons, root, pull, criterion, logs[k:].sum())

    def effects(self, solved: Solved, rng: np.random.Generator | None = None) -> tuple[np.ndarray, ...]:
        """The design's weights, the persons' effects and the logits: their mean, or with `rng` one joint draw."""
        pull, pulls = (own + rng.standard_normal(own.shape) if rng else own for own in (solved.pull, solved.pulls))
        standardised = solve_triangular(solved.root, pull, trans=1, lower=True, check_finite=False)
        weights = self._turned(standardised, [factor.T for factor in solved.unit_factors])
        of_persons, logits = np.empty(pulls.shape), np.empty(len(self.person))
        mixed_kernels.restore(
            self.layout, solved.factors, solved.roots, solved.links, pulls, weights, of_persons, logits
        )
        return weights, of_persons, logits + self.rows.offset

    def spread(self, solved: Solved, n_columns: int) -> np.ndarray:
        """A square root of the covariance of the design's first columns, given the others."""
        inverse = solve_triangular(solved.root[:n_columns, :n_columns], np.eye(n_columns), lower=True)
        return self._turned(inverse, [factor.T for factor in solved.unit_factors]).T

    def logit_variances(self, solved: Solved) -> np.ndarray:
        """Of each response's random part, given the responses and the fixed weights."""
        loadings = np.einsum("rd,rde->re", self.rows.loadings, solved.factors[self.stratum][self.person])
        loadings = np.einsum("rde,re->rd", np.linalg.inv(solved.roots)[self.person], loadings)
        variances, k = (loadings**2).sum(1), self.rows.n_effects
        if k:
            shape, shared = (len(self.stratum), len(solved.pull)), self.rows.design[:, :k]
            links = [sparse.csr_array((own, *self._links), shape)[:, :k] for own in solved.links.T]
            spread = self.spread(solved, k)
            for rows in np.array_split(np.arange(len(variances)), 1 + len(variances) * k // 5_000_000):
                through = sum(own[self.person[rows]] * loadings[rows, d, None] for d, own in enumerate(links))
                variances[rows] += (((shared[rows] - through) @ spread) ** 2).sum(1)
        return variances

    def _turned(self, array: np.ndarray, factors: list[np.ndarray]) -> np.ndarray:
        """Multiplies each unit's entries on the last axis by its factor."""
        array = array.copy()
        for units, factor in zip(self.rows.units, factors, strict=True):
            array[..., units.columns] = array[..., units.columns] @ factor
        return array
