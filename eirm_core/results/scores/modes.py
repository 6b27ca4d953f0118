"""Posterior modes under a fit's own population, read from tables where that gives what Newton's method would."""

from dataclasses import dataclass

import numpy as np

from eirm_core.engine import Arrays
from eirm_core.likelihood.levels.nesting import fixed_means
from eirm_core.likelihood.solution import Moments
from eirm_core.model.items.curves import Curves, Normal
from eirm_core.model.model import Model
from eirm_core.model.parameters.map import Values
from eirm_core.model.shards.shard import Shard
from eirm_core.results.scores.point_estimates import PRIOR_REACH, Peak

LEAST_SD = 0.01


@dataclass(frozen=True)
class TabulatedModes:
    peak: Peak
    table: np.ndarray
    values: Values

    @classmethod
    def of(cls, model: Model, values: Values, prior_means: np.ndarray) -> "TabulatedModes | None":
        """For one dimension and exponential families, whose curvature is their information.

        prior_means : the lowest and the highest must be among them
        """
        coefficients, sd = values.coefficients[:, 0], np.abs(values.factors[:, 0, 0])
        is_plain = values.n_dimensions == 1 and model.dimension_of_cell is not None and not len(values.class_logits)
        is_felt = sd.min() > LEAST_SD and np.abs(coefficients[:, 1]).max() > LEAST_SD
        if not (is_plain and is_felt and all(kind.family.is_exponential for kind in model.cells.kinds)):
            return None
        curves, margin = Curves(model.cells, *coefficients.T), PRIOR_REACH * sd.max()
        peak = Peak(curves.ruler(prior_means.min() - margin, prior_means.max() + margin), False, Normal())
        return cls(peak, peak.table(curves.terms(peak.nodes), model.cells.of_outcome), values)

    def at(self, shard: Shard, prior_mean: np.ndarray) -> np.ndarray:
        """(2, n_persons): the modes and their standard errors."""
        return self.peak.under(
            shard.gather(self.table), prior_mean[:, 0], self.values.factors[shard.stratum, 0, 0] ** -2
        )

    def of_persons(self, residual: bool, arrays: Arrays) -> tuple[Moments, np.ndarray]:
        """A part of what `Solution.persons` gives."""
        shard = Shard(**arrays)
        prior_mean = fixed_means(shard, self.values)
        mode, se = self.at(shard, prior_mean)
        found = mode[:, None] - residual * prior_mean, se[:, None, None] ** 2, np.diff(shard.code_offsets) > 0
        mean, covariance, responded = map(shard.in_partition_order, found)
        return Moments(mean, covariance), responded
