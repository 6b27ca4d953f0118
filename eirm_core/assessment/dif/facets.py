"""Differential facet functioning: the items' DIF regressed on their properties, with a random residual."""

import numpy as np
import polars as pl

from eirm_core.assessment.dif.rules import p_value
from eirm_core.errors import FormulaError
from eirm_core.formula.encoding import DenseColumns, Encoding, code
from eirm_core.formula.parse import parse
from eirm_core.linear_algebra import correlation_form, independent
from eirm_core.model.request.placement import require_columns, variables_of

SCHEMA = {"term": pl.String} | dict.fromkeys(("estimate", "se", "p", "residual_sd", "share_explained"), pl.Float64)


def facet_design(items: pl.DataFrame, formula: str) -> DenseColumns:
    parsed = parse(formula if "~" in formula else f"~ {formula}")
    if parsed.response or parsed.random or parsed.offsets or not variables_of(parsed):
        raise FormulaError(
            f"'{formula}' cannot explain DIF. List properties from the item table, as in '~ format + domain'."
        )
    require_columns(variables_of(parsed), frozenset(items.columns), "The formula that explains DIF")
    encoding = Encoding()
    for factor in {factor for term in parsed.fixed for factor in term.factors}:
        encoding.learn(factor, items, "item")
    return encoding.dense(code(parsed.fixed, encoding.is_categorical), items, "item")


def explain(design: DenseColumns, effect: np.ndarray, covariance: np.ndarray) -> pl.DataFrame:
    """One group's regression. A term that its tested items cannot tell from the others is left empty.

    The share explained is of the true variance of DIF between items, that is, net of sampling error.
    """
    tested = ~np.isnan(effect)
    effect, covariance, matrix = effect[tested], covariance[np.ix_(tested, tested)], design.matrix[tested]
    kept = independent(correlation_form(matrix.T @ matrix), 1e-10)
    columns = {name: np.full(len(kept), np.nan) for name in list(SCHEMA)[1:]}
    if 0 < kept.sum() < len(effect):
        total, left = (_true_variance(x, effect, covariance) for x in (np.ones((len(effect), 1)), matrix[:, kept]))
        weighted = matrix[:, kept].T / (np.diag(covariance) + left)
        estimator = np.linalg.solve(weighted @ matrix[:, kept], weighted)
        estimate = estimator @ effect
        variance = np.diag(estimator @ (covariance + left * np.eye(len(effect))) @ estimator.T)
        columns["estimate"][kept], columns["se"][kept] = estimate, np.sqrt(variance)
        columns["p"][kept] = p_value(estimate**2 / variance, 1, np.array(len(effect) - kept.sum() + 1))
        columns["residual_sd"][:] = np.sqrt(left)
        columns["share_explained"][:] = max(1 - left / total, 0) if total > 0 else np.nan
    return pl.DataFrame({"term": list(design.names)} | columns, SCHEMA, nan_to_null=True)


def _true_variance(matrix: np.ndarray, effect: np.ndarray, covariance: np.ndarray) -> float:
    """DerSimonian and Laird's moment estimate, here for effects whose errors are correlated through the anchors."""
    weights = 1 / np.diag(covariance)
    weighted = matrix.T * weights
    residual_form = np.diag(weights) - weighted.T @ np.linalg.solve(weighted @ matrix, weighted)
    return max((effect @ residual_form @ effect - (residual_form * covariance).sum()) / np.trace(residual_form), 0.0)
