"""Scores from tables: each estimator tabulates what an outcome adds, and reads a score off a person's sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast, get_args

import numpy as np
import polars as pl

from eirm_core.arrays import summing
from eirm_core.errors import InputError
from eirm_core.model.items.curves import FINEST, MOST_NODES, Curves, Normal, Ruler, Terms
from eirm_core.model.shards import kernels as grid
from eirm_core.model.shards.shard import Shard
from eirm_core.results.scores import kernels

ScoreMethod = Literal["wle", "ml", "eap", "map"]
PRIOR_REACH = 8  # standard deviations


@dataclass(frozen=True)
class Peak:
    """ML, MAP and WLE each maximise the log-likelihood, plus nothing, the log-prior, or Warm's correction."""

    ruler: Ruler
    warm: bool
    prior: Normal

    @property
    def nodes(self) -> np.ndarray:
        return self.ruler.nodes

    def table(self, terms: Terms, cell: np.ndarray) -> np.ndarray:
        of_cells = [terms.information(), terms.skew()] if self.warm else [terms.information()]
        return np.hstack([terms.slope, (summing(cell) @ np.hstack(of_cells))[cell]])

    def estimates(self, sums: np.ndarray) -> np.ndarray:
        return self.under(sums, np.full(len(sums), float(self.prior.mean)), np.full(len(sums), self.prior.sd**-2.0))

    def under(self, sums: np.ndarray, mean: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """With a prior for each person."""
        found, mean = np.empty((2, len(sums))), np.ascontiguousarray(mean)
        kernels.summit(sums.reshape(len(sums), 2 + self.warm, -1), self.nodes, mean, precision, found)
        return np.array([self.ruler.theta(found[0]), (found[1] + precision) ** -0.5])


@dataclass(frozen=True)
class Mean:
    """The EAP, with the posterior's standard deviation."""

    nodes: np.ndarray
    prior: Normal

    def table(self, terms: Terms, cell: np.ndarray) -> np.ndarray:
        return terms.value

    def estimates(self, sums: np.ndarray) -> np.ndarray:
        ones, summary = np.ones(len(sums)), np.empty((3, len(sums)))
        grid.posterior(
            sums, self.nodes, ones * self.prior.mean, ones / self.prior.sd**2, ones, -32.0, np.empty_like(sums), summary
        )
        return np.array([summary[1], np.sqrt(summary[2])])


def known_method(method: str) -> ScoreMethod:
    if method not in get_args(ScoreMethod):
        raise InputError(f"There is no scoring method '{method}'. Choose from {', '.join(get_args(ScoreMethod))}.")
    return cast(ScoreMethod, method)


def estimator(curves: Curves, method: ScoreMethod, prior: Normal) -> Peak | Mean:
    if known_method(method) in ("wle", "ml"):
        return Peak(curves.ruler(), method == "wle", Normal(0.0, np.inf))
    low, high = prior.mean - PRIOR_REACH * prior.sd, prior.mean + PRIOR_REACH * prior.sd
    if method == "map":
        return Peak(curves.ruler(low, high), False, prior)
    information = curves.terms(curves.ruler().nodes).information().sum(0).max()
    spacing = min((information + prior.sd**-2) ** -0.5, FINEST / np.abs(curves.slopes).max())
    return Mean(np.linspace(low, high, min(8 * int(np.ceil((high - low) / spacing / 8)), MOST_NODES)), prior)


class Scorer:
    """Scores each domain from its own items alone. It is made on the driver and sent to every shard."""

    def __init__(self, curves: Curves, domain: np.ndarray, method: ScoreMethod, priors: Sequence[Normal]) -> None:
        """domain: (n_cells,) counts in `priors`."""
        cells = curves.cells
        self.belongs = (domain[cells.of_outcome, None] == np.arange(len(priors))).astype(float)
        self.estimators, self.tables = [], []
        for number, prior in enumerate(priors):
            own = Curves(cells, curves.intercepts, curves.slopes * (domain[cells.of_predictor] == number))
            self.estimators.append(found := estimator(own, method, prior))
            self.tables.append(found.table(own.terms(found.nodes), cells.of_outcome))

    def __call__(self, shard: Shard) -> np.ndarray:
        """(n_persons, n_domains, 2): theta and its standard error, in the partition's order; NaN without responses."""
        found = [one.estimates(shard.gather(table)) for one, table in zip(self.estimators, self.tables, strict=True)]
        responded = shard.gather(self.belongs)[..., None] > 0
        return shard.in_partition_order(np.where(responded, np.transpose(found, (2, 0, 1)), np.nan))


def score_columns(found: np.ndarray, domains: Sequence[str]) -> list[pl.Series]:
    return [
        pl.Series(column_name(name, domain, domains), found[:, d, k], nan_to_null=True)
        for d, domain in enumerate(domains)
        for k, name in enumerate(("theta", "se"))
    ]


def column_name(name: str, domain: str, domains: Sequence[str]) -> str:
    return f"{name}_{domain}" if len(domains) > 1 else name


def reliability(variance: np.ndarray, error: np.ndarray, method: ScoreMethod) -> np.ndarray:
    """From the scores' variance and mean squared error. Errors widen WLEs and MLs, and narrow the others."""
    return 1 - error / variance if method in ("wle", "ml") else variance / (variance + error)
