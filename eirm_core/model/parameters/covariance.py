"""Covariance matrices, estimated through their Cholesky factors so that a variance of zero is an ordinary point."""

from dataclasses import dataclass

import numpy as np

from eirm_core.formula.terms import INTERCEPT
from eirm_core.model.parameters.map import UnitRow

NONE = -1


@dataclass(frozen=True)
class Covariance:
    """The effects `terms` that vary over `level`, for one stratum if they vary over persons.

    index : (k, k) the parameter at each place of the factor, or NONE; in a row of unit length, its angles
    fixed : (k, k) the factor where there is no parameter
    unit  : (k,) which variances are 1 by convention
    held  : (k, k) entries of the covariance that the design cannot identify; a parameter there is redundant
    undetermined : those, and the entries whose value depends on how they are held
    """

    level: str
    terms: tuple[str, ...]
    stratum: str | None
    index: np.ndarray
    fixed: np.ndarray
    unit: np.ndarray
    held: np.ndarray
    undetermined: np.ndarray | bool = False

    @property
    def parameters(self) -> np.ndarray:
        return np.unique(self.index[self.index != NONE])

    def unit_rows(self, places: np.ndarray) -> list[UnitRow]:
        rows = []
        for row in np.flatnonzero(self.unit):
            columns = np.flatnonzero(self.index[row] != NONE)
            rows.append(UnitRow(self.index[row, columns], places[row, np.append(columns, row)]))
        return rows

    def factor(self, x: np.ndarray) -> np.ndarray:
        factor, free = self.fixed.copy(), self.index != NONE
        factor[free] = x[self.index[free]]
        for row in self.unit_rows(np.arange(factor.size).reshape(factor.shape)) if self.unit.any() else ():
            factor.flat[row.entries] = row.derivative(x)
        return factor

    def matrix(self, x: np.ndarray) -> np.ndarray:
        factor = self.factor(x)
        return factor @ factor.T

    def name(self, row: int, column: int, diagonal: str = "var", off_diagonal: str = "cov") -> str:
        """Such as var(id), var(ses | school), cov((Intercept), ses | school), or var(id)[AUS] for a group."""
        suffix = f"[{self.stratum}]" if self.stratum is not None else ""
        if row != column:
            return f"{off_diagonal}({self.terms[column]}, {self.terms[row]} | {self.level}){suffix}"
        term = "" if self.terms[row] == INTERCEPT else f"{self.terms[row]} | "
        return f"{diagonal}({term}{self.level}){suffix}"

    @property
    def is_tied(self) -> bool:
        """The effects share one variance, as in (1 | id:testlet)."""
        return len(self.terms) > 1 and set(self.terms) == {INTERCEPT}
