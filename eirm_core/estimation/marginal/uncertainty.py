"""From the information at the optimum to the covariance of the estimates, and to reasons for distrusting them."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.lapack import dpotrf

from eirm_core.estimation.marginal import faults
from eirm_core.estimation.marginal.laplace import SharedPosterior
from eirm_core.likelihood.objective import Point
from eirm_core.linear_algebra import inverse_from
from eirm_core.model.model import Model
from eirm_core.model.parameters.covariance import NONE, Covariance

AT_ZERO = 0.02  # standard errors
FLAT = 1e-6  # the share of the complete-data information below which a direction has none


@dataclass(frozen=True)
class Uncertainty:
    """
    x          : the estimates, with variances that ran to their boundary set on it
    covariance : the inverse information or a sandwich; zero for parameters that are held, NaN if it is singular
    boundary   : for each covariance of the model, the effects that have no variance of their own
    faults     : reasons to distrust the estimates
    """

    x: np.ndarray
    covariance: np.ndarray
    boundary: list[np.ndarray]
    faults: list[str]


def assess(model: Model, point: Point, shared: SharedPosterior | None) -> Uncertainty:
    boundary = [_on_boundary(block, point) for block in model.covariances]
    x, free = _held_on_boundary(model, point.x, boundary)
    if shared:
        free[shared.index] = False
    bread, flat_in = _inverse(point, np.flatnonzero(free))
    covariance = bread if point.meat is None else bread @ point.meat @ bread
    found = faults.at_infinity(model, x) or (
        faults.flat(model, x, flat_in) if len(flat_in) else faults.unbounded(model, point.x, bread, covariance)
    )
    if shared:
        carrying = np.eye(len(x))
        carrying[shared.index] = shared.gain
        covariance = carrying @ covariance @ carrying.T
        covariance[np.ix_(shared.index, shared.index)] += shared.covariance
    return Uncertainty(x, covariance, boundary, found)


def _held_on_boundary(model: Model, x: np.ndarray, boundary: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The estimates, and which of them are still free."""
    x, free = x.copy(), np.ones(len(x), bool)
    free[model.redundant] = False
    for block, rows in zip(model.covariances, boundary, strict=True):
        for row in np.flatnonzero(rows):
            # With no variance of its own an effect leaves its column of the factor free to turn.
            own = block.index[row, :row] if block.unit[row] else block.index[row, row : row + 1]
            held = np.append(own[own != NONE][-1:], block.index[row + 1 :, row])
            free[held[held != NONE]] = False
            if not block.unit[row]:
                x[own] = 0
    return x, free


def _on_boundary(block: Covariance, point: Point) -> np.ndarray:
    own, parameter = np.abs(np.diag(block.factor(point.x))), np.diag(block.index)
    precision = np.sqrt(np.abs(point.information[parameter, parameter]))
    return np.where(block.unit, own < 1e-3, (parameter != NONE) & (own * precision < AT_ZERO) & (own < 0.01))


def _inverse(point: Point, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of the free parameters' information; or NaN, and the parameters in which it is singular."""
    bread, complete = np.zeros(point.information.shape), point.curvature
    if not len(free):
        return bread, free
    places = np.ix_(free, free) if len(free) < len(bread) else np.s_[:, :]
    information, diagonal = point.information[places], complete.diagonal[free]
    root, failed = dpotrf(information.T, lower=True)
    pivots = np.diag(root) ** 2
    # No pivot of the complete-data curvature exceeds its diagonal, so its own factor is seldom needed.
    if not failed and (
        (pivots > FLAT * diagonal).all() or (pivots > FLAT * np.diag(dpotrf(complete.dense()[places])[0]) ** 2).all()
    ):
        bread[places] = inverse_from(root)
        return bread, free[:0]
    bread[places] = np.nan
    scaled = np.nan_to_num(information / np.sqrt(np.outer(diagonal, diagonal)))
    direction = np.abs(eigh(scaled, subset_by_index=(0, 0))[1][:, 0])
    return bread, free[np.argsort(-direction)[: min((direction > direction.max() / 5).sum(), 8)]]
