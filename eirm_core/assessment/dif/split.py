"""The model in which each item has a cell for each group, and a focal group's cell may depart from the reference's.

A departure has a shift, which is positive where the group finds the item harder, and a tilt, which is added to a free
slope: logit = reference's logit - shift + tilt * theta. The engine fits it like any other parameter map.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.assessment.dif.groups import regrouped
from eirm_core.assessment.dif.sample import GroupSample
from eirm_core.engine import Engine
from eirm_core.estimation.marginal.optimiser import Optimiser, Optimum
from eirm_core.likelihood.objective import Objective, Point
from eirm_core.likelihood.solution import Solution
from eirm_core.likelihood.sweep import Need
from eirm_core.model.model import with_copied_items
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.map import ParameterMap, Values

SHIFT, TILT = 0, 1
PRIOR_SD = np.array([3.0, 1.0])  # of a shift and of a tilt, where they need one


@dataclass(frozen=True)
class _GroupwiseMap(ParameterMap):
    """Each group has its own cells, so its scale can move alone. Knowing that saves the optimiser most of its steps."""

    group_of_value: np.ndarray = field(kw_only=True)

    def gauge(self, values: Values, shear: bool) -> np.ndarray:
        own = self.group_of_value[:, None] == np.arange(len(values.means))
        return (super().gauge(values, shear)[:, None] * own[:, :, None]).reshape(values.size, -1)


class SplitModel:
    """
    cell      : (n_groups, n_items) or -1; items are counted as in the dataset
    departure : (n_focal, n_items, 2) the parameters of the shift and the tilt, or -1; the common fit's come first
    scale     : for each focal group, the parameters that only anchors can identify: its mean, and perhaps its SD
    steadying : (n_parameters,) precisions of weak priors on all departures
    shrinkage : the same for the pairs that leave a category empty, and so may have no finite estimate without one
    """

    def __init__(self, sample: GroupSample, members: np.ndarray, common: Solution, engine: Engine) -> None:
        """members: the places in the sample of the groups that `common` was fitted to, the reference first."""
        self.engine, self.n_common, base = engine, len(common.x), common.model
        row, models = base.design.reader.row_of_item, base.design.models
        group, item = np.nonzero((sample.n[members] > 0) & (row >= 0))
        self.cell = np.full((len(members), len(row)), -1)
        self.cell[group, item] = np.arange(len(item))
        copies = sample.dataset.items[item].with_columns(item=pl.int_range(len(item)).cast(pl.String))
        dataset = regrouped(sample.dataset, sample.groups.only(members), copies, self.cell)
        self.model = with_copied_items(base, dataset, row[item], engine)

        testable = sample.testable[members[1:] - 1] & (row >= 0)
        free = np.stack([testable, testable & models.free_slope[row]], -1)
        self.departure = np.where(free, self.n_common + free.cumsum().reshape(free.shape) - 1, -1)
        self.model = replace(self.model, parameters=self._widened(group, item))
        self.start = np.append(common.x, np.zeros(free.sum()))
        self.scale = [self._scale(k + 1, (own[:, TILT] == own[:, SHIFT]).all()) for k, own in enumerate(free)]

        gaps = (sample.counts[members] > 0).sum(2) <= models.n_steps[row]
        precision = np.broadcast_to(PRIOR_SD**-2, free.shape)
        self.steadying, self.shrinkage = (
            np.append(np.zeros(self.n_common), prior[free])
            for prior in (precision, precision * (gaps[1:] | gaps[0])[..., None])
        )

    def _widened(self, group: np.ndarray, item: np.ndarray) -> ParameterMap:
        on_items, before = self.model.design.on_items, self.model.parameters
        cell, step, n = on_items.cells.of_predictor, on_items.step, (self.departure >= 0).sum()
        # The nominal model compares each score with 0, so an equal move of all steps adds up along them.
        size = np.where(self.model.design.models.names[cell] == "nominal", step, 1)[:, None] * [-1.0, 1.0]
        column = self.departure[group[cell] - 1, item[cell]] - self.n_common
        used = (column >= 0) & ((group[cell] > 0) & (step > 0))[:, None]
        places = before.positions.coefficients[:, 0]
        departures = sparse.csr_array((size[used], (places[used], column[used])), (before.positions.size, n))
        strata = np.arange(len(self.cell))
        return _GroupwiseMap(
            (*before.names, *(f"departure {k}" for k in range(n))),
            (*before.sides, *[sides.PERSON_BY_ITEM] * n),
            before.positions,
            sparse.hstack([before.matrix, departures], format="csr"),
            before.offset,
            before.unit_rows,
            group_of_value=np.concatenate([np.repeat(group[cell], 2), strata, strata]),
        )

    def _scale(self, stratum: int, slopes_are_free: bool) -> np.ndarray:
        at = self.model.parameters.positions
        places = [at.means[stratum, 0], at.factors[stratum, 0, 0]][: 1 + slopes_are_free]
        return self.model.parameters.matrix[places].indices

    @property
    def unlinked(self) -> np.ndarray:
        """(n_parameters,) all but the groups' scales."""
        return ~np.isin(np.arange(len(self.start)), np.concatenate(self.scale))

    def free_under(self, anchors: np.ndarray) -> np.ndarray:
        """(n_parameters,) all but the anchors' departures."""
        return ~np.isin(np.arange(len(self.start)), self.departure[anchors])

    def fit_apart(self) -> tuple[np.ndarray, bool]:
        """Every pair on its own, with the scales as in the common fit. A Newton step will take the priors off again."""
        x, optimum = self._maximise(self.unlinked, self.start, self.steadying, roughly=True)
        return x, optimum.converged

    def fit_anchored(self, anchors: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, Optimum]:
        """The optimum's point has the parameters that are `free_under` the anchors only."""
        free = self.free_under(anchors)
        return self._maximise(free, start * free, self.shrinkage, roughly=False)

    def _maximise(
        self, free: np.ndarray, start: np.ndarray, priors: np.ndarray, roughly: bool
    ) -> tuple[np.ndarray, Optimum]:
        every, kept, x = self.model.parameters, np.flatnonzero(free), start * ~free
        parameters = replace(
            every,
            names=tuple(every.names[k] for k in kept),
            sides=tuple(every.sides[k] for k in kept),
            matrix=every.matrix[:, kept],
            offset=every.offset + every.matrix @ x,
        )
        objective = Objective(replace(self.model, parameters=parameters), self.engine)
        optimum = Optimiser(objective, priors[kept]).maximise(start[kept], roughly)
        x[kept] = optimum.point.x
        return x, optimum

    def inform(self, x: np.ndarray) -> Point:
        """The gradient, the information and the sandwich's meat of every departure at once, from one pass."""
        parameters, shared, same = self.model.parameters, self._shared(), sparse.eye_array(len(x), format="csr")
        # With parameters of its own a focal cell touches half the columns, which quarters its part of the matrices.
        apart = replace(self.model, parameters=replace(parameters, matrix=parameters.matrix @ (same - shared)))
        back, prior = same + shared, sparse.diags_array(self.shrinkage)
        point = Objective(apart, self.engine).evaluate(back @ x, Need.INFORMATION, "information")
        information = back.T @ point.information @ back + prior
        meat = None if point.meat is None else back.T @ point.meat @ back + prior
        gradient = point.gradient @ back - self.shrinkage * x
        return replace(point, x=x, gradient=gradient, information=information, meat=meat)

    def _shared(self) -> sparse.csr_array:
        """(n_parameters, n_parameters) for each departure that moves one value, the common parameters' part in it."""
        matrix, is_common = self.model.parameters.matrix, np.arange(len(self.start)) < self.n_common
        is_single = ~is_common & (abs(matrix).sum(0) == 1)
        return sparse.csr_array((matrix * is_single).T @ (matrix * is_common))
