"""What the rest of the engine asks of a rule that integrates over one person's latent values."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from eirm_core.likelihood.information.terms import CellTerms
from eirm_core.model.shards.shard import Shard

Block = tuple[np.ndarray, np.ndarray]
"""Positions (n, k) in the flat values, and the symmetric matrices (n, k, k) that belong there."""


class Need(IntEnum):
    """What a pass returns; each includes those before it."""

    VALUE = 0
    GRADIENT = 1
    CURVATURE = 2
    INFORMATION = 3


@dataclass(frozen=True)
class Posterior:
    """Each person's marginal log-likelihood at a given prior mean, with what follows from it.

    mean, covariance      : (n, d) and (n, d, d), of theta given the responses
    mean_score, mean_bend : first and negative second derivative in the prior mean
    factor_score          : (n, d, d) derivative in the covariance factor
    """

    log_likelihood: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    mean_score: np.ndarray
    mean_bend: np.ndarray
    factor_score: np.ndarray


@dataclass(frozen=True)
class ScoreTerms:
    """The complete-data scores of some persons, each as a combination of orthonormal functions of theta.

    The first function is 1, and the population's coefficients on it are not read.

    mean_score   : (any number of terms, n, d)
    factor_score : (as many, n, d, d)

    For a stack of several nodes:

    effect_score : (n_regressors, as many, n, d) in the weights of the nodes' regressors
    by_node      : (terms of the cells, n_nodes, n), the functions' posterior means
    """

    persons: np.ndarray
    cells: CellTerms
    mean_score: np.ndarray
    factor_score: np.ndarray
    effect_score: np.ndarray | None = None
    by_node: np.ndarray | None = None


class Persons(Protocol):
    """A shard's persons under one rule and one set of values."""

    def log_likelihood(self, prior_mean: np.ndarray) -> np.ndarray: ...

    def at(self, prior_mean: np.ndarray, weights: np.ndarray | None = None) -> Posterior:
        """With weights, also add these persons to the cells' sums."""

    def cell_sums(self) -> list[np.ndarray]: ...

    def score_terms(self, prior_mean: np.ndarray, with_scores: bool) -> Iterator[ScoreTerms]:
        """Without `with_scores`, the first term may be left at zero."""


class Integrand(Protocol):
    """Made on the driver for one pass, and sent to every shard."""

    def open(self, shard: Shard) -> Persons: ...

    def gradient(self, cell_sums: list[np.ndarray]) -> np.ndarray:
        """In `Values.coefficients`."""

    def curvature(self, cell_sums: list[np.ndarray], observed: bool) -> list[Block]:
        """Of the complete-data log-likelihood in `Values.coefficients`: expected, unless `observed`."""
