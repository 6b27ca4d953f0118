"""A mixture's likelihood has many peaks, and its classes have no order of their own."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.arrays import entries_of
from eirm_core.estimation.marginal.optimiser import Optimiser, Optimum
from eirm_core.likelihood.objective import Objective
from eirm_core.linear_algebra import least_squares
from eirm_core.model.design.grouping import Units
from eirm_core.model.model import Model
from eirm_core.model.parameters import sides
from eirm_core.model.request.specification import CLASS

ROUGHLY = 0.06  # of deviance still to gain: near enough to compare starts


def maximise_mixture(objective: Objective) -> Optimum:
    """The best of several seeded starts, with the largest class first wherever the model lets classes trade places."""
    model, spec = objective.model, objective.model.design.spec
    # Slopes keep their start, since a negative one would mirror its class.
    varies = np.isin(model.parameters.sides, (sides.VARIANCE, sides.SLOPE), invert=True)
    varies &= [CLASS in name for name in model.parameters.names]
    random, peaks = np.random.default_rng(spec.seed), []
    for number in range(spec.starts):
        sd = (0.5, 1.0, 2.0)[number % 3] * bool(number or not spec.start)
        start = model.start + varies * random.normal(0, sd, len(varies))
        peaks.append(Optimiser(objective).maximise(start, roughly=ROUGHLY))
    best = _in_order(objective, max(peaks, key=lambda peak: peak.point.value), ROUGHLY)
    optimiser = Optimiser(objective)
    best = _in_order(objective, optimiser.maximise(optimiser.inform(best.point)), 0.0)  # near-equals may change places
    return replace(best, n_reached=sum(_is_as_good(peak, best, ROUGHLY) for peak in peaks))


def _in_order(objective: Objective, best: Optimum, roughly: float) -> Optimum:
    if (np.diff(order := _by_size(objective.model, best)) > 0).all():
        return best
    found = Optimiser(objective).maximise(_reordered(objective.model, best.point.x, order), roughly)
    return (
        found if (np.diff(_by_size(objective.model, found)) > 0).all() and _is_as_good(found, best, roughly) else best
    )


def _by_size(model: Model, optimum: Optimum) -> np.ndarray:
    return np.argsort(-model.parameters.values(optimum.point.x).class_logits, kind="stable")


def _is_as_good(first: Optimum, second: Optimum, gap: float) -> bool:
    return bool(2 * (second.point.value - first.point.value) < 0.01 + 5 * gap)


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
