"""SPSS, Stata and SAS files, with their labels, and with every kind of missing value kept apart."""

from collections.abc import Iterator
from itertools import count
from string import ascii_lowercase
from typing import Any

import polars as pl

from eirm_core.data import storage
from eirm_core.data.columns import as_text
from eirm_core.data.problems import refusal
from eirm_core.data.readers.parquet import FrameSlice, slice_rows
from eirm_core.data.readers.table import DeclaredMissing, Header, Slice, Table, numbered
from eirm_core.data.text import as_code

READERS = {".sav": "sav/zsav", ".zsav": "sav/zsav", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
LETTERED = DeclaredMissing(frozenset(f".{letter}" for letter in ascii_lowercase + "_"))


def open_statistical(uri: storage.Uri, suffix: str, encoding: str | None) -> Table:
    _, meta = _read(uri, suffix, encoding, metadataonly=True)
    numeric = {name for name, kind in meta.readstat_variable_types.items() if kind != "string"}
    missing = {name: _declared(ranges) for name, ranges in meta.missing_ranges.items()}
    if READERS[suffix] != "sav/zsav":
        missing = dict.fromkeys(numeric, LETTERED)
    header = Header(storage.display(uri), tuple(meta.column_names), missing=missing)

    def slices() -> Iterator[Slice]:
        step = slice_rows(len(header.columns))
        for start in count(0, step):
            values, _ = _read(uri, suffix, encoding, row_offset=start, row_limit=step)
            frame = pl.DataFrame([_column(name, values[name], name in numeric) for name in header.columns])
            yield FrameSlice(numbered(frame, start + 1))
            if frame.height < step or start + step == meta.number_rows:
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


def _column(name: str, values: Any, numeric: bool) -> pl.Series:
    """These packages keep codes as floats. Stata's and SAS's lettered missing values arrive as letters among them."""
    values = list(values)
    kinds = set(map(type, values))
    if numeric and str in kinds:
        numbers = pl.Series(name, [None if isinstance(value, str) else value for value in values], pl.Float64)
        letters = pl.Series([f".{value}" if isinstance(value, str) else None for value in values], dtype=pl.String)
        return as_text(numbers).fill_null(letters)
    column = pl.Series(name, values, strict=False)
    if column.dtype.is_float():
        column = column.fill_nan(None)
        whole = column.cast(pl.Int64, strict=False)
        return whole if whole.cast(pl.Float64).equals(column) else column
    return column
