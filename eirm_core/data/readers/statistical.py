"""SPSS, Stata and SAS files, with their labels, and with every kind of missing value kept apart."""

from collections.abc import Iterator
from string import ascii_lowercase
from typing import Any

import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.columns import as_text, without_nan
from eirm_core.data.files.problems import refusal
from eirm_core.data.files.text import as_code
from eirm_core.data.readers.parquet import FrameSlice, slice_rows
from eirm_core.data.readers.table import DeclaredMissing, Header, Slice, Table, numbered

READERS = {".sav": "sav/zsav", ".zsav": "sav/zsav", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
MOST_SLICES_PER_READ = 4
LETTERED = DeclaredMissing(frozenset(f".{letter}" for letter in ascii_lowercase + "_"))


def open_statistical(uri: storage.Uri, suffix: str, encoding: str | None) -> Table:
    _, meta = _read(uri, suffix, encoding, metadataonly=True)
    numeric = {name for name, kind in meta.readstat_variable_types.items() if kind != "string"}
    missing = {name: _declared(ranges) for name, ranges in meta.missing_ranges.items()}
    if READERS[suffix] != "sav/zsav":
        missing = dict.fromkeys(numeric, LETTERED)
    header = Header(storage.display(uri), tuple(meta.column_names), missing=missing)

    def slices() -> Iterator[Slice]:
        start, size = 0, slice_rows(len(header.columns))
        while True:
            # A compressed file is unpacked from its start for each read, so later reads take more at a time.
            step = size * min(1 + start // (4 * size), MOST_SLICES_PER_READ)
            values, _ = _read(uri, suffix, encoding, row_offset=start, row_limit=step)
            frame = pl.DataFrame([_column(name, values.pop(name), name in numeric) for name in header.columns])
            yield from map(FrameSlice, numbered(frame, start + 1).iter_slices(size))
            start += step
            if frame.height < step or start == meta.number_rows:
                return

    value_labels = {
        name: {f".{code}" if name in numeric and isinstance(code, str) else code: text for code, text in labels.items()}
        for name, labels in meta.variable_value_labels.items()
    }
    return Table(
        header, slices, {name: text for name, text in meta.column_names_to_labels.items() if text}, value_labels
    )


def _read(uri: storage.Uri, suffix: str, encoding: str | None, **options: Any) -> tuple[dict[str, Any], Any]:
    import pyreadstat

    # The entry point behind all of pyreadstat's readers; `read_xport` has no way to keep lettered missing values.
    from pyreadstat.pyreadstat import parser_entry_point

    with storage.open_input(uri) as file:
        try:
            return parser_entry_point(
                file, READERS[suffix], user_missing=True, output_format="dict", encoding=encoding, **options
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            message = f"It cannot be read as a {suffix} file ({error})."
            remedy = "Export it again, or name the encoding of its text with the setting `encoding`."
            raise refusal("unreadable file", storage.display(uri), message, remedy) from None


def _declared(ranges: list[dict[str, Any]]) -> DeclaredMissing:
    codes = frozenset(code for span in ranges if span["lo"] == span["hi"] and (code := as_code(span["lo"])))
    return DeclaredMissing(codes, tuple((span["lo"], span["hi"]) for span in ranges if span["lo"] != span["hi"]))


def _column(name: str, values: list[Any], numeric: bool) -> pl.Series:
    """These packages keep codes as floats. Stata's and SAS's lettered missing values arrive as letters among them."""
    if not numeric:
        return pl.Series(name, values, pl.String)
    try:
        column = without_nan(pl.Series(name, values, pl.Float64))
    except TypeError:
        rest = pl.Series(name, [None if isinstance(value, str) else value for value in values], strict=False)
        if rest.dtype.is_temporal():
            return rest
        letters = pl.Series([f".{value}" if isinstance(value, str) else None for value in values], dtype=pl.String)
        return as_text(rest).fill_null(letters)
    whole = column.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.Float64).equals(column) else column
