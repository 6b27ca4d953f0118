"""Files as people save them read like clean ones, or are refused with the cause."""

import gzip
import re

import pytest

from eirm_core.data.files.layout import Layout
from eirm_core.data.load import load
from eirm_core.data.readers import delimited
from eirm_core.errors import DataError

RESPONSES = "student,town,weight,Q1,Q2,Q3\n007,Orléans,1.5,B,1,10\n070,Köln,2.25,C,,99\n700,Köln,0.125,9,0,20\n"
ITEMS = "item,key,scoring,max_score,omitted,load\nQ1,B,,1,9,0.5\nQ2,,,1,,1.5\nQ3,,10=1;20=2;70=0,2,99,2.5\n"
LAYOUT = Layout(id="student", weights=("weight",), columns=("town", "load"))


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def semicolons(text):
    quoted = re.sub(r"10=1;20=2;70=0", r'"\g<0>"', text)
    return quoted.replace(",", ";").replace(".", ",")


def upper_header(text):
    header, body = text.split("\n", 1)
    return header.upper().replace("_", " ") + "\n" + body


FORMS = {
    "semicolons and decimal commas": semicolons,
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "title": lambda text: "Maths, spring term\n\n" + text,
    "title and semicolons": lambda text: "Maths 2026;;;;;\r\n;;;;;\r\n" + semicolons(text),
    "empty rows": lambda text: text.replace("\n", "\n\n  \n,,,,,\n"),
    "empty columns": each_line(lambda line: f",{line},,"),
    "spaces": lambda text: text.replace(",", " , "),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "space before quotes": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "upper-case header": upper_header,
    "lower-case answers": lambda text: text.replace(",B,", ",b,").replace(",C,", ",c,"),
    "NA": lambda text: text.replace(",,", ",NA,").replace(",,", ",NA,"),
    "dots": lambda text: text.replace(",,", ",.,").replace(",,", ",.,"),
    "1.0 for 1": lambda text: re.sub(r"(?<=,)(\d+)(?=[,\n])", r"\1.0", text),
    "separate accents": lambda text: text.replace("é", "e\u0301").replace("ö", "o\u0308", 1),
}


@pytest.fixture
def read(tmp_path):
    def read_both(responses=RESPONSES, items=ITEMS, name="responses.csv", layout=LAYOUT):
        for path, content in ((tmp_path / name, responses), (tmp_path / "items.csv", items)):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(tmp_path / name, tmp_path / "items.csv", layout)

    return read_both


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_reads_like_the_clean_file(read, sheet, form):
    dataset = read(FORMS[form](RESPONSES), FORMS[form](ITEMS))
    assert sheet(dataset) == {"007": "111", "070": "0.o", "700": "o02"}
    assert dataset.persons(["town", "weight"]).rows() == [("Orléans", 1.5), ("Köln", 2.25), ("Köln", 0.125)]
    assert dataset.items.select("item", "max_score", "load").rows() == [("Q1", 1, 0.5), ("Q2", 1, 1.5), ("Q3", 2, 2.5)]


@pytest.mark.parametrize("town", ["船涤唉赫", "Київ", "\u2212", 'a, "b"\nc'])
@pytest.mark.parametrize("name", ["responses.csv", "responses.CSV.gz"])
def test_text_survives_wherever_the_blocks_end(read, monkeypatch, town, name):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 7)
    content = RESPONSES.replace("Orléans", '"' + town.replace('"', '""') + '"').replace("ö", "o").encode()
    dataset = read(gzip.compress(content) if name.endswith("gz") else content, name=name)
    assert dataset.persons(["town"])["town"].to_list() == [town, "Koln", "Koln"]


def test_the_first_accent_may_come_late(read):
    rows = "".join(f"{number},{'x' * 100},1,B,1,10\n" for number in range(1000, 12_000))
    header, body = RESPONSES.split("\n", 1)
    assert read(f"{header}\n{rows}{body}".encode("cp1252")).persons(["town"])["town"][-1] == "Köln"


def test_another_encoding_can_be_named(read):
    content = RESPONSES.replace("Orléans", "Київ").replace("ö", "o").encode("cp1251")
    assert read(content, layout=Layout(id="student", encoding="cp1251")).persons(["town"])["town"][0] == "Київ"


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        (RESPONSES[:-6], r"row 4: The row that starts '700' has 4 fields.*cut short"),
        (RESPONSES.replace("2.25", "2,25"), r"row 3: .* has 7 fields.*Put quotes"),
        (RESPONSES.replace("070,Köln", '070,"Köln'), r"row 3: A quotation mark is never closed"),
        (re.sub(r"\d\.\d+", '"1,250"', RESPONSES), r"'weight'.*1,234 could be a fraction or over a thousand"),
        (RESPONSES.replace("Q2", "Q1"), r"More than one column is called 'Q1'"),
        (RESPONSES + "Total,,3.875,,1,\n", r"row 5 .*a summary and not a person"),
        (RESPONSES.splitlines()[0], r"no rows of data"),
        ("", r"The file is empty"),
        ("x" * 6_000_000, r"longer than the limit"),
        ("student," + ",".join(f"c{n}" for n in range(50_000)), r"50,001 columns, and the limit is 50,000"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ambiguous_or_broken_file_is_refused_with_the_cause(read, responses, message):
    with pytest.raises(DataError, match=message):
        read(responses)


@pytest.mark.parametrize("name", ["a.parquet", "a.sav", "a.dta", "a.sas7bdat", "a.xpt", "a.xlsx", "a.csv.gz", "a.zip"])
def test_a_file_that_is_not_what_its_name_says_is_refused(read, name):
    with pytest.raises(DataError, match=rf"{name}: .*(cannot be|are not read)"):
        read(name=name)


def test_a_word_among_the_numbers_of_a_column_in_use_is_an_error(read):
    with pytest.raises(DataError, match="Column 'load' holds numbers, and also '#DIV/0!'"):
        read(items=ITEMS.replace("1.5", "#DIV/0!"))
