"""The distribution of theta that a fit implies, with all that its predictors and schools add."""

import numpy as np

from eirm_core.likelihood.solution import Solution


def theta_by_stratum(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """(n_strata, d) means and standard deviations."""
    model, values = solution.model, solution.values
    k = len(model.centring.centre)
    gram, weights = np.einsum("udvd->duv", model.first_pass.person_gram), values.regression[:k].T
    sizes = np.diagonal(gram, axis1=1, axis2=2)[:, k:] + 1e-300
    explained = np.einsum("dk,dkg->dg", weights, gram[:, :k, k:]) / sizes
    squares = np.einsum("dk,dkl,dl->d", weights, gram[:, :k, :k], weights)
    of_predictors = np.maximum((squares - (sizes * explained**2).sum(1)) / sizes.sum(1), 0)
    variances = np.diagonal(values.covariances, axis1=1, axis2=2) + of_predictors + _between_units(solution)
    return values.means + explained.T, np.sqrt(variances)


def theta_overall(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """(d,) the mean and the standard deviation of all persons together."""
    (means, sds), weights = theta_by_stratum(solution), solution.model.first_pass.weights
    mean = np.average(means, 0, weights)
    return mean, np.sqrt(np.average(sds**2 + (means - mean) ** 2, 0, weights))


def _between_units(solution: Solution) -> np.ndarray:
    """(d,) the variance that schools and other units add, where the predictors of any random slopes are 0."""
    model, total = solution.model, np.zeros(solution.values.n_dimensions)
    persons = model.design.persons
    nested = [random for level in persons.levels for random, _ in level.blocks]
    covariances = dict(zip(nested, model.of_levels, strict=True)) | {own.random: block for own, block in model.shared}
    for grouping in (*persons.levels, *(crossed for crossed, _ in persons.crossed)):
        for random, terms in grouping.blocks:
            directions = np.vstack([term.directions * (not term.parts) for term in terms])
            total += np.diag(directions.T @ covariances[random].matrix(solution.x) @ directions)
    return total
