"""A dataset in Parquet files.

manifest.json          written last, so a dataset exists only when it is whole
<version>/items.parquet, unscaled.parquet
<version>/persons/00000.parquet ...      a row for each person of a partition
<version>/responses/00000.parquet ...    a row for each item put to them
"""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.datasets.partitions import pick
from eirm_core.data.datasets.persons import check_weight
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.limits import MAX_SCORE
from eirm_core.data.files.problems import Problem, listing, missing_column, raise_errors, refusal
from eirm_core.data.files.text import fold
from eirm_core.data.items.dataset import Dataset, Given, MissingRules, Partition, Responses
from eirm_core.data.items.rules import FIRST_CELL
from eirm_core.data.readers.parquet import write_parquet

FORMAT = 1
MANIFEST = "manifest.json"
OUTCOME = pl.Enum(["not_reached", "invalid", "omitted", "not_given", *map(str, range(MAX_SCORE + 1))])
_OWN = "response."  # keeps the user's columns apart from ours in the long table


@dataclass(frozen=True)
class StoredPartition:
    """`digests` are the SHA-256 of its persons file and its responses file."""

    folder: str
    number: int
    n_persons: int
    digests: tuple[str, str]

    @property
    def key(self) -> str:
        return hashlib.sha256("".join(self.digests).encode()).hexdigest()

    def persons(self, columns: Sequence[str]) -> pl.DataFrame:
        return pick(self._read("persons", 0, columns), columns) if columns else pl.DataFrame(height=self.n_persons)

    def responses(self, rules: MissingRules, columns: Sequence[str] = ()) -> Responses:
        return self.given(columns).under(rules)

    def given(self, columns: Sequence[str] = ()) -> Given:
        own = {_OWN + name: name for name in columns}
        table = self._read("responses", 1, ["person", "item", "outcome", "answer", *own])
        offsets = np.searchsorted(table["person"].to_numpy(), np.arange(self.n_persons + 1, dtype=np.int32))
        outcome = table["outcome"].to_physical().to_numpy().astype(np.int8) + FIRST_CELL
        answer = table["answer"].to_numpy() if "answer" in table.columns else np.full(len(outcome), -1, np.int8)
        return Given(
            offsets, table["item"].to_numpy(writable=True), outcome, answer, pick(table, list(own)).rename(own)
        )

    def _read(self, table: str, which: int, columns: Sequence[str]) -> pl.DataFrame:
        uri = _file(self.folder, table, self.number)
        content = storage.read_bytes(uri)
        if hashlib.sha256(content).hexdigest() != self.digests[which]:
            message = "The file is not as it was written: it is cut short or changed."
            remedy = "Delete the dataset's folder, two above this file's. Ingest the data again."
            raise refusal("damaged dataset", storage.display(uri), message, remedy)
        stored = pl.read_parquet_schema(io.BytesIO(content))
        return pl.read_parquet(io.BytesIO(content), columns=[name for name in stored if name in columns])


def write_partition(
    part: Partition, folder: str, number: int, person_columns: Sequence[str], response_columns: Sequence[str] = ()
) -> StoredPartition:
    persons, given = part.persons(person_columns), part.given(response_columns)
    table = {
        "person": np.repeat(np.arange(persons.height, dtype=np.int32), np.diff(given.offsets)),
        "item": given.item,
        "outcome": pl.Series((given.outcome - FIRST_CELL).view(np.uint8)).cat.to(OUTCOME),
        **({"answer": np.maximum(given.answer, -1)} if given.answer.max(initial=-1) >= 0 else {}),
        **{_OWN + column.name: column for column in given.columns},
    }
    first = _write(persons, _file(folder, "persons", number))
    second = _write(pl.DataFrame(table), _file(folder, "responses", number))
    return StoredPartition(folder, number, persons.height, (first, second))


