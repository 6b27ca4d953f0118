"""Giving the item-by-group pairs that misfit their own parameters, round by round."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eirm_core.data.columns import as_text
from eirm_core.diagnostics.items import item_fit
from eirm_core.diagnostics.posteriors import solution_of
from eirm_core.dif.groups import Groups, regrouped
from eirm_core.dif.rules import DifRules
from eirm_core.dif.sample import Sample, max_scores
from eirm_core.engine import Engine, Threads
from eirm_core.errors import DesignError
from eirm_core.estimation.calibrate import calibrate
from eirm_core.results.fit import Fit

FREED = {"round": pl.Int64, "item": pl.String, "group": pl.String, "rmsd": pl.Float64, "md": pl.Float64}
NEARLY_WORST = (
    0.75  # a round frees a group's pairs down to this share of its worst RMSD; the rest may only reflect them
)


@dataclass(frozen=True)
class Freed:
    """
    fit       : in which a pair that was freed is an item of its own, named like 'M17 [JPN]'
    pairs     : round, item, group, and the RMSD and MD that the pair had
    remaining : the pairs that still misfit, because a category is empty or the group has no anchors to spare
    """

    fit: Fit
    pairs: pl.DataFrame
    remaining: pl.DataFrame


def free_misfit(fit: Fit, *, rules: DifRules | None = None, engine: Engine | None = None) -> Freed:
    """Refits a multi-group model until no pair with `rules.min_cases` responses has an RMSD above `rules.rmsd`."""
    rules, engine, spec, solution = rules or DifRules(), engine or Threads(), fit.specification, solution_of(fit)
    if not spec.group or solution.model.anchors or not solution.model.design.placement.has_item_effects:
        raise DesignError("Pairs can be freed in a fit that has a `group`, a difficulty for each item and no anchors.")
    dataset, strata = solution.dataset, solution.model.design.persons.strata
    assert strata.units is not None
    label_of = dict(zip(strata.units.labels, as_text(strata.units.values.to_series()), strict=True))
    spec = replace(spec, reference=list(label_of.values())[strata.reference])
    groups = Groups.of(dataset, str(spec.group), spec.reference)
    sample = Sample.of(dataset, groups, spec, rules, engine)
    complete = (sample.counts > 0).sum(2) == max_scores(dataset) + 1
    items, names = dataset.items.with_columns(pl.col("item").cast(pl.String)), dataset.items["item"].to_list()
    item_of = np.tile(np.arange(items.height), (len(groups.labels), 1))
    pairs: list[tuple[int, str, str, float, float]] = []
    while True:
        found = item_fit(fit, engine=engine).by_group.with_columns(pl.col("group").replace(label_of))
        misfit = found.filter(pl.col("rmsd") > rules.rmsd, pl.col("n") >= rules.min_cases).sort("rmsd", descending=True)
        number, touched = (pairs[-1][0] if pairs else 0) + 1, set()
        worst: dict[int, float] = {}
        for label, name, rmsd, md in (
            misfit.filter(pl.col("item").is_in(names)).select("group", "item", "rmsd", "md").rows()
        ):
            group, item = groups.labels.index(label), names.index(name)
            tied = (item_of < len(names)) & (sample.n > 0)
            shared = tied & (tied.sum(0) > 1)
            others = np.delete(sample.counts[:, item] * tied[:, item, None], group, 0).sum(0)
            spare = shared[group, item] and shared[group].sum() > rules.min_anchors
            possible = spare and complete[group, item] and (others > 0).sum() == (sample.counts[group, item] > 0).sum()
            if possible and item not in touched and rmsd >= NEARLY_WORST * worst.setdefault(group, rmsd):
                touched.add(item)
                item_of[group, item] = items.height
                items = items.vstack(items[item].with_columns(item=pl.lit(f"{name} [{label}]")))
                pairs.append((number, name, label, rmsd, md))
        if not touched:
            return Freed(fit, pl.DataFrame(pairs, FREED, orient="row"), misfit.select(list(FREED)[1:]))
        fit = calibrate(regrouped(dataset, groups, items, item_of.copy()), spec, engine=engine)
