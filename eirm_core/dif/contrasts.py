"""Every item's test from one information matrix.

Each item in turn is set free in all groups by one Newton step, while the other anchors hold. For an anchor that is
the score test with its one-step estimate; for a pair that was fitted freely it is the Wald test.
"""

from dataclasses import dataclass

import numpy as np

from eirm_core.dif.split import SHIFT, TILT, SplitModel
from eirm_core.estimation.objective import Point

WILD = 10.0  # a standard error, in logits, that says nothing


@dataclass(frozen=True)
class Contrasts:
    """Focal against reference, with NaN where there is no estimate.

    departure  : (n_focal, n_items, 2) the shift and the tilt
    covariance : (n_focal, n_items, 2, 2)
    bread      : the same from the information alone
    influence  : (n_focal, n_items, n_parameters) how `effect` follows from the gradient, if it was asked for
    x          : the maximum under the anchors, to second order
    """

    departure: np.ndarray
    covariance: np.ndarray
    bread: np.ndarray
    influence: np.ndarray | None
    x: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        """The ability at which the difference is measured best; there it is that of a model without the tilt."""
        return _centre(self.bread)

    @property
    def effect(self) -> np.ndarray:
        return self.departure[..., SHIFT] - self.centre * np.nan_to_num(self.departure[..., TILT])

    @property
    def se(self) -> np.ndarray:
        direction = np.stack([np.ones(self.centre.shape), -self.centre], -1)
        variance = np.einsum("fia,fiab,fib->fi", direction, np.nan_to_num(self.covariance), direction)
        return np.sqrt(np.where(np.isnan(self.effect), np.nan, variance))


def contrasts(split: SplitModel, point: Point, anchors: np.ndarray, with_influence: bool = False) -> Contrasts:
    information, meat, fitted = point.information, point.meat, np.flatnonzero(split.free_under(anchors))
    # The slope that the likelihood would have with the anchors' departures back at zero.
    x = np.zeros(len(point.x))
    x[fitted] = point.x[fitted]
    gradient = point.gradient + information @ (point.x - x)
    inverse = np.linalg.inv(information[np.ix_(fitted, fitted)])
    x[fitted] += inverse @ gradient[fitted]
    following = inverse @ information[fitted]
    gradient = gradient - following.T @ gradient[fitted]
    fitted_meat = None if meat is None else meat[fitted]

    shape = split.departure.shape
    departure, covariance, bread = np.full(shape, np.nan), *np.full((2, *shape, 2), np.nan)
    influence = np.zeros((*shape[:2], len(x))) if with_influence else None
    only_anchor = anchors & ((anchors & (split.cell[1:] >= 0) & (split.cell[0] >= 0)).sum(1) < 2)[:, None]
    for item in range(shape[1]):
        group, kind = np.nonzero((split.departure[:, item] >= 0) & ~only_anchor[:, item, None])
        own, held = split.departure[group, item, kind], anchors[group, item]
        released, place = own[held], np.searchsorted(fitted, own[~held])
        efficient = (
            information[np.ix_(released, released)] - information[np.ix_(released, fitted)] @ following[:, released]
        )
        # The item's parameters as linear functions of the released scores, and of the fitted parameters' scores.
        on_released = np.zeros((len(own), len(released)))
        on_released[held] = np.linalg.pinv(efficient, hermitian=True)
        on_released[~held] = -following[np.ix_(place, released)] @ on_released[held]
        on_fitted = -on_released @ following[:, released].T
        on_fitted[~held] += inverse[place]
        rows = np.zeros((len(own), len(x)))
        rows[:, released], rows[:, fitted] = on_released, on_fitted
        spread = rows[:, own] if meat is None else (on_fitted @ fitted_meat + on_released @ meat[released]) @ rows.T
        departure[group, item, kind] = x[own] + on_released @ gradient[released]
        first, second = np.nonzero(group[:, None] == group)
        covariance[group[first], item, kind[first], kind[second]] = spread[first, second]
        bread[group[first], item, kind[first], kind[second]] = rows[first, own[second]]
        if influence is not None:
            weights = np.where(kind == SHIFT, 1, -_centre(bread[group, item]))
            np.add.at(influence[:, item], group, rows * weights[:, None])
    variances = np.stack([np.diagonal(matrix, axis1=2, axis2=3) for matrix in (covariance, bread)])
    unsound = ((variances <= 0) | (variances > WILD**2)).any((0, 3))
    departure[unsound] = covariance[unsound] = bread[unsound] = np.nan
    return Contrasts(departure, covariance, bread, influence, x)


def _centre(bread: np.ndarray) -> np.ndarray:
    return np.nan_to_num(bread[..., SHIFT, TILT] / bread[..., TILT, TILT])
