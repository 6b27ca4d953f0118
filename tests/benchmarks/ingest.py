"""Times the ingest of a large CSV file beside Polars' plain conversion of it to Parquet, each in its own process.

python tests/benchmarks/ingest.py FOLDER [--persons 2000000] [--items 200] [--answers scores|letters] [--scattered]
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

CHUNK = 50_000
SCHOOL_SIZE = 200


def write(options, responses):
    """Every cell is filled, which is the most work for a file of this shape. One letter in fifty is an omission."""
    rng = np.random.default_rng(1)
    names = [f"i{number:03}" for number in range(options.items)]
    answers = pl.Series(["0", "1"] if options.answers == "scores" else [*"ABCDEFG" * 7, "9"])
    with responses.open("wb") as file:
        for start in range(0, options.persons, CHUNK):
            ids = np.arange(start, min(start + CHUNK, options.persons))
            school = (rng.integers(0, options.persons, len(ids)) if options.scattered else ids) // SCHOOL_SIZE
            columns = {name: answers.gather(rng.integers(0, len(answers), len(ids))) for name in names}
            persons = {"id": ids, "school": school, "weight": rng.uniform(1, 9, len(ids)).round(4)}
            pl.DataFrame(persons | columns).write_csv(file, include_header=start == 0)
    rule = {"max_score": 1} if options.answers == "scores" else {"key": "B", "omitted": 9}
    pl.DataFrame({"item": names, **rule}).write_csv(responses.with_suffix(".items.csv"))


def convert(options, responses):
    schema = None if options.answers == "scores" else {f"i{number:03}": pl.String for number in range(options.items)}
    pl.scan_csv(responses, schema_overrides=schema).sink_parquet(options.folder / "converted.parquet")


def ingest(options, responses):
    from eirm_core.data.files.layout import Layout
    from eirm_core.engine import Threads
    from eirm_jobs.ingest import ingest

    layout = Layout(cluster=("school",), weights=("weight",))
    ingest(responses, responses.with_suffix(".items.csv"), layout, options.folder / "dataset", Threads())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--persons", type=int, default=2_000_000)
    parser.add_argument("--items", type=int, default=200)
    parser.add_argument("--answers", choices=["scores", "letters"], default="scores")
    parser.add_argument("--scattered", action="store_true", help="schools in random order")
    parser.add_argument("--step", choices=["write", "convert", "ingest"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    order = "scattered" if options.scattered else "sorted"
    responses = options.folder / f"{options.persons}x{options.items}-{options.answers}-{order}.csv"
    if options.step:
        start = time.perf_counter()
        globals()[options.step](options, responses)
        used = resource.getrusage(resource.RUSAGE_SELF)
        seconds, cpu = time.perf_counter() - start, used.ru_utime + used.ru_stime
        print(f"{options.step:8} {seconds:6.1f} s  {cpu:6.1f} s of CPU  {used.ru_maxrss / 2**20:5.2f} GB at the peak")
        return
    options.folder.mkdir(parents=True, exist_ok=True)
    for step in (
        ["convert", "ingest"] if responses.with_suffix(".items.csv").exists() else ["write", "convert", "ingest"]
    ):
        subprocess.run([sys.executable, *sys.argv, "--step", step], check=True)


if __name__ == "__main__":
    main()
