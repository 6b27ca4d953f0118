"""Times eirm beside the fastest other package on each workload. Run it on an idle machine.

The Python peers need an environment of their own (pip install mirt theta-irt glmm polars pandas pyarrow);
TAM needs Rscript on the PATH, with the packages TAM and nanoparquet.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from workloads import WORKLOADS, simulate

# These pin OpenBLAS to an older processor, which would slow both sides unequally.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}


def time_process(command, limit=None):
    """The clock starts when the process says that it is ready. One that runs out of time counts at the limit."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as process:
        if "ready\n" not in iter(process.stdout.readline, ""):
            sys.exit(f"Could not start: {' '.join(map(str, command))}")
        try:
            process.wait(limit)
        except subprocess.TimeoutExpired:
            process.kill()
            return {"seconds": limit, "stopped": True}
        return json.loads(process.stdout.read().splitlines()[-1])


def measure(python, package, folder, limit=None):
    return time_process([python, Path(__file__).with_name("contestants.py"), package, folder], limit)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each workload; missing ones are simulated")
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--peers", help="the Python that has the peers; without it, only eirm runs")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the persons of new workloads")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--limit", type=float, default=420, help="seconds that a peer may take")
    options = parser.parse_args()
    for name in options.names:
        folder = options.folder / name
        if not folder.exists():
            with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # children inherit this process's peak memory
                apart.submit(simulate, name, folder, options.scale, options.seed).result()
        row = {"workload": name, "eirm": measure(sys.executable, "eirm", folder)}
        if options.peers:
            peer = WORKLOADS[name].peer
            row[peer] = measure(options.peers, peer, folder, options.limit)
            row["ratio"] = round(row[peer]["seconds"] / row["eirm"]["seconds"], 1)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
