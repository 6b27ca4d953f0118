"""Parquet files and frames: the sources that can be split as they are."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.columns import as_text
from eirm_core.data.files.problems import refusal
from eirm_core.data.readers.table import SLICE_CELLS, Header, Slice, Table, numbered


@dataclass(frozen=True)
class FrameSlice:
    frame: pl.DataFrame

    def read(self, coded: Collection[str] = ()) -> pl.DataFrame:
        return self.frame

    def parked(self, uri: str) -> Slice:
        write_parquet(self.frame, uri)
        return ParkedSlice(uri)


@dataclass(frozen=True)
class ParkedSlice:
    """Read by Polars alone, since the name `ROW` does not survive the way through pyarrow."""

    uri: str

    def read(self, coded: Collection[str] = ()) -> pl.DataFrame:
        return pl.read_parquet(storage.read_bytes(self.uri))

    def parked(self, uri: str) -> Slice:
        return self


@dataclass(frozen=True)
class ParquetSlice:
    uri: str
    start: int
    stop: int

    def read(self, coded: Collection[str] = ()) -> pl.DataFrame:
        return numbered(read_rows(self.uri, self.start, self.stop), self.start + 1)

    def parked(self, uri: str) -> Slice:
        return self


def open_parquet(uri: storage.Uri) -> Table:
    with _parquet_file(uri) as file:
        columns, n_rows = tuple(file.schema_arrow.names), file.metadata.num_rows
    step = slice_rows(len(columns)) * 2
    slices = [ParquetSlice(storage.absolute(uri), start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
    return Table(Header(storage.display(uri), columns), lambda: iter(slices))


def open_frame(source: Any, name: str) -> Table:
    unordered: frozenset[str] = frozenset()
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        frame = source.collect() if isinstance(source, pl.LazyFrame) else source
    elif type(source).__module__.startswith("pandas") and hasattr(source, "columns"):
        Header(name, tuple(map(str, source.columns)))
        source = source.reset_index([level for level in source.index.names if level and level not in source.columns])
        frame = pl.DataFrame([_from_pandas(column).alias(str(label)) for label, column in source.items()])
        unordered = frozenset(str(label) for label, dtype in source.dtypes.items() if not getattr(dtype, "ordered", 1))
    else:
        message = f"A value of type {type(source).__name__} is not a table."
        raise refusal("unreadable file", name, message, "Give a Polars or pandas frame, or the path of a file.")
    header = Header(name, tuple(frame.columns), unordered=unordered)
    return Table(header, lambda: iter([FrameSlice(numbered(frame, 1))]))


def slice_rows(n_columns: int) -> int:
    return max(SLICE_CELLS // max(n_columns, 16), 1)


def read_rows(uri: storage.Uri, start: int, stop: int) -> pl.DataFrame:
    """Holds little more than the rows asked for, however large the file's row groups are."""
    with _parquet_file(uri) as file:
        parts, row = [pl.DataFrame(file.schema_arrow.empty_table())], 0
        for group in range(file.num_row_groups):
            end = row + file.metadata.row_group(group).num_rows
            batches = file.iter_batches(row_groups=[group], use_threads=False) if row < stop and end > start else ()
            for batch in batches:
                if row + len(batch) > start:
                    skip = max(start - row, 0)
                    parts.append(pl.DataFrame(batch.slice(skip, stop - row - skip)))
                row += len(batch)
                if row >= stop:
                    break
            row = end
    return pl.concat(parts[1:] or parts, how="vertical_relaxed", rechunk=True)


def write_parquet(frame: pl.DataFrame, uri: storage.Uri, **options: Any) -> memoryview:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, **options)
    storage.write_bytes(uri, buffer.getbuffer())
    return buffer.getbuffer()


@contextmanager
def _parquet_file(uri: storage.Uri) -> Iterator[Any]:
    from pyarrow import ArrowInvalid
    from pyarrow.parquet import ParquetFile

    with storage.open_input(uri) as stream:
        try:
            yield ParquetFile(stream)
        except ArrowInvalid as error:
            message = f"It cannot be read as Parquet ({error})."
            raise refusal("unreadable file", storage.display(uri), message, "Export or copy it again.") from None


def _from_pandas(column: Any) -> pl.Series:
    if column.dtype == "category":
        levels = as_text(_from_pandas(column.cat.categories.to_series()))
        codes = pl.Series(column.cat.codes.to_numpy())
        return levels.cast(pl.Enum(levels)).gather(codes.set(codes < 0, None))
    if column.dtype.kind in "iuf" and isinstance(column.dtype, np.dtype):
        return pl.Series(column.to_numpy(), nan_to_null=True)
    if column.dtype == object:
        column = column.convert_dtypes()
    return pl.Series(pl.from_pandas(column.astype("string") if column.dtype == object else column))
