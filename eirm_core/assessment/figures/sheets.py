"""The tables as they are handed out: as Parquet and CSV files, and as sheets of one Excel workbook."""

from pathlib import Path

import polars as pl

from eirm_core.data.readers.tables import write_csv

WORKBOOK = "tables.xlsx"
MOST_SHEET_ROWS = 1_000_000


def published(figures: pl.DataFrame, trends: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """means, percentiles, levels, gaps and trends; those that have rows."""
    shown = figures.select(
        "table",
        "domain",
        "by",
        "group",
        "statistic",
        "estimate",
        "se",
        "n",
        "suppressed",
        "df",
        "lower",
        "upper",
        "note",
    )
    parts = shown.partition_by("table", as_dict=True, include_key=False)
    tables = {str(name): table for (name,), table in parts.items()} | {"trends": trends.drop("table")}
    return {name: table for name, table in tables.items() if table.height}


def write_tables(tables: dict[str, pl.DataFrame], folder: Path) -> None:
    from xlsxwriter import Workbook

    folder.mkdir(parents=True, exist_ok=True)
    with Workbook(folder / WORKBOOK, {"strings_to_formulas": False, "strings_to_urls": False}) as workbook:
        heading, figure = workbook.add_format({"bold": True}), workbook.add_format({"num_format": "0.00"})
        for name, table in tables.items():
            table.write_parquet(folder / f"{name}.parquet")
            write_csv(table, folder / f"{name}.csv")
            for number, rows in enumerate(table.iter_slices(MOST_SHEET_ROWS), 1):
                sheet = workbook.add_worksheet(name if number == 1 else f"{name} {number}")
                # Despite the workbook's options, {=...} would still be a formula.
                sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
                sheet.write_row(0, 0, rows.columns, heading)
                for place, column in enumerate(rows):
                    sheet.write_column(1, place, column.to_list(), figure if column.dtype.is_float() else None)
                sheet.freeze_panes(1, 0)
                sheet.autofit()
