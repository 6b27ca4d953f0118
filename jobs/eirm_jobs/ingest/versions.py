"""A dataset is written beside the one that it replaces, and takes its place only when it is whole."""

import os
from dataclasses import replace
from typing import Any

from eirm_core.data.datasets.sources import input_hash
from eirm_core.data.datasets.stored import is_dataset, read_manifest, write_manifest
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import refusal
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.long_rows import open_long
from eirm_core.engine import Engine
from eirm_jobs.ingest.long import ingest_long
from eirm_jobs.ingest.scratch import park
from eirm_jobs.ingest.wide import ingest_wide

VERSION_PREFIX = "data-"


def ingest(responses: Any, items: Any, layout: Layout, destination: storage.Uri, engine: Engine) -> Dataset:
    """Takes what `load` takes. A dataset that is already at the destination stays until the new one is whole."""
    destination, version = storage.absolute(destination), VERSION_PREFIX + os.urandom(6).hex()
    existed, earlier = bool(storage.list_folder(destination)), _earlier_version(destination)
    folder = storage.join(destination, version)
    try:
        write = _ingest_long if layout.response else ingest_wide
        dataset = write(responses, items, layout, folder, engine)
        storage.remove_folder(storage.join(folder, "scratch"))
        write_manifest(dataset, destination, version)
    except BaseException:
        storage.remove_folder(folder)
        if not existed and not storage.list_folder(destination):
            storage.remove_folder(destination)
        raise
    if earlier:
        storage.remove_folder(storage.join(destination, earlier))
    return dataset


def _earlier_version(destination: str) -> str | None:
    if storage.is_file(destination):
        raise refusal(
            "bad destination", storage.display(destination), "This is a file.", "Name a folder for the dataset."
        )
    version = read_manifest(destination).get("version") if is_dataset(destination) else None
    return version if version in storage.list_folder(destination) and version.startswith(VERSION_PREFIX) else None


def _ingest_long(responses: Any, items: Any, layout: Layout, folder: str, engine: Engine) -> Dataset:
    sources, tables = open_long(responses, layout)
    scratch = storage.join(folder, "scratch")
    dataset = ingest_long(sources, list(park(tables, scratch)), items, folder, scratch, engine)
    return replace(dataset, input_hash=input_hash(responses, items, layout))
