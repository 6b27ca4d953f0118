"""Starting values, from the proportions in each cell."""

import numpy as np
from scipy import sparse

from eirm_core.errors import DesignError, did_you_mean
from eirm_core.model import register as sides
from eirm_core.model.cells import Cells
from eirm_core.model.census import Census
from eirm_core.model.design import Design
from eirm_core.model.families import Baseline
from eirm_core.model.linear_algebra import least_squares
from eirm_core.model.parameters import ParameterMap, Values

GUESS = np.log(0.2 / 0.8)
LONG_TEST = 20  # responses, from which a total score is a fair guide to the slopes


def _discriminations(cells: Cells, census: Census) -> np.ndarray:
    """(n_cells,) slopes by discriminant analysis on the total score. They stay 1 where few responses bear on them."""
    score, counts = np.arange(cells.n_outcomes) - cells.first_outcome[cells.of_outcome], census.counts
    n = cells.totals(counts)
    y, yy, t, tt, yt = (
        cells.totals(part) / n
        for part in (counts * score, counts * score**2, *census.standing.T, score * census.standing[:, 0])
    )
    variance = np.maximum(yy - y**2, 1e-3)
    r = np.clip((yt - y * t) / np.sqrt(variance * np.maximum(tt - t**2, 1e-3)), -0.9, 0.9)
    slopes = np.clip(r / (1 - r**2) / np.sqrt(variance), 0.3, 3)
    return np.where((n * variance > 50) & (np.median(r) > 0.2), slopes, 1.0)


def starting_values(design: Design, parameters: ParameterMap, census: Census, x: np.ndarray) -> np.ndarray:
    """Fill in the cells' parameters of `x`: those that come nearest to the observed odds and to slopes of 1."""
    values, side = parameters.values(x), np.array(parameters.sides)
    wanted, weights = _coefficients(design, census, values)
    own = np.flatnonzero(~np.isin(side, (sides.VARIANCE, sides.PERSON, sides.MIXING)) & (x == 0))
    matrix = sparse.diags_array(weights.ravel()) @ parameters.jacobian(x)[: wanted.size][:, own]
    shrinking = sparse.diags_array(4.0 * (side[own] == sides.EFFECT))
    targets = np.append((weights * (wanted - values.coefficients)).ravel(), np.zeros(len(own)))
    x = x.copy()
    x[own] = least_squares(sparse.vstack([matrix, shrinking], format="csr"), targets)
    for name, value in design.spec.start.items():
        if name not in parameters.names:
            hint = did_you_mean(name, parameters.names)
            raise DesignError(f"`start` names '{name}', which is not a parameter. {hint}")
        k = parameters.names.index(name)
        # Zero is always a stationary point of a factor, which the fit would never leave.
        x[k] = max(abs(value) ** 0.5, x[k] / 20) if name.startswith("var(") else value
    return x


def _coefficients(design: Design, census: Census, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """What each cell's own responses suggest, and how much that counts."""
    wanted, weights = np.zeros((2, *values.coefficients.shape))
    wanted[..., 1:] = _loadings(design, census)
    spread = np.einsum("pd,de,pe->p", wanted[:, 0, 1:], values.covariances.mean(0), wanted[:, 0, 1:])
    for kind in design.on_items.cells.kinds:
        family, counts = kind.family, census.weighted_counts[kind.outcomes].T * census.weight_scale + 0.5
        steps = kind.predictors[: family.n_steps].T
        passed, failed = family.odds(counts)
        wanted[kind.predictors, 0, 0] = GUESS
        wanted[steps, 0, 0] = family.link.quantile(passed / (passed + failed), spread[steps])
        weights[kind.predictors] = np.sqrt(counts.sum(1))[:, None, None]
        if isinstance(family, Baseline):
            scores = np.arange(1, family.n_categories)
            wanted[steps, :, 1:] *= (np.bitwise_count(scores) if design.spec.bundles else scores)[:, None, None]
    weights[..., 1:] /= 100  # where a loading is tied to an intercept, the intercept decides
    return wanted, weights


def _loadings(design: Design, census: Census) -> np.ndarray:
    cells, n_dimensions = design.on_items.cells, len(design.loadings.names)
    loadings = design.loadings.matrix.reshape(cells.n_predictors, -1, n_dimensions).astype(float)
    if design.spec.factors:  # equal loadings would be a saddle point
        loadings[..., 1:] *= np.random.default_rng(0).normal(0, 0.3, loadings[..., 1:].shape)
    own_slopes = design.models.free_slope.all() and not design.placement.slopes
    if own_slopes and n_dimensions == 1 and census.longest[0] >= LONG_TEST:
        loadings *= _discriminations(cells, census)[cells.of_predictor, None, None]
    return loadings
