"""The scan by observed scores: Mantel-Haenszel or Mantel with purification, then logistic regression."""

from dataclasses import dataclass

import numpy as np

from eirm_core.assessment.dif.logistic import Regressions
from eirm_core.assessment.dif.mantel import Mantel
from eirm_core.assessment.dif.purification import Purified, purify, unflagged
from eirm_core.assessment.dif.rules import DELTA_PER_LOGIT, UNKNOWN, p_value, q_values
from eirm_core.assessment.dif.sample import GroupSample, max_scores
from eirm_core.assessment.dif.strata import ScoreStrata
from eirm_core.engine import Engine

Columns = dict[str, np.ndarray]
"""Arrays (n_focal, n_items) by name, with NaN where there is no estimate."""

NAMES = ("mh_n", "mh_alpha", "mh_delta", "mh_se", "mh_chi2", "smd", "smd_effect", "design_effect")


class Contingencies:
    """One family's strata under some anchors. The weights of each comparison sum to its persons."""

    def __init__(self, strata: ScoreStrata, anchors: np.ndarray, engine: Engine) -> None:
        self.strata, self.anchors, self.engine = strata, anchors, engine
        weights, self.persons = strata.tabulate(anchors, engine)
        self.scale = (self.persons.sum((1, 2)) / (weights.sum((1, 2, 3)) + 1e-300))[:, None]
        self.weights = weights * self.scale[..., None, None]
        self.mantel = Mantel(self.weights, self.persons, strata.totals)

    def design_effect(self, of_trend: bool = False) -> np.ndarray:
        """What weights and clusters multiply the variance of a group's gap by, or of its trend with the score."""
        strata, mantel = self.strata, self.mantel
        if not (strata.sample.spec.weight or strata.sample.spec.cluster):
            return np.ones(self.anchors.shape)
        influence = mantel.influence(strata.item)
        if of_trend:
            middle = strata.totals(mantel.row_variance * strata.score) / (strata.totals(mantel.row_variance) + 1e-300)
            influence *= (strata.score - middle[:, strata.item])[..., None, None]
        return (
            strata.cluster_variance(self.anchors, influence, self.engine)
            * self.scale**2
            / mantel.simple_variance(influence)
        )


@dataclass(frozen=True)
class Observed:
    """`tables` are kept for the regressions."""

    columns: Columns
    grade: np.ndarray
    flagged: np.ndarray
    tables: list[Contingencies]


class ObservedScan:
    """Focal groups that share the same items with the reference form a family, and are tabulated together."""

    def __init__(self, sample: GroupSample, engine: Engine) -> None:
        self.sample, self.rules, self.engine = sample, sample.rules, engine
        self.binary = max_scores(sample.dataset) == 1
        shared, family = np.unique((sample.n[1:] > 0) & (sample.n[0] > 0), axis=0, return_inverse=True)
        members = [np.flatnonzero((family == k) & sample.testable.any(1)) for k in range(len(shared))]
        self.families = [
            (focal, strata)
            for focal, items in zip(members, shared, strict=True)
            if len(focal) and (strata := ScoreStrata.of(sample, focal, items, engine))
        ]

    def run(self, anchors: np.ndarray | None) -> Purified[Observed]:
        start = np.broadcast_to(True if anchors is None else anchors, self.sample.testable.shape)
        purified = purify(self._test, start, self.rules.max_rounds if anchors is None else 0)
        purified.found.columns.update(self._regressions(purified.found))
        return purified

    def _test(self, anchors: np.ndarray) -> tuple[np.ndarray, Observed]:
        rules, tables = self.rules, []
        found = {name: np.full(anchors.shape, np.nan) for name in NAMES}
        for focal, strata in self.families:
            tables.append(table := Contingencies(strata, anchors[focal], self.engine))
            mantel, design_effect = table.mantel, table.design_effect()
            for name, values in self._statistics(mantel, design_effect, focal).items():
                found[name][focal] = values
        p = found["mh_p"] = p_value(found["mh_chi2"], 1, self.sample.pair_clusters)
        found["mh_q"] = q_values(p)
        by_delta, by_smd = (
            rules.delta_class(found["mh_delta"], found["mh_se"], p),
            rules.size_class(found["smd_effect"], rules.smd, p),
        )
        grade = np.where(self.binary, by_delta, by_smd)
        flagged = rules.flags(grade, found["mh_q"])
        # An infinite odds ratio has no class, but such an item would spoil the matching score most of all.
        dropped = flagged | ((grade == UNKNOWN) & rules.flags(by_smd, found["mh_q"]))
        return unflagged(dropped, found["smd_effect"], rules.min_anchors), Observed(found, grade, flagged, tables)

    def _statistics(self, mantel: Mantel, design_effect: np.ndarray, focal: np.ndarray) -> Columns:
        # In a test that adapts item by item, the few who share a booklet are no sample of those who took the item.
        enough = self.sample.testable[focal] & (
            2 * mantel.n_matched >= np.minimum(self.sample.n[1:][focal], self.sample.n[0])
        )
        delta, se = (np.where(self.binary, values, np.nan) for values in mantel.delta())
        smd, smd_effect = mantel.smd()
        columns = {
            "mh_alpha": np.exp(delta / DELTA_PER_LOGIT),
            "mh_delta": delta,
            "mh_se": se * np.sqrt(design_effect),
            "mh_chi2": mantel.chi_square(self.binary / 2) / design_effect,
            "smd": smd,
            "smd_effect": smd_effect,
            "design_effect": design_effect,
        }
        return {name: np.where(enough, values, np.nan) for name, values in columns.items()} | {"mh_n": mantel.n_matched}

    def _regressions(self, observed: Observed) -> Columns:
        found = np.full((3, *observed.grade.shape), np.nan)
        for (focal, strata), table in zip(self.families, observed.tables, strict=True):
            for k, number in enumerate(focal):
                regressions = Regressions(strata, table.weights[k : k + 1], table.persons[k : k + 1])
                found[:, number] = np.vstack(regressions.compare())
            found[1, focal] /= table.design_effect(of_trend=True)
        design_effect = observed.columns["design_effect"]
        uniform, product, gain = np.where(self.binary & ~np.isnan(design_effect), found, np.nan)
        uniform, clusters = uniform / design_effect, self.sample.pair_clusters
        return {
            "logistic_p": p_value(uniform + product, 2, clusters),
            "logistic_p_uniform": p_value(uniform, 1, clusters),
            "logistic_p_nonuniform": p_value(product, 1, clusters),
            "logistic_r2": gain,
        }
