"""Variances, correlations and intraclass correlations, from the factors that were estimated."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from eirm_core.estimation.common.delta import Derived
from eirm_core.formula.terms import INTERCEPT
from eirm_core.likelihood.solution import Solution
from eirm_core.model.parameters.covariance import NONE, Covariance


@dataclass(frozen=True)
class CovarianceEntries:
    """Those that the model estimates or holds, each once. What the design cannot identify is NaN.

    standardised_names : of the same entries as standard deviations and correlations
    variances          : (n, 2) the entries that hold the variances of each one's row and column
    """

    names: list[str]
    standardised_names: list[str]
    values: Derived
    variances: np.ndarray

    @classmethod
    def of(cls, solution: Solution) -> "CovarianceEntries":
        names: list[str] = []
        standardised, parts, variances = [], [], []
        for block in solution.model.covariances:
            rows, columns = _entries(block)
            places = list(zip(rows, columns, strict=True))
            variances += [(len(names) + row, len(names) + column) for row, column in places]
            names += [block.name(*place) for place in places]
            standardised += [block.name(*place, "sd", "cor") for place in places]
            parts.append(Derived.numerically(partial(_covariances, block, rows, columns), solution.x, block.parameters))
        return cls(
            names, standardised, Derived.stacked(parts, len(solution.x)), np.array(variances, int).reshape(-1, 2)
        )

    def standardised(self) -> Derived:
        first, second = self.variances.T
        on_diagonal = first == second
        power = np.where(on_diagonal, 0.0, -0.5)
        own = self.values.raised(np.where(on_diagonal, 0.5, 1.0))
        return own.times(self.values[first].raised(power)).times(self.values[second].raised(power))


def variance_table(solution: Solution, extra: list[tuple[list[str], Derived]]) -> pl.DataFrame:
    """Each entry as a variance or covariance, and as a standard deviation or correlation."""
    entries = CovarianceEntries.of(solution)
    parts = [(entries.names, entries.values), (entries.standardised_names, entries.standardised())]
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


def _shares(members: list[tuple[Covariance, int]], levels: list[str], x: np.ndarray) -> np.ndarray:
    variances = np.array([block.matrix(x)[row, row] for block, row in members])
    return (
        np.array([[block.level == level for block, _ in members] for level in levels]).reshape(-1, len(members))
        @ variances
        / (variances.sum() or np.nan)
    )
