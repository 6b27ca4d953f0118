"""What an item's responses are worth as a simple random sample, where they were weighted or come from schools."""

from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.assessment.linking.anchored_scores import AnchoredScorer
from eirm_core.data.datasets.views import SCHOOL, WEIGHT, view
from eirm_core.data.items.dataset import Dataset, MissingRules, Partition
from eirm_core.engine import Engine
from eirm_core.model.design.grouping import Units
from eirm_core.model.items.curves import Normal

PARTITIONS_INSPECTED = 32
N_NODES = 200


def design_effects(
    dataset: Dataset,
    items: pl.DataFrame,
    weight: str | None,
    school: tuple[str, ...],
    missing: MissingRules,
    engine: Engine,
) -> np.ndarray:
    """(n_items,) the variance of each item's mean residual over schools, against that of independent responses.

    Residuals are taken at each student's WLE. So schools that differ in ability add nothing, as a link allows for that,
    while schools that differ in what they taught do.
    """
    seen = view(dataset, items, weight=weight, school=school)
    scorer = AnchoredScorer(seen, items, dict.fromkeys(items["domain"], Normal()), "wle", missing)
    partitions = seen.partitions[:: len(seen.partitions) // PARTITIONS_INSPECTED + 1]
    sums = np.sum(list(engine.map(partial(_sums, scorer, missing, bool(school)), partitions)), 0)
    n, n_units, total, first, second, unit_first, unit_crossed, unit_total = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = first / total
        between = (unit_first - 2 * mean * unit_crossed + mean**2 * unit_total) * n_units / (n_units - 1)
        effects = n * between / (total * second - first**2)
    return np.maximum(np.nan_to_num(effects, nan=1, posinf=1), 1)


def _sums(scorer: AnchoredScorer, missing: MissingRules, in_schools: bool, partition: Partition) -> np.ndarray:
    """(8, n_items), with w the weight, r the residual, and R and W a unit's sums of w r and w:

    the responses, the units, w, w r, w r^2, R^2, R W and W^2.
    """
    responses, persons = partition.responses(missing), partition.persons([WEIGHT, *[SCHOOL] * in_schools])
    item, person = responses.item, np.repeat(np.arange(persons.height), np.diff(responses.offsets))
    theta = np.nan_to_num(scorer(partition)[..., 0])
    nodes = np.linspace(theta.min(), theta.max(), N_NODES)
    nearest = np.searchsorted((nodes[1:] + nodes[:-1]) / 2, theta)[person, scorer.domain[item]]
    residual = responses.score - scorer.curves.expected_scores(nodes)[item, nearest]

    weight = persons[WEIGHT].to_numpy()[person]
    unit = Units.of(persons, [SCHOOL]).index(persons)[person] if in_schools else person
    shape = (persons.height, len(scorer.domain))
    first, total = (sparse.csr_array((part, (unit, item)), shape) for part in (weight * residual, weight))
    n, second = (np.bincount(item, part, shape[1]) for part in (weight > 0, weight * residual**2))
    by_unit = [total > 0, total, first], [first * first, first * total, total * total]
    return np.array([n, *(part.sum(0) for part in by_unit[0]), second, *(part.sum(0) for part in by_unit[1])])
