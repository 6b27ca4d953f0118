import polars as pl
import pytest
from polars.testing import assert_frame_equal

import eirm_core
from datasets import outside
from eirm_core.data.files.layout import Layout
from eirm_core.data.load import load
from eirm_core.data.readers.tables import read_table


def test_timss_gives_one_calibration_from_spss_and_from_csv(sheet):
    folder = outside("data", "timss2023-nzl-g8-math")
    files = folder / "responses.sav", folder / "responses.csv"
    spss, text = (load(file, folder / "items.csv", Layout(id="IDSTUD")) for file in files)
    assert sheet(spss) == sheet(text)
    spss, text = (eirm_core.fit(file, items=folder / "items.csv", id="IDSTUD", weight="TOTWGT") for file in files)
    assert spss.converged
    assert_frame_equal(spss.items, text.items, abs_tol=1e-8, rel_tol=0)


def test_an_untouched_spss_file_loses_no_missing_code(sheet):
    folder = outside("data", "timss2019-nzl-spss")
    expected = pl.read_csv(folder / "responses.csv", infer_schema=False).cast(pl.Float64)
    assert_frame_equal(read_table(folder / "bsrnzlm7.sav").cast(pl.Float64), expected)
    dataset = load(folder / "bsrnzlm7.sav", folder / "items.csv", Layout(id="IDSTUD"))
    outcomes, raw = "".join(sheet(dataset).values()), expected.select(dataset.items["item"].to_list()).to_numpy()
    assert (outcomes.count("o"), outcomes.count("r")) == ((raw == 99).sum(), (raw == 96).sum())


def test_raw_fims_answers_give_the_rasch_fit_of_tam():
    folder = outside("data", "fims-aus-jpn")
    fit = eirm_core.fit(folder / "responses.csv", items=folder / "items.csv", id="student")
    assert fit.deviance == pytest.approx(94239.779, abs=0.01)
    assert fit.items["b"][0] == pytest.approx(-1.4703, abs=0.002)
