"""Times every feature on the tests of shapes.py, and prints Markdown tables. Run it on an idle machine.

A cell of the Python table has the seconds on a small sample, those on ten times the persons, and their ratio.
Commands are timed as whole processes, on the small sample. Spark runs on this machine, and needs Java.
"""

import argparse
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache, cached_property, partial
from pathlib import Path

import polars as pl
from shapes import SHAPES, simulate

import eirm_core as eirm
from eirm_core.plots.report import report

EIRM = Path(sys.executable).with_name("eirm")
INTERFACES = ("python", "fit", "run", "spark")
SMALL = {"short": 1, "long": 0.3, "adaptive": 0.3, "ratings": 1, "groups": 1, "predictors": 0.6, "schools": 0.5}
GROWTH = 10
BINARY = [name for name, shape in SHAPES.items() if shape.n_categories == 2]


class Case:
    """One simulated test. A feature's function prepares its input off the clock, and returns the call to time."""

    def __init__(self, shape, scale):
        self.data, self.items, self.settings = simulate(shape, scale)

    @cached_property
    def model(self):
        return self.calibration()()

    @cached_property
    def values(self):
        persons = self.data.select(pl.col("^(sex|school|weight|region)$"))
        return persons.hstack(self.model.plausible_values())

    def calibration(self, **changes):
        return partial(eirm.fit, self.data, self.items, **self.settings | changes)


def family(**changes):
    return lambda case: case.calibration(**changes)


def estimator(method, **settings):
    return family(model="rasch", method=method, **settings)


def marginal(case):
    formula = case.settings.get("formula", "~ 0 + item").partition(" + (1 |")[0]
    return case.calibration(model="rasch", method="gee", formula=formula)


def of_fit(function, *arguments, **settings):
    return lambda case: partial(function, case.model, *arguments, **settings)


def dif(case):
    group = case.settings.get("group", "sex")
    return partial(eirm.scan_dif, case.data, case.items, group=group, model=case.settings["model"])


def new_scores(case):
    return partial(case.model.scores, "eap", case.data)


def conversion(case):
    return partial(eirm.conversion_table, case.model.items)


def linking(case):
    """Against the same items on another scale, every twentieth of which has drifted."""
    drift = 0.8 * (pl.int_range(pl.len()) % 20 == 19)
    old = case.model.items.with_columns(pl.col(r"^b\d*$") + 0.3 + drift)
    return partial(eirm.link, old, case.model.items)


def tables(case):
    by = ("sex", "region") if "region" in case.data else ("sex",)
    settings = eirm.Tables(by=by, levels={"basic": -1, "proficient": 0, "advanced": 1})
    columns = {"overall": [name for name in case.values.columns if name.startswith("pv")]}
    return partial(eirm.tabulate, case.values, columns, settings, weight="weight", school="school")


