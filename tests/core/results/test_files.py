import json
from dataclasses import fields

import numpy as np
import polars as pl
import pytest

from eirm_core import Fit, InputError, Layout, fit, load_fit
from eirm_core.data.files.layout import Decision, Trailing
from verbal_aggression import ITEMS, NAMES, SCHOOLS, WIDE, fitted

FORMULA = "~ btype + Anger + (1 | id) + (1 | item) + (1 | school)"


@pytest.fixture
def folder(tmp_path):
    fitted(FORMULA).save(tmp_path)
    return tmp_path


def test_a_loaded_fit_equals_the_saved_one(folder):
    saved, loaded = fitted(FORMULA), load_fit(folder)
    for name in {field.name for field in fields(Fit)} - {"solution", "source", "frozen"}:
        first, second = getattr(saved, name), getattr(loaded, name)
        assert first.equals(second) if isinstance(first, pl.DataFrame) else np.all(first == second), name
    assert loaded.frozen.layout == saved.frozen.layout
    assert loaded.summary() == saved.summary()
    for call in (loaded.scores, loaded.predict):
        with pytest.raises(InputError, match="Pass the data"):
            call()


def test_decisions_and_derived_codes_outlast_saving(tmp_path):
    decisions = (Decision(NAMES[0], "thin", collapse=(0, 1, 1)), Decision(NAMES[-1], "leaked", drop=True))
    data = WIDE.with_columns(
        pl.when(pl.col("id") % 4 == 0).then(9).otherwise(name).alias(name) for name in NAMES[20:23]
    )
    data = data.with_columns(pl.when(pl.col("id") % 8 == 0).then(9).otherwise(NAMES[-1]).alias(NAMES[-1]))
    m = fit(data, ITEMS, layout=Layout(omitted=(9,), trailing=Trailing(), decisions=decisions))
    m.save(tmp_path)
    np.testing.assert_allclose(load_fit(tmp_path).scores(data=data)["theta"], m.scores()["theta"], atol=1e-4)


def test_no_file_tells_of_a_person(tmp_path):
    data = SCHOOLS.with_columns(id=pl.format("pupil-{}", "id"), name=pl.format("pupil-name-{}", "id"))
    fit(data, ITEMS, formula=FORMULA).save(tmp_path)
    for file in tmp_path.rglob("*.*"):
        assert file.suffix in (".json", ".csv", ".parquet")
        assert "pupil" not in (pl.read_parquet(file).write_csv() if file.suffix == ".parquet" else file.read_text())


def edit(folder, **changes):
    record = json.loads((folder / "fit.json").read_text()) | changes
    (folder / "fit.json").write_text(json.dumps({name: value for name, value in record.items() if value != "gone"}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "fit.json").unlink(), "not a folder with a fit.json"),
        (lambda folder: (folder / "fit.json").write_text('{"kind": "eirm'), "not JSON"),
        (lambda folder: (folder / "fit.json").write_text('{"deviance": 1}'), "not written by eirm"),
        (lambda folder: (folder / "fit.json").write_text("[]"), "not written by eirm"),
        (lambda folder: edit(folder, format_version=3), "in format 3"),
        (lambda folder: edit(folder, deviance="gone"), "incomplete"),
        (lambda folder: (folder / "tables" / "items.parquet").unlink(), "items.parquet is missing"),
        (lambda folder: (folder / "tables" / "model.json").write_text("{}"), "model.json is not as it was written"),
    ],
)
def test_a_damaged_or_foreign_folder_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message) as raised:
        load_fit(folder)
    assert str(folder) in str(raised.value)


def test_credentials_in_the_uri_of_the_item_order_are_not_saved(tmp_path):
    layout = Layout(trailing=Trailing(order="s3://key:hush@bucket/order.csv?region=hush"))
    fitted().with_source(None, layout).save(tmp_path / "fit")
    saved = b"".join(file.read_bytes() for file in (tmp_path / "fit").rglob("*.json"))
    assert b"s3://bucket/order.csv" in saved and b"hush" not in saved
