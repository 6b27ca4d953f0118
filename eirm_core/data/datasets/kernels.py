"""The compiled loop from wide cells to responses by person."""

import numpy as np
from numba import njit

from eirm_core.data.items.dataset import NOT_GIVEN
from eirm_core.data.items.rules import FIRST_CELL


@njit(nogil=True, cache=True)
def compress(cells: np.ndarray, table: np.ndarray, offsets: np.ndarray, item: np.ndarray, value: np.ndarray) -> None:
    """Looks each of (n_persons, n_items) cells up in its item's row of `table`, and keeps all but `NOT_GIVEN`."""
    n = np.uint64(0)
    for p in range(cells.shape[0]):
        for i in range(cells.shape[1]):
            found = table[i, np.uint8(cells[p, i] - FIRST_CELL)]
            # Always writing, and stepping on only to keep it, spares a branch that adaptive tests would mispredict.
            item[n] = i
            value[n] = found
            n += np.uint64(found != NOT_GIVEN)
        offsets[p + 1] = n
