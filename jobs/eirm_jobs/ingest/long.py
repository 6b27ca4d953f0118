"""Long files, in which a person's rows may be anywhere, reach their partitions in two shuffles.

Workers read the slices, deal the rows by id into groups of whole persons, and score each group. The driver reads
only ids, clusters and weights, and decides the partitions. Workers then deal the groups into batches and write those.
"""

import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from math import ceil
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitioning import Partitioning, partition
from eirm_core.data.datasets.persons import enrol
from eirm_core.data.datasets.sources import Sources
from eirm_core.data.datasets.stored import StoredPartition, write_partition
from eirm_core.data.files import storage
from eirm_core.data.files.columns import as_text
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import Problem, raise_errors
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.items.parts import UnknownOrder
from eirm_core.data.long import LongFindings, LongResponses, LongScorer, prepare_long
from eirm_core.data.long_rows import ANSWER, Seen, Types, common_types, constant_columns, item_examples, read_slice
from eirm_core.data.readers.parquet import slice_rows, write_parquet
from eirm_core.data.readers.table import ROW, Slice
from eirm_core.engine import Engine

PERSON, ITEM, CELL = "\0person", "\0item", "\0cell"
SLICES_PER_TASK = 2  # a task gathers about as many rows as this many slices have

Share = list[tuple[str, int, int]]  # for one task: each file that was dealt, and the bytes of it to read


@dataclass(frozen=True)
class _Batch:
    """
    ranges : by number, each partition's start and stop among all persons
    roster : a file of what the driver knows of these persons
    """

    ranges: dict[int, tuple[int, int]]
    roster: str
    persons: Share
    rows: Share


