"""Loops over each person's own items, whose cost follows the items given and not the pool."""

import numpy as np

from eirm_core.compiled import kernel


@kernel
def has_repeats(offsets: np.ndarray, item: np.ndarray, n_items: int) -> bool:
    latest = np.full(n_items, -1)
    for person in range(len(offsets) - 1):
        for response in range(offsets[person], offsets[person + 1]):
            if latest[item[response]] == person:
                return True
            latest[item[response]] = person
    return False


@kernel
def posterior_means(offsets: np.ndarray, item: np.ndarray, posterior: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """(2, n_responses) of the item's curve (n_items, n_nodes), and of its square."""
    means = np.empty((2, len(item)))
    for person in range(len(posterior)):
        for response in range(offsets[person], offsets[person + 1]):
            curve, first, second = curves[item[response]], 0.0, 0.0
            for node in range(len(curve)):
                first += posterior[person, node] * curve[node]
                second += posterior[person, node] * curve[node] ** 2
            means[0, response], means[1, response] = first, second
    return means


@kernel
def add_products(
    offsets: np.ndarray, item: np.ndarray, persons: np.ndarray, mass: np.ndarray, curves: np.ndarray, out: np.ndarray
) -> None:
    """Adds the product of two curves over each person's row of `mass`, once for each pair of that person's items."""
    weighted = np.empty(curves.shape[1])
    for row, person in enumerate(persons):
        for response in range(offsets[person], offsets[person + 1]):
            for node in range(len(weighted)):
                weighted[node] = mass[row, node] * curves[item[response], node]
            for other in range(offsets[person], response):
                curve, total = curves[item[other]], 0.0
                for node in range(len(weighted)):
                    total += weighted[node] * curve[node]
                out[item[response], item[other]] += total
