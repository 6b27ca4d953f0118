"""Excel and OpenDocument workbooks. Cells are read as text, since one column may mix numbers and letters."""

from collections.abc import Sequence

import polars as pl

from eirm_core.data.files import storage
from eirm_core.data.files.problems import listing, refusal
from eirm_core.data.files.text import fold
from eirm_core.data.readers.parquet import FrameSlice
from eirm_core.data.readers.table import (
    HEADER_SEARCH_ROWS,
    Header,
    Table,
    find_header,
    named_columns,
    numbered,
    without_empty_rows,
)


def open_workbook(uri: storage.Uri, expected: Sequence[str], sheet: str | None) -> Table:
    name = storage.display(uri)
    cells = _choose(_sheets(uri, sheet), expected, name)
    above = find_header(cells.head(HEADER_SEARCH_ROWS).rows(), expected)
    columns = named_columns(cells.row(above), expected)
    header = Header(name, tuple(columns.values()), typed=False)
    body = pl.DataFrame([cells.to_series(index).alias(column) for index, column in columns.items()]).slice(above + 1)
    return Table(header, lambda: iter([FrameSlice(without_empty_rows(numbered(body, above + 2)))]))


def _sheets(uri: storage.Uri, sheet: str | None) -> dict[str, pl.DataFrame]:
    import fastexcel

    name = storage.display(uri)
    try:
        book = fastexcel.read_excel(storage.read_bytes(uri))
        titles = [title for title in book.sheet_names if sheet is None or fold(title) == fold(sheet)]
        if not titles:
            raise refusal(
                "missing sheet", name, f"There is no sheet {sheet!r}.", f"Name one of {listing(book.sheet_names)}."
            )
        return {
            title: book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string").to_polars() for title in titles
        }
    except fastexcel.FastExcelError as error:
        message = f"It cannot be read as a workbook ({str(error).splitlines()[0]})."
        raise refusal("unreadable file", name, message, "Save it again, without a password.") from None


def _choose(sheets: dict[str, pl.DataFrame], expected: Sequence[str], name: str) -> pl.DataFrame:
    """The one sheet with an expected column. Taking the first of several could leave persons out unnoticed."""
    wanted = {fold(column) for column in expected}
    tops = {
        title: {fold(cell) for row in cells.head(HEADER_SEARCH_ROWS).rows() for cell in row if cell} - {""}
        for title, cells in sheets.items()
    }
    titles = [title for title, top in tops.items() if wanted & top] or [title for title, top in tops.items() if top]
    if not titles:
        raise refusal("empty file", name, "The workbook is empty.", "Export it again.")
    if len(titles) > 1:
        remedy = "Name one with the setting `sheet`, or save it as a file of its own."
        raise refusal("several sheets", name, f"The table could be on any of the sheets {listing(titles)}.", remedy)
    return sheets[titles[0]]