def write_manifest(dataset: Dataset, uri: storage.Uri, version: str) -> None:
    """Makes the partitions that were written under `version` the dataset at `uri`."""
    write_parquet(dataset.items, storage.join(uri, version, "items.parquet"))
    write_parquet(dataset.unscaled, storage.join(uri, version, "unscaled.parquet"))
    stored = [part for part in dataset.partitions if isinstance(part, StoredPartition)]
    manifest = {
        "format": FORMAT,
        "version": version,
        "input_hash": dataset.input_hash,
        "id": dataset.id,
        "cluster": dataset.cluster,
        "person_columns": dataset.person_columns,
        "response_columns": dataset.response_columns,
        "answers": dataset.answers,
        "problems": [asdict(problem) for problem in dataset.problems],
        "partitions": [{"n_persons": part.n_persons, "digests": part.digests} for part in stored],
    }
    storage.write_bytes(storage.join(uri, MANIFEST), json.dumps(manifest).encode())


def is_dataset(uri: storage.Uri) -> bool:
    return storage.is_file(storage.join(uri, MANIFEST))


def open_dataset(uri: storage.Uri) -> Dataset:
    manifest = read_manifest(uri)
    folder = storage.join(storage.absolute(uri), manifest["version"])
    items, unscaled = (
        pl.read_parquet(storage.read_bytes(storage.join(folder, name)))
        for name in ("items.parquet", "unscaled.parquet")
    )
    partitions = tuple(
        StoredPartition(folder, number, part["n_persons"], tuple(part["digests"]))
        for number, part in enumerate(manifest["partitions"])
    )
    return Dataset(
        id=manifest["id"],
        items=items,
        unscaled=unscaled,
        person_columns=tuple(manifest["person_columns"]),
        response_columns=tuple(manifest["response_columns"]),
        cluster=tuple(manifest["cluster"]),
        n_persons=sum(part.n_persons for part in partitions),
        partitions=partitions,
        input_hash=manifest["input_hash"],
        answers={item: tuple(answers) for item, answers in manifest["answers"].items()},
        problems=tuple(Problem(**problem) for problem in manifest["problems"]),
    )


def read_manifest(uri: storage.Uri) -> dict[str, Any]:
    name = storage.display(uri)
    if not is_dataset(uri):
        raise refusal(
            "missing file", name, f"There is no dataset here: it has no {MANIFEST}.", "Ingest the data first."
        )
    try:
        manifest = json.loads(storage.read_bytes(storage.join(uri, MANIFEST)))
        newer = manifest["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise refusal(
            "damaged dataset", name, f"Its {MANIFEST} is not a dataset's.", "Ingest the data into another folder."
        ) from None
    if newer:
        message = f"The dataset has format {manifest['format']}, and this version of eirm reads format {FORMAT}."
        raise refusal("newer format", name, message, "Upgrade eirm, or ingest the data again into another folder.")
    return manifest


def reopen(uri: storage.Uri, layout: Layout) -> Dataset:
    """A stored dataset, if it suits the layout. It is already scored, so the layout cannot change its responses."""
    dataset, name = open_dataset(uri), storage.display(uri)
    raise_errors(
        missing_column(column, name, dataset.person_columns)
        for column in layout.required[1:]
        if column not in dataset.person_columns
    )
    together = dataset.cluster and set(dataset.cluster) <= set(layout.cluster)
    if layout.cluster and len(dataset.partitions) > 1 and not together:
        message = f"It was not partitioned by {listing(layout.cluster)}."
        raise refusal("other cluster", name, message, "Ingest the data again with this cluster.")
    recorded = {fold(problem.item or "") for problem in dataset.problems if problem.kind == "decision"}
    if late := [decision.item for decision in layout.decisions if fold(str(decision.item)) not in recorded]:
        message = f"It was scored without the decisions on {listing(late)}."
        raise refusal("bad decision", name, message, "Ingest the data again with these decisions.")
    if not layout.weights:
        return dataset
    persons = dataset.persons([dataset.id, *layout.weights])

    def place(row: int) -> str:
        return f"{name} (person {persons[dataset.id][row]!r})"

    problems = [problem for column in layout.weights for problem in check_weight(persons[column], place)]
    return replace(dataset, problems=(*dataset.problems, *problems))


def _write(frame: pl.DataFrame, uri: str) -> str:
    return hashlib.sha256(write_parquet(frame.rechunk(), uri, compression_level=1, statistics=False)).hexdigest()


def _file(folder: str, table: str, number: int) -> str:
    return storage.join(folder, table, f"{number:05}.parquet")
