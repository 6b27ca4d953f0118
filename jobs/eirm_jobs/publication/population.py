"""Drawing plausible values into a file for each partition, and reading them back on the reporting scale."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data import storage
from eirm_core.data.dataset import Partition
from eirm_core.data.readers.parquet import write_parquet
from eirm_core.model.sources import ShardSource
from eirm_core.reporting.tables import Sample
from eirm_core.reporting.trends import Scale
from eirm_core.scoring.conditioning import Population, condition
from eirm_core.scoring.curves import Normal
from eirm_core.scoring.plausible import Sampler, value_columns, value_names
from eirm_core.scoring.views import WEIGHT, Selection, parts_of
from eirm_jobs.publication.context import Context

SUMMARY = "summary.json"
OWN = "\0"  # in front of a plausible value's name, because the data may hold official ones of the same name


@dataclass(frozen=True)
class Drawn:
    """
    files       : each one's name, partition and population
    moments     : of theta in each domain, over all persons and values
    regressions : a row for each population and domain
    """

    folder: str
    files: list[tuple[str, int, str]]
    moments: dict[str, Normal]
    regressions: pl.DataFrame
    n: int

    @property
    def names(self) -> dict[str, list[str]]:
        return {domain: [OWN + name for name in own] for domain, own in value_names(self.n, list(self.moments)).items()}

    def sample(self, context: Context, scales: dict[str, Scale]) -> Sample:
        column, partitions = context.settings.plausible_values.population, context.dataset.partitions
        of_column = {name: scales[domain] for domain, names in self.names.items() for name in names}
        pieces = [
            _Piece(
                partitions[number],
                Selection(column, value) if column else None,
                storage.join(self.folder, name),
                of_column,
            )
            for name, number, value in self.files
        ]
        return replace(context.sample(), pieces=pieces)

    def frames(self, context: Context, scales: dict[str, Scale]) -> Iterator[pl.DataFrame]:
        columns = [context.dataset.id, *(name for names in self.names.values() for name in names)]
        for piece in self.sample(context, scales).pieces:
            yield piece.persons(columns).rename(lambda name: name.removeprefix(OWN))


@dataclass(frozen=True)
class _Piece:
    base: Partition
    selection: Selection | None
    file: str
    scales: dict[str, Scale]

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        own, others = [c for c in columns if c in self.scales], [c for c in columns if c not in self.scales]
        found: list[pl.Series] = []
        if others:
            persons = self.base.persons(others)
            found.extend(persons.filter(self.selection.rows(self.base)) if self.selection else persons)
        if own:
            theta = pl.read_parquet(storage.read_bytes(self.file), columns=[name.removeprefix(OWN) for name in own])
            for name, scale in ((name, self.scales[name]) for name in own):
                found.append((scale.intercept + scale.slope * theta[name.removeprefix(OWN)]).alias(name))
        return pl.DataFrame(found)


def draw_values(context: Context, items: pl.DataFrame) -> Drawn:
    settings = context.settings.conditioning
    inputs = (context.dataset, items.drop("cycle"), settings, context.weight, context.school, context.missing)
    root = storage.join(context.store, "plausible-values")
    folder = context.steps.once("plausible values", inputs, partial(_draw_into, context, items), root)
    summary = json.loads(storage.read_bytes(storage.join(folder, SUMMARY)))
    moments = {domain: Normal(*pair) for domain, pair in summary["moments"].items()}
    regressions = pl.DataFrame(summary["regressions"], infer_schema_length=None)
    return Drawn(folder, summary["files"], moments, regressions, settings.n)


def _draw_into(context: Context, items: pl.DataFrame, folder: str) -> None:
    settings, engine = context.settings.conditioning, context.engine
    domains = items["domain"].unique().sort().to_list()
    number_of = {id(partition): number for number, partition in enumerate(context.dataset.partitions)}
    files: list[tuple[str, int, str]] = []
    regressions, sums = list[dict[str, object]](), np.zeros((3, len(domains), settings.n))
    options: dict[str, Any] = {"weight": context.weight, "school": context.school, "missing": context.missing}
    for population in condition(context.dataset, items, settings, engine=engine, **options):
        solution = population.fit.solution
        assert solution is not None
        own = [
            (f"{len(files) + k:05}.parquet", number_of[id(part.base)], population.name)
            for k, part in enumerate(parts_of(solution.dataset))
        ]
        sampler = Sampler.of(solution, settings.n, settings.seed, population.name)
        pieces = [
            (source, storage.join(folder, name)) for source, (name, *_) in zip(solution.model.sources, own, strict=True)
        ]
        sums += sum(engine.map(partial(_draw, sampler, population.domains, domains), pieces))
        files += own
        regressions += _described(population)
    mean = sums[1] / sums[0]
    sd = np.sqrt(sums[2] / sums[0] - mean**2)
    moments = {domain: (mean[d].mean(), sd[d].mean()) for d, domain in enumerate(domains)}
    summary = {"files": files, "moments": moments, "regressions": regressions}
    storage.write_bytes(storage.join(folder, SUMMARY), json.dumps(summary).encode())


def _draw(sampler: Sampler, own: list[str], domains: list[str], piece: tuple[ShardSource, str]) -> np.ndarray:
    """Writes the file, and returns the weighted sums of 1, theta and its square. A domain not taken stays empty."""
    source, file = piece
    drawn, weight = sampler(source), source.partition.persons([WEIGHT]).to_series().to_numpy()
    theta = np.full((len(drawn), len(domains), drawn.shape[2]), np.nan)
    theta[:, [domains.index(domain) for domain in own]] = drawn
    write_parquet(value_columns(theta, domains), file, compression="lz4")
    known = np.nan_to_num(theta)
    return np.array([np.tensordot(weight, term, 1) for term in (~np.isnan(theta), known, known**2)])


def _described(population: Population) -> Iterator[dict[str, object]]:
    fit, components = population.fit, population.components
    assert fit.solution is not None
    values, k = fit.solution.values, len(components.names)
    for d, domain in enumerate(population.domains):
        yield {
            "population": population.name,
            "domain": domain,
            "students": fit.solution.dataset.n_persons,
            "contrasts": int(components.weights.any(1).sum()),
            "regressors": k,
            "background_kept": components.explained,
            "explained_variance": float((values.regression[:k, d] ** 2).sum()),
            "school_variance": float((values.regression[k:, d] ** 2).sum()),
            "student_variance": float(values.covariances[0, d, d]),
            "converged": fit.converged,
        }
