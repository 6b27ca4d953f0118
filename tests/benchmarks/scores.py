"""Times WLEs and ten plausible values on the regression workload, after the fit. Run it on an idle machine.

With --tam, TAM's tam.wle and tam.pv run too; that needs Rscript on the PATH, with TAM and nanoparquet.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import polars as pl
from workloads import WORKLOADS, simulate

from eirm_core import fit

TAM = """
wide <- as.data.frame(nanoparquet::read_parquet(commandArgs(TRUE)[1]))
scores <- wide[grep("^i[0-9]", names(wide))]; x <- as.matrix(wide[grep("^x", names(wide))])
suppressMessages(library(TAM))
m <- tam.mml.2pl(scores, Y = x, control = list(nodes = seq(-6, 6, len = 41), progress = FALSE))
wle <- system.time(tam.wle(m, progress = FALSE))[["elapsed"]]
values <- system.time(tam.pv(m, nplausible = 10, verbose = FALSE))[["elapsed"]]
cat(sprintf('{"wle": %f, "plausible values": %f}', wle, values))
"""


def timed(run, repeats=5):
    """Medians, after a first call that loads the kernels."""
    run()
    times = []
    for _ in range(repeats):
        start, used = time.perf_counter(), time.process_time()
        run()
        times.append((time.perf_counter() - start, time.process_time() - used))
    return [statistics.median(column) for column in zip(*times, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the folder 'regression', which is simulated if it is missing")
    parser.add_argument("--tam", action="store_true")
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    if not (folder := options.folder / "regression").exists():
        simulate("regression", folder, 1.0, options.seed)
    wide, items = pl.read_parquet(folder / "responses.parquet"), pl.read_csv(folder / "items.csv")
    model = fit(wide, items, id="id", **WORKLOADS["regression"].settings)
    ours = {"wle": timed(lambda: model.scores("wle")), "plausible values": timed(model.plausible_values)}
    theirs = {}
    if options.tam:
        command = ["Rscript", "-e", TAM.strip().replace("\n", "; "), str(folder / "responses.parquet")]
        theirs = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1])
    for name, (seconds, used) in ours.items():
        beside = {"TAM": theirs[name], "ratio": round(theirs[name] / seconds)} if theirs else {}
        print(json.dumps({"task": name, "seconds": round(seconds, 3), "cpu_seconds": round(used, 3), **beside}))


if __name__ == "__main__":
    main()
