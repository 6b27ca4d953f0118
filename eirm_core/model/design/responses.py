"""From responses to cells. Variables with few values multiply the cells; those with many stay with the response."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from eirm_core.data.items.dataset import Dataset, MissingRules, Partition, Responses
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.model.design.grouping import Units

ITEM_ROW = "\0item"
MAX_VALUES = 200  # a number with more is continuous
MAX_CELLS = 200_000
SAMPLE_SIZE = 2_000_000  # responses that transforms such as scale() learn from


@dataclass(frozen=True)
class ResponseReader:
    """Reads a partition's responses to the items in use, with any variable beside each.

    items : the items in use; row_of_item maps the dataset's items to them, or to -1
    """

    rules: MissingRules
    items: pl.DataFrame
    row_of_item: np.ndarray
    response_columns: frozenset[str]
    person_columns: frozenset[str]

    @classmethod
    def of(cls, dataset: Dataset, rules: MissingRules, in_use: np.ndarray) -> "ResponseReader":
        items = dataset.items.filter(in_use)
        items = items.with_columns(pl.col("item").cast(pl.String).cast(pl.Enum(items["item"].cast(pl.String))))
        row_of_item = np.where(in_use, np.cumsum(in_use) - 1, -1).astype(np.int32)
        return cls(rules, items, row_of_item, frozenset(dataset.response_columns), frozenset(dataset.person_columns))

    def read(self, partition: Partition, variables: Sequence[str] = ()) -> Responses:
        responses = partition.responses(self.rules, [name for name in variables if name in self.response_columns])
        offsets, item, score, columns = responses.offsets, responses.item, responses.score, responses.columns
        if len(self.row_of_item) > self.items.height:
            used = self.row_of_item[item] >= 0
            offsets, item, score = np.append(0, np.cumsum(used))[offsets], self.row_of_item[item[used]], score[used]
            columns = columns.filter(used) if columns.width else columns
        if not variables:
            return Responses(offsets, item, score, columns)
        series = [pl.Series(ITEM_ROW, item), *columns]
        if of_persons := [name for name in variables if name in self.person_columns]:
            series.extend(partition.persons(of_persons)[np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))])
        series += [self.items[name].gather(item) for name in variables if name not in {s.name for s in series}]
        return Responses(offsets, item, score, pl.DataFrame(series))

    def sample(self, partitions: Sequence[Partition], variables: Sequence[str]) -> pl.DataFrame:
        """These variables for all responses, or for `SAMPLE_SIZE` of them."""
        share = SAMPLE_SIZE // len(partitions)
        return pl.concat(_at_most(share, self.read(partition, variables).columns) for partition in partitions)


@dataclass(frozen=True)
class Survey:
    """
    cells      : the distinct values of ITEM_ROW and the discrete variables; None where the cells are the items
    continuous : the variables that stay with the response
    sample     : responses with all the variables
    is_given   : the encoding is that of an earlier fit, so nothing is learned from these responses
    """

    cells: Units | None
    continuous: frozenset[str]
    sample: pl.DataFrame
    is_given: bool = False


def survey(
    dataset: Dataset, reader: ResponseReader, variables: set[str], discrete: frozenset[str], engine: Engine
) -> Survey:
    """One sweep over the responses, and none when all the variables belong to the items."""
    varying = sorted(
        variables & (reader.response_columns | reader.person_columns), key=lambda n: (n in reader.response_columns, n)
    )
    if not varying:
        return Survey(None, frozenset(), pl.DataFrame())
    wanted = sorted({dataset.id, *varying, *variables.intersection(reader.items.columns)})
    share = SAMPLE_SIZE // len(dataset.partitions)
    found = list(engine.map(partial(_look, reader, wanted, varying, discrete, share), dataset.partitions))
    continuous = frozenset().union(*(continuous for continuous, _, _ in found))
    # Cells that one person can meet stand side by side, where they can share a pack.
    key = [name for name in varying if name not in continuous and name in reader.person_columns]
    key += [ITEM_ROW, *(name for name in varying if name not in continuous and name not in key)]
    cells = pl.concat([cells.select(key) for _, cells, _ in found]).unique().sort(key)
    _limit(cells)
    return Survey(Units(cells) if len(key) > 1 else None, continuous, pl.concat([sample for _, _, sample in found]))


def _look(
    reader: ResponseReader,
    wanted: list[str],
    varying: list[str],
    discrete: frozenset[str],
    share: int,
    partition: Partition,
) -> tuple[set[str], pl.DataFrame, pl.DataFrame]:
    frame = reader.read(partition, wanted).columns
    for name in varying:
        if frame[name].has_nulls():
            Units.of(frame, [name], next((column for column in wanted if frame[column].dtype == pl.String), None))
    numbers = [name for name in varying if name not in discrete and frame[name].dtype.is_numeric()]
    continuous = {name for name in numbers if frame[name].n_unique() > MAX_VALUES}
    cells = frame.select(ITEM_ROW, *(name for name in varying if name not in continuous)).unique()
    _limit(cells)
    return continuous, cells, _at_most(share, frame)


def _at_most(n_rows: int, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.sample(n_rows, seed=0) if frame.height > n_rows else frame


def _limit(cells: pl.DataFrame) -> None:
    if cells.height > MAX_CELLS:
        names = ", ".join(name for name in cells.columns if name != ITEM_ROW)
        raise DesignError(
            f"The items combine with {names} in over {MAX_CELLS:,} ways, the limit. Merge levels or drop a term."
        )
