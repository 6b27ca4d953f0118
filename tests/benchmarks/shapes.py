"""Simulated tests of unusual shapes. `data, items, settings = simulate(name)` suits `fit(data, items, **settings)`.

Besides the responses, every frame has `id`, `sex`, `school` and `weight`, which have no effect unless a shape says so.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

PREDICTORS = [f"x{number:04}" for number in range(1, 1001)]
ADAPTIVE_LENGTH = 30


@dataclass(frozen=True)
class Shape:
    n_persons: int
    n_items: int
    settings: dict = field(default_factory=dict)
    n_categories: int = 2


SHAPES = {
    "short": Shape(20_000, 5, {"model": "2pl"}),
    "long": Shape(1_000, 2_000, {"model": "2pl"}),
    "adaptive": Shape(10_000, 600, {"model": "2pl"}),
    "ratings": Shape(5_000, 20, {"model": "gpcm"}, n_categories=7),
    "groups": Shape(10_000, 30, {"model": "2pl", "group": "region"}),
    "predictors": Shape(5_000, 30, {"model": "2pl", "formula": f"~ 0 + item + {' + '.join(PREDICTORS)} + (1 | id)"}),
    "schools": Shape(5_000, 30, {"model": "rasch", "formula": "~ 0 + item + (1 | id) + (1 | school)"}),
}


def simulate(name, scale=1.0, seed=9):
    """The wide frame, the item table and the keywords of `fit`. `scale` multiplies the number of persons."""
    shape, rng = SHAPES[name], np.random.default_rng(seed)
    slopes = rng.lognormal(0.1, 0.25, shape.n_items) if shape.settings["model"] != "rasch" else np.ones(shape.n_items)
    difficulties = rng.normal(size=shape.n_items)
    steps = np.linspace(-1, 1, shape.n_categories - 1) if shape.n_categories > 2 else np.zeros(1)
    persons, theta = population(name, max(1, round(shape.n_persons * scale)), rng)

    def answer(item):
        """Everyone's score on one item, or on an item each, by the generalised partial credit model."""
        logits = slopes[item] * (theta - difficulties[item] - steps[:, None])
        chances = np.exp(np.vstack([np.zeros(len(theta)), logits.cumsum(0)])).cumsum(0)
        return (chances < rng.random(len(theta)) * chances[-1]).sum(0).astype(np.int8)

    if name == "adaptive":
        scores = adaptive_test(answer, slopes, difficulties, len(theta), rng)
    else:
        scores = np.array([answer(item) for item in range(shape.n_items)])
    names = [f"i{number + 1:04}" for number in range(shape.n_items)]
    responses = pl.DataFrame(dict(zip(names, scores, strict=True))).select(pl.all().replace(-1, None))
    items = pl.DataFrame({"item": names, "max_score": shape.n_categories - 1})
    return pl.DataFrame(persons).hstack(responses), items, {"id": "id", **shape.settings}


def population(name, n, rng):
    """The person columns and the abilities."""
    theta = rng.normal(size=n)
    persons = {
        "id": np.arange(n),
        "sex": rng.choice(["f", "m"], n),
        "school": np.arange(n) // 25,
        "weight": rng.uniform(0.5, 2, n),
    }
    if name == "groups":
        region = np.arange(n) * 500 // n
        persons["region"] = np.char.mod("r%03d", region)
        theta = rng.normal(0, 0.4, 500)[region] + rng.uniform(0.8, 1.2, 500)[region] * theta
    elif name == "predictors":
        values = rng.normal(size=(len(PREDICTORS), n))
        persons |= dict(zip(PREDICTORS, values, strict=True))
        theta += rng.normal(0, 0.02, len(PREDICTORS)) @ values
    elif name == "schools":  # nine schools in ten have one student, and the others ten
        persons["school"] = np.repeat(np.arange(n), np.where(np.arange(n) % 10, 1, 10))[:n]
        theta = 0.7**0.5 * theta + rng.normal(0, 0.3**0.5, n)[persons["school"]]
    return persons, theta


def adaptive_test(answer, slopes, difficulties, n, rng):
    """Scores (n_items, n_persons), -1 where not given. Each item is drawn from those near the running estimate."""
    scores, everyone = np.full((len(slopes), n), -1, np.int8), np.arange(n)
    by_difficulty, estimate, precision = np.argsort(difficulties), np.zeros(n), np.ones(n)
    for _ in range(ADAPTIVE_LENGTH):
        item, waiting = np.zeros(n, int), everyone
        while len(waiting):  # nobody gets an item twice
            rank = np.searchsorted(difficulties[by_difficulty], estimate[waiting]) + rng.normal(0, 60, len(waiting))
            item[waiting] = by_difficulty[(len(slopes) - 1 - abs(len(slopes) - 1 - abs(rank))).astype(int)]
            waiting = waiting[scores[item[waiting], waiting] >= 0]
        scores[item, everyone] = answer(item)
        expected = 1 / (1 + np.exp(-slopes[item] * (estimate - difficulties[item])))
        precision += slopes[item] ** 2 * expected * (1 - expected)
        estimate += slopes[item] * (scores[item, everyone] - expected) / precision
    return scores
