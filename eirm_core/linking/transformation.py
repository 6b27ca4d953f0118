"""The line theta_old = stretch * theta_new + shift, from two sets of parameters for the same items."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from eirm_core.errors import DesignError
from eirm_core.linking.parameters import curves_of, slopes_are_fixed, steps_of
from eirm_core.scoring.curves import Normal

Method = Literal["mean-mean", "mean-sigma", "haebara", "stocking-lord"]
STANDARD_NODES = np.linspace(-4, 4, 41)
WEIGHTS = np.exp(-(STANDARD_NODES**2) / 2) / np.exp(-(STANDARD_NODES**2) / 2).sum()


class Line(NamedTuple):
    stretch: float
    shift: float


class Pairs:
    """Common items, row for row. Curves are compared on the old scale, weighted by the old `population`."""

    def __init__(self, old: pl.DataFrame, new: pl.DataFrame, population: Normal) -> None:
        self.old, self.new = old, new
        self.theta = population.mean + population.sd * STANDARD_NODES
        self.old_curves, self.new_curves = curves_of(old), curves_of(new)
        self.keeps_unit = slopes_are_fixed(old) and slopes_are_fixed(new)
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
        share = sum((1 / table["n"]).fill_null(0).to_numpy() for table in (self.old, self.new) if "n" in table)
        return drift, np.sqrt(variance @ WEIGHTS * share) / np.abs(rise)

    @cached_property
    def _steps(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For the old and the new table: each item's slope, and the difficulty of every step."""
        tables = [[steps_of(row) for row in table.iter_rows(named=True)] for table in (self.old, self.new)]
        return [(np.array([a.mean() for a, _ in rows]), np.concatenate([b for _, b in rows])) for rows in tables]

    def _by_curves(self, method: Method, used: np.ndarray, start: Line) -> Line:
        from scipy.optimize import least_squares

        counted = used[self.old_curves.cells.of_outcome]

        def line(x: np.ndarray) -> Line:
            return Line(1.0 if self.keeps_unit else float(np.exp(x[1])), float(x[0]))

        def residuals(x: np.ndarray) -> np.ndarray:
            stretch, shift = line(x)
            gaps = (self._target - self.new_curves.probabilities((self.theta - shift) / stretch))[counted]
            gaps = gaps if method == "haebara" else self.old_curves.scores[counted] @ gaps
            return (gaps * np.sqrt(WEIGHTS)).ravel()

        x = [start.shift] if self.keeps_unit else [start.shift, np.log(start.stretch)]
        return line(least_squares(residuals, x, method="lm", xtol=1e-10, ftol=1e-12).x)
