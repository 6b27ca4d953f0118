"""One pass over one shard. Threads and Spark executors run exactly this, and the driver adds up the results."""

from dataclasses import dataclass, field

import numpy as np

from eirm_core.engine import Arrays
from eirm_core.likelihood.levels.mixing import above_persons
from eirm_core.likelihood.persons.integral import Integrand, Need
from eirm_core.likelihood.persons.rules import Adaptive
from eirm_core.likelihood.population import PopulationTally
from eirm_core.likelihood.score_variance import ScoreColumns, ScoreVariance
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard


@dataclass(frozen=True)
class PassSums:
    """`reach` (2, d): how far the prior means lie below and above their stratum's, at the most."""

    log_likelihood: float
    reach: np.ndarray
    cells: list[np.ndarray] = field(default_factory=list)
    population: list[np.ndarray] = field(default_factory=list)
    score_variance: list[np.ndarray] = field(default_factory=list)

    def __add__(self, other: "PassSums") -> "PassSums":
        pairs = (
            (self.cells, other.cells),
            (self.population, other.population),
            (self.score_variance, other.score_variance),
        )
        added = ([a + b for a, b in zip(*pair, strict=True)] for pair in pairs)
        return PassSums(self.log_likelihood + other.log_likelihood, np.maximum(self.reach, other.reach), *added)


@dataclass(frozen=True)
class Sweep:
    """
    precisions : (n_strata, d, d) for the regressors' curvature
    columns    : given when the variance of the scores is wanted
    with_gram  : False if the driver has the products of the given regressors from an earlier pass
    """

    need: Need
    values: Values
    integrand: Integrand
    level_rules: tuple[Adaptive, ...]
    weight_scale: float
    precisions: np.ndarray | None
    columns: ScoreColumns | None
    sandwich: bool
    with_gram: bool

    def __call__(self, arrays: Arrays) -> PassSums:
        shard = Shard(**arrays)
        persons = self.integrand.open(shard)
        nesting = above_persons(shard, self.values, persons, self.level_rules)
        unit_weight = shard.unit_weight * self.weight_scale
        weights = shard.weight * unit_weight
        population = PopulationTally(shard, self.values)
        score_variance = (
            ScoreVariance(shard, nesting, self.columns, unit_weight, self.sandwich) if self.columns else None
        )
        log_likelihood, reach = nesting.log_likelihood(unit_weight), np.zeros((2, self.values.n_dimensions))
        for nodes in nesting.stacks():
            if self.values.regression.size:
                departure = nodes.persons.prior_mean - self.values.means[shard.stratum]
                reach = np.maximum(reach, [-departure.min((0, 1)), departure.max((0, 1))])
            if score_variance:
                score_variance.add_terms(nodes)
            if self.need > Need.VALUE:
                posterior = nodes.persons.at(shares := weights * nodes.share)
                population.add(nodes, posterior, shares)
                if score_variance:
                    score_variance.add_population(nodes, posterior)
        if log_likelihood is None:  # there was one node, and the persons are the units
            log_likelihood = weights @ (posterior.log_likelihood if self.need else nodes.persons.log_likelihood())[0]
        if self.need == Need.VALUE:
            return PassSums(log_likelihood, reach)
        of_population = [
            *population.sums(self.precisions, self.with_gram),
            nesting.class_sizes(unit_weight),
            nesting.unit_sums(unit_weight),
        ]
        return PassSums(
            log_likelihood, reach, persons.cell_sums(), of_population, score_variance.sums() if score_variance else []
        )
