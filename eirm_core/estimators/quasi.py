"""Penalised and marginal quasi-likelihood: a linear mixed model of working responses, fitted until they settle."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize

from eirm_core.errors import DesignError
from eirm_core.estimators.assemble import assemble, effects_of
from eirm_core.estimators.equations import Equations
from eirm_core.estimators.problem import Problem
from eirm_core.model import register as sides
from eirm_core.model.families import Link
from eirm_core.results.fit import Fit

TOLERANCE = 1e-5  # logits
ZERO = 1e-3  # a smaller standard deviation is at the boundary
RUNAWAY = 30.0  # logits
BIAS = "Quasi-likelihood shrinks weights and variances toward 0, most on short tests. Publish from the method 'mml'."


def estimate(problem: Problem) -> Fit:
    equations, spec, model = Equations(problem), problem.spec, problem.model
    rows, link = equations.rows, model.design.models.families[0].link
    x, variances = model.start.copy(), np.flatnonzero(np.equal(model.parameters.sides, sides.VARIANCE))
    fixed_design = rows.design[:, rows.n_effects :]
    centre, spread = fixed_design @ x[rows.fixed] + rows.offset, np.zeros(len(rows.offset))
    passes, converged = 0, False
    while not converged and passes < spec.max_passes:
        working = _linearised(link, problem.score, centre, spread)
        criterion = partial(_criterion, equations, working, spec.reml, x, variances)
        if len(variances):
            # Zero is a stationary point of a standard deviation, so each search starts beside it.
            start = np.where(np.abs(x[variances]) < ZERO, 0.1 * model.start[variances], x[variances])
            slope = partial(_gradient, criterion)
            x[variances] = minimize(criterion, start, method="BFGS", jac=slope, options={"gtol": 1e-7}).x
        solved = equations.solve(x, *working)
        weights, _, logits = equations.effects(solved)
        x[rows.parameters[rows.parameters >= 0]] = weights[rows.parameters >= 0]
        of_fixed = fixed_design @ x[rows.fixed] + rows.offset
        if np.abs(of_fixed).max() > RUNAWAY:
            raise DesignError("A weight grows without bound: a predictor separates the scores. Remove or merge it.")
        logits = of_fixed if spec.method == "mql" else logits
        spread = equations.logit_variances(solved) if spec.method == "pql2" else spread
        centre, passes, converged = logits, passes + 1, np.abs(logits - centre).max() < TOLERANCE
    x[variances] = _without_specks(problem, x)[variances]
    root = equations.spread(solved, len(weights))[rows.n_effects :]
    of_variances = np.linalg.pinv(_hessian(criterion, x[variances]) * len(centre) / 2, hermitian=True)
    se = np.linalg.norm(equations.spread(solved, rows.n_effects), axis=1)
    return assemble(
        problem,
        x,
        block_diag(root @ root.T, of_variances),
        np.append(rows.fixed, variances),
        converged=converged,
        passes=passes,
        effects=[effects_of(units, weights, se) for units in rows.units],
        notes=[BIAS, *_boundaries(problem, x)],
    )


def _linearised(link: Link, score: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Precisions and working responses. A random part of variance `spread` adds the mean of its second-order term."""
    centre = centre.clip(-RUNAWAY, RUNAWAY)
    (_, up), (_, down) = link.log_cdf(centre), link.log_cdf(-centre)
    residual = np.where(score == 1, 1 / down, -1 / up)
    return up * down, centre + residual - link.density_slope(centre) * spread / 2


def _criterion(
    equations: Equations, working: tuple[np.ndarray, ...], reml: bool, x: np.ndarray, places: np.ndarray, at: np.ndarray
) -> float:
    """For each response, so that one tolerance suits data of any size."""
    x = x.copy()
    x[places] = at
    solved = equations.solve(x, *working)
    return (solved.criterion + reml * solved.restriction) / len(working[0])


def _gradient(function: Callable[[np.ndarray], float], x: np.ndarray, step: float = 1e-4) -> np.ndarray:
    """With a step wide enough for the rounding in a sum over millions of responses."""
    return np.array([function(x + move) - function(x - move) for move in step * np.eye(len(x))]) / (2 * step)


def _hessian(function: Callable[[np.ndarray], float], x: np.ndarray, step: float = 1e-3) -> np.ndarray:
    moves, hessian = step * np.eye(len(x)), np.zeros((len(x), len(x)))
    for row, column in zip(*np.tril_indices(len(x)), strict=True):
        corners = (a * b * function(x + a * moves[row] + b * moves[column]) for a in (1, -1) for b in (1, -1))
        hessian[row, column] = hessian[column, row] = sum(corners) / (4 * step**2)
    return hessian


def _without_specks(problem: Problem, x: np.ndarray) -> np.ndarray:
    """The starting values tell the scale of each standard deviation."""
    return np.where(np.abs(x) < ZERO * np.abs(problem.model.start), 0, x)


def _boundaries(problem: Problem, x: np.ndarray) -> list[str]:
    names = (b.name(row, row) for b in problem.model.covariances for row, v in enumerate(np.diag(b.matrix(x))) if not v)
    return [f"{name} is estimated at zero, its boundary, and has no standard error." for name in dict.fromkeys(names)]
