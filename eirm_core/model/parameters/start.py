"""Starting values, from the proportions in each cell."""

import numpy as np
from scipy import sparse

from eirm_core.errors import DesignError, did_you_mean
from eirm_core.linear_algebra import least_squares
from eirm_core.model.design.design import Design
from eirm_core.model.items.cells import Cells
from eirm_core.model.items.families import Baseline
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.anchors import Anchors
from eirm_core.model.parameters.map import ParameterMap, Values
from eirm_core.model.shards.counts import FirstPass

GUESS = np.log(0.2 / 0.8)
LONG_TEST = 20  # responses, from which a total score is a fair guide to the slopes


def _discriminations(cells: Cells, first_pass: FirstPass) -> np.ndarray:
    """(n_cells,) slopes by discriminant analysis on the total score. They stay 1 where few responses bear on them."""
    score, counts = np.arange(cells.n_outcomes) - cells.first_outcome[cells.of_outcome], first_pass.counts
    n = cells.totals(counts)
    y, yy, t, tt, yt = (
        cells.totals(part) / n
        for part in (counts * score, counts * score**2, *first_pass.standing.T, score * first_pass.standing[:, 0])
    )
    variance = np.maximum(yy - y**2, 1e-3)
    r = np.clip((yt - y * t) / np.sqrt(variance * np.maximum(tt - t**2, 1e-3)), -0.9, 0.9)
    slopes = np.clip(r / (1 - r**2) / np.sqrt(variance), 0.3, 3)
    return np.where((n * variance > 50) & (np.median(r) > 0.2), slopes, 1.0)


def starting_values(
    design: Design, parameters: ParameterMap, first_pass: FirstPass, x: np.ndarray, anchors: Anchors | None
) -> np.ndarray:
    """Fill in the cells' parameters of `x`: those that come nearest to the observed odds and to slopes of 1."""
    side = np.array(parameters.sides)
    wanted, weights = _coefficients(design, first_pass, parameters.values(x))
    if anchors:
        x, wanted = _on_scale_of(anchors, design, parameters, x, wanted)
    values = parameters.values(x)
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


def _on_scale_of(
    anchors: Anchors, design: Design, parameters: ParameterMap, x: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The population's start and the cells' coefficients, moved from a standard theta to the anchors' theta.

    Left at a mean of 0, an easy item with a positive anchored difficulty would start with a negative slope.
    """
    at, x, wanted = parameters.positions, x.copy(), wanted.copy()
    given_slope, given_difficulty = anchors.by_predictor(design)
    lines = []
    for d in range(at.n_dimensions):
        own = np.flatnonzero(wanted[:, 0, 1 + d])
        slope = wanted[own, 0, 1 + d]
        lines.append(_line(slope, -wanted[own, 0, 0] / slope, given_slope[own], given_difficulty[own]))
    stretch, shift = np.transpose(lines)

    before = parameters.values(x)
    for d in range(at.n_dimensions):
        x[np.unique(parameters.matrix[at.factors[:, d].ravel()].indices)] *= stretch[d]
    means = np.setdiff1d(parameters.matrix[at.means.ravel()].indices, parameters.matrix[at.regression.ravel()].indices)
    x[means] = least_squares(parameters.matrix[at.means.ravel()][:, means], np.tile(shift, len(at.means)))

    # A convention may hold the mean or the variance where it was, so the cells follow the move that was made.
    after = parameters.values(x)
    sd_before, sd_after = (np.sqrt(np.diag(values.covariances.mean(0))) + 1e-9 for values in (before, after))
    wanted[..., 1:] *= sd_before / sd_after
    wanted[..., 0] -= wanted[..., 1:] @ after.means.mean(0)
    return x, wanted


def _line(a: np.ndarray, b: np.ndarray, given_a: np.ndarray, given_b: np.ndarray) -> tuple[float, float]:
    """The stretch and the shift that take rough slopes and difficulties to the given ones, which may be NaN."""
    has_a, has_b = np.abs(given_a) > 0, np.isfinite(given_b)
    stretch = 1.0
    if has_a.any():
        stretch = float(np.median(np.abs(a[has_a] / given_a[has_a])))
    elif has_b.any() and np.ptp(b[has_b]) > 0 and np.ptp(given_b[has_b]) > 0:
        stretch = given_b[has_b].std() / b[has_b].std()
    return stretch, float(np.median(given_b[has_b] - stretch * b[has_b])) if has_b.any() else 0.0


def _coefficients(design: Design, first_pass: FirstPass, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """What each cell's own responses suggest, and how much that counts."""
    wanted, weights = np.zeros((2, *values.coefficients.shape))
    wanted[..., 1:] = _loadings(design, first_pass)
    variance = np.einsum("pd,de,pe->p", wanted[:, 0, 1:], values.covariances.mean(0), wanted[:, 0, 1:])
    for kind in design.on_items.cells.kinds:
        family, counts = kind.family, first_pass.weighted_counts[kind.outcomes].T * first_pass.weight_scale + 0.5
        steps = kind.predictors[: family.n_steps].T
        passed, failed = family.odds(counts)
        wanted[kind.predictors, 0, 0] = GUESS
        wanted[steps, 0, 0] = family.link.quantile(passed / (passed + failed), variance[steps])
        weights[kind.predictors] = np.sqrt(counts.sum(1))[:, None, None]
        if isinstance(family, Baseline):
            scores = np.arange(1, family.n_categories)
            wanted[steps, :, 1:] *= (np.bitwise_count(scores) if design.spec.bundles else scores)[:, None, None]
    weights[..., 1:] /= 100  # where a loading is tied to an intercept, the intercept decides
    return wanted, weights


def _loadings(design: Design, first_pass: FirstPass) -> np.ndarray:
    cells, n_dimensions = design.on_items.cells, len(design.loadings.names)
    loadings = design.loadings.matrix.reshape(cells.n_predictors, -1, n_dimensions).astype(float)
    if design.spec.factors:  # equal loadings would be a saddle point
        loadings[..., 1:] *= np.random.default_rng(0).normal(0, 0.3, loadings[..., 1:].shape)
    own_slopes = design.models.free_slope.all() and not design.placement.slopes
    if own_slopes and n_dimensions == 1 and first_pass.longest[0] >= LONG_TEST:
        loadings *= _discriminations(cells, first_pass)[cells.of_predictor, None, None]
    return loadings
