"""Marginal models, by the generalised estimating equations of Liang and Zeger (1986)."""

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.arrays import summing
from eirm_core.errors import DesignError
from eirm_core.estimation.common.estimate import Estimate
from eirm_core.estimation.common.problem import EstimationProblem
from eirm_core.estimation.gee.correlations import STRUCTURES

MAX_ITEMS = 100  # of an unstructured correlation
MAX_WEIGHTS = 4_000
NEAR, TOLERANCE = 0.05, 1e-8  # logits
RUNAWAY = 20.0  # logits
MARGINAL = "The weights describe the proportions in the population. They lie nearer 0 than those of a mixed model."
UNSOLVED = (
    "The estimating equations have no finite solution. Remove any predictor that separates the scores, "
    "or choose a simpler `correlation`."
)


def estimate(problem: EstimationProblem) -> Estimate:
    _require_marginal(problem)
    spec, rows, cluster = problem.spec, problem.rows(), problem.cluster[problem.person]
    if not 0 < (n_weights := len(rows.fixed)) <= MAX_WEIGHTS:
        raise spec.estimator.refusal(f"{n_weights:,} fixed weights; it takes 1 to {MAX_WEIGHTS:,}")
    if (n_clusters := int(np.count_nonzero(np.bincount(cluster)))) < 2:
        raise DesignError(
            "The method 'gee' takes its standard errors from the differences between persons or clusters."
        )
    structure = STRUCTURES[spec.correlation](cluster, problem.item, len(problem.item_names))
    x, logits, passes, converged = np.zeros(len(problem.model.start)), rows.offset, 0, False
    started = False  # from the fit to independent responses, in which separation shows
    while not converged and passes < spec.max_passes:
        slope, pearson = _standardised(problem, logits)
        if started:
            structure.update(pearson, n_weights)
        design = sparse.diags_array(slope, format="csr") @ rows.design
        information, residual = structure.decorrelated(design, pearson)
        bread = _inverse(information)
        x[rows.fixed] += bread @ (residual @ design)
        before, logits, passes = logits, rows.design @ x[rows.fixed] + rows.offset, passes + 1
        if not np.abs(logits - rows.offset).max() < RUNAWAY:
            raise DesignError(UNSOLVED)
        change = np.abs(logits - before).max()
        converged, started = started and change < TOLERANCE, started or change < NEAR
    scores = summing(cluster, weights=residual).tocsr() @ design
    covariance = bread @ (scores.T @ scores).toarray() @ bread
    schema = {"term": pl.String, "estimate": pl.Float64, "se": pl.Float64}
    return Estimate.of(
        problem,
        x,
        covariance,
        rows.fixed,
        converged=converged,
        passes=passes,
        notes=[MARGINAL],
        n_clusters=n_clusters,
        correlations=pl.DataFrame(structure.rows(problem.item_names), schema, orient="row"),
    )


def _standardised(problem: EstimationProblem, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean's derivative in the logit, and the residual, each over the response's standard deviation."""
    link = problem.model.design.models.families[0].link
    (log_right, ratio), (log_wrong, _) = link.log_cdf(logits), link.log_cdf(-logits)
    root_odds = np.exp((log_right - log_wrong) / 2)
    return ratio * root_odds, np.where(problem.score == 1, 1 / root_odds, -root_odds)


def _inverse(information: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(information)
    except np.linalg.LinAlgError:
        raise DesignError(UNSOLVED) from None


def _require_marginal(problem: EstimationProblem) -> None:
    problem.require_binary()
    if problem.spec.formula and problem.model.design.placement.formula.random:
        raise DesignError(
            "The method 'gee' has no random effects. Remove them from the formula, and set `correlation`."
        )
    if problem.spec.correlation == "unstructured":
        _require_one_response_each(problem)


def _require_one_response_each(problem: EstimationProblem) -> None:
    n_items = len(problem.item_names)
    if n_items > MAX_ITEMS:
        raise DesignError(f"An unstructured correlation is limited to {MAX_ITEMS} items. Choose 'exchangeable'.")
    if np.bincount(problem.cluster[problem.person] * n_items + problem.item).max() > 1:
        raise DesignError(
            "An unstructured correlation needs at most one response to each item in a person or cluster. "
            "In longitudinal data, name the occasions in a column `item`; or else choose 'exchangeable'."
        )
