"""Posteriors on an evenly spaced grid times polynomials: in the node, and in a ratio by which the posterior is tilted.

Persons go in blocks and form the inner axis. Neighbours have like scores, so a block occupies few nodes.
Indices are unsigned and rise, and nothing is sliced in a loop, or the compiler would not vectorise.
"""

import numpy as np
from numpy import int64, uint64

from eirm_core.compiled import kernel

BLOCK = 64  # persons
NEGLIGIBLE = 1e-18  # a share of the posterior; subnormal floats would slow the products


@kernel
def _zeros(n_rows: int) -> np.ndarray:
    """(n_rows, BLOCK), starting on a cache line."""
    spare = np.zeros(n_rows * BLOCK + 8)
    start = 8 - int64(spare.ctypes.data) % 64 // 8
    return spare[start : start + n_rows * BLOCK].reshape(n_rows, BLOCK)


@kernel
def _occupied(density: np.ndarray) -> tuple[int, int]:
    """The first node with any mass, and the number from there to the last."""
    mass = np.zeros(density.shape[1])
    for p in range(uint64(len(density))):
        for node in range(uint64(len(mass))):
            mass[node] += density[p, node]
    occupied = np.flatnonzero(mass)
    return (occupied[0], occupied[-1] + 1 - occupied[0]) if len(occupied) else (0, 1)


@kernel
def tilted_sums(
    density: np.ndarray, nodes: np.ndarray, ratio: np.ndarray, recurrence: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """out[m, k, p] = the sum over q of density[p, q] f[m](nodes[q]) ratio[k, p] ** (q - q0). Gives each nodes[q0].

    recurrence : (2, len(out), n), with f[0] = 1 and f[m + 1] = (node - a[m]) f[m] - b[m] f[m - 1]
    """
    origin, total, r = np.empty(len(density)), _zeros(1)[0], _zeros(1)[0]
    newer, older = _zeros(len(nodes) + 3), _zeros(len(nodes) + 3)
    for begin in range(0, len(density), BLOCK):
        own = density[begin : begin + BLOCK]
        start, size, (first, width) = uint64(begin), uint64(len(own)), _occupied(own)
        origin[start : start + size] = nodes[first]
        n_rows = (width + 3) // 4 * 4  # the highest node comes first, after some zeros
        for row in range(n_rows):
            node = n_rows - 1 - row
            for p in range(size):
                newer[row, p], older[row, p] = own[p, first + node] if node < width else 0.0, 0.0
        for m in range(len(out)):
            for row in range(uint64(n_rows - width), uint64(n_rows if m else 0)):
                theta = nodes[first + n_rows - 1 - int64(row)]
                for p in range(size):
                    a, b, value = recurrence[0, m - 1, start + p], recurrence[1, m - 1, start + p], newer[row, p]
                    newer[row, p], older[row, p] = (theta - a) * value - b * older[row, p], value
            for k in range(len(ratio)):
                for p in range(size):
                    r[p], total[p] = ratio[k, start + p], 0.0
                for four in range(uint64(n_rows // 4)):  # Horner's rule, four nodes to a store
                    q = uint64(4) * four
                    for p in range(size):
                        partial = (total[p] * r[p] + newer[q, p]) * r[p] + newer[q + uint64(1), p]
                        total[p] = (partial * r[p] + newer[q + uint64(2), p]) * r[p] + newer[q + uint64(3), p]
                for p in range(size):
                    out[m, k, start + p] = total[p]
    return origin


@kernel
def tilted_mixture(density: np.ndarray, ratio: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """out[p, q] = density[p, q] times the sum over k of weights[k, p] ratio[k, p] ** (q - q0).

    q0 is that of `tilted_sums`.
    """
    total, power, r = _zeros(density.shape[1]), _zeros(len(ratio)), _zeros(len(ratio))
    for begin in range(0, len(density), BLOCK):
        own = density[begin : begin + BLOCK]
        start, size, (first, width) = uint64(begin), uint64(len(own)), _occupied(own)
        for k in range(len(ratio)):
            for p in range(size):
                r[k, p], power[k, p] = ratio[k, start + p], weights[k, start + p]
        total[:width] = 0.0
        for node in range(uint64(width)):
            for k in range(uint64(len(ratio))):
                for p in range(size):
                    total[node, p] += power[k, p]
                    power[k, p] *= r[k, p]
        for p in range(size):
            for node in range(uint64(density.shape[1])):
                out[start + p, node] = 0.0
            for node in range(uint64(width)):
                out[start + p, uint64(first) + node] = own[p, uint64(first) + node] * total[node, p]


@kernel
def orthonormal(density: np.ndarray, first: int, nodes: np.ndarray, out: np.ndarray, recurrence: np.ndarray) -> None:
    """Each person's posterior times its own orthonormal polynomials, by Stieltjes' recurrence.

    density    : (n, all nodes), of which `nodes` are those from `first` on
    out        : (degree + 1, n_nodes, n) float32
    recurrence : (2, degree + 1, n); beta[m + 1] p[m + 1] = (node - alpha[m]) p[m] - beta[m] p[m - 1]
    """
    n_terms, n_nodes, n = out.shape
    mass, older, newer = _zeros(n_nodes), _zeros(n_nodes), _zeros(n_nodes)
    alpha, beta, scale = _zeros(1)[0], _zeros(1)[0], _zeros(1)[0]
    for begin in range(0, n, BLOCK):
        own = density[begin : begin + BLOCK]
        start, size = uint64(begin), uint64(len(own))
        for node in range(uint64(n_nodes)):
            for p in range(size):
                value = own[p, uint64(first) + node]
                mass[node, p], older[node, p], newer[node, p] = value if value > NEGLIGIBLE else 0.0, 0.0, 1.0
        for term in range(n_terms):
            for p in range(size):
                alpha[p], beta[p] = 0.0, 1e-200
            for node in range(uint64(n_nodes)):
                theta = nodes[node]
                for p in range(size):
                    square = mass[node, p] * newer[node, p] * newer[node, p]
                    beta[p] += square
                    alpha[p] += square * theta
            for p in range(size):
                alpha[p], beta[p] = alpha[p] / beta[p], np.sqrt(beta[p])
                recurrence[0, term, start + p], recurrence[1, term, start + p] = alpha[p], beta[p]
                scale[p] = 1 / beta[p]
            for node in range(uint64(n_nodes)):
                theta = nodes[node]
                for p in range(size):
                    unit = newer[node, p] * scale[p]
                    out[term, node, start + p] = mass[node, p] * unit
                    newer[node, p], older[node, p] = (theta - alpha[p]) * unit - beta[p] * older[node, p], unit
