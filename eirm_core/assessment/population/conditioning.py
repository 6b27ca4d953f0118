"""The population model behind published plausible values: a latent regression with every item held fixed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from eirm_core.assessment.linking.item_parameters import domains_of, populations_of
from eirm_core.assessment.linking.link import anchor_table, moved
from eirm_core.assessment.linking.transformation import Line
from eirm_core.assessment.population.background import Components, components
from eirm_core.assessment.population.tabulated import Tabulated
from eirm_core.data.datasets.views import SCHOOL, STRATUM, WEIGHT, Selection, domain_formula, view, with_derived
from eirm_core.data.items.dataset import Dataset, MissingRules
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.model.design.grouping import Units
from eirm_core.model.request.specification import Specification
from eirm_core.results.calibrate import calibrate
from eirm_core.results.fit import Fit
from eirm_core.results.scores.plausible import require_count

MOST_POPULATIONS = 500


@dataclass(frozen=True)
class Conditioning:
    """
    population     : each value of this column gets a regression of its own
    direct         : variables that enter whole, beside the groups that are tabulated; `a:b` is an interaction
    background     : variables that enter through principal components, up to the share `variance`
    school_effects : where schools are named: one random effect for all domains, correlated ones for each, or none
    """

    n: int = 10
    seed: int = 1
    population: str | None = None
    direct: tuple[str, ...] = ()
    background: tuple[str, ...] = ()
    variance: float = 0.9
    school_effects: Literal["shared", "each", "none"] = "shared"

    def __post_init__(self) -> None:
        require_count(self.n)
        if not 0 < self.variance <= 1:
            raise DesignError(f"The share of variance cannot be {self.variance}. Give one up to 1, such as 0.9.")

    @property
    def columns(self) -> list[str]:
        names = [name for term in (*self.direct, *self.background) for name in term.split(":")]
        return list(dict.fromkeys([*filter(None, [self.population]), *names]))


@dataclass(frozen=True)
class Population:
    """
    domains : those in which someone responded, in the order of the fit's dimensions
    units   : (n_domains,) theta is the fit's latent value times these
    """

    name: str
    components: Components
    domains: list[str]
    units: np.ndarray
    fit: Fit


def condition(
    dataset: Dataset,
    items: pl.DataFrame,
    settings: Conditioning,
    tabulated: Tabulated,
    *,
    weight: str | None,
    school: tuple[str, ...],
    missing: MissingRules,
    engine: Engine,
) -> Iterator[Population]:
    """items: the parameters to hold fixed. The dataset's partitions must keep each school whole."""
    school = () if settings.school_effects == "none" else school
    # A school effect that the domains share is then as many standard deviations in each, whatever their units.
    units = dict.fromkeys(items["domain"], 1.0) | {
        domain: own.sd or 1.0 for domain, own in populations_of(items).items()
    }
    items = moved(items, {domain: Line(1 / unit, 0.0) for domain, unit in units.items()})
    items = items.with_columns(pl.col("model").replace("rsm", "pcm"))
    for selection in _selections(dataset, settings.population):
        name = selection.value if selection else "all"
        everything = view(dataset, items, selection=selection)
        given = items.filter(pl.int_range(pl.len()).is_in(_items_given(everything, missing, engine)))
        if given.is_empty():
            raise DesignError(f"Nobody in the population '{name}' responded to an item. Remove those students.")
        seen = view(dataset, given, weight=weight, school=school, selection=selection)
        groups = tabulated.within(seen, missing, engine)
        found = components(seen, groups, settings.direct, settings.background, settings.variance, missing, engine)
        spec = Specification(
            formula=domain_formula(
                given, found.regressors, settings.school_effects if _has_school_variance(seen) else "none"
            ),
            weight=WEIGHT if weight else None,
            group=STRATUM if groups.n_strata > 1 else None,
            crossed=(SCHOOL,),
            missing=missing,
        )
        try:
            fit = calibrate(with_derived(seen, found), spec, engine=engine, anchors=anchor_table(given))
        except DesignError as error:
            raise DesignError(f"In the latent regression of the population '{name}': {error}") from None
        domains = domains_of(fit) if given["domain"].n_unique() > 1 else [given["domain"][0]]
        yield Population(name, found, domains, np.array([units[domain] for domain in domains]), fit)


def _selections(dataset: Dataset, column: str | None) -> list[Selection | None]:
    if column is None:
        return [None]
    units = Units.of(dataset.persons([dataset.id, column]), [column], dataset.id)
    if len(units) > MOST_POPULATIONS:
        raise DesignError(f"'{column}' has {len(units):,} populations, and the limit is {MOST_POPULATIONS}. Join some.")
    return [Selection(column, label) for label in units.labels]


def _has_school_variance(seen: Dataset) -> bool:
    """In a population of one school, or of one student from each, the schools' variance cannot be told apart."""
    return SCHOOL in seen.person_columns and 1 < seen.persons([SCHOOL]).n_unique() < seen.n_persons


def _items_given(dataset: Dataset, missing: MissingRules, engine: Engine) -> list[int]:
    found = engine.map(lambda part: pl.Series(part.responses(missing).item).unique().to_list(), dataset.partitions)
    return sorted({row for rows in found for row in rows})
