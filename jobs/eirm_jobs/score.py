"""Scoring a file of any size from a bank."""

import os
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from eirm_core.assessment.bank.bank import Bank
from eirm_core.data.files import storage
from eirm_core.data.files.text import guard
from eirm_core.errors import InputError
from eirm_core.results.scores.point_estimates import ScoreMethod
from eirm_jobs.engines import EngineName, open_engine
from eirm_jobs.ingest.versions import ingest
from eirm_jobs.running.drafts import draft_for, require_absent
from eirm_jobs.spark.options import SparkOptions


def require_new(out: Path) -> None:
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"Scores cannot be written as {out.name}. End its name in .csv or .parquet.")
    require_absent(out)


def score_file(
    bank: Bank,
    data: list[str],
    out: Path,
    method: ScoreMethod | None,
    id: str | None,
    engine_name: EngineName,
    spark: SparkOptions,
    scratch: str | None,
) -> tuple[int, list[str]]:
    """Returns the number of students, and the warnings. The scored responses are removed afterwards."""
    layout = bank.layout(data, id)
    items = bank.item_table(data, layout)
    with draft_for(out.parent) as draft, open_engine(engine_name, spark, draft.parent / "spark.log") as engine:
        stored = storage.join(scratch or draft.parent, f"scoring-{os.urandom(6).hex()}")
        try:
            dataset = ingest(data, items, layout, stored, engine)
            n_students = write_frames(bank.scored(dataset, method, engine), draft / out.name)
        finally:
            storage.remove_folder(stored)
        out.parent.mkdir(parents=True, exist_ok=True)
        (draft / out.name).rename(out)
    warnings = [str(problem) for problem in dataset.problems if problem.severity == "warning"]
    return n_students, [*bank.absences(items), *warnings]


def write_frames(frames: Iterable[pl.DataFrame], file: Path) -> int:
    """Holds one frame at a time. The file is Parquet if its name says so, and else CSV. Returns the number of rows."""
    import pyarrow.parquet

    file.parent.mkdir(parents=True, exist_ok=True)
    n_rows, writer = 0, None
    with file.open("wb") as stream:
        for frame in frames:
            if file.suffix.lower() == ".parquet":
                table = frame.to_arrow(compat_level=pl.CompatLevel.oldest())
                writer = writer or pyarrow.parquet.ParquetWriter(stream, table.schema, use_dictionary=False)
                writer.write_table(table)
            else:
                safe = frame.with_columns(guard(frame.to_series())).rename(lambda name: guard(pl.Series([name]))[0])
                safe.write_csv(stream, include_header=not n_rows, include_bom=not n_rows, float_precision=4)
            n_rows += frame.height
        if writer:
            writer.close()
    return n_rows
