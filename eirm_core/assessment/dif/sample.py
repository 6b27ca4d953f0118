"""Who answered what in each group, and so which comparisons the data allow."""

import hashlib
import pickle
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from eirm_core.assessment.dif import kernels
from eirm_core.assessment.dif.groups import Groups
from eirm_core.assessment.dif.rules import DifRules
from eirm_core.data.items.dataset import Dataset, Partition
from eirm_core.engine import Arrays, Engine
from eirm_core.model.design.grouping import Units
from eirm_core.model.request.specification import Specification
from eirm_core.results.diagnostics.pairs import require_one_response_each


@dataclass(frozen=True)
class ScoreSource:
    """A partition's items as they were given, with each person's group, weight and cluster."""

    partition: Partition
    groups: Groups
    spec: Specification

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(pickle.dumps(("dif", self.partition.key, self.groups, self.spec))).hexdigest()

    def build(self) -> Arrays:
        given, group, spec = self.partition.given(), self.groups.index(self.partition), self.spec
        persons = self.partition.persons([*spec.cluster, *filter(None, [spec.weight])])
        weight = persons[spec.weight].to_numpy().astype(float) if spec.weight else np.ones(len(group))
        cluster = Units.of(persons, spec.cluster).index(persons) if spec.cluster else np.arange(len(group))
        arrays = {
            "offsets": given.offsets,
            "item": given.item,
            "score": spec.missing.apply(given.outcome),
            "group": np.where((weight > 0) & (np.diff(given.offsets) > 0), group, -1),
            "weight": weight,
            "cluster": cluster.astype(np.int32),
            "by_cluster": np.argsort(cluster, kind="stable"),
        }
        # Spark's cache hands out read-only arrays; the same here spares numba a second compilation.
        views = {name: array.view() for name, array in arrays.items()}
        for view in views.values():
            view.flags.writeable = False
        return views


@dataclass(frozen=True)
class GroupSample:
    """
    counts     : (n_groups, n_items, most categories) responses, unweighted
    n_clusters : (n_groups,) those in which the group has a person; None without clusters
    """

    dataset: Dataset
    groups: Groups
    spec: Specification
    rules: DifRules
    sources: tuple[ScoreSource, ...]
    counts: np.ndarray
    n_clusters: np.ndarray | None

    @classmethod
    def of(
        cls, dataset: Dataset, groups: Groups, spec: Specification, rules: DifRules, engine: Engine
    ) -> "GroupSample":
        sources = tuple(ScoreSource(partition, groups, spec) for partition in dataset.partitions)
        shape = (len(groups.labels), dataset.items.height, int(max_scores(dataset).max()) + 1)
        parts = zip(*engine.sweep(partial(_count, shape), sources), strict=True)
        counts, n_clusters = (np.sum(part, 0) for part in parts)
        return cls(dataset, groups, spec, rules, sources, counts, n_clusters if spec.cluster else None)

    @cached_property
    def n(self) -> np.ndarray:
        return self.counts.sum(2)

    @property
    def pair_clusters(self) -> np.ndarray | None:
        """(n_focal, 1) the clusters of the smaller side."""
        return None if self.n_clusters is None else np.minimum(self.n_clusters[1:], self.n_clusters[0])[:, None]

    @cached_property
    def group_obstacles(self) -> np.ndarray:
        """(n_groups,) why a group cannot be compared at all, or ''."""
        rules = self.rules
        few = np.zeros(len(self.n), bool) if self.n_clusters is None else self.n_clusters < rules.min_clusters
        reasons = [f"has fewer than {rules.min_cases} persons", f"lies in fewer than {rules.min_clusters} clusters"]
        return np.select([np.array(self.groups.sizes) < rules.min_cases, few], reasons, "").astype(object)

    @cached_property
    def obstacles(self) -> np.ndarray:
        """(n_focal, n_items) why a pair cannot be tested, or ''."""
        least = self.rules.min_cases
        of_item = np.select(
            [self.n == 0, self.n < least], ["never saw the item", f"gave fewer than {least} responses"], ""
        )
        own = np.where(self.group_obstacles[:, None] != "", self.group_obstacles[:, None], of_item.astype(object))
        alike = ((self.counts[1:] + self.counts[0]) > 0).sum(2) < 2
        return np.select(
            [own[1:] != "", own[:1] != "", alike],
            ["the group " + own[1:], "the reference " + own[:1], "all responses are alike"],
            "",
        )

    @cached_property
    def testable(self) -> np.ndarray:
        return self.obstacles == ""


def max_scores(dataset: Dataset) -> np.ndarray:
    return dataset.items["max_score"].fill_null(1).to_numpy().astype(np.int64).clip(1)


def _count(shape: tuple[int, int, int], arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    offsets, item, group = arrays["offsets"], arrays["item"], arrays["group"]
    require_one_response_each(offsets, item, shape[1], "A DIF scan needs")
    counts = np.zeros(shape, np.int64)
    kernels.count(offsets, item, arrays["score"], group, counts)
    present = np.unique(arrays["cluster"][group >= 0].astype(np.int64) * shape[0] + group[group >= 0])
    return counts, np.bincount(present % shape[0], minlength=shape[0])