def save_and_load(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        return eirm.load_fit(folder)


# Each feature, with the shapes on which it runs. The others would repeat a figure, or lie outside what it is for.
# Those that use the fit come first, since a case that runs out of time takes the fit with it.
FEATURES = {
    "fit": (family(), SHAPES),
    "item fit": (of_fit(eirm.item_fit), SHAPES),
    "person fit": (of_fit(eirm.person_fit), SHAPES),
    "q3": (of_fit(eirm.q3), SHAPES),
    "odds ratios": (of_fit(eirm.log_odds_ratios, simulations=3), SHAPES),
    **{name: (of_fit(eirm.Fit.scores, name), SHAPES) for name in ("eap", "map", "wle")},
    "eap of new data": (new_scores, SHAPES),
    "plausible values": (of_fit(eirm.Fit.plausible_values), SHAPES),
    "conversion table": (conversion, ["short", "adaptive", "ratings"]),
    "link": (linking, ["short", "long", "adaptive", "ratings"]),
    "tables": (tables, ["short", "groups", "schools"]),
    "predict": (of_fit(eirm.Fit.predict), SHAPES),
    "simulate": (of_fit(eirm.Fit.simulate, seed=1), SHAPES),
    "wald": (of_fit(eirm.Fit.wald), SHAPES),
    "summary": (of_fit(eirm.Fit.summary), SHAPES),
    "save and load": (of_fit(save_and_load), SHAPES),
    "report": (of_fit(lambda model: report("Benchmark", {"model": model})), SHAPES),
    "rasch": (family(model="rasch"), ["short", "long", "adaptive", "ratings", "groups", "predictors"]),
    "3pl": (family(model="3pl", slope_prior=(1, 2)), ["short", "schools"]),
    "probit": (family(link="probit"), ["short", "adaptive", "schools"]),
    **{name: (family(model=name), ["ratings"]) for name in ("rsm", "grm", "sequential", "nominal")},
    "weights": (family(weight="weight", cluster="school"), ["short", "adaptive", "ratings", "schools"]),
    **{name: (estimator(name), ["short", "long", "adaptive", "ratings"]) for name in ("cml", "jml")},
    **{name: (estimator(name), ["short", "schools"]) for name in ("pql2", "mql")},
    "pql": (estimator("pql"), ["short", "adaptive", "groups", "schools"]),
    "gibbs, 100 draws": (estimator("gibbs", chains=2, warmup=10, draws=40), ["short", "schools"]),
    "gee": (marginal, ["short", "schools"]),
    "lmm": (estimator("lmm"), ["short", "adaptive", "ratings"]),
    "dif": (dif, SHAPES),
}


def serve(pipe, clock):
    """Answers each request twice: when the clock starts, and with the seconds or with what went wrong."""
    logging.disable()
    case_of, warm = cache(Case), set()
    while True:
        feature, shape, scale = pipe.recv()
        prepare, shapes = FEATURES[feature]
        try:
            if feature not in warm:  # imports and kernels
                warm.add(feature)
                prepare(case_of("short", 0.05) if "short" in shapes else case_of("ratings", 1))()
            call = prepare(case_of(shape, scale))
            pipe.send(None)
            start = clock()
            result = call()
            pipe.send((clock() - start, getattr(result, "converged", True)))
            if feature == "fit":
                case_of(shape, scale).model = result
        except eirm.InputError as error:
            pipe.send(f"refused: {error}")
        except Exception as error:
            pipe.send(f"failed: {error!r}")


class Worker:
    """A process that keeps its data and fits between features. One that runs out of time is replaced."""

    def __init__(self, limit, clock):
        self.limit, self.clock, self.process, self.unfitted = limit, clock, None, set()

    def time(self, feature, *sample):
        if sample in self.unfitted:
            return "no fit"
        if not self.process:
            context = multiprocessing.get_context("spawn")
            self.pipe, other_end = context.Pipe()
            self.process = context.Process(target=serve, args=(other_end, self.clock), daemon=True)
            self.process.start()
            other_end.close()
        self.pipe.send((feature, *sample))
        if (answer := self._answer(3 * self.limit)) and not self.process:
            self.unfitted.add(sample)
        return answer or self._answer(3 * self.limit if feature == "fit" else self.limit)

    def _answer(self, limit):
        try:
            if self.pipe.poll(limit):
                return self.pipe.recv()
            outcome = f"over {limit:g}"
        except EOFError:
            outcome = "failed: the process died"
        self.stop()
        return outcome

    def stop(self):
        if self.process:
            self.process.kill()
        self.process = None


def shown(answer, place, notes):
    if isinstance(answer, tuple):
        seconds, converged = answer
        return f"{seconds:.{2 if seconds < 10 else 0}f}" + " (not converged)" * (not converged)
    outcome, _, reason = answer.partition(": ")
    if reason:
        notes.append(f"- {place}, {outcome}: {reason.strip()[:200]}")
    return outcome


def python_cell(worker, feature, shape, scale, notes):
    small = worker.time(feature, shape, scale)
    if isinstance(small, str):
        return shown(small, f"{feature} on {shape}", notes)
    large = worker.time(feature, shape, GROWTH * scale)
    growth = "" if isinstance(large, str) else f" ({large[0] / small[0]:.0f}x)"
    return ", ".join(shown(answer, f"{feature} on {shape}", notes) for answer in (small, large)) + growth


def commands(shape, scale, folder):
    """Writes the files, and gives the arguments of each command."""
    data, items, settings = simulate(shape, scale)
    data.write_parquet(folder / "responses.parquet")
    items.write_csv(folder / "items.csv")
    model = {name: value for name, value in settings.items() if name != "id"}
    cycle = {"programme": shape, "cycle": 2026, "responses": "responses.parquet", "items": "items.csv"}
    (folder / "cycle.yaml").write_text(json.dumps(cycle | {"models": [{"name": "scale", **model}]}))
    fit = ["fit", "responses.parquet", "--items=items.csv", *(f"--{name}={value}" for name, value in settings.items())]
    spark = [*fit, "--out=on-spark", "--engine=spark"]
    return {"fit": [*fit, "--out=local", "--engine=local"], "run": ["run", "cycle.yaml"], "spark": spark}


def time_command(arguments, folder, limit):
    # Without these settings eirm keeps its records in the folder, and its servers on this machine.
    own = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "PREFECT_", "SPARK_"))}
    pipes, start = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}, time.perf_counter()
    with subprocess.Popen([EIRM, *arguments], cwd=folder, env=own, **pipes) as process:
        try:
            message = " ".join(process.communicate(timeout=limit)[1].split())
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGTERM)  # it then stops its servers
            process.communicate()
            return f"over {limit:g}"
    if process.returncode in (0, 3):
        return time.perf_counter() - start, process.returncode == 0
    return f"{'refused' if process.returncode == 2 else 'failed'}: {message[-200:]}"


