"""Times a whole DIF scan beside one calibration and, with --mirt, beside R mirt's item-by-item scan.

Run it on an idle machine. mirt takes minutes, and needs Rscript on the PATH with the package mirt.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from calibration import time_process

from eirm_core import fit, scan_dif

MIRT = """
suppressMessages(library(mirt))
wide <- read.csv(commandArgs(TRUE)[1])
y <- wide[grep("^i[0-9]", names(wide))]
cat("ready\\n"); flush(stdout())
cat(sprintf('{"seconds": %f}', system.time({
  tied <- multipleGroup(y, 1, wide$group, verbose = FALSE, invariance = c(names(y), "free_means", "free_var"))
  DIF(tied, c("a1", "d"), scheme = "drop", verbose = FALSE)
})[["elapsed"]]))
"""


def simulate(seed, n=50_000, n_items=40):
    """A 2PL test. The focal group is 0.4 lower on average, and finds six items 0.7 logits harder."""
    random = np.random.default_rng(seed)
    focal, shift = random.random(n) < 0.4, 0.7 * (random.permutation(n_items) < 6)
    theta = random.normal(size=(n, 1)) - 0.4 * focal[:, None]
    logit = random.lognormal(0.1, 0.3, n_items) * (theta - random.normal(size=n_items)) - np.outer(focal, shift)
    names = [f"i{k + 1:03}" for k in range(n_items)]
    scores = pl.DataFrame((logit > random.logistic(size=logit.shape)).astype(np.int8), names, orient="row")
    persons = pl.DataFrame({"id": np.arange(n), "group": np.where(focal, "focal", "reference")})
    return persons.hstack(scores), pl.DataFrame({"item": names, "true_dif": shift})


def timed(name, work, repeats):
    """The median wall time, after a first call that loads the kernels."""
    work()
    times = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = np.median(times, 0)
    print(f"{name}: {wall:.3f} s, {cpu:.3f} s of CPU")
    return wall


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="with responses.parquet and items.csv, in place of a simulation")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--mirt", action="store_true")
    parser.add_argument("--limit", type=float, default=420, help="seconds that mirt may take")
    options = parser.parse_args()
    if options.folder:
        data, items = pl.read_parquet(options.folder / "responses.parquet"), pl.read_csv(options.folder / "items.csv")
    else:
        data, items = simulate(options.seed)

    calibration = timed("one calibration", lambda: fit(data, items, model="2pl"), options.repeats)
    scan = timed("a whole scan", lambda: scan_dif(data, items, group="group"), options.repeats)
    print(f"a scan costs {scan / calibration:.1f} calibrations")
    table = scan_dif(data, items, group="group").table.join(items, "item")
    planted, others = table.filter(pl.col("true_dif") != 0), table.filter(true_dif=0)
    error = ((planted["effect"] - planted["true_dif"]) / planted["se"]).abs().max()
    print(f"flagged: {planted['flagged'].sum()} of {planted.height} planted and {others['flagged'].sum()} others")
    print(f"largest error of a planted effect: {error:.2f} standard errors")
    if options.mirt:
        with tempfile.TemporaryDirectory() as folder:
            data.write_csv(responses := Path(folder, "responses.csv"))
            (script := Path(folder, "scan.R")).write_text(MIRT)
            mirt = time_process(["Rscript", script, responses], options.limit)
        print(f"mirt: {mirt}, which is {mirt['seconds'] / scan:.0f} times as long")


if __name__ == "__main__":
    main()
