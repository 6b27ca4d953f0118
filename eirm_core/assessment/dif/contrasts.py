"""Every item's test, for any anchors, from one fit and its information matrix.

With every item free in every group, the departures are known up to each group's scale. Anchors fix that scale by
generalised least squares, and each item is set against the anchors other than itself. All of it is linear, so the
errors include the anchors' own, and a new set of anchors costs no pass.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from eirm_core.assessment.dif.split import SHIFT, TILT, SplitModel
from eirm_core.likelihood.objective import Point
from eirm_core.linear_algebra import inverse_from

WILD = 10.0  # a standard error, in logits, that says nothing


@dataclass(frozen=True)
class Contrast:
    """One focal group against the reference. Matrices run over shift and tilt, item by item, with 0 where unknown.

    departure : (n_items, 2) with NaN where there is no estimate
    bread     : the covariance from the information alone
    rescaling : the change in the group's scale that the anchors ask for
    """

    departure: np.ndarray
    covariance: np.ndarray
    bread: np.ndarray
    rescaling: np.ndarray

    @cached_property
    def centre(self) -> np.ndarray:
        """The ability at which the difference is measured best; there it is that of a model without the tilt."""
        blocks = own_blocks(self.bread)
        return blocks[:, SHIFT, TILT] / np.where(blocks[:, TILT, TILT] > 0, blocks[:, TILT, TILT], np.inf)

    @property
    def effect(self) -> np.ndarray:
        return self.departure[:, SHIFT] - self.centre * np.nan_to_num(self.departure[:, TILT])

    @property
    def effect_covariance(self) -> np.ndarray:
        weights = np.column_stack([np.ones(len(self.centre)), -self.centre])
        return np.einsum("ia,iajb,jb->ij", weights, self.covariance.reshape(*weights.shape, *weights.shape), weights)

    @property
    def errors(self) -> np.ndarray:
        """(n_items, 2) of the effect and of the tilt."""
        variances = np.column_stack([np.diag(self.effect_covariance), np.diag(self.covariance)[TILT::2]])
        return np.sqrt(np.where(np.isnan(self.departure), np.nan, variances))


@dataclass(frozen=True)
class Departures:
    """One group's estimates on the scale that it was fitted with, laid out like a `Contrast`.

    known    : (2 n_items,) which entries are parameters
    response : (2 n_items, k) how they change with the k parameters of the scale
    """

    known: np.ndarray
    estimate: np.ndarray
    covariance: np.ndarray
    bread: np.ndarray
    response: np.ndarray

    def against(self, anchors: np.ndarray) -> Contrast:
        held, tested = np.repeat(anchors, 2) & self.known, self.known.copy()
        precision, response = _Inverse(self.bread[np.ix_(held, held)]).corner(), self.response[held]
        pull = precision @ response
        linking = -np.linalg.pinv(response.T @ pull) @ pull.T
        misfit = precision + pull @ linking
        rows, others = np.diag(tested.astype(float)), np.flatnonzero(~held)
        rows[np.ix_(others, held)] = self.response[others] @ linking - self.bread[np.ix_(others, held)] @ misfit
        # The anchors' misfit is its own covariance, and is uncorrelated with the others' departures.
        bread = _embedded(rows[others] @ self.bread @ rows[others].T, ~held)
        # An anchor gets the estimate that it would have if it alone were let go.
        item = np.flatnonzero(held) // 2
        if len(np.unique(item)) > 1:
            rows[np.ix_(held, held)] = alone = _solved_by_item(misfit, item, misfit)
            bread[np.ix_(held, held)] = _solved_by_item(misfit, item, alone.T)
        else:
            tested[held] = False
        covariance = bread if self.covariance is self.bread else rows @ self.covariance @ rows.T
        return _contrast(tested, rows @ self.estimate, covariance, bread, linking @ self.estimate[held])


class Unlinked:
    """The quadratic around a point at which every pair is free."""

    def __init__(self, split: SplitModel, point: Point) -> None:
        self.split, self.point, free = split, point, split.unlinked
        inverse, first = _Inverse(point.information[np.ix_(free, free)]), free[: split.n_common].sum()
        pulls = np.column_stack([point.gradient, -point.information[:, np.concatenate(split.scale)]])
        moves = np.zeros(pulls.shape)
        moves[free] = inverse.times(pulls[free])
        self.x = point.x + moves[:, 0]
        self.responses = np.hsplit(moves[:, 1:], np.cumsum([len(scale) for scale in split.scale])[:-1])
        bread, meat = inverse.corner(first), None if point.meat is None else point.meat[np.ix_(free, free)]
        self.groups, self._latest = [], dict[int, tuple[np.ndarray, Contrast]]()
        for own, response in zip(split.departure.reshape(len(split.scale), -1), self.responses, strict=True):
            known = own >= 0
            places = own[known] - split.n_common
            block = covariance = _embedded(bread[np.ix_(places, places)], known)
            if meat is not None:
                columns = inverse.times(np.arange(len(meat))[:, None] == first + places)
                covariance = _embedded(columns.T @ meat @ columns, known)
            self.groups.append(
                Departures(known, self.x[own] * known, covariance, block, response[own] * known[:, None])
            )

    def contrasts(self, anchors: np.ndarray) -> list[Contrast]:
        """A round of purification changes the anchors of few groups, so the others keep their contrasts."""
        for number, (group, own) in enumerate(zip(self.groups, anchors, strict=True)):
            if number not in self._latest or not np.array_equal(own, self._latest[number][0]):
                self._latest[number] = own, group.against(own)
        return [contrast for _, contrast in self._latest.values()]

    def linked(self, contrasts: list[Contrast]) -> tuple[np.ndarray, float]:
        """The same fit on the anchors' scales, and the longest way that a scale had to go."""
        x = self.x.copy()
        for scale, response, contrast in zip(self.split.scale, self.responses, contrasts, strict=True):
            move = contrast.rescaling / max(np.abs(contrast.rescaling[1:] / x[scale[1:]]).max(initial=0) / 0.3, 1)
            x += response @ move
            x[scale] += move
        return x, max(np.abs(contrast.rescaling).max() for contrast in contrasts)


