"""Scores that owe nothing to the population: WLE and ML."""

from functools import partial

import numpy as np
import polars as pl

from eirm_core.engine import Arrays, Engine
from eirm_core.errors import DesignError
from eirm_core.likelihood.solution import Solution
from eirm_core.model.items.curves import Curves, Normal
from eirm_core.model.shards.shard import Shard
from eirm_core.results.scores.point_estimates import ScoreMethod, Scorer, score_columns


def likelihood_scores(solution: Solution, method: ScoreMethod, engine: Engine) -> pl.DataFrame:
    """WLEs or ML estimates, which owe nothing to the population."""
    model, coefficients = solution.model, solution.values.coefficients[:, 0]
    if model.dimension_of_cell is None or not model.of_persons:
        raise DesignError(
            f"'{method}' needs each response to depend on one ability and on no continuous predictor. Use eap or map."
        )
    names = model.design.loadings.names
    curves = Curves(model.cells, coefficients[:, 0], coefficients[:, 1:].sum(1))
    scorer = Scorer(curves, model.dimension_of_cell, method, [Normal()] * len(names))
    found = np.concatenate(list(engine.sweep(partial(score_shard, scorer), model.sources)))
    return solution.dataset.persons([solution.dataset.id]).with_columns(score_columns(found, names))


def score_shard(scorer: Scorer, arrays: Arrays) -> np.ndarray:
    return scorer(Shard(**arrays))
