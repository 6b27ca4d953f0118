"""The item side of a design: the terms of a formula as named columns on the logits of the cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.arrays import indicators
from eirm_core.errors import DesignError, FormulaError
from eirm_core.formula.encoding import CodedTerm, Columns, Encoding, Part, code
from eirm_core.formula.terms import INTERCEPT, Factor, RandomTerm, Term
from eirm_core.model.design.grouping import Units
from eirm_core.model.design.responses import ITEM_ROW, ResponseReader, Survey
from eirm_core.model.items.cells import Cells
from eirm_core.model.items.item_models import ItemModels
from eirm_core.model.request.placement import DIMENSION, STEP, Placement, variables_of

MAX_DIMENSIONS = 24

Parts = tuple[Part, ...]


@dataclass(frozen=True)
class Loadings:
    """How theta enters the logits before any slope: `matrix` is (n_slots, n_dimensions).

    sources : the random term that each dimension comes from; None for one that only carries fixed terms
    """

    names: tuple[str, ...]
    sources: tuple[RandomTerm | None, ...]
    matrix: np.ndarray

    def direction(self, column: np.ndarray) -> np.ndarray | None:
        """The shift of theta that adds `column` to the logits, if there is one."""
        same = np.flatnonzero((self.matrix == column[:, None]).all(0))
        if len(same):
            return np.eye(len(self.names))[same[0]]
        shift = np.linalg.lstsq(self.matrix, column)[0].round(12)
        return shift if np.allclose(self.matrix @ shift, column) else None


class CellDesign:
    """Columns on slots. A slot is a predictor with one of its covariates, the first covariate being the constant.

    predictors : a row for each predictor, with its cell's variables, the item's properties and the step
    covariates : the products of continuous factors that stay with the response, and where their columns start
    """

    def __init__(
        self,
        placement: Placement,
        models: ItemModels,
        reader: ResponseReader,
        dimensions: Sequence[RandomTerm],
        encoding: Encoding,
        survey: Callable[[set[str], frozenset[str]], Survey],
    ) -> None:
        self.placement, self.reader, self.encoding = placement, reader, encoding
        random = [*dimensions, *placement.on_cells]
        self._terms = [term for term in placement.fixed if not placement.in_trait(term)]
        self._terms += [term for effects in random for term in effects.terms]
        by = {name for effects in random for name in effects.by} - {placement.id}
        discrete = placement.discrete_variables | by
        in_trait = (f for term in placement.fixed if term.in_trait for f in term.factors if not placement.on_persons(f))
        variables = set(discrete).union(*(term.variables for term in self._terms), *(f.variables for f in in_trait))
        variables |= variables_of(placement.slopes) | variables_of(placement.guessing)
        self.survey = survey(variables, discrete)
        keys = self.survey.cells.values if self.survey.cells else pl.DataFrame({ITEM_ROW: range(reader.items.height)})
        self.item = keys[ITEM_ROW].to_numpy()
        self.cells = Cells.of(models.families, self.item)
        self.step = self.cells.step
        self.predictors = frame = self._predictors(keys)
        # An item outside every testlet has no value for it, and simply does not load there.
        elsewhere = {name for term in placement.fixed for name in term.variables} | placement.discrete_variables
        own = {name for effects in dimensions for term in effects.terms for name in term.variables} - elsewhere
        self._partial = {name for name in own & set(reader.items.columns) if frame[name].has_nulls()}
        self.covariates: dict[Parts, int] = {(): 0}
        self.n_covariates = 0

    def _predictors(self, keys: pl.DataFrame) -> pl.DataFrame:
        frame = self.reader.items[self.item].with_columns(*keys)[self.cells.of_predictor]
        if STEP not in self.placement.item_variables:
            return frame
        steps = pl.Enum([str(step) for step in range(1, self.step.max() + 1)])
        return frame.with_columns(pl.Series(STEP, np.maximum(self.step, 1)).cast(pl.String).cast(steps))

    @property
    def n_slots(self) -> int:
        return self.cells.n_predictors * (1 + self.n_covariates)

    @cached_property
    def item_of_predictor(self) -> np.ndarray:
        return self.item[self.cells.of_predictor]

    def learn(self, factor: Factor, rows: pl.DataFrame | None = None) -> None:
        """Levels come from the cells. A transform of a number learns from the responses, as it does in lme4."""
        if self.survey.is_given:
            return
        frame = self.predictors.filter(self.step > 0) if rows is None else rows
        frame = frame.drop_nulls(list(factor.variables & self._partial)) if factor.variables & self._partial else frame
        if DIMENSION in factor.variables - set(frame.columns):
            raise FormulaError(f"'{DIMENSION}' has a meaning only in the formula for slopes.")
        on_responses = not factor.variables <= self.placement.item_variables and factor.variables <= set(
            self.survey.sample.columns
        )
        if self.is_continuous(factor) and not on_responses:
            raise FormulaError(
                f"Cannot use {factor.expr}: write the step and the continuous predictor as a product, with ':'."
            )
        if on_responses and not self.is_continuous(factor):
            trial = Encoding()
            trial.learn(factor, frame)
            on_responses = not trial.is_categorical(factor)
        self.encoding.learn(factor, self.survey.sample if on_responses else frame, self.placement.id)

    def is_continuous(self, factor: Factor) -> bool:
        return bool(factor.variables & self.survey.continuous)

    def register(self, terms: Iterable[CodedTerm]) -> None:
        """Give slots to the terms' continuous parts. All terms register before any asks for its columns."""
        for term in terms:
            if (parts := self._continuous(term.parts)) not in self.covariates:
                self.covariates[parts] = 1 + self.n_covariates
                self.n_covariates += len(self.encoding.names(parts))

    def columns(self, parts: Parts) -> Columns:
        """(n_slots, k). Guessing parameters get nothing."""
        continuous = self._continuous(parts)
        discrete = tuple(part for part in parts if part not in continuous)
        frame, known = self.predictors, np.ones(len(self.step), bool)
        for name in self._partial.intersection(name for factor, _ in parts for name in factor.variables):
            known &= frame[name].is_not_null().to_numpy()
            frame = frame.with_columns(pl.col(name).forward_fill().backward_fill())
        names, matrix = self.encoding.columns(discrete, frame)
        matrix = matrix if known.all() else sparse.csr_array(matrix * known[:, None])
        own = self.encoding.names(continuous)
        names = tuple(joined(name, other) for other in own for name in names)
        start = self.covariates[continuous]
        return Columns(names, sparse.hstack([self.on_slots(matrix, start + k) for k in range(len(own))], format="csr"))

    def on_slots(self, by_predictor: sparse.csr_array, covariate: int = 0) -> sparse.csr_array:
        entries = by_predictor.tocoo()
        kept = self.step[entries.row] > 0
        slots = entries.row[kept] * (1 + self.n_covariates) + covariate
        return sparse.csr_array((entries.data[kept], (slots, entries.col[kept])), (self.n_slots, entries.shape[1]))

    def loadings(self, dimensions: Sequence[tuple[RandomTerm, Sequence[CodedTerm]]], needs_constant: bool) -> Loadings:
        names: list[str] = []
        sources: list[RandomTerm | None] = []
        blocks = [sparse.csr_array((self.n_slots, 0))]
        for random, terms in dimensions:
            found = [self._testlets(random.by[1])] if random.by[1:] else [self.columns(term.parts) for term in terms]
            for columns in found:
                names += columns.names
                sources += [random] * len(columns.names)
                blocks.append(columns.matrix)
        limit_dimensions(len(names))
        loadings = Loadings(tuple(names), tuple(sources), sparse.hstack(blocks).toarray())
        constant = self.columns(()).matrix.toarray()
        idle = np.flatnonzero(constant[:, 0] * ~loadings.matrix.any(1))
        for name in [*sorted(self._partial), *(random.by[1] for random, _ in dimensions if random.by[1:])]:
            if len(idle) and self.predictors[name].has_nulls():
                item = self.predictors["item"][int(idle[0]) // (1 + self.n_covariates)]
                raise DesignError(f"Item '{item}' has no value for '{name}', so it loads on no dimension. Give it one.")
        if names and (not needs_constant or loadings.direction(constant[:, 0]) is not None):
            return loadings
        return Loadings((*names, INTERCEPT), (*sources, None), np.hstack([loadings.matrix, constant]))

    def _testlets(self, name: str) -> Columns:
        units = Units.of(self.predictors.drop_nulls(name), [name])
        names = tuple(f"{name}[{label}]" for label in units.labels)
        return Columns(names, self.on_slots(indicators(units.index(self.predictors))))

    def _continuous(self, parts: Parts) -> Parts:
        return tuple(part for part in parts if self.is_continuous(part[0]))


def limit_dimensions(count: int, unit: str = "person", limit: int = MAX_DIMENSIONS) -> None:
    if count > limit:
        raise DesignError(f"The model has {count} effects for each {unit}, and the limit is {limit}. Use fewer.")


def factors_of(terms: Sequence[Term]) -> list[Factor]:
    return list(dict.fromkeys(factor for term in terms for factor in term.factors))


def coded(terms: Sequence[Term], encoding: Encoding) -> tuple[CodedTerm, ...]:
    return code(terms, encoding.is_categorical)


def joined(*names: str) -> str:
    return ":".join(name for name in names if name != INTERCEPT) or INTERCEPT
