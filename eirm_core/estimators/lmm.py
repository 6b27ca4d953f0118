"""The scores as Gaussian responses: the linear mixed model of statsmodels, or least squares without random terms."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.linalg import block_diag
from statsmodels.regression.linear_model import OLS
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

from eirm_core.errors import DesignError
from eirm_core.estimators.assemble import assemble
from eirm_core.estimators.problem import Problem, Rows
from eirm_core.model import register as sides
from eirm_core.model.covariance import NONE
from eirm_core.model.shard import summing
from eirm_core.results.fit import Fit

GAIN = 1e-4  # the deviance that a converged search may still expect to gain


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray
    covariance: np.ndarray
    factor: np.ndarray
    residual_variance: float
    deviance: float
    converged: bool = True
    passes: int = 1


class SignedMixedLM(MixedLM):
    """The library's gradient assumes a factor with a positive diagonal, which a search near a boundary leaves."""

    def score(self, params: np.ndarray, profile_fe: bool = True) -> np.ndarray:
        rows, columns = np.tril_indices(self.k_re)
        return super().score(params, profile_fe) * np.where(params[rows == columns] < 0, -1, 1)[columns]


def estimate(problem: Problem) -> Fit:
    model, rows = problem.model, _rows(problem)
    design, y = problem.dense(rows), problem.score - rows.offset
    if len(y) <= design.shape[1]:
        raise DesignError("The model has as many weights as responses, and so no residual. Remove a term.")
    index = np.full(2 * [rows.loadings.shape[1]], NONE)
    for dimensions, block in model.of_persons:
        index[np.ix_(dimensions, dimensions)] = block.index
    random = np.flatnonzero(np.diag(index) != NONE)
    index = index[np.ix_(random, random)]
    free = index != NONE
    found = _mixed(problem, y, design, rows.loadings[:, random], free) if free.any() else _plain(y, design, problem)
    x = np.zeros(len(model.start))
    x[rows.fixed], x[index[free]] = found.weights, found.factor[free]
    covariance = block_diag(found.covariance, np.zeros((free.sum(), free.sum())))
    estimated = np.append(rows.fixed, index[free])
    fit = assemble(
        problem, x, covariance, estimated, converged=found.converged, passes=found.passes, deviance=found.deviance
    )
    residual = pl.DataFrame(
        {"term": ["var(Residual)", "sd(Residual)"], "estimate": found.residual_variance ** np.array([1, 0.5])}
    )
    return replace(
        fit,
        n_parameters=fit.n_parameters + 1,
        items=fit.items.select("item", "model", "n", "status").with_columns(
            model=pl.when(pl.col("n") > 0).then(pl.lit("linear"))
        ),
        parameters=pl.concat([fit.parameters, residual[:1].with_columns(side=pl.lit(sides.VARIANCE))], how="diagonal"),
        covariance=block_diag(fit.covariance, 0.0),
        variances=pl.concat([fit.variances, residual], how="diagonal"),
    )


def _rows(problem: Problem) -> Rows:
    model, spec = problem.model, problem.spec
    if spec.model != "rasch" or model.design.placement.names_steps:
        raise DesignError(
            "The method 'lmm' takes scores as numbers, so it has no `model` and no `step`. Leave them out."
        )
    has_strata = len(model.design.persons.strata) > 1
    if model.of_levels or model.shared or has_strata or any(block.is_tied for block in model.covariances):
        raise DesignError(
            f"The method 'lmm' takes only random terms of the form (... | {problem.dataset.id}), "
            "with one covariance for all persons. Make the others fixed."
        )
    problem.require_identified()
    return problem.rows()


def _mixed(problem: Problem, y: np.ndarray, design: np.ndarray, loadings: np.ndarray, free: np.ndarray) -> Linear:
    size = np.sqrt((loadings**2).mean(0))  # its search starts at unit variances
    mask = MixedLMParams.from_components(np.ones(design.shape[1]), 1.0 * (free | free.T))
    model = SignedMixedLM(y, design, problem.person, loadings / size)
    with warnings.catch_warnings(action="ignore"):
        result = model.fit(
            reml=problem.spec.reml,
            free=mask,
            method="bfgs",
            full_output=True,
            maxiter=problem.spec.max_passes,
            gtol=1e-6,
        )
    between = np.asarray(result.cov_re) + 1e-14 * np.eye(len(size))
    factor, search = np.linalg.cholesky(between) / size[:, None], result.hist[-1]
    # At a singular covariance, rounding stops the search with nothing left to gain, and spoils the library's errors.
    converged = search["warnflag"] != 1 and len(y) * search["gopt"] @ search["Hinv"] @ search["gopt"] < GAIN
    information = _information(design, loadings @ factor / np.sqrt(result.scale), problem.person) / result.scale
    covariance = np.linalg.inv(information)
    return Linear(result.fe_params, covariance, factor, result.scale, -2 * result.llf, converged, search["fcalls"])


def _information(design: np.ndarray, loadings: np.ndarray, person: np.ndarray) -> np.ndarray:
    """X' V^-1 X, for unit residuals and standard normal effects of persons with these loadings."""
    by_person = summing(person)
    own, links = (np.stack([by_person @ (z[:, None] * matrix) for z in loadings.T], 1) for matrix in (loadings, design))
    return design.T @ design - np.tensordot(links, np.linalg.solve(own + np.eye(own.shape[1]), links), ([0, 1], [0, 1]))


def _plain(y: np.ndarray, design: np.ndarray, problem: Problem) -> Linear:
    result, reml = OLS(y, design).fit(), problem.spec.reml
    n = result.df_resid if reml else len(y)
    variance = result.ssr / n
    deviance = n * (1 + np.log(2 * np.pi * variance)) + reml * np.linalg.slogdet(design.T @ design)[1]
    return Linear(result.params, variance * result.normalized_cov_params, np.zeros((0, 0)), variance, float(deviance))
