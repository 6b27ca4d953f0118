"""What every estimator starts from: the engine's model, with all its responses in one place."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.model.design.grouping import Units
from eirm_core.model.items.families import Sequential
from eirm_core.model.model import Model
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.covariance import Covariance
from eirm_core.model.request.specification import Specification
from eirm_core.model.shards.shard import Shard

MAX_ENTRIES = 100_000_000  # that the persons' predictors add to the design


@dataclass(frozen=True)
class UnitEffects:
    """Random effects of schools, items and the like. `columns` (n_units, k) are their places in `DesignRows.design`."""

    covariance: Covariance
    labels: list[str]
    columns: np.ndarray


@dataclass(frozen=True)
class DesignRows:
    """A row for each response: its first logit is offset + design @ weights + loadings @ the person's effects.

    design     : the effects of the `units` come first, then the fixed weights
    parameters : for each column, its place among the model's parameters; -1 for the effect of a nested level
    nested     : the most numerous units of which each person has one; their columns are the very first
    """

    design: sparse.csr_array
    offset: np.ndarray
    loadings: np.ndarray
    parameters: np.ndarray
    units: list[UnitEffects]
    nested: UnitEffects | None

    @property
    def n_effects(self) -> int:
        return sum(own.columns.size for own in self.units)

    @property
    def fixed(self) -> np.ndarray:
        return self.parameters[self.n_effects :]


@dataclass(frozen=True)
class EstimationProblem:
    """The model's values are linear in its parameters, which are in the user's terms and not centred."""

    dataset: Dataset
    spec: Specification
    model: Model
    engine: Engine

    @cached_property
    def shards(self) -> list[Shard]:
        return list(self.engine.sweep(lambda arrays: Shard(**arrays), self.model.sources))

    @cached_property
    def _responses(self) -> tuple[np.ndarray, np.ndarray]:
        persons, outcomes = zip(*(shard.unpacked() for shard in self.shards), strict=True)
        return _numbered_on(list(persons), [len(shard) for shard in self.shards]), np.concatenate(outcomes)

    @property
    def person(self) -> np.ndarray:
        """Of each response; a person's responses stand together."""
        return self._responses[0]

    @property
    def outcome(self) -> np.ndarray:
        return self._responses[1]

    @cached_property
    def cell(self) -> np.ndarray:
        return self.model.cells.of_outcome[self.outcome]

    @cached_property
    def score(self) -> np.ndarray:
        return self.outcome - self.model.cells.first_outcome[self.cell]

    @cached_property
    def item(self) -> np.ndarray:
        return self.model.design.on_items.item[self.cell]

    @property
    def item_names(self) -> list[str]:
        return self.model.design.reader.items["item"].cast(pl.String).to_list()

    @cached_property
    def first_response(self) -> np.ndarray:
        """(n_persons + 1,)."""
        return np.searchsorted(self.person, np.arange(len(self.stratum) + 1))

    @cached_property
    def stratum(self) -> np.ndarray:
        return self._stacked("stratum")

    @property
    def cluster(self) -> np.ndarray:
        """Of each person."""
        return _numbered_on([shard.cluster for shard in self.shards], [s.cluster.max() + 1 for s in self.shards])

    def require_binary(self) -> None:
        for item, family in zip(self.item_names, self.model.design.models.families, strict=True):
            if type(family) is not Sequential or family.n_categories > 2:
                raise self.spec.estimator.refusal(f"item '{item}', whose scores are not just 0 and 1")

    def require_identified(self) -> None:
        for block in self.model.covariances:
            for row, column in np.argwhere(np.tril(block.held)):
                raise self.spec.estimator.refusal(f"{block.name(row, column)}, which the design does not identify")

    def rows(self) -> DesignRows:
        model, side = self.model, np.array(self.model.parameters.sides)
        logits, loadings = self._logits()
        nested = self._nested_effects(loadings)
        blocks = nested + [(block, own.units.labels, logits[:, own.index.ravel()]) for own, block in model.shared]
        widths = [matrix.shape[1] for *_, matrix in blocks]
        order = sorted(range(len(blocks)), key=lambda k: -widths[k] if k < len(nested) else 0)
        ends = dict(zip(order, np.cumsum([widths[k] for k in order], dtype=int), strict=True))
        units = [
            UnitEffects(block, labels, np.arange(ends[k] - widths[k], ends[k]).reshape(len(labels), -1))
            for k, (block, labels, _) in enumerate(blocks)
        ]
        in_first_logit = np.bincount(logits.indices, np.abs(logits.data), len(side) + 1)[:-1] > 0
        fixed = np.flatnonzero(~np.isin(side, (sides.VARIANCE, sides.EFFECT)) & in_first_logit)
        design = sparse.hstack([*(blocks[k][2] for k in order), logits[:, fixed]], "csr")
        places = np.concatenate([*(own.index.ravel() for own, _ in model.shared), fixed])
        places = np.append(np.full(design.shape[1] - len(places), -1), places)
        offset = logits[:, [-1]].toarray()[:, 0]
        return DesignRows(design, offset, loadings, places, units, units[order[0]] if nested else None)

    def _logits(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Each response's first logit, as weights of the parameters and then an offset; and its loadings."""
        parameters, predictor = self.model.parameters, self.model.cells.first_predictor[self.cell]
        at, values = parameters.positions, parameters.values(np.zeros(len(parameters.names)))
        regressors = sparse.csr_array(self._stacked("regressors"))
        if np.diff(regressors.indptr) @ np.diff(self.first_response) > MAX_ENTRIES:
            raise self.spec.estimator.refusal(
                f"{regressors.shape[1]:,} predictors of persons to {len(predictor):,} responses; "
                f"the limit of their product is {MAX_ENTRIES:,}"
            )
        covariates = [np.ones(len(predictor)), *(self._stacked("covariates").T if at.coefficients.shape[1] > 1 else ())]
        loadings = np.sum([x[:, None] * values.coefficients[predictor, k, 1:] for k, x in enumerate(covariates)], 0)
        affine = sparse.hstack([parameters.matrix, sparse.csr_array(parameters.offset[:, None])], "csr")
        parts = [_scaled(affine[at.coefficients[predictor, k, 0]], x) for k, x in enumerate(covariates)]
        for d, loading in enumerate(loadings.T):
            theta = affine[at.means[self.stratum, d]] + regressors @ affine[at.regression[: regressors.shape[1], d]]
            parts.append(_scaled(theta[self.person], loading))
        return sum(parts[1:], parts[0]), loadings

    def _nested_effects(self, loadings: np.ndarray) -> list[tuple[Covariance, list[str], sparse.csr_array]]:
        found, blocks, designs = [], iter(self.model.of_levels), iter(self._stacked("level_designs").T)
        for depth, level in enumerate(self.model.design.persons.levels):
            parts = [Units.of(partition.persons(level.key), level.key).values for partition in self.dataset.partitions]
            units = Units.of(listed := pl.concat(parts), level.key)
            unit = _numbered_on([shard.levels[:, depth] for shard in self.shards], [len(part) for part in parts])
            unit, directions = units.index(listed)[unit][self.person], iter(level.directions)
            for block in [next(blocks) for _ in level.blocks]:
                k = len(block.terms)
                data = np.column_stack([next(designs)[self.person] * (loadings @ next(directions)) for _ in range(k)])
                entries = data.ravel(), (unit[:, None] * k + np.arange(k)).ravel(), np.arange(len(unit) + 1) * k
                found.append((block, units.labels, sparse.csr_array(entries, (len(unit), len(units) * k))))
        return found

    def _stacked(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(shard, name) for shard in self.shards])


def _numbered_on(numbers: list[np.ndarray], sizes: list[int]) -> np.ndarray:
    """Numbers that start anew in each shard, continued from one to the next."""
    return np.concatenate([own + start for own, start in zip(numbers, np.cumsum([0, *sizes]), strict=False)])


def _scaled(matrix: sparse.csr_array, by_row: np.ndarray) -> sparse.csr_array:
    return sparse.diags_array(by_row, format="csr") @ matrix
