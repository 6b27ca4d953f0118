"""Times a census from Parquet to report on a standalone Spark cluster and on threads, and watches its memory.

python tests/benchmarks/census.py FOLDER [--students 10000000] [--runs two tenth threads one]

It needs Linux and PostgreSQL. The runs: two executors, the same with a tenth of the students, threads, one executor.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

sys.path.extend([str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "infra")])

from census_data import MODEL, N_GIVEN, write_census
from eirm_core import load_fit
from service import BIN, SPARK, Service

RUNS = {"two": 2, "tenth": 2, "threads": 0, "one": 1}  # executors, each with one core
PARTS = ("postgres", "prefect", *SPARK)


@dataclass
class Measured:
    """`one_pass` is the median time from one checkpoint to the next, so it includes the driver's step."""

    seconds: float
    one_pass: float


def run(name, data, service):
    work = data / "work"
    shutil.rmtree(work, ignore_errors=True)
    settings = {"spark.cores.max": str(RUNS[name]), "spark.scheduler.minRegisteredResourcesRatio": "1"}
    cycle = {"programme": "census", "cycle": name, "responses": "responses.parquet", "items": "items.csv"}
    cycle |= {"models": [MODEL], "layout": {"cluster": ["school"]}, "work": "work"}
    cycle |= {"spark": {"master": service.master, "settings": settings}} if RUNS[name] else {"engine": "local"}
    (data / "cycle.yaml").write_text(json.dumps(cycle))
    environment = os.environ | service.environment | {"MLFLOW_TRACKING_URI": ""}
    start, peaks, cpu, passes = time.time(), {}, {}, {}
    driver = psutil.Popen([BIN / "eirm", "run", data / "cycle.yaml"], env=environment, stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.Error, OSError):
            for root in (driver, *service.executors()):
                tree = [root, *root.children(recursive=True)]
                peaks[root.pid] = max(peaks.get(root.pid, (0, 0)), (sum(map(private_gb, tree)), time.time() - start))
                cpu |= {process.pid: sum(process.cpu_times()[:2]) for process in tree}
            passes |= {file.name: file.stat().st_mtime for file in work.glob("steps/*-passes/*.npz")}
        time.sleep(0.2)
    if driver.returncode:
        raise SystemExit(f"The run '{name}' failed.")
    times = sorted(passes.values())
    measured = Measured(time.time() - start, np.median(np.diff(times)))
    fit, (peak, when) = load_fit(next(work.glob("results/census/*/run-1/models/scale"))), peaks.pop(driver.pid)
    print(
        f"{name}: {fit.n_persons:,} students, {measured.seconds:.0f} s, {sum(cpu.values()):.0f} s of CPU\n"
        f"  {times[0] - start:.0f} s to the end of the first pass, {times[-1] - times[0]:.0f} s to the last, "
        f"{start + measured.seconds - times[-1]:.0f} s after it\n"
        f"  {fit.passes} passes, median {measured.one_pass:.2f} s; deviance {fit.deviance:.4f}\n"
        f"  variances {np.round(fit.variances['estimate'].to_numpy(), 3)}\n"
        f"  peak private GB: driver {peak:.2f} (at {when:.0f} s), "
        f"executors {[round(gb, 2) for gb, _ in peaks.values()]}\n"
        f"  dataset {sum(file.stat().st_size for file in work.glob('datasets/**/*.parquet')) / 1e6:.0f} MB",
        flush=True,
    )
    return measured


def private_gb(process):
    """Anonymous memory. Mapped files, such as the executors' cached arrays, can be dropped by the system."""
    found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0


def compare(found, n_students):
    if not (two := found.get("two")):
        return
    print(f"A pass costs {2e9 * two.one_pass / (n_students * N_GIVEN):.1f} ns of one core for each response")
    if threads := found.get("threads"):
        print(
            f"Spark / threads: {two.one_pass / threads.one_pass:.2f} a pass, {two.seconds / threads.seconds:.2f} in all"
        )
    if one := found.get("one"):
        print(f"One executor / two: {one.one_pass / two.one_pass:.2f} a pass, {one.seconds / two.seconds:.2f} in all")
    if tenth := found.get("tenth"):
        print(f"All / a tenth: {two.one_pass / tenth.one_pass:.1f} a pass, {two.seconds / tenth.seconds:.1f} in all")
    if one and tenth and one.seconds > two.seconds:
        # time = fixed + students * (on the driver + shared / executors)
        fixed = max((10 * tenth.seconds - two.seconds) / 9, 0)
        shared = min(2 * (one.seconds - two.seconds), 2 * (two.seconds - fixed))
        on_driver = two.seconds - fixed - shared / 2
        minutes = (fixed + 1e8 / n_students * (on_driver + shared / 100)) / 60
        print(f"Fixed {fixed:.0f} s, on the driver {on_driver:.0f} s, shared among executors {shared:.0f} s")
        print(f"A projection, not a measurement: 100 million students on 100 executors in {minutes:.0f} minutes")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--students", type=int, default=10_000_000)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    options = parser.parse_args()
    service, found = Service.at(options.folder / "service"), {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    service.start(PARTS)
    try:
        for name in options.runs:
            n_students = options.students // (10 if name == "tenth" else 1)
            if not (data := options.folder.absolute() / str(n_students)).exists():
                (draft := data.with_suffix(".partial")).mkdir(exist_ok=True)
                write_census(draft, n_students)
                draft.rename(data)
            found[name] = run(name, data, service)
    finally:
        service.stop()
        for driver in psutil.Process().children():
            driver.kill()
    compare(found, options.students)


if __name__ == "__main__":
    main()
