"""The model-based scan: groups have their own distribution of ability, and anchors tie their scales together."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from eirm_core.assessment.dif.consequences import Consequences
from eirm_core.assessment.dif.contrasts import Contrast, Unlinked, anchored
from eirm_core.assessment.dif.groups import regrouped
from eirm_core.assessment.dif.observed import Columns
from eirm_core.assessment.dif.purification import Purified, purify, unflagged
from eirm_core.assessment.dif.rules import DELTA_PER_LOGIT, p_value, q_values
from eirm_core.assessment.dif.sample import GroupSample
from eirm_core.assessment.dif.split import TILT, SplitModel
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.results.calibrate import calibrate
from eirm_core.results.diagnostics.posteriors import solution_of
from eirm_core.results.fit import Fit

MAX_DEPARTURES = 2_400  # in one information matrix; further groups are compared with the reference in further batches
BALANCED = 600  # departures whose matrix takes as long as the rest of a batch with a small reference
REFERENCE_COST = 600_000  # responses of the reference that double that rest
MAX_LINKINGS = 4
LINKED = 0.03  # the scales move along a curve, which a tangent follows well enough for this far


def common_fit(sample: GroupSample, members: np.ndarray, engine: Engine) -> Fit:
    """These groups of the sample, with the same items in all."""
    groups = sample.groups.only(members)
    spec = replace(sample.spec, group=groups.variable, reference=groups.labels[0], crossed=sample.spec.cluster)
    return calibrate(regrouped(sample.dataset, groups), spec, engine=engine)


def is_usable(fit: Fit) -> bool:
    """A fit leaves the grid if ability hardly varies in a group, as when its answers are random."""
    return fit.converged and fit.integration == "grid"


def _n_batches(sample: GroupSample) -> int:
    """Each batch goes over the reference again, while its matrix costs the cube of its departures."""
    departures, best = 2 * sample.testable.sum(), BALANCED * np.cbrt(1 + sample.n[0].sum() / REFERENCE_COST)
    return int(max(departures // best, np.ceil(departures / MAX_DEPARTURES)))


class FocalGroups:
    """Some focal groups with the reference, fitted with every item free in each."""

    def __init__(self, sample: GroupSample, focal: np.ndarray, fit: Fit, engine: Engine) -> None:
        self.focal, self.split = focal, SplitModel(sample, np.append(0, focal + 1), solution_of(fit), engine)
        x, self.converged = self.split.fit_apart()
        self._move_to(x)

    def _move_to(self, x: np.ndarray) -> None:
        point = self.split.inform(x)
        self.unlinked, self.consequences = Unlinked(self.split, point), Consequences(self.split, point)

    def contrasts(self, anchors: np.ndarray) -> list[Contrast]:
        return self.unlinked.contrasts(anchors[self.focal])

    def link(self, anchors: np.ndarray) -> bool:
        """Moves the fit to the anchors' scales, at the cost of a pass; False if it is there already."""
        x, distance = self.unlinked.linked(self.contrasts(anchors))
        if distance > LINKED:
            self._move_to(x)
        return distance > LINKED

    def exact_contrasts(self, anchors: np.ndarray) -> list[Contrast]:
        x, optimum = self.split.fit_anchored(anchors[self.focal], self.unlinked.x)
        self.converged &= optimum.converged
        return anchored(self.split, anchors[self.focal], x, optimum.point, self.contrasts(anchors))


@dataclass(frozen=True)
class Modelled:
    """`grade` is (2, n_focal, n_items), uniform and non-uniform. `contrasts` come batch by batch."""

    columns: Columns
    grade: np.ndarray
    flagged: np.ndarray
    contrasts: list[list[Contrast]]


