"""Bayesian estimation: runs the chains and describes the posterior."""

import numpy as np
import polars as pl

from eirm_core.arrays import summing
from eirm_core.errors import listed
from eirm_core.estimation.common.delta import Derived
from eirm_core.estimation.common.effects import effects_of
from eirm_core.estimation.common.estimate import Estimate
from eirm_core.estimation.common.problem import DesignRows, EstimationProblem
from eirm_core.estimation.linear.chains import effective_size, rhat
from eirm_core.estimation.linear.sampler import GibbsSampler
from eirm_core.model.design.cell_design import joined
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.covariance import NONE, Covariance

MAX_RHAT, FEWEST_EFFECTIVE = 1.05, 100
MAX_KEPT = 200_000_000
INTERVAL = (0.025, 0.975)
ALL_ITEMS = "(all)"


def estimate(problem: EstimationProblem) -> Estimate:
    sampler, spec, model = GibbsSampler(problem), problem.spec, problem.model
    rows = sampler.equations.rows
    if spec.chains * spec.draws * (len(model.start) + len(rows.parameters)) > MAX_KEPT:
        raise spec.estimator.refusal(f"with that many draws, since it keeps at most {MAX_KEPT:,} numbers")
    chains = list(problem.engine.map(sampler.run, np.random.SeedSequence(spec.seed).spawn(spec.chains)))
    x, weights = np.vstack([chain.x for chain in chains]), np.vstack([chain.weights for chain in chains])
    x[:, rows.parameters[rows.parameters >= 0]] = weights[:, rows.parameters >= 0]
    draws = {model.parameters.names[k]: x[:, k] for k in rows.fixed}
    for block in model.covariances:
        draws |= _entries(block, x)
    draws |= _explained(problem, x) | _effect_draws(rows, weights)
    posterior = _summary(draws, spec.chains)
    unmixed = posterior.filter((pl.col("rhat") > MAX_RHAT) | (pl.col("ess") < FEWEST_EFFECTIVE))["term"].to_list()
    warning = (
        f"The chains have not mixed for {listed(unmixed)}: R-hat is above {MAX_RHAT} or the effective sample size "
        f"below {FEWEST_EFFECTIVE}. Do not use the estimates; raise `draws` and `warmup`, or simplify the model."
    )
    estimated = np.flatnonzero(~np.equal(model.parameters.sides, sides.EFFECT))
    chain, draw = np.indices((spec.chains, spec.draws)).reshape(2, -1)
    p = np.vstack([own.exceeds for own in chains]).mean(0)
    return Estimate.of(
        problem,
        x.mean(0),
        np.atleast_2d(np.cov(x[:, estimated], rowvar=False)),
        estimated,
        converged=not unmixed,
        passes=spec.chains * (spec.warmup + spec.draws),
        effects=_effects(rows, weights),
        notes=[warning] if unmixed else [],
        posterior_tables={
            "draws": pl.DataFrame({".chain": chain, ".draw": draw} | draws),
            "posterior": posterior,
            "predictive_checks": pl.DataFrame({"item": [ALL_ITEMS, *problem.item_names], "p": np.roll(p, 1)}),
        },
    )


def _entries(block: Covariance, x: np.ndarray) -> dict[str, np.ndarray]:
    """Draws of the variances and covariances.

    In x, they replace the draws of the factor, carried back by the tangent at their mean. The fit's tables,
    which go forward by that tangent, then show posterior means and standard deviations.
    """
    free = block.index != NONE
    factors = np.where(free, x[:, block.index], 0)
    matrices, places = factors @ factors.mT, np.argwhere(free)[: 1 if block.is_tied else None]
    rows, columns = places.T
    centre, entries = np.zeros(x.shape[1]), matrices[:, rows, columns]
    centre[block.index[free]] = np.linalg.cholesky(matrices.mean(0))[free]
    tangent = Derived.numerically(lambda at: block.matrix(at)[rows, columns], centre, block.parameters).gradient
    moves = np.linalg.solve(tangent.toarray()[:, block.parameters], (entries - entries.mean(0)).T).T
    x[:, block.parameters] = centre[block.parameters] + moves
    return {block.name(row, column): own for (row, column), own in zip(places, entries.T, strict=True)}


def _explained(problem: EstimationProblem, x: np.ndarray) -> dict[str, np.ndarray]:
    """With random items: the squared correlation of their difficulties with what the fixed terms predict."""
    model = problem.model
    of_items = [own.index.ravel() for own, _ in model.shared if own.random.by == ("item",)]
    if not of_items:
        return {}
    places, by_item = model.parameters.positions.coefficients[:, 0, 0], summing(model.design.on_items.item)
    mean = (by_item @ model.parameters.matrix[places]).toarray() / by_item.sum(1)[:, None]
    mean -= mean.mean(0)
    fixed = np.flatnonzero(np.equal(model.parameters.sides, sides.ITEM))
    if np.allclose(mean[:, fixed], 0):
        return {}
    predicted, whole = (x[:, own] @ mean[:, own].T for own in (fixed, np.concatenate([fixed, *of_items])))
    return {"r_squared(item)": (predicted * whole).sum(1) ** 2 / (predicted**2).sum(1) / (whole**2).sum(1)}


def _effect_draws(rows: DesignRows, weights: np.ndarray) -> dict[str, np.ndarray]:
    return {
        f"{joined(term, f'{units.covariance.level}[{label}]')} (random)": weights[:, column]
        for units in rows.units
        for label, columns in zip(units.labels, units.columns, strict=True)
        for term, column in zip(units.covariance.terms, columns, strict=True)
    }


def _effects(rows: DesignRows, weights: np.ndarray) -> list[pl.DataFrame]:
    mean, sd, (lower, upper) = weights.mean(0), weights.std(0, ddof=1), np.quantile(weights, INTERVAL, 0)
    return [
        effects_of(units, mean, sd).with_columns(lower=lower[units.columns.ravel()], upper=upper[units.columns.ravel()])
        for units in rows.units
    ]


def _summary(draws: dict[str, np.ndarray], n_chains: int) -> pl.DataFrame:
    by_chain = ((term, own.reshape(n_chains, -1)) for term, own in draws.items())
    rows = [
        (term, own.mean(), own.std(ddof=1), *np.quantile(own, INTERVAL), rhat(own), effective_size(own))
        for term, own in by_chain
    ]
    return pl.DataFrame(rows, ["term", "mean", "sd", "lower", "upper", "rhat", "ess"], orient="row")
