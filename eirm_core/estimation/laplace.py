"""Effects that partitions share, such as random items, integrated by Laplace's method on the driver.

Persons and schools stay exactly integrated. With l the log-likelihood, H its negative Hessian in the effects b, and
G their covariance, the objective is l - b' G^-1 b / 2 - log|I + G H| / 2 at the mode of b. Around a point, l is
nearly quadratic and the determinant's dependence on H nearly linear, and that surrogate is maximised without a pass.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from eirm_core.estimation.integral import Need
from eirm_core.estimation.objective import Objective, Point
from eirm_core.estimation.optimiser import GAP, Optimiser, Optimum, shortened, solver
from eirm_core.model.model import Model

PROBE_STEP = 0.05  # in posterior standard deviations
MAX_ROUNDS = 40


@dataclass(frozen=True)
class SharedPosterior:
    """Given the other parameters, the effects at `index` have this covariance, and move by `gain` with them."""

    index: np.ndarray
    covariance: np.ndarray
    gain: np.ndarray


class Shared:
    """Splits the parameters into the effects, the parameters of their covariance, and the rest."""

    def __init__(self, model: Model) -> None:
        self.blocks = model.shared
        self.effects = np.concatenate([effects.index.ravel() for effects, _ in self.blocks])
        self.spread = np.concatenate([block.parameters for _, block in self.blocks])
        self.rest = np.setdiff1d(np.arange(len(model.parameters)), [*self.effects, *self.spread])
        self.scale = np.concatenate(
            [np.full(len(b.parameters), np.abs(model.start[b.parameters]).max(initial=0)) for _, b in self.blocks]
        )
        self._rows = np.concatenate([np.repeat(effects.index, effects.index.shape[1]) for effects, _ in self.blocks])
        self._columns = np.concatenate(
            [np.tile(effects.index, effects.index.shape[1]).ravel() for effects, _ in self.blocks]
        )
        place = np.zeros(len(model.parameters), int)
        place[self.effects] = np.arange(len(self.effects))
        self._rows, self._columns = place[self._rows], place[self._columns]

    def factor(self, x: np.ndarray) -> sparse.csr_array:
        numbers = np.concatenate(
            [np.tile(block.factor(x).ravel(), len(effects.index)) for effects, block in self.blocks]
        )
        return sparse.csr_array((numbers, (self._rows, self._columns)))


class Surrogate:
    """The objective near `point`, for any covariance: level + slope @ step - step @ bend @ step / 2 in the rest."""

    def __init__(self, shared: Shared, point: Point, tilt: np.ndarray | None = None) -> None:
        """`tilt` is the gradient of half the log-determinant through H."""
        self.shared, self.point, self.tilt = shared, point, np.zeros(len(point.x)) if tilt is None else tilt
        b, rest = shared.effects, shared.rest
        self.own, self.mixed = point.information[np.ix_(b, b)], point.information[np.ix_(b, rest)]
        self.pull = point.gradient[b] + self.own @ point.x[b]
        self.damping = point.curvature[np.ix_(rest, rest)]

    def value(self) -> float:
        """The Laplace objective at the point, with the effects moved to their mode."""
        b, point = self.shared.effects, self.point
        try:
            covariance, log_determinant = self.posterior(point.x[self.shared.spread])
        except np.linalg.LinAlgError:
            return -np.inf
        to_zero = -point.x[b] @ (point.gradient[b] + self.pull) / 2
        return point.value + to_zero + (self.pull @ covariance @ self.pull - log_determinant) / 2

    def at(self, spread: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        b, rest, point = self.shared.effects, self.shared.rest, self.point
        covariance, log_determinant = self.posterior(spread)
        mode = covariance @ self.pull
        level = (self.pull / 2 - self.tilt[b]) @ mode - log_determinant / 2
        slope = point.gradient[rest] - self.tilt[rest] + (point.x[b] - mode + covariance @ self.tilt[b]) @ self.mixed
        return level, slope, point.information[np.ix_(rest, rest)] - self.mixed.T @ covariance @ self.mixed

    def posterior(self, spread: np.ndarray) -> tuple[np.ndarray, float]:
        x = self.point.x.copy()
        x[self.shared.spread] = spread
        factor = self.shared.factor(x)
        root = cho_factor(np.eye(len(self.own)) + factor.T @ self.own @ factor, check_finite=False)
        return factor @ cho_solve(root, factor.T.toarray(), check_finite=False), 2 * np.log(np.diag(root[0])).sum()

    def profile(self, spread: np.ndarray) -> tuple[float, np.ndarray]:
        """The best value for this covariance, and the step that reaches it."""
        try:
            level, slope, bend = self.at(spread)
        except np.linalg.LinAlgError:  # far from the mode, the likelihood need not be concave in the effects
            return -np.inf, np.zeros(len(self.shared.rest))
        step = solver(bend, self.damping, 1e-10)(slope)
        return level + slope @ step / 2, step

    def maximum(self) -> tuple[np.ndarray, float]:
        """The next point, and the deviance that it should gain."""
        from scipy.optimize import minimize

        shared, x = self.shared, self.point.x.copy()
        scale = shared.scale / np.sqrt(len(shared.effects))
        now = self.at(x[shared.spread])[0]
        # Zero is always a stationary point of a factor, so the search starts a little away from it.
        start = np.where(np.abs(x[shared.spread]) < 0.05 * scale, scale, x[shared.spread]) / scale
        options = {"gtol": 1e-5}
        best = minimize(
            lambda u: now - self.profile(u * scale)[0],
            start,
            method="BFGS",
            jac=lambda u: self._slope(u, scale),
            options=options,
        )
        value, step = self.profile(best.x * scale)
        x[shared.spread], x[shared.rest] = best.x * scale, x[shared.rest] + step
        x[shared.effects] = self.posterior(best.x * scale)[0] @ (self.pull - self.mixed @ step)
        moved = (x - self.point.x)[shared.effects]
        return x, max(2 * (value - now), moved @ self.own @ moved / len(moved))

    def _slope(self, u: np.ndarray, scale: np.ndarray) -> np.ndarray:
        steps = 2e-3 * np.eye(len(u))
        return np.array([self.profile((u - h) * scale)[0] - self.profile((u + h) * scale)[0] for h in steps]) / 4e-3

    def summary(self) -> tuple[Point, SharedPosterior]:
        """The point with the Laplace value, and with the information of all parameters but the effects."""
        shared, point = self.shared, self.point
        spread, rest, b = point.x[shared.spread], shared.rest, shared.effects
        covariance = self.posterior(spread)[0]
        information = np.zeros(point.information.shape)
        information[np.ix_(rest, rest)] = self.at(spread)[2]
        sizes = 0.02 * shared.scale / np.sqrt(len(b))
        for j, first in zip(shared.spread, np.diag(sizes), strict=True):
            information[j, rest] = information[rest, j] = (self.at(spread - first)[1] - self.at(spread + first)[1]) / (
                2 * first.sum()
            )
            for k, second in zip(shared.spread, np.diag(sizes), strict=True):
                corners = (s * t * self.at(spread + s * first + t * second)[0] for s in (1, -1) for t in (1, -1))
                information[j, k] = -sum(corners) / (4 * first.sum() * second.sum())
        gain = np.zeros((len(b), len(point.x)))
        gain[:, rest] = -covariance @ self.mixed
        meat = None
        if point.meat is not None:  # the persons' sampling is taken as observed, the effects' as modelled
            carrying = np.eye(len(point.x))
            carrying[b] = gain
            meat = information + carrying.T @ (point.meat - point.information) @ carrying
        log_likelihood = self.value() - (point.value - point.log_likelihood)
        laplace = replace(point, log_likelihood=log_likelihood, information=information, meat=meat)
        return laplace, SharedPosterior(b, covariance, gain)


def maximise_laplace(objective: Objective) -> tuple[Optimum, SharedPosterior]:
    shared = Shared(objective.model)
    start, shrinkage = objective.model.start, np.zeros(len(objective.model.start))
    shrinkage[shared.effects] = 1 / (shared.factor(start).diagonal() ** 2 + 1e-10)
    joint = Optimiser(objective, shrinkage).maximise(start, roughly=0.05)
    surrogate = Surrogate(shared, objective.evaluate(joint.point.x, Need.INFORMATION, "information"))
    gap = np.inf
    for _ in range(MAX_ROUNDS):
        if gap > 0.05:  # the tilt hardly changes over the last steps
            surrogate.tilt = _determinant_slope(objective, surrogate) / 2
        target, gap = surrogate.maximum()
        objective.gap = gap
        if gap < GAP or not (moved := _search(objective, surrogate, target)):
            break
        surrogate = moved
    point, posterior = Surrogate(shared, objective.resolved(surrogate.point), surrogate.tilt).summary()
    return Optimum(point, gap < GAP, joint.integration_error), posterior


def _search(objective: Objective, surrogate: Surrogate, target: np.ndarray) -> Surrogate | None:
    x = surrogate.point.x
    step = shortened(objective.model.parameters, x, target - x)
    for _ in range(6):
        point = objective.evaluate(x + step, Need.INFORMATION, "information")
        if np.isfinite(point.value):
            moved = Surrogate(surrogate.shared, point, surrogate.tilt)
            if moved.value() > surrogate.value() - 0.02:  # the tilt is only nearly the determinant's slope
                return moved
        step /= 3
    return None


def _determinant_slope(objective: Objective, surrogate: Surrogate) -> np.ndarray:
    """The gradient of log|I + G H| through H: the gradient's second differences along the effects' principal axes.

    With many persons this term is small, and a few signed sums of the axes serve for all of them.
    """
    point, shared = surrogate.point, surrogate.shared
    sizes, axes = np.linalg.eigh(surrogate.posterior(point.x[shared.spread])[0])
    axes *= np.sqrt(np.maximum(sizes, 0))
    n_probes = max(4, 40_000 // objective.model.n_persons)
    if n_probes < len(axes):
        axes = axes @ np.random.default_rng(0).choice([-1, 1], (len(axes), n_probes)) / np.sqrt(n_probes)
    slope = np.zeros(len(point.x))
    for axis in axes.T:
        step = np.zeros(len(point.x))
        step[shared.effects] = PROBE_STEP * axis
        ends = (
            objective.evaluate(point.x + sign * step, Need.GRADIENT, "difference", point.rules).gradient
            for sign in (1, -1)
        )
        slope += (2 * point.gradient - sum(ends)) / PROBE_STEP**2
    return slope
