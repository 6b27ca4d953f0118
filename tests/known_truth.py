"""Draws a programme of two cycles, publishes it, and sets each figure against the truth.

A published scale is defined by its items' published parameters. So a student's true score is the one that endless
responses to this cycle's items would get with those parameters, and a trend's truth is on the first cycle's scale.
"""

import itertools

import numpy as np
import polars as pl
from scipy import linalg, special, stats

from eirm_core import Replication, Tables
from eirm_jobs.publication.settings import Linking
from programme import answered, true_items
from publisher import Conditioning, Programme

LINKS = ("fixed", "concurrent", "mean-mean", "mean-sigma", "haebara", "stocking-lord")
REPLICATIONS = {
    "groups": Replication(),
    "jk2": Replication("jk2", zone="zone", half="half"),
    "jk2-half": Replication("jk2-half", zone="zone", half="half"),
    "jk2 supplied": Replication("jk2", weights="jk*"),
    "fay": Replication("fay", weights="fay*"),
}
LEVELS, PERCENTILES = {"basic": 430, "high": 580}, (10, 50, 90)
N_SCHOOLS, SCHOOL_SIZE, N_REGIONS = 140, 14, 14
SCHOOL_SD, SES, GAP, STUDENT_SDS, WOBBLE = 0.35, 0.35, 0.3, (0.72, 0.88), 0.08
THETA = np.linspace(-8, 8, 1601)


