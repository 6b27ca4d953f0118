"""Reasons to distrust the estimates, each with its cause and a remedy."""

import numpy as np
from scipy import sparse

from eirm_core.errors import listed
from eirm_core.estimation.marginal.runaway import runaway_slopes, runaway_units, runaway_variances
from eirm_core.model.items.links import LINKS
from eirm_core.model.model import Model
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.map import assembled

EXTREME = 4.0  # logits
WILD, BOUNDLESS = 10.0, 50.0  # standard errors, in logits, that only an estimate on its way to infinity has
LIGHT = 1e-4  # of the total weight

NO_ESTIMATE = "No finite estimate for"
_CAUSES = {
    sides.SLOPE: (
        ": the item's curve becomes a step, as happens when items copy each other, few persons took them, "
        "or all but the ablest guess. "
        "Drop or merge those items, or steady the slopes with `slope_prior`, for instance (1, 2)."
    ),
    sides.VARIANCE: (
        ": the responses are as good as free of chance, as when they form a perfect scale, items copy each other, "
        "or each person or unit answers all alike. Check the scoring, and merge or remove what is too small."
    ),
    sides.GUESSING: (
        ": c runs to its bound, as happens when few persons guess. "
        "Use the 2pl for those items, or a `guessing_prior` with both shapes above 1, such as (5, 17)."
    ),
}
_UNSUITED = (
    ": an offset, or a weight or school effect that the dimensions share, does not act on it as the formula says. "
    "Give each dimension its own, as in trait(sex:domain) and (0 + domain | school), or estimate the offset's weight."
)
_AT_CHANCE = (
    ": right answers are no commoner than guessing explains, at any ability. Check the key, or use the 2pl there."
)
_SEPARATION = ": the responses are all alike there. Remove it or merge levels."


def at_infinity(model: Model, x: np.ndarray) -> list[str]:
    """What shows without the information."""
    strata, group = model.design.persons.strata, model.design.spec.group
    extreme = (model.first_pass.points == 0).any(1) & bool(group) & (not model.design.spec.classes)
    return (
        _no_estimate([f"{group}[{strata.labels[k]}]" for k in np.flatnonzero(extreme)])
        or _no_estimate([f"the unit of {name}" for name in runaway_units(model, x)], _UNSUITED)
        or _no_estimate(runaway_slopes(model, x), _CAUSES[sides.SLOPE])
        or _no_estimate(runaway_variances(model, x), _CAUSES[sides.VARIANCE])
    )


def flat(model: Model, x: np.ndarray, parameters: np.ndarray) -> list[str]:
    """For an information that is singular in these parameters."""
    strata, weights = model.design.persons.strata, model.first_pass.weights
    if (share := weights[strata.reference] / weights.sum()) < LIGHT:
        return [
            f"The reference group '{strata.labels[strata.reference]}' has {share:.0e} of the weight, too little to "
            "set the scale. Choose another `reference`, or give each group the same total weight."
        ]
    sizes = abs(_logits(model, x, model.first_pass.reach) @ model.parameters.jacobian(x)).max(0).toarray() * np.abs(x)
    if len(far := parameters[sizes[parameters] > 3 * EXTREME]):
        variances = [k for k in parameters if model.parameters.sides[k] == sides.VARIANCE and abs(x[k]) > EXTREME]
        return _by_cause(model, np.array([*far, *variances]))
    names = ", ".join(model.parameters.names[k] for k in parameters)
    return [f"The model is not identified: the likelihood is flat in {names}. Fix or remove one of them."]


def unbounded(model: Model, x: np.ndarray, bread: np.ndarray, covariance: np.ndarray) -> list[str]:
    """Estimates that crept on until the deviance no longer felt them.

    Tiny weights blow up the bread too, but leave the estimate and its sandwich error ordinary. So do nearly collinear
    predictors, but their effects cancel.
    """
    se, jacobian = np.sqrt(np.diag(bread)), model.parameters.jacobian(x)
    suspects = np.flatnonzero(abs(_logits(model, x, model.first_pass.reach) @ jacobian) @ se > WILD)
    if not len(suspects):
        return []
    rows = _logits(model, x, model.first_pass.own_reach())[suspects] @ jacobian
    by_bread, by_sandwich = ((rows * (rows @ matrix)).sum(1) for matrix in (bread, covariance))
    is_wild = ((by_bread > WILD**2) & (np.abs(rows @ x) > EXTREME)) | (np.minimum(by_bread, by_sandwich) > BOUNDLESS**2)
    if not is_wild.any():
        return []
    wild = sparse.diags_array(by_bread[is_wild] ** -0.5) @ rows[np.flatnonzero(is_wild)]
    own = abs(wild).max(0).toarray() * se > 0.2
    # An intercept runs away with the slope or the variance that is the true cause.
    in_step = (np.abs(wild @ bread).max(0) > 0.9 * se) & np.isin(model.parameters.sides, (sides.SLOPE, sides.VARIANCE))
    return _by_cause(model, np.flatnonzero(own | in_step))


def _by_cause(model: Model, found: np.ndarray) -> list[str]:
    parameters = model.parameters
    for side in (sides.SLOPE, sides.VARIANCE, sides.GUESSING):
        if names := [parameters.names[k] for k in found if parameters.sides[k] == side]:
            return _no_estimate(names, _CAUSES[side])
    if len(found) and np.isin(found, _of_guessed_items(model)).all():
        return _no_estimate([parameters.names[k] for k in found], _AT_CHANCE)
    # Where a predictor separates everyone, the items drift along with it, so it is named first.
    return _no_estimate([parameters.names[k] for k in sorted(found, key=lambda k: parameters.sides[k] == sides.ITEM)])


def _of_guessed_items(model: Model) -> np.ndarray:
    """The parameters that set the intercepts of 3PL items and of no others."""
    has_guessing = model.design.has_guessing
    matrix, intercepts = model.parameters.matrix, model.parameters.positions.coefficients[:, 0, 0]
    return np.setdiff1d(matrix[intercepts[has_guessing]].indices, matrix[intercepts[~has_guessing]].indices)


def _logits(model: Model, x: np.ndarray, reach: np.ndarray) -> sparse.csr_array:
    """(n, n_values): what the values add to logits, whatever the unit or the origin of a predictor.

    For cells, that is the logit at the mean covariates and the effect of one standard deviation of each.
    """
    at, first_pass, cell = model.parameters.positions, model.first_pass, model.cells.of_predictor
    places, means = at.coefficients[..., 0], first_pass.covariate_means
    squares = np.diagonal(first_pass.cell_gram, axis1=1, axis2=2) / first_pass.cell_gram[:, 0, :1]
    trait = np.vstack([at.regression[: len(model.design.persons.centre)], at.means])
    # Anchors may put theta on a scale such as 500 and 100, where a point is a small part of a logit.
    per_point = (
        np.minimum(np.abs(model.parameters.values(x).coefficients[..., 1:]).max((0, 1)), 1) if model.anchors else 1
    )
    entries = [
        (places[:, :1], places, means[cell]),
        (places, places, np.sqrt(np.maximum(squares - means**2, 0))[cell]),
        (trait, trait, reach[:, None] * per_point),  # so that a rare level counts as much as a common one
    ]
    return assembled(entries, at.size) * LINKS[model.design.spec.link].logits_in_tail


def _no_estimate(names: list[str], cause: str = _SEPARATION) -> list[str]:
    return [f"{NO_ESTIMATE} {listed(names)}{cause}"] if names else []
