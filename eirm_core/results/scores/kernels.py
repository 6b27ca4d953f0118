"""Compiled loops that work between the nodes of a grid. Each person has a row of values at the nodes."""

import numpy as np
from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy")

STENCIL = 6
PIECES = 4  # into which a draw cuts the space between two nodes
NEGLIGIBLE = 16.0  # below the peak of a log-density


@njit(inline="always")
def _quintic(y: np.ndarray, t: float) -> float:
    """The polynomial through y[0], ..., y[5] at 0, ..., 5."""
    a, b, c, d, e, f = t, t - 1, t - 2, t - 3, t - 4, t - 5
    low, middle, high = a * b, c * d, e * f
    outer = middle * (high * (y[1] * a / 24 - y[0] * b / 120) + low * (y[5] * e / 120 - y[4] * f / 24))
    return outer + low * high * (y[3] * c - y[2] * d) / 12


@kernel
def summit(sums: np.ndarray, nodes: np.ndarray, mean: np.ndarray, precision: np.ndarray, out: np.ndarray) -> None:
    """Find the highest maximum of a function whose derivative is S + J / 2I - precision (theta - mean).

    sums : (n_persons, 2 or 3, n_nodes) holds S, I and perhaps J
    out  : (2, n_persons) receives the position, counted in nodes, and I there; NaN if the function is highest at an end
    """
    n_nodes = len(nodes)
    slope, near = np.empty(n_nodes), np.empty(STENCIL)
    for person in range(len(sums)):
        own = sums[person]
        for node in range(n_nodes):
            slope[node] = own[0, node] - precision[person] * (nodes[node] - mean[person])
        if len(own) == 3:
            for node in range(n_nodes):
                slope[node] += own[2, node] / (2 * own[1, node] + 1e-300)
        height, best, left = 0.0, 0.0, -1
        for node in range(n_nodes - 1):
            half = (nodes[node + 1] - nodes[node]) / 2
            if slope[node] > 0 >= slope[node + 1]:
                top = height + half * slope[node] ** 2 / (slope[node] - slope[node + 1])
                if top > best:
                    best, left = top, node
            height += half * (slope[node] + slope[node + 1])
        if left < 0 or best < height + 1e-9:
            out[0, person] = out[1, person] = np.nan
            continue
        first = min(max(left - 2, 0), n_nodes - STENCIL)
        for node in range(STENCIL):
            near[node] = slope[first + node]
        position = _root(near, left - first)
        for node in range(STENCIL):
            near[node] = np.log(own[1, first + node] + 1e-300)
        out[0, person], out[1, person] = first + position, np.exp(_quintic(near, position))


@njit(inline="always")
def _root(y: np.ndarray, left: int) -> float:
    """Secant steps, kept between the two nodes at which the sign changes."""
    before, t, y_before, y_t = float(left), left + 1.0, y[left], y[left + 1]
    for _ in range(12):
        if abs(t - before) < 1e-7 or y_t == y_before:
            break
        before, t = t, min(max(t - y_t * (t - before) / (y_t - y_before), left), left + 1)
        y_before, y_t = y_t, _quintic(y, t)
    return t


@kernel
def quantile(
    log_likelihood: np.ndarray,
    nodes: np.ndarray,
    centre: np.ndarray,
    precision: np.ndarray,
    share: np.ndarray,
    out: np.ndarray,
) -> None:
    """The point with `share` of each person's posterior below it, under a normal prior, on evenly spaced nodes.

    The log-density is nearly a parabola, so a cubic follows it between the nodes, and straight pieces follow the
    cubic. Unlike a jitter around a drawn node, this adds no variance.
    """
    n_nodes, spacing = len(nodes), nodes[1] - nodes[0]
    log_density, edge, mass = np.empty(n_nodes), np.empty(PIECES * n_nodes), np.empty(PIECES * n_nodes)
    for person in range(len(out)):
        for node in range(n_nodes):
            log_density[node] = (
                log_likelihood[person, node] - precision[person] / 2 * (nodes[node] - centre[person]) ** 2
            )
        peak, low, high = log_density.max(), 0, n_nodes - 1
        while log_density[low + 1] < peak - NEGLIGIBLE and low + 2 < high:
            low += 1
        while log_density[high - 1] < peak - NEGLIGIBLE and high - 2 > low:
            high -= 1
        count = 0
        for node in range(low, high):
            first = min(max(node - 1, 0), n_nodes - 4)
            y0, y1, y2, y3 = log_density[first], log_density[first + 1], log_density[first + 2], log_density[first + 3]
            rise, bend, twist = y1 - y0, (y2 - 2 * y1 + y0) / 2, (y3 - 3 * y2 + 3 * y1 - y0) / 6
            for piece in range(PIECES):
                t = node - first + piece / PIECES
                edge[count] = y0 - peak + t * (rise + (t - 1) * (bend + (t - 2) * twist))
                count += 1
        edge[count] = log_density[high] - peak
        total, left = 0.0, np.exp(edge[0])
        for piece in range(count):
            right, rise = np.exp(edge[piece + 1]), edge[piece + 1] - edge[piece]
            mass[piece] = (right - left) / rise if abs(rise) > 1e-7 else left
            total, left = total + mass[piece], right
        rest, piece = share[person] * total, 0
        while rest > mass[piece] and piece < count - 1:
            rest -= mass[piece]
            piece += 1
        within, rise = min(rest / mass[piece], 1.0), edge[piece + 1] - edge[piece]
        if abs(rise) > 1e-7:
            within = np.log1p(within * np.expm1(rise)) / rise
        out[person] = nodes[low] + spacing * (piece + within) / PIECES
