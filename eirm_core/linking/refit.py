"""Links that calibrate again: with the link items held fixed, or with both cycles' responses at once."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from eirm_core.data.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.estimation.calibrate import calibrate
from eirm_core.linking.link import anchor_table, moved
from eirm_core.linking.parameters import parameters_of
from eirm_core.linking.transformation import Line
from eirm_core.model.specification import Specification
from eirm_core.results.fit import Fit
from eirm_core.scoring.curves import Normal
from eirm_core.scoring.views import ID, WEIGHT, domain_formula, view

CYCLE = "cycle"
EARLIER = " (earlier)"  # marks the old cycle's copy of an item that is not an anchor


def concurrent(
    datasets: tuple[Dataset, Dataset],
    parameters: tuple[pl.DataFrame, pl.DataFrame],
    weights: tuple[str | None, str | None],
    anchors: Collection[str],
    spec: Specification,
    engine: Engine,
) -> tuple[Fit, pl.DataFrame, dict[str, Line]]:
    """Each pair holds the old cycle, then the new. They have equal say, and share only the anchors' parameters.

    Returns the joint fit, the new cycle's items on the old scale, and the lines that put them there: those under which
    the old cycle keeps the mean and the standard deviation that it has with its own parameters.
    """
    old, new = parameters
    old = old.filter(pl.col("item").is_in(datasets[0].items["item"].cast(pl.String).to_list()))
    old = old.filter(pl.col("domain").is_in(new["domain"].to_list()))
    names = {item: item + EARLIER for item in old["item"] if item not in anchors}
    apart = old.filter(pl.col("item").is_in(list(names))).with_columns(pl.col("item").replace(names))
    items = pl.concat([new, apart], how="diagonal")
    views = [
        view(dataset, items, weight=weight, names=renamed, label=(CYCLE, label))
        for dataset, weight, renamed, label in zip(datasets, weights, (names, {}), ("earlier", "new"), strict=True)
    ]
    both = replace(
        views[1], n_persons=sum(v.n_persons for v in views), partitions=views[0].partitions + views[1].partitions
    )
    joint = replace(
        spec,
        formula=domain_formula(items),
        weight=WEIGHT,
        school_weight=None,
        group=CYCLE,
        reference="earlier",
        cluster=(),
    )
    fit = calibrate(both, joint, engine=engine)
    found = parameters_of(fit).drop("domain").join(items["item", "domain"], on="item", maintain_order="left")
    as_before = found.with_columns(pl.col("item").replace({name: item for item, name in names.items()}))
    as_before = as_before.filter(found["item"].is_in([*anchors, *names.values()]))
    lines = {}
    for domain in new["domain"].unique(maintain_order=True):
        was, now = (
            population(datasets[0], table.filter(pl.col("domain") == domain), weights[0], spec, engine)
            for table in (old, as_before)
        )
        stretch = was.sd / now.sd if (found["a"] != 1).any() or (old["a"] != 1).any() else 1.0
        lines[domain] = Line(stretch, was.mean - stretch * now.mean)
    return fit, moved(found.filter(pl.col("item").is_in(new["item"].to_list())), lines), lines


def population(
    dataset: Dataset, items: pl.DataFrame, weight: str | None, spec: Specification, engine: Engine
) -> Normal:
    """The normal distribution that fits best when one domain's items are held fixed."""
    plain = Specification(weight=WEIGHT, missing=spec.missing)
    fit = calibrate(view(dataset, items, weight=weight), plain, engine=engine, anchors=anchor_table(items))
    estimates = dict(fit.parameters["term", "estimate"].rows())
    return Normal(estimates["mean"], estimates[f"var({ID})"] ** 0.5)
