"""From the information at the optimum to the covariance of the estimates, and to reasons for distrusting them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf, dpotri

from eirm_core.errors import listed
from eirm_core.estimation.laplace import SharedPosterior
from eirm_core.estimation.objective import Point
from eirm_core.estimation.optimiser import runaway_slopes
from eirm_core.model.covariance import NONE, Covariance
from eirm_core.model.model import Model

AT_ZERO = 0.02  # standard errors
WILD = 50.0  # a standard error, in logits, that only an estimate on its way to infinity has


@dataclass(frozen=True)
class Uncertainty:
    """
    x          : the estimates, with variances that ran to their boundary set on it
    covariance : zero for parameters that are held; NaN throughout if the information is singular
    bread      : the inverse information, which `covariance` equals unless it is a sandwich
    boundary   : for each covariance of the model, the effects that have no variance of their own
    faults     : reasons to distrust the estimates
    """

    x: np.ndarray
    covariance: np.ndarray
    bread: np.ndarray
    boundary: list[np.ndarray]
    faults: list[str]


def assess(model: Model, point: Point, shared: SharedPosterior | None) -> Uncertainty:
    x, free = point.x.copy(), np.ones(len(point.x), bool)
    free[model.redundant] = False
    boundary = [_on_boundary(block, point) for block in model.covariances]
    for block, rows in zip(model.covariances, boundary, strict=True):
        for row in np.flatnonzero(rows):
            # With no variance of its own an effect leaves its column of the factor free to turn.
            own = block.index[row, :row] if block.unit[row] else block.index[row, row : row + 1]
            held = np.append(own[own != NONE][-1:], block.index[row + 1 :, row])
            free[held[held != NONE]] = False
            if not block.unit[row]:
                x[own] = 0
    if shared:
        free[shared.index] = False
    bread = np.zeros(point.information.shape)
    inverse, faults = _inverse(
        point.information[np.ix_(free, free)],
        point.curvature[np.ix_(free, free)],
        np.array(model.parameters.names)[free],
    )
    bread[np.ix_(free, free)] = inverse
    covariance = bread if point.meat is None else bread @ point.meat @ bread
    if shared:
        carrying = np.eye(len(x))
        carrying[shared.index] = shared.gain
        covariance = carrying @ covariance @ carrying.T
        covariance[np.ix_(shared.index, shared.index)] += shared.covariance
    return Uncertainty(
        x,
        covariance,
        bread,
        boundary,
        _runaway([model.parameters.names[k] for k in runaway_slopes(model, x)])
        or faults
        or _unbounded(model, point, bread),
    )


def _on_boundary(block: Covariance, point: Point) -> np.ndarray:
    own, parameter = np.abs(np.diag(block.factor(point.x))), np.diag(block.index)
    precision = np.sqrt(np.abs(np.diag(point.information)))[parameter]
    return np.where(block.unit, own < 1e-3, (parameter != NONE) & (own * precision < AT_ZERO) & (own < 0.01))


def _inverse(information: np.ndarray, complete: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if not len(information):
        return information, []
    scale = np.sqrt(np.diag(complete))
    factor, failed = dpotrf(information / np.outer(scale, scale), lower=True, clean=True)
    if (
        not failed
        and (np.diag(factor) ** 2 > 1e-6 * np.diag(dpotrf(complete / np.outer(scale, scale), lower=True)[0]) ** 2).all()
    ):
        lower = dpotri(factor, lower=True)[0]
        return (lower + np.tril(lower, -1).T) / np.outer(scale, scale), []
    direction = np.abs(np.linalg.eigh(np.nan_to_num(information / np.outer(scale, scale)))[1][:, 0])
    involved = names[np.argsort(-direction)[: min((direction > direction.max() / 5).sum(), 8)]]
    fault = f"The model is not identified: the likelihood is flat in {', '.join(involved)}. Fix or remove one of them."
    return np.full(information.shape, np.nan), [fault]


def _runaway(names: list[str]) -> list[str]:
    fault = (
        f"No finite estimate for {listed(names)}, as happens when items copy each other or few persons took them. "
        "Drop or merge those items, or steady the slopes with `slope_prior`, for instance (1, 2)."
    )
    return [fault] if names else []


def _unbounded(model: Model, point: Point, bread: np.ndarray) -> list[str]:
    """Judged on the logits, where neither the unit nor the origin of a predictor matters."""
    at, se = model.parameters.positions, np.sqrt(np.diag(bread))
    trait = np.vstack([at.regression[: len(model.design.persons.centre)], at.means])
    reach = np.minimum(model.census.reach, 1).repeat(trait.shape[1])  # a rare level counts as much as a common one
    places = np.append(at.coefficients[:, 0], trait)
    scale = sparse.diags_array(np.append(np.ones(at.coefficients[:, 0].size), reach))
    rows = scale @ model.parameters.jacobian(point.x)[places]
    suspects = rows[np.flatnonzero(abs(rows) @ se > WILD)]
    wild = suspects[np.flatnonzero((suspects * (suspects @ bread)).sum(1) > WILD**2)]
    if not wild.shape[0]:
        return []
    names = [model.parameters.names[k] for k in np.flatnonzero(abs(wild).max(0).toarray() * se > WILD / 5)[:8]]
    if slopes := [name for name in names if name.startswith("slope:")]:
        return _runaway(slopes)
    return [f"No finite estimate for {listed(names)}: the responses are all alike there. Remove it or merge levels."]
