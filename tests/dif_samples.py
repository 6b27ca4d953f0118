"""Simulated tests with known DIF."""

import numpy as np
import polars as pl


def simulate(
    seed,
    n=3000,
    n_items=12,
    groups=("ref", "foc"),
    shares=None,
    means=(0, -0.5),
    shift=None,
    tilt=None,
    polytomous=(),
    schools=0,
    item_sd=0.0,
    by_school=False,
):
    """A 2PL and GPCM test: the responses, and the item table with the true slopes.

    shift, tilt : {(group, item number): size}; a shift is in logits harder, a tilt adds to the slope
    schools     : their number; each has its own weight, and its own effect on ability and (`item_sd`) on each item
    by_school   : whole schools belong to a group
    """
    random = np.random.default_rng(seed)
    a, b = random.lognormal(0.1, 0.25, n_items), random.uniform(-1.3, 1.0, n_items)
    school = np.arange(n) * max(schools, 1) // n
    shares = shares or np.full(len(groups), 1 / len(groups))
    group = random.choice(len(groups), n, p=shares)
    group = group[school] if by_school else group
    theta = random.normal(size=n)
    if schools:
        theta = 0.9 * theta + np.sqrt(0.19) * random.normal(size=schools)[school]
    theta += np.array(means)[group]
    weight = random.lognormal(0, 0.5, school[-1] + 1)[school] * random.lognormal(0, 0.3, n)
    persons = {"id": np.arange(n), "group": np.array(groups)[group], "school": school, "w": 40 * weight, "theta": theta}
    for item in range(n_items):
        harder, steeper = (np.array([(d or {}).get((g, item), 0) for g in groups])[group] for d in (shift, tilt))
        logit = a[item] * (theta - b[item]) - harder + steeper * (theta - b[item])
        logit += random.normal(0, item_sd, school[-1] + 1)[school]
        odds = np.column_stack([0 * logit, logit + 0.5, 2 * logit] if item in polytomous else [0 * logit, logit])
        persons[name(item)] = (odds + random.gumbel(size=odds.shape)).argmax(1).astype(np.int8)
    tops = [1 + (item in polytomous) for item in range(n_items)]
    return pl.DataFrame(persons), pl.DataFrame({"item": map(name, range(n_items)), "max_score": tops, "a": a, "b": b})


def name(item):
    return f"Q{item:02}"


def hide(data, items, where):
    """As if these items had not been given to the persons for whom the expression holds."""
    return data.with_columns(pl.when(~where).then(pl.col(name(item))) for item in items)
