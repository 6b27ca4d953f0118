"""Reading data into partitions that suit a model."""

from dataclasses import replace
from typing import Any

from eirm_core.data.files.layout import Layout
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.load import load
from eirm_core.model.design.grouping import cluster_to_keep_whole
from eirm_core.model.request.specification import Specification


def load_for(spec: Specification, data: Any, items: Any, layout: Layout) -> Dataset:
    """Only the data can show which grouping is the school, so they are partitioned again if it was split."""
    dataset = load(data, items, layout)
    key = cluster_to_keep_whole(dataset, spec)
    return dataset if key is None else load(data, items, replace(layout, cluster=key))
