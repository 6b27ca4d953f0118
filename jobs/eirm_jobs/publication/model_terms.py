"""The population model holds all that a cycle compares, or else the gaps would shrink towards zero."""

from dataclasses import replace

from eirm_core.assessment.population.conditioning import Conditioning
from eirm_core.model.request.placement import AS_FACTOR, place
from eirm_jobs.publication.context import Context


def conditioning_of(context: Context) -> tuple[Conditioning, list[tuple[str, ...]]]:
    """The settings with the calibration's own predictors added, and the columns of each term that enters as groups.

    The calibration's groups come first. They may have taken different forms, so even the total needs them.
    """
    spec, settings = context.specification, context.settings.plausible_values
    placement = place(context.dataset, spec)
    direct = list(settings.direct)
    groups: list[tuple[str, ...]] = [(spec.group,)] if spec.group else []
    for term in placement.fixed:
        factors = [factor for factor in term.factors if factor.variables and placement.on_persons(factor)]
        groups += [tuple(sorted(factor.variables)) for factor in factors if factor.expr.startswith(AS_FACTOR)]
        direct += [name for factor in factors for name in sorted(factor.variables)]
    compared = [tuple(term.split(":")) for term in context.settings.tables.by]
    # Few groups leave room for the next breakdown to have its own variances within them.
    alone = sorted(context.settings.tables.columns, key=lambda name: context.dataset.persons([name]).n_unique())
    groups += [*((name,) for name in alone), *compared]
    within = (tuple(name for name in term if name != settings.population) for term in groups)
    direct = [name for name in dict.fromkeys(direct) if name != settings.population]
    return replace(settings, direct=tuple(direct)), list(filter(None, dict.fromkeys(within)))
