"""Encodings, workbooks, JSON, Parquet and Arrow, and where the bytes come from."""

import gzip
import io
import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import polars as pl
import pytest

from piazzi.data.files import open_table, read
from piazzi.errors import DataError

XY = {"x": [1, 2], "y": [2.5, 3.5]}
CSV = b"x,y\n1,2.5\n2,3.5\n"


def columns(data, **options):
    return read(io.BytesIO(data) if isinstance(data, bytes) else data, **options).to_dict(as_series=False)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("长度,宽度", "gbk"),
        ("時間,溫度", "big5"),
        ("時間,温度", "cp932"),
        ("시간,온도", "cp949"),
        ("Länge,T (°C)", "cp1252"),
        ("время,масса", "cp1251"),
        ("Température,Durée", "cp1252"),
        ("t,T (°C)", "cp1252"),
        ("τ,长度", "utf-16"),
        ("x,y", "utf-16-le"),
        ("τ,µ", "utf-8-sig"),
        ("τ,µ", "utf-8"),
    ],
)
def test_encodings_are_found_and_reported(names, encoding):
    table = open_table(io.BytesIO(f"{names}\r\n1,2\r\n3,4\r\n5,6\r\n".encode(encoding)))
    assert table.names == tuple(names.split(","))
    assert table.load().rows() == [(1, 2), (3, 4), (5, 6)]
    assert any("was read as" in note for note in table.notes) != encoding.startswith("utf-8")


def test_a_given_encoding_is_obeyed():
    data = "время,y\n1,2\n".encode("cp1251")
    assert list(columns(data, encoding="cp1251")) == ["время", "y"]
    with pytest.raises(DataError, match=r"not utf-8 text.*--encoding"):
        columns(data, encoding="utf-8")


def test_workbook_cells_keep_their_types_and_digits():
    rows = [
        ["x", "day", "when", "clock", "span", "ok", "id"],
        [
            0.1234567890123456,
            date(2024, 1, 5),
            datetime(2024, 1, 5, 1, 2),
            time(1, 2),
            timedelta(hours=30),
            True,
            "a",
        ],
        [1.5e-15, date(2024, 1, 6), datetime(2024, 1, 6), time(0, 0), timedelta(seconds=5), False, "b"],
    ]
    assert read(io.BytesIO(workbook(data=rows))).rows() == [tuple(row) for row in rows[1:]]


def test_stored_numbers_mix_with_numbers_typed_as_text():
    rows = [["y"], [1.234], ["2,5"], ["1.234,5"], ["2.000"], ["n/a"]]
    assert columns(workbook(data=rows)) == {"y": [1.234, 2.5, 1234.5, 2000, None]}


def test_the_sheet_with_a_table_is_chosen():
    data = workbook(
        empty=[],
        notes=[["Read me"], ["Version", 2]],
        data=[[], [None, "Title"], [], [None, "x", "y"], [None, 1, 2.5], [None, 2, 3.5], [None, "Total", 6]],
    )
    assert columns(data) == columns(data, sheet="Data") == columns(data, sheet=3) == XY
    assert "Sheet 'data'" in open_table(io.BytesIO(data)).notes[0]
    with pytest.raises(DataError, match="'empty', 'notes', 'data'"):
        columns(data, sheet="other")


def test_a_stray_word_in_a_sheet_has_its_line():
    with pytest.raises(DataError, match=r"'oops' in row 2 \(line 4\)"):
        columns(workbook(data=[[], ["x", "y"], [1, 2], [2, "oops"], [3, 4]]))


@pytest.mark.parametrize(
    "text",
    [
        '[{"x": 1, "y": 2.5}, {"y": 3.5, "x": 2}]',
        '{"x": 1, "y": 2.5}\n\n{"x": 2, "y": "3.5"}\n',
        '{"x": [1, 2], "y": [2.5, 3.5]}',
        '{"x": {"0": 1, "1": 2}, "y": {"0": 2.5, "1": 3.5}}',
        '{"0": {"x": 1, "y": 2.5}, "1": {"x": 2, "y": 3.5}}',
        '{"columns": ["x", "y"], "index": [0, 1], "data": [[1, 2.5], [2, 3.5]]}',
        '{"version": 1, "result": {"rows": [{"x": 1, "y": 2.5}, {"x": 2, "y": 3.5}]}}',
        '[["x", "y"], [1, 2.5], [2, 3.5]]',
        "// exported\n[[1, 2.5], [2, 3.5]]",
    ],
)
def test_shapes_of_json(text):
    assert columns(text.encode()) == XY


def test_json_with_nesting_nan_and_absent_keys():
    assert columns(b'[{"a": {"b": 1}, "y": NaN}, {"y": 2}]') == {"a.b": [1, None], "y": [None, 2]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"x": 1},\n{"x": 2},\n]', "line [23].*comma"),
        ('[{"x": 1}, {"x": "oops"}, {"x": 3}]', "'oops' in row 2"),
        ('[{"x": 1, "x": 2}]', "same name"),
        ('{"x": [1, 2], "y": [1]}', "differ in length"),
        ("[" * 100_000, "JSON"),
        ("[]", "no rows"),
    ],
    ids=range(6),
)
def test_faults_in_json(text, message):
    with pytest.raises(DataError, match=message):
        columns(text.encode())


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_typed_formats_are_known_by_content(write, tmp_path):
    path = tmp_path / "data [1].txt"
    frame = pl.DataFrame({"x": ["1", "2"], "y": [Decimal("2.5"), Decimal("3.5")], "list": [[1], [2]]})
    getattr(frame, write)(path)
    assert columns(path, columns=["x", "y"]) == columns(path.read_bytes(), columns=["x", "y"]) == XY
    with pytest.raises(DataError, match="'list' holds List"):
        read(path)
    with pytest.raises(DataError, match="Cannot read"):
        columns(path.read_bytes()[:100])


def test_compressed_text():
    assert columns(gzip.compress(CSV)) == XY
    with pytest.raises(DataError, match="Cannot read"):
        columns(gzip.compress(CSV)[:-5])


def test_patterns_join_files_by_column_name(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2.5\n")
    (tmp_path / "b.csv").write_text("Title\n\ny;x\n3,5;2\n")
    assert columns(tmp_path / "*.csv") == XY
    (tmp_path / "c.csv").write_text("x,y\n3,4\n4,oops\n5,6\n")
    with pytest.raises(DataError, match=r"row 2 \(line 3\) of .*c\.csv"):
        read(tmp_path / "*.csv")
    (tmp_path / "d.csv").write_text("x,z\n3,4\n")
    with pytest.raises(DataError, match=r"columns of .*d\.csv"):
        read(tmp_path / "*.csv")


def test_what_is_not_a_file(tmp_path):
    for origin, message in [
        (tmp_path, "folder"),
        (tmp_path / "no.csv", "no file"),
        ("nothing://here", "URL"),
        (5, "int"),
    ]:
        with pytest.raises(DataError, match=message):
            read(origin)


def test_standard_input_is_read_without_heavy_imports():
    script = (
        "import sys; from piazzi.data.files import read; print(read('-').rows(),"
        "{'chardet', 'fastexcel', 'pandas', 'pyarrow'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", script], input=CSV, capture_output=True, check=True).stdout
    assert output.strip() == b"[(1, 2.5), (2, 3.5)] set()"
