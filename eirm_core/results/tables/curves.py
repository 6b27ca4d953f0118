"""What the report draws: item curves with the observed proportions, test information, and where the persons lie."""

import numpy as np
import polars as pl

from eirm_core.formula.terms import INTERCEPT
from eirm_core.likelihood.objective import Point
from eirm_core.likelihood.persons.grid import Grid
from eirm_core.likelihood.solution import Solution
from eirm_core.results.tables.population import theta_by_stratum

N_POINTS = 41
SPAN = 4.0  # standard deviations
NARROWEST = 0.1  # standard deviation that is drawn


class ReportCurves:
    """Each item is drawn along the dimension on which it loads most, with the others and any covariates at zero.

    Observed proportions are ratios of the expected counts on the grid; the adaptive rule has none.
    """

    def __init__(self, solution: Solution, point: Point) -> None:
        self.solution, self.model, self.values = solution, solution.model, solution.values
        self.names = np.array(["theta" if name == INTERCEPT else name for name in self.model.design.loadings.names])
        self.means, sds = theta_by_stratum(solution)
        self.sds = np.maximum(sds, NARROWEST)
        low, high = (self.means - SPAN * self.sds).min(0), (self.means + SPAN * self.sds).max(0)
        self.theta, self.counts = np.linspace(low, high, N_POINTS, axis=1), None
        if point.counts is not None and point.rules and isinstance(point.rules.persons, Grid):
            centring = self.model.centring
            shift = centring.absorbed * centring.centre @ self.values.regression[: len(centring.centre)]
            nodes = point.rules.persons.nodes + shift[:, None]
            shown = np.flatnonzero(((nodes >= low[:, None]) & (nodes <= high[:, None])).any(0))
            stride = 1 + len(shown) // (N_POINTS + 20)
            self.theta, self.counts = nodes[:, shown[::stride]], point.counts[:, shown[::stride]] * stride

    def of_items(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The curves, and the information of all the items together."""
        on_items, cells = self.model.design.on_items, self.model.cells
        n_items, n_points = self.model.design.reader.items.height, self.theta.shape[1]
        strength = np.zeros((n_items, len(self.names)))
        np.add.at(strength, on_items.item_of_predictor, np.abs(self.values.coefficients[:, 0, 1:]))
        dimension = strength.argmax(1)
        totals = cells.totals(self.model.first_pass.counts)
        share = totals / np.bincount(on_items.item, totals)[on_items.item]
        expected, observed = np.zeros((2, n_items, self.model.design.models.n_steps.max() + 1, n_points))
        information = np.zeros(self.theta.shape)
        for kind in cells.kinds:
            item, coefficients = on_items.item[kind.cells], self.values.coefficients[kind.predictors, 0]
            slopes = coefficients[:, np.arange(len(item)), 1 + dimension[item]]
            eta = coefficients[..., :1] + slopes[..., None] * self.theta[dimension[item]]
            counts = np.zeros((*kind.outcomes.shape, n_points)) if self.counts is None else self.counts[kind.outcomes]
            weight = counts.sum(0) + 1e-12 * share[kind.cells, None]
            categories = slice(kind.family.n_categories)
            np.add.at(
                expected[:, categories], item, (np.exp(kind.family.categories(eta).value) * weight).swapaxes(0, 1)
            )
            np.add.at(observed[:, categories], item, counts.swapaxes(0, 1))
            by_cell = np.einsum("jc,jlcq,lc,c->cq", slopes, kind.family.information(eta), slopes, share[kind.cells])
            np.add.at(information, dimension[item], by_cell)
        dimensions = np.repeat(self.names, n_points).tolist()
        test = pl.DataFrame({"dimension": dimensions, "theta": self.theta.ravel(), "information": information.ravel()})
        return self._table(dimension, expected, observed), test

    def _table(self, dimension: np.ndarray, expected: np.ndarray, observed: np.ndarray) -> pl.DataFrame:
        """From counts (n_items, most categories, n_points)."""
        n_points = self.theta.shape[1]
        item, category = np.nonzero(np.arange(expected.shape[1]) <= self.model.design.models.n_steps[:, None])
        n = observed.sum(1)[item]
        return pl.DataFrame(
            {
                "item": self.model.design.reader.items["item"].cast(pl.String).gather(np.repeat(item, n_points)),
                "dimension": pl.Series(self.names.tolist()).gather(np.repeat(dimension[item], n_points)),
                "category": np.repeat(category, n_points),
                "theta": self.theta[dimension[item]].ravel(),
                "expected": (expected[item, category] / expected.sum(1)[item]).ravel(),
                "observed": (observed[item, category] / np.where(n > 1e-6, n, np.nan)).ravel(),
                "n": n.ravel(),
            },
            nan_to_null=True,
        )

    def of_persons(self) -> pl.DataFrame:
        """Each group's fitted normal distribution; the shares of a dimension sum to 1 over all groups."""
        density = np.exp(-(((self.theta - self.means[..., None]) / self.sds[..., None]) ** 2) / 2) + 1e-300
        weights = self.model.first_pass.weights / self.model.first_pass.weights.sum()
        shares = density / density.sum(2, keepdims=True) * weights[:, None, None]
        stratum, dimension, point = np.indices(shares.shape).reshape(3, -1)
        labels = pl.Series([label or "all" for label in self.model.design.persons.strata.labels])
        names = pl.Series(self.names.tolist())
        return pl.DataFrame(
            {
                "dimension": names.gather(dimension),
                "group": labels.gather(stratum),
                "theta": self.theta[dimension, point],
                "share": shares.ravel(),
            }
        )