def sample(random, mean, regions):
    """Boys score higher and vary more. Schools fall into the regions by chance, and pair up in zones."""
    school = np.repeat(np.arange(N_SCHOOLS), SCHOOL_SIZE)
    region, sex, ses = (
        random.integers(0, N_REGIONS, N_SCHOOLS)[school],
        random.integers(0, 2, len(school)),
        random.normal(size=len(school)),
    )
    truth = mean + regions[region] + GAP * sex + SES * ses + random.normal(0, SCHOOL_SD, N_SCHOOLS)[school]
    truth += random.normal(0, np.take(STUDENT_SDS, sex))
    weight = random.uniform(1, 2, N_SCHOOLS)[school] * random.uniform(1, 1.3, len(school))
    zone, side = school // 2, 2 * (school % 2) - 1
    jackknife = {f"jk{z}": weight * (1 + side * (zone == z)) for z in range(N_SCHOOLS // 2)}
    fay = {f"fay{r}": weight * (1 + side * signs[zone + 1] / 2) for r, signs in enumerate(linalg.hadamard(128))}
    columns = {"id": np.arange(len(school)), "school": school, "zone": zone, "half": school % 2, "region": region}
    return pl.DataFrame(columns | {"sex": sex, "ses": ses, "w": weight, "truth": truth} | jackknife | fay)


def population(mean, regions):
    """What the sample was drawn from: each region and sex as a density on a grid."""
    region, sex, theta = (axis.ravel() for axis in np.meshgrid(range(N_REGIONS), (0, 1), THETA, indexing="ij"))
    sd = np.sqrt(SCHOOL_SD**2 + SES**2 + np.take(STUDENT_SDS, sex) ** 2)
    density = stats.norm.pdf(theta, mean + regions[region] + GAP * sex, sd)
    return pl.DataFrame({"region": region, "sex": sex, "truth": theta, "w": density})


def true_scores(items, bank):
    """The reported score for each of THETA: where the likelihood equation holds in expectation."""
    used = items.select("item").join(bank.items, on="item", maintain_order="left")

    def weighted_score(table, theta):
        return special.expit(table["a"].to_numpy() * (theta[:, None] - table["b"].to_numpy())) @ used["a"].to_numpy()

    scale, wider = bank.scales["overall"], 2 * THETA
    return scale.intercept + scale.slope * np.interp(weighted_score(items, THETA), weighted_score(used, wider), wider)


def true_figures(persons, scores):
    y, w = np.interp(persons["truth"], THETA, scores), persons["w"].to_numpy()
    groups = {("all", "all"): np.ones(len(y), bool)}
    groups |= {
        (by, str(code)): (persons[by] == code).to_numpy() for by in ("sex", "region") for code in persons[by].unique()
    }
    figures = {}
    for group, rows in groups.items():
        own = {"mean": np.average(y[rows], weights=w[rows]), "sd": np.cov(y[rows], aweights=w[rows], ddof=0) ** 0.5}
        own |= {f"p{p}": np.quantile(y[rows], p / 100, weights=w[rows], method="inverted_cdf") for p in PERCENTILES}
        shares = 100 * np.bincount(np.digitize(y[rows], list(LEVELS.values())), w[rows], 3) / w[rows].sum()
        own |= dict(zip(("below the levels [-inf, 430)", "basic [430, 580)", "high [580, inf)"), shares, strict=True))
        figures |= {(*group, name): value for name, value in own.items()}
    for first, second in itertools.permutations(groups, 2):
        if first[0] == second[0]:
            figures[*first, f"mean minus {second[1]}"] = figures[*first, "mean"] - figures[*second, "mean"]
    return figures


def errors_of(folder, seed):
    """A row for each figure that two cycles publish, as a sample and as a census."""
    random, link, replication = np.random.default_rng([17, seed]), LINKS[seed % 6], list(REPLICATIONS)[seed % 5]
    model = ("2pl", "rasch")[seed // 30 % 2]
    pool = true_items(random, 54, model == "rasch").with_columns(unit=pl.int_range(pl.len()) // 2)
    regions, cycles = random.normal(0, 0.3, N_REGIONS), []
    for number, mean in enumerate((0, random.uniform(-0.3, 0.3))):
        items = pool.with_columns(pl.col("b") + random.normal(0, WOBBLE, 27).repeat(2)).slice(12 * number, 42)
        cycles.append((answered(random, sample(random, mean, regions), items), items, population(mean, regions)))

    programme, rows = Programme(folder / str(seed), model, cluster=("school",)), []
    for design, method in ((replication, REPLICATIONS[replication]), ("census", Replication("census"))):
        tables = Tables(by=("sex", "region"), percentiles=PERCENTILES, levels=LEVELS, replication=method)
        bank, scores, on_first_scale = None, [], []
        for number, (wide, items, everyone) in enumerate(cycles):
            values = Conditioning(seed=2 * seed + number, background=("ses",))
            settings = {"school": (), "link": Linking(link), "plausible_values": values, "tables": tables}
            bank = programme.run(number, (wide, items["item", "unit"]), bank, **settings).bank
            persons = wide if design == "census" else everyone
            scores.append(true_scores(items, bank))
            on_first_scale.append(true_figures(persons, scores[0]))
            rows += compared(bank.figures.filter(cycle=str(number)), true_figures(persons, scores[-1]), design)
        changes = {
            key: value - on_first_scale[0][key] for key, value in on_first_scale[1].items() if key in on_first_scale[0]
        }
        trends = programme.table("tables/trends").with_columns(estimate="change")
        rows += compared(trends, changes, design, "trend in ")
    names = ["design", "kind", "by", "statistic", "group", "z", "covered"]
    return pl.DataFrame(rows, names, orient="row").with_columns(seed=seed, link=pl.lit(link))


def compared(table, truth, design, prefix=""):
    kinds = {"mean": "mean", "sd": "sd"} | {f"p{p}": "percentile" for p in PERCENTILES}
    shown = table.filter(~pl.col("suppressed"), pl.col("se") > 0)
    for *key, estimate, se, lower, upper in shown[
        "by", "group", "statistic", "estimate", "se", "lower", "upper"
    ].rows():
        kind, true = kinds.get(key[2], "gap" if "minus" in key[2] else "level"), truth[tuple(key)]
        yield design, prefix + kind, key[0], key[2], key[1], (estimate - true) / se, lower <= true <= upper
