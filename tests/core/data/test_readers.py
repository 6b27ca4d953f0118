import csv
import gzip
import io
import tempfile
from datetime import date
from pathlib import Path

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from eirm_core.data.files.layout import Layout
from eirm_core.data.files.text import as_code
from eirm_core.data.load import load
from eirm_core.data.readers import open_table, parquet, read_whole
from eirm_core.data.readers.delimited import Dialect, TextSlice
from eirm_core.data.readers.tables import read_table, write_csv
from eirm_core.errors import DataError

ITEMS = pl.DataFrame({"item": ["Q1", "Q2"], "key": [None, "B"], "omitted": ["9", "X"], "max_score": [2, 1]})
FIRST = {0: "0", 1: "1", 2: "2", 9: "o", None: "."}
SECOND = {"A": "0", "B": "1", "X": "o", None: "."}
SCHEMA = {"id": pl.String, "town": pl.String, "ses": pl.Float64, "Q1": pl.Int64, "Q2": pl.String}
ROWS = st.lists(
    st.tuples(
        st.from_regex(r"0[0-9]{3}", fullmatch=True),
        st.from_regex(r"[Téж語][aé ,;\"<=]{0,4}[zß]", fullmatch=True),
        st.none() | st.integers(-4000, 4000).map(lambda n: n / 16 + 1 / 32),
        st.sampled_from(list(FIRST)),
        st.sampled_from(list(SECOND)),
    ),
    min_size=1,
    max_size=12,
    unique_by=lambda row: row[0],
)


def write_fixed(frame, path):
    widths = {"id": 4, "town": 6, "ses": 10, "Q1": 1, "Q2": 1}
    lines = (
        "".join(str("" if v is None else v).rjust(w) for v, w in zip(row, widths.values(), strict=True))
        for row in frame.rows()
    )
    path.write_text("\n".join(map(str.rstrip, lines)), encoding="utf-8")
    pl.DataFrame({"name": list(widths), "start": [1, 5, 11, 21, 22], "width": list(widths.values())}).write_csv(
        path.with_name("fields.csv")
    )


def as_pandas(frame):
    return frame.with_columns(pl.col("Q2").fill_null("")).to_pandas()


WRITERS = {
    "a.csv": pl.DataFrame.write_csv,
    "semicolons.csv": lambda frame, path: frame.write_csv(path, separator=";", decimal_comma=True),
    "a.tsv": lambda frame, path: path.write_text(frame.write_csv(separator="\t"), encoding="utf-16"),
    "a.csv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode())),
    "a.parquet": lambda frame, path: frame.write_parquet(path, row_group_size=3),
    "a.xlsx": pl.DataFrame.write_excel,
    "a.sav": lambda frame, path: pyreadstat.write_sav(as_pandas(frame), path, missing_ranges={"Q1": [9]}),
    "a.zsav": lambda frame, path: pyreadstat.write_sav(as_pandas(frame), path, compress=True),
    "a.dta": lambda frame, path: pyreadstat.write_dta(as_pandas(frame), path),
    "a.xpt": lambda frame, path: pyreadstat.write_xport(as_pandas(frame), path),
    "a.dat": write_fixed,
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(rows=ROWS)
def test_a_table_comes_back_from_every_kind_of_file(sheet, name, rows):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "SLICE_CELLS", 32)
        WRITERS[name](pl.DataFrame(rows, SCHEMA, orient="row"), path := Path(folder, name))
        dataset = load(path, ITEMS, Layout(fields=str(path.with_name("fields.csv")) if name == "a.dat" else None))
    assert dataset.persons(["id", "town", "ses"]).rows() == [row[:3] for row in rows]
    assert sheet(dataset) == {id: FIRST[first] + SECOND[second] for id, _, _, first, second in rows}


def test_spss_missing_codes_are_kept_for_items_and_are_no_value_for_persons(tmp_path, sheet):
    frame = pd.DataFrame({"id": [1.0, 2.0, 3.0], "ses": [0.5, 997, 999], "Q1": [1, 9, 6]})
    pyreadstat.write_sav(
        frame, path := tmp_path / "a.sav", missing_ranges={"ses": [{"lo": 990, "hi": 999}], "Q1": [6, 9]}
    )
    dataset = load(path, ["Q1"], Layout(omitted=(9,), not_reached=(6,)))
    assert sheet(dataset) == {"1": "1", "2": "o", "3": "r"}
    assert dataset.persons(["ses"])["ses"].to_list() == [0.5, None, None]
    assert "'ses' are read as no value (2 cells)" in str(dataset.problems[0])
    for items in (["Q1"], pl.DataFrame({"item": ["Q1"], "key": [1]})):
        with pytest.raises(DataError, match=r"row 3 .*has '6', which the file declares missing"):
            load(path, items, Layout(omitted=(9,)))


