"""A normal prior on a product grid, without ever holding a person's full posterior.

With precision P and its smallest eigenvalue k, the density is a normal factor of precision k in each dimension, whose
centre depends on the person, times exp(-theta' (P - k I) theta / 2), which is shared by a whole stratum.
So all sums over the grid are matrix products with that one array.

Theta is measured from the stratum's mean. Where the correlation is high and a person's prior mean lies off its ridge,
the factors then peak so far from the posterior that their product underflows. Such persons get nearer origins.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from eirm_core.likelihood.persons.integral import Posterior
from eirm_core.model.parameters.map import Values

WORKING_SET = 1 << 17  # numbers in the largest intermediate array, to stay in the cache
LEAST_MASS = np.exp(-250)  # factors and kernels are cut off at exp(-300)
DEEPEST = 150.0  # in logs, that a posterior may lie below its factors' peaks around a near origin


class SplitNormal:
    def __init__(self, values: Values, nodes: np.ndarray, stratum: np.ndarray) -> None:
        self.nodes, self.stratum, self.means = nodes, stratum, values.means
        self.needs_near_origins = False
        # Each person's kernel, and each kernel's stratum and origin.
        self._kernel_of, self._strata, self._origins = stratum, np.arange(len(values.means)), values.means
        inverse = np.linalg.inv(values.factors)
        self.precisions = inverse.mT @ inverse
        self.smallest = np.linalg.eigvalsh(self.precisions)[:, 0]
        self.own_precision = self.smallest[stratum]
        self._index = stratum if len(inverse) > 1 else np.zeros(1, int)  # one stratum broadcasts
        self.inverse_factor, self.precision = inverse[self._index], self.precisions[self._index]
        self._log_constant = (np.linalg.slogdet(inverse)[1] - len(nodes) / 2 * np.log(2 * np.pi))[self._index]
        self._kernels: dict[tuple[int, int], np.ndarray] = {}

    def centres(self, prior_mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each dimension's centres (d, n_persons), and the log of the constant that restores the density."""
        if len(self.nodes) == 1:
            return np.ascontiguousarray(prior_mean.T), self._log_constant + np.zeros(len(prior_mean))
        origin = self._near_origins(prior_mean) if self.needs_near_origins else self.means[self._index]
        pull = product(self.precision, (prior_mean - origin)[..., None])[..., 0]
        shift = pull / self.own_precision[:, None]
        constant = self._log_constant + (pull * (shift - (prior_mean - origin))).sum(1) / 2
        return np.ascontiguousarray((origin + shift).T), constant

    def _near_origins(self, prior_mean: np.ndarray) -> np.ndarray:
        """(n, d) from a lattice in P (prior mean - stratum's mean). Persons at one point of it share a kernel."""
        spacing = 2 * DEEPEST / np.ptp(self.nodes, axis=1).sum()
        pull = product(self.precision, (prior_mean - self.means[self._index])[..., None])[..., 0]
        points = np.column_stack([self.stratum, np.round(pull / spacing)])
        points, self._kernel_of = np.unique(points, axis=0, return_inverse=True)
        self._strata, self._kernels = points[:, 0].astype(int), {}
        departures = np.linalg.solve(self.precisions[self._strata], spacing * points[:, 1:, None])[..., 0]
        self._origins = self.means[self._strata] + departures
        return self._origins[self._kernel_of]

    def posterior(
        self, log_likelihood: np.ndarray, residual: np.ndarray, mean: np.ndarray, covariance: np.ndarray
    ) -> Posterior:
        mean_score, factor_score = self.scores(1.0, residual, covariance + residual[..., None] * residual[..., None, :])
        bend = self.precision - product(self.precision, product(covariance, self.precision))
        return Posterior(log_likelihood, mean, covariance, mean_score, bend, factor_score)

    def scores(
        self, constant: float | np.ndarray, linear: np.ndarray, square: np.ndarray, persons: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scores of the prior's mean and factor, which are linear in 1, the residual e and e e'."""
        rows = slice(None) if persons is None or len(self.precision) == 1 else persons
        precision, inverse = self.precision[rows], self.inverse_factor[rows].mT
        return product(precision, linear[..., None])[..., 0], product(
            precision, product(square, inverse)
        ) - constant * inverse

    def couple(self, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """From the dimensions' factors (d, n, size): marginal posteriors, the total mass, means and covariances."""
        n_dimensions, n_persons, _ = factors.shape
        marginals, second = np.empty_like(factors), np.empty((n_persons, n_dimensions, n_dimensions))
        for persons, number in self._batches(np.arange(n_persons), 2):
            plain = [factor[persons, None] for factor in factors]
            for d, nodes in enumerate(self.nodes):
                # Leave d open. Each pair's moment is taken once, when the later of the two is open.
                earlier = [np.concatenate([f, f * n], 1) for f, n in zip(plain[:d], self.nodes, strict=False)]
                sums = contract(self._kernel(number, d), earlier + plain[d + 1 :]) * plain[d]
                marginals[d, persons] = sums[:, 0]
                second[persons, d, d] = sums[:, 0] @ nodes**2
                for e in range(d):
                    second[persons, d, e] = second[persons, e, d] = sums[:, 1 << (d - 1 - e)] @ nodes
        mass = marginals[0].sum(1) + 1e-300
        marginals /= mass[:, None]
        mean = np.einsum("dnq,dq->nd", marginals, self.nodes)
        return marginals, mass, mean, second / mass[:, None, None] - mean[:, :, None] * mean[:, None]

    def moments(self, persons: np.ndarray, functions: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """(n, product of the k): the grid sum of every product of one function (n, k, size) from each dimension."""
        moments = np.empty((len(persons), int(np.prod([f.shape[1] for f in functions]))))
        for rows, number in self._batches(persons, functions[-1].shape[1]):
            moments[rows] = contract(self._kernel(number, 0), [f[rows] for f in functions])[..., 0]
        return moments

    def _batches(self, persons: np.ndarray, n_functions: int) -> Iterator[tuple[np.ndarray, int]]:
        """Positions in `persons` that share a kernel, and its number."""
        size = max(WORKING_SET // (n_functions * self.nodes.shape[1] ** (len(self.nodes) - 1)), 64)
        for number in np.unique(self._kernel_of[persons]).tolist():
            rows = np.flatnonzero(self._kernel_of[persons] == number)
            for start in range(0, len(rows), size):
                yield rows[start : start + size], number

    def _kernel(self, number: int, leading: int) -> np.ndarray:
        """The coupling term with one dimension's axis first. Only the last kernel's are kept."""
        if (number, leading) not in self._kernels:
            axes, stratum = np.ix_(*(self.nodes - self._origins[number, :, None])), self._strata[number]
            rest = self.precisions[stratum] - self.smallest[stratum] * np.eye(len(self.nodes))
            square = np.asarray(sum(rest[d, e] * axes[d] * axes[e] for d, e in np.ndindex(rest.shape)))
            self._kernels = {key: kernel for key, kernel in self._kernels.items() if key[0] == number}
            self._kernels[number, leading] = np.exp(np.maximum(-np.moveaxis(square, leading, 0) / 2, -300), order="C")
        return self._kernels[number, leading]

    def has_underflowed(self, mass: np.ndarray) -> bool:
        """If so, `centres` takes near origins from now on, and the sums must be made again."""
        is_first = not self.needs_near_origins
        self.needs_near_origins |= bool(mass.min() < LEAST_MASS)
        return is_first and self.needs_near_origins


def contract(kernel: np.ndarray, functions: Sequence[np.ndarray]) -> np.ndarray:
    """Sum the kernel's last axes against functions (n, k, size): (n, product of the k, the axes left open)."""
    n, _, size = functions[-1].shape
    sums = (functions[-1].reshape(-1, size) @ kernel.reshape(-1, size).T).reshape(n, -1, kernel.size // size)
    for function in reversed(functions[:-1]):
        sums = (function @ sums.reshape(n, -1, size).mT).reshape(n, -1, sums.shape[2] // size)
    return sums


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right for stacks of small matrices; numpy's own is slow where they are 1 by 1."""
    return left * right if left.shape[-1] == 1 else left @ right
