"""A mixture's likelihood has many peaks, and its classes have no order of their own."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.estimation.objective import Objective
from eirm_core.estimation.optimiser import Optimiser, Optimum
from eirm_core.model import register as sides
from eirm_core.model.grouping import Units
from eirm_core.model.model import Model
from eirm_core.model.scale import least_squares
from eirm_core.model.shard import entries_of
from eirm_core.model.specification import CLASS

SAME_PEAK = 0.02  # of deviance


def maximise_mixture(objective: Objective) -> Optimum:
    """The best of several seeded starts, with the largest class first wherever the model lets classes trade places."""
    model, spec = objective.model, objective.model.design.spec
    # Slopes keep their start, since a negative one would mirror its class.
    varies = np.isin(model.parameters.sides, (sides.VARIANCE, sides.SLOPE), invert=True)
    varies &= [CLASS in name for name in model.parameters.names]
    random, peaks = np.random.default_rng(spec.seed), []
    for number in range(spec.starts):
        spread = (0.5, 1.0, 2.0)[number % 3] * bool(number or not spec.start)
        start = model.start + varies * random.normal(0, spread, len(varies))
        peaks.append(Optimiser(objective).maximise(start, roughly=SAME_PEAK / 20).point)
    best = Optimiser(objective).maximise(max(peaks, key=lambda point: point.value).x)
    order = np.argsort(-model.parameters.values(best.point.x).class_logits, kind="stable")
    if (np.diff(order) < 0).any():
        other = Optimiser(objective).maximise(_reordered(model, best.point.x, order))
        in_order = (np.diff(model.parameters.values(other.point.x).class_logits) <= 0).all()
        best = other if in_order and 2 * (best.point.value - other.point.value) < SAME_PEAK else best
    return replace(best, n_reached=int(sum(2 * (best.point.value - peak.value) < 5 * SAME_PEAK for peak in peaks)))


def _reordered(model: Model, x: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The parameters that come nearest to giving class k the values of class order[k]."""
    values, design = model.parameters.values(x), model.design
    moved = replace(values, class_logits=values.class_logits[order] - values.class_logits[order[0]])
    if (cells := design.on_items.survey.cells) and CLASS in cells.values:
        predictors = entries_of(model.cells.first_predictor, cells.index(_relabelled(cells, order)))[1]
        moved = replace(moved, coefficients=values.coefficients[predictors])
    if len(values.means) == len(order) and (design.spec.group or CLASS) == CLASS:
        moved = replace(moved, means=values.means[order], factors=values.factors[order])
    for _ in range(3):  # the new first class may have to take over the origin and the unit of the scale
        moves = model.parameters.gauge(moved, shear=False)
        matrix = sparse.hstack([model.parameters.jacobian(x), -moves], format="csr")
        step = least_squares(matrix, moved.flat() - model.parameters.values(x).flat(), ridge=1e-6)
        x, moved = x + step[: len(x)], moved.filled(moved.flat() + moves @ step[len(x) :])
    return x


def _relabelled(cells: Units, order: np.ndarray) -> pl.DataFrame:
    labels = cells.values[CLASS]
    return cells.values.with_columns(
        pl.Series(CLASS, order[labels.to_physical()] + 1).cast(pl.String).cast(labels.dtype)
    )
