"""Times one package on one workload, in a process of its own: contestants.py PACKAGE FOLDER.

Prints "ready" when the data are in memory and any compiling is done, then one line of JSON.
"""

import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path

import polars as pl
from workloads import WORKLOADS


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def timed(run, repeats=1):
    print("ready", flush=True)
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds), **result}


def eirm(name, wide, items):
    from eirm_core import fit

    def run(data=wide):
        fitted = fit(data, items, id="id", **WORKLOADS[name].settings)
        assert fitted.converged and fitted.parameters["se"].drop_nulls().len() == fitted.n_parameters
        return {"deviance": fitted.deviance, "passes": fitted.passes, "from_finer_rule": fitted.integration_error}

    run(wide.head(3000))
    before = peak_mb()
    return timed(run, repeats=3) | {"extra_mb": peak_mb() - before}


def theta_irt(name, wide, items):
    import theta

    scores = wide.select(*items["item"]).cast(pl.Float32).to_numpy()

    def run():
        return {"deviance": -2 * float(theta.fit(scores, "1PL" if name == "rasch" else "2PL").loglik)}

    run()
    return timed(run)


def mirt(name, wide, items):
    import mirt

    scores = wide.select(pl.col(items["item"].to_list()).cast(pl.Int64).fill_null(-1)).to_numpy()
    if name == "booklets":
        settings = {"model": "GPCM", "n_categories": list(map(int, scores.max(0) + 1)), "n_quadpts": 61}
    else:
        structure = mirt.mirt_model("\n".join(["F1 = 1-20", "F2 = 21-40", "F3 = 41-60", "COV = F1*F2*F3"]))
        settings = {"model": "2PL", "spec": structure, "n_quadpts": 15}
    return timed(lambda: {"deviance": -2 * mirt.fit_mirt(scores, accelerate="squarem", **settings).log_likelihood})


def glmm(name, wide, items):
    import glmm

    others = wide.drop(*items["item"]).with_columns(pl.selectors.integer().cast(pl.String))
    long = others.hstack(wide.select(*items["item"]).cast(pl.Float64)).unpivot(
        index=others.columns, variable_name="item"
    )
    frame = long.join(items, on="item").to_pandas()
    formula = "value " + WORKLOADS[name].settings["formula"].replace("0 + ", "")
    return timed(lambda: {"deviance": -2 * glmm.fit(frame, formula, family="binomial").loglik})


TAM = """
wide <- as.data.frame(nanoparquet::read_parquet(commandArgs(TRUE)[1]))
scores <- wide[grep("^i[0-9]", names(wide))]; x <- as.matrix(wide[grep("^x", names(wide))])
suppressMessages(library(TAM)); cat("ready\\n"); flush(stdout())
clock <- system.time(m <- tam.mml.2pl(scores, Y = x, control = list(nodes = seq(-6, 6, len = 41), progress = FALSE)))
cat(sprintf('{"seconds": %f, "deviance": %f}\\n', clock[["elapsed"]], m$deviance))
"""

if __name__ == "__main__":
    package, folder = sys.argv[1], Path(sys.argv[2])
    if package == "TAM":
        os.execvp("Rscript", ["Rscript", "-e", TAM.strip().replace("\n", "; "), str(folder / "responses.parquet")])
    contestant = {"eirm": eirm, "theta-irt": theta_irt, "mirt": mirt, "glmm": glmm}[package]
    print(
        json.dumps(
            contestant(folder.name, pl.read_parquet(folder / "responses.parquet"), pl.read_csv(folder / "items.csv"))
        )
    )
