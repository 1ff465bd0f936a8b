"""Files of many blocks. The blocks are made small, so that the files can be."""

import io
from datetime import datetime

import polars as pl
import pytest

from piazzi.data import batching
from piazzi.data.files import delimited, open_table, read
from piazzi.errors import DataError

N = 1500


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "FIRST_CHUNK", 3000)
    monkeypatch.setattr(delimited, "LARGEST_CHUNK", 3000)
    monkeypatch.setattr(batching, "BATCH_ROWS", 400)


def table(usual, last, header="x,y", encoding="utf-8"):
    rows = (usual.format(k=k) for k in range(N))
    return open_table(io.BytesIO("\n".join([header, *rows, last, ""]).encode(encoding)))


def streamed(opened):
    batches = list(opened.batches(opened.names))
    assert len(batches) > 2
    return pl.concat(batches)  # Raises if the types differ.


@pytest.mark.parametrize(
    ("header", "usual", "last", "first_and_last"),
    [
        ("x,y", "{k},7", "0,2.5", (7, 2.5)),
        ("x,y", "{k},7.5", "0,NA", (7.5, None)),
        ("x,y", "{k},", "0,word", (None, "word")),
        ("x,y", "{k},NA", "0,2.5", (None, 2.5)),
        ("x,y", '{k},"a\nb"', "0,c", ("a\nb", "c")),
        ("x,y", "{k},7.5\r", "0,2.5\n\nSource: somewhere", (7.5, 2.5)),
        ("x,y", "{k},7.5", "0,2.5\n\na,b\n" + "1,2\n" * 2000, (7.5, 2.5)),
        ("x;y", "{k};1,234", "0;0,5", (1.234, 0.5)),
        ("x;y", "{k};1.234", "0;1.234,5", (1234, 1234.5)),
        ("x;y", "{k};7", "0;2,5", (7, 2.5)),
        ("x y", " {k}  7.5", "0 2.5", (7.5, 2.5)),
        ("x,y", "{k},01/02/2024", "0,13/02/2024 10:00", (datetime(2024, 2, 1), datetime(2024, 2, 13, 10))),
    ],
    ids=range(12),
)
def test_batches_give_the_values_of_the_whole_column(header, usual, last, first_and_last):
    opened = table(usual, last, header)
    whole = opened.load()
    assert whole["x"].to_list() == [*range(N), 0]
    assert (whole["y"][0], whole["y"][-1]) == first_and_last
    assert streamed(opened).rows() == streamed(opened).rows() == whole.rows()


@pytest.mark.parametrize(
    ("usual", "last", "message"),
    [
        ("{k},7.5", "0,oops", rf"'oops' in row {N + 1} \(line {N + 2}\)"),
        ("{k},7.5", '0,"2,5"', rf"'2,5' in row {N + 1}"),
        ("{k},7.5", "0,2,5", f"Line {N + 2} .* more cells"),
        ("{k},13/01/2024", "0,01/13/2024", rf"row {N + 1}"),
        ("{k},01/02/2024", "0,02/01/2024", "ambiguous"),
    ],
)
def test_late_faults_are_errors(usual, last, message):
    opened = table(usual, last)
    for consume in (opened.load, lambda: list(opened.batches())):
        with pytest.raises(DataError, match=message):
            consume()


def test_load_judges_the_whole_column():
    rows = [f"{k},{k if k < 600 else f'id{k}'}" for k in range(N)]
    frame = open_table(io.BytesIO("\n".join(["x,y", *rows]).encode())).load()
    assert frame["y"].gather([0, -1]).to_list() == ["0", f"id{N - 1}"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_text_outside_ascii_may_come_late(encoding):
    opened = table("{k},plain", "0,température", encoding=encoding)
    assert streamed(opened)["y"][-1] == "température"


def test_bytes_that_belie_the_start_of_a_large_file_name_the_option():
    data = b"x,y\n" + b"1,plain text\n" * 700_000 + "2,température\n".encode("cp1252")
    with pytest.raises(DataError, match="--encoding"):
        open_table(io.BytesIO(data)).load()
    assert read(io.BytesIO(data), encoding="cp1252")["y"][-1] == "température"


def test_a_clock_runs_on_from_batch_to_batch():
    rows = "".join(f"{(20 + k // 60) % 24}:{k % 60:02}:00,{k}\n" for k in range(2 * N))
    opened = open_table(io.BytesIO(f"t,k\n{rows}".encode()))
    assert streamed(opened)["t"].dt.total_minutes().to_list() == [1200 + k for k in range(2 * N)]


def test_parquet_streams(tmp_path):
    frame = pl.select(x=pl.int_range(N) / 2, y=pl.int_range(N).cast(pl.String))
    frame.write_parquet(tmp_path / "data.parquet", row_group_size=400)
    assert streamed(open_table(tmp_path / "data.parquet")).rows() == [(k / 2, k) for k in range(N)]
