"""Whether one model is a special case of another, as far as their formulas and settings show."""

import re
from dataclasses import replace

from eirm_core.formula.parse import parse
from eirm_core.formula.terms import Factor, Term
from eirm_core.model.parameters import sides
from eirm_core.model.request.placement import ITEM, STEP
from eirm_core.results.record.record import FitRecord

# Functions whose columns span the variable itself.
_RECODING = re.compile(r"(scale|center|C|relevel|factor|as\.factor|poly|ns|bs)\([^()]*\)$")
_LOGITS = {"grm": "cumulative", "sequential": "sequential"}


def lacking(small: FitRecord, large: FitRecord) -> str | None:
    """Something that `small` has and `large` cannot express, or None if there is nothing of the kind."""
    ours, theirs = small.specification, large.specification
    if ours.link != theirs.link:
        return f"the {ours.link} link"
    if odd := _logits(small) - _logits(large):
        return f"{min(odd)[1]} logits"
    if "nominal" in small.items["model"] and "nominal" not in large.items["model"]:
        return "nominal slopes"
    for side, feature in ((sides.SLOPE, "free slopes"), (sides.GUESSING, "guessing")):
        if side in small.parameters["side"] and side not in large.parameters["side"]:
            return feature
    if any(small.frozen.anchors.get(item) != row for item, row in large.frozen.anchors.items()):
        return "other anchors"
    if levels := _levels(small) - _levels(large):
        return f"random effects over {min(levels)}"
    if len(small.frozen.dimensions) > len(large.frozen.dimensions):
        return f"{len(small.frozen.dimensions)} dimensions"
    if len(small.frozen.strata) > len(large.frozen.strata) and len(large.frozen.dimensions) == 1:
        return "a variance for each group"
    properties, terms = set(small.frozen.item_variables) - {STEP}, _fixed_terms(large)
    # An offset that only one of them has is a weight of 1 against one of 0, so the larger must estimate that weight.
    for offset in sorted(_offsets(small) ^ _offsets(large), key=lambda offset: offset.expr):
        alone = Term((replace(offset, expr=offset.expr.removeprefix("offset(").removesuffix(")")),))
        if not any(len(other.factors) == 1 and _spans(other, alone, properties) for other in terms):
            return offset.expr if offset in _offsets(small) else f"a weight of 0 for {alone.label}"
    odd_terms = (term for term in _fixed_terms(small) if not any(_spans(other, term, properties) for other in terms))
    return next((f"the term {term.label}" for term in odd_terms if term.factors), None)


def _logits(fit: FitRecord) -> set[tuple[str, str]]:
    """The partial credit models are special cases of the nominal one, and on a binary item all agree."""
    models = fit.frozen.items.filter(fit.frozen.items["max_score"] > 1).select("item").join(fit.items, "item")
    return {(item, _LOGITS.get(model, "adjacent")) for item, model in models.select("item", "model").rows()}


def _levels(fit: FitRecord) -> set[str]:
    return {block.level for block in fit.frozen.level_covariances}


def _fixed_terms(fit: FitRecord) -> list[Term]:
    spec = fit.specification
    terms = list(parse(spec.formula).fixed) if spec.formula else [ITEM]
    return terms + ([Term((Factor.column(spec.group),))] if spec.group else [])


def _offsets(fit: FitRecord) -> set[Factor]:
    return set(parse(fit.specification.formula).offsets) if fit.specification.formula else set()


def _spans(wide: Term, narrow: Term, properties: set[str]) -> bool:
    """`item` stands for any property of the items."""
    have = {_essence(factor) for factor in wide.factors}
    return all(
        _essence(factor) in have or ("item" in have and factor.variables <= properties) for factor in narrow.factors
    )


def _essence(factor: Factor) -> str:
    return min(factor.variables) if len(factor.variables) == 1 and _RECODING.match(factor.expr) else factor.expr
