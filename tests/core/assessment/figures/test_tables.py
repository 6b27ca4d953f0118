import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import hadamard

from datasets import outside
from eirm_core import InputError
from eirm_core.assessment.figures import sample as module
from eirm_core.assessment.figures.replication import Replication
from eirm_core.assessment.figures.settings import Tables
from eirm_core.assessment.figures.sheets import published, write_tables
from eirm_core.assessment.figures.tables import NUMBERS, tabulate
from eirm_core.assessment.figures.trends import MOVES, Scale, chained, trends
from eirm_core.data.readers.tables import read_table
from programme import students

VALUES = {"overall": ["pv1", "pv2", "pv3"]}
JACKKNIFE = Replication("jk2", zone="zone", half="half")
LEVELS = {"high": 600, "low": 450}


def sample(n=2000, seed=1):
    random = np.random.default_rng(seed)
    values = {name: 500 + 100 * pl.col("truth") + random.normal(0, 30, n) for name in VALUES["overall"]}
    return students(random, n).with_columns(**values, zone=pl.col("school") // 2, half=pl.col("school") % 2)


def table_of(persons, **settings):
    return tabulate(persons, VALUES, Tables(**settings), weight="w", school="school")


def pick(table, *columns, **key):
    return table.filter(**key)[columns or ("estimate", "se")].row(0)


def test_timss_new_zealand_has_its_published_mean_and_error():
    persons = pl.read_csv(outside("data", "timss2023-nzl-g8-math", "responses.csv"), infer_schema_length=None)
    tables = Tables(replication=Replication("jk2", zone="JKZONE", half="JKREP"))
    table = tabulate(persons, {"math": [f"BSMMAT0{k}" for k in range(1, 6)]}, tables, id="IDSTUD", weight="TOTWGT")
    found = pick(table, "estimate", "sampling_variance", "imputation_variance", "se", statistic="mean")
    assert_allclose(found, [485.4895, 15.3792, 0.9562, 4.0653], atol=1e-4)


def test_pisa_germany_has_its_published_means_and_errors():
    persons, weights = (
        pl.read_csv(outside("data", "pisa2012-deu", name)) for name in ("responses.csv", "replicate_weights.csv.gz")
    )
    values = {domain: [f"PV{k}{domain}" for k in range(1, 6)] for domain in ("MATH", "READ", "SCIE")}
    tables = Tables(replication=Replication("fay", weights="W_FSTR*"))
    table = tabulate(persons.join(weights, on="student"), values, tables, id="student", weight="W_FSTUWT")
    expected = [[513.5251, 2.8765], [507.6765, 2.8160], [524.1208, 2.9633]]
    assert_allclose(table.filter(statistic="mean")["estimate", "se"], expected, atol=1e-4)


@pytest.mark.parametrize(("method", "first_only"), [("jk2", False), ("jk2-half", True)])
def test_figures_equal_those_of_a_plain_loop_over_replicates(method, first_only, monkeypatch):
    monkeypatch.setattr(module, "ROWS", 300)
    persons = sample()
    replication = Replication(method, zone="zone", half="half", first_only=first_only)
    table = table_of(persons, by=("sex",), reference={"sex": "girl"}, levels=LEVELS, replication=replication)
    w, zone, half, boy = (column.to_numpy() for column in persons.select("w", "zone", "half", pl.col("sex") == "boy"))
    sides = (1, 0) if method == "jk2" else (1,)
    replicates = [np.where(zone == z, 2 * w * (half == side), w) for z in range(50) for side in sides]
    statistics = {
        "mean": lambda y, w: np.average(y, weights=w * boy),
        "sd": lambda y, w: np.cov(y, aweights=w * boy, ddof=0) ** 0.5,
        "low [450, 600)": lambda y, w: 100 * np.average((y >= 450) & (y < 600), weights=w * boy),
        "mean minus girl": lambda y, w: np.average(y, weights=w * boy) - np.average(y, weights=w * ~boy),
        "p75": lambda y, w: np.quantile(y, 0.75, weights=w * boy, method="inverted_cdf"),
    }
    for name, statistic in statistics.items():
        values = np.array(
            [[statistic(y, own) for own in (w, *replicates)] for y in persons[VALUES["overall"]].to_numpy().T]
        )
        within = ((values[:, 1:] - values[:, :1]) ** 2).sum(1) / len(sides)
        se = np.sqrt((within[0] if first_only else within.mean()) + 4 / 3 * values[:, 0].var(ddof=1))
        estimate, found = pick(table, group="boy", statistic=name)
        assert_allclose(estimate, values[:, 0].mean())
        assert_allclose(found, se, rtol=0.3 if name == "p75" else 1e-7)  # Woodruff's error is the smoother one


@pytest.mark.parametrize("school", ["school", None])
def test_the_default_jackknife_leaves_out_each_unit_in_turn(school, monkeypatch):
    monkeypatch.setattr(module, "ROWS", 130)
    persons = sample(3000 if school else 400).sample(fraction=1, shuffle=True, seed=1)
    table = tabulate(persons, {"t": ["pv1"]}, Tables(by="sex", reference={"sex": "girl"}), weight="w", school=school)
    y, w, boy = (column.to_numpy() for column in persons.select("pv1", "w", pl.col("sex") == "boy"))
    unit = persons[school or "id"].to_numpy()
    statistics = {
        "mean": lambda w: np.average(y, weights=w * boy),
        "sd": lambda w: np.cov(y, aweights=w * boy, ddof=0) ** 0.5,
        "mean minus girl": lambda w: np.average(y, weights=w * boy) - np.average(y, weights=w * ~boy),
    }
    for name, statistic in statistics.items():
        deviations = np.array([statistic(w * (unit != one)) - statistic(w) for one in np.unique(unit)])
        expected = np.sqrt((1 - 1 / len(deviations)) * deviations @ deviations)
        assert_allclose(pick(table, "se", group="boy", statistic=name), expected)


def with_replicates(persons, multipliers):
    return persons.with_columns(pl.Series(f"rw{k}", persons["w"] * column) for k, column in enumerate(multipliers.T))


@pytest.mark.parametrize("named", ["jk2", "jk2-half"])
def test_supplied_weights_show_whether_a_zone_has_one_replicate_or_two(named):
    persons = sample()
    change = (persons["zone"].to_numpy()[:, None] == np.arange(50)) * (2 * persons["half"].to_numpy()[:, None] - 1)
    for kind, multipliers in (("jk2-half", 1 + change), ("jk2", np.hstack([1 + change, 1 - change]))):
        expected = table_of(persons, replication=Replication(kind, zone="zone", half="half"))
        found = table_of(with_replicates(persons, multipliers), replication=Replication(named, weights="rw*"))
        assert_allclose(found["se", "df"], expected["se", "df"])


@pytest.mark.parametrize("fay", [0, 0.3, 0.5])
def test_supplied_weights_show_fays_factor(fay):
    """For a total, balanced replicates give exactly the sum of the zones' squared differences."""
    persons = sample().with_columns(w=1.0)
    signs = hadamard(64)[persons["zone"] + 1] * (2 * persons["half"].to_numpy()[:, None] - 1)
    persons = with_replicates(persons, 1 + (1 - fay) * signs)
    halves = persons["pv1"].to_numpy().reshape(50, 2, 20).sum(2)
    table = tabulate(persons, {"t": ["pv1"]}, Tables(replication=Replication("fay", weights="rw*")), weight="w")
    assert_allclose(table["se"][0], np.linalg.norm(np.diff(halves)) / 2000)
    for wrong in (Replication("fay", weights="rw*", fay=0.7), Replication("jk2", weights="rw*")):
        with pytest.raises(InputError, match="are not of the kind"):
            table_of(persons, replication=wrong)
    with pytest.raises(InputError, match="do not vary around the weight 'w'"):
        table_of(persons.with_columns(w=1 + pl.col("school") % 3), replication=Replication("fay", weights="rw*"))


def test_intervals_have_the_degrees_of_freedom_of_the_schools_or_of_the_values():
    persons = sample(160)
    one = tabulate(persons, {"t": ["pv1"]}, school="school").row(0, named=True)
    by_school = persons["pv1"].to_numpy().reshape(8, 20).mean(1)
    assert_allclose([one["lower"], one["upper"]], stats.ttest_1samp(by_school, 0).confidence_interval())
    census = tabulate(persons, VALUES, Tables(replication=Replication("census"))).row(0, named=True)
    assert_allclose(census["upper"] - census["estimate"], stats.t.ppf(0.975, 2) * census["se"])


def test_codes_take_their_labels_and_keep_their_order():
    labels = {"half": {"0": "second", "1": "first"}}
    for reference in ("1", "first"):
        gaps = table_of(sample(), by=("sex:half",), labels=labels, reference={"half": reference}).filter(table="gaps")
        assert gaps["group", "statistic"].rows() == [
            (f"{sex}:second", f"mean minus {sex}:first") for sex in ("boy", "girl")
        ]


def test_default_errors_match_the_spread_over_samples_of_schools():
    tables = [table_of(sample(1000, seed), percentiles=(10, 50)) for seed in range(300)]
    estimates, errors = np.array([table["estimate", "sampling_variance"].to_numpy().T for table in tables]).swapaxes(
        0, 1
    )
    assert_allclose(np.sqrt(errors.mean(0)), estimates.std(0), rtol=0.15)
    assert table_of(sample(), replication=Replication("census"))["sampling_variance"].max() == 0


def test_small_groups_are_suppressed_and_cannot_be_had_by_subtraction():
    row = pl.int_range(2000)
    persons = sample().with_columns(
        kind=pl.when(row % 400 == 0)
        .then(pl.lit("few"))
        .when(row % 10 == 1)
        .then(pl.lit("some"))
        .otherwise(pl.lit("most")),
        town=(pl.col("school") > 1).cast(pl.Float64),
    )

    def hidden(**settings):
        table = table_of(persons, by=("kind", "town", "sex:kind"), **settings)
        assert table.filter("suppressed").select("n", *NUMBERS).count().sum_horizontal().item() == 0
        return set(table.filter("suppressed")["group"])

    assert hidden(complementary=False) == {"few", "0", "boy:few", "girl:few"}
    assert hidden() - hidden(complementary=False) == {"1", "some", "girl:some"}  # the few are all girls


def test_a_trends_error_adds_the_links_effect_on_each_figure():
    persons, scale, (shift, stretch) = sample(20_000), Scale(480, 90), (0.03, 0.02)
    before = table_of(persons, by=("sex",), levels=LEVELS)
    theta = (pl.col(VALUES["overall"]) - 480) / 90
    after = table_of(persons.with_columns((theta * (1 + stretch) + shift) * 90 + 480), by=("sex",), levels=LEVELS)
    figures = pl.concat([before.with_columns(cycle=pl.lit("1")), after.with_columns(cycle=pl.lit("2"))])
    found = trends(
        figures, pl.DataFrame([("2", "overall", "u", shift, stretch)], MOVES, orient="row"), {"overall": scale}, "2"
    )
    assert_allclose(found["link_error"], found["change"].abs(), rtol=0.1, atol=0.15)
    assert_allclose(found["se"] ** 2, before["se"] ** 2 + after["se"] ** 2 + found["link_error"] ** 2)


def test_link_errors_chain_by_unit():
    """Anchors that keep the base's values tie a cycle to it directly; those from the second cycle add its error."""

    def moves(cycle, origin, earlier, shifts):
        jackknife = pl.DataFrame({"domain": "d", "unit": ["u", "v"], "shift": shifts, "stretch": 0.0})
        return chained(jackknife, pl.DataFrame({"domain": "d", "cycle": origin}), earlier, cycle)

    second = moves("2", ["1", "1"], pl.DataFrame(schema=MOVES), [0.1, -0.1])
    for origin, expected in ((["1", "1"], 0.3), (["2", "2"], 0.4), (["1", "2"], 0.35)):
        assert_allclose(moves("3", origin, second, [0.3, -0.3])["shift"], [expected, -expected])


def test_the_three_formats_agree_and_labels_stay_text(tmp_path):
    table = table_of(sample().with_columns(pl.col("sex").replace({"boy": "=1+1", "girl": "{=A1}"})), by=("sex",))
    write_tables(published(table, table.clear()), tmp_path)
    means = pl.read_parquet(tmp_path / "means.parquet")
    for other in (read_table(tmp_path / "means.csv"), pl.read_excel(tmp_path / "tables.xlsx", sheet_name="means")):
        assert other["group"].to_list() == means["group"].to_list() == ["all", "all", "=1+1", "=1+1", "{=A1}", "{=A1}"]
        assert_allclose(other["estimate", "se"], means["estimate", "se"])
    assert "'=1+1" in (tmp_path / "means.csv").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: {"by": ("sexx",)}, "Did you mean 'sex'"),
        (lambda: {"by": ("sex",), "reference": {"sex": "female"}}, "'female' is not a value of 'sex'"),
        (lambda: {"percentiles": (0,)}, "between 0 and 100"),
        (lambda: {"levels_in": {"maths": LEVELS}}, "'maths', which is not a domain"),
        (lambda: {"replication": Replication("fay")}, "takes `weights`"),
        (lambda: {"replication": Replication(zone="zone", half="half")}, "'groups' takes no columns"),
        (lambda: {"replication": Replication("fay", weights="rw*")}, "matches 0 columns"),
        (lambda: {"replication": Replication("fay", weights="s*")}, "'sex', 'ses' must hold replicate weights"),
        (lambda: {"replication": Replication("jk2", zone="half", half="zone")}, "zones of two halves"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        table_of(sample(), **settings())


def test_a_lone_name_stands_for_a_list_of_one():
    persons = pl.DataFrame({"id": range(80), "sex": ["f", "m"] * 40, "score": np.arange(80.0)})
    table = tabulate(persons, {"overall": "score"}, Tables(by="sex", percentiles=50))
    assert table.filter(statistic="mean")["group", "estimate"].rows() == [("all", 39.5), ("f", 39), ("m", 40)]
    with pytest.raises(InputError, match="no persons"):
        tabulate(persons.clear(), {"overall": "score"})
