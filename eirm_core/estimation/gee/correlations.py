"""Working correlations of the responses in a cluster, estimated from Pearson residuals with one dispersion."""

import numpy as np
from scipy import sparse

from eirm_core.arrays import summing
from eirm_core.errors import DesignError

CHUNK = 2_000_000  # entries of inverse correlation matrices that are held at once


class Independence:
    def __init__(self, cluster: np.ndarray, item: np.ndarray, n_items: int) -> None:
        """cluster, item: of each response."""
        self.cluster, self.item, self.sizes = cluster, item, np.bincount(cluster)

    def update(self, pearson: np.ndarray, n_weights: int) -> None:
        """There is nothing to estimate."""

    def decorrelated(self, design: sparse.csr_array, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """X' R^-1 X and R^-1 residual, where R has each cluster's correlations on its diagonal."""
        return (design.T @ design).toarray(), residual

    def rows(self, items: list[str]) -> list[tuple[str, float, None]]:
        """Of a fit's table of variances."""
        return []


class Exchangeable(Independence):
    correlation = 0.0

    def update(self, pearson: np.ndarray, n_weights: int) -> None:
        products = ((np.bincount(self.cluster, pearson) ** 2).sum() - pearson @ pearson) / 2
        n_pairs = self.sizes @ (self.sizes - 1) / 2
        self.correlation = float(products / _divisor(n_pairs, pearson, n_weights))

    def decorrelated(self, design: sparse.csr_array, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """R^-1 is (I - share 1 1') / (1 - correlation). The constant cancels from both the steps and the sandwich."""
        share = self.correlation / (1 + (self.sizes - 1) * self.correlation)
        totals = summing(self.cluster).tocsr() @ design
        information = design.T @ design - totals.T @ (sparse.diags_array(share) @ totals)
        return information.toarray(), residual - (share * np.bincount(self.cluster, residual))[self.cluster]

    def rows(self, items: list[str]) -> list[tuple[str, float, None]]:
        return [("working correlation", self.correlation, None)]


class Unstructured(Independence):
    """A correlation for each pair of items."""

    def __init__(self, cluster: np.ndarray, item: np.ndarray, n_items: int) -> None:
        super().__init__(cluster, item, n_items)
        self.correlations = np.eye(n_items)
        order, size = np.argsort(cluster, kind="stable"), np.repeat(self.sizes, self.sizes)
        alike = [order[size == n].reshape(-1, n) for n in np.unique(size)]
        self.batches = [part for own in alike for part in np.array_split(own, 1 + own.size * own.shape[1] // CHUNK)]

    def update(self, pearson: np.ndarray, n_weights: int) -> None:
        places, shape = (self.cluster, self.item), (len(self.sizes), len(self.correlations))
        residuals, given = (sparse.csr_array((own, places), shape) for own in (pearson, np.ones(len(pearson))))
        n_pairs, products = ((own.T @ own).toarray() for own in (given, residuals))
        self.correlations = products / _divisor(n_pairs, pearson, n_weights)
        np.fill_diagonal(self.correlations, 1)

    def decorrelated(self, design: sparse.csr_array, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        information, solved = np.zeros(2 * design.shape[1:]), np.empty(len(residual))
        for batch in self.batches:
            items, rows = self.item[batch], batch.ravel()
            inverses = _inverses(self.correlations[items[:, :, None], items[:, None]])
            inverse = sparse.bsr_array((inverses, np.arange(len(batch)), np.arange(len(batch) + 1))).tocsr()
            information += (design[rows].T @ (inverse @ design[rows])).toarray()
            solved[rows] = inverse @ residual[rows]
        return information, solved

    def rows(self, items: list[str]) -> list[tuple[str, float, None]]:
        pairs = zip(*np.triu_indices(len(items), 1), strict=True)
        return [(f"working correlation({items[a]}, {items[b]})", self.correlations[a, b], None) for a, b in pairs]


STRUCTURES = {"independence": Independence, "exchangeable": Exchangeable, "unstructured": Unstructured}


def _divisor(n_pairs: np.ndarray, pearson: np.ndarray, n_weights: int) -> np.ndarray:
    """Too few pairs give a correlation of 0."""
    dispersion = pearson @ pearson / max(len(pearson) - n_weights, 1)
    return np.where(n_pairs > n_weights, (n_pairs - n_weights) * dispersion, np.inf)


def _inverses(correlations: np.ndarray) -> np.ndarray:
    try:
        roots = np.linalg.inv(np.linalg.cholesky(correlations))
    except np.linalg.LinAlgError:
        raise DesignError(
            "The pairs' correlations do not form a correlation matrix, as happens when the formula misses the items' "
            "means or persons are few. Add terms for the items, or choose 'exchangeable'."
        ) from None
    return roots.mT @ roots
