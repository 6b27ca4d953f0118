"""Scores of persons under given item parameters."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import polars as pl

from eirm_core.assessment.linking.item_parameters import curves_of
from eirm_core.data.datasets.views import ID, in_batches, view
from eirm_core.data.items.dataset import Dataset, MissingRules, Partition
from eirm_core.engine import Engine
from eirm_core.formula.encoding import Encoding
from eirm_core.model.design.person_design import PersonDesign, Strata
from eirm_core.model.design.responses import ResponseReader
from eirm_core.model.items.curves import Normal
from eirm_core.model.shards.sources import Recipe
from eirm_core.results.scores.likelihood_scores import score_shard
from eirm_core.results.scores.point_estimates import ScoreMethod, Scorer, score_columns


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
        return score_shard(self._scorer, self._recipe.build(partition))


def _with_ids(scorer: AnchoredScorer, partition: Partition) -> tuple[pl.DataFrame, np.ndarray]:
    return partition.persons([ID]), scorer(partition)
