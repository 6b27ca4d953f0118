"""Whether Markov chains have mixed, after Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

Each function takes draws (n_chains, n_draws) of one quantity.
"""

import numpy as np
from scipy.special import ndtri


def rhat(draws: np.ndarray) -> float:
    """Of the ranks of half chains, or of their distances from the median if that is worse."""
    halves = _halves(draws)
    ratios = [np.divide(*_variances(_normal_scores(own))) for own in (halves, np.abs(halves - np.median(halves)))]
    return float(np.sqrt(max(ratios)))


def effective_size(draws: np.ndarray) -> float:
    """For the bulk of the distribution. Autocorrelations count while their pairs stay positive and falling."""
    scores = _normal_scores(_halves(draws))
    n, (pooled, within) = scores.shape[1], _variances(scores)
    power = np.abs(np.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * n)) ** 2
    correlation = 1 - (within - np.fft.irfft(power.mean(0))[:n] / n) / pooled
    correlation[0] = 1
    pairs = np.minimum.accumulate(correlation[: n - n % 2].reshape(-1, 2).sum(1))
    return float(scores.size / max(2 * pairs[pairs > 0].sum() - 1, 1 / np.log10(scores.size)))


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    rank = np.empty(draws.size)
    rank[np.argsort(draws, axis=None)] = np.arange(1, draws.size + 1)
    return ndtri((rank - 3 / 8) / (draws.size + 1 / 4)).reshape(draws.shape)


def _variances(draws: np.ndarray) -> tuple[float, float]:
    """Pooled over the chains, and within them."""
    n, within = draws.shape[1], draws.var(1, ddof=1).mean()
    return (n - 1) / n * within + draws.mean(1).var(ddof=1), within
