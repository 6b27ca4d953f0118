"""The model-based scan: groups have their own distribution of ability, and anchors tie their scales together."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eirm_core.diagnostics.posteriors import solution_of
from eirm_core.dif.consequences import Consequences
from eirm_core.dif.contrasts import Contrasts, contrasts
from eirm_core.dif.groups import regrouped
from eirm_core.dif.observed import Columns
from eirm_core.dif.purification import Purified, purify, unflagged
from eirm_core.dif.rules import DELTA_PER_LOGIT, p_value, q_values
from eirm_core.dif.sample import Sample
from eirm_core.dif.split import TILT, SplitModel
from eirm_core.engine import Engine
from eirm_core.estimation.calibrate import calibrate
from eirm_core.results.fit import Fit

MAX_DEPARTURES = 2_400  # in one information matrix; further groups are compared with the reference in further batches


def common_fit(sample: Sample, members: np.ndarray, engine: Engine) -> Fit:
    """These groups of the sample, with the same items in all."""
    groups = sample.groups.only(members)
    spec = replace(sample.spec, group=groups.variable, reference=groups.labels[0], crossed=sample.spec.cluster)
    return calibrate(regrouped(sample.dataset, groups), spec, engine=engine)


class Batch:
    """Some focal groups with the reference: their model, and its information at the latest anchors."""

    def __init__(self, sample: Sample, focal: np.ndarray, fit: Fit, engine: Engine) -> None:
        self.focal, self.converged = focal, fit.converged
        self.split = SplitModel(sample, np.append(0, focal + 1), solution_of(fit), engine)
        self.free = self.split.free_under(np.ones(self.split.cell[1:].shape, bool))
        self.point = self.split.inform(self.split.start)

    def refit(self, anchors: np.ndarray) -> None:
        free = self.split.free_under(anchors[self.focal])
        if not np.array_equal(free, self.free):
            # One Newton step is a good start, unless a departure is too large for it.
            move = self.contrasts(anchors).x - self.point.x
            start = self.point.x + move / max(np.abs(move).max() / 2, 1)
            x, _, self.converged = self.split.maximise(free, start)
            self.free, self.point = free, self.split.inform(x)

    def contrasts(self, anchors: np.ndarray, with_influence: bool = False) -> Contrasts:
        return contrasts(self.split, self.point, anchors[self.focal], with_influence)

    def consequences(self) -> Consequences:
        return Consequences(self.split, self.point, self.free)


@dataclass(frozen=True)
class Modelled:
    columns: Columns
    grade: np.ndarray
    flagged: np.ndarray


class ModelScan:
    def __init__(self, sample: Sample, engine: Engine) -> None:
        self.sample, self.rules, self.engine = sample, sample.rules, engine
        self.focal = np.flatnonzero(sample.testable.any(1))
        self.fit = common_fit(sample, np.append(0, self.focal + 1), engine) if len(self.focal) else None
        self.batches = self._batches() if self.fit and self.fit.converged else []

    def _batches(self) -> list[Batch]:
        load = 2 * self.sample.testable.sum()
        parts = np.array_split(self.focal, min(-(-load // MAX_DEPARTURES), len(self.focal)))
        fits = [self.fit] if len(parts) == 1 else (common_fit(self.sample, np.r_[0, p + 1], self.engine) for p in parts)
        return [Batch(self.sample, p, fit, self.engine) for p, fit in zip(parts, fits, strict=True) if fit]

    @property
    def converged(self) -> bool:
        return self.fit is None or (self.fit.converged and all(batch.converged for batch in self.batches))

    def run(self, anchors: np.ndarray | None) -> Purified[Modelled]:
        start = np.broadcast_to(True if anchors is None else anchors, self.sample.testable.shape)
        max_rounds = self.rules.max_rounds if anchors is None else 0

        def refitted(anchors: np.ndarray) -> tuple[np.ndarray, Modelled]:
            """Between fits, purification runs on the information alone, which costs no pass."""
            for batch in self.batches:
                batch.refit(anchors)
            proposed, found = self._test(anchors)
            settled = np.array_equal(proposed, anchors) or not max_rounds
            return proposed if settled else purify(self._test, proposed, max_rounds).anchors, found

        return purify(refitted, start, max_rounds)

    def gathered(self, parts: list[np.ndarray], *trailing: int) -> np.ndarray:
        """The batches' arrays as one for all focal groups."""
        whole = np.full((*self.sample.testable.shape, *trailing), np.nan)
        for batch, part in zip(self.batches, parts, strict=True):
            whole[batch.focal] = part
        return whole

    @cached_property
    def _ability_sd(self) -> np.ndarray:
        return self.gathered([batch.consequences().ability_sd for batch in self.batches])

    def _test(self, anchors: np.ndarray) -> tuple[np.ndarray, Modelled]:
        rules, found = self.rules, [batch.contrasts(anchors) for batch in self.batches]
        effect, se, centre = (self.gathered([getattr(c, name) for c in found]) for name in ("effect", "se", "centre"))
        tilt = self.gathered([c.departure[..., TILT] for c in found])
        tilt_se = np.sqrt(self.gathered([c.covariance[..., TILT, TILT] for c in found]))
        # A tilt is judged by the root mean square of the logits that it adds, over the range where the item measures.
        sizes, errors = np.stack([effect, tilt * self._ability_sd]), np.stack([se, tilt_se * self._ability_sd])
        p = p_value((sizes / errors) ** 2, 1, self.sample.pair_clusters)
        q, grades = q_values(p), rules.delta_class(DELTA_PER_LOGIT * sizes, abs(DELTA_PER_LOGIT) * errors, p)
        flagged = rules.flags(grades, q).any(0)
        columns = {"effect": effect, "se": se, "delta": DELTA_PER_LOGIT * effect, "p": p[0], "q": q[0]}
        columns |= {
            "effect_at": np.where(np.isnan(tilt), np.nan, centre),
            "slope_difference": tilt,
            "slope_se": tilt_se,
        }
        columns |= {"nonuniform_effect": sizes[1], "nonuniform_p": p[1], "nonuniform_q": q[1]}
        return unflagged(flagged, np.fmax(*np.abs(sizes)), rules.min_anchors), Modelled(columns, grades, flagged)
