"""A design is a specification laid over a dataset: named columns on cells and on persons, without parameters yet."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.errors import DesignError, FormulaError, listed
from eirm_core.formula.encoding import CodedTerm, Encoding
from eirm_core.formula.expression import counts_rows
from eirm_core.formula.terms import Factor, RandomTerm, Term
from eirm_core.model.design import grouping
from eirm_core.model.design.cell_design import CellDesign, Loadings, Parts, coded, factors_of, joined, limit_dimensions
from eirm_core.model.design.grouping import Key, Units
from eirm_core.model.design.person_design import Grouping, PersonDesign, Strata, TraitTerm, dense
from eirm_core.model.design.responses import ResponseReader, survey
from eirm_core.model.items.item_models import ItemModels
from eirm_core.model.request.placement import DIMENSION, STEP, Placement, place, require_columns
from eirm_core.model.request.specification import Specification

MAX_STRATA = 2_000
MAX_REGRESSORS = 5_000


class Design:
    """
    logit    : fixed terms and offsets on the cells
    trait    : those that add to theta
    on_cells : the random terms over items and the like, with their coded terms
    """

    def __init__(self, dataset: Dataset, spec: Specification, in_use: np.ndarray, engine: Engine) -> None:
        self.spec = spec
        self.placement, self.encoding = self._vocabulary(dataset)
        placement = self.placement
        self.reader = ResponseReader.of(dataset, spec.missing, in_use)
        self.models = ItemModels.of(self.reader.items, spec)
        self._partitions, self._levels = dataset.partitions, self._nested_levels(dataset)
        self.persons_frame = self._read_persons(dataset)
        strata, dimensions = self._strata()
        self.on_items = self._cell_design(dataset, dimensions, engine)
        fixed = [*self._code_fixed(), *self._code(placement.fixed[len(placement.formula.fixed) :])]
        self.on_cells = [(random, self._code(random.terms)) for random in placement.on_cells]
        by_person = [(random, self._code(random.terms)) for random in dimensions]
        in_trait = [term for term in fixed if self._joins_trait(term)]
        self.logit = [term for term in fixed if not self._joins_trait(term)]
        random_terms = [term for _, terms in (*self.on_cells, *by_person) for term in terms]
        self.on_items.register([*self.logit, *random_terms, *(self._split(term)[1] for term in in_trait)])
        needs_constant = any(
            not self._split(term)[1].parts
            for term in (*in_trait, *(term for random in placement.groupings for term in self._code(random.terms)))
        )
        self.loadings = self._exploratory(self._with_weights(self.on_items.loadings(by_person, needs_constant)))
        self._directions: dict[Parts, tuple[tuple[str, ...], list[np.ndarray | None]]] = {}
        self.trait = [self._trait_term(term) for term in in_trait]
        self.persons = self._person_design(dataset, strata)

    @property
    def has_guessing(self) -> np.ndarray:
        """(n_predictors,) whether each belongs to a 3PL item."""
        return self.models.names[self.on_items.item_of_predictor] == "3pl"

    @property
    def free_slopes(self) -> bool:
        return bool(self.placement.slopes or self.spec.factors or self.models.free_slope.any())

    def is_offset(self, term: Term) -> bool:
        return len(term.factors) == 1 and term.factors[0] in self.placement.formula.offsets

    def persons_by_partition(self) -> Iterator[pl.DataFrame]:
        """With the nested levels' columns, which `persons_frame` leaves out: a census has too many rows for them."""
        return (partition.persons(self.persons.columns) for partition in self._partitions)

    def _nested_levels(self, dataset: Dataset) -> tuple[Key, ...]:
        return grouping.nested_levels(dataset, self.placement)

    def _vocabulary(self, dataset: Dataset) -> tuple[Placement, Encoding]:
        return place(dataset, self.spec), Encoding()

    def _cell_design(self, dataset: Dataset, dimensions: Sequence[RandomTerm], engine: Engine) -> CellDesign:
        surveying = partial(survey, dataset, self.reader, engine=engine)
        return CellDesign(self.placement, self.models, self.reader, dimensions, self.encoding, surveying)

    def _read_persons(self, dataset: Dataset) -> pl.DataFrame:
        spec, formula = self.spec, self.placement.formula
        settings = {*spec.cluster, *filter(None, [spec.group, spec.weight, spec.school_weight])}
        require_columns(settings, self.placement.person_variables, "A setting")
        terms = [*self.placement.fixed, *(term for random in formula.random for term in random.terms)]
        names = {name for term in terms for name in term.variables} | {*filter(None, [spec.group])}
        names |= {name for random in self.placement.groupings if random.by not in self._levels for name in random.by}
        names &= self.placement.person_variables
        return dataset.persons(sorted({dataset.id, *names})) if names else pl.DataFrame()

    def _code(self, terms: Sequence[Term]) -> tuple[CodedTerm, ...]:
        for factor in factors_of(terms):
            if self._learns_from_rows(factor):
                id = self.placement.id
                self.encoding.learn(factor, self.reader.sample(self._partitions, [id, *factor.variables - {id}]), id)
            elif self.placement.on_persons(factor) and factor.variables:
                self.encoding.learn(factor, self.persons_frame, self.placement.id)
            else:
                self.on_items.learn(factor)
        return coded(terms, self.encoding)

    def _learns_from_rows(self, factor: Factor) -> bool:
        """On long data R takes means and knots over the rows, so a person or an item counts once for each response."""
        placement = self.placement
        is_in_data = not factor.variables & {STEP, DIMENSION} & placement.item_variables
        return bool(placement.formula.response) and is_in_data and factor not in self.encoding and counts_rows(factor)

    def _code_fixed(self) -> list[CodedTerm]:
        """`item` spans its properties, so `item + sex + sex:context` is coded as if it had `context` too."""
        terms, implied = self.placement.formula.fixed, set()
        if self.placement.has_item_effects:
            properties = self.placement.item_variables - {STEP}
            implied = {Term(tuple(f for f in term.factors if f.variables <= properties)) for term in terms} - {
                *terms,
                Term(()),
            }
        first = sum(len(term.factors) < 2 for term in terms)
        every = [*terms[:first], *sorted(implied, key=lambda term: term.label), *terms[first:]]
        return [term for term in self._code(every) if term.term not in implied]

    def _strata(self) -> tuple[Strata, tuple[RandomTerm, ...]]:
        """Also the effects over persons that remain. `(0 + sex | id)` is one effect with a variance for each sex."""
        spec, placement = self.spec, self.placement
        if spec.group:
            units = Units.of(self.persons_frame, [spec.group], placement.id)
            if len(units) > MAX_STRATA:
                raise DesignError(
                    f"'{spec.group}' has {len(units):,} groups; the limit is {MAX_STRATA:,}. Use (1 | {spec.group})."
                )
            if spec.reference is not None and str(spec.reference) not in units.labels:
                raise DesignError(
                    f"The reference '{spec.reference}' is not a value of '{spec.group}': {listed(units.labels, 30)}."
                )
            reference = 0 if spec.reference is None else units.labels.index(str(spec.reference))
            return Strata(tuple(units.labels), reference, units), placement.dimensions
        if spec.reference is not None:
            raise DesignError("A reference was given without a group. Name the group's column too.")
        terms = [term for random in placement.dimensions for term in random.terms]
        if terms and all(term.variables and term.variables <= placement.person_variables for term in terms):
            parts = tuple(term.parts for random in placement.dimensions for term in self._code(random.terms))
            names = [name for some in parts for name in self.encoding.names(some)]
            columns = dense(
                self.encoding, parts, self.persons_frame.select(pl.exclude(placement.id)).unique(), placement.id
            )
            if len(names) > 1 and np.isin(columns, (0, 1)).all() and (columns.sum(1) == 1).all():
                return Strata(tuple(names), parts=parts), (RandomTerm((Term(()),), (placement.id,), True),)
        return Strata(), placement.dimensions

    def _split(self, term: CodedTerm) -> tuple[Parts, CodedTerm]:
        own = tuple(part for part in term.parts if self.placement.on_persons(part[0]))
        return own, replace(term, parts=tuple(part for part in term.parts if part not in own))

    def _joins_trait(self, term: CodedTerm) -> bool:
        """With slopes of 1, `ses:domain` is the same on either side; in theta it keeps the model on the grid."""
        if self.placement.in_trait(term.term):
            return True
        own, rest = self._split(term)
        factors = {factor for factor, _ in rest.parts}
        domains = [set(random.terms[0].factors) for random in self.placement.dimensions if len(random.terms) == 1]
        return bool(own) and factors in domains and not (self.free_slopes or self.placement.latent)

    def _with_weights(self, loadings: Loadings) -> Loadings:
        """A MIRID's random weights are further dimensions, on which the composites load."""
        if not (mirid := self.spec.mirid) or not mirid.random:
            return loadings
        composite = (self.on_items.predictors[mirid.component].cast(pl.String) == mirid.composite).fill_null(False)
        column = self.on_items.on_slots(sparse.csr_array(composite.to_numpy()[:, None] * 1.0)).toarray()
        return Loadings(
            (*loadings.names, *map(mirid.weight_name, mirid.random)),
            (*loadings.sources, *loadings.sources[:1] * len(mirid.random)),
            np.hstack([loadings.matrix, *[column] * len(mirid.random)]),
        )

    def _exploratory(self, loadings: Loadings) -> Loadings:
        if not (count := self.spec.factors):
            return loadings
        if len(loadings.names) > 1 or loadings.sources[0] is None or self.placement.slopes:
            raise DesignError("With `factors`, leave out `slopes` and write the persons' effects as (1 | id).")
        if self.placement.groupings or any(map(self.placement.in_trait, self.placement.fixed)):
            raise DesignError(
                "Exploratory axes are arbitrary, so no predictor or school can act on them. Remove those terms."
            )
        if self.spec.group and self.spec.rotation != "none":
            raise DesignError(
                "The groups' covariances are not rotated. With `factors` and `group`, set rotation to 'none'."
            )
        limit_dimensions(count)
        if ((n_items := self.reader.items.height) - count) ** 2 < n_items + count or count >= n_items:
            raise DesignError(f"{n_items} items cannot identify {count} factors. Ask for fewer.")
        names = tuple(f"F{number + 1}" for number in range(count))
        return Loadings(names, loadings.sources * count, np.repeat(loadings.matrix, count, 1))

    def _directions_of(self, parts: Parts) -> tuple[tuple[str, ...], list[np.ndarray | None]]:
        """The item side of a term, which a thousand predictors may share, and how each column of it moves theta."""
        if parts not in self._directions:
            names, matrix = self.on_items.columns(parts)
            self._directions[parts] = names, [self.loadings.direction(column) for column in matrix.toarray().T]
        return self._directions[parts]

    def _trait_term(self, term: CodedTerm) -> TraitTerm:
        own, rest = self._split(term)
        names, directions = self._directions_of(rest.parts)
        if any(direction is None for direction in directions):
            raise FormulaError(
                f"The term {term.term.label} cannot be added to theta: its item side is none of the effects that vary "
                f"over persons. Add it to them, as in (0 + domain | {self.placement.id}), or take it out of trait()."
            )
        own_names = self.encoding.names(own)
        labels = tuple(joined(first, second) for second in names for first in own_names)
        column = np.tile(np.arange(len(own_names)), len(names))
        return TraitTerm(term.term, own, labels, column, np.repeat(np.array(directions), len(own_names), 0))

    def _grouping(self, key: Key) -> Grouping:
        randoms = [random for random in self.placement.groupings if random.by == key]
        return Grouping(key, tuple((r, tuple(self._trait_term(term) for term in self._code(r.terms))) for r in randoms))

    def _person_design(self, dataset: Dataset, strata: Strata) -> PersonDesign:
        spec, id = self.spec, self.placement.id
        levels = self._levels
        key = grouping.partition_key(dataset, spec, levels)
        if not grouping.is_whole(dataset, key):
            raise DesignError(
                f"The dataset splits {':'.join(key)} between partitions. Ingest it with the cluster {list(key)}."
            )
        if spec.school_weight and not levels:
            raise DesignError("A school weight needs a school effect, such as (1 | school), in the formula.")
        others = [by for by in dict.fromkeys(random.by for random in self.placement.groupings) if by not in levels]
        regressors = tuple(dict.fromkeys(term.parts for term in self.trait))
        design = PersonDesign(
            id=id,
            encoding=self.encoding,
            strata=strata,
            regressors=regressors,
            centre=np.zeros(sum(len(self.encoding.names(parts)) for parts in regressors)),
            crossed=tuple((self._grouping(by), Units.of(self.persons_frame, by, id)) for by in others),
            levels=tuple(self._grouping(by) for by in levels),
            cluster=spec.cluster,
            weight=spec.weight,
            school_weight=spec.school_weight,
        )
        for own in (*design.levels, *(crossed for crossed, _ in design.crossed)):
            limit_dimensions(len(own.directions), ":".join(own.key))
        if design.n_given > MAX_REGRESSORS:
            raise DesignError(
                f"Persons have {design.n_given:,} predictors and crossed effects; the limit is {MAX_REGRESSORS:,}."
            )
        return replace(design, centre=self._centre(regressors)) if regressors else design

    def _centre(self, regressors: tuple[Parts, ...]) -> np.ndarray:
        """Columns far from zero, such as a year, are fitted around their middle; any constant near it will do."""
        sample = self.persons_frame.gather_every(1 + self.persons_frame.height // 2000)
        try:
            columns = dense(self.encoding, regressors, sample, self.placement.id)
        except FormulaError:
            dense(self.encoding, regressors, self.persons_frame, self.placement.id)  # to count the faulty rows in full
            raise
        offsets = [term.parts for term in self.trait if self.is_offset(term.term)]
        free = np.concatenate([[parts not in offsets] * len(self.encoding.names(parts)) for parts in regressors])
        return np.where(free & (np.abs(columns.mean(0)) > 2 * columns.std(0)), columns.mean(0), 0)
