"""One optimiser for every model: steps of parameter-expanded EM, accelerated by quasi-Newton (L-BFGS) updates.

The EM step is a scoring step on the complete-data problem, so it needs only the exact gradient and also serves rules
for which EM proper is not valid. Where progress stays slow, the observed information takes its place.
"""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from eirm_core.errors import DesignError
from eirm_core.estimation.marginal.runaway import crowded_anchors, runs_away
from eirm_core.estimation.marginal.steps import length, shortened
from eirm_core.estimation.marginal.weakness import Weakest
from eirm_core.likelihood.accuracy import MANY_PERSONS
from eirm_core.likelihood.curvature import Curvature, Solver, damped_solver
from eirm_core.likelihood.objective import Objective, Point
from eirm_core.likelihood.persons.grid import Grid
from eirm_core.likelihood.persons.integral import Need
from eirm_core.model.parameters.covariance import NONE
from eirm_core.model.parameters.sides import ITEM, PERSON, VARIANCE

GAP = 1e-5  # of deviance still to gain: the estimates are then within 0.003 standard errors
CONFIRM_AT = 0.05
FEW_PERSONS = 2000
SHORT_STEP = 2e-3  # logits
UNNOTICED_STEP = 5e-4  # logits: too short to show in a standard error
MAX_LAST_STEPS = 8
DAMPING = 1e-3  # of a curvature that may be singular
MEMORY = 30
PATIENCE = 15  # steps
CREEPING = 1.0  # of log-likelihood, gained in so many steps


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
        self.objective, self.shrinkage = objective, shrinkage
        self.model, self.accuracy = objective.model, objective.accuracy
        self.history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=MEMORY)
        self.observed: Solver | None = None
        self.gaps: list[float] = []
        self.recent: deque[tuple[float, float]] = deque(maxlen=PATIENCE)
        self.roughly, self.n_last_steps = 0.0, 0
        self.on_ridge = self.was_ordinary = False
        self.first_step = len(objective.steps)

    def maximise(self, start: np.ndarray | Point, roughly: float = 0.0) -> Optimum:
        """`roughly` is a gap at which to stop, without the information."""
        self.roughly = roughly
        point = start if isinstance(start, Point) else self._evaluate(start)
        if not np.isfinite(point.value):
            raise DesignError("Some response is impossible at the starting values. Mend `start`, or leave it out.")
        while self._passes_left() and not self._has_run_away(point):
            step = self._direction(point)
            gap = self.objective.gap = float(step @ point.gradient)
            self.gaps.append(gap)
            self.recent.append((point.value, gap))
            if self._is_stuck(point):
                break
            if gap < CONFIRM_AT and not self._is_confirmed(point):
                point = self._evaluate(point.x)
            elif gap < roughly:
                return Optimum(point, True, self.accuracy.error)
            elif point.information.size and (gap < GAP or self._is_within_reach(point, step, gap)):
                if not (checked := self._second_look(point, step)):
                    return Optimum(_stepped(point, step), True, self.accuracy.error)
                point = checked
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
        pull, curvature = self.shrinkage * x, point.curvature.plus(self.shrinkage)
        point = replace(point, value=point.value - x @ pull / 2, gradient=point.gradient - pull, curvature=curvature)
        if point.information.size:
            point = replace(point, information=point.information + np.diag(self.shrinkage))
        return point

    def _second_look(self, point: Point, step: np.ndarray) -> Point | None:
        """A better point or a better information to judge convergence by, unless these will do."""
        if self.n_last_steps < MAX_LAST_STEPS and self._is_worth_a_pass(point, step):
            self.n_last_steps += 1
            moved = self._evaluate(point.x + shortened(self.model, point.x, step), Need.INFORMATION)
            if moved.information.size:
                return self._adopt(moved)
        if point.unresolved and self.shrinkage is None:
            return replace(self._adopt(self.objective.resolved(point)), unresolved=())
        return None

    def _is_worth_a_pass(self, point: Point, step: np.ndarray) -> bool:
        """The last step can change the information on a ridge, or with few persons; and tiny weights hide its gain."""
        if self.on_ridge:
            return step @ point.gradient > GAP**2
        model, moved = self.model, length(self.model, point.x, step)
        if model.n_persons < FEW_PERSONS and point.counts is not None and step @ point.gradient > GAP / 100:
            return moved > UNNOTICED_STEP
        return moved > SHORT_STEP and model.design.spec.is_weighted

    def _is_within_reach(self, point: Point, step: np.ndarray, gap: float) -> bool:
        """With many persons, a step can gain deviance and yet be so short that Newton's method is exact over it."""
        if gap > CONFIRM_AT or point.value != point.log_likelihood or self.model.n_persons < MANY_PERSONS:
            return False
        level_sds = [k for block in self.model.of_levels for k in np.diag(block.index) if k != NONE]
        # With few schools or a small variance, the likelihood is far from quadratic in their SD.
        if (np.abs(step[level_sds]) > SHORT_STEP * np.abs(point.x[level_sds])).any():
            return False
        return length(self.model, point.x, step) < SHORT_STEP

    def _has_run_away(self, point: Point) -> bool:
        """A start may lie far out, and come back."""
        is_far = runs_away(self.model, point.x)
        self.was_ordinary |= not is_far
        return is_far and self.was_ordinary

    def _is_stuck(self, point: Point) -> bool:
        """Step after step promises what it does not gain, or creeps after a unit that the anchors cannot tell."""
        if len(self.recent) < PATIENCE:
            return False
        values, gaps = np.transpose(self.recent)
        gain = np.ptp(values)
        return gain < min(gaps.min(), 1) / 10 or (gain < CREEPING and bool(crowded_anchors(self.model, point.x)))

    def _passes_left(self) -> bool:
        spent = sum(step.purpose != "difference" for step in self.objective.steps[self.first_step :])
        return spent < self.model.design.spec.max_passes

    def _direction(self, point: Point) -> np.ndarray:
        direction, sizes = point.gradient.copy(), []
        for move, change in reversed(self.history):
            sizes.append(move @ direction / (move @ change))
            direction -= sizes[-1] * change
        direction = (self.observed or self._steadied(point.curvature).solver())(direction)
        for (move, change), size in zip(self.history, reversed(sizes), strict=True):
            direction += (size - change @ direction / (move @ change)) * move
        return direction

    def _steadied(self, curvature: Curvature) -> Curvature:
        """Where some parameters can stand in for others, the curvature may be singular. So it is at the start,
        where a weight that is still 0 has to tell a dimension's unit."""
        may_be_singular = len(self.model.redundant) or self.model.unit_from_terms
        return curvature.plus(DAMPING * curvature.diagonal) if may_be_singular else curvature

    def _search(self, point: Point, step: np.ndarray) -> Point | None:
        """Shorten the step until the penalised likelihood rises."""
        step = shortened(self.model, point.x, step)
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
                step = shortened(self.model, point.x, self._direction(point))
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
            of_population = np.isin(self.model.parameters.sides, (PERSON, VARIANCE))
            patience = 10 + (len(point.x) // 2 if self.accuracy.nodes else of_population.sum())
        patience *= 1 + (self.gaps[-1] > 10)  # far from the top it tells little
        return len(self.gaps) > patience and self.gaps[-1] > max(self.gaps[-4] / 100, 30 * GAP)

    def inform(self, point: Point) -> Point:
        return self._adopt(self._evaluate(point.x, Need.INFORMATION))

    def _adopt(self, point: Point) -> Point:
        """From here on, the steps start from this point's observed information."""
        complete, is_singular = self._steadied(point.curvature).dense(), len(self.model.redundant) > 0
        self.observed = damped_solver(point.information, complete, DAMPING if is_singular else 1e-9)
        is_near = self.observed(point.gradient) @ point.gradient < 1
        if is_near and self.shrinkage is None and not (self.roughly or is_singular):
            weakest = Weakest.of(point, self.observed)
            self.on_ridge = weakest.is_ridge(complete)
            if (sharp := self._sharpened(weakest, self.observed)) is not point:
                point = sharp
                self.observed = damped_solver(point.information, complete, 1e-9)
        self.history.clear()
        self.gaps.clear()
        return point

    def _sharpened(self, weakest: Weakest, solve: Solver) -> Point:
        """Only the schools tell where the items lie as a whole, and collinear predictors may be weaker still."""
        point = weakest.sharpened(self.objective) if weakest.is_doubtful else weakest.point
        of_items = np.array(self.model.parameters.sides) == ITEM
        if not (weakest.is_doubtful and self.model.of_levels and of_items.any()):
            return point
        origin = Weakest.of(point, solve, of_items)
        is_another = abs(weakest.dual @ origin.direction * (origin.dual @ weakest.direction)) < 0.9
        return origin.sharpened(self.objective) if origin.is_doubtful and is_another else point

    def _is_confirmed(self, point: Point) -> bool:
        assert point.rules is not None
        accuracy = self.accuracy
        if point.rules == accuracy.confirmed or not (finer := accuracy.confirming(point.rules)):
            return True
        check = self.objective.evaluate(point.x, Need.VALUE, "finer rule", finer)
        accuracy.error = 2 * abs(check.log_likelihood - point.log_likelihood)
        if accuracy.error > point.rules.tolerance and accuracy.refine(point.rules, *self._errors(point, check)):
            self.gaps.clear()
            return False
        accuracy.confirmed = point.rules
        return True

    def _errors(self, point: Point, finer: Point) -> tuple[float, float]:
        """Of the deviance, from the persons' rule and from that of the levels."""
        assert point.rules is not None and finer.rules is not None
        rules, between = replace(point.rules, persons=finer.rules.persons), finer
        if rules != finer.rules:
            between = self.objective.evaluate(point.x, Need.VALUE, "finer rule", rules)
        first, second = np.abs(np.diff([one.log_likelihood for one in (point, between, finer)]))
        return 2 * first, 2 * second


def _stepped(point: Point, step: np.ndarray) -> Point:
    """The last Newton step needs no pass."""
    gain, has_prior = step @ point.gradient / 2, point.value != point.log_likelihood
    log_likelihood = point.log_likelihood + (0 if has_prior else gain)
    return replace(point, x=point.x + step, value=point.value + gain, log_likelihood=log_likelihood)
