"""Where the data do not suit a model that will be fitted, though the fit itself would go through."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.files.problems import Problem, listing
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.readers.tables import read_table
from eirm_core.formula.terms import Term
from eirm_core.model.request.placement import AS_FACTOR, ITEM, Placement

SET = "\0set"
MOSTLY_DISTINCT, FEW_PERSONS = 0.8, 20


def needs_link(placement: Placement, items: pl.DataFrame, roots: np.ndarray, anchors: Any) -> bool:
    """Whether only an assumption of equivalent groups would put the items' sets, named by `roots`, on one scale."""
    by_item = any(ITEM.factors[0] in term.factors for term in placement.formula.fixed)
    if not (placement.has_item_effects or by_item):
        return False
    items = items.with_columns(pl.Series(SET, roots))
    loose = set(roots.tolist()) - _anchored_sets(items, anchors)
    loadings = [(term, random.by[1:]) for random in placement.dimensions for term in random.terms]
    return any(
        len(sets) > 1 and loose.intersection(sets)
        for term, within in loadings or [(Term(()), ())]
        for sets in _sets_by_dimension(items, term, within)
    )


def _anchored_sets(items: pl.DataFrame, anchors: Any) -> set[int]:
    if anchors is None:
        return set()
    from eirm_core.model.parameters.anchors import Anchors

    given = Anchors.of(read_table(anchors), items["item"])
    return {root for item, root in items.select("item", SET).rows() if given.locates(item)}


def _sets_by_dimension(items: pl.DataFrame, term: Term, within: tuple[str, ...]) -> list[list[int]]:
    """A factor of the items gives a dimension for each level, and a number loads the items where it is not 0."""
    keys = {name for name in within if name in items}
    for factor in (factor for factor in term.factors if factor.variables <= set(items.columns)):
        if factor.is_column and items[factor.expr].dtype.is_numeric():
            items = items.filter(items[factor.expr] != 0)
        elif factor.is_column or factor.expr.startswith(AS_FACTOR):
            keys |= factor.variables
    return [part[SET].unique().to_list() for part in (items.partition_by(sorted(keys)) if keys else [items])]


def merged_persons(placement: Placement) -> Iterator[Problem]:
    """In `(1 | school/id)` a person is an id within a school, so an id in two schools would merge two persons."""
    id, groupings = placement.id, [random.by for random in placement.on_cells]
    if any(random.by == (id,) for random in placement.dimensions):
        return
    for name in dict.fromkeys(name for random in placement.dimensions for name in random.by[1:]):
        if name not in placement.item_variables or (name,) in groupings:
            message = f"The formula nests {id!r} in {name!r}, but the same ids are found in more than one {name}."
            remedy = f"Give each person an id that is unique across the data, such as {name} and {id} joined."
            yield Problem("error", "repeated id", f"column {id!r}", message, remedy)


def personal_levels(placement: Placement, dataset: Dataset) -> Iterator[Problem]:
    """Numbers that were read as text would become a factor with a level for each person."""
    used = {factor.expr for term in placement.formula.fixed for factor in term.factors if factor.is_column}
    names = sorted(used.intersection(dataset.person_columns) - {dataset.id})
    for column in dataset.partitions[0].persons(names) if names else ():
        if column.dtype == pl.String and column.n_unique() > max(MOSTLY_DISTINCT * len(column), FEW_PERSONS):
            message = f"It is text with a value for nearly every person, such as {listing(column.drop_nulls()[:3])}."
            remedy = f"If these are numbers, write them plainly. If they are levels, write factor({column.name})."
            yield Problem("error", "text predictor", f"column {column.name!r}", message, remedy)
