"""What every fit statistic starts from: each person's posterior on the grid, and each response's residual there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eirm_core.engine import Arrays
from eirm_core.errors import DesignError
from eirm_core.likelihood.levels.nesting import Nesting
from eirm_core.likelihood.persons.grid import GridTables
from eirm_core.likelihood.persons.rules import Adaptive
from eirm_core.likelihood.solution import Solution
from eirm_core.model.shards.shard import Shard
from eirm_core.results.record.record import FitRecord


def solution_of(fit: FitRecord) -> Solution:
    fit.specification.estimator.require_population("this statistic")
    if fit.solution is None:
        raise DesignError("A fit that was loaded holds no responses to compare it with. Fit the model again.")
    return fit.solution


@dataclass(frozen=True)
class Posteriors:
    tables: GridTables
    level_rules: tuple[Adaptive, ...]
    weight_scale: float

    @classmethod
    def of(cls, solution: Solution) -> "Posteriors":
        accuracy, values = solution.accuracy, solution.values
        rules = accuracy.rules(values, accuracy.test_information(values))
        tables = rules.integrand(solution.model, values)
        if not isinstance(tables, GridTables):
            raise DesignError(
                "Fit statistics need a model that is integrated on the grid: persons who differ in ability, each item "
                "on one dimension, no continuous person-by-item predictor, and `nodes` left out."
            )
        return cls(tables, rules.levels, solution.model.first_pass.weight_scale)

    def open(self, arrays: Arrays) -> tuple[Shard, np.ndarray, np.ndarray]:
        """The shard, its persons' weights, and their posteriors (n_persons, d, size), each of which sums to 1."""
        shard = Shard(**arrays)
        persons = self.tables.open(shard)
        for nodes in Nesting(shard, self.tables.values, persons, self.level_rules).stacks():
            nodes.persons.at(nodes.share)
        weights = shard.weight * shard.unit_weight * self.weight_scale
        return shard, weights, persons.marginals().reshape(len(shard), *self.tables.nodes.shape)


class ScoreMoments:
    """The distribution of each cell's score at the nodes of its own dimension.

    log_probability, residual : (n_outcomes, size)
    mean, variance, fourth    : (n_cells, size)
    """

    def __init__(self, tables: GridTables) -> None:
        self.cells, self.cell = tables.cells, tables.cells.of_outcome
        self.dimension = tables.dimension[self.cell]
        self.score = np.arange(len(self.cell)) - self.cells.first_outcome[self.cell]
        self.log_probability = tables.log_probability[np.arange(len(self.cell)), self.dimension]
        self.probability = np.exp(self.log_probability)
        self.mean = self.expected(self.score[:, None])
        self.residual = self.score[:, None] - self.mean[self.cell]

    def expected(self, by_outcome: np.ndarray) -> np.ndarray:
        return self.cells.totals(self.probability * by_outcome)

    @cached_property
    def variance(self) -> np.ndarray:
        return self.expected(self.residual**2) + 1e-100

    @cached_property
    def fourth(self) -> np.ndarray:
        return self.expected(self.residual**4)

    def mean_square_terms(self) -> np.ndarray:
        """(6, n_outcomes, size): what one response adds to the sums that `mean_squares` reads."""
        variance, fourth, square = self.variance[self.cell], self.fourth[self.cell], self.residual**2
        ones = np.ones(square.shape)
        return np.stack([ones, square / variance, fourth / variance**2 - 1, square, variance, fourth - variance**2])


def mean_squares(sums: np.ndarray, design_effect: np.ndarray | float = 1.0) -> dict[str, np.ndarray]:
    """Infit and outfit, with their t by the cube-root transformation of Wilson and Hilferty."""
    n, standardised, outfit_variance, square, variance, infit_variance = np.where(sums[0] > 0, sums, np.nan)
    found: dict[str, np.ndarray] = {}
    for name, total, size, of_total in (
        ("infit", square, variance, infit_variance),
        ("outfit", standardised, n, outfit_variance),
    ):
        sd = np.sqrt(design_effect * np.maximum(of_total, 1e-100)) / size
        found |= {name: total / size, f"{name}_t": (np.cbrt(total / size) - 1) * 3 / sd + sd / 3}
    return found
