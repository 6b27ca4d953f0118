"""Penalised and marginal quasi-likelihood: a linear mixed model of working responses, fitted until they settle."""

import numpy as np
from scipy.linalg import block_diag

from eirm_core.errors import DesignError
from eirm_core.estimation.common.effects import effects_of
from eirm_core.estimation.common.estimate import Estimate
from eirm_core.estimation.common.problem import EstimationProblem
from eirm_core.estimation.linear.equations import Equations
from eirm_core.estimation.linear.variances import VarianceSearch
from eirm_core.model.items.links import LinkFunction

TOLERANCE = 1e-5  # logits
SETTLING = 1e-3  # while the logits move by more, the variances are sought only roughly
ZERO = 1e-3  # a smaller standard deviation is at the boundary
STALLED, LEAST_SHARE = 0.9, 0.25
RUNAWAY = 30.0  # logits
BIAS = "Quasi-likelihood shrinks weights and variances toward 0, most on short tests. Publish from the method 'mml'."


def estimate(problem: EstimationProblem) -> Estimate:
    problem.require_binary()
    equations, spec, model = Equations(problem), problem.spec, problem.model
    rows, link, search = equations.rows, model.design.models.families[0].link, VarianceSearch(equations, spec.reml)
    x, variances, fixed_design = model.start.copy(), search.places, rows.design[:, rows.n_effects :]
    centre, random_variance = fixed_design @ x[rows.fixed] + rows.offset, np.zeros(len(rows.offset))
    passes, converged, change, share = 0, False, np.inf, 1.0
    while not converged and passes < spec.max_passes:
        working = _linearised(link, problem.score, centre, random_variance)
        slack = min(max(change / SETTLING, 1), 1000)
        if len(variances):
            # Zero is a stationary point of a standard deviation, so each search starts beside it.
            x[variances] = np.where(np.abs(x[variances]) < ZERO, 0.1 * model.start[variances], x[variances])
            search.improve(x, working, slack, spec.max_passes)
        solved = equations.solve(x, equations.absorb(x, *working))
        weights, _, logits = equations.effects(solved)
        x[rows.parameters[rows.parameters >= 0]] = weights[rows.parameters >= 0]
        of_fixed = fixed_design @ x[rows.fixed] + rows.offset
        if np.abs(of_fixed).max() > RUNAWAY:
            raise DesignError("A weight grows without bound: a predictor separates the scores. Remove or merge it.")
        logits = of_fixed if spec.method == "mql" else logits
        before, change = change, np.abs(logits - centre).max()
        if spec.method == "pql2":
            # Under a large variance the second-order term overshoots, and would swing for ever.
            share = max(share / 2, LEAST_SHARE) if change > STALLED * before and passes > 2 else share
            random_variance += share * (equations.logit_moments(solved, rows.n_effects)[0] - random_variance)
        centre, passes = centre + share * (logits - centre), passes + 1
        converged = change < TOLERANCE and slack == 1
    x[variances] = _without_specks(problem, x)[variances]
    se = np.sqrt(equations.covariance(solved, rows.n_effects).diagonal())
    return Estimate.of(
        problem,
        x,
        block_diag(equations.fixed_covariance(solved), search.covariance(x, working)),
        np.append(rows.fixed, variances),
        converged=converged,
        passes=passes,
        effects=[effects_of(units, weights, se) for units in rows.units],
        notes=[BIAS, *_boundaries(problem, x)],
    )


def _linearised(
    link: LinkFunction, score: np.ndarray, centre: np.ndarray, random_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Precisions and working responses. The random part's variance adds the mean of its second-order term."""
    centre = centre.clip(-RUNAWAY, RUNAWAY)
    (_, up), (_, down) = link.log_cdf(centre), link.log_cdf(-centre)
    residual = np.where(score == 1, 1 / down, -1 / up)
    return up * down, centre + residual - link.density_slope(centre) * random_variance / 2


def _without_specks(problem: EstimationProblem, x: np.ndarray) -> np.ndarray:
    """The starting values tell the scale of each standard deviation."""
    return np.where(np.abs(x) < ZERO * np.abs(problem.model.start), 0, x)


def _boundaries(problem: EstimationProblem, x: np.ndarray) -> list[str]:
    names = (b.name(row, row) for b in problem.model.covariances for row, v in enumerate(np.diag(b.matrix(x))) if not v)
    return [f"{name} is estimated at zero, its boundary, and has no standard error." for name in dict.fromkeys(names)]
