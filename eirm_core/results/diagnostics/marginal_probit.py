"""A probit model with testlets, read as correlations between the items' latent responses."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import ndtr

from eirm_core.errors import DesignError
from eirm_core.model.items.families import Sequential
from eirm_core.results.diagnostics.posteriors import solution_of
from eirm_core.results.record.record import FitRecord


@dataclass(frozen=True)
class MarginalProbit:
    """
    items        : the `threshold` that a unit normal latent response must pass, the `proportion` that does, and
                   the curve Phi(a (theta - b)) along the first dimension with the others averaged out
    correlations : item, other and the `correlation` of their latent responses
    """

    items: pl.DataFrame
    correlations: pl.DataFrame


def marginal_probit(fit: FitRecord) -> MarginalProbit:
    """A probit model with its persons' effects averaged out, which makes it a multivariate probit model."""
    solution = solution_of(fit)
    model, design, values = solution.model, solution.model.design, solution.values
    is_binary = all(type(family) is Sequential and family.n_categories == 2 for family in design.models.families)
    if fit.specification.link != "probit" or not is_binary:
        raise DesignError("The marginal reading is exact only for binary items, without guessing and with link probit.")
    if values.regression.size or len(values.means) > 1 or design.on_items.survey.cells or design.on_items.n_covariates:
        raise DesignError("The marginal reading needs one population: no groups, schools or predictors of persons.")
    intercept, loadings = values.coefficients[:, 0, 0], values.coefficients[:, 0, 1:]
    covariance, means = values.covariances[0], values.means[0]
    shared = loadings @ covariance @ loadings.T
    sd, mean = np.sqrt(1 + np.diag(shared)), intercept + loadings @ means
    slope = loadings @ covariance[0] / (covariance[0, 0] or np.nan)
    names = model.design.reader.items["item"].cast(pl.String)
    items = {"item": names, "threshold": -mean / sd, "proportion": ndtr(mean / sd)}
    items |= {
        "a": slope / np.sqrt(sd**2 - slope**2 * covariance[0, 0]),
        "b": means[0] - mean / np.where(slope == 0, np.nan, slope),
    }
    first, second = np.triu_indices(len(names), 1)
    pairs = {"item": names.gather(first), "other": names.gather(second)}
    pairs |= {"correlation": (shared / np.outer(sd, sd))[first, second]}
    return MarginalProbit(pl.DataFrame(items, nan_to_null=True), pl.DataFrame(pairs))
