"""Files by path or URI. Object stores go through pyarrow's file systems, which local paths never import."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from eirm_core.data.files.problems import refusal

Uri = str | os.PathLike[str]


def local_path(uri: Uri) -> Path | None:
    text = os.fspath(uri)
    if text.startswith("file://"):
        return Path(unquote(urlsplit(text).path))
    return None if "://" in text else Path(text).expanduser()


def absolute(uri: Uri) -> str:
    """The same place, as seen from any working directory."""
    path = local_path(uri)
    return str(path.absolute()) if path else os.fspath(uri)


def join(uri: Uri, *names: str) -> str:
    if path := local_path(uri):
        return str(path.joinpath(*names))
    parts = urlsplit(os.fspath(uri))
    return parts._replace(path="/".join([parts.path.rstrip("/"), *names])).geturl()


def display(uri: Uri) -> str:
    """For messages and records: without the credentials and options that a URI may carry."""
    if local_path(uri):
        return os.fspath(uri)
    parts = urlsplit(os.fspath(uri))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def filesystem(uri: Uri) -> tuple[Any, str]:
    """pyarrow's file system for a URI that is not local, and the path within it."""
    parts = urlsplit(os.fspath(uri))
    try:
        system, root = _store(parts._replace(path="").geturl())
    except ValueError:
        remedy = "Give a local path, or an s3://, gs:// or abfs:// URI."
        raise refusal("missing file", display(uri), "This is not a location that can be opened.", remedy) from None
    return system, (root + unquote(parts.path)).strip("/")


@cache
def _store(root: str) -> tuple[Any, str]:
    """Connecting is slow, and may look up the bucket's region."""
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(root)


def is_file(uri: Uri) -> bool:
    if path := local_path(uri):
        return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
    system, name = filesystem(uri)
    return bool(system.get_file_info(name).is_file)


def list_folder(uri: Uri) -> list[str]:
    """The names in a folder; none if there is no such folder."""
    if path := local_path(uri):
        return sorted(entry.name for entry in path.iterdir()) if path.is_dir() else []
    from pyarrow.fs import FileSelector

    system, name = filesystem(uri)
    return sorted(entry.base_name for entry in system.get_file_info(FileSelector(name, allow_not_found=True)))


def open_input(uri: Uri) -> IO[bytes]:
    """A seekable binary file."""
    try:
        if path := local_path(uri):
            return path.open("rb")
        from io import BufferedReader

        system, name = filesystem(uri)
        return BufferedReader(system.open_input_file(name), buffer_size=1 << 20)
    except FileNotFoundError:
        raise refusal("missing file", display(uri), "There is no such file.", "Check the path.") from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        message = f"The file cannot be opened ({error.strerror})."
        raise refusal("missing file", display(uri), message, "Check the path and its permissions.") from None


def read_bytes(uri: Uri) -> bytes:
    with open_input(uri) as file:
        return file.read()


def write_bytes(uri: Uri, content: bytes | memoryview) -> None:
    write_pieces(uri, [content])


def write_pieces(uri: Uri, pieces: Iterable[bytes | memoryview]) -> None:
    """The file appears whole or not at all."""
    if path := local_path(uri):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            with partial.open("wb") as file:
                file.writelines(pieces)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return
    system, name = filesystem(uri)
    with system.open_output_stream(name, compression=None) as file:
        file.writelines(pieces)


def remove_folder(uri: Uri) -> None:
    if path := local_path(uri):
        shutil.rmtree(path, ignore_errors=True)
    elif list_folder(uri):
        system, name = filesystem(uri)
        system.delete_dir(name)


def content_hash(uris: Iterable[Uri]) -> str:
    """SHA-256 over the files' own digests, in order. Names and dates play no part."""
    total = hashlib.sha256()
    for uri in uris:
        with open_input(uri) as file:
            total.update(hashlib.file_digest(file, "sha256").digest())  # type: ignore[call-overload]
    return total.hexdigest()