def test_stata_missing_letters_are_kept_apart(tmp_path, sheet):
    frame = pd.DataFrame({"id": [1, 2, 3], "age": [15, "a", 16], "Q1": [1, "a", "b"]})
    pyreadstat.write_dta(frame, path := tmp_path / "a.dta", missing_user_values={"Q1": ["a", "b"], "age": ["a"]})
    dataset = load(path, ["Q1"], Layout(omitted=(".a",), not_reached=(".b",)))
    assert sheet(dataset) == {"1": "1", "2": "o", "3": "r"}
    assert dataset.persons(["age"])["age"].to_list() == [15, None, 16]


def test_sas_missing_letters_are_kept_apart(tmp_path, sheet):
    pyreadstat.write_xport(pd.DataFrame({"id": [1, 2], "Q1": [1, None]}), path := tmp_path / "a.xpt")
    # A transport file writes a missing value as its dot or letter and seven zero bytes.
    path.write_bytes(path.read_bytes().replace(b"." + bytes(7), b"N" + bytes(7)))
    assert sheet(load(path, ["Q1"], Layout(not_reached=(".N",)))) == {"1": "1", "2": "r"}


def test_fixed_width_fields_may_imply_decimals_and_blanks_may_be_omissions(tmp_path, sheet):
    (tmp_path / "scan.txt").write_text("00101250B1\n00200075\n")
    (tmp_path / "fields.csv").write_text("Name,Start,End,Decimals\nid,1,3\nw,4,8,2\nQ2,9,9\nQ1,10,10\n")
    layout = Layout(weights=("w",), fields=str(tmp_path / "fields.csv"), omitted=("blank",))
    dataset = load(tmp_path / "scan.txt", ITEMS.drop("omitted"), layout)
    assert sheet(dataset) == {"001": "11", "002": "oo"}
    assert dataset.persons(["w"])["w"].to_list() == [12.5, 0.75]


def test_a_workbook_is_read_from_its_one_sheet_of_persons(tmp_path, sheet):
    def save(*sheets):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            book.add_worksheet("Notes").write("A1", "Spring term")
            for name in sheets:
                page = book.add_worksheet(name)
                for row, cells in {1: ["Results"], 3: ["ID", "Q1", "Q2"], 4: [1, 2, "b"], 6: [2, 7, "A"]}.items():
                    page.write_row(row, 1, cells)
        return tmp_path / "a.xlsx"

    with pytest.raises(DataError, match=r"row 7 \(person '2'\): Item 'Q1' has '7'"):
        load(save("8a"), ITEMS, Layout())
    with pytest.raises(DataError, match="any of the sheets '8a', '8b'"):
        load(save("8a", "8b"), ITEMS, Layout())
    assert sheet(load(save("8a", "8b"), ITEMS, Layout(sheet="8b", invalid=(7,)))) == {"1": "21", "2": "x0"}


def test_columns_take_their_natural_types(tmp_path):
    (tmp_path / "a.csv").write_text("item;whole;fraction;code;word\n1;-3;1,250;01;x\n2;4;2;10;7\n")
    assert read_table(tmp_path / "a.csv").rows() == [("1", -3, 1.25, "01", "x"), ("2", 4, 2.0, "10", "7")]


