"""Text files, gzipped or not, as blocks of whole lines in UTF-8."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from eirm_core.data import storage
from eirm_core.data.limits import MAX_LINE_BYTES
from eirm_core.data.problems import refusal

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
RESAVE = "Save it as CSV in UTF-8, or name its encoding with the setting `encoding`."


def encoding_of(uri: storage.Uri) -> str:
    from charset_normalizer import from_bytes

    # Only bytes beyond ASCII tell encodings apart, and the first of them may come late in a large file.
    with _opened(uri) as file:
        blocks = iter(lambda: file.read(1 << 20) + file.readline(MAX_LINE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    match = from_bytes(sample + b"\n" * (len(sample) % 2), cp_isolation=ENCODINGS, threshold=1).best()
    if match is None:
        raise refusal("unreadable file", storage.display(uri), "It is not text in a known encoding.", RESAVE)
    return match.encoding


def text_blocks(uri: storage.Uri, encoding: str, size: int) -> Iterator[bytes]:
    """Every line ends in a line feed."""
    with _opened(uri) as file, io.TextIOWrapper(file, encoding) as text:
        mark = "\ufeff"
        while block := text.read(size):
            rest = text.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                message = f"A line is longer than the limit of {MAX_LINE_BYTES:,} characters."
                raise refusal("limit", storage.display(uri), message, "Check that this is the right file.")
            block, mark = (block + rest).removeprefix(mark), ""
            yield (block if block.endswith("\n") else block + "\n").encode()


@contextmanager
def _opened(uri: storage.Uri) -> Iterator[IO[bytes]]:
    name = storage.display(uri)
    with storage.open_input(uri) as file:
        try:
            stream: Any = gzip.GzipFile(fileobj=file) if name.lower().endswith(".gz") else file
            yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise refusal("unreadable file", name, f"It cannot be unzipped ({error}).", "Copy it again.") from None
        except (UnicodeError, LookupError) as error:
            raise refusal("unreadable file", name, f"It cannot be decoded ({error}).", RESAVE) from None
