"""A simulated testing programme with a known trend, and item parameters as TAM and mirt print them."""

import io
import json

import numpy as np
import polars as pl

from datasets import ROOT

PEERS = json.loads((ROOT / "tests" / "data" / "peer_parameters" / "peers.json").read_text())
MEANS = (0.0, 0.15, 0.4)
GAP, SES, SCHOOL_SD, STUDENT_SD = 0.3, 0.4, 0.35, 0.82
SD = np.sqrt(GAP**2 / 4 + SES**2 + SCHOOL_SD**2 + STUDENT_SD**2)
DRIFTERS = ({}, {"i13": 0.9, "i20": 0.8}, {"i31": 1.0, "i38": 0.9})


def peer_table(name):
    return pl.read_csv(io.StringIO(PEERS[name]["table"]), null_values="NA").rename({"": "item"}, strict=False)


def true_items(random, n, rasch=False):
    a = np.ones(n) if rasch else random.uniform(0.8, 1.6, n)
    return pl.DataFrame({"item": [f"i{k}" for k in range(n)], "a": a, "b": random.normal(0.2, 0.8, n)})


def students(random, n, mean=0.0):
    school, boy, ses = np.arange(n) // 20, random.integers(0, 2, n), random.normal(size=n)
    theta = mean + GAP * (boy - 0.5) + SES * ses + random.normal(0, SCHOOL_SD, school[-1] + 1)[school]
    columns = {
        "id": [f"pupil-{k}" for k in range(n)],
        "school": school,
        "sex": np.array(["girl", "boy"])[boy],
        "ses": ses,
    }
    return pl.DataFrame(columns | {"w": random.uniform(1, 2, n), "truth": theta + random.normal(0, STUDENT_SD, n)})


def answered(random, persons, items, theta=None):
    theta = persons["truth"].to_numpy()[:, None] if theta is None else theta
    logit = items["a"].to_numpy() * (theta - items["b"].to_numpy())
    scores = (random.logistic(size=logit.shape) < logit).astype(np.int8)
    return persons.hstack(pl.DataFrame(scores, items["item"].to_list(), orient="row"))


def three_cycles(seed, n=2000, rasch=False, wobble=0.08):
    """Responses and item tables. Each cycle has 36 items and passes 24 on; every unit wobbles, and two items jump."""
    random = np.random.default_rng(seed)
    pool = true_items(random, 60, rasch).with_columns(unit=pl.format("u{}", pl.int_range(pl.len()) // 2))
    for number, (mean, drifters) in enumerate(zip(MEANS, DRIFTERS, strict=True)):
        pool = pool.with_columns(pl.col("b") + pl.col("item").replace_strict(drifters, default=0.0))
        items = pool.with_columns(pl.col("b") + random.normal(0, wobble, 30).repeat(2)).slice(12 * number, 36)
        yield answered(random, students(random, n, mean), items), items.select("item", "unit")
