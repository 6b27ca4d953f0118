"""The options that several commands have."""

from pathlib import Path
from typing import Annotated

from typer import Option

from eirm_jobs.engines import EngineName

Results = Annotated[Path, Option(help="The folder for the results.")]
Items = Annotated[str | None, Option(help="The item table, or a pattern for the item columns such as 'Q*'.")]
Id = Annotated[str, Option(help="The column that names a person.")]
Response = Annotated[str | None, Option(help="For long data, the response column.")]
Fields = Annotated[str | None, Option(help="For a fixed-width file, the table of its fields.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook that has several.")]
Encoding = Annotated[str | None, Option(help="Of text that is not UTF-8, UTF-16 or Windows-1252.")]
Weight = Annotated[str | None, Option(help="The column of sampling weights.")]
Cluster = Annotated[list[str] | None, Option(help="The sampling cluster; repeat it for a key of several columns.")]
Engine = Annotated[EngineName, Option(help="auto is Spark only on a named cluster.")]
Master = Annotated[str | None, Option(help="A Spark master URL, or a Spark Connect address.")]
