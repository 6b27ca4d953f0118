"""The line theta_old = stretch * theta_new + shift, from two sets of parameters for the same items."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from eirm_core.arrays import summing
from eirm_core.assessment.linking.item_parameters import curves_of, slopes_are_fixed, steps_of
from eirm_core.errors import DesignError
from eirm_core.model.items.curves import Normal
from eirm_core.model.items.item_columns import in_link

Method = Literal["mean-mean", "mean-sigma", "haebara", "stocking-lord"]
STANDARD_NODES = np.linspace(-4, 4, 41)
WEIGHTS = np.exp(-(STANDARD_NODES**2) / 2) / np.exp(-(STANDARD_NODES**2) / 2).sum()
SMALL_MOVE = 1e-3  # of the shift or the log stretch; one Newton step finds it to about one part in a thousand
DIFFERENCE = 1e-3
FEW_UNITS = 30


class Line(NamedTuple):
    stretch: float
    shift: float


class Pairs:
    """Common items, row for row. Curves are compared on the old scale, weighted by the old `population`."""

    def __init__(self, old: pl.DataFrame, new: pl.DataFrame, population: Normal) -> None:
        self.old, self.new = old, new
        self.theta = population.mean + population.sd * STANDARD_NODES
        self.old_curves, self.new_curves = curves_of(old), curves_of(new)
        self.keeps_unit = slopes_are_fixed(old) and slopes_are_fixed(new) and old["link"][0] == new["link"][0]
        self._target = self.old_curves.probabilities(self.theta)

    def line(self, method: Method, used: np.ndarray, start: Line | None = None) -> Line:
        """used: (n_items,) which items count."""
        if method in ("haebara", "stocking-lord"):
            return self._by_curves(method, used, start or self.line("mean-mean", used))
        of_step = np.repeat(used, self.old["max_score"])
        (old_a, old_b), (new_a, new_b) = self._steps
        if self.keeps_unit:
            stretch = 1.0
        elif method == "mean-mean":
            stretch = new_a[used].mean() / old_a[used].mean()
        else:
            stretch = old_b[of_step].std() / max(new_b[of_step].std(), 1e-300)
        if not 1e-3 < stretch < 1e3:
            raise DesignError(f"The link items give a stretch of {stretch:.3g}. Check their keys and their parameters.")
        return Line(float(stretch), float(old_b[of_step].mean() - stretch * new_b[of_step].mean()))

    def lines_without(self, method: Method, used: np.ndarray, unit: np.ndarray, whole: Line) -> np.ndarray:
        """(n_units, 2) stretches and shifts, with each unit left out in turn. unit: (n_used,) numbered from 0."""
        moves = np.full((unit.max() + 1, 2), np.inf)
        if method in ("haebara", "stocking-lord") and len(moves) > FEW_UNITS:
            moves = self._newton_moves(method, used, unit, whole)
        lines = np.column_stack([whole.stretch * np.exp(moves[:, 1]), whole.shift + moves[:, 0]])
        for number in np.flatnonzero(~(np.abs(moves).max(1) < SMALL_MOVE)):
            others = used.copy()
            others[used] = unit != number
            lines[number] = self.line(method, others, whole)
        return lines

    def drift(self, line: Line) -> tuple[np.ndarray, np.ndarray]:
        """How much harder each item has become, with a standard error, on the old scale.

        This is the shift of the old curve that gives the population the new mean score. Where the slope has not
        changed it is the change in b; unlike b, it stays precise for very easy, hard or flat items.
        """
        curves = self.old_curves
        target = self.new_curves.expected_scores((self.theta - line.shift) / line.stretch) @ WEIGHTS
        terms, scores = curves.terms(self.theta), curves.scores[:, None]
        rise = curves.cells.totals(scores * self._target * terms.slope) @ WEIGHTS
        drift = np.zeros(len(target))
        for step in 8 * 0.5 ** np.arange(40):
            drift += step * np.sign(rise * (curves.expected_scores(self.theta - drift[:, None]) @ WEIGHTS - target))
        variance = curves.cells.totals(scores**2 * self._target) - curves.expected_scores(self.theta) ** 2
        return drift, np.sqrt(variance @ WEIGHTS * self._inverse_sizes()) / np.abs(rise)

    def _inverse_sizes(self) -> np.ndarray:
        """1 / n_old + 1 / n_new, in effective responses. An old item without a design effect gets the new one's."""
        old_n, old_effective, new_n, new_effective = (
            table[name].cast(pl.Float64).to_numpy() if name in table else np.full(table.height, np.nan)
            for table in (self.old, self.new)
            for name in ("n", "n_effective")
        )
        design_effect = np.nan_to_num(new_n / new_effective, nan=1.0)
        of_old = np.where(np.isnan(old_effective), design_effect / old_n, 1 / old_effective)
        return np.nan_to_num(of_old) + np.nan_to_num(design_effect / new_n)

    @cached_property
    def _steps(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For the old and the new table: each item's slope, and the difficulty of every step."""
        in_one_link = (in_link(table, self.old["link"][0]) for table in (self.old, self.new))
        tables = [[steps_of(row) for row in table.iter_rows(named=True)] for table in in_one_link]
        return [(np.array([a.mean() for a, _ in rows]), np.concatenate([b for _, b in rows])) for rows in tables]

    def _by_curves(self, method: Method, used: np.ndarray, start: Line) -> Line:
        from scipy.optimize import least_squares

        counted = used[self.old_curves.cells.of_outcome]

        def residuals(x: np.ndarray) -> np.ndarray:
            gaps = self._gaps(self._line_at(x))[counted]
            return (gaps if method == "haebara" else self.old_curves.scores[counted] @ gaps).ravel()

        return self._line_at(least_squares(residuals, self._point(start), method="lm", xtol=1e-10, ftol=1e-12).x)

    def _newton_moves(self, method: Method, used: np.ndarray, unit: np.ndarray, whole: Line) -> np.ndarray:
        """(n_units, 2) of the shift and the log stretch. All units' criteria come from the same few curves."""
        counted, point = used[self.old_curves.cells.of_outcome], self._point(whole)
        by_unit = summing(np.repeat(unit, self.old["max_score"].to_numpy()[used] + 1))

        def criteria(move: np.ndarray) -> np.ndarray:
            """Without each unit, and then with all."""
            gaps = self._gaps(self._line_at(point + move))[counted]
            own = by_unit @ (gaps**2 if method == "haebara" else self.old_curves.scores[counted, None] * gaps)
            rest = np.vstack([own.sum(0) - own, own.sum(0)])
            return (rest if method == "haebara" else rest**2).sum(1)

        def gradients(at: np.ndarray) -> np.ndarray:
            return np.stack([criteria(at + move) - criteria(at - move) for move in moves], 1) / (2 * DIFFERENCE)

        moves = DIFFERENCE * np.eye(len(point))
        hessians = np.stack([gradients(move) - gradients(-move) for move in moves], 2) / (2 * DIFFERENCE)
        steps = -(np.linalg.pinv(hessians) @ gradients(0 * point)[..., None])[..., 0]
        return np.pad(steps[:-1] - steps[-1], ((0, 0), (0, 2 - len(point))))

    def _gaps(self, line: Line) -> np.ndarray:
        """(n_outcomes, n_nodes) between the old and the new curves, weighted for least squares."""
        new = self.new_curves.probabilities((self.theta - line.shift) / line.stretch)
        return (self._target - new) * np.sqrt(WEIGHTS)

    def _point(self, line: Line) -> np.ndarray:
        return np.array([line.shift] if self.keeps_unit else [line.shift, np.log(line.stretch)])

    def _line_at(self, point: np.ndarray) -> Line:
        return Line(1.0 if self.keeps_unit else float(np.exp(point[1])), float(point[0]))
