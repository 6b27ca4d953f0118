"""`eirm score`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from eirm_pipelines.commands import options
from eirm_pipelines.commands.bank import BANK_HELP, VERSION_HELP, find_bank


def score(
    data: Annotated[list[str], Argument(help="Raw answers, a row for each student.")],
    bank: Annotated[str, Option(help=BANK_HELP)],
    out: Annotated[Path, Option(help="A new .csv or .parquet file.")],
    version: Annotated[int | None, Option(help=VERSION_HELP)] = None,
    method: Annotated[
        Literal["wle", "ml", "eap", "map"] | None, Option(case_sensitive=False, help="By default the bank's.")
    ] = None,
    id: Annotated[str | None, Option(help="The column that names a student. By default the bank's.")] = None,
    engine: options.Engine = "auto",
    master: options.Master = None,
    scratch: Annotated[str | None, Option(help="For a cluster: a folder or URI that every executor can reach.")] = None,
) -> None:
    """Score students with an item bank. Nothing is estimated, so a score does not depend on who else is scored."""
    from eirm_core.data.files.problems import counted
    from eirm_jobs.score import require_new, score_file
    from eirm_jobs.spark.options import SparkOptions
    from eirm_pipelines import terminal

    require_new(out)
    found = find_bank(bank, version)
    with terminal.activity("Scoring"):
        n_students, warnings = score_file(found, data, out, method, id, engine, SparkOptions(master), scratch)
    print(*(f"Warning: {warning}" for warning in warnings), sep="\n", end="\n" * bool(warnings))
    print(f"Scored {counted(n_students, 'student')} with the bank of {found.programme} {found.cycle}: {out}")
