"""A fitted model laid over other data: the engine's own design, with nothing learned and every weight looked up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.formula.encoding import Columns, Encoding
from eirm_core.formula.terms import INTERCEPT, RandomTerm, Term
from eirm_core.model.design.cell_design import CellDesign, Loadings
from eirm_core.model.design.design import Design
from eirm_core.model.design.grouping import Units
from eirm_core.model.design.person_design import Grouping, PersonDesign, Strata, dense
from eirm_core.model.design.responses import ITEM_ROW, Survey
from eirm_core.model.model import Model, first_pass_over, value_positions
from eirm_core.model.parameters.anchors import Anchors
from eirm_core.model.parameters.builder import ParameterBuilder
from eirm_core.model.parameters.cell_parameters import CellParameters
from eirm_core.model.parameters.centring import Centring
from eirm_core.model.parameters.covariance import NONE, Covariance
from eirm_core.model.parameters.map import ParameterMap, Values
from eirm_core.model.request.placement import Placement, place_among
from eirm_core.model.request.specification import Specification
from eirm_core.model.shards.sources import sources
from eirm_core.results.new_data.new_data import NewData
from eirm_core.results.record.saved_model import LevelCovariance

UnitEffects = Callable[[LevelCovariance, list[str]], np.ndarray]
"""Gives the effects (n_units, n_terms) of the units with these labels."""


class AppliedDesign(Design):
    """All the fit's items have cells, given or not, so that steps, slopes and dimensions keep their names.

    occurring : the cells of the data's own cases
    """

    def __init__(self, new: NewData, spec: Specification, engine: Engine) -> None:
        self.new, self.frozen = new, new.frozen
        super().__init__(new.unanswered(), spec, np.ones(new.items.frame.height, bool), engine)

    def cell_of(self, frame: pl.DataFrame) -> np.ndarray:
        keys = self.on_items.survey.cells
        return keys.index(frame) if keys else frame[ITEM_ROW].to_numpy()

    def _vocabulary(self, dataset: Dataset) -> tuple[Placement, Encoding]:
        frozen = self.frozen
        roles = map(frozenset, (frozen.person_variables, frozen.item_variables, frozen.response_variables))
        return place_among(self.spec, dataset.id, frozen.items, *roles), Encoding.from_json(frozen.encoding)

    def _nested_levels(self, dataset: Dataset) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(key) for key in self.frozen.levels)

    def _read_persons(self, dataset: Dataset) -> pl.DataFrame:
        return self.new.persons

    def _strata(self) -> tuple[Strata, tuple[RandomTerm, ...]]:
        known, group = self.frozen.strata, self.spec.group
        if not group:
            return (Strata(), self.placement.dimensions) if known == [None] else super()._strata()
        units = Units.of(self.persons_frame, [group], self.placement.id)
        if unseen := [label for label in units.labels if label not in known]:
            raise DesignError(
                f"The fit has no mean and variance for {group} '{unseen[0]}'; its groups are "
                f"{', '.join(map(str, known[:30]))}. Recode or remove those persons."
            )
        return Strata(tuple(units.labels), 0, units), self.placement.dimensions

    def _cell_design(self, dataset: Dataset, dimensions: Sequence[RandomTerm], engine: Engine) -> CellDesign:
        return CellDesign(self.placement, self.models, self.reader, dimensions, self.encoding, self._survey)

    def _survey(self, variables: set[str], discrete: frozenset[str]) -> Survey:
        continuous = frozenset(self.frozen.continuous)
        key = sorted((variables & {*self.new.own, *self.placement.person_variables}) - continuous)
        self.occurring = self.new.cells(key)
        if self.occurring.is_empty():
            raise DesignError("None of the data's items was calibrated. Check their names against the fit's items.")
        others = pl.DataFrame({ITEM_ROW: np.arange(self.reader.items.height, dtype=np.int32)})
        others = others.join(self.occurring, ITEM_ROW, "anti")
        if not key:
            return Survey(None, continuous, pl.DataFrame(), is_given=True)
        others = others.join(self.occurring.select(key).head(1), how="cross")
        cells = pl.concat([self.occurring, others]).sort(*key, ITEM_ROW)
        return Survey(Units(cells), continuous, pl.DataFrame(), is_given=True)

    def _exploratory(self, loadings: Loadings) -> Loadings:
        """The fit's dimensions, although these data may not touch them all."""
        loadings, names = super()._exploratory(loadings), tuple(self.frozen.dimensions)
        if loadings.names == names:
            return loadings
        if unseen := [name for name in loadings.names if name not in names]:
            raise DesignError(f"The fit has no dimension {unseen[0]}. Recode or remove the responses that load on it.")
        constant = self.on_items.columns(()).matrix.toarray()[:, 0]
        columns = {INTERCEPT: constant} | dict(zip(loadings.names, loadings.matrix.T, strict=True))
        origins = dict(zip(loadings.names, loadings.sources, strict=True))
        matrix = np.column_stack([columns.get(name, 0 * constant) for name in names])
        return Loadings(names, tuple(map(origins.get, names)), matrix)

    def _person_design(self, dataset: Dataset, strata: Strata) -> PersonDesign:
        id, persons, levels = dataset.id, self.persons_frame, self._levels
        others = [by for by in dict.fromkeys(random.by for random in self.placement.groupings) if by not in levels]
        return PersonDesign(
            id=id,
            encoding=self.encoding,
            strata=strata,
            regressors=tuple(dict.fromkeys(term.parts for term in self.trait)),
            centre=np.array(self.frozen.centre),
            crossed=tuple((self._grouping(by), Units.of(persons, by, id)) for by in others),
            levels=tuple(self._grouping(by) for by in levels),
            cluster=(),
            weight=self.spec.weight if self.spec.weight in persons.columns else None,
            school_weight=None,
        )


