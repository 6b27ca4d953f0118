"""Response families. Each turns linear predictors into the log-probability of a score, with its derivatives.

`eta` has the predictors of one item on its first axis; `score` broadcasts against the other axes.
The same code serves the grid's tables and the adaptive rule.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eirm_core.model.items.links import LinkFunction, Logit

_TINY = 1e-300


class LogProbability(NamedTuple):
    """value: (...); gradient in eta: (n_predictors, ...); curvature, its negative Hessian, on request."""

    value: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray | None = None


@dataclass(frozen=True)
class Family(ABC):
    n_categories: int
    link: LinkFunction

    @property
    def n_steps(self) -> int:
        return self.n_categories - 1

    @property
    def n_predictors(self) -> int:
        return self.n_steps

    @property
    def is_exponential(self) -> bool:
        """Whether two scores' gradients differ by a constant, so that their curvatures are the same."""
        return False

    @abstractmethod
    def log_probability(self, eta: np.ndarray, score: np.ndarray, curvature: bool = False) -> LogProbability: ...

    @abstractmethod
    def odds(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many responses stand for and against each step: (..., n_categories) -> twice (..., n_steps)."""

    def categories(self, eta: np.ndarray, curvature: bool = False) -> LogProbability:
        """Every score at once, on a new axis after those of the predictors."""
        every = np.broadcast_to(eta[:, None], (len(eta), self.n_categories, *eta.shape[1:]))
        return self.log_probability(every, _leading(np.arange(self.n_categories), eta.ndim), curvature)

    def information(self, eta: np.ndarray) -> np.ndarray:
        """Expected curvature (n_predictors, n_predictors, ...), which is never indefinite."""
        value, gradient, _ = self.categories(eta)
        return np.einsum("jk...,lk...->jl...", gradient * np.exp(value), gradient)


class Sequential(Family):
    """Step m is tried only by those who passed step m - 1. With one step this is the binary model."""

    @property
    def is_exponential(self) -> bool:
        return self.n_steps == 1 and isinstance(self.link, Logit)

    def log_probability(self, eta: np.ndarray, score: np.ndarray, curvature: bool = False) -> LogProbability:
        step = _leading(np.arange(self.n_steps), eta.ndim)
        sign = (score > step).astype(float) - (score == step)
        x = sign * eta
        value, ratio = self.link.log_cdf(x, sign)
        bend = _diagonal(sign**2 * ratio * (ratio - self.link.density_slope(x, sign))) if curvature else None
        ratio *= sign
        return LogProbability(value[0] if self.n_steps == 1 else (value * sign**2).sum(0), ratio, bend)

    def odds(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _at_least(counts), counts[..., :-1]


class Cumulative(Family):
    """Step m compares scores of m and above with those below. Predictors out of order give NaN."""

    def log_probability(self, eta: np.ndarray, score: np.ndarray, curvature: bool = False) -> LogProbability:
        step = _leading(np.arange(self.n_steps), eta.ndim)
        upper, lower = score == step + 1, score == step
        log_cdf, ratio = self.link.log_cdf(eta)
        log_upper = (log_cdf * upper).sum(0)
        log_lower = np.where(score == self.n_steps, -np.inf, (log_cdf * lower).sum(0))
        with np.errstate(invalid="ignore"):
            value = log_upper + np.log(_TINY - np.expm1(log_lower - log_upper))
        sign = upper.astype(float) - lower
        gradient = sign * ratio * np.exp(sign**2 * (log_cdf - value))
        if not curvature:
            return LogProbability(value, gradient)
        return LogProbability(value, gradient, _outer(gradient) - _diagonal(gradient * self.link.density_slope(eta)))

    def odds(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _at_least(counts), counts.cumsum(-1)[..., :-1]


class _Softmax(Family):
    @property
    def is_exponential(self) -> bool:
        return True

    @property
    @abstractmethod
    def sums(self) -> np.ndarray:
        """(n_categories, n_steps): which predictors add up to each category's logit."""

    def categories(self, eta: np.ndarray, curvature: bool = False) -> LogProbability:
        """The scores share one softmax and one curvature."""
        scores = _leading(np.arange(self.n_categories), eta.ndim)
        value, gradient, bend = self.log_probability(eta[:, None], scores, curvature)
        return LogProbability(value, gradient, None if bend is None else np.repeat(bend, self.n_categories, 2))

    def log_probability(self, eta: np.ndarray, score: np.ndarray, curvature: bool = False) -> LogProbability:
        sums = self.sums
        logits = np.tensordot(sums, eta, 1)
        peak = logits.max(0)
        weights = np.exp(logits - peak)
        total = weights.sum(0)
        probabilities = weights / total
        taken = np.moveaxis(sums[np.broadcast_to(score, np.broadcast_shapes(score.shape, (1,) * peak.ndim))], -1, 0)
        expected = np.tensordot(sums.T, probabilities, 1)
        bend = np.tensordot(_outer(sums.T), probabilities, 1) - _outer(expected) if curvature else None
        return LogProbability((taken * eta).sum(0) - peak - np.log(total), taken - expected, bend)


class Adjacent(_Softmax):
    """Step m compares score m with m - 1: partial credit and rating scale models."""

    @property
    def sums(self) -> np.ndarray:
        return np.tri(self.n_categories, self.n_steps, -1)

    def odds(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return counts[..., 1:], counts[..., :-1]


class Baseline(_Softmax):
    """Step m compares score m with 0: the nominal model."""

    @property
    def sums(self) -> np.ndarray:
        return np.eye(self.n_categories, self.n_steps, -1)

    def odds(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return counts[..., 1:], np.repeat(counts[..., :1], self.n_steps, -1)


class Guessing(Family):
    """P(1) = c + (1 - c) F(eta[0]), where eta[1] is the logit of c."""

    @property
    def n_predictors(self) -> int:
        return 2

    def log_probability(self, eta: np.ndarray, score: np.ndarray, curvature: bool = False) -> LogProbability:
        # A wrong answer is two failures, to know and to guess; a right answer is its complement.
        log_unknown, ratio = self.link.log_cdf(-eta[0], -1.0)
        log_unlucky, guess = Logit().log_cdf(-eta[1])
        log_wrong = log_unknown + log_unlucky
        log_right = np.log(_TINY - np.expm1(log_wrong))
        wrong_gradient = -np.stack([ratio, guess])
        factor = np.where(score == 1, -np.exp(log_wrong - log_right), 1.0)
        value, gradient = np.where(score == 1, log_right, log_wrong), factor * wrong_gradient
        if not curvature:
            return LogProbability(value, gradient)
        wrong_bend = _diagonal(
            np.stack([ratio * (ratio - self.link.density_slope(-eta[0], -1.0)), guess * (1 - guess)])
        )
        return LogProbability(value, gradient, factor * (wrong_bend + (factor - 1) * _outer(wrong_gradient)))

    def odds(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        guessed = np.minimum(counts[..., :1] / 4, 0.8 * counts[..., 1:])  # a start, as if c were 0.2
        return counts[..., 1:] - guessed, counts[..., :1] + guessed


def _leading(values: np.ndarray, ndim: int) -> np.ndarray:
    return values.reshape(-1, *[1] * (ndim - 1))


def _at_least(counts: np.ndarray) -> np.ndarray:
    return counts[..., ::-1].cumsum(-1)[..., ::-1][..., 1:]


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, None] * vectors[None]


def _diagonal(vectors: np.ndarray) -> np.ndarray:
    return np.eye(len(vectors)).reshape(len(vectors), len(vectors), *[1] * (vectors.ndim - 1)) * vectors
