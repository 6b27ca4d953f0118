"""A model ready to be fitted: specification + dataset -> design -> parameters, checked and with starting values."""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np
import polars as pl

from eirm_core.arrays import entries_of
from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.model.design.design import Design
from eirm_core.model.items.cells import Cells
from eirm_core.model.parameters.anchors import Anchors
from eirm_core.model.parameters.builder import ParameterBuilder
from eirm_core.model.parameters.cell_parameters import CellParameters, Effects
from eirm_core.model.parameters.centring import Centring
from eirm_core.model.parameters.covariance import NONE, Covariance
from eirm_core.model.parameters.estimability import (
    items_to_set_aside,
    refuse_collinear,
    refuse_thin,
    refuse_too_few_items,
)
from eirm_core.model.parameters.map import ParameterMap, Values
from eirm_core.model.parameters.population_parameters import PopulationParameters
from eirm_core.model.parameters.scale import LatentScale
from eirm_core.model.parameters.start import starting_values
from eirm_core.model.request.classes_and_bundles import as_modelled
from eirm_core.model.request.specification import Specification
from eirm_core.model.shards.counts import FirstPass, count_shard
from eirm_core.model.shards.sources import ShardSource, sources


@dataclass(frozen=True)
class Model:
    """
    of_persons : covariances of the persons' effects, each with the dimensions it covers
    of_levels  : those of the nested levels, the widest first
    shared     : effects that partitions share, each with its covariance
    set_aside  : items that could not be estimated, with the reason
    n_sweeps   : over the responses, spent on getting here
    unit_from_terms : the dimensions whose unit only a shared weight, a school effect or an offset tells
    """

    design: Design
    sources: tuple[ShardSource, ...]
    first_pass: FirstPass
    parameters: ParameterMap
    start: np.ndarray
    centring: Centring
    anchors: Anchors | None
    of_persons: list[tuple[np.ndarray, Covariance]]
    of_levels: list[Covariance]
    shared: list[tuple[Effects, Covariance]]
    set_aside: dict[str, str]
    n_sweeps: int
    unit_from_terms: tuple[int, ...] = ()

    @property
    def cells(self) -> Cells:
        return self.design.on_items.cells

    @property
    def n_persons(self) -> int:
        return round(self.first_pass.n_persons.sum())

    @property
    def covariances(self) -> list[Covariance]:
        return [*(block for _, block in self.of_persons), *self.of_levels, *(block for _, block in self.shared)]

    @property
    def redundant(self) -> np.ndarray:
        """Parameters that move freely during the fit although the others can stand in for them."""
        return np.array([k for block in self.covariances for k in block.index[block.held] if k != NONE], int)

    @cached_property
    def units(self) -> Values:
        """About how many logits one unit of each value is, given the size of the predictor that it multiplies."""
        at, gram = self.parameters.positions, self.first_pass.cell_gram.sum(0)
        units, reach = at.filled(np.ones(at.size)), self.first_pass.reach[: len(self.design.persons.centre), None]
        units.coefficients[:] = np.sqrt(np.diag(gram) / gram[0, 0])[:, None]
        units.regression[: len(reach)] = np.maximum(reach / 5, np.minimum(reach, 1))
        return units

    @cached_property
    def testlets(self) -> tuple[int | None, np.ndarray]:
        """The general dimension of a bifactor model, or None; and the other dimension of each cell."""
        slots = self.cells.first_predictor[:-1] * (1 + self.design.on_items.n_covariates)
        loads = np.logical_or.reduceat(self.design.loadings.matrix != 0, slots)
        general = int(loads.sum(0).argmax())
        loads[:, general] = False
        correlated = any(np.tril((block.index != NONE) | (block.fixed != 0), -1).any() for _, block in self.of_persons)
        if loads.shape[1] < 3 or correlated or loads.sum(1).max() > 1:
            return None, np.zeros(0, int)
        return general, np.where(loads.any(1), loads.argmax(1), general)

    @cached_property
    def dimension_of_cell(self) -> np.ndarray | None:
        """None unless each cell loads on one dimension at most and has no covariates, as the grid requires."""
        if self.design.on_items.n_covariates:
            return None
        loads = np.logical_or.reduceat(self.design.loadings.matrix != 0, self.cells.first_predictor[:-1])
        return loads.argmax(1) if loads.sum(1).max() <= 1 else None


