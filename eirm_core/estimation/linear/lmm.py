"""The scores as Gaussian responses: a linear mixed model, or least squares without random terms."""

import numpy as np
from scipy.linalg import block_diag

from eirm_core.errors import DesignError
from eirm_core.estimation.common.estimate import Estimate
from eirm_core.estimation.common.problem import EstimationProblem
from eirm_core.estimation.linear.equations import Equations
from eirm_core.estimation.linear.variances import VarianceSearch
from eirm_core.model.parameters import sides

GAIN = 1e-4  # the deviance that a converged search may still expect to gain
SLACK = 10.0  # nothing iterates on this search, and a finer one would only meet rounding
EXACT = 1e-10  # a residual variance that is only rounding


def estimate(problem: EstimationProblem) -> Estimate:
    _require_linear(problem)
    equations, x = Equations(problem), problem.model.start.copy()
    search, rows = VarianceSearch(equations, problem.spec.reml, profiled=True), equations.rows
    working, converged, passes = (np.ones(len(rows.offset)), 1.0 * problem.score), True, 1
    _require_residuals(equations, working)
    if len(search.places):
        found = search.improve(x, working, SLACK, problem.spec.max_passes)
        converged, passes = found.success or found.jac @ found.hess_inv @ found.jac < GAIN, found.nfev
    solved = equations.solve(x, equations.absorb(x, *working))
    variance = search.dispersion(solved)
    x *= np.sqrt(variance) * np.equal(problem.model.parameters.sides, sides.VARIANCE)
    x[rows.fixed], estimated = equations.effects(solved)[0], np.append(rows.fixed, search.places)
    covariance = block_diag(variance * equations.fixed_covariance(solved), np.zeros(2 * search.places.shape))
    return Estimate.of(
        problem,
        x,
        covariance,
        estimated,
        converged=converged,
        passes=passes,
        deviance=search.deviance(solved),
        n_parameters=len(estimated) + 1,
        residual_variance=variance,
    )


def _require_linear(problem: EstimationProblem) -> None:
    model, spec = problem.model, problem.spec
    if spec.model != "rasch" or model.design.placement.names_steps:
        raise DesignError(
            "The method 'lmm' takes scores as numbers, so it has no `model` and no `step`. Leave them out."
        )
    has_strata = len(model.design.persons.strata) > 1
    if model.of_levels or model.shared or has_strata or any(block.is_tied for block in model.covariances):
        raise DesignError(
            f"The method 'lmm' takes only random terms of the form (... | {problem.dataset.id}), "
            "with one covariance for all persons. Make the others fixed."
        )


def _require_residuals(equations: Equations, working: tuple[np.ndarray, ...]) -> None:
    no_variances = np.zeros(len(equations.model.start))
    of_fixed = equations.solve(no_variances, equations.absorb(no_variances, *working))
    if of_fixed.squares < EXACT * len(working[0]):
        raise DesignError("The weights fit every score exactly, so the model has no residual. Remove a term.")
