"""A sample has one design. Wherever a cycle states its weight or its schools, they hold for all that it publishes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from eirm_core.data.items.dataset import Dataset
from eirm_core.model.design.grouping import Key, stated_units
from eirm_pipelines.settings.config import Cycle


def with_design(cycle: Cycle, datasets: Mapping[str, Dataset]) -> Cycle:
    """The cycle with the weight and the schools filled in for its publication and its DIF scan.

    datasets : by model
    """
    publication, dif = cycle.publication, cycle.dif
    weights = [model.weight for model in (cycle.published_model, *cycle.models)]
    weights += [section.weight for section in (publication, dif) if section]
    weight, school = next(filter(None, weights), None), next(filter(None, _schools(cycle, datasets)), ())
    return replace(
        cycle,
        publication=publication and replace(publication, weight=publication.weight or weight, school=school),
        dif=dif and replace(dif, weight=dif.weight or weight, cluster=dif.cluster or school),
    )


def _schools(cycle: Cycle, datasets: Mapping[str, Dataset]) -> Iterator[Key]:
    """What was named as the schools, and then what can only be they."""
    publication, dif, models = cycle.publication, cycle.dif, (cycle.published_model, *cycle.models)
    yield publication.school if publication else ()
    yield from (model.cluster for model in models)
    yield dif.cluster if dif else ()
    # Countries may have a random effect too, but what a cycle compares was not sampled.
    compared = {model.group for model in models} | set(dif.groups if dif else ())
    compared |= {publication.plausible_values.population} if publication else set()
    levels = [key for model in models for key in stated_units(datasets[model.name], model)]
    yield from (key for key in (*levels, cycle.layout.cluster) if not set(key) <= compared)
    yield publication.tables.replication.halves if publication else ()
