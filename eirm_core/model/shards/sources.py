"""The recipe that turns a partition into a shard, wherever that partition is worked on."""

import hashlib
import pickle
from dataclasses import dataclass

import numpy as np
import polars as pl

from eirm_core.data.items.dataset import Dataset, Partition
from eirm_core.engine import Arrays
from eirm_core.model.design.cell_design import Parts
from eirm_core.model.design.design import Design
from eirm_core.model.design.grouping import Units
from eirm_core.model.design.person_design import PersonDesign, dense
from eirm_core.model.design.responses import ITEM_ROW, ResponseReader
from eirm_core.model.items.cells import Cells
from eirm_core.model.shards.packing import shard_arrays


@dataclass(frozen=True)
class Recipe:
    reader: ResponseReader
    cells: Cells
    cell_keys: Units | None
    covariates: tuple[Parts, ...]
    persons: PersonDesign

    def build(self, partition: Partition) -> Arrays:
        variables = {name for parts in self.covariates for factor, _ in parts for name in factor.variables}
        variables |= {self.persons.id} if variables else set()
        variables |= set(self.cell_keys.values.columns if self.cell_keys else ()) - {ITEM_ROW}
        responses = self.reader.read(partition, sorted(variables))
        frame = partition.persons(self.persons.columns) if self.persons.columns else pl.DataFrame()
        arrays = self.persons.arrays(frame, np.diff(responses.offsets) > 0)
        cell = self.cell_keys.index(responses.columns) if self.cell_keys else responses.item
        covariates = np.empty((0, 0))
        if self.covariates:
            covariates = dense(self.persons.encoding, self.covariates, responses.columns, self.persons.id)
        return shard_arrays(self.cells, responses.offsets, cell, responses.score, covariates, arrays)


@dataclass(frozen=True)
class ShardSource:
    key: str
    partition: Partition
    recipe: Recipe

    def build(self) -> Arrays:
        return self.recipe.build(self.partition)


def sources(dataset: Dataset, design: Design) -> tuple[ShardSource, ...]:
    on_items = design.on_items
    recipe = Recipe(
        design.reader, on_items.cells, on_items.survey.cells, tuple(on_items.covariates)[1:], design.persons
    )
    digest = hashlib.sha256(pickle.dumps(recipe)).digest()
    keys = (hashlib.sha256(digest + partition.key.encode()).hexdigest() for partition in dataset.partitions)
    return tuple(ShardSource(key, partition, recipe) for key, partition in zip(keys, dataset.partitions, strict=True))
