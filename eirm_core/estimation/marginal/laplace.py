"""Effects that partitions share, such as random items, integrated by Laplace's method on the driver.

Persons and schools stay exactly integrated. With l the log-likelihood, H its negative Hessian in the effects b, and
G their covariance, the objective is l - b' G^-1 b / 2 - log|I + G H| / 2 at the mode of b. Around a point, l is
nearly quadratic and the determinant's dependence on H nearly linear, and that surrogate is maximised without a pass.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from eirm_core.estimation.marginal.optimiser import GAP, Optimiser, Optimum
from eirm_core.estimation.marginal.runaway import runs_away
from eirm_core.estimation.marginal.shared_effects import EffectPosterior, Shared
from eirm_core.estimation.marginal.steps import shortened
from eirm_core.likelihood.curvature import damped_solver
from eirm_core.likelihood.objective import Objective, Point
from eirm_core.likelihood.persons.integral import Need

PROBE_STEP = 0.05  # in posterior standard deviations
MAX_ROUNDS = 40


@dataclass(frozen=True)
class SharedPosterior:
    """Given the other parameters, the effects at `index` have this covariance, and move by `gain` with them."""

    index: np.ndarray
    covariance: np.ndarray
    gain: np.ndarray


class Quadratic(NamedTuple):
    """level + slope @ step - step @ bend @ step / 2 for a step in the rest; and the effects' posterior."""

    level: float
    slope: np.ndarray
    bend: np.ndarray
    posterior: EffectPosterior