class ModelScan:
    """`fit` has the same items in all groups. A group that cannot be compared, or cannot be fitted, is in no batch."""

    def __init__(self, sample: GroupSample, engine: Engine) -> None:
        self.sample, self.rules, self.engine = sample, sample.rules, engine
        self.focal = np.flatnonzero(sample.testable.any(1))
        self.fit = common_fit(sample, np.append(0, self.focal + 1), engine) if len(self.focal) else None
        parts = np.array_split(self.focal, min(_n_batches(sample), len(self.focal))) if len(self.focal) else []
        self.batches = [batch for focal in parts for batch in self._fitted(focal)]

    def _fitted(self, focal: np.ndarray) -> list[FocalGroups]:
        """If the groups cannot be fitted together they are tried one by one, so that one cannot spoil the others."""
        with suppress(DesignError):
            whole = len(focal) == len(self.focal)
            fit = self.fit if whole else common_fit(self.sample, np.append(0, focal + 1), self.engine)
            if fit and is_usable(fit) and (batch := FocalGroups(self.sample, focal, fit, self.engine)).converged:
                return [batch]
        return [batch for one in focal[:, None] for batch in self._fitted(one)] if len(focal) > 1 else []

    @property
    def failed(self) -> list[str]:
        """The groups whose model did not converge."""
        done = {focal for batch in self.batches if batch.converged for focal in batch.focal}
        return [self.sample.groups.labels[focal + 1] for focal in self.focal if focal not in done]

    def run(self, given: np.ndarray | None) -> Purified[Modelled]:
        start = np.broadcast_to(True if given is None else given, self.sample.testable.shape)
        max_rounds = self.rules.max_rounds if given is None else 0
        purified = purify(self._test, start, max_rounds)
        for _ in range(MAX_LINKINGS):
            if not sum(batch.link(purified.anchors) for batch in self.batches):
                break
            purified = purify(self._test, purified.anchors, max_rounds)
        if given is None:
            return purified
        return purified._replace(found=self._judge([batch.exact_contrasts(start) for batch in self.batches]))

    def gathered(self, parts: list, *trailing: int) -> np.ndarray:
        """The batches' arrays as one for all focal groups."""
        whole = np.full((*self.sample.testable.shape, *trailing), np.nan)
        for batch, part in zip(self.batches, parts, strict=True):
            whole[batch.focal] = part
        return whole

    def _test(self, anchors: np.ndarray) -> tuple[np.ndarray, Modelled]:
        found = self._judge([batch.contrasts(anchors) for batch in self.batches])
        size = np.fmax(np.abs(found.columns["effect"]), np.abs(found.columns["nonuniform_effect"]))
        return unflagged(found.flagged, size, self.rules.min_anchors), found

    def _judge(self, found: list[list[Contrast]]) -> Modelled:
        def of(name: str, *trailing: int) -> np.ndarray:
            return self.gathered([[getattr(contrast, name) for contrast in batch] for batch in found], *trailing)

        rules, effect, tilt = self.rules, of("effect"), of("departure", 2)[..., TILT]
        se, tilt_se = np.moveaxis(of("errors", 2), -1, 0)
        # A tilt is judged by the root mean square of the logits that it adds, over the range where the item measures.
        reach = self.gathered([batch.consequences.ability_sd for batch in self.batches])
        sizes, errors = np.stack([effect, tilt * reach]), np.stack([se, tilt_se * reach])
        p = p_value((sizes / errors) ** 2, 1, self.sample.pair_clusters)
        q, grades = q_values(p), rules.delta_class(DELTA_PER_LOGIT * sizes, abs(DELTA_PER_LOGIT) * errors, p)
        columns = {
            "effect": effect,
            "se": se,
            "delta": DELTA_PER_LOGIT * effect,
            "p": p[0],
            "q": q[0],
            "effect_at": np.where(np.isnan(tilt), np.nan, of("centre")),
            "slope_difference": tilt,
            "slope_se": tilt_se,
            "nonuniform_effect": sizes[1],
            "nonuniform_p": p[1],
            "nonuniform_q": q[1],
        }
        return Modelled(columns, grades, np.logical_or(*rules.flags(grades, q)), found)