def ingest_long(
    sources: Sources, slices: Sequence[tuple[int, Slice, str]], items: Any, folder: str, scratch: str, engine: Engine
) -> Dataset:
    """`slices` are parked, each with its file's number and a scratch folder."""
    layout, task_rows = sources.layout, SLICES_PER_TASK * slice_rows(len(sources.columns))
    shares, examples, notes = _group_by_person(sources, slices, task_rows, engine)
    scorer = prepare_long(items, examples, sources)
    stems = [storage.join(scratch, f"group-{number}") for number in range(len(shares))]
    groups = list(engine.map(partial(_score, scorer), list(zip(stems, shares, strict=True))))
    constant = constant_columns(pl.concat(group.examples for group in groups).sort(ROW), sources)
    roster, members = _read_keys(stems, [name for name in constant if name in layout.required])
    roster, found = enrol(roster, sources, sources.columns)
    scorer, varying = scorer.with_properties(examples, constant)
    if scorer.derivation.needed:
        groups = _derive_all(scorer, roster, members, stems, groups, engine)
    dataset = scorer.dataset([*constant, *roster.columns], varying, roster.height, groups, notes + found)
    raise_errors(dataset.problems)

    n_given = sum(group.n_given for group in groups)
    plan = partition(roster, layout.cluster, n_given)
    runs = groupby(enumerate(plan.ranges), lambda numbered: numbered[1][0] * n_given // roster.height // task_rows)
    route = partial(_route, [name for name in constant if name not in roster], varying, scorer.derivation.needed)
    batches = _arrange(roster, plan, [dict(run) for _, run in runs], members, stems, route, scratch, engine)
    written = engine.map(partial(_write, scorer, dataset.person_columns, varying, folder), batches)
    return replace(dataset, partitions=tuple(part for batch in written for part in batch))


def _group_by_person(
    sources: Sources, slices: Sequence[tuple[int, Slice, str]], task_rows: int, engine: Engine
) -> tuple[list[Share], pl.DataFrame, list[Problem]]:
    """Each group's share of the rows, the `item_examples`, and the notes on the columns."""
    seen = list(engine.map(partial(_read, sources), slices))
    types, notes = common_types(seen, sources)
    stems = [stem for (*_, stem), one in zip(slices, seen, strict=True) if one.n_rows]
    n_groups = ceil(sum(one.n_rows for one in seen) / task_rows)
    dealt, examples = [], list[pl.DataFrame]()
    for hands, own in engine.map(partial(_deal_by_id, types, sources.layout, n_groups), stems):
        dealt.append(hands)
        examples = [item_examples(pl.concat([*examples, own]), sources.layout)]
    return [share for share in _shares(dealt) if share], examples[0], notes


def _read(sources: Sources, piece: tuple[int, Slice, str]) -> Seen:
    file, part, stem = piece
    frame, seen = read_slice(sources, file, part)
    _save(frame, stem, "read")
    return seen


def _deal_by_id(types: Types, layout: Layout, n_groups: int, stem: str) -> tuple[Share, pl.DataFrame]:
    frame = types.convert(_fetch(stem, "read"))
    group = (as_text(frame[layout.id]).hash(seed=0) % n_groups).to_numpy()
    return _deal(frame, group, n_groups, storage.join(stem, "dealt")), item_examples(frame, layout)


def _score(scorer: LongScorer, piece: tuple[str, Share]) -> LongFindings:
    stem, share = piece
    persons, rows, findings = scorer.score(_gather(share))
    _save(persons.drop(ANSWER), stem, "persons")
    _save(_packed(rows).drop(ANSWER, ROW, scorer.sources.layout.id), stem, "rows")
    return findings


def _read_keys(stems: list[str], keys: list[str]) -> tuple[pl.DataFrame, list[np.ndarray]]:
    """The persons in order of first appearance, and where each group's are among them."""
    frames = [_fetch(stem, "persons", [*keys, ROW]) for stem in stems]
    roster = pl.concat(frames).sort(ROW)
    return roster, [roster[ROW].search_sorted(frame[ROW]).to_numpy() for frame in frames]


def _derive_all(
    scorer: LongScorer,
    roster: pl.DataFrame,
    members: list[np.ndarray],
    stems: list[str],
    groups: list[LongFindings],
    engine: Engine,
) -> list[LongFindings]:
    """A step of its own, since the booklets may come from a background file."""
    for stem, own in zip(stems, members, strict=True):
        _save(roster[own], stem, "roster")
    results = list(engine.map(partial(_derive, scorer), list(zip(stems, groups, strict=True))))
    faults = {own[one.person]: one for own, one in zip(members, results, strict=True) if isinstance(one, UnknownOrder)}
    if faults:
        raise faults[min(faults)]
    return [one for one in results if isinstance(one, LongFindings)]


def _derive(scorer: LongScorer, piece: tuple[str, LongFindings]) -> LongFindings | UnknownOrder:
    stem, findings = piece
    try:
        rows, findings = scorer.derive(_fetch(stem, "roster"), _unpacked(_fetch(stem, "rows")), findings)
    except UnknownOrder as error:
        return error
    _save(_packed(rows), stem, "derived")
    return findings


def _arrange(
    roster: pl.DataFrame,
    plan: Partitioning,
    runs: list[dict[int, tuple[int, int]]],
    members: list[np.ndarray],
    stems: list[str],
    route: partial[tuple[Share, Share]],
    scratch: str,
    engine: Engine,
) -> list[_Batch]:
    """Tells each group where its persons go, and has them dealt into a batch for each run of partitions."""
    order = np.arange(roster.height) if plan.order is None else plan.order
    position, edges = np.argsort(order), [0, *(max(run.values())[1] for run in runs)]
    for stem, own in zip(stems, members, strict=True):
        _save(pl.DataFrame({PERSON: position[own]}), stem, "positions")
    persons, rows = zip(*engine.map(partial(route, edges), stems), strict=True)
    rosters = [storage.join(scratch, f"batch-{number}") for number in range(len(runs))]
    for stem, (start, stop) in zip(rosters, pairwise(edges), strict=True):
        _save(roster[order[start:stop]], stem, "roster")
    return list(map(_Batch, runs, rosters, _shares(persons), _shares(rows)))


def _route(rest: list[str], varying: list[str], derived: bool, edges: list[int], stem: str) -> tuple[Share, Share]:
    position = _fetch(stem, "positions")[PERSON]
    batch, n_batches = np.searchsorted(edges, position.to_numpy(), side="right") - 1, len(edges) - 1
    persons = _fetch(stem, "persons", [*rest, ROW]).drop(ROW).get_columns()
    rows = _fetch(stem, "derived" if derived else "rows", [PERSON, ITEM, CELL, *varying])
    person = rows[PERSON].to_numpy()
    rows = rows.with_columns(position.gather(person))
    return (
        _deal(pl.DataFrame([position, *persons]), batch, n_batches, storage.join(stem, "dealt-persons")),
        _deal(rows, batch[person], n_batches, storage.join(stem, "dealt-rows"), np.unique(batch).tolist()),
    )


def _write(
    scorer: LongScorer, person_columns: tuple[str, ...], varying: list[str], folder: str, batch: _Batch
) -> list[StoredPartition]:
    persons = _fetch(batch.roster, "roster").hstack(_gather(batch.persons).sort(PERSON))
    first = min(batch.ranges.values())[0]
    rows = _unpacked(_gather(batch.rows))
    ranges = [(start - first, stop - first) for start, stop in batch.ranges.values()]
    parts = scorer.partitions(persons, replace(rows, person=rows.person - first), varying, ranges)
    return [
        write_partition(part, folder, number, person_columns, varying)
        for number, part in zip(batch.ranges, parts, strict=True)
    ]


def _packed(rows: LongResponses) -> pl.DataFrame:
    return pl.DataFrame({PERSON: rows.person, ITEM: rows.item, CELL: rows.cells}).hstack(rows.frame.get_columns())


def _unpacked(frame: pl.DataFrame) -> LongResponses:
    return LongResponses(frame, *(frame[name].to_numpy() for name in (PERSON, ITEM, CELL)))


def _deal(frame: pl.DataFrame, hand: np.ndarray, n_hands: int, uri: str, always: Collection[int] = ()) -> Share:
    """One file of Parquet tables end to end, so that each hand is one read. Rows keep their order.

    always : hands that get a table even if it has no rows, as when their persons gave no response
    """
    hand, buffer, hands = hand.astype(np.min_scalar_type(n_hands)), io.BytesIO(), []
    ends = np.cumsum(np.bincount(hand, minlength=n_hands))
    for number, rows in enumerate(np.split(np.argsort(hand, kind="stable"), ends[:-1])):
        start = buffer.tell()
        if len(rows) or number in always:
            frame[rows].write_parquet(table := io.BytesIO(), compression="lz4", statistics=False)
            buffer.write(table.getbuffer())
        hands.append((uri, start, buffer.tell()))
    storage.write_bytes(uri, buffer.getbuffer())
    return hands


def _shares(dealt: Iterable[Share]) -> Iterator[Share]:
    for hands in zip(*dealt, strict=True):
        yield [(uri, start, stop) for uri, start, stop in hands if stop > start]


def _gather(share: Share) -> pl.DataFrame:
    frames = []
    for uri, start, stop in share:
        with storage.open_input(uri) as file:
            file.seek(start)
            frames.append(pl.read_parquet(file.read(stop - start)))
    return pl.concat(frames, rechunk=True)


def _save(frame: pl.DataFrame, stem: str, name: str) -> None:
    write_parquet(frame, storage.join(stem, name), compression="lz4", statistics=False)


def _fetch(stem: str, name: str, columns: list[str] | None = None) -> pl.DataFrame:
    return pl.read_parquet(storage.read_bytes(storage.join(stem, name)), columns=columns)
