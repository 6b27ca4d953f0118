"""Along its weakest direction the information is a small difference of large sums, and their errors can swamp it."""

from dataclasses import dataclass, replace

import numpy as np

from eirm_core.estimation.marginal.steps import length
from eirm_core.likelihood.curvature import Solver
from eirm_core.likelihood.objective import Objective, Point
from eirm_core.likelihood.persons.integral import Need

DOUBTFUL, DOUBTFUL_IF_STEEP = 3e-3, 0.06  # of the information that the parameters have one by one
RIDGE = 3e-3  # of the complete-data information
PROBE = 1e-3  # logits


@dataclass(frozen=True)
class Weakest:
    """`dual` @ step is how far a step goes along `direction`, in which the point has the `information`."""

    point: Point
    direction: np.ndarray
    dual: np.ndarray
    information: float

    @classmethod
    def of(cls, point: Point, solve: Solver, among: np.ndarray | bool = True) -> "Weakest":
        """By inverse iteration. Parameters that are not `among` those measured follow freely."""
        scale = np.maximum(np.diag(point.information), point.curvature.diagonal) * among
        dual = np.random.default_rng(0).normal(size=len(scale)) * np.sqrt(scale)
        for _ in range(4):
            direction = solve(dual)
            direction /= np.sqrt(direction**2 @ scale)
            dual = scale * direction
        return cls(point, direction, dual, direction @ point.information @ direction)

    @property
    def is_doubtful(self) -> bool:
        return self.information < (DOUBTFUL_IF_STEEP if self.point.unresolved else DOUBTFUL)

    def is_ridge(self, complete: np.ndarray) -> bool:
        """A curved ridge shows as flat only from its very top."""
        return self.information < RIDGE * (self.direction @ complete @ self.direction)

    def sharpened(self, objective: Objective) -> Point:
        """With the information along this direction from a difference of the gradient, at the cost of two passes."""
        point, direction = self.point, self.direction
        size = PROBE / length(objective.model, point.x, direction)
        before, after = (
            objective.evaluate(point.x + side * direction, Need.GRADIENT, "difference", point.rules).gradient
            for side in (-size, size)
        )
        if not (before.size and after.size):  # thresholds out of order
            return point
        error = (before - after) / (2 * size) - point.information @ direction
        change = np.outer(error - self.dual * (error @ direction) / 2, self.dual)
        return replace(point, information=point.information + change + change.T)
