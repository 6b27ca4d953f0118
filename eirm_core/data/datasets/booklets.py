"""Which persons were given the same items."""

import numpy as np

from eirm_core.compiled import kernel


def item_keys(n_items: int) -> np.ndarray:
    """Random numbers of 64 bits, so that two different sets of items all but never have the same sum."""
    return np.random.default_rng(0).integers(1, 2**64, size=n_items, dtype=np.uint64)


@kernel
def booklet_keys(offsets: np.ndarray, item: np.ndarray, keys_of_items: np.ndarray) -> np.ndarray:
    """(n_persons,) equal for those who were given the same items, in whatever order.

    keys_of_items : (n_items,) from `item_keys`; an item whose key is 0 makes no difference
    """
    keys = np.zeros(len(offsets) - 1, np.uint64)
    for person in range(len(keys)):
        for response in range(offsets[person], offsets[person + 1]):
            keys[person] += keys_of_items[item[response]]
    return keys
