"""The parameters of the cells: terms of the logit, steps, slopes, guessing, and the effects of random items."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.errors import DesignError, FormulaError
from eirm_core.formula.encoding import Columns
from eirm_core.formula.terms import Formula, RandomTerm, Term
from eirm_core.model.design.cell_design import MAX_DIMENSIONS, coded, factors_of, joined, limit_dimensions
from eirm_core.model.design.design import Design
from eirm_core.model.design.grouping import Units
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.anchors import Anchors
from eirm_core.model.parameters.builder import ParameterBuilder
from eirm_core.model.parameters.restrictions import restrict
from eirm_core.model.request.placement import DIMENSION

MAX_UNCORRELATED = 64  # effects for each item or rater


@dataclass(frozen=True)
class Effects:
    """Random effects that partitions share. `index` (n_units, k) are their places among the parameters.

    design : (n_rows, k), with the `unit` of each row; it tells which covariances can be identified
    """

    random: RandomTerm
    terms: tuple[str, ...]
    units: Units
    index: np.ndarray
    design: np.ndarray
    unit: np.ndarray


@dataclass(frozen=True)
class _Rows:
    """The values that one formula governs, each with the frame row that describes it and a multiplier."""

    side: str
    prefix: str
    frame: pl.DataFrame
    places: np.ndarray
    multiplier: np.ndarray


class CellParameters:
    def __init__(self, design: Design, builder: ParameterBuilder, anchors: Anchors | None) -> None:
        self.design, self.on_items, self.builder = design, design.on_items, builder
        self.slots = builder.positions.coefficients.reshape(self.on_items.n_slots, -1)
        self.item_names = design.reader.items["item"].cast(pl.String).to_numpy()
        self._of_item_alone: list[np.ndarray] = [np.zeros(0, int)]
        self._random: list[tuple[RandomTerm, tuple[str, ...], pl.DataFrame, np.ndarray, sparse.csr_array]] = []
        self._logit()
        self._steps()
        self._slopes()
        self._guessing()
        matrix = builder.matrix
        if anchors:
            matrix = anchors.applied(design, builder, np.concatenate(self._of_item_alone))
        builder.rewrite(matrix)
        restrict(design, builder)
        self.effects = [self._effects(*pending) for pending in self._random]

    def _logit(self) -> None:
        places = self.slots[:, 0]
        for term in self.design.logit:
            columns = self.on_items.columns(term.parts)
            side = sides.ITEM if term.term.variables <= self.design.placement.item_variables else sides.PERSON_BY_ITEM
            self._term(term.term, columns, places, side, self.design.is_offset(term.term))
        for random, terms in self.design.on_cells:
            blocks = [self.on_items.columns(term.parts) for term in terms]
            frame = self.on_items.predictors.select(random.by)[
                np.arange(len(places)) // (1 + self.on_items.n_covariates)
            ]
            self._defer(random, blocks, frame, places)

    def _steps(self) -> None:
        """Unless the formula names them: an item's own if it has its own difficulty, and else shared ones."""
        placement, models = self.design.placement, self.design.models
        if placement.names_steps:
            return
        shared = (models.names == "rsm") | (not placement.has_item_effects)
        one_length = len(set(models.n_steps[shared]) - {1}) <= 1
        owners = [
            f"item[{name}]:" if not is_shared else "" if one_length else f"max_score[{n_steps}]:"
            for name, is_shared, n_steps in zip(self.item_names, shared, models.n_steps, strict=True)
        ]
        later = np.flatnonzero(self.on_items.step > 1)
        names = [f"{owners[self.on_items.item_of_predictor[row]]}step[{self.on_items.step[row]}]" for row in later]
        self._by_name(names, self.builder.positions.coefficients[later, 0, 0], 1.0, sides.ITEM)

    def _slopes(self) -> None:
        design, loadings = self.design, self.design.loadings
        slot, dimension = np.nonzero(loadings.matrix)
        predictor = slot // (1 + self.on_items.n_covariates)
        places, multiplier = self.slots[slot, 1 + dimension], loadings.matrix[slot, dimension]
        if formula := design.placement.slopes:
            frame = self.on_items.predictors[predictor]
            if DIMENSION in design.placement.item_variables:
                frame = frame.with_columns(
                    pl.Series(DIMENSION, np.array(loadings.names)[dimension], pl.Enum(loadings.names))
                )
            if not (formula.fixed or formula.offsets or formula.random):
                self.builder.offset[places] = multiplier
            return self._formula(formula, _Rows(sides.SLOPE, "slope", frame, places, multiplier))
        item, step = self.on_items.item_of_predictor[predictor], self.on_items.step[predictor]
        free = design.models.free_slope[item] | bool(design.spec.factors)
        self.builder.offset[places[~free]] = multiplier[~free]
        names = [f"slope:item[{name}]" for name in self.item_names[item]]
        for row in np.flatnonzero(design.models.names[item] == "nominal"):
            names[row] += f":step[{step[row]}]"
        if design.spec.factors:
            names = [f"{name}:{loadings.names[d]}" for name, d in zip(names, dimension, strict=True)]
            free &= dimension <= item  # a triangle of zeros fixes the rotation
        return self._by_name([names[row] for row in np.flatnonzero(free)], places[free], multiplier[free], sides.SLOPE)

    def _guessing(self) -> None:
        predictor = np.flatnonzero(self.on_items.step == 0)
        places = self.builder.positions.coefficients[predictor, 0, 0]
        if not (formula := self.design.placement.guessing):
            names = [f"guessing:item[{name}]" for name in self.item_names[self.on_items.item_of_predictor[predictor]]]
            return self._by_name(names, places, 1.0, sides.GUESSING)
        if not len(predictor):
            raise DesignError("A formula for guessing was given, but no item follows the 3pl. Set the model to 3pl.")
        rows = _Rows(sides.GUESSING, "guessing", self.on_items.predictors[predictor], places, np.ones(len(places)))
        return self._formula(formula, rows)

    def _formula(self, formula: Formula, rows: _Rows) -> None:
        if formula.response:
            raise FormulaError(f"The formula for {rows.side} takes nothing to the left of '~'.")
        offsets = tuple(Term((offset,)) for offset in formula.offsets)
        for terms, is_offset in ((formula.fixed, False), (offsets, True)):
            for term, columns in self._columns(terms, rows):
                self._term(term, columns, rows.places, rows.side, is_offset)
        for random in formula.random:
            if self.design.placement.id in random.by:
                raise FormulaError(
                    f"The formula for {rows.side} cannot vary over persons. Put that term in the main formula."
                )
            self._defer(random, [columns for _, columns in self._columns(random.terms, rows)], rows.frame, rows.places)

    def _columns(self, terms: tuple[Term, ...], rows: _Rows) -> Iterator[tuple[Term, Columns]]:
        encoding = self.design.encoding
        for factor in factors_of(terms):
            self.on_items.learn(factor, rows.frame if DIMENSION in factor.variables else None)
        for term in coded(terms, encoding):
            names, matrix = encoding.columns(term.parts, rows.frame)
            yield (
                term.term,
                Columns(
                    tuple(f"{rows.prefix}:{name}" for name in names),
                    sparse.csr_array(matrix * rows.multiplier[:, None]),
                ),
            )

    def _term(self, term: Term, columns: Columns, places: np.ndarray, side: str, is_offset: bool) -> None:
        """Combinations that never occur get no parameter, such as a second step of a binary item."""
        entries = columns.matrix.tocoo()
        entries.eliminate_zeros()
        if is_offset:
            self.builder.offset[places[entries.row]] += entries.data
            return
        if not entries.nnz:
            raise DesignError(f"The term {term.label} is zero in every response. Remove it from the formula.")
        used, column = np.unique(entries.col, return_inverse=True)
        parameters = self.builder.add([columns.names[k] for k in used], side)
        self.builder.link(places[entries.row], parameters[column], entries.data)
        if term.variables <= self.design.placement.item_variables:
            self._of_item_alone.append(parameters)

    def _by_name(self, names: list[str], places: np.ndarray, weights: float | np.ndarray, side: str) -> None:
        """One parameter for each distinct name."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        parameters = self.builder.add(list(numbers), side)
        self.builder.link(places, parameters[[numbers[name] for name in names]], weights)
        self._of_item_alone.append(parameters)

    def _defer(self, random: RandomTerm, blocks: list[Columns], frame: pl.DataFrame, places: np.ndarray) -> None:
        names = tuple(name for block in blocks for name in block.names)
        self._random.append(
            (random, names, frame, places, sparse.hstack([block.matrix for block in blocks], format="csr"))
        )

    def _units(self, random: RandomTerm, frame: pl.DataFrame) -> Units:
        units = Units.of(frame, random.by)
        if len(units) == 1:
            raise DesignError(
                f"{':'.join(random.by)} has one value only, so it has no variance. Remove its random term."
            )
        return units

    def _effects(
        self,
        random: RandomTerm,
        terms: tuple[str, ...],
        frame: pl.DataFrame,
        places: np.ndarray,
        matrix: sparse.csr_array,
    ) -> Effects:
        limit_dimensions(len(terms), ":".join(random.by), MAX_DIMENSIONS if random.correlated else MAX_UNCORRELATED)
        units = self._units(random, frame)
        unit, entries = units.index(frame), matrix.tocoo()
        index = add_effects(self.builder, random, terms, units)
        self.builder.link(places[entries.row], index[unit[entries.row], entries.col], entries.data)
        return Effects(random, terms, units, index, matrix.toarray(), unit)


def add_effects(builder: ParameterBuilder, random: RandomTerm, terms: tuple[str, ...], units: Units) -> np.ndarray:
    level = ":".join(random.by)
    names = [f"{joined(term, f'{level}[{label}]')} (random)" for label in units.labels for term in terms]
    return builder.add(names, sides.EFFECT).reshape(len(units), len(terms))