def anchored(
    split: SplitModel, anchors: np.ndarray, x: np.ndarray, point: Point, rough: list[Contrast]
) -> list[Contrast]:
    """`rough`, with the items that are no anchors taken from the exact fit under these anchors."""
    free = split.free_under(anchors)
    bread = _Inverse(point.information).corner()
    matrices = [_embedded(m, free) for m in (bread if point.meat is None else bread @ point.meat @ bread, bread)]
    found = []
    for own, contrast in zip(split.departure.reshape(len(rough), -1), rough, strict=True):
        exact, estimate = (own >= 0) & free[own], contrast.departure.ravel()
        both = np.outer(exact, exact)
        pairs = zip(matrices, (contrast.covariance, contrast.bread), strict=True)
        covariance, own_bread = (np.where(both, new[np.ix_(own, own)], old) for new, old in pairs)
        estimate = np.where(exact, x[own], estimate)
        found.append(_contrast(~np.isnan(estimate), estimate, covariance, own_bread, contrast.rescaling))
    return found


def own_blocks(matrix: np.ndarray) -> np.ndarray:
    """(n_items, 2, 2) from the diagonal."""
    return np.einsum("iaib->iab", matrix.reshape(len(matrix) // 2, 2, -1, 2))


class _Inverse:
    """Of a symmetric matrix, by its Cholesky factor. Away from an optimum the information may have none."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.root, is_indefinite = lapack.dpotrf(matrix.T, lower=True)
        self.whole = np.linalg.inv(matrix) if is_indefinite or not matrix.size else None

    def times(self, right: np.ndarray) -> np.ndarray:
        return lapack.dpotrs(self.root, right, lower=True)[0] if self.whole is None else self.whole @ right

    def corner(self, first: int = 0) -> np.ndarray:
        """The rows and columns from `first` on, which need only the same corner of the factor."""
        if self.whole is not None:
            return self.whole[first:, first:]
        return inverse_from(self.root[first:, first:])


def _contrast(
    tested: np.ndarray, estimate: np.ndarray, covariance: np.ndarray, bread: np.ndarray, rescaling: np.ndarray
) -> Contrast:
    variances = np.stack([np.diag(covariance), np.diag(bread)])
    unsound = tested & ~((variances > 0) & (variances < WILD**2)).all(0)
    tested = tested & ~np.repeat(unsound.reshape(-1, 2).any(1), 2)
    both = np.outer(tested, tested)
    return Contrast(np.where(tested, estimate, np.nan).reshape(-1, 2), covariance * both, bread * both, rescaling)


def _solved_by_item(matrix: np.ndarray, item: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each item's rows of `right`, solved against that item's own block of the matrix's diagonal."""
    solved, size = np.empty(matrix.shape), np.bincount(item)[item]
    for n in np.unique(size):
        rows = np.flatnonzero(size == n).reshape(-1, n)
        solved[rows] = np.linalg.inv(matrix[rows[:, :, None], rows[:, None]]) @ right[rows]
    return solved


def _embedded(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    if free.all():
        return matrix
    whole = np.zeros((len(free), len(free)))
    whole[np.ix_(free, free)] = matrix
    return whole
