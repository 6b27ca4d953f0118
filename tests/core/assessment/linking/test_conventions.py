import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from eirm_core import InputError
from eirm_core.assessment.linking.conventions import export_parameters, import_parameters
from eirm_core.assessment.linking.item_parameters import curves_of
from programme import PEERS, peer_table

THETA = np.array(PEERS["theta"], float)


def probabilities(table):
    return curves_of(table).probabilities(THETA)


def test_a_file_from_tam_gives_tams_probabilities(tmp_path):
    (tmp_path / "tam.csv").write_text(PEERS["tam"]["table"])
    items = import_parameters(tmp_path / "tam.csv", "tam")
    assert items["model"].to_list() == 4 * ["2pl"] + 4 * ["gpcm"]
    assert_allclose(probabilities(items), PEERS["tam"]["probabilities"], atol=1e-3)  # TAM's lag one step behind


def test_a_file_from_mirt_gives_mirts_probabilities(tmp_path):
    (tmp_path / "mirt.csv").write_text(PEERS["plain"]["table"])
    assert import_parameters(tmp_path / "mirt.csv", "mirt")["item"][0] == "S1WantCurse"
    # mirt prints sequential and graded items alike, so the last needs its model named.
    items = import_parameters(peer_table("mirt").with_columns(model=pl.Series([None] * 7 + ["sequential"])), "mirt")
    assert items["model"].to_list() == ["2pl", "2pl", "3pl", "2pl", "gpcm", "grm", "nominal", "sequential"]
    assert_allclose(probabilities(items), PEERS["mirt"]["probabilities"], atol=1e-7)


def test_exports_match_what_the_programs_print():
    for name, convention in (("tam", "tam"), ("plain", "mirt")):
        printed = peer_table(name)
        written = export_parameters(import_parameters(printed, convention), convention).drop("item", "model")
        for column in written:
            assert_allclose(column.fill_null(0), printed[column.name].fill_null(0), atol=1e-9)


def test_the_scaled_convention_follows_naeps_formulas():
    table = pl.DataFrame(
        {"item": ["x", "y"], "a": [0.8, 1.1], "b": [0.3, -0.2], "c": [0.2, 0], "d1": [None, 0.5], "d2": [None, -0.5]}
    )
    right = 0.2 + 0.8 / (1 + np.exp(-1.7 * 0.8 * (THETA - 0.3)))
    weights = np.exp(np.cumsum([0 * THETA, 1.7 * 1.1 * (THETA + 0.2 + 0.5), 1.7 * 1.1 * (THETA + 0.2 - 0.5)], axis=0))
    assert_allclose(probabilities(import_parameters(table, "d1.7")), [1 - right, right, *weights / weights.sum(0)])


@pytest.mark.parametrize(("convention", "lacks"), [("eirm", []), ("mirt", []), ("tam", ["grm"]), ("d1.7", ["nominal"])])
def test_a_round_trip_keeps_the_curves(convention, lacks):
    items = import_parameters(peer_table("plain"), "mirt")
    kept = items.filter(~pl.col("model").is_in(lacks))
    assert_allclose(
        probabilities(import_parameters(export_parameters(kept, convention), convention)), probabilities(kept)
    )
    if lacks:
        with pytest.raises(InputError, match=f"follows the {lacks[0]} model"):
            export_parameters(items, convention)


@pytest.mark.parametrize(
    ("table", "convention", "message"),
    [
        (peer_table("tam"), "mirt", "check that the convention|Check that the convention"),
        (peer_table("mirt"), "eirm", "nothing as b of item 'S1WantCurse'"),
        (pl.DataFrame({"item": ["x"], "b": ["hard"]}), "eirm", "'hard' as b"),
        (pl.DataFrame({"item": ["x", "X"], "b": [1, 2]}), "eirm", "one row for each item"),
        (pl.DataFrame({"a1": [1.5], "d": [0.5]}), "mirt", "does not name its items"),
        (pl.DataFrame({"item": ["x"], "a1": [1], "a2": [1], "d": [0]}), "mirt", "on 2 dimensions"),
        (pl.DataFrame({"item": ["x"], "a1": [1], "d": [0], "u": [0.9]}), "mirt", "upper asymptote"),
        (pl.DataFrame({"item": ["x"], "b": [0]}), "bilog", "no convention 'bilog'"),
    ],
)
def test_a_table_that_does_not_suit_its_convention_is_refused(table, convention, message):
    with pytest.raises(InputError, match=message):
        import_parameters(table, convention)
