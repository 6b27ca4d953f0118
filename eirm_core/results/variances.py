"""Variances, correlations and intraclass correlations, from the factors that were estimated."""

from functools import partial

import numpy as np
import polars as pl

from eirm_core.estimation.solution import Solution
from eirm_core.formula.terms import INTERCEPT
from eirm_core.model.covariance import NONE, Covariance
from eirm_core.results.delta import Derived


def covariance_entries(solution: Solution) -> tuple[list[str], Derived]:
    """Those that the model estimates or holds, each once. What the design cannot identify is NaN."""
    names, parts = [], []
    for block in solution.model.covariances:
        rows, columns = _entries(block)
        names += [block.name(row, column) for row, column in zip(rows, columns, strict=True)]
        parts.append(Derived.numerically(partial(_covariances, block, rows, columns), solution.x, block.parameters))
    return names, Derived.stacked(parts, len(solution.x))


def variance_table(solution: Solution, extra: list[tuple[list[str], Derived]]) -> pl.DataFrame:
    """Each entry as a variance or covariance, and as a standard deviation or correlation."""
    parts = [covariance_entries(solution)]
    for block in solution.model.covariances:
        rows, columns = _entries(block)
        names = [block.name(row, column, "sd", "cor") for row, column in zip(rows, columns, strict=True)]
        parts.append(
            (names, Derived.numerically(partial(_standardised, block, rows, columns), solution.x, block.parameters))
        )
    return _table(solution, "term", [*parts, *extra])


def intraclass_table(solution: Solution) -> pl.DataFrame:
    """Each grouping's share of theta's residual variance, where the predictors of any random slopes are 0."""
    model = solution.model
    of_groups = [
        *model.of_levels,
        *(block for effects, block in model.shared if effects.random in model.design.placement.groupings),
    ]
    parts = []
    for _, own in model.of_persons if of_groups else ():
        for row, term in enumerate(own.terms):
            if len(own.terms) > 1 and term != INTERCEPT and INTERCEPT in own.terms:
                continue
            members = [
                (block, k) for block in of_groups for k, name in enumerate(block.terms) if name in (term, INTERCEPT)
            ]
            levels = list(dict.fromkeys(block.level for block, _ in members))
            suffix = "".join(f"[{part}]" for part in (term, own.stratum) if part not in (INTERCEPT, None))
            depends_on = np.unique(np.concatenate([own.parameters, *(block.parameters for block, _ in members)]))
            shares = Derived.numerically(partial(_shares, [*members, (own, row)], levels), solution.x, depends_on)
            parts.append(([level + suffix for level in levels], shares))
    return _table(solution, "level", parts)


def _table(solution: Solution, label: str, parts: list[tuple[list[str], Derived]]) -> pl.DataFrame:
    quantities = Derived.stacked([quantity for _, quantity in parts], len(solution.x))
    names = pl.Series(label, [name for names, _ in parts for name in names], pl.String)
    return pl.DataFrame([names, *quantities.columns("estimate", "se", solution.covariance)])


def _entries(block: Covariance) -> tuple[np.ndarray, np.ndarray]:
    diagonal = np.arange(1 if block.is_tied else len(block.terms))
    rows, columns = np.nonzero(np.tril((block.index != NONE) | block.held, -1))
    return np.append(diagonal, rows), np.append(diagonal, columns)


def _covariances(block: Covariance, rows: np.ndarray, columns: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.where(block.undetermined, np.nan, block.matrix(x))[rows, columns]


def _standardised(block: Covariance, rows: np.ndarray, columns: np.ndarray, x: np.ndarray) -> np.ndarray:
    sd = np.sqrt(np.diag(block.matrix(x)))
    divisor = np.where(rows == columns, np.maximum(sd[rows], 1e-300), sd[rows] * sd[columns])
    return _covariances(block, rows, columns, x) / np.where(divisor > 0, divisor, np.nan)


def _shares(members: list[tuple[Covariance, int]], levels: list[str], x: np.ndarray) -> np.ndarray:
    variances = np.array([block.matrix(x)[row, row] for block, row in members])
    return (
        np.array([[block.level == level for block, _ in members] for level in levels]).reshape(-1, len(members))
        @ variances
        / (variances.sum() or np.nan)
    )
