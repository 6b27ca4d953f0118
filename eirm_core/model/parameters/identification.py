"""Which entries of the covariance matrices a design can identify."""

from typing import NamedTuple

import numpy as np

from eirm_core.linear_algebra import correlation_form, independent


class Finding(NamedTuple):
    """For one matrix, each (k, k): the factor's entries to estimate, those to hold, and all that depend on them."""

    linked: np.ndarray
    held: np.ndarray
    undetermined: np.ndarray


def unit_products(design: np.ndarray, unit: np.ndarray, overlap: float | np.ndarray) -> np.ndarray:
    by_unit = np.array([[np.bincount(unit, first * second) for second in design.T] for first in design.T])
    by_unit *= np.asarray(overlap)[..., None]
    return np.einsum("abu,cdu->abcd", by_unit, by_unit)


def identify(products: np.ndarray, blocks: list[tuple[np.ndarray, bool, bool]], unit: np.ndarray) -> list[Finding]:
    """Each block is (its dimensions, whether they are correlated, whether they share one variance).

    The data reach a covariance S only through z' S w, for the design rows z and w of two responses of one unit.
    `products` (k, k, k, k) is the sum of z[a] z[b] w[c] w[d] over such pairs.
    """
    variances = [
        [(d, d) for d in group]
        for dims, _, tied in blocks
        for group in ([dims] if tied else dims[:, None])
        if not unit[group[0]]
    ]
    covariances = [
        [(row, column)]
        for dims, correlated, tied in blocks
        if correlated and not tied
        for row in dims
        for column in dims
        if column < row
    ]
    patterns = np.zeros((len(variances) + len(covariances), len(unit), len(unit)))
    for pattern, entries in zip(patterns, variances + covariances, strict=True):
        rows, columns = np.transpose(entries)
        pattern[rows, columns] = pattern[columns, rows] = 1
    flat = patterns.reshape(len(patterns), len(unit) ** 2)
    gram = correlation_form(flat @ products.transpose(0, 2, 1, 3).reshape(len(unit) ** 2, -1) @ flat.T)
    sizes, axes = np.linalg.eigh(gram)
    masks = ~independent(gram, 1e-8), (axes[:, sizes < 1e-8] ** 2).sum(1) > 1e-8, np.diag(gram) > 0
    held, undetermined, informed = (patterns[mask].sum(0) > 0 for mask in masks)
    findings = []
    for dims, _, _ in blocks:
        # Effects that no chain of covariances joins stay uncorrelated; within a chain, a zero might be infeasible.
        own = np.ix_(dims, dims)
        linked = np.linalg.matrix_power(informed[own] | np.eye(len(dims), dtype=bool), len(dims))
        findings.append(Finding(linked, held[own], (held | undetermined)[own]))
    return findings