class _AppliedCells(CellParameters):
    """Nothing is estimated here, so a term may be zero throughout and a random term may have a single unit."""

    def _term(self, term: Term, columns: Columns, places: np.ndarray, side: str, is_offset: bool) -> None:
        if columns.matrix.count_nonzero():
            super()._term(term, columns, places, side, is_offset)

    def _units(self, random: RandomTerm, frame: pl.DataFrame) -> Units:
        return Units.of(frame, random.by)


class Applied:
    def __init__(self, new: NewData, spec: Specification, estimates: Mapping[str, float], engine: Engine) -> None:
        self.new, self.frozen, self.estimates, self.engine = new, new.frozen, estimates, engine
        self.design = AppliedDesign(new, spec, engine)
        self._anchors = Anchors(self.frozen.anchors) if self.frozen.anchors else None
        builder = ParameterBuilder(value_positions(self.design))
        self._on_cells = _AppliedCells(self.design, builder, self._anchors).effects
        self._parameters = builder.finished()

    def values(self, effects: UnitEffects) -> Values:
        """With these effects for random items and crossed groups. Those of nested levels are in `prior_means`."""
        frozen, persons, d = self.frozen, self.design.persons, len(self.frozen.dimensions)
        crossed = [self._shifts(grouping, units, effects).reshape(-1, d) for grouping, units in persons.crossed]
        fixed, of_levels = np.split(np.reshape(frozen.regression, (-1, d)), [len(frozen.centre)])
        strata = [frozen.strata.index(label) for label in persons.strata.labels]
        means, factors = np.array(frozen.means)[strata], np.array(frozen.factors)[strata]
        return Values(self._coefficients(effects), np.vstack([fixed, *crossed, of_levels]), means, factors)

    @cached_property
    def stratum(self) -> np.ndarray:
        design, persons = self.design.persons, self.new.persons
        return design.stratum(persons) if len(design.strata) > 1 else np.zeros(persons.height, int)

    def prior_means(self, values: Values, effects: UnitEffects) -> np.ndarray:
        """(n_persons, d): theta without the person's own effects."""
        design, persons = self.design.persons, self.new.persons
        regressors = dense(design.encoding, design.regressors, persons, design.id) - design.centre
        means = values.means[self.stratum] + regressors @ values.regression[: len(design.centre)]
        for grouping in (*design.levels, *(grouping for grouping, _ in design.crossed)):
            units = Units.of(persons, grouping.key, design.id)
            shifts = self._shifts(grouping, units, effects)[units.index(persons)]
            means += np.einsum("nr,nrd->nd", design.effect_design(grouping, persons), shifts)
        return means

    def model(self, dataset: Dataset, values: Values) -> Model:
        """The model on the data's responses, with no parameter left free."""
        design, persons, size = self.design, self.design.persons, values.size
        shards = sources(dataset, design)
        first_pass = first_pass_over(design, values, shards, self.engine)
        dimensions, none = np.arange(values.n_dimensions), np.zeros(values.factors.shape[1:], bool)
        blocks = [
            Covariance(persons.id, design.loadings.names, label, np.full(none.shape, NONE), factor, none[0], none)
            for label, factor in zip(persons.strata.labels, values.factors, strict=True)
        ]
        return Model(
            design=design,
            sources=shards,
            # Cells without responses would give 0 / 0.
            first_pass=replace(first_pass, cell_gram=first_pass.cell_gram + 1e-12),
            parameters=ParameterMap((), (), self._parameters.positions, sparse.csr_array((size, 0)), values.flat()),
            start=np.zeros(0),
            centring=Centring(persons.centre, absorbed=False),
            anchors=self._anchors,
            of_persons=[(dimensions, block) for block in blocks if design.placement.dimensions],
            of_levels=[],
            shared=[],
            set_aside={},
            n_sweeps=1,
        )

    def _covariance_of(self, random: RandomTerm, terms: Sequence[str]) -> LevelCovariance:
        wanted = (":".join(random.by), list(terms))
        return next(block for block in self.frozen.level_covariances if (block.level, block.terms) == wanted)

    def _shifts(self, grouping: Grouping, units: Units, effects: UnitEffects) -> np.ndarray:
        """(n_units, n_effects, d): how each effect of each unit moves theta."""
        level_covariances = [
            self._covariance_of(random, [n for term in terms for n in term.names]) for random, terms in grouping.blocks
        ]
        return np.hstack([effects(block, units.labels)[..., None] * block.directions for block in level_covariances])

    def _coefficients(self, effects: UnitEffects) -> np.ndarray:
        """A weight that the fit lacks is a fault only if one of the data's own cells needs it."""
        parameters, design = self._parameters, self.design
        x = np.array([self.estimates.get(name, np.nan) for name in parameters.names], float)
        for own in self._on_cells:
            x[own.index] = effects(self._covariance_of(own.random, own.terms), own.units.labels)
        occurs = np.isin(design.on_items.cells.of_predictor, design.cell_of(design.occurring))
        needed = np.unique(parameters.matrix[parameters.positions.coefficients[occurs].ravel()].indices)
        if len(unknown := needed[np.isnan(x[needed])]):
            raise DesignError(
                f"The fit has no estimate of {parameters.names[unknown[0]]}, since its own data had no such response. "
                "Remove those rows or columns, or fit the model with them."
            )
        return parameters.values(np.nan_to_num(x)).coefficients
