"""The loops of the pass that brings the observed information."""

import numpy as np
from numpy import uint64

from eirm_core.compiled import kernel


@kernel
def tally(offsets: np.ndarray, codes: np.ndarray, row_offsets: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out[row, p] += 1 for each row that each of person p's codes lists."""
    for p in range(uint64(len(offsets) - 1)):
        for position in range(uint64(offsets[p]), uint64(offsets[p + uint64(1)])):
            code = np.uint32(codes[position])
            for member in range(uint64(row_offsets[code]), uint64(row_offsets[code + 1])):
                out[uint64(rows[member]), p] += 1.0


@kernel
def select(projections: np.ndarray, given: np.ndarray, row: np.ndarray, column: np.ndarray, out: np.ndarray) -> None:
    """out[column[e]] += projections[e] * given[row[e]]: of all outcomes' scores, keep those that each person gave."""
    n = uint64(out.shape[1])
    for entry in range(len(row)):
        source, target = uint64(row[entry]), uint64(column[entry])
        for person in range(n):
            out[target, person] += projections[entry, person] * given[source, person]


@kernel
def project(offsets: np.ndarray, entries: np.ndarray, scores: np.ndarray, weighted: np.ndarray) -> np.ndarray:
    """(n_entries, n_terms): each of a person's rows of `scores`, summed against their weighted[p] (n_terms, nodes)."""
    out = np.empty((len(entries), weighted.shape[1]))
    for p in range(len(weighted)):
        for position in range(offsets[p], offsets[p + 1]):
            entry = uint64(entries[position])
            for term in range(weighted.shape[1]):
                total = np.float32(0)
                for node in range(uint64(scores.shape[1])):
                    total += scores[entry, node] * weighted[p, term, node]
                out[position, term] = total
    return out


@kernel
def add_outer(offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, half: np.ndarray) -> None:
    """half + half' gains each person's values @ values', in the person's columns."""
    by_term, products = np.ascontiguousarray(values.T), np.empty(np.diff(offsets).max())
    for p in range(len(offsets) - 1):
        start = uint64(offsets[p])
        for own in range(start, uint64(offsets[p + 1])):
            row, count = uint64(columns[own]), own + uint64(1) - start
            products[:count] = 0.0
            for term in range(len(by_term)):
                for other in range(count):
                    products[other] += values[own, term] * by_term[term, start + other]
            products[own - start] /= 2
            for other in range(count):
                half[row, uint64(columns[start + other])] += products[other]


@kernel
def place(block: np.ndarray, rows: np.ndarray, columns: np.ndarray, factor: float, out: np.ndarray) -> None:
    """out[rows x columns] += factor * block, without the copies that numpy's indexing makes."""
    for i in range(len(rows)):
        row = uint64(rows[i])
        for j in range(uint64(len(columns))):
            out[row, uint64(columns[j])] += factor * block[i, j]


@kernel
def pool(rows: np.ndarray, by_node: np.ndarray, unit: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """out[unit[p], k, columns[c]] += the sum over m of by_node[p, k, m] rows[p, m, c]."""
    edges = np.flatnonzero(np.diff(np.concatenate((np.array([-2]), columns, np.array([-2])))) != 1).astype(uint64)
    own = np.empty((by_node.shape[1], len(columns)), out.dtype)
    for p in range(len(rows)):
        np.dot(by_node[p], rows[p], own)
        target = uint64(unit[p])
        for k in range(uint64(len(own))):
            for run in range(len(edges) - 1):  # a booklet's columns come in a few runs
                source, place = edges[run], uint64(columns[edges[run]])
                for c in range(edges[run + 1] - source):
                    out[target, k, place + c] += own[k, source + c]
