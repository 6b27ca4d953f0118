"""From input files to the checked dataset that a model needs."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version

from eirm_core.data.datasets.sources import input_hash
from eirm_core.data.datasets.stored import StoredPartition, is_dataset, open_dataset, reopen
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.model.design.grouping import cluster_to_keep_whole
from eirm_core.model.request.specification import Specification
from eirm_jobs.ingest.versions import ingest


def stored_dataset(responses: Sequence[str], items: str | None, layout: Layout, store: str, engine: Engine) -> Dataset:
    """Datasets are named by what they were made from, so unchanged files are ingested once and none is overwritten."""
    if len(responses) == 1 and is_dataset(responses[0]):
        return reopen(responses[0], layout)
    origin = (version("eirm"), input_hash(responses, items, layout), responses, items, layout)
    destination = storage.join(store, hashlib.sha256(repr(origin).encode()).hexdigest()[:20])
    if is_dataset(destination):
        return open_dataset(destination)
    return ingest(list(responses), items, layout, destination, engine)


def partitioned_for(
    model: Specification, dataset: Dataset, layout: Layout, read: Callable[[Layout], Dataset]
) -> Dataset:
    """The same dataset, unless it splits the model's schools or clusters; then the input is read again."""
    cluster = cluster_to_keep_whole(dataset, model)
    return dataset if cluster is None else read(replace(layout, cluster=cluster))


def stored_at(dataset: Dataset) -> str:
    """Its folder, fit to be recorded; empty for a dataset in memory."""
    first = dataset.partitions[0]
    return storage.display(first.folder).rpartition("/")[0] if isinstance(first, StoredPartition) else ""


def found_again(recorded: str, store: str) -> str:
    """The store may have moved since `stored_at`, and the record has none of the options that its URI may need."""
    here = storage.join(store, recorded.rpartition("/")[2])
    return here if is_dataset(here) else recorded
