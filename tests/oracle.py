"""Slow, obvious versions of what the engine computes, and small simulated tests to try them on."""

import numpy as np
import polars as pl
from scipy import optimize, special, stats

GRID = np.linspace(-9, 9, 241)
CDFS = {"logit": special.expit, "probit": special.ndtr, "cloglog": stats.gumbel_l.cdf}


def probabilities(model, theta, a, b, c=0.0, cdf=special.expit):
    """(n_categories, ...) for one item with the step difficulties b, straight from the textbook formulas."""
    eta = [np.atleast_1d(a)[k % np.size(a)] * (theta - b_k) for k, b_k in enumerate(np.atleast_1d(b))]
    one, zero = np.ones_like(eta[0]), np.zeros_like(eta[0])
    if model == "binary":
        right = c + (1 - c) * cdf(eta[0])
        return np.array([1 - right, right])
    if model == "cumulative":
        return -np.diff([one, *map(cdf, eta), zero], axis=0)
    if model == "sequential":
        return -np.diff([*np.cumprod([one, *map(cdf, eta)], axis=0), zero], axis=0)
    logits = np.cumsum([zero, *eta], axis=0) if model == "adjacent" else np.array([zero, *eta])
    return special.softmax(logits, axis=0)


def likelihoods(scores, curves):
    """(n_persons, n_nodes) from each item's curves (n_categories, n_nodes). NaN is a missing score."""
    log_likelihood = np.zeros((len(scores), curves[0].shape[1]))
    for given, curve in zip(scores.T, curves, strict=True):
        seen = ~np.isnan(given)
        log_likelihood[seen] += np.log(curve[given[seen].astype(int)] + 1e-300)
    return np.exp(log_likelihood)


def marginal(scores, curves, mean=0.0, sd=1.0, grid=GRID):
    """Each person's log-likelihood, with theta normal."""
    density = stats.norm.pdf(grid, np.reshape(mean, (-1, 1)), np.reshape(sd, (-1, 1))) * (grid[1] - grid[0])
    return np.log((likelihoods(scores, curves) * density).sum(1))


def gradient(function, x, step=1e-5):
    return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))])


def hessian(function, x, step=1e-3):
    return gradient(lambda y: gradient(function, y, step), x, step)


def maximise(function, start):
    found = optimize.minimize(lambda x: -function(x), start, jac=lambda x: -gradient(function, x), tol=1e-5)
    return found.x, -found.fun


def draw(rng, curves):
    """One score for each person from (n_categories, n_persons)."""
    return (rng.random(curves.shape[1]) > np.cumsum(curves, axis=0)[:-1]).sum(0).astype(float)


def binary(rng, eta):
    return (rng.random(eta.shape) < special.expit(eta)).astype(float)


def wide(scores, **columns):
    """Items are called q01, q02, ..."""
    items = {f"q{i + 1:02}": pl.Series(column, nan_to_null=True).cast(pl.Int8) for i, column in enumerate(scores.T)}
    return pl.DataFrame({"id": np.arange(len(scores)), **columns, **items})


def item_table(n_items, **columns):
    return pl.DataFrame({"item": [f"q{i + 1:02}" for i in range(n_items)], **columns})


def estimate(fitted, term, column="estimate"):
    rows = pl.concat([fitted.parameters.drop("side"), fitted.variances])
    return rows.filter(pl.col("term") == term)[column][0]


def assert_near(fitted, truth):
    assert fitted.converged, fitted.notes
    for term, value in truth.items():
        assert abs(estimate(fitted, term) - value) < 3.3 * estimate(fitted, term, "se"), (term, estimate(fitted, term))
