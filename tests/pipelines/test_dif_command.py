import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from command_line import eirm
from dif_samples import simulate
from eirm_core import load_dif
from spark_cluster import shared_session

FORMULA = "=1+1</script><b>"


@pytest.fixture
def dif(tmp_path):
    data, items = simulate(1, n=5000, groups=("ref", FORMULA), shift={(FORMULA, 0): 1.0}, polytomous=[3], schools=100)
    data.with_columns(parity=pl.col("id") % 2).write_csv(tmp_path / "responses.csv")
    items.write_csv(tmp_path / "items.csv")

    def dif(*options, out="out"):
        files = (tmp_path / "responses.csv", "--items", tmp_path / "items.csv", "--out", tmp_path / out)
        return eirm("dif", *files, "--id", "id", *options)

    return dif


def test_a_scan_of_two_variables_writes_its_table_and_its_page(dif, tmp_path):
    options = ("--group", "group", "--group", "Parity", "--reference", "group=ref", "--delta", 1.1, 1.6)
    done = dif(*options, "--fit-statistics", "--free-misfit", "--explain", "~ max_score")
    assert done.returncode == 0, done.stderr
    assert "1 of 24 pairs" in done.stdout
    out = tmp_path / "out"
    flagged = pl.read_csv(out / "dif.csv").filter("flagged")
    assert flagged.select("item", "group", "ets_class").rows() == [("Q00", f"'{FORMULA}", "C-")]
    assert flagged["mh_delta"][0] == pytest.approx(-2.35, abs=3 * flagged["mh_se"][0])
    assert json.loads((out / "dif.json").read_text())["rules"]["delta"] == [1.1, 1.6]
    assert "</script><b>" not in (out / "report.html").read_text("utf-8")
    heights = [pl.read_csv(out / name).height for name in ("item-fit.csv", "q3.csv", "person-fit.csv", "facets.csv")]
    assert heights == [12, 66, 5000, 4]
    assert (out / "freed" / "group" / "items.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--group", "gruop"), "gruop"),
        (("--group", "group", "--reference", "nobody"), "nobody"),
        (("--group", "group", "--group", "parity", "--reference", "ref"), "group=ref"),
        (("--group", "group", "--false-discovery-rate", 5), "between 0 and 1"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(dif, tmp_path, options, message):
    refused = dif(*options)
    assert (refused.returncode, message in refused.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_spark_and_threads_agree(dif, tmp_path):
    options = ("--group", "group", "--weight", "w", "--cluster", "school", "--fit-statistics")
    assert dif(*options, "--engine", "local", out="threads").returncode == 0
    spark = shared_session().sparkContext
    spark.setJobGroup("dif", "the scan")
    done = dif(*options, "--engine", "spark", out="spark")
    assert done.returncode == 0, done.stderr
    assert len(spark.statusTracker().getJobIdsForGroup("dif")) > 20
    assert_frame_equal(load_dif(tmp_path / "spark").table, load_dif(tmp_path / "threads").table, abs_tol=1e-7)
    for name in ("q3.csv", "person-fit.csv"):
        assert_frame_equal(*(pl.read_csv(tmp_path / out / name) for out in ("spark", "threads")), abs_tol=1e-7)
