"""The response files of one run, with their headers matched to the names that the user gave."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.columns import as_text
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import Problem, collecting, missing_column, raise_errors, refusal
from eirm_core.data.files.text import codes_in, respell
from eirm_core.data.readers import is_path, open_table
from eirm_core.data.readers.table import ROW, DeclaredMissing, Header, Slice, Table
from eirm_core.errors import listed

_ROWS_PER_FILE = 1 << 40


@dataclass(frozen=True)
class Sources:
    """Several files hold different persons, and their columns are matched by name.

    spellings : for each file, the columns that take another spelling
    """

    layout: Layout
    headers: tuple[Header, ...]
    spellings: tuple[dict[str, str], ...]

    @property
    def name(self) -> str:
        return listed([header.name for header in self.headers])

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for file in range(len(self.headers)) for name in self.columns_of(file)))

    def columns_of(self, file: int) -> list[str]:
        return [self.spellings[file].get(name, name) for name in self.headers[file].columns]

    def read(self, file: int, part: Slice, coded: Collection[str] = ()) -> pl.DataFrame:
        """`ROW` then tells the file as well as the row."""
        frame = part.read(
            {name for name in self.headers[file].columns if self.spellings[file].get(name, name) in coded}
        )
        frame = frame.rename(self.spellings[file]) if self.spellings[file] else frame
        return frame.with_columns(frame[ROW] + file * _ROWS_PER_FILE) if file else frame

    def declared(self, file: int) -> dict[str, DeclaredMissing]:
        return {self.spellings[file].get(name, name): codes for name, codes in self.headers[file].missing.items()}

    def declared_anywhere(self, column: str) -> DeclaredMissing | None:
        found = [own for file in range(len(self.headers)) if (own := self.declared(file).get(column))]
        return reduce(or_, found) if found else None

    def covariates(self, file: int, frame: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
        """Columns other than responses, tidied and without their missing codes; and how many each had."""
        frame, declared, counts = self.headers[file].tidied(frame), self.declared(file), {}
        for name, entries in self.layout.missing_values.items():
            stated = DeclaredMissing(frozenset(code or "" for entry in entries for code in codes_in(entry)))
            declared[name] = declared.get(name, stated) | stated
        blanked = []
        for name in (name for name in frame.columns if name in declared):
            if (mask := declared[name].mask(frame[name])).any():
                blanked.append(frame[name].set(mask, None))
                counts[name] = int(mask.sum())
        return frame.with_columns(blanked) if blanked else frame, counts

    def place(self, frame: pl.DataFrame, index: int) -> str:
        file, row = divmod(frame[ROW][int(index)], _ROWS_PER_FILE)
        person = as_text(frame[self.layout.id].slice(int(index), 1))[0]
        return f"{self.headers[file].name}, row {row}" + (f" (person {person.strip()!r})" if person else "")


def open_tables(data: Any, layout: Layout, name: str = "the data") -> list[Table]:
    tables: list[Table] = []
    problems: list[Problem] = []
    several = list(data) if isinstance(data, list | tuple) else [data]
    if not several:
        raise refusal("missing file", name, "No file is named.", "Name at least one.")
    for number, source in enumerate(several, 1):
        with collecting(problems):
            tables.append(open_table(source, [layout.id], layout, name if len(several) == 1 else f"frame {number}"))
    raise_errors(problems)
    return tables


def match_columns(tables: Sequence[Table], layout: Layout, wanted: Iterable[str], required: Sequence[str]) -> Sources:
    """`required` columns must be in every file."""
    names = dict.fromkeys([*required, *layout.required, *wanted, *layout.columns])
    spellings = []
    for table in tables:
        spellings.append(respell(table.header.columns, names))
        names |= dict.fromkeys(name for name in table.header.columns if name not in spellings[-1])
    sources = Sources(layout, tuple(table.header for table in tables), tuple(spellings))
    raise_errors(
        missing_column(name, header.name, header.columns)
        for file, header in enumerate(sources.headers)
        for name in required
        if name not in sources.columns_of(file)
    )
    return sources


def input_hash(data: Any, items: Any, layout: Layout) -> str | None:
    """Of every file that the dataset is made from; None if the responses are not in files."""
    responses = list(data) if isinstance(data, list | tuple) else [data]
    if not all(map(is_path, responses)):
        return None
    others: list[Any] = [items, *layout.background, layout.fields, layout.trailing and layout.trailing.order]
    return storage.content_hash([*responses, *(uri for uri in others if is_path(uri) and storage.is_file(uri))])
