import polars as pl

from eirm_core.data.readers.tables import write_csv


def test_a_table_written_in_pieces_has_one_header_and_a_mark_for_an_accent_in_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr("eirm_core.data.readers.tables.CSV_ROWS", 2)
    write_csv(pl.DataFrame({"id": ["a", "b", "=c", "d", "é"], "n": range(5)}), tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_bytes() == "id,n\na,0\nb,1\n'=c,2\nd,3\né,4\n".encode("utf-8-sig")
