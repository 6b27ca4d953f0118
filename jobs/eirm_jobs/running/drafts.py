"""Results are written to a draft folder, and appear in their place only when they are complete."""

import errno
import filecmp
import json
import re
import secrets
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from eirm_core.data.files import storage
from eirm_core.errors import InputError

MANIFEST = ".eirm-files"
SUCCESS = "_SUCCESS"


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name)[:60].strip(".-") or "unnamed"


@contextmanager
def draft_for(destination: Path) -> Iterator[Path]:
    """An empty folder on the same disk. It and its private parent, which serves as scratch, are removed afterwards."""
    destination = destination.absolute()
    nearest = next(folder for folder in (destination, *destination.parents) if folder.exists())
    try:
        scratch = tempfile.TemporaryDirectory(dir=nearest, prefix=".eirm-draft-")
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        raise InputError(f"Results cannot be written in {nearest}: {error.strerror}. Choose another folder.") from None
    with scratch:
        draft = Path(scratch.name, "results")
        draft.mkdir()
        yield draft


def deliver_run(draft: Path, runs: Path) -> Path:
    """Renames the draft to the next of run-1, run-2 and so on. No earlier run changes."""
    runs.mkdir(parents=True, exist_ok=True)
    numbers = (folder.name.removeprefix("run-") for folder in runs.glob("run-*"))
    number = max((int(number) for number in numbers if number.isdecimal()), default=0)
    while True:
        number += 1
        folder = runs / f"run-{number}"
        try:
            return draft.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise a simultaneous run took this number.
                raise


def upload_run(results: Path, runs: str) -> str:
    """Copies a run to a folder that no other machine can choose. Object stores cannot rename, so `SUCCESS` is last."""
    folder = storage.join(runs, f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}")
    names = _files(results)
    for name in names:
        with (results / name).open("rb") as file:
            storage.write_pieces(storage.join(folder, name), iter(partial(file.read, 2**23), b""))
    storage.write_bytes(storage.join(folder, SUCCESS), json.dumps(names).encode())
    return folder


def deliver_files(draft: Path, folder: Path, inputs: Collection[str] = ()) -> None:
    """Replaces what an earlier command published in the folder, and leaves all else there alone."""
    names = _files(draft)
    require_replaceable(names, folder, inputs)
    outdated = _published(folder) - set(names) - _within(folder, inputs)
    (draft / MANIFEST).write_text(json.dumps(names))
    _move([MANIFEST, *names], draft, folder)
    for name in outdated:
        (folder / name).unlink(missing_ok=True)


def publish_new(draft: Path, folder: Path) -> None:
    """For files that users go on to edit: only an identical one is replaced."""
    names = _files(draft)
    _, different, _ = filecmp.cmpfiles(draft, folder, names, shallow=False)
    if different:
        raise _overwriting(folder / different[0])
    _move(names, draft, folder)


def require_replaceable(names: Iterable[str], folder: Path, inputs: Collection[str] = ()) -> None:
    replaceable = _published(folder) - _within(folder, inputs)
    for name in names:
        if (folder / name).exists() and name not in replaceable:
            raise _overwriting(folder / name)


def require_absent(file: Path) -> None:
    if file.exists():
        raise InputError(f"This would overwrite {file}. Choose another name, or move that file away.")


def _overwriting(file: Path) -> InputError:
    return InputError(f"This would overwrite {file}. Choose another folder, or move that file away.")


def _move(names: Iterable[str], draft: Path, folder: Path) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(folder / name)


def _files(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def _published(folder: Path) -> set[str]:
    manifest = folder / MANIFEST
    return _within(folder, [folder / name for name in json.loads(manifest.read_text())]) if manifest.exists() else set()


def _within(folder: Path, paths: Iterable[str | Path]) -> set[str]:
    """Those of the paths that lie in the folder, relative to it."""
    folder, files = folder.resolve(), (Path(place).expanduser().resolve() for place in paths)
    return {file.relative_to(folder).as_posix() for file in files if file.is_relative_to(folder)}
