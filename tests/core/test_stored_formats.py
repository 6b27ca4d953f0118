"""What an earlier release stored opens whole."""

import json
import shutil

import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from datasets import ROOT
from eirm_core import InputError, conversion_table, load_bank, load_dif, load_fit, scan_dif
from eirm_core.assessment.bank import bank as banks
from eirm_core.plots.dif import dif_page
from eirm_core.results.record import files
from eirm_jobs.publication.settings import Linking
from publisher import Conditioning, Programme

FOLDER = ROOT / "tests" / "data" / "format_1"
WIDE = pl.read_parquet(FOLDER / "responses.parquet")


def test_a_fit_of_format_1_keeps_its_tables_and_gains_its_link_and_population():
    fit = load_fit(FOLDER / "fit")
    for name in files.TABLES:
        stored = pl.read_parquet(FOLDER / "fit" / "tables" / f"{name}.parquet")
        assert_frame_equal(getattr(fit, name).select(stored.columns), stored)
    variances = fit.variances.filter(pl.col("term").str.starts_with("var"))["estimate"]
    assert fit.items["link"].unique().to_list() == ["probit"]
    assert_allclose(fit.items["population_sd"], variances.sum() ** 0.5, rtol=2e-3)
    scores = fit.scores("wle", WIDE).with_columns(raw=WIDE.select(pl.sum_horizontal("^i[0-9]$")).to_series())
    by_raw_score = scores.group_by("raw").agg(pl.col("theta").mean()).sort("raw")["theta"]
    assert_allclose(conversion_table(fit.items)["theta"], by_raw_score, atol=0.05)


def test_a_scan_of_format_1_opens_unchanged():
    scan = load_dif(FOLDER / "dif")
    for name in ("table", "groups", "facets", "curves"):
        assert_frame_equal(getattr(scan, name), pl.read_parquet(FOLDER / "dif" / "tables" / f"{name}.parquet"))
    assert "sex" in dif_page("", {"then": scan, "now": scan_dif(WIDE, "i?", group="sex")})


def test_a_bank_of_format_1_keeps_its_figures_and_takes_another_cycle(tmp_path):
    bank = load_bank(FOLDER / "bank")
    assert bank.digest == json.loads((FOLDER / "bank" / "bank.json").read_text())["digest"]
    for name in banks.TABLES:
        stored = pl.read_parquet(FOLDER / "bank" / f"{name}.parquet")
        assert_frame_equal(getattr(bank, name).select(stored.columns), stored)
    assert_allclose(bank.figures["upper"], bank.figures["estimate"] + 1.959964 * bank.figures["se"])

    programme = Programme(tmp_path, "rasch", weight=None)
    settings = {"weight": None, "plausible_values": Conditioning(), "link": Linking()}
    later = programme.run(1, (WIDE, bank.items["item"].to_frame()), bank, **settings).bank
    assert_frame_equal(later.figures.filter(cycle="0"), bank.figures)
    trend = programme.table("tables/trends").filter(by="all", statistic="mean").row(0, named=True)
    assert trend["earlier"] == pytest.approx(500)
    assert trend["lower"] < 0 < trend["upper"]


@pytest.mark.parametrize(("name", "load"), [("fit", load_fit), ("dif", load_dif), ("bank", load_bank)])
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_table_that_was_cut_short_is_named_in_any_folder_and_format(name, load, saved_again, tmp_path):
    if saved_again:
        load(FOLDER / name).save(tmp_path)
    else:
        shutil.copytree(FOLDER / name, tmp_path, dirs_exist_ok=True)
    table = min(tmp_path.rglob("*.parquet"))
    table.write_bytes(table.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{table.name} is not as it was written"):
        load(tmp_path)
