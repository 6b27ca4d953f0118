"""What fixes the origin and the unit of each dimension: the cells' parameters, or else a convention."""

from dataclasses import dataclass

import numpy as np

from eirm_core.model import register as sides
from eirm_core.model.linear_algebra import independent, least_squares
from eirm_core.model.parameters import ParameterMap, Values


@dataclass(frozen=True)
class Scale:
    """
    generic        : the values at arbitrary parameters, which show the structure and hide no coincidence
    absorbs_shift  : (d,) the cells can undo a shift of theta
    absorbs_stretch: (d,) they can undo a stretch, so the reference variance is 1
    """

    generic: Values
    absorbs_shift: np.ndarray
    absorbs_stretch: np.ndarray

    @classmethod
    def of(cls, cells: ParameterMap) -> "Scale":
        x = np.random.default_rng(0).uniform(0.5, 1.5, len(cells))
        fixed = np.array(cells.sides) != sides.EFFECT
        n = cells.positions.coefficients.size
        generic = cells.values(x)
        d = generic.n_dimensions
        shifts = cells.gauge(generic, shear=False)[:n, 0::2]
        # Last dimension first: of those that share their slopes, the first then gets the unit variance.
        stretches = cells.gauge(cells.values(x * fixed), shear=False)[:n, :0:-2]
        moves, matrix = np.hstack([shifts, stretches]), cells.jacobian(x)[:n][:, fixed]
        left = moves - matrix @ least_squares(matrix, moves)
        lengths = np.linalg.norm(moves, axis=0) + 1e-300
        gram = left.T @ left / np.outer(lengths, lengths)
        free_stretch = ~independent(gram, 1e-12)[d:][::-1] & (lengths[d:][::-1] > 1e-200)
        return cls(generic, np.diag(gram)[:d] < 1e-12, free_stretch)
