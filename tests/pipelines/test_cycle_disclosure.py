"""One cycle with a DIF scan, several models and a publication: what its parts share, and what they keep back."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from command_line import eirm
from cycle_runs import local_servers, results, tracked
from datasets import outside
from eirm_core import InputError, load_fit
from programme import answered, students, true_items

pytestmark = pytest.mark.slow

CYCLE = """
programme: private
cycle: 1
responses: responses.csv
items: items.csv
models:
  - {name: scale, formula: ~ 0 + item + (0 + strand | id)}
  - {name: schools, formula: ~ 0 + item + (1 | id) + (1 | school), weight: w}
  - {name: languages, group: language, formula: ~ 0 + item + region + (1 | id)}
dif: {groups: [region, sex, language], free_misfit: true}
publication:
  tables: {by: [sex, region, "region:sex"]}
"""
ROW = np.arange(2000)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with local_servers(tmp_path_factory.mktemp("disclosure")) as folder:
        yield folder


@pytest.fixture(scope="module")
def wide():
    """Girls are far stronger in one strand. The last student has a school to herself, and three are a region.

    Four have no sex on record, and five speak a rare language, by which nothing is tabulated.
    """
    random = np.random.default_rng(1)
    region = np.select([ROW < 3, ROW < 303, ROW < 1000], ["tiny", "small", "north"], "south")
    school = pl.Series([f"SCHOOL{number}" for number in np.append(ROW[:-1] // 40, 99)])
    persons, items = students(random, 2000).with_columns(region=region, school=school), true_items(random, 20, True)
    theta = persons["truth"].to_numpy()[:, None] + random.normal(0, 0.5, (2000, 2))
    theta[:, 1] += persons["sex"].to_numpy() == "girl"
    language = np.select([ROW % 400 == 7, ROW % 3 == 0], ["rare", "second"], "first")
    persons = persons.with_columns(pl.when(pl.lit(ROW % 500 != 9)).then("sex"), language=language)
    return answered(random, persons, items, theta[:, 10 * [0, 1]])


@pytest.fixture(scope="module")
def run(home, wide):
    wide.write_csv(home / "responses.csv")
    pl.DataFrame({"item": [f"i{k}" for k in range(20)], "strand": 10 * ["x", "y"]}).write_csv(home / "items.csv")
    (home / "cycle.yaml").write_text(CYCLE)
    done = eirm("run", home / "cycle.yaml")
    assert done.returncode == 0, done.stderr
    return results(done)


def test_the_design_of_one_model_holds_for_the_scan_and_the_tables(run):
    settings = json.loads((run / "dif" / "dif.json").read_text())["settings"]
    assert (settings["weight"], settings["cluster"]) == ("w", ["school"])
    assert pl.read_parquet(run / "publication" / "tables" / "means.parquet")["df"].max() < 60


def test_a_groups_strength_in_one_domain_is_no_dif(run):
    assert not pl.read_csv(run / "dif" / "dif.csv")["flagged"].any()
    boys = pl.read_csv(run / "dif" / "groups.csv").filter(variable="sex", is_reference=False)
    assert boys["domain"].to_list() == ["x", "y"]
    assert boys["mean"].product() < 0


def test_the_dif_files_hold_no_size_or_ability_of_a_suppressed_group(run):
    is_hidden = pl.col("group").is_in(["tiny", "small"])
    groups = pl.read_csv(run / "dif" / "groups.csv").filter(variable="region")
    assert groups.filter(is_hidden)["n", "mean", "sd"].count().row(0) == (0, 0, 0)
    assert groups.filter(~is_hidden)["mean"].count() == 4
    pairs = pl.read_csv(run / "dif" / "dif.csv").filter(group="small")
    assert pairs["n", "mh_n", "effect_at", "flagged"].count().row(0) == (0, 0, 0, 20)
    assert pl.read_parquet(run / "dif" / "tables" / "curves.parquet").filter(is_hidden).is_empty()
    assert not (run / "dif" / "freed" / "region" / "parameters.csv").exists()
    assert (run / "dif" / "freed" / "sex" / "parameters.csv").exists()


def test_no_handful_of_students_is_left_over_when_the_dif_groups_are_taken_from_the_total(run):
    groups = pl.read_csv(run / "dif" / "groups.csv").filter(domain="x")
    assert (
        groups.filter(variable="sex")["n"].sum() == groups.filter(variable="sex").drop_nulls("group")["n"].sum() == 2000
    )
    curves = pl.read_parquet(run / "dif" / "tables" / "curves.parquet")
    assert set(curves.filter(variable="sex")["group"]) == {"boy", "girl"}
    assert set(curves.filter(variable="language")["group"]) == {"first"}
    assert groups.filter(variable="language").drop_nulls("n")["group"].to_list() == ["first"]


def test_the_report_shows_no_term_of_a_suppressed_group(run):
    page = (run / "report.html").read_text()
    assert "region[south]" in page
    assert not [label for label in ("[tiny]", "[small]", "rare", "[second]") if label in page]


def test_only_the_confidential_files_name_a_school(run, home, wide, tmp_path):
    client, runs = tracked(home, "private")
    shared = [*run.rglob("*.*"), *(home / "eirm-work" / "artifacts").rglob("*.*")]
    naming = {
        file.name
        for file in shared
        if "SCHOOL" in (pl.read_parquet(file).write_csv() if file.suffix == ".parquet" else file.read_text("latin-1"))
    }
    assert naming == {"named_effects.parquet"}
    assert load_fit(run / "models" / "schools").random_effects("school")["school"].n_unique() == 51
    copy = load_fit(client.download_artifacts(runs["schools"].info.run_id, "", str(tmp_path)))
    assert copy.effects["unit", "estimate"].count().row(0) == (0, 50)
    assert copy.scores("eap", wide).height == 2000
    with pytest.raises(InputError, match="keeps some effects of 'school' back"):
        copy.predict(wide)


def test_each_model_has_its_own_item_fit(home):
    """TAM's msq.itemfit gives M1PTI21 of FIMS an outfit of 1.492 in the Rasch model."""
    folder = outside("data", "fims-aus-jpn")
    (home / "fims.yaml").write_text(
        f"{{programme: fims, cycle: 1, responses: '{folder / 'responses.csv'}', items: '{folder / 'items.csv'}',"
        " layout: {id: student}, models: [{name: rasch}, {name: slopes, model: 2pl}], dif: {groups: [country]}}"
    )
    run = results(eirm("run", home / "fims.yaml"))
    files = (run / place / "item-fit.csv" for place in ("models/rasch", "dif", "models/slopes"))
    assert_allclose(
        [pl.read_csv(file).filter(item="M1PTI21")["outfit"].item() for file in files], [1.492, 1.492, 1], atol=0.005
    )