def build_model(
    dataset: Dataset, spec: Specification, anchor_table: pl.DataFrame | None, engine: Engine, convention: bool = False
) -> Model:
    """convention: hold a variance at 1 even where the terms of theta could tell the unit."""
    dataset = as_modelled(dataset, spec)
    names = dataset.items["item"].cast(pl.String)
    anchors = None if anchor_table is None else Anchors.of(anchor_table, names, spec.link)
    set_aside: dict[str, str] = {}
    n_sweeps = 0
    while True:
        refuse_too_few_items(names.to_list(), set_aside, spec)
        design = Design(dataset, spec, ~names.is_in(list(set_aside)).to_numpy(), engine)
        builder = ParameterBuilder(value_positions(design))
        effects = CellParameters(design, builder, anchors).effects
        scale, shards = LatentScale.of(design, builder.finished()), sources(dataset, design)
        first_pass = first_pass_over(design, scale.generic, shards, engine)
        n_sweeps += 1 + bool(design.on_items.survey.sample.width)
        if not (found := items_to_set_aside(design, first_pass, anchors)):
            break
        set_aside |= found
    refuse_thin(design, first_pass)
    scale = scale.by_convention() if convention else scale
    population = PopulationParameters(design, builder, first_pass, scale, _located(design, anchors), effects)
    centring = Centring(design.persons.centre, bool(scale.absorbs_shift.all()) and not builder.products)
    parameters = centring.for_fitting(builder.finished())
    if not parameters.names:
        raise DesignError("The model has nothing to estimate. Add a term to the formula.")
    refuse_collinear(design, parameters, first_pass)
    start = starting_values(design, parameters, first_pass, np.array(builder.starts), anchors)
    return Model(
        design, shards, first_pass, parameters, start, centring, anchors,
        population.persons, population.levels, population.shared, set_aside, n_sweeps,
        tuple(np.flatnonzero(scale.unit_from_terms).tolist()),
    )  # fmt: skip


def with_copied_items(model: Model, dataset: Dataset, original: np.ndarray, engine: Engine) -> Model:
    """The same parameters on a dataset whose item k is a copy of the model's item original[k]. Cells must be items."""
    design = Design(dataset, model.design.spec, np.ones(len(original), bool), engine)
    before = model.parameters.positions
    predictors = entries_of(model.cells.first_predictor, original)[1]
    rows = replace(before, coefficients=before.coefficients[predictors]).flat()
    parameters = replace(
        model.parameters,
        positions=value_positions(design),
        matrix=model.parameters.matrix[rows],
        offset=model.parameters.offset[rows],
        unit_rows=tuple(
            replace(row, entries=row.entries + len(rows) - before.size) for row in model.parameters.unit_rows
        ),
    )
    shards = sources(dataset, design)
    first_pass = first_pass_over(design, parameters.values(model.start), shards, engine)
    return replace(model, design=design, sources=shards, first_pass=first_pass, parameters=parameters)


def value_positions(design: Design) -> Values:
    persons = design.persons
    n_regressors = persons.n_given + sum(n * n for n in persons.n_effects)
    sizes = design.on_items.cells.n_predictors, design.on_items.n_covariates, len(design.loadings.names)
    return Values.positions(*sizes, n_regressors, len(persons.strata), design.spec.classes or 0)


def first_pass_over(design: Design, generic: Values, shards: tuple[ShardSource, ...], engine: Engine) -> FirstPass:
    cells = design.on_items.cells
    loadings = generic.coefficients[cells.first_predictor[:-1], :, 1:]
    task = partial(count_shard, cells, loadings, len(design.persons.centre), len(design.persons.strata))
    first_pass = reduce(add, engine.sweep(task, shards))
    return first_pass.of_copies(design.spec.classes, bool(design.spec.cluster)) if design.spec.classes else first_pass


def _located(design: Design, anchors: Anchors | None) -> np.ndarray:
    """(d,) whether an anchor with a given difficulty loads on the dimension."""
    items = design.reader.items["item"].cast(pl.String)
    located = np.array([bool(anchors and anchors.locates(item)) for item in items])[design.on_items.item_of_predictor]
    return design.loadings.matrix[np.repeat(located, 1 + design.on_items.n_covariates)].any(0)
