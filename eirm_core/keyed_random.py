"""Random numbers that depend on a seed and on labels alone, so that row order and partitioning change nothing."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from scipy.special import ndtri


def keys(seed: int, stream: str, labels: Iterable[str]) -> np.ndarray:
    prefix = f"{seed}\0{stream}\0"
    return np.frombuffer(
        b"".join(blake2b((prefix + label).encode(), digest_size=8).digest() for label in labels), "<u8"
    )


def uniform(key: np.ndarray, counter: np.ndarray) -> np.ndarray:
    """Number `counter` of the SplitMix64 sequence that starts at `key` (Steele, Lea and Flood, 2014), in (0, 1)."""
    state = key + (counter.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return ((state >> np.uint64(12)) + 0.5) / 2**52


def normal(key: np.ndarray, n_each: int) -> np.ndarray:
    """(n_keys, n_each) standard normal."""
    return ndtri(uniform(key[:, None], np.arange(n_each)))
