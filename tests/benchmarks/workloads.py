"""Simulated tests for the benchmarks. Each is a folder with responses.parquet (wide) and items.csv."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

COVARIATES = [f"x{number:02}" for number in range(1, 31)]


@dataclass(frozen=True)
class Workload:
    n_persons: int
    n_items: int
    peer: str
    settings: dict = field(default_factory=dict)


WORKLOADS = {
    "rasch": Workload(200_000, 60, "theta-irt"),
    "twopl": Workload(200_000, 60, "theta-irt", {"model": "2pl"}),
    "booklets": Workload(200_000, 240, "mirt", {"model": "2pl"}),
    "regression": Workload(
        100_000, 40, "TAM", {"model": "2pl", "formula": f"~ 0 + item + {' + '.join(COVARIATES)} + (1 | id)"}
    ),
    "multilevel": Workload(20_000, 30, "glmm", {"formula": "~ 0 + item + ses + (1 | id) + (1 | school)"}),
    "crossed": Workload(10_000, 60, "glmm", {"formula": "~ f1 + f2 + f3 + (1 | id) + (1 | item)"}),
    "threedim": Workload(20_000, 60, "mirt", {"model": "2pl", "formula": "~ 0 + item + (0 + domain | id)"}),
}


def simulate(name, folder, scale, seed):
    workload, rng = WORKLOADS[name], np.random.default_rng(seed)
    n, numbers = int(workload.n_persons * scale), np.arange(workload.n_items)
    persons, items = {"id": np.arange(n)}, {"item": [f"i{number + 1:03}" for number in numbers]}
    slope = rng.lognormal(0.1, 0.3, len(numbers)) if "model" in workload.settings else np.ones(len(numbers))
    difficulty, theta = (
        rng.normal(size=len(numbers)),
        rng.normal(size=(1, n)) * (1.2 if name in ("rasch", "crossed") else 1),
    )
    if name == "booklets":
        persons["booklet"] = rng.integers(12, size=n)
    elif name == "regression":
        persons |= {covariate: rng.normal(size=n) for covariate in COVARIATES}
        theta += sum(rng.normal(0, 0.12) * persons[covariate] for covariate in COVARIATES)
    elif name == "multilevel":
        persons |= {"school": rng.integers(n // 40, size=n), "ses": rng.normal(size=n)}
        theta = 0.7**0.5 * theta + rng.normal(0, 0.3**0.5, n // 40)[persons["school"]] + 0.4 * persons["ses"]
    elif name == "crossed":
        items |= {feature: rng.integers(2, size=len(numbers)) for feature in ("f1", "f2", "f3")}
        difficulty = 0.4 * difficulty + 0.8 * items["f1"] - 0.5 * items["f2"] + 0.3 * items["f3"]
    elif name == "threedim":
        items["domain"] = np.repeat(["maths", "reading", "science"], 20)
        theta = np.linalg.cholesky([[1, 0.8, 0.7], [0.8, 1, 0.75], [0.7, 0.75, 1]]) @ rng.normal(size=(3, n))

    for number, item in enumerate(items["item"]):
        steps = [0, rng.uniform(0.3, 1.2)] if name == "booklets" and number % 6 == 0 else [0]
        logits = slope[number] * (theta[number * len(theta) // len(numbers)] - difficulty[number] - np.c_[steps])
        scores = (np.vstack([np.zeros(n), logits.cumsum(0)]) + rng.gumbel(size=(len(steps) + 1, n))).argmax(0)
        persons[item] = pl.Series(scores, dtype=pl.Int8)
        if name == "booklets":  # each booklet holds three of twelve blocks
            persons[item].scatter(np.flatnonzero(~np.isin((number // 20 - persons["booklet"]) % 12, (0, 1, 4))), None)
    folder.mkdir(parents=True)
    pl.DataFrame(persons).write_parquet(folder / "responses.parquet")
    pl.DataFrame(items).write_csv(folder / "items.csv")
