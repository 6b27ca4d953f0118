"""Giving the item-by-group pairs that misfit their own parameters, round by round."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eirm_core.assessment.dif.groups import Groups, regrouped
from eirm_core.assessment.dif.rules import DifRules
from eirm_core.assessment.dif.sample import GroupSample, max_scores
from eirm_core.data.files.columns import as_text
from eirm_core.engine import Engine, Threads
from eirm_core.errors import DesignError
from eirm_core.results.calibrate import calibrate
from eirm_core.results.diagnostics.items import item_fit
from eirm_core.results.diagnostics.posteriors import solution_of
from eirm_core.results.fit import Fit

FREED = {"round": pl.Int64, "item": pl.String, "group": pl.String, "rmsd": pl.Float64, "md": pl.Float64}
# A round frees a group's pairs down to this share of its worst RMSD; the rest may only reflect them.
NEARLY_WORST = 0.75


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
    sample = GroupSample.of(dataset, groups, spec, rules, engine)
    own, pairs = _OwnItems(sample), pl.DataFrame(schema=FREED)
    while True:
        found = item_fit(fit, engine=engine).by_group.with_columns(pl.col("group").replace(label_of))
        misfit = found.filter(pl.col("rmsd") > rules.rmsd, pl.col("n") >= rules.min_cases)
        misfit = misfit.sort("rmsd", descending=True).select(list(FREED)[1:])
        if not (freed := own.free_worst(misfit)):
            return Freed(fit, pairs, misfit)
        number = pairs["round"].n_unique() + 1
        pairs = pairs.vstack(pl.DataFrame([(number, *row) for row in freed], FREED, orient="row"))
        fit = calibrate(regrouped(dataset, groups, own.items, own.item_of.copy()), spec, engine=engine)


class _OwnItems:
    """item_of: (n_groups, n_items) rows of `items`, to which each pair that is freed adds one."""

    def __init__(self, sample: GroupSample) -> None:
        self.sample, self.items = sample, sample.dataset.items.with_columns(pl.col("item").cast(pl.String))
        self.names = self.items["item"].to_list()
        self.item_of = np.tile(np.arange(len(self.names)), (len(sample.n), 1))

    def free_worst(self, misfit: pl.DataFrame) -> list[tuple[str, str, float, float]]:
        """Takes pairs, the worst first, and gives those that it freed: at most one of each item."""
        freed, worst = dict[str, tuple[str, str, float, float]](), dict[int, float]()
        for name, label, rmsd, md in misfit.filter(pl.col("item").is_in(self.names)).rows():
            group, item = self.sample.groups.labels.index(label), self.names.index(name)
            if (
                name not in freed
                and self._can_free(group, item)
                and rmsd >= NEARLY_WORST * worst.setdefault(group, rmsd)
            ):
                self.item_of[group, item], freed[name] = self.items.height, (name, label, rmsd, md)
                self.items = self.items.vstack(self.items[item].with_columns(item=pl.lit(f"{name} [{label}]")))
        return list(freed.values())

    def _can_free(self, group: int, item: int) -> bool:
        """The group must keep enough anchors, and both it and the other groups must give every score."""
        sample, n_scores = self.sample, max_scores(self.sample.dataset)[item] + 1
        tied = (self.item_of < len(self.names)) & (sample.n > 0)
        shared = tied[group] & (tied.sum(0) > 1)
        others = np.delete(sample.counts[:, item] * tied[:, item, None], group, 0).sum(0)
        complete = all(np.count_nonzero(counts) == n_scores for counts in (sample.counts[group, item], others))
        return bool(shared[item] and shared.sum() > sample.rules.min_anchors and complete)
