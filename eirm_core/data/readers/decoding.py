"""Text files, gzipped or not, as blocks of whole lines in UTF-8."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, AnyStr, NamedTuple

from eirm_core.data.files import storage
from eirm_core.data.files.limits import MAX_LINE_BYTES
from eirm_core.data.files.problems import refusal

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
RESAVE = "Save it as CSV in UTF-8, or name its encoding with the setting `encoding`."


class Span(NamedTuple):
    """Whole lines of a file in UTF-8."""

    uri: str
    start: int
    size: int

    def read(self) -> bytes:
        with storage.open_input(self.uri) as file:
            file.seek(self.start)
            return file.read(self.size)


def encoding_of(uri: storage.Uri) -> str:
    import chardet

    # Only bytes beyond ASCII tell encodings apart, and the first of them may come late in a large file.
    with _opened(uri) as file:
        blocks = iter(lambda: file.read(1 << 20) + file.readline(MAX_LINE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    found = chardet.detect(sample, include_encodings=ENCODINGS, max_bytes=len(sample) + 1)["encoding"]
    return found or "utf-8"


def text_blocks(uri: storage.Uri, encoding: str, size: int) -> Iterator[bytes]:
    """Decoded, with a line feed for each kind of line end."""
    with _opened(uri) as file, io.TextIOWrapper(file, encoding) as text:
        for number, block in enumerate(_whole_lines(text, size, uri)):
            yield (block if number else block.removeprefix("\ufeff")).encode()


def raw_blocks(uri: storage.Uri, size: int) -> Iterator[bytes]:
    with storage.open_input(uri) as file:
        yield from _whole_lines(file, size, uri)


def is_splittable(uri: storage.Uri, encoding: str) -> bool:
    """Whether workers can read their lines straight from the file."""
    if _is_gzipped(uri) or encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
        return False
    with storage.open_input(uri) as file:
        return b"\r" not in file.readline(MAX_LINE_BYTES).removesuffix(b"\r\n")


def _whole_lines(file: IO[AnyStr], size: int, uri: storage.Uri) -> Iterator[AnyStr]:
    while block := file.read(size):
        if len(rest := file.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
            message = f"A line is longer than the limit of {MAX_LINE_BYTES:,} characters."
            raise refusal("limit", storage.display(uri), message, "Check that this is the right file.")
        yield block + rest


def _is_gzipped(uri: storage.Uri) -> bool:
    return storage.display(uri).lower().endswith(".gz")


@contextmanager
def _opened(uri: storage.Uri) -> Iterator[IO[bytes]]:
    name = storage.display(uri)
    with storage.open_input(uri) as file:
        try:
            stream: Any = gzip.GzipFile(fileobj=file) if _is_gzipped(uri) else file
            yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise refusal("unreadable file", name, f"It cannot be unzipped ({error}).", "Copy it again.") from None
        except (UnicodeError, LookupError) as error:
            raise refusal("unreadable file", name, f"It cannot be decoded ({error}).", RESAVE) from None
