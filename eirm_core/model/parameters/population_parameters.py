"""The parameters of the population: the latent regression, group means, and covariances at every level."""

import numpy as np
import polars as pl

from eirm_core.formula.terms import INTERCEPT, RandomTerm
from eirm_core.linear_algebra import correlation_form, independent
from eirm_core.model.design.cell_design import joined
from eirm_core.model.design.design import Design
from eirm_core.model.design.grouping import Units
from eirm_core.model.design.person_design import Grouping
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.builder import ParameterBuilder
from eirm_core.model.parameters.cell_parameters import Effects, add_effects
from eirm_core.model.parameters.covariance import NONE, Covariance
from eirm_core.model.parameters.identification import Finding, identify, unit_products
from eirm_core.model.parameters.scale import LatentScale
from eirm_core.model.request.specification import CLASS
from eirm_core.model.shards.counts import FirstPass


class PopulationParameters:
    """
    persons : a covariance for each stratum and random term, with its dimensions
    levels  : those of the nested levels
    shared  : those of the effects that partitions share
    """

    def __init__(
        self,
        design: Design,
        builder: ParameterBuilder,
        first_pass: FirstPass,
        scale: LatentScale,
        located: np.ndarray,
        on_cells: list[Effects],
    ) -> None:
        self.design, self.builder, self.first_pass = design, builder, first_pass
        # A dimension that the reference group never saw takes its origin and unit from the first group that did.
        seen, reference = (
            np.diagonal(first_pass.loading_products, axis1=1, axis2=2) > 0,
            design.persons.strata.reference,
        )
        self._sets_scale = np.where(seen[reference], reference, seen.argmax(0))
        self._regression()
        self._means(located & ~scale.absorbs_shift, np.where(scale.absorbs_shift, self._sets_scale, reference))
        self.persons = [
            block for stratum in range(len(design.persons.strata)) for block in self._of_persons(stratum, scale)
        ]
        self.levels = self._of_levels()
        later = builder.positions.class_logits[1:]
        builder.link(later, builder.add([f"{CLASS}[{k + 2}] (log-odds)" for k in range(len(later))], sides.MIXING))
        effects = [*on_cells, *self._crossed()]
        self.shared = [
            (e, self._of_units(e.random, e.terms, unit_products(e.design, e.unit, 1.0), e.design)) for e in effects
        ]

    def _regression(self) -> None:
        places = self.builder.positions.regression
        first = np.cumsum([0, *(len(self.design.encoding.names(parts)) for parts in self.design.persons.regressors)])
        start = dict(zip(self.design.persons.regressors, first, strict=False))
        for term in self.design.trait:
            rows = places[start[term.parts] + term.column]
            if self.design.is_offset(term.term):
                self.builder.offset[rows] += term.directions
            else:
                self.builder.link(rows, self.builder.add(term.names, sides.PERSON)[:, None], term.directions)

    def _means(self, anchored: np.ndarray, reference: np.ndarray) -> None:
        """The reference group's mean is 0 unless anchors place it."""
        strata, places, names = self.design.persons.strata, self.builder.positions.means, self.design.loadings.names
        if not strata.units:
            for d in np.flatnonzero(anchored):
                self.builder.link(places[:, d], self.builder.add([joined("mean", names[d])], sides.PERSON))
            return
        for stratum, label in enumerate(strata.labels):
            free = independent(correlation_form(self.first_pass.loading_products[stratum]), 1e-9)
            for d in np.flatnonzero(free & (anchored | (stratum != reference))):
                name = joined(f"{self.design.spec.group}[{label}]", names[d])
                self.builder.link(places[stratum, d], self.builder.add([name], sides.PERSON))

    def _of_persons(self, stratum: int, scale: LatentScale) -> list[tuple[np.ndarray, Covariance]]:
        loadings, strata = self.design.loadings, self.design.persons.strata
        is_reference = stratum == strata.reference
        unit = scale.absorbs_stretch & (self._sets_scale == stratum)
        sources = [source for source in dict.fromkeys(loadings.sources) if source]
        members = [np.flatnonzero([source == other for other in loadings.sources]) for source in sources]
        orthogonal = bool(self.design.spec.factors) and is_reference
        shapes = [
            (dims, source.correlated and not orthogonal, len(source.by) > 1)
            for dims, source in zip(members, sources, strict=True)
        ]
        findings = identify(self.first_pass.pair_products[stratum], shapes, unit)
        # Dimensions that share responses share the variance at the start.
        load = np.abs(loadings.matrix)
        size = np.sqrt((load**2).sum(0) / np.maximum((load > 0).sum(0), 1)) + 1e-300
        start = np.where(np.arange(len(size)) == 0, 1.0, 1 / np.sqrt(max((load > 0).sum(1).max(), 1))) / size
        blocks = []
        for source, (dims, _, tied), finding in zip(sources, shapes, findings, strict=True):
            terms = tuple(loadings.names[d] for d in dims)
            block = self._block(
                ":".join(source.by), terms, strata.labels[stratum], finding, unit[dims], start[dims], tied
            )
            places = self.builder.positions.factors[stratum][np.ix_(dims, dims)]
            direct = (block.index != NONE) & ~block.unit[:, None]
            self.builder.link(places[direct], block.index[direct])
            self.builder.offset[places] = block.fixed
            self.builder.unit_rows += block.unit_rows(places)
            blocks.append((dims, block))
        return blocks

    def _of_levels(self) -> list[Covariance]:
        """Effect r is factor[r] @ z, so the regressor (r, j) has the weight factor[r, j] along r's direction."""
        places, blocks = self.builder.positions.regression[self.design.persons.n_given :], []
        for level in self.design.persons.levels:
            n = len(level.directions)
            own, places = places[: n * n].reshape(n, n, -1), places[n * n :]
            by_partition = [self._level_blocks(level, persons) for persons in self.design.persons_by_partition()]
            for parts in zip(*by_partition, strict=True):
                (random, *_), (terms, *_), (columns, *_), products, sizes = zip(*parts, strict=True)
                directions = level.directions[columns]
                block = self._of_units(random, terms, np.sum(products, 0), np.array(sizes))
                rows, others = np.nonzero(block.index != NONE)
                self.builder.link(
                    own[columns[rows], columns[others]], block.index[rows, others, None], directions[rows]
                )
                blocks.append(block)
        return blocks

    def _level_blocks(self, level: Grouping, persons: pl.DataFrame) -> list[tuple]:
        """Like `_grouping_blocks`, with what `_of_units` needs in place of a row for each person."""
        blocks = []
        for random, terms, columns, design, unit in self._grouping_blocks(level, persons):
            directions = level.directions[columns]
            overlap = directions @ self.first_pass.loading_products.sum(0) @ directions.T
            blocks.append((random, terms, columns, unit_products(design, unit, overlap), _typical_size(design)))
        return blocks

    def _crossed(self) -> list[Effects]:
        places, effects = self.builder.positions.regression[len(self.design.persons.centre) :], []
        for grouping, units in self.design.persons.crossed:
            n = len(units) * len(grouping.directions)
            own, places = places[:n].reshape(len(units), *grouping.directions.shape), places[n:]
            for random, terms, columns, design, unit in self._grouping_blocks(grouping, self.design.persons_frame):
                index = add_effects(self.builder, random, terms, units)
                self.builder.link(own[:, columns], index[..., None], grouping.directions[columns])
                effects.append(Effects(random, terms, units, index, design, unit))
        return effects

    def _grouping_blocks(
        self, grouping: Grouping, persons: pl.DataFrame
    ) -> list[tuple[RandomTerm, tuple[str, ...], np.ndarray, np.ndarray, np.ndarray]]:
        """For each random term: its effects' names and numbers, their design, and each person's unit."""
        design, unit = (
            self.design.persons.effect_design(grouping, persons),
            Units.of(persons, grouping.key).index(persons),
        )
        blocks, start = [], 0
        for random, terms in grouping.blocks:
            names = tuple(name for term in terms for name in term.names)
            columns = np.arange(start, start := start + len(names))
            blocks.append((random, names, columns, design[:, columns], unit))
        return blocks

    def _of_units(
        self, random: RandomTerm, terms: tuple[str, ...], products: np.ndarray, design: np.ndarray
    ) -> Covariance:
        none = np.zeros(len(terms), bool)
        (finding,) = identify(products, [(np.arange(len(terms)), random.correlated, False)], none)
        start = 0.5 / (_typical_size(design) + 1e-300)
        return self._block(":".join(random.by), terms, None, finding, none, start, tied=False)

    def _block(
        self,
        level: str,
        terms: tuple[str, ...],
        stratum: str | None,
        finding: Finding,
        unit: np.ndarray,
        start: np.ndarray,
        tied: bool,
    ) -> Covariance:
        """A variance that cannot be identified is held at 0, or at 1 if its covariances can be."""
        linked, held, undetermined = finding
        unknown = np.diag(held)
        has_partner = linked.sum(1) > 1
        unit = unit | (unknown & has_partner & (level.split(":")[0] == self.design.placement.id))
        block = Covariance(
            level,
            (INTERCEPT,) * len(terms) if tied else terms,
            stratum,
            np.full(linked.shape, NONE),
            np.diag(unit * 1.0),
            unit,
            held,
            undetermined,
        )
        for row, column in zip(*np.nonzero(np.tril(linked)), strict=True):
            if row != column:
                block.index[row, column] = self.builder.add([block.name(row, column)], sides.VARIANCE)[0]
            elif tied and row:
                block.index[row, row] = block.index[0, 0]
            elif not unit[row] and (has_partner[row] or not unknown[row]):
                block.index[row, row] = self.builder.add([block.name(row, row)], sides.VARIANCE, start[row])[0]
        return block


def _typical_size(design: np.ndarray) -> np.ndarray:
    return np.sqrt((design**2).sum(0) / np.maximum((design != 0).sum(0), 1))
