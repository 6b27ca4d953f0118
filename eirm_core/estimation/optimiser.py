"""One optimiser for every model: steps of parameter-expanded EM, accelerated by quasi-Newton (L-BFGS) updates.

The EM step is a scoring step on the complete-data problem, so it needs only the exact gradient and also serves rules
for which EM proper is not valid. Where progress stays slow, the observed information takes its place.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from eirm_core.estimation.accuracy import MANY_PERSONS
from eirm_core.estimation.grid import Grid
from eirm_core.estimation.integral import Need
from eirm_core.estimation.objective import Objective, Point
from eirm_core.model.model import Model
from eirm_core.model.parameters import ParameterMap
from eirm_core.model.register import PERSON, VARIANCE

GAP = 1e-5  # of deviance still to gain: the estimates are then within 0.003 standard errors
CONFIRM_AT = 0.05
FEW_PERSONS = 2000
SHORT_STEP = 2e-3  # logits
MEMORY = 30
RUNAWAY = 30.0  # logits to a standard deviation of theta
LONGEST_MOVE = 3.0  # logits

Solver = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Optimum:
    """`integration_error` is the deviance's distance from that of the finer rule.

    `n_reached` counts the starts of a mixture that ended here.
    """

    point: Point
    converged: bool
    integration_error: float | None
    n_reached: int | None = None


class Optimiser:
    """`shrinkage` (n_parameters,) are precisions of normal priors around zero, for effects not yet integrated."""

    def __init__(self, objective: Objective, shrinkage: np.ndarray | None = None) -> None:
        self.objective, self.accuracy, self.shrinkage = objective, objective.accuracy, shrinkage
        self.history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=MEMORY)
        self.observed: Solver | None = None
        self.gaps: list[float] = []
        self.roughly = 0.0
        self.first_step = len(objective.steps)

    def maximise(self, start: np.ndarray | Point, roughly: float = 0.0) -> Optimum:
        """`roughly` is a gap at which to stop, without the information."""
        self.roughly = roughly
        point = start if isinstance(start, Point) else self._evaluate(start)
        while self._passes_left() and not len(runaway_slopes(self.objective.model, point.x)):
            step = self._direction(point)
            gap = self.objective.gap = float(step @ point.gradient)
            self.gaps.append(gap)
            if gap < CONFIRM_AT and not self._is_confirmed(point):
                point = self._evaluate(point.x)
            elif gap < roughly:
                return Optimum(point, True, self.accuracy.error)
            elif point.information.size and (gap < GAP or self._is_within_reach(point, step, gap)):
                return Optimum(self._polished(point, step), True, self.accuracy.error)
            elif gap < GAP / 10 or self._is_slow(point) or self._is_within_reach(point, 1.5 * step, 1.5 * gap):
                point = self.inform(point)
            elif moved := self._search(point, step):
                point = self._adopt(moved) if moved.information.size else moved
            elif not self._is_confirmed(point):  # too coarse a rule can stall the search
                point = self._evaluate(point.x)
            elif point.information.size:
                break
            else:
                point = self.inform(point)
        return Optimum(point if point.information.size else self.inform(point), False, self.accuracy.error)

    def _evaluate(self, x: np.ndarray, need: Need = Need.CURVATURE) -> Point:
        point = self.objective.evaluate(x, need, "step" if need == Need.CURVATURE else "information")
        if self.shrinkage is None or not np.isfinite(point.value):
            return point
        pull, bend = self.shrinkage * x, np.diag(self.shrinkage)
        point = replace(
            point, value=point.value - x @ pull / 2, gradient=point.gradient - pull, curvature=point.curvature + bend
        )
        return replace(point, information=point.information + bend) if point.information.size else point

    def _polished(self, point: Point, step: np.ndarray) -> Point:
        """One more Newton step needs no pass. With few persons it is long enough to change the information."""
        if (
            self.objective.model.n_persons < FEW_PERSONS
            and step @ point.gradient > GAP / 100
            and point.counts is not None
        ):
            return self.objective.resolved(self._evaluate(point.x + step, Need.INFORMATION))
        gain = step @ point.gradient / 2
        point = replace(
            point,
            value=point.value + gain,
            log_likelihood=point.log_likelihood + gain * (point.value == point.log_likelihood),
        )
        return replace(self.objective.resolved(point), x=point.x + step)

    def _is_within_reach(self, point: Point, step: np.ndarray, gap: float) -> bool:
        """With many persons, a step can gain deviance and yet be so short that Newton's method is exact over it."""
        if gap > CONFIRM_AT or point.value != point.log_likelihood or self.objective.model.n_persons < MANY_PERSONS:
            return False
        parameters = self.objective.model.parameters
        return np.abs(parameters.jacobian(point.x) @ step).max() < SHORT_STEP

    def _passes_left(self) -> bool:
        spent = sum(step.purpose != "difference" for step in self.objective.steps[self.first_step :])
        return spent < self.objective.model.design.spec.max_passes

    def _direction(self, point: Point) -> np.ndarray:
        direction, sizes = point.gradient.copy(), []
        for move, change in reversed(self.history):
            sizes.append(move @ direction / (move @ change))
            direction -= sizes[-1] * change
        direction = (self.observed or solver(point.curvature, np.diag(np.diag(point.curvature))))(direction)
        for (move, change), size in zip(self.history, reversed(sizes), strict=True):
            direction += (size - change @ direction / (move @ change)) * move
        return direction

    def _search(self, point: Point, step: np.ndarray) -> Point | None:
        """Shorten the step until the penalised likelihood rises."""
        step = shortened(self.objective.model.parameters, point.x, step)
        for attempt in range(12):
            need = Need.INFORMATION if not attempt and self._is_last_step(point, step) else Need.CURVATURE
            trial, slope = self._evaluate(point.x + step, need), step @ point.gradient
            if not np.isfinite(trial.value):
                step = step / 4
                continue
            # Near the top, rules that differ or move blur the value; the slopes at both ends still tell.
            gain, trapezoid = trial.value - point.value, (slope + step @ trial.gradient) / 2
            if gain > 1e-4 * slope or (trapezoid > 0 and gain > -(0.001 if trial.rules == point.rules else 0.1)):
                change = point.gradient - trial.gradient
                if step @ change > 1e-3 * slope:
                    self.history.append((step, change))
                return trial
            if trial.rules != point.rules and gain > -10:
                point = self._evaluate(point.x)
            if attempt == 0 and self.history and gain < -slope:  # the updates mislead, so fall back on EM
                self.history.clear()
                step = shortened(self.objective.model.parameters, point.x, self._direction(point))
                continue
            step = step * np.clip(slope / (2 * (slope - min(gain, 0))), 0.1, 0.5)
        return None

    def _is_last_step(self, point: Point, step: np.ndarray) -> bool:
        """If the gap goes on falling as it has, the next pass may as well bring the information."""
        recent = self.gaps[-3:]
        rate = (recent[-1] / recent[0]) ** 0.5 if len(recent) == 3 else 1e-3 if point.information.size else 1
        if point.rules == self.accuracy.confirmed and recent[-1] * rate < GAP / 2:
            return True
        return not self.roughly and self._is_within_reach(point, rate**0.5 * step, rate * recent[-1])

    def _is_slow(self, point: Point) -> bool:
        """Whether the observed information would repay its cost. Off the grid, each difference costs a pass."""
        assert point.rules is not None
        if isinstance(point.rules.persons, Grid):
            patience = 4 if self.observed else 8
        else:
            of_population = np.isin(self.objective.model.parameters.sides, (PERSON, VARIANCE))
            patience = 10 + (len(point.x) // 2 if self.accuracy.nodes else of_population.sum())
        patience *= 1 + (self.gaps[-1] > 10)  # far from the top it tells little
        return len(self.gaps) > patience and self.gaps[-1] > max(self.gaps[-4] / 100, 30 * GAP)

    def inform(self, point: Point) -> Point:
        return self._adopt(self._evaluate(point.x, Need.INFORMATION))

    def _adopt(self, point: Point) -> Point:
        """From here on, the steps start from this point's observed information."""
        self.observed = solver(
            point.information, point.curvature, 1e-3 if len(self.objective.model.redundant) else 1e-9
        )
        self.history.clear()
        self.gaps.clear()
        return point

    def _is_confirmed(self, point: Point) -> bool:
        assert point.rules is not None
        accuracy = self.accuracy
        if point.rules == accuracy.confirmed or not (finer := accuracy.confirming(point.rules)):
            return True
        check = self.objective.evaluate(point.x, Need.VALUE, "finer rule", finer)
        accuracy.error = 2 * abs(check.log_likelihood - point.log_likelihood)
        if accuracy.error > point.rules.tolerance and accuracy.refine(point.rules):
            self.gaps.clear()
            return False
        accuracy.confirmed = point.rules
        return True


def runaway_slopes(model: Model, x: np.ndarray) -> np.ndarray:
    """Slopes so steep that the item is a step function. The likelihood then rises for ever, ever more slowly."""
    values = model.parameters.values(x)
    spread = np.sqrt(np.diagonal(values.covariances, axis1=1, axis2=2)).min(0)
    steep = model.parameters.positions.coefficients[:, 0, 1:][np.abs(values.coefficients[:, 0, 1:]) * spread > RUNAWAY]
    return np.unique(model.parameters.matrix[steep].indices) if len(steep) else steep


def shortened(parameters: ParameterMap, x: np.ndarray, step: np.ndarray) -> np.ndarray:
    """No quadratic model holds over more than a few logits."""
    before, after = parameters.values(x), parameters.values(x + step)
    moves = (
        (after.coefficients - before.coefficients)[:, 0],
        after.means - before.means,
        np.append(after.class_logits - before.class_logits, 0),
    )
    variances = np.array(parameters.sides) == VARIANCE
    longest = max(*(np.abs(move).max() for move in moves), 2 * np.abs(step / (1 + np.abs(x)))[variances].max(initial=0))
    return step * min(1, LONGEST_MOVE / (longest + 1e-300))


def solver(matrix: np.ndarray, damping: np.ndarray, least: float = 0.0) -> Solver:
    """Solves by `matrix`. If it is indefinite, twice as much of `damping` is added as makes it definite."""
    for share in (least, 1e-6, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 5.0, 100.0):
        factor, failed = dpotrf(matrix + max(share, least) * damping)
        if not failed:
            factor = factor if share <= least else dpotrf(matrix + 2 * share * damping)[0]
            return lambda vector: dpotrs(factor, vector)[0]
    return lambda vector: vector / np.diag(damping)
