"""Runs every benchmark in turn, for the figures of docs/performance.md. Run it on an idle machine.

With --peers, the other packages run beside eirm; calibration.py says what they need. The census needs PostgreSQL.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from calibration import ENVIRONMENT

HERE, EIRM = Path(__file__).parent, Path(sys.executable).with_name("eirm")


def scripts(folder, peers, seed, limit):
    """Each part's scripts, with their arguments."""
    workloads, beside = folder / f"seed-{seed}", ["--peers", peers, "--limit", limit] if peers else []
    return {
        "calibration": [["calibration.py", workloads, "--seed", seed, *beside]],
        "larger": [["calibration.py", folder / f"seed-{seed}-larger", "--seed", seed, "--scale", 10]],
        "dif": [["dif.py", "--seed", seed, *(["--mirt", "--limit", limit] if peers else [])]],
        "scores": [["scores.py", workloads, "--seed", seed, *(["--tam"] if peers else [])]],
        "extensions": [["extensions.py"]],
        "ingest": [["ingest.py", folder / "ingest", *kind] for kind in ([], ["--answers", "letters", "--scattered"])],
        "features": [["features.py"]],
        "census": [["census.py", folder / "census"]],
    }


def start_up():
    """Whole processes on the demonstration. The first fit and the first run compile their kernels."""
    with tempfile.TemporaryDirectory() as folder:
        own = {name: value for name, value in ENVIRONMENT.items() if not name.startswith(("MLFLOW_", "PREFECT_"))}
        fit = "fit demo/responses.csv --items demo/items.csv --id student --model 2pl --out"
        cycles = (f"run demo/cycle{year}.yaml" for year in ("-2024", "-2025"))
        for arguments in ("--help", "simulate demo", f"{fit} first", f"{fit} later", *cycles):
            start = time.perf_counter()
            environment = own | {"NUMBA_CACHE_DIR": str(Path(folder, "kernels"))}
            subprocess.run([EIRM, *arguments.split()], cwd=folder, env=environment, capture_output=True, check=True)
            print(f"{time.perf_counter() - start:5.2f} s  eirm {arguments}", flush=True)


def main():
    parts = ["start-up", *scripts(Path(), None, 0, 0)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the simulated data")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", help="the Python that has the peers")
    parser.add_argument("--seed", type=int, default=21)
    parser.add_argument("--limit", type=float, default=60, help="seconds that a peer may take")
    options = parser.parse_args()
    for part in options.parts:
        print(f"\n## {part}\n", flush=True)
        if part == "start-up":
            start_up()
        for script, *arguments in scripts(options.folder, options.peers, options.seed, options.limit).get(part, ()):
            subprocess.run([sys.executable, HERE / script, *map(str, arguments)], env=ENVIRONMENT, check=True)


if __name__ == "__main__":
    main()
