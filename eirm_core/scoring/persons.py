"""Scores of persons: those of a fit, or new ones under given item parameters."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from eirm_core.data.dataset import Dataset, MissingRules, Partition
from eirm_core.engine import Arrays, Engine
from eirm_core.errors import DesignError
from eirm_core.formula.encoding import Encoding
from eirm_core.linking.parameters import curves_of
from eirm_core.model.person_design import PersonDesign, Strata
from eirm_core.model.responses import ResponseReader
from eirm_core.model.shard import Shard
from eirm_core.model.sources import Recipe
from eirm_core.scoring.curves import Curves, Normal
from eirm_core.scoring.estimators import ScoreMethod, Scorer, score_columns
from eirm_core.scoring.views import ID, in_batches, view

if TYPE_CHECKING:
    from eirm_core.estimation.solution import Solution


def likelihood_scores(solution: "Solution", method: ScoreMethod, engine: Engine) -> pl.DataFrame:
    """WLEs or ML estimates, which owe nothing to the population."""
    model, coefficients = solution.model, solution.values.coefficients[:, 0]
    if model.dimension_of_cell is None or not model.of_persons:
        raise DesignError(
            f"'{method}' needs each response to depend on one ability and on no continuous predictor. Use eap or map."
        )
    names = model.design.loadings.names
    curves = Curves(model.cells, coefficients[:, 0], coefficients[:, 1:].sum(1))
    scorer = Scorer(curves, model.dimension_of_cell, method, [Normal()] * len(names))
    found = np.concatenate(list(engine.sweep(partial(_of_shard, scorer), model.sources)))
    return solution.dataset.persons([solution.dataset.id]).with_columns(score_columns(found, names))


def anchored_scores(
    dataset: Dataset,
    items: pl.DataFrame,
    populations: Mapping[str, Normal],
    method: ScoreMethod,
    missing: MissingRules,
    engine: Engine,
) -> Iterator[pl.DataFrame]:
    """A frame for each partition, with columns for each domain in `populations`. Nothing is estimated."""
    seen = view(dataset, items)
    scorer = AnchoredScorer(seen, items, populations, method, missing)
    for ids, found in in_batches(engine, partial(_with_ids, scorer), seen.partitions):
        yield ids.rename({ID: dataset.id}).with_columns(score_columns(found, list(populations)))


class AnchoredScorer:
    """Scores the partitions of a view that has these items. `domain` (n_items,) counts in `populations`."""

    def __init__(
        self,
        seen: Dataset,
        items: pl.DataFrame,
        populations: Mapping[str, Normal],
        method: ScoreMethod,
        missing: MissingRules,
    ) -> None:
        domains = list(populations)
        self.curves, self.domain = curves_of(items), np.array([domains.index(name) for name in items["domain"]])
        self._scorer = Scorer(self.curves, self.domain, method, list(populations.values()))
        nobody = PersonDesign(ID, Encoding(), Strata(), (), np.zeros(0), (), (), (), None, None)
        reader = ResponseReader.of(seen, missing, np.ones(items.height, bool))
        self._recipe = Recipe(reader, self.curves.cells, None, (), nobody)

    def __call__(self, partition: Partition) -> np.ndarray:
        """(n_persons, n_domains, 2): theta and its standard error."""
        return _of_shard(self._scorer, self._recipe.build(partition))


def _of_shard(scorer: Scorer, arrays: Arrays) -> np.ndarray:
    return scorer(Shard(**arrays))


def _with_ids(scorer: AnchoredScorer, partition: Partition) -> tuple[pl.DataFrame, np.ndarray]:
    return partition.persons([ID]), scorer(partition)