def print_table(heading, columns, cells):
    rows = dict.fromkeys(row for row, _ in cells)
    print(f"| {heading} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in rows:
        print(f"| {row} | {' | '.join(cells.get((row, column), '') for column in columns)} |")
    print(flush=True)


def time_python(options, notes):
    worker = Worker(options.limit, time.process_time if options.cpu else time.perf_counter)
    cells = {(feature, None): "" for feature in options.features}
    for shape in options.shapes:
        for feature in options.features:
            if shape in FEATURES[feature][1]:
                cells[feature, shape] = python_cell(worker, feature, shape, options.scale * SMALL[shape], notes)
                print(f"{feature} on {shape}: {cells[feature, shape]}", file=sys.stderr)
        worker.stop()
    print_table("Python", options.shapes, cells)


def time_commands(options, interfaces, notes):
    cells = {}
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as folder:
            arguments = commands(shape, options.scale * SMALL[shape], Path(folder))
            for name in interfaces:
                answer = time_command(arguments[name], folder, 6 * options.limit)
                cells[name, shape] = shown(answer, f"{name} on {shape}", notes)
                print(f"{name} on {shape}: {cells[name, shape]}", file=sys.stderr)
    print_table("Command", options.shapes, cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in (("shapes", SHAPES), ("features", FEATURES), ("interfaces", INTERFACES)):
        parser.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the persons of both samples")
    parser.add_argument("--limit", type=float, default=10, help="seconds a case; 'fit' gets 3 times that, a command 6")
    parser.add_argument("--cpu", action="store_true", help="give Python's features in CPU seconds, for a busy machine")
    options, notes = parser.parse_args(), []
    small = {shape: round(SHAPES[shape].n_persons * SMALL[shape] * options.scale) for shape in options.shapes}
    print("Persons in the small samples:", ", ".join(f"{shape} {n:,}" for shape, n in small.items()), end=".\n\n")
    if "python" in options.interfaces:
        time_python(options, notes)
    if interfaces := [name for name in options.interfaces if name != "python"]:
        time_commands(options, interfaces, notes)
    print("\n".join(notes))


if __name__ == "__main__":
    main()
