"""The variances of a linear mixed model, by its likelihood or its restricted likelihood."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult, minimize

from eirm_core.arrays import summing
from eirm_core.estimation.linear.equations import Equations, Solved
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.covariance import NONE

PRECISION = 1e-6  # of the gradient, for the root of each response; rounding hides the gain from a smaller one
STEP = 3e-3  # of a difference, in standard errors


class VarianceSearch:
    """It counts in rough standard errors, so one tolerance suits a variance over six schools or a million persons.

    profiled : the weights are known only up to a dispersion, against which the variances are then measured
    places   : of the variances' parameters in x
    """

    def __init__(self, equations: Equations, reml: bool, profiled: bool = False) -> None:
        self.equations, self.profiled, model, rows = equations, profiled, equations.model, equations.rows
        self.n_integrated = len(rows.parameters) if reml else rows.n_effects
        self.df = len(rows.offset) - reml * len(rows.fixed)
        self.places = np.flatnonzero(np.equal(model.parameters.sides, sides.VARIANCE))
        self._of_factors = model.parameters.matrix[model.parameters.positions.factors.ravel()][:, self.places]
        self._of_units = np.flatnonzero(np.isin(self.places, [k for u in rows.units for k in u.covariance.parameters]))
        self._scale, self._inverse_hessian = _rough_errors(equations)[self.places], np.eye(len(self.places))

    def improve(self, x: np.ndarray, working: tuple[np.ndarray, ...], slack: float, max_steps: int) -> OptimizeResult:
        """Moves x to the best variances, as far as `slack` times the finest tolerance. Later searches start wiser."""
        tolerance = slack * PRECISION * np.sqrt(self.df)
        options = {"gtol": tolerance, "hess_inv0": self._inverse_hessian, "maxiter": max_steps}
        found = minimize(self._function(x, working), x[self.places] / self._scale, (), "BFGS", True, options=options)
        x[self.places] = found.x * self._scale
        if np.linalg.eigvalsh(learnt := (found.hess_inv + found.hess_inv.T) / 2)[0] > 1e-6:
            self._inverse_hessian = learnt
        return found

    def covariance(self, x: np.ndarray, working: tuple[np.ndarray, ...]) -> np.ndarray:
        owners = self._owners()
        hessian = self._hessian(x, working) if owners is None else self._hessian_by_strata(x, working, owners)
        return np.linalg.pinv((hessian + hessian.T) / 4, hermitian=True) * np.outer(self._scale, self._scale)

    def _hessian(self, x: np.ndarray, working: tuple[np.ndarray, ...]) -> np.ndarray:
        function, at = self._function(x, working), x[self.places] / self._scale
        moves = STEP * np.eye(len(at))
        changes = [function(at + move)[1] - function(at - move)[1] for move in moves]
        return np.reshape(changes, moves.shape) / (2 * STEP)

    def _owners(self) -> np.ndarray | None:
        """The stratum of each variance, if there are several strata and only the fixed weights tie them together."""
        n_strata, (entry, place) = len(self.equations.model.design.persons.strata), self._of_factors.nonzero()
        if n_strata == 1 or self.n_integrated or self.profiled or not len(self.places):
            return None
        pairs = np.unique(np.column_stack([place, entry // (self._of_factors.shape[0] // n_strata)]), axis=0)
        return pairs[:, 1] if np.array_equal(pairs[:, 0], np.arange(len(self.places))) else None

    def _hessian_by_strata(self, x: np.ndarray, working: tuple[np.ndarray, ...], owners: np.ndarray) -> np.ndarray:
        """While the weights are held, one difference serves a variance of every stratum. Then they are let go."""
        equations, together = self.equations, owners[:, None] == owners
        solved, design = equations.solve(x, equations.absorb(x, *working)), equations.rows.design
        by_stratum = summing(equations.stratum[equations.person], len(solved.persons.factors))

        def slopes(move: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            moved = x.copy()
            moved[self.places] += move * self._scale
            held = replace(solved, persons=equations.absorb(moved, *working))
            return self._gradient(held, working), equations.effects(held)[2]

        turn, hessian = np.tril(together, -1).sum(1), np.zeros(together.shape)
        with_weights = np.zeros((len(owners), design.shape[1]))
        for own in np.unique(turn)[:, None] == turn:
            gradient, logits = (
                (up - down) / (2 * STEP) for up, down in zip(slopes(STEP * own), slopes(-STEP * own), strict=True)
            )
            hessian[own] = gradient * together[own]
            with_weights[own] = (by_stratum @ (sparse.diags_array(working[0] * logits) @ design)).toarray()[owners[own]]
        return hessian - 2 * with_weights @ equations.fixed_covariance(solved) @ with_weights.T

    def dispersion(self, solved: Solved) -> float:
        return solved.squares / self.df if self.profiled else 1.0

    def deviance(self, solved: Solved) -> float:
        """Unless it is profiled, up to a constant."""
        of_residuals = self.df * (1 + np.log(2 * np.pi * self.dispersion(solved))) if self.profiled else solved.squares
        return float(solved.log_determinant(self.n_integrated) + of_residuals)

    def _function(
        self, start: np.ndarray, working: tuple[np.ndarray, ...]
    ) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        def deviance_and_gradient(at: np.ndarray) -> tuple[float, np.ndarray]:
            x, equations = start.copy(), self.equations
            x[self.places] = at * self._scale
            solved = equations.solve(x, equations.absorb(x, *working))
            gradient = self._gradient(solved, working)
            for k in self._of_units:  # differences are cheap here, since the persons stay absorbed
                move = STEP * self._scale[k] * (np.arange(len(x)) == self.places[k])
                up, down = (self.deviance(equations.solve(x + sign * move, solved.persons)) for sign in (1, -1))
                gradient[k] = (up - down) / (2 * STEP)
            return self.deviance(solved), gradient

        return deviance_and_gradient

    def _gradient(self, solved: Solved, working: tuple[np.ndarray, ...]) -> np.ndarray:
        """In the persons' variances."""
        return self._factor_gradient(solved, *working).ravel() @ self._of_factors * self._scale

    def _factor_gradient(self, solved: Solved, weight: np.ndarray, response: np.ndarray) -> np.ndarray:
        """(n_strata, d, d): twice the sum of weight x loading x E[(logit - response) u], for the persons' u."""
        equations, factors = self.equations, solved.persons.factors
        weighted, n_strata = equations.rows.loadings * weight[:, None], len(factors)
        covariances = equations.logit_moments(solved, self.n_integrated)[1]
        by_person = summing(equations.person, len(equations.stratum))
        pull = by_person @ (weighted * (response - equations.effects(solved)[2])[:, None])
        mean = np.einsum("pd,pde->pe", pull, factors[equations.stratum]) / self.dispersion(solved)
        own = np.stack([by_person @ (column[:, None] * covariances) for column in weighted.T], 1)
        own -= pull[:, :, None] * mean[:, None]
        return 2 * (summing(equations.stratum, n_strata) @ own.reshape(len(own), -1)).reshape(factors.shape)


def _rough_errors(equations: Equations) -> np.ndarray:
    """(n_parameters,) each effect's starting standard deviation, over the root of the number of its units."""
    model, labels = equations.model, equations.model.design.persons.strata.labels
    sizes = dict(zip(labels, np.bincount(equations.stratum, minlength=len(labels)), strict=True))
    blocks = [(block, sizes[block.stratum]) for _, block in model.of_persons]
    errors = np.ones(len(model.start))
    for block, n in [*blocks, *((units.covariance, len(units.labels)) for units in equations.rows.units)]:
        rows, columns = np.nonzero(block.index != NONE)
        errors[block.index[rows, columns]] = np.sqrt(np.diag(block.matrix(model.start))[rows] / max(n, 1))
    return errors
