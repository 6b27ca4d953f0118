"""Drift is DIF between cycles: their datasets are stacked, with the cycle as the group."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from eirm_core.assessment.dif.groups import Groups, Regrouped
from eirm_core.assessment.dif.sample import max_scores
from eirm_core.data.items.dataset import Dataset
from eirm_core.errors import DesignError

DRIFT = "drift"


def stacked(cycles: Mapping[str, Dataset], reference: str) -> tuple[Dataset, Groups, list[str]]:
    """Also notes. Items are matched by name; one whose highest score changed is a new item, named with its cycle."""
    if len(cycles) < 2 or reference not in cycles:
        raise DesignError(f"Drift needs two cycles or more, with the reference '{reference}' among them.")
    latest, tables, notes = list(cycles.values())[-1], [], []
    tops: dict[str, int] = {}
    for label, dataset in reversed(list(cycles.items())):
        if dataset.id != latest.id:
            raise DesignError(f"The id is '{dataset.id}' in cycle {label} and '{latest.id}' later. Use one name.")
        names = dataset.items["item"].cast(pl.String).to_list()
        for k, (name, top) in enumerate(zip(names, max_scores(dataset), strict=True)):
            if tops.setdefault(name, top) != top:
                names[k] = f"{name} ({label})"
                notes.append(f"{DRIFT}: '{name}' had another highest score in {label}, so it cannot be compared.")
        tables.append(dataset.items.with_columns(item=pl.Series(names)))
    items = pl.concat(tables, how="diagonal_relaxed").unique("item", keep="first", maintain_order=True)
    row = {name: number for number, name in enumerate(items["item"])}
    partitions = tuple(
        Regrouped(partition, DRIFT, None, label, np.array([[row[name] for name in table["item"]]]))
        for (label, dataset), table in zip(cycles.items(), reversed(tables), strict=True)
        for partition in dataset.partitions
    )
    shared = [name for name in latest.person_columns if all(name in other.person_columns for other in cycles.values())]
    labels = (reference, *(label for label in cycles if label != reference))
    groups = Groups(DRIFT, labels, tuple(cycles[label].n_persons for label in labels), 0)
    columns = tuple(dict.fromkeys([*shared, DRIFT]))
    whole = replace(latest, items=items, person_columns=columns, n_persons=sum(groups.sizes), partitions=partitions)
    return whole, groups, notes
