"""What fixes the origin and the unit of each dimension: the cells' parameters, or else a convention."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eirm_core.linear_algebra import independent, least_squares
from eirm_core.model.design.design import Design
from eirm_core.model.design.person_design import TraitTerm
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.map import ParameterMap, Values


@dataclass(frozen=True)
class LatentScale:
    """
    generic        : the values at arbitrary parameters, which show the structure and hide no coincidence
    absorbs_shift  : (d,) the cells can undo a shift of theta
    absorbs_stretch: (d,) they can undo a stretch, and the terms of theta can follow it, so the reference variance is 1
    unit_from_terms: (d,) the cells could undo it, so only the terms of theta tell the unit
    """

    generic: Values
    absorbs_shift: np.ndarray
    absorbs_stretch: np.ndarray
    unit_from_terms: np.ndarray

    @classmethod
    def of(cls, design: Design, cells: ParameterMap) -> "LatentScale":
        x = np.random.default_rng(0).uniform(0.5, 1.5, len(cells))
        fixed = np.array(cells.sides) != sides.EFFECT
        n = cells.positions.coefficients.size
        generic = cells.values(x)
        d = generic.n_dimensions
        shifts = cells.gauge(generic, shear=False)[:n, 0::2]
        # Last dimension first: of those that share their slopes, the first then gets the unit variance.
        stretches = cells.gauge(cells.values(x * fixed), shear=False)[:n, :0:-2]
        moves, matrix = np.hstack([shifts, stretches]), cells.jacobian(x)[:n][:, fixed]
        left = moves - matrix @ least_squares(matrix, moves)
        lengths = np.linalg.norm(moves, axis=0) + 1e-300
        of_cells = left.T @ left / np.outer(lengths, lengths)
        of_terms = np.pad(_resistance(design)[::-1, ::-1], (d, 0)) / np.outer(lengths, lengths).clip(1e-200)
        by_cells, by_both = (
            ~independent(gram, 1e-12)[d:][::-1] & (lengths[d:][::-1] > 1e-200)
            for gram in (of_cells, of_cells + of_terms)
        )
        return cls(generic, np.diag(of_cells)[:d] < 1e-12, by_both, by_cells & ~by_both)

    def by_convention(self) -> "LatentScale":
        """With a variance of 1 also where the terms of theta might have told the unit."""
        return LatentScale(
            self.generic, self.absorbs_shift, self.absorbs_stretch | self.unit_from_terms, self.unit_from_terms & False
        )


def _resistance(design: Design) -> np.ndarray:
    """(d, d): s' R s is zero only if the terms of theta can follow when each dimension is stretched by s.

    An offset cannot follow at all. A weight or a school effect that two dimensions share follows if both stretch alike.
    """
    d, random = len(design.loadings.names), np.random.default_rng(0)
    resistance = np.zeros((d, d))
    for free, given in _moves_of_theta(design):
        stretched = np.diag(random.uniform(0.5, 1.5, len(free)) @ free + given)
        left = stretched - np.linalg.pinv(free) @ free @ stretched
        resistance += left.T @ left
    return resistance


def _moves_of_theta(design: Design) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each column of the persons: the directions (k, d) that its free weights take, and that of its offset (d,).

    Random effects can stand in for each other only where they are correlated.
    """
    free: dict[object, list[np.ndarray]] = defaultdict(list)
    given: dict[object, np.ndarray] = {}

    def columns(term: TraitTerm) -> Iterator[tuple[object, np.ndarray]]:
        return (((term.parts, column), way) for column, way in zip(term.column, term.directions, strict=True))

    for term in design.trait:
        for column, direction in columns(term):
            if design.is_offset(term.term):
                given[column] = direction
            else:
                free[column].append(direction)
    for grouping in (*design.persons.levels, *(crossed for crossed, _ in design.persons.crossed)):
        for random, terms in grouping.blocks:
            for number, (column, direction) in enumerate(pair for term in terms for pair in columns(term)):
                free[random, column if random.correlated else number].append(direction)
    d = len(design.loadings.names)
    for column in dict.fromkeys([*free, *given]):
        yield np.reshape(free[column], (-1, d)), given.get(column, np.zeros(d))
