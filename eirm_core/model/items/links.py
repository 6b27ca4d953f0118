"""Link functions: the probability of passing a step is F(eta), for a distribution function F."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

Sign = np.ndarray | float
LARGEST_LOG_HAZARD = 30.0  # beyond it, failing has a probability of 0 to any precision


class LinkFunction(ABC):
    """Failing a step has the probability 1 - F(eta) = G(-eta), where G is F's mirror image.

    Each method gives F where `sign` is 1, and G where it is -1. For a symmetric link they are the same.
    """

    logits_per_unit: ClassVar[float]  # near the middle of the curve
    logits_in_tail: ClassVar[float]  # far out, where a slope is judged to have run away
    is_symmetric: ClassVar[bool] = True
    sharpness: ClassVar[float] = 1.0  # a grid must be so many times finer than for a logistic curve of the same slope

    @abstractmethod
    def log_cdf(self, x: np.ndarray, sign: Sign = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """log F(x) and its derivative f(x) / F(x), in the shape of x."""

    @abstractmethod
    def density_slope(self, x: np.ndarray, sign: Sign = 1.0) -> np.ndarray:
        """f'(x) / f(x)."""

    @abstractmethod
    def quantile(self, p: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Roughly the intercept that gives the proportion p when a normal term of this variance is added to it."""


@dataclass(frozen=True)
class Logit(LinkFunction):
    logits_per_unit = logits_in_tail = 1.0

    def log_cdf(self, x: np.ndarray, sign: Sign = 1.0) -> tuple[np.ndarray, np.ndarray]:
        # In place: a fresh array costs more than the exponential that fills it.
        tail, value = np.copysign(x, -1.0), np.minimum(x, 0.0)
        value -= np.log1p(np.exp(tail, out=tail), out=tail)
        return value, np.exp(np.subtract(value, x, out=tail), out=tail)

    def density_slope(self, x: np.ndarray, sign: Sign = 1.0) -> np.ndarray:
        return -np.tanh(x / 2)

    def quantile(self, p: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return np.log(p / (1 - p)) * np.sqrt(1 + np.pi / 8 * variance)


@dataclass(frozen=True)
class Probit(LinkFunction):
    logits_per_unit = 1.702  # the logistic curve of 1.702 x lies within 0.01 of the normal ogive of x
    logits_in_tail = 2.0

    def log_cdf(self, x: np.ndarray, sign: Sign = 1.0) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import log_ndtr

        value = log_ndtr(x)
        return value, np.exp(-x * x / 2 - value) / np.sqrt(2 * np.pi)

    def density_slope(self, x: np.ndarray, sign: Sign = 1.0) -> np.ndarray:
        return -x

    def quantile(self, p: np.ndarray, variance: np.ndarray) -> np.ndarray:
        from scipy.special import ndtri

        return ndtri(p) * np.sqrt(1 + variance)


@dataclass(frozen=True)
class ComplementaryLogLog(LinkFunction):
    """F(x) = 1 - exp(-h) with the hazard h = exp(x), and so G(x) = exp(-h) with h = exp(-x)."""

    logits_per_unit = logits_in_tail = 2**0.5  # the ratio of the logistic distribution's SD to this one's
    is_symmetric = False
    sharpness = 2.0  # exp(-exp(x)) is bounded only within pi / 2 of the real line

    def log_cdf(self, x: np.ndarray, sign: Sign = 1.0) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import exprel

        log_hazard = np.minimum(sign * x, LARGEST_LOG_HAZARD)
        hazard = np.exp(log_hazard)
        # Each form of log(1 - exp(-h)) keeps its digits on one side of h = 1.
        log_passed = np.where(
            hazard < 1, log_hazard + np.log(exprel(-np.minimum(hazard, 1))), np.log1p(-np.exp(-np.maximum(hazard, 1)))
        )
        passes = np.greater(sign, 0)
        return np.where(passes, log_passed, -hazard), np.where(passes, np.exp(log_hazard - hazard - log_passed), hazard)

    def density_slope(self, x: np.ndarray, sign: Sign = 1.0) -> np.ndarray:
        return -np.expm1(np.minimum(sign * x, LARGEST_LOG_HAZARD)) * sign

    def quantile(self, p: np.ndarray, variance: np.ndarray) -> np.ndarray:
        mean, own_variance = -np.euler_gamma, np.pi**2 / 6
        return mean + (np.log(-np.log1p(-p)) - mean) * np.sqrt(1 + variance / own_variance)


LINKS: dict[str, LinkFunction] = {"logit": Logit(), "probit": Probit(), "cloglog": ComplementaryLogLog()}