class Surrogate:
    """The objective near `point`, as a quadratic in the rest for any covariance of the effects."""

    def __init__(self, shared: Shared, point: Point, tilt: np.ndarray | None = None) -> None:
        """`tilt` is the gradient of half the log-determinant through H."""
        self.shared, self.point, self.tilt = shared, point, np.zeros(len(point.x)) if tilt is None else tilt
        b, rest = shared.effects, shared.rest
        self.own, self.mixed = point.information[np.ix_(b, b)], point.information[np.ix_(b, rest)]
        self.pull = point.gradient[b] + self.own @ point.x[b]
        self.damping = point.curvature.among(rest).dense()

    def value(self) -> float:
        """The Laplace objective at the point, with the effects moved to their mode."""
        b, point = self.shared.effects, self.point
        try:
            posterior = self.posterior(point.x[self.shared.factor_entries])
        except np.linalg.LinAlgError:
            return -np.inf
        to_zero = -point.x[b] @ (point.gradient[b] + self.pull) / 2
        return point.value + to_zero + (self.pull @ posterior.times(self.pull) - posterior.log_determinant) / 2

    def at(self, factor_entries: np.ndarray) -> Quadratic:
        b, rest, point = self.shared.effects, self.shared.rest, self.point
        posterior, tilt = self.posterior(factor_entries), self.tilt[b]
        moves = posterior.times(np.column_stack([self.pull, tilt, self.mixed]))
        mode, drift, gain = moves[:, 0], moves[:, 1], moves[:, 2:]
        level = (self.pull / 2 - tilt) @ mode - posterior.log_determinant / 2
        slope = point.gradient[rest] - self.tilt[rest] + (point.x[b] - mode + drift) @ self.mixed
        return Quadratic(level, slope, point.information[np.ix_(rest, rest)] - self.mixed.T @ gain, posterior)

    def posterior(self, factor_entries: np.ndarray) -> EffectPosterior:
        return EffectPosterior(self.shared, self.own, factor_entries)

    def profile(self, factor_entries: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The best value for this covariance, its gradient, and the step in the rest that reaches it."""
        try:
            level, slope, bend, posterior = self.at(factor_entries)
        except np.linalg.LinAlgError:  # far from the mode, the likelihood need not be concave in the effects
            return -np.inf, np.zeros(len(factor_entries)), np.zeros(len(self.shared.rest))
        step = damped_solver(bend, self.damping, 1e-10)(slope)
        return level + slope @ step / 2, self._gradient(posterior, self.pull - self.mixed @ step), step

    def _gradient(self, posterior: EffectPosterior, pull: np.ndarray) -> np.ndarray:
        return posterior.gradient(pull / 2 - self.tilt[self.shared.effects], pull)

    def maximum(self) -> tuple[np.ndarray, float]:
        """The next point, and the deviance that it should gain."""
        from scipy.optimize import minimize

        shared, x = self.shared, self.point.x.copy()
        scale, now = shared.scale, self.at(x[shared.factor_entries]).level

        def loss(u: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient, _ = self.profile(u * scale)
            return now - value, -gradient * scale

        # Zero is always a stationary point of a factor, so the search starts a little away from it.
        start = np.where(np.abs(x[shared.factor_entries]) < 0.05 * scale, scale, x[shared.factor_entries]) / scale
        best = minimize(loss, start, method="BFGS", jac=True, options={"gtol": 1e-4}).x if len(start) else start
        factor_entries = scale * best
        value, _, step = self.profile(factor_entries)
        x[shared.factor_entries], x[shared.rest] = factor_entries, x[shared.rest] + step
        x[shared.effects] = self.posterior(factor_entries).times(self.pull - self.mixed @ step)
        moved = (x - self.point.x)[shared.effects]
        return x, max(2 * (value - now), moved @ self.own @ moved / len(moved))

    def _information(self, bend: np.ndarray) -> np.ndarray:
        """Of all parameters but the effects. The covariance's rows are differences of the gradient."""
        shared, factor_entries = self.shared, self.point.x[self.shared.factor_entries]

        def gradient(factor_entries: np.ndarray) -> np.ndarray:
            there = self.at(factor_entries)
            return np.append(self._gradient(there.posterior, self.pull), there.slope)

        information = np.zeros(self.point.information.shape)
        information[np.ix_(shared.rest, shared.rest)] = bend
        columns = np.append(shared.factor_entries, shared.rest)
        for row, step in zip(shared.factor_entries, np.diag(1e-3 * shared.scale), strict=True):
            difference = (gradient(factor_entries - step) - gradient(factor_entries + step)) / (2 * step.sum())
            information[row, columns] = information[columns, row] = difference
        return information

    def summary(self) -> tuple[Point, SharedPosterior]:
        """The point with the Laplace value, and with the information of all parameters but the effects."""
        point, rest, b = self.point, self.shared.rest, self.shared.effects
        _, _, bend, posterior = self.at(point.x[self.shared.factor_entries])
        information, covariance = self._information(bend), posterior.covariance()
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
    shrinkage[shared.effects] = 1 / (shared.factor(start[shared.factor_entries]).diagonal() ** 2 + 1e-10)
    joint = Optimiser(objective, shrinkage).maximise(start, roughly=0.05)
    surrogate = Surrogate(shared, objective.evaluate(joint.point.x, Need.INFORMATION, "information"))
    gap = np.inf
    for _ in range(MAX_ROUNDS):
        if gap > 0.05:  # the tilt hardly changes over the last steps
            surrogate.tilt = _determinant_slope(objective, surrogate) / 2
        target, gap = surrogate.maximum()
        objective.gap = gap
        if gap < GAP or runs_away(objective.model, surrogate.point.x):
            break
        if not (moved := _search(objective, surrogate, target)):
            break
        surrogate = moved
    point, posterior = Surrogate(shared, objective.resolved(surrogate.point), surrogate.tilt).summary()
    return Optimum(point, gap < GAP, joint.integration_error), posterior


def _search(objective: Objective, surrogate: Surrogate, target: np.ndarray) -> Surrogate | None:
    x = surrogate.point.x
    step = shortened(objective.model, x, target - x)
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
    sizes, axes = np.linalg.eigh(surrogate.posterior(point.x[shared.factor_entries]).covariance())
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
