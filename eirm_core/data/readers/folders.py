"""Fits, DIF scans and item banks are each saved as a folder of Parquet tables with a record in JSON.

The record is written last and holds the other files' digests, so a save that was cut short cannot pass for whole.
"""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import polars as pl

from eirm_core.data.files import storage
from eirm_core.errors import DataError


@dataclass(frozen=True)
class FolderFormat:
    """
    noun    : what such a folder holds, with its article
    record  : the name of the JSON file
    version : the format that is written; all earlier ones are read
    remedy  : for a damaged folder
    sealed  : the record has a digest of its own, so that no setting can be edited by hand
    """

    noun: str
    record: str
    version: int
    remedy: str = "Copy or save the whole folder again."
    sealed: bool = False

    def write(self, folder: storage.Uri, facts: Mapping[str, Any], files: Mapping[str, pl.DataFrame | bytes]) -> None:
        """files: by their paths within the folder."""
        digests = {}
        for name, content in files.items():
            content = content if isinstance(content, bytes) else _as_parquet(content)
            storage.write_bytes(storage.join(folder, name), content)
            digests[name] = _digest(content)
        record = {"format_version": self.version, "eirm_version": version("eirm"), **facts, "files": digests}
        if self.sealed:
            record["seal"] = _seal(record)
        text = json.dumps(record, indent=1, ensure_ascii=False)
        storage.write_bytes(storage.join(folder, self.record), text.encode())

    @contextmanager
    def opened(self, folder: storage.Uri) -> Iterator["SavedFolder"]:
        """A fact that the reader asks for and the record lacks is reported as damage."""
        record = self._read_record(folder)
        try:
            if self.sealed and record.pop("seal") != _seal(record):
                raise self.damaged(folder, f"{self.record} is not as it was written")
            yield SavedFolder(self, folder, record)
        except (KeyError, TypeError, AttributeError) as error:
            raise self.damaged(folder, f"{self.record} is incomplete ({error})") from None

    def damaged(self, folder: storage.Uri, fault: str) -> DataError:
        return DataError(f"{storage.display(folder)} holds {self.noun} that is damaged: {fault}. {self.remedy}")

    def _read_record(self, folder: storage.Uri) -> dict[str, Any]:
        name, uri = storage.display(folder), storage.join(folder, self.record)
        advice = "Name the folder that it was saved in."
        if not storage.is_file(uri):
            raise DataError(f"{name} is not {self.noun}, since it is not a folder with a {self.record}. {advice}")
        try:
            record = json.loads(storage.read_bytes(uri))
        except ValueError:
            raise self.damaged(folder, f"{self.record} is not JSON") from None
        if not isinstance(record, dict) or "format_version" not in record:
            raise DataError(f"The {self.record} in {name} was not written by eirm. {advice}")
        if record["format_version"] not in range(1, self.version + 1):
            raise DataError(
                f"{name} was saved by eirm {record.get('eirm_version')} in format {record['format_version']}, and this "
                f"version reads formats up to {self.version}. Upgrade eirm."
            )
        return record


@dataclass(frozen=True)
class SavedFolder:
    format: FolderFormat
    folder: storage.Uri
    record: dict[str, Any]

    @property
    def version(self) -> int:
        return self.record["format_version"]

    @property
    def digests(self) -> dict[str, str]:
        """In format 1, a bank listed them by table and a DIF scan had none."""
        if "files" in self.record or self.version > 1:
            return self.record["files"]
        return {f"{table}.parquet": digest for table, digest in self.record.get("checksums", {}).items()}

    def holds(self, name: str) -> bool:
        return storage.is_file(storage.join(self.folder, name))

    def content(self, name: str) -> bytes:
        if not self.holds(name):
            raise self.format.damaged(self.folder, f"{name} is missing")
        content = storage.read_bytes(storage.join(self.folder, name))
        if self.digests and self.digests[name] != _digest(content):
            raise self.format.damaged(self.folder, f"{name} is not as it was written")
        return content

    def table(self, name: str) -> pl.DataFrame:
        try:
            return pl.read_parquet(self.content(name))
        except pl.exceptions.PolarsError:
            raise self.format.damaged(self.folder, f"{name} is not as it was written") from None


def _as_parquet(table: pl.DataFrame) -> bytes:
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _seal(record: Mapping[str, Any]) -> str:
    return _digest(json.dumps(record).encode())


def with_tuples(record: dict[str, Any]) -> dict[str, Any]:
    """JSON gives lists where the settings had tuples."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}
