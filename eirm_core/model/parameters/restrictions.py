"""Models whose parameters are tied to each other in ways that a formula cannot say: MIRID, bundles, decaying lags."""

from itertools import combinations

import numpy as np
import polars as pl
from scipy import sparse

from eirm_core.errors import DesignError, listed
from eirm_core.formula.parse import parse
from eirm_core.model.design.cell_design import coded, factors_of
from eirm_core.model.design.design import Design
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.builder import ParameterBuilder
from eirm_core.model.request.classes_and_bundles import members_of, pattern_bits
from eirm_core.model.request.placement import ITEM
from eirm_core.model.request.specification import Mirid


def restrict(design: Design, builder: ParameterBuilder) -> None:
    spec = design.spec
    if spec.bundles:
        _bundle(design, builder)
    if spec.decay:
        _decay(builder, spec.decay)
    if spec.mirid:
        _mirid(design, builder, spec.mirid)


def _mirid(design: Design, builder: ParameterBuilder, mirid: Mirid) -> None:
    """A composite's easiness is a constant plus a weighted sum of the easiness of its family's components."""
    items = design.reader.items.select("item", family=mirid.family, component=mirid.component).cast(pl.String)
    item_of = {(family, component): item for item, family, component in items.rows()}
    components = [
        name for name in items["component"].unique(maintain_order=True) if name not in (mirid.composite, None)
    ]
    composites = items.filter(component=mirid.composite).rows()
    if (
        not composites
        or not components
        or len(item_of) < items["component"].count()
        or set(mirid.random) - {*components}
    ):
        raise DesignError(
            f"A MIRID needs, for each '{mirid.family}', one item with '{mirid.composite}' in '{mirid.component}' "
            f"and one for each other value ({listed(components)}). Only those can have a random weight."
        )
    if design.models.n_steps.max() > 1 or design.placement.formula.fixed[:1] != (ITEM,):
        raise DesignError("A MIRID takes binary items, and a formula that starts with 0 + item.")
    at, names = builder.positions.coefficients[:, 0], design.reader.items["item"].cast(pl.String).to_numpy()
    of_predictor = np.where(design.on_items.step > 0, names[design.on_items.item_of_predictor], None)
    dimensions = [1 + design.loadings.names.index(mirid.weight_name(name)) for name in mirid.random]
    builder.release([f"item[{item}]" for item, _, _ in composites], at[:, dimensions])
    constant = builder.add(["composite"], sides.ITEM)
    weights = builder.add([mirid.weight_name(name) for name in components], sides.ITEM, 1 / len(components))
    for item, family, _ in composites:
        rows = at[of_predictor == item]
        builder.link(rows[:, 0], constant)
        for component, weight in zip(components, weights, strict=True):
            if (part := f"item[{item_of.get((family, component))}]") not in builder.names:
                raise DesignError(f"The composite '{item}' has no estimated item for the component '{component}'.")
            builder.multiply(rows[:, 0], (weight, builder.names.index(part)))
            if component in mirid.random:
                builder.link(rows[:, dimensions[mirid.random.index(component)]], np.array(builder.names.index(part)))


def _decay(builder: ParameterBuilder, terms: tuple[str, ...]) -> None:
    """The terms get the weights d, d^2, d^3 and so on."""
    if absent := [term for term in terms if term not in builder.names]:
        raise DesignError(f"`decay` lists {listed(absent)}, which the formula does not have as numeric terms.")
    columns = builder.matrix[:, [builder.names.index(term) for term in terms]].tocoo()
    builder.release(terms, np.zeros(0, int))
    (rate,) = builder.add(["decay"], sides.PERSON_BY_ITEM, 0.3)
    for lag in range(len(terms)):
        own = columns.col == lag
        builder.multiply(columns.row[own], (rate,) * (lag + 1), columns.data[own])


def _bundle(design: Design, builder: ParameterBuilder) -> None:
    """A pattern's logit is the sum of those of its members that score 1, plus a dependence for each pair of them."""
    if [term.term for term in design.logit] != [ITEM] or design.on_cells or design.spec.slopes:
        raise DesignError("With bundles, the item side of the formula must be 0 + item, and `slopes` left out.")
    members, on_items = members_of(design.reader.items), design.on_items
    at, joined = builder.positions.coefficients[:, 0], np.array([len(own) > 1 for own in members])
    builder.release((), at[joined[on_items.item_of_predictor]])
    links: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    pair_counts = np.zeros(len(at))
    for number in np.flatnonzero(joined):
        rows = np.flatnonzero(on_items.item_of_predictor == number)
        bits, loadings = pattern_bits(len(members[number]))[on_items.step[rows]], design.loadings.matrix[rows]
        pair_counts[rows] = bits.sum(1) * (bits.sum(1) - 1) / 2
        for name, bit in zip(members[number], bits.T, strict=True):
            links[f"item[{name}]"] = at[rows, 0], bit
            if design.models.free_slope[number]:
                links[f"slope:item[{name}]"] = at[rows, 1:], bit[:, None] * loadings
            else:
                builder.offset[at[rows, 1:]] += bit[:, None] * loadings
        for (j, first), (k, second) in (
            combinations(enumerate(members[number]), 2) if not design.spec.dependence else ()
        ):
            links[f"dependence:{first}:{second}"] = at[rows, 0], bits[:, j] * bits[:, k]
    for name, (places, weights) in links.items():
        builder.link(places, builder.add([name], sides.SLOPE if name.startswith("slope") else sides.ITEM), weights)
    if design.spec.dependence:
        _dependence(
            design,
            builder,
            at[pair_counts > 0, 0],
            on_items.predictors.filter(pair_counts > 0),
            pair_counts[pair_counts > 0],
        )


def _dependence(
    design: Design, builder: ParameterBuilder, places: np.ndarray, frame: pl.DataFrame, n_pairs: np.ndarray
) -> None:
    terms = parse(design.spec.dependence or "").fixed
    for factor in factors_of(terms):
        design.encoding.learn(factor, frame, "item")
    for term in coded(terms, design.encoding):
        names, matrix = design.encoding.columns(term.parts, frame, "item")
        entries = sparse.coo_array(matrix * n_pairs[:, None])
        parameters = builder.add([f"dependence:{name}" for name in names], sides.ITEM)
        builder.link(places[entries.row], parameters[entries.col], entries.data)
