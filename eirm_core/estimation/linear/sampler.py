"""One chain of the Gibbs sampler.

Given a latent variable for each response the model is linear, so all weights and effects are drawn in one block.
Drawn in turn, the intercept and the effects that can stand in for it would creep.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from eirm_core.estimation.common.problem import EstimationProblem
from eirm_core.estimation.linear import kernels
from eirm_core.estimation.linear.equations import Equations
from eirm_core.model.parameters.covariance import NONE, Covariance

HALF_T_DF, HALF_T_SCALE = 2, 2.5  # the default prior of a standard deviation (Huang and Wand, 2013)
N_CHECKS = 1000  # draws of all chains that the predictive check uses
N_GROUPS = 5


@dataclass(frozen=True)
class Chain:
    """
    x       : (n_draws, n_parameters), of which the variances are filled in
    weights : (n_draws, n_columns) of the design
    exceeds : (n_checks, n_items + 1) whether simulated data fit an item, and then all items, no better than the real
    """

    x: np.ndarray
    weights: np.ndarray
    exceeds: np.ndarray


class GibbsSampler:
    def __init__(self, problem: EstimationProblem) -> None:
        problem.require_binary()
        self.problem, self.spec, self.equations = problem, problem.spec, Equations(problem)
        labels = problem.model.design.persons.strata.labels
        self.of_persons = [
            (np.ix_(np.flatnonzero(problem.stratum == labels.index(block.stratum)), dimensions), block)
            for dimensions, block in problem.model.of_persons
        ]
        self.sets = {id(block): _correlated_sets(block) for block in problem.model.covariances}

    def run(self, seed: np.random.SeedSequence) -> Chain:
        rng, rows, spec = np.random.default_rng(seed), self.equations.rows, self.spec
        x = self.problem.model.start * rng.lognormal(0, 0.5, len(self.problem.model.start))
        logits = rng.normal(0, 2, len(rows.offset))
        xs, kept, checks = np.empty((spec.draws, len(x))), np.empty((spec.draws, len(rows.parameters))), []
        for number in range(-spec.warmup, spec.draws):
            solved = self.equations.solve(x, self.equations.absorb(x, *self._augmented(rng, logits)))
            weights, of_persons, logits = self.equations.effects(solved, rng)
            for places, block in self.of_persons:
                self._draw_covariance(rng, block, of_persons[places], x)
            for units in rows.units:
                self._draw_covariance(rng, units.covariance, weights[units.columns], x)
            if number >= 0:
                xs[number], kept[number] = x, weights
                if number % max(1, spec.draws * spec.chains // N_CHECKS) == 0:
                    checks.append(self._check(rng, logits))
        return Chain(xs, kept, np.array(checks))

    def _augmented(self, rng: np.random.Generator, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Precisions and working responses."""
        drawn = np.empty(len(logits))
        if self.spec.link == "probit":
            kernels.probit_latents(rng, logits, self.problem.score, drawn)
            return np.ones(len(drawn)), drawn
        kernels.polya_gamma(rng, logits, drawn)
        return drawn, (self.problem.score - 0.5) / drawn

    def _draw_covariance(self, rng: np.random.Generator, block: Covariance, effects: np.ndarray, x: np.ndarray) -> None:
        """From its inverse Wishart distribution given the effects (n_units, k), into x."""
        for terms, index in self.sets[id(block)]:
            own, k = effects.reshape(-1, 1) if block.is_tied else effects[:, terms], len(terms)
            lower = np.tri(k, dtype=bool)
            if self.spec.variance_prior:
                df, scale = self.spec.variance_prior[0], np.full(k, self.spec.variance_prior[1])
            else:
                precisions = (np.linalg.inv(x[index] * lower) ** 2).sum(0)
                df = HALF_T_DF
                scale = df * rng.chisquare(df + k, k) / (df * precisions + HALF_T_SCALE**-2)
            # Bartlett's decomposition, in the order that gives the inverse a lower triangular factor.
            bartlett = rng.standard_normal((k, k)) * lower
            np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(df + len(own) + np.arange(k))))
            factor = np.linalg.cholesky(own.T @ own + np.diag(scale)) @ np.linalg.inv(bartlett)
            x[index[lower]] = factor[lower]

    def _check(self, rng: np.random.Generator, logits: np.ndarray) -> np.ndarray:
        """Chi-squares of each item's right answers in fifths of the persons, by their ability in this draw."""
        problem, n_items = self.problem, len(self.problem.model.design.models.names)
        item, person = problem.item, problem.person
        lengths = np.bincount(person)
        above = logits - (np.bincount(item, logits) / np.bincount(item))[item]
        order = np.flatnonzero(lengths)[np.argsort(np.bincount(person, above)[lengths > 0] / lengths[lengths > 0])]
        group = np.zeros(len(lengths), int)
        group[order] = np.arange(len(order)) * N_GROUPS // len(order)
        p = np.exp(problem.model.design.models.families[0].link.log_cdf(logits)[0])
        expected, variance, real, simulated = (
            np.bincount(item * N_GROUPS + group[person], values, n_items * N_GROUPS).reshape(n_items, -1)
            for values in (p, p * (1 - p), problem.score, rng.random(len(p)) < p)
        )
        excess = (((simulated - expected) ** 2 - (real - expected) ** 2) / (variance + 1e-12)).sum(1)
        return np.append(excess, excess.sum()) >= 0


def _correlated_sets(block: Covariance) -> list[tuple[np.ndarray, np.ndarray]]:
    """The terms of each set that is independent of the others, with the parameters of its factor."""
    component = connected_components(block.index != NONE, directed=False)[1]
    sets = [np.flatnonzero(component == number) for number in range(1 if block.is_tied else component.max() + 1)]
    return [(terms, block.index[np.ix_(terms, terms)]) for terms in sets]
