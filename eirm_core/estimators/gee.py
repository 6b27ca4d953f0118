"""Marginal models, by the generalised estimating equations of statsmodels."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse
from statsmodels.genmod import cov_struct, families
from statsmodels.genmod.generalized_estimating_equations import GEE

from eirm_core.errors import DesignError
from eirm_core.estimators.assemble import assemble
from eirm_core.estimators.problem import Problem
from eirm_core.results.fit import Fit


class Unstructured(cov_struct.Unstructured):
    """The moments of Liang and Zeger (1986), with one dispersion. The library's own has one for each item."""

    def update(self, params: np.ndarray) -> None:
        model, n_weights = self.model, len(params)
        mean = model.family.link.inverse(model.exog @ params + model.offset)
        pearson, places = (model.endog - mean) / np.sqrt(mean * (1 - mean)), (model.groups, model.time[:, 0])
        residuals, given = (sparse.csr_array((own, places)) for own in (pearson, np.ones(len(mean))))
        n_pairs, dispersion = (given.T @ given).toarray(), pearson @ pearson / (len(mean) - n_weights)
        divisor = np.where(n_pairs > n_weights, (n_pairs - n_weights) * dispersion, np.inf)
        self.dep_params = (residuals.T @ residuals).toarray() / divisor
        np.fill_diagonal(self.dep_params, 1)


STRUCTURES = {
    "exchangeable": cov_struct.Exchangeable,
    "unstructured": Unstructured,
    "independence": cov_struct.Independence,
}
LINKS = {"logit": families.links.Logit, "probit": families.links.Probit}
MAX_ITEMS = 100  # of an unstructured correlation
MARGINAL = "The weights describe the proportions in the population. They lie nearer 0 than those of a mixed model."


def estimate(problem: Problem) -> Fit:
    spec, model = problem.spec, problem.model
    problem.require_binary()
    if spec.formula and model.design.placement.formula.random:
        raise DesignError(
            "The method 'gee' has no random effects. Remove them from the formula, and set `correlation`."
        )
    if spec.correlation == "unstructured":
        _require_one_response_each(problem)
    rows, cluster = problem.rows(), problem.cluster[problem.person]
    if (n_clusters := len(np.unique(cluster))) < 2:
        raise DesignError(
            "The method 'gee' takes its standard errors from the differences between persons or clusters."
        )
    design, structure = problem.dense(rows), STRUCTURES[spec.correlation]()
    size = np.sqrt((design**2).mean(0))  # its test of convergence depends on the columns' units
    family = families.Binomial(LINKS[spec.link]())
    equations = GEE(problem.score, design / size, cluster, problem.item[:, None], family, structure, offset=rows.offset)
    result = None
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # it ends so when its steps overflow
        result = equations.fit(spec.max_passes)
    if result is None or not np.isfinite(result.bse).all() or np.abs(design @ (result.params / size)).max() > 20:
        raise DesignError(
            "The estimating equations have no finite solution. Remove any predictor that separates the scores, "
            "or choose a simpler `correlation`."
        )
    x = np.zeros(len(model.start))
    x[rows.fixed] = result.params / size
    covariance, passes = result.cov_params() / np.outer(size, size), len(result.fit_history["params"])
    fit = assemble(problem, x, covariance, rows.fixed, converged=result.converged, passes=passes, notes=[MARGINAL])
    correlations = pl.DataFrame(_correlations(problem, structure.dep_params), fit.variances.schema, orient="row")
    return replace(fit, n_clusters=n_clusters, variances=correlations)


def _require_one_response_each(problem: Problem) -> None:
    n_items = len(problem.item_names)
    if n_items > MAX_ITEMS:
        raise DesignError(f"An unstructured correlation is limited to {MAX_ITEMS} items. Choose 'exchangeable'.")
    if np.bincount(problem.cluster[problem.person] * n_items + problem.item).max() > 1:
        raise DesignError(
            "An unstructured correlation needs at most one response to each item in a person or cluster. "
            "In longitudinal data, name the occasions in a column `item`; or else choose 'exchangeable'."
        )


def _correlations(problem: Problem, found: np.ndarray) -> list[tuple[str, float, None]]:
    if problem.spec.correlation != "unstructured":
        return [("working correlation", float(found), None)] if problem.spec.correlation == "exchangeable" else []
    names = problem.item_names
    pairs = zip(*np.triu_indices(len(names), 1), strict=True)
    return [(f"working correlation({names[row]}, {names[column]})", found[row, column], None) for row, column in pairs]
