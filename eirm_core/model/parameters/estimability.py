"""What the data cannot estimate is named before any iteration."""

import numpy as np
import polars as pl
from scipy import sparse
from scipy.linalg.lapack import dpotrf

from eirm_core.data.items.item_table import INFERRED
from eirm_core.errors import DesignError, listed
from eirm_core.linear_algebra import correlation_form, sparse_cholesky
from eirm_core.model.design.design import Design
from eirm_core.model.parameters import sides
from eirm_core.model.parameters.anchors import Anchors
from eirm_core.model.parameters.map import Entries, ParameterMap, assembled
from eirm_core.model.request.placement import STEP
from eirm_core.model.request.specification import Specification
from eirm_core.model.shards.counts import FirstPass

SHARE_STEPS = ("rsm", "bundle", "2pl bundle")
COLLINEAR = 1e-11  # the share of a column's length that the others leave unexplained


def category_counts(design: Design, counts: np.ndarray) -> np.ndarray:
    """(n_items, most categories) from counts by outcome."""
    cells, table = design.on_items.cells, np.zeros((design.reader.items.height, design.models.n_steps.max() + 1))
    cell = cells.of_outcome
    np.add.at(table, (design.on_items.item[cell], np.arange(cells.n_outcomes) - cells.first_outcome[cell]), counts)
    return table


def items_to_set_aside(design: Design, first_pass: FirstPass, anchors: Anchors | None) -> dict[str, str]:
    """Items without a finite difficulty, with the reason. An empty category needs a decision, and stops the fit."""
    placement, models = design.placement, design.models
    own_steps = any(
        STEP in term.variables and term.variables & placement.identifiers.keys() for term in placement.fixed
    )
    own_steps = own_steps or (placement.has_item_effects and not placement.names_steps)
    reasons, gaps = {}, []
    counts, weighted = category_counts(design, first_pass.counts), category_counts(design, first_pass.weighted_counts)
    for number, item in enumerate(design.reader.items["item"].cast(pl.String)):
        used = np.flatnonzero(weighted[number])
        if not len(used):
            reasons[item] = "no responses"
        elif anchors and anchors.locates(item):
            continue
        elif len(used) == 1 and (placement.has_item_effects or own_steps):
            reasons[item] = f"all {counts[number, used[0]]:,.0f} responses score {used[0]}"
        elif own_steps and models.names[number] not in SHARE_STEPS and len(used) <= models.families[number].n_steps:
            empty = sorted(set(range(models.families[number].n_categories)) - set(used))
            gaps.append(f"'{item}' (nobody scores {' or '.join(map(str, empty))})")
    shared = np.flatnonzero(((models.names == "rsm") | (not own_steps)) & (models.n_steps > 1) & (weighted.sum(1) > 0))
    if len(shared) and not anchors and not design.spec.bundles:
        _refuse_guessed_scales(design, shared)
        for n_steps in np.unique(models.n_steps[shared]):
            pooled = weighted[shared[models.n_steps[shared] == n_steps], : n_steps + 1].sum(0)
            if unused := [str(score) for score in np.flatnonzero(pooled == 0)]:
                gaps.append(f"the items scored 0 to {n_steps} (nobody scores {listed(unused)})")
    if gaps:
        raise DesignError(
            f"A step has no finite difficulty in {listed(gaps)}. "
            "Collapse the categories with `scoring` in the item table (ratings from 1 to 3 need 1=0;2=1;3=2), "
            "lower `max_score`, or anchor the item."
        )
    return reasons


def _refuse_guessed_scales(design: Design, shared: np.ndarray) -> None:
    """An item whose top category nobody chose would pass for another rating scale."""
    items = design.reader.items[shared]
    short = items.filter(pl.col("max_score") < pl.col("max_score").max(), INFERRED) if INFERRED in items else items[:0]
    if short.height:
        longest = items.sort("max_score", descending=True, maintain_order=True).row(0, named=True)
        raise DesignError(
            f"The items share their steps, but '{longest['item']}' has scores up to {longest['max_score']} and "
            f"{listed(short['item'].cast(pl.String).to_list())} less. Give each item's `max_score` in the item table, "
            "and declare any code for a missing response."
        )


