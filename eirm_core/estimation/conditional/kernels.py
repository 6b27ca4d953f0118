"""The loops of the conditional and the joint likelihood, for persons who took the same cells.

A cell's score a has the weight exp(log_weight[first[cell] + a - 1]), and score 0 the weight 1. Each kernel takes the
numbers of persons with each total. It returns the sum of their log normalisers, and adds that sum's first and second
derivatives in `log_weight` to `sums`: to `expected`, and to the lower triangle of `information`.
"""

import math

import numpy as np

from eirm_core.compiled import kernel

Pair = tuple[np.ndarray, np.ndarray]
NEGLIGIBLE = 1e-40  # persons


@kernel
def conditional(cells: np.ndarray, n_with_total: np.ndarray, weights: Pair, sums: Pair) -> float:
    """The normaliser is an elementary symmetric function, which overflows on a long test. So only its ratios are used:
    the chance of a cell's score given the total up to that cell. Moments follow by handing totals down that chain.
    """
    (first, log_weight), (expected, information) = weights, sums
    places, starts = _places(cells, first)
    chance, log_gamma = _chances(starts, log_weight[places])
    totals, mass = np.flatnonzero(n_with_total), np.zeros(len(n_with_total))
    value, row, rows = 0.0, np.zeros(len(places)), np.zeros((len(totals), len(places)))
    for number, total in enumerate(totals):
        value += n_with_total[total] * log_gamma[total]
        mass[:], row[:] = 0.0, 0.0
        mass[total] = 1.0
        _descend(chance, starts, len(cells), mass, row)
        for k in range(len(places)):
            expected[places[k]] += n_with_total[total] * row[k]
            information[places[k], places[k]] += n_with_total[total] * row[k]
            rows[number, k] = math.sqrt(n_with_total[total]) * row[k]
    _subtract_squares(information, places, rows)
    reaching = n_with_total.copy()
    for j in range(len(cells) - 1, 0, -1):
        after = reaching * chance[starts[j] + j]
        for a in range(1, starts[j + 1] - starts[j] + 1):
            mass[:], row[:] = 0.0, 0.0
            for rest in range(starts[j] + 1):
                mass[rest] = reaching[rest + a] * chance[starts[j] + j + a, rest + a]
                after[rest] += mass[rest]
            _descend(chance, starts, j, mass, row)
            for k in range(starts[j]):
                _add_pair(information, places[starts[j] + a - 1], places[k], row[k])
        reaching = after
    return value


@kernel
def roughly_conditional(cells: np.ndarray, n_with_total: np.ndarray, weights: Pair, sums: Pair) -> float:
    """With the joint likelihood's information, which is off by about 1 part in the test's length."""
    (first, log_weight), (expected, information) = weights, sums
    joint(cells, n_with_total, weights, (np.zeros(len(expected)), information))
    places, starts = _places(cells, first)
    (chance, log_gamma), counts = _chances(starts, log_weight[places]), np.zeros(len(places))
    _descend(chance, starts, len(cells), n_with_total.copy(), counts)
    for k in range(len(places)):
        expected[places[k]] += counts[k]
    return (n_with_total * log_gamma).sum()


@kernel
def joint(cells: np.ndarray, n_with_total: np.ndarray, weights: Pair, sums: Pair) -> float:
    """Each total's theta is maximised out, so the derivatives are those of the profile likelihood."""
    (first, log_weight), (expected, information) = weights, sums
    places, starts = _places(cells, first)
    own, totals, value, theta = log_weight[places], np.flatnonzero(n_with_total), 0.0, 0.0
    p, slopes = np.zeros(len(places)), np.zeros((len(totals), len(places)))
    for number, total in enumerate(totals):
        n, slope, low, high = n_with_total[total], slopes[number], -np.inf, np.inf
        for _ in range(200):
            log_normaliser, mean, variance = _at_theta(starts, own, theta, p, slope)
            if abs(mean - total) < 1e-10:
                break
            low, high = (theta, high) if mean < total else (low, theta)
            theta += min(max((total - mean) / variance, -2.0), 2.0)
            theta = theta if low < theta < high else (low + high) / 2
        value += n * (log_normaliser - total * theta)
        for j in range(len(cells)):
            for k in range(starts[j], starts[j + 1]):
                expected[places[k]] += n * p[k]
                for other in range(starts[j], k + 1):
                    information[places[k], places[other]] += n * p[k] * ((k == other) - p[other])
        slope *= math.sqrt(n / variance)
    _subtract_squares(information, places, slopes)
    return value


