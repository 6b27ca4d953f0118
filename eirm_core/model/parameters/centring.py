"""Regressors far from zero are fitted around their middle, which keeps the equations well conditioned."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from eirm_core.linear_algebra import least_squares
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.map import ParameterMap


@dataclass(frozen=True)
class Centring:
    """Shards hold regressors less `centre`, so in the user's terms each mean gains centre @ regression.

    If the cells can absorb that shift, the fit runs without it, and the estimates are moved afterwards.
    """

    centre: np.ndarray
    absorbed: bool

    def for_fitting(self, parameters: ParameterMap) -> ParameterMap:
        return parameters if self.absorbed else self._with_shift(parameters)

    def restored(self, parameters: ParameterMap, x: np.ndarray) -> tuple[ParameterMap, np.ndarray, np.ndarray | None]:
        """The map and the estimates in the user's terms, with the Jacobian of the move if there was one."""
        if not (self.absorbed and self.centre.any()):
            return parameters, x, None
        at, coefficients, shifting = (
            parameters.positions.coefficients,
            parameters.values(x).coefficients,
            self._shift(parameters),
        )
        shift, loadings = shifting @ x, coefficients[..., 1:].reshape(-1, len(shifting))
        slopes = sum(parameters.matrix[at[..., 1 + d].ravel()] * size for d, size in enumerate(shift))
        fixed = np.flatnonzero(np.array(parameters.sides) != sides.EFFECT)
        change = np.zeros((len(x), 1 + len(x)))
        targets = np.column_stack([loadings @ shift, loadings @ shifting + slopes])
        change[fixed] = least_squares(parameters.matrix[at[..., 0].ravel()][:, fixed], targets)
        return self._with_shift(parameters), x - change[:, 0], np.eye(len(x)) - change[:, 1:]

    def _shift(self, parameters: ParameterMap) -> np.ndarray:
        """(d, n_parameters)."""
        places = parameters.positions.regression[: len(self.centre)]
        return np.stack([self.centre @ parameters.matrix[column] for column in places.T])

    def _with_shift(self, parameters: ParameterMap) -> ParameterMap:
        if not self.centre.any():
            return parameters
        means = parameters.positions.means
        n_dimensions = means.shape[1]
        dimension = np.tile(np.arange(n_dimensions), len(means))
        placing = sparse.csr_array(
            (np.ones(means.size), (means.ravel(), dimension)), (parameters.positions.size, n_dimensions)
        )
        return replace(parameters, matrix=parameters.matrix + placing @ sparse.csr_array(self._shift(parameters)))
