"""Where a publication's features meet: each case has a truth that the figures must find."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from eirm_core import Replication, Tables
from eirm_jobs.publication.settings import Linking
from programme import answered, students, true_items
from publisher import Conditioning, Programme

CENSUS = Replication("census")
PLAIN = {"weight": None, "school": (), "plausible_values": Conditioning()}


def with_truth(random, n, truth, n_items=12, **columns):
    persons = students(random, n).with_columns(**{name: pl.Series(own) for name, own in columns.items()}, truth=truth)
    items = true_items(random, n_items)
    return answered(random, persons, items), items.select("item")


def standardised(truth):
    return 500 + 100 * (truth - truth.mean()) / truth.std()


def published(programme, by, statistic="mean"):
    return programme.table("tables/means").filter(by=by, statistic=statistic)["estimate"].to_numpy()


def test_many_numeric_codes_and_the_cells_of_three_columns_keep_their_means(tmp_path):
    random = np.random.default_rng(1)
    region, (a, b, c) = random.integers(0, 16, 8000), random.integers(0, 2, (3, 8000))
    truth = random.permutation(np.linspace(-0.7, 0.7, 16))[region] + 0.6 * (a ^ b) + random.normal(size=8000)
    programme = Programme(tmp_path, weight=None)
    tables = Tables(by=("region", "a:b:c"))
    programme.run(0, with_truth(random, 8000, truth, region=region, a=a, b=b, c=c), **PLAIN, tables=tables)
    for by, group in (("region", region), ("a:b:c", 4 * a + 2 * b + c)):
        true = np.bincount(group, standardised(truth)) / np.bincount(group)
        assert_allclose(np.polyfit(true, published(programme, by), 1)[0], 1, atol=0.06)


def test_groups_keep_their_own_spread(tmp_path):
    random = np.random.default_rng(2)
    wide = np.arange(8000) % 2
    truth = random.normal(size=8000) * (0.7 + 0.5 * wide)
    programme = Programme(tmp_path, weight=None)
    programme.run(0, with_truth(random, 8000, truth, kind=wide), **PLAIN, tables=Tables(by=("kind",)))
    assert_allclose(published(programme, "kind", "sd"), standardised(truth).reshape(-1, 2).std(0), atol=3)


def test_a_group_that_took_one_domain_keeps_its_mean_there_and_has_none_in_the_other(tmp_path):
    random = np.random.default_rng(3)
    track, items = np.arange(2400) % 3, true_items(random, 20).with_columns(domain=pl.Series(10 * ["x", "y"]))
    theta = random.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 2400) + (track == 0)[:, None]
    wide = answered(random, students(random, 2400).with_columns(track=track), items, theta[:, 10 * [0, 1]])
    wide = wide.with_columns(pl.when(pl.col("track") > 0).then(pl.col(items["item"][1::2].to_list())))
    programme = Programme(tmp_path, formula="~ 0 + item + (0 + domain | id)", weight=None)
    programme.run(0, (wide, items["item", "domain"]), **PLAIN, tables=Tables(by=("track",)))
    means = programme.table("tables/means").filter(by="track", statistic="mean")
    assert_allclose(means.filter(domain="x")["estimate"], standardised(theta[:, 0]).reshape(-1, 3).mean(0), atol=5)
    assert means.filter(domain="y")["note"][0] == "fewer than 3 of its students responded in this domain"


def vertical_scale(random, items, grade_codes):
    """Three grades that take different forms, with exactly the same means in every cycle."""
    grade, residual = np.repeat(np.arange(3), 1000), random.normal(0, 0.8, (3, 1000))
    truth = np.array([-1.5, 0, 1.2])[grade] + (residual - residual.mean(1, keepdims=True)).ravel()
    wide = answered(random, students(random, 3000).with_columns(truth=truth, grade=np.array(grade_codes)[grade]), items)
    for k, name in enumerate(items["item"]):
        wide = wide.with_columns(pl.when(pl.Series((k >= 12 * grade) & (k < 12 * grade + 20))).then(name))
    return wide, items.select("item")


@pytest.mark.parametrize(
    "model", [{"group": "grade"}, {"formula": "~ 0 + item + factor(grade) + (1 | id) + (1 | school)"}], ids=list
)
def test_a_concurrent_link_keeps_an_unchanged_vertical_scale(model, tmp_path):
    random = np.random.default_rng(4)
    items = true_items(random, 44).with_columns(b=np.linspace(-2, 1.8, 44) + random.normal(0, 0.5, 44))
    programme, bank = Programme(tmp_path, weight=None, **model), None
    settings = PLAIN | {"link": Linking("concurrent"), "tables": Tables(by=("grade",), replication=CENSUS)}
    for cycle, codes in enumerate(([3, 5, 7], [3.0, 5.0, 7.0])):
        bank = programme.run(cycle, vertical_scale(random, items, codes), bank, **settings).bank
    assert_allclose(programme.table("tables/trends").filter(statistic="mean")["change"], [0] * 4, atol=4)


def test_a_population_may_be_coded_with_decimals(tmp_path):
    random = np.random.default_rng(5)
    land = np.arange(1200) // 600 + 1.0
    truth = random.normal(land)
    programme = Programme(tmp_path)
    programme.run(0, with_truth(random, 1200, truth, land=land), plausible_values=Conditioning(population="land"))
    assert programme.table("tables/means").filter(by="land", statistic="mean")["group"].to_list() == ["1", "2"]
    assert_allclose(published(programme, "land"), standardised(truth).reshape(2, -1).mean(1), atol=6)


@pytest.mark.parametrize(
    ("model", "replication"),
    [
        ({"formula": "~ 0 + item + (1 | id) + (1 | school)"}, Replication()),
        ({"cluster": ("school",)}, Replication()),
        ({}, Replication("jk2", zone="zone", half="half")),
    ],
)
def test_schools_count_wherever_the_cycle_names_them(model, replication, tmp_path):
    random = np.random.default_rng(6)
    school = np.arange(2000) // 20
    truth = random.normal(0, 0.7, 100)[school] + random.normal(0, 0.7, 2000)
    data = with_truth(random, 2000, truth, zone=school // 2, half=school % 2, sector=np.minimum(school // 2, 2))
    programme = Programme(tmp_path, weight=None, **model)
    summary = programme.run(0, data, **PLAIN, tables=Tables(by=("sector",), replication=replication)).summary
    by_school = standardised(truth).reshape(100, 20).mean(1)
    expected = np.linalg.norm(np.diff(by_school.reshape(50, 2))) / 100 if replication.zone else by_school.std() / 10
    assert_allclose(summary["standard_error"], expected, rtol=0.1)
    assert programme.table("tables/means").filter(by="sector")["note"][0] == "fewer than 3 schools"


def test_the_errors_of_drift_allow_for_what_schools_taught(tmp_path):
    """No item drifts, but each is easier in some schools than in others."""
    random = np.random.default_rng(7)
    items, programme, bank = true_items(random, 60), Programme(tmp_path, cluster=("school",)), None
    for cycle in range(2):
        persons = students(random, 2400).with_columns(school=np.arange(2400) // 60)
        theta = persons["truth"].to_numpy()[:, None] + random.normal(0, 0.7, (40, 60))[persons["school"]]
        data = answered(random, persons, items, theta), items.select("item")
        bank = programme.run(cycle, data, bank, link=Linking("haebara")).bank
    found = pl.read_csv(programme.out / "link_items.csv")
    assert_allclose((found["drift"] / found["se_drift"]).std(), 1, atol=0.25)
    assert found["released"].sum() <= 2


def test_the_bank_and_the_regressions_keep_a_suppressed_population_back(tmp_path):
    random = np.random.default_rng(8)
    land = np.minimum(np.arange(1200) // 40, 11) // 5 + (np.arange(1200) >= 40)
    programme = Programme(tmp_path, group="land", reference="3")
    data = with_truth(random, 1200, random.normal(size=1200), land=land)
    bank = programme.run(0, data, plausible_values=Conditioning(population="land")).bank
    assert bank.covariance["term"].str.contains("item").all()
    assert bank.figures.filter(by="land", statistic="mean")["suppressed"].to_list() == [True, True, False, False]
    regressions = pl.read_csv(programme.out / "regressions.csv")
    assert regressions["students", "student_variance"].null_count().row(0) == (2, 2)
