"""Slopes and variances so large that the responses are steps. The likelihood then rises for ever, ever more slowly."""

import numpy as np

from eirm_core.formula.terms import INTERCEPT
from eirm_core.model.items.links import LINKS
from eirm_core.model.model import Model
from eirm_core.model.parameters.covariance import Covariance
from eirm_core.model.parameters.map import Values

STEEPEST = 20.0  # logits to a standard deviation of an effect
FARTHEST_UNIT = 20.0  # times the standard deviation at the start, or as small a share of it
CROWDED = 0.25  # standard deviations of ability


def runs_away(model: Model, x: np.ndarray) -> bool:
    return bool(runaway_slopes(model, x) or runaway_variances(model, x) or runaway_units(model, x))


def runaway_units(model: Model, x: np.ndarray) -> list[str]:
    """Dimensions whose variance runs off while their slopes undo it, to be rid of a term that does not suit them."""
    if not model.unit_from_terms:
        return []
    now, before = (np.diag(model.parameters.values(at).covariances.mean(0)) for at in (x, model.start))
    is_far = np.abs(np.log((now + 1e-300) / (before + 1e-300))) > 2 * np.log(FARTHEST_UNIT)
    return [model.design.loadings.names[d] for d in model.unit_from_terms if is_far[d]]


def crowded_anchors(model: Model, x: np.ndarray) -> list[str]:
    """Dimensions whose unit rests on anchored difficulties alone, and in which those lie close together.

    If the responses put such anchors in another order, the unit grows without end to make their distances vanish.
    """
    if not model.anchors:
        return []
    (slopes, difficulties), values = model.anchors.by_predictor(model.design), model.parameters.values(x)
    sds, crowded = np.sqrt(np.diag(values.covariances.mean(0))), []
    for name, loadings, sd in zip(model.design.loadings.names, values.coefficients[:, 0, 1:].T, sds, strict=True):
        given = difficulties[(loadings != 0) & np.isfinite(difficulties)]
        if len(given) and np.isnan(slopes[loadings != 0]).all() and 0 < np.ptp(given) < CROWDED * sd:
            crowded.append("theta" if name == INTERCEPT else name)
    return crowded


def runaway_slopes(model: Model, x: np.ndarray) -> list[str]:
    values, parameters = model.parameters.values(x), model.parameters
    sd = np.sqrt(np.diagonal(values.covariances, axis1=1, axis2=2)).min(0)
    steep = np.abs(values.coefficients[:, 0, 1:]) * sd > STEEPEST / LINKS[model.design.spec.link].logits_in_tail
    if not steep.any():
        return []
    places = parameters.positions.coefficients[:, 0, 1:][steep]
    return [parameters.names[k] for k in np.unique(parameters.matrix[places].indices)]


def runaway_variances(model: Model, x: np.ndarray) -> list[str]:
    """Judged on the logits, so that neither the scale of anchors nor the origin of a predictor matters."""
    values, limit = model.parameters.values(x), (STEEPEST / LINKS[model.design.spec.link].logits_in_tail) ** 2
    products = _loading_products(model, values)
    on_logits = np.einsum("dab,gab->gd", products, values.covariances)
    own = np.einsum("ddd,gdd->gd", products, values.covariances)
    labels, names = model.design.persons.strata.labels, []
    for stratum, dimension in np.argwhere(np.minimum(on_logits, own) > limit):
        for dimensions, block in model.of_persons:
            if block.stratum == labels[stratum]:
                names += [block.name(k, k) for k in np.flatnonzero((dimensions == dimension) & ~block.unit).tolist()]
    on_theta = np.einsum("ddd->d", products).min()
    of_units: list[tuple[Covariance, float]] = [(block, on_theta) for block in model.of_levels]
    of_units += [(block, on_theta if e.random in model.design.placement.groupings else 1) for e, block in model.shared]
    names += [b.name(0, 0) for b, scale in of_units if b.terms == (INTERCEPT,) and scale * b.matrix(x)[0, 0] > limit]
    return list(dict.fromkeys(names))


def _loading_products(model: Model, values: Values) -> np.ndarray:
    """(d, d, d): the mean of l l' over the predictors that load on each dimension, l being at the mean covariates."""
    covariates = model.first_pass.covariate_means[model.cells.of_predictor]
    loadings = np.einsum("px,pxd->pd", covariates, values.coefficients[..., 1:])
    share = (loadings != 0) / np.maximum(np.count_nonzero(loadings, 0), 1)
    return (share.T[:, None] * loadings.T) @ loadings
