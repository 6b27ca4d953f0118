"""Drawing plausible values into a file for each partition, and reading them back on the reporting scale."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from eirm_core.assessment.figures.sample import Sample
from eirm_core.assessment.figures.trends import Scale
from eirm_core.assessment.population.conditioning import Conditioning, Population, condition
from eirm_core.assessment.population.tabulated import Tabulated
from eirm_core.data.datasets.views import WEIGHT, ViewPartition, parts_of
from eirm_core.data.files import storage
from eirm_core.data.items.dataset import MissingRules, Partition
from eirm_core.data.readers.parquet import write_parquet
from eirm_core.model.items.curves import Normal
from eirm_core.model.shards.sources import ShardSource
from eirm_core.results.scores.plausible import ValueSampler, value_columns, value_names
from eirm_core.results.tables.population import theta_overall
from eirm_jobs.publication.context import Context
from eirm_jobs.publication.model_terms import conditioning_of

SUMMARY = "summary.json"
ROW = "row"
OWN = "\0"  # in front of a plausible value's name, because the data may hold official ones of the same name


@dataclass(frozen=True)
class Drawn:
    """
    files       : each one's name and partition; a partition has one for each of its populations
    moments     : of theta in each domain, over all persons and values
    regressions : a row for each population and domain
    """

    folder: str
    files: list[tuple[str, int]]
    moments: dict[str, Normal]
    regressions: pl.DataFrame
    n: int

    @property
    def names(self) -> dict[str, list[str]]:
        return {domain: [OWN + name for name in own] for domain, own in value_names(self.n, list(self.moments)).items()}

    def sample(self, context: Context, scales: dict[str, Scale]) -> Sample:
        of_column = {name: scales[domain] for domain, names in self.names.items() for name in names}
        files = defaultdict[int, list[str]](list)
        for name, number in self.files:
            files[number].append(storage.join(self.folder, name))
        pieces = [_Piece(part, files[number], of_column) for number, part in enumerate(context.dataset.partitions)]
        responded = {domain: OWN + _responded(domain) for domain in self.moments}
        return replace(context.sample(), pieces=pieces, responded=responded)

    def frames(self, context: Context, scales: dict[str, Scale]) -> Iterator[pl.DataFrame]:
        columns = [context.dataset.id, *(name for names in self.names.values() for name in names)]
        for piece in self.sample(context, scales).pieces:
            yield piece.persons(columns).rename(lambda name: name.removeprefix(OWN))


@dataclass(frozen=True)
class _Piece:
    base: Partition
    files: list[str]
    scales: dict[str, Scale]

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        own, others = [c for c in columns if c.startswith(OWN)], [c for c in columns if not c.startswith(OWN)]
        found = list(self.base.persons(others)) if others else []
        if own:
            stored = [ROW, *(name.removeprefix(OWN) for name in own)]
            drawn = pl.concat(pl.read_parquet(storage.read_bytes(file), columns=stored) for file in self.files).sort(
                ROW
            )
            for name in own:
                column, scale = drawn[name.removeprefix(OWN)].alias(name), self.scales.get(name)
                found.append(column * scale.slope + scale.intercept if scale else column)
        return pl.DataFrame(found)


def _responded(domain: str) -> str:
    return f"responded in {domain}"


def draw_values(context: Context, items: pl.DataFrame) -> Drawn:
    settings, breakdowns = conditioning_of(context)
    design = (context.weight, context.school, context.missing, context.settings.tables.fewest_students)
    inputs = (context.dataset, items.drop("cycle"), settings, breakdowns, *design)
    root = storage.join(context.store, "plausible-values")
    folder = context.steps.once(
        "plausible values", inputs, partial(_draw_into, context, items, settings, breakdowns), root
    )
    summary = json.loads(storage.read_bytes(storage.join(folder, SUMMARY)))
    moments = {domain: Normal(*pair) for domain, pair in summary["moments"].items()}
    regressions = pl.DataFrame(summary["regressions"], infer_schema_length=None)
    return Drawn(folder, summary["files"], moments, regressions, settings.n)


def _draw_into(
    context: Context, items: pl.DataFrame, settings: Conditioning, breakdowns: list[tuple[str, ...]], folder: str
) -> None:
    engine, tabulated = (
        context.engine,
        Tabulated.of(context.dataset, breakdowns, context.settings.tables.fewest_students),
    )
    domains = items["domain"].unique().sort().to_list()
    number_of = {id(partition): number for number, partition in enumerate(context.dataset.partitions)}
    files: list[tuple[str, int]] = []
    regressions, sums = list[dict[str, object]](), np.zeros((3, len(domains), settings.n))
    options: dict[str, Any] = {"weight": context.weight, "school": context.school, "missing": context.missing}
    for population in condition(context.dataset, items, settings, tabulated, engine=engine, **options):
        solution = population.fit.solution
        assert solution is not None
        own = [
            (f"{len(files) + k:05}.parquet", number_of[id(part.base)])
            for k, part in enumerate(parts_of(solution.dataset))
        ]
        sampler = ValueSampler.of(solution, settings.n, settings.seed, population.name)
        pieces = [
            (source, storage.join(folder, name)) for source, (name, *_) in zip(solution.model.sources, own, strict=True)
        ]
        place = np.array([domains.index(domain) for domain in solution.dataset.items["domain"]])
        drawing = _Drawing(sampler, population.domains, population.units, domains, place, context.missing)
        sums += sum(engine.map(drawing, pieces))
        files += own
        regressions += _described(population)
    mean = sums[1] / sums[0]
    sd = np.sqrt(sums[2] / sums[0] - mean**2)
    moments = {domain: (mean[d].mean(), sd[d].mean()) for d, domain in enumerate(domains)}
    summary = {"files": files, "moments": moments, "regressions": regressions}
    storage.write_bytes(storage.join(folder, SUMMARY), json.dumps(summary).encode())


@dataclass(frozen=True)
class _Drawing:
    """
    own, units     : as in `Population`
    domains        : those of the cycle
    domain_of_item : counts in them
    """

    sampler: ValueSampler
    own: list[str]
    units: np.ndarray
    domains: list[str]
    domain_of_item: np.ndarray
    missing: MissingRules

    def __call__(self, piece: tuple[ShardSource, str]) -> np.ndarray:
        """Writes the file, and returns the weighted sums of 1, theta and its square. A domain not taken stays empty."""
        source, file = piece
        part, drawn = source.partition, self.sampler(source)
        assert isinstance(part, ViewPartition)
        theta = np.full((len(drawn), len(self.domains), drawn.shape[2]), np.nan)
        theta[:, [self.domains.index(domain) for domain in self.own]] = drawn * self.units[:, None]
        responded = part.n_responses(self.missing, self.domain_of_item, len(self.domains)) > 0
        beside = {ROW: part.rows()} | dict(zip(map(_responded, self.domains), responded.T, strict=True))
        write_parquet(value_columns(theta, self.domains).hstack(pl.DataFrame(beside)), file, compression="lz4")
        weight, known = part.persons([WEIGHT]).to_series().to_numpy(), np.nan_to_num(theta)
        return np.array([np.tensordot(weight, term, 1) for term in (~np.isnan(theta), known, known**2)])


def _described(population: Population) -> Iterator[dict[str, object]]:
    solution, components = population.fit.solution, population.components
    assert solution is not None
    values, k, weights = solution.values, len(components.regressors), solution.model.first_pass.weights
    of_schools = (values.regression[k:] ** 2).sum(0)
    of_students = np.average(np.diagonal(values.covariances, axis1=1, axis2=2), 0, weights)
    explained = np.maximum(theta_overall(solution)[1] ** 2 - of_schools - of_students, 0)
    for d, (domain, unit) in enumerate(zip(population.domains, population.units, strict=True)):
        yield {
            "population": population.name,
            "domain": domain,
            "students": solution.dataset.n_persons,
            "contrasts": int(components.weights.any(1).sum()),
            "regressors": sum(only in (None, domain) for only in components.only_for),
            "strata": len(weights),
            "background_kept": components.explained,
            "explained_variance": float(unit**2 * explained[d]),
            "school_variance": float(unit**2 * of_schools[d]),
            "student_variance": float(unit**2 * of_students[d]),
            "converged": population.fit.converged,
        }
