"""The model in which each item has a cell for each group, and a group's cell may depart from the common item.

A departure has a shift, which is positive where the group finds the item harder, and a tilt, which is added to a free
slope: logit = common logit - shift + tilt * theta. The engine fits it like any other parameter map.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.dif.groups import Groups, regrouped
from eirm_core.dif.sample import Sample
from eirm_core.engine import Engine
from eirm_core.estimation.objective import Objective, Point
from eirm_core.estimation.optimiser import Optimiser
from eirm_core.estimation.solution import Solution
from eirm_core.estimation.sweep import Need
from eirm_core.model import register as sides
from eirm_core.model.model import with_copied_items

SHIFT, TILT = 0, 1
# A group that leaves a category empty may have no finite departure. This normal prior holds such a one.
PRIOR_PRECISION = 1 / 3.0**2


class SplitModel:
    """
    cell      : (n_groups, n_items) or -1; items are counted as in the dataset
    departure : (n_focal, n_items, 2) the parameters of the shift and the tilt, or -1; the common ones come before them
    """

    def __init__(self, sample: Sample, members: np.ndarray, common: Solution, engine: Engine) -> None:
        """members: the places in the sample of the groups that `common` was fitted to, the reference first."""
        self.common, self.engine, base = common, engine, common.model
        row = base.design.reader.row_of_item
        group, item = np.nonzero((sample.n[members] > 0) & (row >= 0))
        self.cell = np.full((len(members), len(row)), -1)
        self.cell[group, item] = np.arange(len(item))
        groups: Groups = sample.groups.only(members)
        names = pl.Series("item", [f"{k}" for k in range(len(item))])
        dataset = regrouped(sample.dataset, groups, sample.dataset.items[item].with_columns(names), self.cell)
        self.model = with_copied_items(base, dataset, row[item], engine)

        testable = sample.testable[members[1:] - 1] & (row >= 0)
        free = testable[..., None] & np.stack([row >= 0, base.design.models.free_slope[row]], -1)
        self.n_common = len(common.x)
        self.departure = np.where(free, self.n_common + free.cumsum().reshape(free.shape) - 1, -1)
        parameters = self.model.parameters
        self.model = replace(
            self.model,
            parameters=replace(
                parameters,
                names=(*parameters.names, *(f"departure {k}" for k in range(free.sum()))),
                sides=(*parameters.sides, *[sides.PERSON_BY_ITEM] * free.sum()),
                matrix=sparse.hstack([parameters.matrix, self._departures(group, item)], format="csr"),
            ),
        )
        n_seen = (sample.counts[members] > 0).sum(2)
        gaps = n_seen < base.design.models.n_steps[row] + 1
        self.shrinkage = np.zeros(len(self.model.parameters))
        self.shrinkage[self.departure[free & (gaps[1:] | gaps[0])[..., None]]] = PRIOR_PRECISION
        self.start = np.append(common.x, np.zeros(free.sum()))

    def _departures(self, group: np.ndarray, item: np.ndarray) -> sparse.csr_array:
        on_items, positions = self.model.design.on_items, self.model.parameters.positions
        cell, step = on_items.cells.of_predictor, on_items.step
        # The nominal model compares each score with 0, so an equal move of all steps adds up along them.
        size = np.where(self.model.design.models.names[cell] == "nominal", step, 1)[:, None] * [-1.0, 1.0]
        column = self.departure[group[cell] - 1, item[cell]]
        used = (column >= 0) & ((group[cell] > 0) & (step > 0))[:, None]
        shape = (positions.size, (self.departure >= 0).sum())
        return sparse.csr_array((size[used], (positions.coefficients[:, 0][used], column[used] - self.n_common)), shape)

    def free_under(self, anchors: np.ndarray) -> np.ndarray:
        """(n_parameters,) the common parameters, and the departures of the pairs that are not anchors."""
        free = np.arange(len(self.start)) < self.n_common
        free[self.departure[(self.departure >= 0) & ~anchors[..., None]]] = True
        return free

    def maximise(self, free: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, float, bool]:
        """With the other parameters at zero: the estimates, the log-likelihood with its priors, and convergence."""
        parameters, kept = self.model.parameters, np.flatnonzero(free)
        names, own_sides = (tuple(values[k] for k in kept) for values in (parameters.names, parameters.sides))
        parameters = replace(parameters, names=names, sides=own_sides, matrix=parameters.matrix[:, kept])
        objective = Objective(replace(self.model, parameters=parameters), self.engine)
        optimum = Optimiser(objective, self.shrinkage[kept]).maximise(start[kept])
        x = np.zeros(len(free))
        x[kept] = optimum.point.x
        return x, optimum.point.value, optimum.converged

    def inform(self, x: np.ndarray) -> Point:
        """The gradient, the information and the sandwich's meat of every departure at once, from one pass."""
        point = Objective(self.model, self.engine).evaluate(x, Need.INFORMATION, "information")
        prior = np.diag(self.shrinkage)
        return replace(
            point,
            value=point.value - self.shrinkage @ x**2 / 2,
            gradient=point.gradient - self.shrinkage * x,
            information=point.information + prior,
            meat=None if point.meat is None else point.meat + prior,
        )