def test_text_that_a_spreadsheet_would_run_is_written_as_text(tmp_path):
    names = ["=SUM(A1:A9)", "+x", "-x", "@x", "'=x", "'x", 'say "<b>"', "NA", "-1", "é"]
    frame = pl.DataFrame({"=name": names, "level": pl.Series(["=1"] * 10, dtype=pl.Enum(["=1"])), "b": [-0.5] * 10})
    write_csv(frame, (path := tmp_path / "new" / "a.csv").as_uri())
    written = pl.read_csv(path)
    assert written.columns == ["'=name", "level", "b"]
    assert written.to_series().to_list() == [
        "'=SUM(A1:A9)",
        "'+x",
        "'-x",
        "'@x",
        "''=x",
        "'x",
        'say "<b>"',
        "'NA",
        "-1",
        "é",
    ]
    assert written.row(0)[1:] == ("'=1", -0.5)
    assert read_table(path).equals(frame.cast({"level": pl.String}))


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("ab1é ", min_size=1, max_size=6).map("x{}".format), min_size=1, max_size=4),
    st.lists(st.sampled_from([None, 1, 2, 5, "2.0", 0, -1, "1.5", "x", "9" * 5_000]), min_size=3, max_size=3),
)
def test_any_field_is_cut_where_it_says_or_refused(lines, numbers):
    start, end, width = (2 if number == "2.0" else number for number in numbers)
    row = dict(
        zip(["start", "end", "width"], (None if number is None else str(number) for number in numbers), strict=True)
    )
    counts = all(isinstance(number, int | None) for number in (start, end, width))
    last = counts and start and (start + (width or 0) - 1 if end is None else end)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a.dat")).write_text("\n".join(lines), encoding="utf-8")
        pl.DataFrame([{"name": "id", "start": "1", "end": "1", "width": "1"}, {"name": "f", **row}]).write_csv(
            fields := Path(folder, "fields.csv")
        )
        layout = Layout(fields=str(fields), encoding="utf-8")
        if last and 1 <= start <= last and width in (None, 0, last - start + 1):
            found = read_whole(open_table(path, layout=layout), text=["f"])["f"]
            assert found.to_list() == [line[start - 1 : last].strip() or None for line in lines]
        else:
            with pytest.raises(DataError, match="Field 'f' has no clear position"):
                open_table(path, layout=layout)


def test_short_lines_do_not_swell_the_slices_of_a_fixed_width_file(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "SLICE_CELLS", 1_000)
    (tmp_path / "a.dat").write_text("1\n" * 25)
    pl.DataFrame({"name": range(100), "start": range(1, 101), "width": 1}).write_csv(tmp_path / "fields.csv")
    table = open_table(tmp_path / "a.dat", layout=Layout(fields=str(tmp_path / "fields.csv")))
    assert [part.read().height for part in table.slices()] == [10, 10, 5]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.lists(
            st.sampled_from(["1", "1", "NA", "", '"1"', '""', '"a,b"', '"a\n\nb"', '"a""b"', 'a"b"', ' "1"', '","']),
            max_size=3,
        ),
        min_size=1,
        max_size=4,
    )
)
def test_csv_rows_are_those_of_the_standard_library_or_are_refused_as_ragged(rows):
    text = "".join(",".join(row) + "\n" for row in rows)
    lines = enumerate(csv.reader(io.StringIO(text), skipinitialspace=True), 2)
    expected = [(row, number) for number, row in lines if any(row)]
    part = TextSlice(Dialect("a.csv", ",", 2, {0: "id", 1: "Q"}, short_rows=False), 2, text.encode(), None)
    if any(len(row) < 2 or any(row[2:]) for row, _ in expected):
        with pytest.raises(DataError, match="and the header has 2"):
            part.read(["Q"])
    else:
        found = [(id or "", as_code(answer), number) for id, answer, number in part.read(["Q"]).rows()]
        wanted = [(row[0], as_code(row[1]), number) for row, number in expected]
        assert [row for row in found if any(row[:2])] == [row for row in wanted if any(row[:2])]


@pytest.mark.parametrize("n_rows", [40, 41])
def test_a_compressed_file_gives_each_row_once_as_its_reads_grow(tmp_path, monkeypatch, n_rows):
    monkeypatch.setattr(parquet, "SLICE_CELLS", 32)
    frame = pd.DataFrame({"id": range(n_rows), "day": [None] * 4 + [date(2020, 5, 1)] * (n_rows - 4)})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", row_compress=True)
    assert read_table(tmp_path / "a.sav").rows() == list(frame.itertuples(index=False))


def test_a_field_may_lie_far_into_a_line_with_accents(tmp_path):
    (tmp_path / "a.dat").write_text("é" * 254 + "12345", encoding="utf-8")
    (tmp_path / "fields.csv").write_text("name,start,width\nid,255,4\nQ,259,1\n")
    layout = Layout(fields=str(tmp_path / "fields.csv"), encoding="utf-8")
    assert read_whole(open_table(tmp_path / "a.dat", layout=layout)).rows() == [(1234, 5)]