@kernel
def _places(cells: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells' entries of `log_weight`, and where each cell starts among them, which is also the total before it."""
    starts = np.zeros(len(cells) + 1, np.int64)
    for j, cell in enumerate(cells):
        starts[j + 1] = starts[j] + first[cell + 1] - first[cell]
    places = np.empty(starts[-1], np.int64)
    for j, cell in enumerate(cells):
        for k in range(starts[j], starts[j + 1]):
            places[k] = first[cell] + k - starts[j]
    return places, starts


@kernel
def _chances(starts: np.ndarray, log_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row starts[j] + j + a has the chance of score a on cell j, by the total of cells 0 to j."""
    chance, log_gamma = np.zeros((starts[-1] + len(starts), starts[-1] + 1)), np.zeros(starts[-1] + 1)
    for j in range(len(starts) - 1):
        top, zero = starts[j + 1] - starts[j], starts[j] + j
        for total in range(starts[j + 1], -1, -1):
            least, most, peak, size = max(0, total - starts[j]), min(top, total), -np.inf, 0.0
            for a in range(least, most + 1):
                chance[zero + a, total] = log_gamma[total - a] + (log_weight[starts[j] + a - 1] if a else 0.0)
                peak = max(peak, chance[zero + a, total])
            for a in range(least, most + 1):
                chance[zero + a, total] = math.exp(chance[zero + a, total] - peak)
                size += chance[zero + a, total]
            for a in range(least, most + 1):
                chance[zero + a, total] /= size
            log_gamma[total] = peak + math.log(size)
    return chance, log_gamma


@kernel
def _descend(chance: np.ndarray, starts: np.ndarray, n_cells: int, mass: np.ndarray, counts: np.ndarray) -> None:
    """`mass` has persons by their total on the first cells. Adds how many give each score above 0, and uses it up."""
    low, high, after = 0, starts[n_cells], np.empty(len(mass))
    for j in range(n_cells - 1, -1, -1):
        while low < high and mass[low] < NEGLIGIBLE:
            low += 1
        while low < high and mass[high] < NEGLIGIBLE:
            high -= 1
        top, zero = starts[j + 1] - starts[j], starts[j] + j
        # Unsigned indices need no test for negative ones, so these loops are vectorised.
        for total in range(np.uint64(max(0, low - top)), np.uint64(low)):
            after[total] = 0.0
        for total in range(np.uint64(low), np.uint64(high + 1)):
            after[total] = mass[total] * chance[zero, total]
        for a in range(1, top + 1):
            count = 0.0
            for total in range(np.uint64(max(low, a)), np.uint64(high + 1)):
                moved = mass[total] * chance[zero + a, total]
                after[total - np.uint64(a)] += moved
                count += moved
            counts[starts[j] + a - 1] += count
        low, mass, after = max(0, low - top), after, mass


@kernel
def _at_theta(
    starts: np.ndarray, log_weight: np.ndarray, theta: float, p: np.ndarray, slope: np.ndarray
) -> tuple[float, float, float]:
    """The log normaliser, and the total's mean and variance. Writes the scores' chances and their slopes in theta."""
    log_normaliser, total, variance = 0.0, 0.0, 1e-300
    for j in range(len(starts) - 1):
        peak = 0.0
        for k in range(starts[j], starts[j + 1]):
            p[k] = log_weight[k] + (k - starts[j] + 1) * theta
            peak = max(peak, p[k])
        size, mean = math.exp(-peak), 0.0
        for k in range(starts[j], starts[j + 1]):
            p[k] = math.exp(p[k] - peak)
            size += p[k]
        for k in range(starts[j], starts[j + 1]):
            p[k] /= size
            mean += (k - starts[j] + 1) * p[k]
        for k in range(starts[j], starts[j + 1]):
            slope[k] = p[k] * (k - starts[j] + 1 - mean)
            variance += (k - starts[j] + 1) * slope[k]
        log_normaliser, total = log_normaliser + peak + math.log(size), total + mean
    return log_normaliser, total, variance


@kernel
def _subtract_squares(lower: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    squares = rows.T @ rows
    for k in range(len(places)):
        lower[places[k], places[k]] -= squares[k, k]
        for other in range(k):
            _add_pair(lower, places[k], places[other], -squares[k, other])


@kernel
def _add_pair(lower: np.ndarray, one: int, other: int, value: float) -> None:
    """A cell that a person met twice lands on the diagonal from both sides."""
    lower[max(one, other), min(one, other)] += value * (2 if one == other else 1)
