"""From wide files to stored partitions, holding a slice of the responses at a time.

Workers score the slices of wide files into scratch files. The driver then reads only ids, clusters and weights, and
decides the partitions. If clusters are scattered, workers sort each slice. Last, they gather and write the partitions.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitioning import Partitioning, partition
from eirm_core.data.datasets.partitions import WidePartition, cell_matrix
from eirm_core.data.datasets.persons import covariate_notes, enrol, no_rows
from eirm_core.data.datasets.sources import input_hash
from eirm_core.data.datasets.stored import StoredPartition, write_partition
from eirm_core.data.files import columns, storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import DataProblems, Problem, raise_errors
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.readers.parquet import read_rows, write_parquet
from eirm_core.data.readers.table import ROW, Slice
from eirm_core.data.wide import Marker, Tally, look_up_tables, prepare
from eirm_core.engine import Engine
from eirm_jobs.ingest.scratch import park

BATCH_CELLS = 32_000_000  # gathered by one task; the more, the fewer reads from scattered slices


@dataclass(frozen=True)
class _Scored:
    """A scored slice, whose scratch files start with `stem`."""

    stem: str
    n_persons: int
    tally: Tally
    survey: columns.Survey
    blanked: dict[str, int]


@dataclass(frozen=True)
class _Batch:
    """
    partitions : the number and size of each partition to write
    pieces     : the scratch stem, start and stop of the rows that they are made of
    roster     : a file of what the driver knows of these persons; its `ROW` is their position among the pieces
    """

    partitions: list[tuple[int, int]]
    pieces: list[tuple[str, int, int]]
    roster: str


def ingest_wide(responses: Any, items: Any, layout: Layout, folder: str, engine: Engine) -> Dataset:
    scorer, tables = prepare(responses, items, layout)
    scratch = storage.join(folder, "scratch")
    with ThreadPoolExecutor(1) as beside:
        digest = beside.submit(input_hash, responses, items, layout)
        parked = list(park(tables, scratch))
    results = list(engine.map(partial(_score, scorer), parked))
    scored = [result for result in results if isinstance(result, _Scored) and result.n_persons]
    problems = scorer.findings([one.tally for one in scored])
    if failures := [problem for result in results if isinstance(result, tuple) for problem in result]:
        raise_errors([*failures, *problems])
    if not scored:
        raise no_rows(scorer.sources)
    seen = columns.merge([{name: set() for name in scorer.person_columns}, *(one.survey for one in scored)])
    roster, found = enrol(_read_keys(scored, seen, layout), scorer.sources, scorer.sources.columns)
    problems += found + covariate_notes(seen, sum((Counter(one.blanked) for one in scored), Counter()), scorer.sources)
    raise_errors(problems)

    plan = partition(roster, layout.cluster, sum(one.tally.n_given for one in scored))
    batches = _arrange(roster, plan, scored, len(scorer.table.scaled), scratch, engine)
    person_columns = tuple(name for name in dict.fromkeys([*seen, *roster.columns]) if name != ROW)
    rest = {name: forms for name, forms in seen.items() if name not in roster}
    write = partial(_write, folder, rest, person_columns, layout.keys, look_up_tables(scorer.table))
    return Dataset(
        id=layout.id,
        **scorer.table.described(np.max([one.tally.highest for one in scored], axis=0)),
        person_columns=person_columns,
        response_columns=(),
        cluster=layout.cluster,
        n_persons=roster.height,
        partitions=tuple(part for written in engine.map(write, batches) for part in written),
        input_hash=digest.result(),
        problems=tuple(problems),
    )


def _score(scorer: Marker, piece: tuple[int, Slice, str]) -> _Scored | tuple[Problem, ...]:
    """Errors are returned, so that they are neither retried nor wrapped by an engine."""
    file, part, stem = piece
    try:
        persons, cells, tally = scorer.score(file, part)
    except DataProblems as error:
        return error.problems
    persons, blanked = scorer.sources.covariates(file, persons)
    _save(stem, persons, cell_matrix(cells))
    seen = columns.survey(persons, scorer.sources.headers[file].decimal_comma)
    return _Scored(stem, persons.height, tally, seen, blanked)


def _read_keys(scored: list[_Scored], seen: columns.Survey, layout: Layout) -> pl.DataFrame:
    keys = {name: seen[name] for name in (*layout.required, ROW) if name in seen}
    frames = []
    for one in scored:
        content = storage.read_bytes(storage.join(one.stem, "persons"))
        own = pl.read_parquet(content, columns=[name for name in keys if name in one.survey])
        frames.append(columns.convert(own, keys, layout.keys))
    return pl.concat(frames, rechunk=True)


def _arrange(
    roster: pl.DataFrame, plan: Partitioning, scored: list[_Scored], n_items: int, scratch: str, engine: Engine
) -> list[_Batch]:
    """Sorts each slice into partition order, so that a batch takes one run of rows from it."""
    stems, edges = [one.stem for one in scored], np.cumsum([0, *(one.n_persons for one in scored)])
    order = np.arange(roster.height, dtype=np.uint32) if plan.order is None else plan.order
    if plan.order is not None:
        position = np.empty_like(order)
        position[order] = np.arange(len(order))
        for stem, own in zip(stems, np.split(position, edges[1:-1]), strict=True):
            storage.write_bytes(storage.join(stem, "order"), np.argsort(own).astype(np.int32).tobytes())
        stems = list(engine.map(partial(_sort, n_items), stems))
    batches, taken = [], np.zeros(len(stems), int)
    for number, group in groupby(enumerate(plan.ranges), lambda numbered: numbered[1][0] * n_items // BATCH_CELLS):
        ranges = dict(group)
        rows = order[min(ranges.values())[0] : max(ranges.values())[1]]
        source = np.searchsorted(edges, rows, side="right") - 1
        counts = np.bincount(source, minlength=len(stems))
        pieces = [(stems[k], int(taken[k]), int(taken[k] + counts[k])) for k in np.flatnonzero(counts)]
        taken += counts
        uri = storage.join(scratch, f"roster-{number}")
        among_pieces = pl.Series(ROW, np.argsort(np.argsort(source, kind="stable")))
        write_parquet(roster[rows].with_columns(among_pieces), uri, compression="lz4")
        batches.append(_Batch([(key, stop - start) for key, (start, stop) in ranges.items()], pieces, uri))
    return batches


def _sort(n_items: int, stem: str) -> str:
    """Into new files, so that a task can be run twice."""
    order = np.frombuffer(storage.read_bytes(storage.join(stem, "order")), np.int32)
    persons, cells = _fetch(stem, 0, len(order), n_items)
    _save(storage.join(stem, "sorted"), persons[order], cells[order])
    return storage.join(stem, "sorted")


def _write(
    folder: str,
    rest: columns.Survey,
    person_columns: tuple[str, ...],
    text: tuple[str, ...],
    tables: dict[str, Any],
    batch: _Batch,
) -> list[StoredPartition]:
    pieces = [_fetch(*piece, len(tables["outcomes"])) for piece in batch.pieces]
    roster = pl.read_parquet(storage.read_bytes(batch.roster))
    rows, cells = roster[ROW].to_numpy(), np.concatenate([cells for _, cells in pieces])
    if rest:
        roster = roster.hstack(pl.concat([columns.convert(persons, rest) for persons, _ in pieces])[rows])
    del pieces
    written, start = [], 0
    for number, size in batch.partitions:
        part = WidePartition(
            roster=roster.slice(start, size), text=text, cells=cells[rows[start : start + size]], **tables
        )
        written.append(write_partition(part, folder, number, person_columns))
        start += size
    return written


def _save(stem: str, persons: pl.DataFrame, cells: np.ndarray) -> None:
    """Cells go person by person as bare bytes, so that any run of rows is one read."""
    write_parquet(persons, storage.join(stem, "persons"), compression="lz4", row_group_size=8192)
    storage.write_bytes(storage.join(stem, "cells"), cells.tobytes())


def _fetch(stem: str, start: int, stop: int, n_items: int) -> tuple[pl.DataFrame, np.ndarray]:
    with storage.open_input(storage.join(stem, "cells")) as file:
        file.seek(start * n_items)
        cells = np.frombuffer(file.read((stop - start) * n_items), np.int8).reshape(stop - start, n_items)
    return read_rows(storage.join(stem, "persons"), start, stop), cells