def refuse_too_few_items(names: list[str], set_aside: dict[str, str], spec: Specification) -> None:
    if len(set_aside) == len(names):
        first = names[0]
        raise DesignError(f"No item can be estimated; in '{first}', for one: {set_aside[first]}. Check the scoring.")
    if len(set_aside) == len(names) - 1 and not spec.formula:
        raise DesignError("One item alone tells nothing of the persons. Calibrate at least two that vary.")


def refuse_thin(design: Design, first_pass: FirstPass) -> None:
    """Too few clusters, items or persons for what was asked."""
    spec, placement = design.spec, design.placement
    if (spec.is_weighted or spec.cluster) and first_pass.n_clusters < 2:
        raise DesignError("All persons are in one cluster, so no standard error follows. Name a smaller unit, or none.")
    if empty := [
        str(label) for label, total in zip(design.persons.strata.labels, first_pass.weights, strict=True) if not total
    ]:
        raise DesignError(f"Nobody in the group {listed(empty)} has both a response and a weight above 0. Remove it.")
    own_slope = design.models.free_slope.any() and not placement.slopes
    own_steps = design.models.n_steps.max() > 1 and design.models.names[0] != "rsm" and not placement.names_steps
    if design.reader.items.height == 1 and (own_slope or own_steps):
        raise DesignError(
            "All responses count as one item's, since the data have no item column. Name it with `item`. If one slope "
            "and one set of steps are meant, give `slopes` ('~ 0' or '~ 1') and put `step` in the formula."
        )


def refuse_collinear(design: Design, parameters: ParameterMap, first_pass: FirstPass) -> None:
    columns = np.flatnonzero(~np.isin(parameters.sides, (sides.VARIANCE, sides.MIXING, sides.EFFECT)))
    matrix = parameters.jacobian(np.random.default_rng(0).uniform(0.5, 1.5, len(parameters)))[:, columns]
    products = matrix.T @ _products(design, parameters, first_pass) @ matrix
    if products.diagonal().min(initial=1) > 1e-20 * products.diagonal().max(initial=0) and sparse_cholesky(
        products, 1e-6
    ):
        return  # far from collinear; only to name a term does it take the dense factor, in the formula's order
    gram = correlation_form(products.toarray())
    factor, failed_at = dpotrf(gram, lower=True)
    pivots = np.diag(factor)[: failed_at - 1 if failed_at else None] ** 2
    first = int(np.argmax(np.append(pivots, 0) < COLLINEAR))
    if first == len(columns):
        return
    weights = np.abs(np.linalg.solve(gram[:first, :first], gram[:first, first]))
    name, others = parameters.names[columns[first]], [parameters.names[k] for k in columns[:first][weights > 1e-6]]
    if not others:
        raise DesignError(f"No response bears on {name}, so it cannot be estimated. Remove the term, or those persons.")
    raise DesignError(
        f"{name} cannot be told apart from {listed(others)}: "
        "the terms are collinear. Remove one of them. Groups need items in common, and DIF needs an item without it."
    )


def _products(design: Design, parameters: ParameterMap, first_pass: FirstPass) -> sparse.csr_array:
    """The sum over responses of the products of the logit's derivatives in the values."""
    at, cell = parameters.positions, design.on_items.cells.of_predictor
    trait = np.vstack([at.regression[: len(design.persons.centre)], at.means])
    is_step = design.on_items.step > 0
    cross: Entries = (at.coefficients[is_step, :, 0, None, None], trait, first_pass.cross_gram[cell[is_step]])
    entries = [
        (at.coefficients[:, :, None], at.coefficients[:, None], first_pass.cell_gram[cell, :, :, None]),
        (trait[:, :, None, None], trait, first_pass.person_gram),
        cross,
        (cross[1], cross[0], cross[2]),
    ]
    return assembled(entries, at.size)
