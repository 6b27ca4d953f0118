"""From frames or files to a dataset in memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eirm_core.data.datasets.sources import input_hash
from eirm_core.data.datasets.stored import is_dataset, open_dataset, reopen
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import raise_errors
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.long import load_long
from eirm_core.data.readers import is_path, open_table
from eirm_core.data.wide import load_wide


def load(data: Any, items: Any, layout: Layout) -> Dataset:
    """Reads, scores and partitions. Raises `DataProblems`, which lists every error found.

    data  : a Polars or pandas frame, a path or URI, a list of these, or the folder of a stored dataset
    items : the item table as a frame or path; a list of columns; a glob ('Q*', or 'Q*,R1'); a regular expression
            that starts with '^'; or None, for long data and stored datasets
    """
    dataset = examine(data, items, layout)
    raise_errors(dataset.problems)
    return dataset


def examine(data: Any, items: Any, layout: Layout) -> Dataset:
    """Like `load`, but errors that leave the rest readable are only listed in the dataset's `problems`."""
    if is_path(data) and is_dataset(data):
        return reopen(data, layout)
    dataset = load_long(data, items, layout) if layout.response else load_wide(data, items, layout)
    return replace(dataset, input_hash=input_hash(data, items, layout))


def column_names(data: Any, layout: Layout, expected: Sequence[str]) -> Sequence[str]:
    """The header of the first file, or a stored dataset's id. `expected` names help to find the header row."""
    if is_path(data) and is_dataset(data):
        return [open_dataset(data).id]
    first = data[:1] if isinstance(data, list | tuple) else [data]
    tables = (open_table(source, [layout.id, *expected], layout, "the data") for source in first)
    return [name for table in tables for name in table.header.columns]
