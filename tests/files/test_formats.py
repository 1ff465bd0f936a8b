"""Encodings, workbooks, JSON, Parquet and Arrow, and where the bytes come from."""

import gzip
import io
import subprocess
import sys
from decimal import Decimal

import polars as pl
import pytest

from piazzi.data.files import open_table, read, tables
from piazzi.errors import DataError

XY = {"x": [1, 2], "y": [2.5, 3.5]}
CSV = b"x,y\n1,2.5\n2,3.5\n"


def columns(data, **options):
    return read(io.BytesIO(data) if isinstance(data, bytes) else data, **options).to_dict(as_series=False)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("长度,宽度", "gbk"),
        ("Länge,T (°C)", "cp1252"),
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


@pytest.mark.parametrize(
    ("name", "encoding"), [("время", "cp1251"), ("時間", "big5"), ("時間", "cp932"), ("시간", "cp949")]
)
def test_other_encodings_keep_their_numbers_and_are_obeyed_when_given(name, encoding):
    data = f"{name},y\n1,2\n".encode(encoding)
    assert list(columns(data).values()) == [[1], [2]]
    assert list(columns(data, encoding=encoding)) == [name, "y"]
    with pytest.raises(DataError, match=r"as utf-8 text.*--encoding"):
        columns(data, encoding="utf-8")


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


def test_json_with_a_repeated_key_or_several_tables():
    assert columns(b'[{"x": 1, "x": 2}]') == {"x": [1], "x_2": [2]}
    document = b'{"blanks": [{"y": 0}], "runs": {"first": [{"x": 1, "y": 2.5}, {"x": 2, "y": 3.5}, {"x": 3}]}}'
    assert tables(io.BytesIO(document)).select("place", "rows").rows() == [("blanks", 1), ("runs.first", 3)]
    assert columns(document, table=1) == {"y": [0]}


def test_json_with_nesting_nan_and_absent_keys():
    assert columns(b'[{"a": {"b": 1}, "y": NaN}, {"y": 2}]') == {"a.b": [1, None], "y": [None, 2]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"x": 1},\n{"x": 2},\n]', "line [23].*comma"),
        ('[{"x": 1}, {"x": "oops"}, {"x": 3}]', "'oops' in row 2"),
        ('{"x": [1, 2], "y": [1]}', "differ in length"),
        ("[" * 100_000, "JSON"),
        ("[]", "no rows"),
    ],
    ids=range(5),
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
        "{'python_calamine', 'pandas', 'pyarrow'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", script], input=CSV, capture_output=True, check=True).stdout
    assert output.strip() == b"[(1, 2.5), (2, 3.5)] set()"
