"""The hot path. A person is a short list of table rows, and every inner loop runs over a contiguous node axis.

Kernels call only those of their own file: numba does not refresh a cached caller when its callee changes.
"""

import math
from pathlib import Path

import numpy as np
from numba import njit

from eirm_core.compiled import kernel


@kernel
def pack(
    offsets: np.ndarray,
    cell: np.ndarray,
    score: np.ndarray,
    pack_of: np.ndarray,
    place_value: np.ndarray,
    first_pattern: np.ndarray,
    code_offsets: np.ndarray,
    codes: np.ndarray,
    used: np.ndarray,
) -> None:
    """Write each person's responses to the cells of a pack as one number. A digit is score + 1, or 0 if absent."""
    last_in_pack = np.full(len(first_pattern), -1)
    last_in_cell = np.full(len(pack_of), -1)
    slot = np.zeros(len(first_pattern), np.uint32)
    end = 0
    for person in range(len(offsets) - 1):
        start = end
        for response in range(np.uint64(offsets[person]), np.uint64(offsets[person + 1])):
            this_cell = np.uint32(cell[response])
            this_pack = np.uint32(pack_of[this_cell])
            if last_in_pack[this_pack] != person or last_in_cell[this_cell] == person:
                last_in_pack[this_pack] = person
                slot[this_pack] = end
                codes[end] = first_pattern[this_pack]
                end += 1
            last_in_cell[this_cell] = person
            codes[slot[this_pack]] += (score[response] + 1) * place_value[this_cell]
        for position in range(start, end):
            used[codes[position]] = True
        code_offsets[person + 1] = end


def aligned(*shape: int) -> np.ndarray:
    """An empty array that starts on a cache line. Vector loads that straddle two lines cost twice as much."""
    size = math.prod(shape)
    spare = np.empty(size + 7)
    start = -spare.__array_interface__["data"][0] % 64 // 8
    return spare[start : start + size].reshape(shape)


@kernel
def gather(table: np.ndarray, offsets: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    """out[p] = the sum of the table rows that person p lists."""
    n_nodes = np.uint64(table.shape[1])
    for person in range(np.uint64(len(out))):
        position, end = offsets[person], offsets[person + 1]
        for node in range(n_nodes):
            out[person, node] = 0.0
        while position + 4 <= end:
            a, b = np.uint32(codes[position]), np.uint32(codes[position + 1])
            c, d = np.uint32(codes[position + 2]), np.uint32(codes[position + 3])
            for node in range(n_nodes):
                out[person, node] += table[a, node] + table[b, node] + table[c, node] + table[d, node]
            position += 4
        for rest in range(position, end):
            a = np.uint32(codes[rest])
            for node in range(n_nodes):
                out[person, node] += table[a, node]


@kernel
def scatter(rows: np.ndarray, offsets: np.ndarray, codes: np.ndarray, table: np.ndarray) -> None:
    """The transpose of `gather`: each table row becomes the sum of rows[p] over the persons who list it."""
    n_nodes = np.uint64(table.shape[1])
    table[:] = 0.0
    for person in range(np.uint64(len(rows))):
        for position in range(np.uint64(offsets[person]), np.uint64(offsets[person + 1])):
            code = np.uint32(codes[position])
            for node in range(n_nodes):
                table[code, node] += rows[person, node]


@njit(inline="always")
def _exp(x: float) -> float:
    """exp(x) for -300 <= x <= 0, to 1e-13. Unlike the library's, it vectorises: (a Taylor series at x / 512) ** 512."""
    y = x / 512
    low = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    high = 1 / 5040 + y * (1 / 40320 + y * (1 / 362880 + y * (1 / 3628800 + y * (1 / 39916800 + y / 479001600))))
    cube = y * y * y
    value = low + cube * cube * y * high
    for _ in range(9):
        value *= value
    return value


@kernel
def posterior(
    log_likelihood: np.ndarray,
    nodes: np.ndarray,
    centre: np.ndarray,
    precision: np.ndarray,
    weights: np.ndarray,
    floor: float,
    out: np.ndarray,
    summary: np.ndarray,
) -> None:
    """Multiply each person's likelihood by exp(-precision (node - centre)^2 / 2), and scale it to sum to their weight.

    floor   : nodes this far below the peak, in logs, may be left at zero
    summary : (3, n_persons) receives the log of the sum before scaling, the mean and the variance
    """
    n_persons, n_nodes = log_likelihood.shape[0], np.uint64(log_likelihood.shape[1])
    highest, flat = np.empty(n_nodes), np.empty(32 * log_likelihood.shape[1])
    for start in range(0, n_persons, 32):
        stop = min(start + 32, n_persons)
        highest[:] = -np.inf
        for person in range(start, stop):
            middle, half = centre[person], precision[person] / 2
            for node in range(n_nodes):
                out[person, node] = log_likelihood[person, node] - half * (nodes[node] - middle) ** 2
            # Shift by the peak: on a long test the likelihood underflows at every node.
            peak = out[person, 0]
            for node in range(n_nodes):
                peak = peak if peak > out[person, node] else out[person, node]
            for node in range(n_nodes):
                value = out[person, node] - peak
                highest[node] = highest[node] if highest[node] > value else value
            summary[0, person] = peak
        # Neighbours have like scores, so many nodes matter to none of them.
        first, last = 0, log_likelihood.shape[1]
        while highest[first] < floor and first < last - 1:
            first += 1
        while highest[last - 1] < floor and first < last - 1:
            last -= 1
        size = min((last - first + 7) // 8 * 8, log_likelihood.shape[1])
        low, width = np.uint64(min(first, log_likelihood.shape[1] - size)), np.uint64(size)
        for person in range(start, stop):
            peak, row = summary[0, person], np.uint64(person - start) * width
            for node in range(width):
                flat[row + node] = max(out[person, low + node] - peak, -300.0)
        # One long loop over several persons keeps the vector units full.
        for position in range(np.uint64(stop - start) * width):
            flat[position] = _exp(flat[position])
        out[start:stop] = 0.0
        for person in range(start, stop):
            total, mean, square, row = 0.0, 0.0, 0.0, np.uint64(person - start) * width
            for node in range(width):
                total += flat[row + node]
                mean += flat[row + node] * nodes[low + node]
                square += flat[row + node] * nodes[low + node] * nodes[low + node]
            scale = weights[person] / total
            for node in range(width):
                out[person, low + node] = flat[row + node] * scale
            summary[0, person] += np.log(total)
            summary[1, person] = mean / total
            summary[2, person] = square / total - (mean / total) ** 2


def is_compiled() -> bool:
    """Whether numba has kept the kernels of this installation, so that a fit will not stop to compile them."""
    return any(Path(str(posterior.stats.cache_path)).glob("kernels.posterior-*.nbi"))
