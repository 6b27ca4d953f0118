"""The link that calibrates both cycles' responses at once."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from eirm_core.assessment.linking.item_parameters import domains_of, parameters_of, slopes_are_fixed, variables_of_items
from eirm_core.assessment.linking.link import anchor_table, moved
from eirm_core.assessment.linking.transformation import Line
from eirm_core.data.datasets.views import ID, SCHOOL, STRATUM, WEIGHT, domain_formula, view, with_derived
from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.likelihood.solution import Solution
from eirm_core.model.design.person_design import PersonDesign
from eirm_core.model.items.curves import Normal
from eirm_core.model.request.specification import Specification
from eirm_core.results.calibrate import calibrate
from eirm_core.results.fit import Fit

EARLIER = " (earlier)"  # marks the old cycle's copy of an item that is not an anchor


@dataclass(frozen=True)
class Administration:
    """One cycle: its responses, the model that it was calibrated with, and its items' parameters.

    given : the parameters that its model was told to hold, if any
    """

    dataset: Dataset
    spec: Specification
    items: pl.DataFrame
    given: pl.DataFrame | None = None


def concurrent(
    earlier: Administration, later: Administration, anchors: Collection[str], engine: Engine
) -> tuple[Fit, pl.DataFrame, dict[str, Line]]:
    """The cycles have equal say, and share only the anchors' parameters.

    Returns the joint fit, the new cycle's items on the old scale, and the lines that put them there: those under which
    the old cycle keeps the mean and the standard deviation that it has with its own parameters.
    """
    new, old = later.items, earlier.items.filter(pl.col("domain").is_in(later.items["domain"].to_list()))
    if unknown := sorted(set(new["domain"]) - set(old["domain"])):
        raise DesignError(
            f"The last cycle has no responses in '{unknown[0]}', which concurrent linking needs. Use the method fixed."
        )
    names = {item: item + EARLIER for item in old["item"] if item not in anchors}
    apart = _with_properties(earlier, old.filter(pl.col("item").is_in(list(names))), later.spec)
    items = pl.concat(
        [_with_properties(later, new, later.spec), apart.with_columns(pl.col("item").replace(names))],
        how="diagonal_relaxed",
    )
    fit = _joint_fit({"earlier": earlier, "later": later}, items, names, engine)
    found = parameters_of(fit).drop("domain").join(items["item", "domain"], on="item", maintain_order="left")
    as_before = found.with_columns(pl.col("item").replace({name: item for item, name in names.items()}))
    as_before = as_before.filter(found["item"].is_in([*anchors, *names.values()]))
    lines = {}
    for domain in new["domain"].unique(maintain_order=True):
        was, now = (_population(earlier, table.filter(domain=domain), engine) for table in (old, as_before))
        keeps_unit = slopes_are_fixed(found.filter(domain=domain)) and slopes_are_fixed(old.filter(domain=domain))
        stretch = 1.0 if keeps_unit else was.sd / now.sd
        lines[domain] = Line(stretch, was.mean - stretch * now.mean)
    return fit, moved(found.filter(pl.col("item").is_in(new["item"].to_list())), lines), lines


def _joint_fit(
    cycles: Mapping[str, Administration], items: pl.DataFrame, renamed: Mapping[str, str], engine: Engine
) -> Fit:
    """Each cycle keeps the population of its own model. Without it, grades that took different forms would count as
    equally able, and their gap would pass into the items."""
    spec, own = cycles["later"].spec, {name: _own_fit(cycle, engine) for name, cycle in cycles.items()}
    levels = {name: solution.model.design.persons.levels for name, (solution, _) in own.items()}
    domains = items["domain"].unique().sort().to_list()
    columns = {f"{name}_{number}": (name, domain) for name in cycles for number, domain in enumerate(domains)}
    views = []
    for name, cycle in cycles.items():
        seen = view(
            cycle.dataset,
            items,
            weight=cycle.spec.weight,
            school=levels[name][0].key if all(levels.values()) else (),
            names=renamed if name == "earlier" else None,
            label=name,
            properties=_properties(spec),
        )
        views.append(with_derived(seen, _Expectations.of(name, *own[name], columns)))
    both = replace(
        views[1], n_persons=sum(v.n_persons for v in views), partitions=views[0].partitions + views[1].partitions
    )
    ranges = both.persons([STRATUM, *columns]).group_by(STRATUM).agg(pl.all().max() - pl.all().min())
    predictors = {column: domain for column, (_, domain) in columns.items() if (ranges[column] > 1e-9).any()}
    joint = replace(
        spec,
        formula=domain_formula(items, predictors, "shared" if all(levels.values()) else "none"),
        weight=WEIGHT,
        school_weight=None,
        group=STRATUM,
        reference=f"earlier {own['earlier'][0].model.design.persons.strata.reference}",
        cluster=(),
        crossed=(SCHOOL,),
        mirid=None,
        start={},
    )
    # Estimating again what the model holds, such as a rating scale's steps, would change the unit between the cycles.
    return calibrate(both, joint, engine=engine, anchors=cycles["later"].given)


def _own_fit(cycle: Administration, engine: Engine) -> tuple[Solution, list[str]]:
    fit = calibrate(cycle.dataset, cycle.spec, engine=engine)
    assert fit.solution is not None
    return fit.solution, domains_of(fit)


@dataclass(frozen=True)
class _Expectations:
    """A cycle's own model as columns of the joint one: the stratum, and what the predictors add to each domain.

    weights : for each column, those of the model's regressors; zero in the other cycle's columns
    """

    cycle: str
    design: PersonDesign
    weights: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, cycle: str, solution: Solution, domains: list[str], columns: Mapping[str, tuple[str, str]]
    ) -> "_Expectations":
        design = replace(solution.model.design.persons, levels=(), cluster=(), weight=None, school_weight=None)
        regression = solution.values.regression[: design.n_given]
        weights = {name: regression[:, domains.index(domain)] * (of == cycle) for name, (of, domain) in columns.items()}
        return cls(cycle, design, weights)

    @property
    def names(self) -> list[str]:
        return [STRATUM, *self.weights]

    @property
    def needs(self) -> list[str]:
        return self.design.columns

    def __call__(self, persons: pl.DataFrame) -> pl.DataFrame:
        arrays = self.design.arrays(persons, np.ones(persons.height))
        stratum = f"{self.cycle} " + pl.Series(arrays["stratum"]).cast(pl.String)
        return pl.DataFrame({STRATUM: stratum} | {name: arrays["regressors"] @ w for name, w in self.weights.items()})


def _properties(spec: Specification) -> list[str]:
    """The columns of the item table that the joint model's slopes and guessing need, beyond those of any view."""
    return sorted(variables_of_items(spec) - {"item", "step", "dimension", "domain", "model", "max_score"})


def _with_properties(cycle: Administration, items: pl.DataFrame, spec: Specification) -> pl.DataFrame:
    if lacking := [name for name in _properties(spec) if name not in cycle.dataset.items]:
        raise DesignError(f"Concurrent linking needs '{lacking[0]}' in the item tables of both cycles. Use fixed.")
    described = cycle.dataset.items.select(pl.col("item").cast(pl.String), *_properties(spec))
    return items.join(described, on="item", how="left", maintain_order="left")


def _population(cycle: Administration, items: pl.DataFrame, engine: Engine) -> Normal:
    """The normal distribution that fits best when one domain's items are held fixed."""
    seen, plain = (
        view(cycle.dataset, items, weight=cycle.spec.weight),
        Specification(weight=WEIGHT, missing=cycle.spec.missing),
    )
    estimates = dict(
        calibrate(seen, plain, engine=engine, anchors=anchor_table(items)).parameters["term", "estimate"].rows()
    )
    return Normal(estimates["mean"], estimates[f"var({ID})"] ** 0.5)
