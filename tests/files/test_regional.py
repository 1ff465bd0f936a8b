"""Files as spreadsheets and instruments save them in different countries."""

import io
import pickle
from datetime import date, datetime

import polars as pl
import pytest

import piazzi as pz
from piazzi.data import batching
from piazzi.data.files import delimited, open_table, read
from piazzi.data.files.blocks import ColumnError
from piazzi.errors import DataError


def columns(content):
    return read(io.BytesIO(content.encode())).to_dict(as_series=False)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *((names, "cp1252") for names in ("conc µM,rate", "Länge,Höhe", "durée,débit", "año,tamaño", "x,m²")),
        ("Modèle,y", "cp1252"),
        ("x,温度", "gbk"),
    ],
)
def test_rows_of_numbers_do_not_drown_a_short_header(names, encoding):
    content = names + "".join(f"\r\n{k},{k}.5" for k in range(300))
    assert open_table(io.BytesIO(content.encode(encoding))).names == tuple(names.split(","))


@pytest.mark.parametrize(
    "content",
    [
        '"x,y"\r\n"1,2.5"\r\n"2,3"\r\n',
        'Run 7\n"x,y"\n"1,2.5"\n"2,3"\n',
        '"x;y"\n"1;2,5"\n"2;3"\n',
        '"x,""y"""\n"1,""2.5"""\n"2,""3"""\n',
        "x，y\n1，2.5\n2，3\n",
        "x\ty\n1,0E+00\t2,5E+00\n2,0E+00\t3,00E+00\n",
        "x;y\n1;R$ 2,50\n2;R$ 3,00\n",
    ],
)
def test_disguised_tables(content):
    assert columns(content) == {"x": [1, 2], "y": [2.5, 3]}


@pytest.mark.parametrize(
    "preamble",
    [
        '"TOA5","site","CR1000","123"\n"x","y","z"\n"TS","RN","Deg C"\n"","","Avg"\n',
        "LabVIEW Measurement,\nWriter_Version,2\nSeparator,Comma\n***End_of_Header***,\n,\n"
        "Channels,1,\nSamples,30,\nY_Unit_Label,Volts,\nX0,0.0,\nDelta_X,1,\n***End_of_Header***,,\nx,y,z,Comment\n",
    ],
)
@pytest.mark.parametrize("separator", ",\t")
def test_logger_preambles(preamble, separator):
    table = columns((preamble + "".join(f"{k},{k + 1},0.5\n" for k in range(30))).replace(",", separator))
    assert (table["x"], table["y"]) == (list(range(30)), list(range(1, 31)))


def test_quoted_rows_in_many_blocks(monkeypatch):
    for name in ("FIRST_CHUNK", "LARGEST_CHUNK"):
        monkeypatch.setattr(delimited, name, 900)
    content = '"x,y"\n' + "".join(f'"{k},{k + 1}"\n' for k in range(500))
    assert columns(content) == {"x": list(range(500)), "y": list(range(1, 501))}
    with pytest.raises(DataError, match=r"row 501 \(line 502\)"):
        columns(content + '"1,oops"\n')


@pytest.mark.parametrize("name", ["y", "Length, mm"])
def test_one_quoted_column_with_decimal_commas_stays_one(name):
    assert columns(f'"{name}"\n"1,5"\n"2,25"\n') == {name: [1.5, 2.25]}


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("2024. 1. 5.", date(2024, 1, 5)),
        ("2024.01.05.", date(2024, 1, 5)),
        ("5. 1. 2024", date(2024, 1, 5)),
        ("5 Sept 2024", date(2024, 9, 5)),
        ("13/01/65", date(1965, 1, 13)),
        ("2024/1/5 下午 03:00:00", datetime(2024, 1, 5, 15)),
        ("2024. 1. 5. 오전 12:10", datetime(2024, 1, 5, 0, 10)),
        ("13/1/2024 9:30:00 p. m.", datetime(2024, 1, 13, 21, 30)),
    ],
)
def test_dates(cell, value):
    assert columns(f"d,y\n{cell},1\n{cell},2\n{cell},4\n") == {"d": [value] * 3, "y": [1, 2, 4]}


def test_short_years_are_not_split_between_centuries():
    with pytest.raises(DataError, match="either century"):
        columns("d,y\n1/13/38,1\n1/13/39,2\n1/13/40,4\n")


@pytest.mark.parametrize("error", ["#DIV/0!", "#¡DIV/0!", "#¿NOMBRE?", "#ЗНАЧ!"])
def test_an_error_cell_is_no_comment(error):
    with pytest.raises(ColumnError, match="row 2") as caught:
        columns(f"x;y\n1;2\n{error};3\n3;4\n4;5\n")
    assert pickle.loads(pickle.dumps(caught.value)).column == "x"


@pytest.mark.parametrize("missing", ["#NV", "#N/D", "#Н/Д", "-nan(ind)"])
def test_missing_values_keep_their_rows(missing):
    assert columns(f"x;y\n1;2\n{missing};3\n3;4\n") == {"x": [1, None, 3], "y": [2, 3, 4]}


@pytest.mark.parametrize("slip", ["North", "north.", "ｎｏｒｔｈ"])
def test_labels_that_look_alike_are_pointed_out(slip):
    data = f"g,y\nnorth,1\n{slip},2\nsouth,3\nsouth,4\n".encode()
    assert read(io.BytesIO(data))["g"].to_list() == ["north", slip, "south", "south"]
    for fit in (pz.fit("y ~ g", io.BytesIO(data)), pz.fit_many("y ~ 1", io.BytesIO(data), by="g")):
        assert any(found.code == "similar_levels" and repr(slip) in found.message for found in fit.findings)


def test_wide_tables_come_in_shorter_batches(monkeypatch):
    monkeypatch.setattr(batching, "BATCH_CELLS", 1000)
    pl.DataFrame({f"x{k}": range(300) for k in range(20)}).write_parquet(data := io.BytesIO())
    heights = [batch.height for batch in open_table(io.BytesIO(data.getvalue())).batches()]
    assert sum(heights) == 300
    assert max(heights) <= 51


def thousands(keys, fraction=",5"):
    rows = (f"{key};{x};{10 * j + x}{fraction}\n" for j, key in enumerate(keys) for x in range(1, 4))
    return io.BytesIO(("k;x;y\n" + "".join(rows)).encode())


@pytest.mark.parametrize("options", [{"decimal": ","}, {}, {"stream": True}])
def test_a_label_with_grouped_thousands_is_its_number(tmp_path, options):
    keys = ["250", "1.000", "10.000"]
    if "stream" not in options:
        assert pz.fit_many("y ~ x", thousands(keys), by="k", **options).keys == [250, 1000, 10000]
    pz.fit("y ~ x + C(k)", thousands(keys), **options).save(tmp_path / "fit.json")
    frame = read(thousands(keys), text="k")
    for fit in (pz.load(tmp_path / "fit.json"), pz.fit("y ~ x + C(k)", frame, decimal=",")):
        assert fit.predict({"k": [1000, 10000, 250], "x": 2}) == pytest.approx([12.5, 22.5, 2.5])
        assert fit.predict({"k": ["1.000"], "x": 2}) == pytest.approx([12.5])
        with pytest.raises(DataError, match="has not seen"):
            fit.predict({"k": 1, "x": 2})


def test_a_label_that_may_be_a_thousand_is_no_number():
    keys = ["250", "1.000", "10.000"]
    assert pz.fit_many("y ~ x", thousands(keys, ""), by="k").keys == keys
    assert pz.fit_many("y ~ x", thousands(keys, ".5"), by="k").keys == [250, 1, 10]
    assert pz.fit_many("y ~ x", thousands(["0.500", "1.000"], ""), by="k").keys == [0.5, 1]
    with pytest.raises(DataError, match="has not seen"):
        pz.fit("y ~ x + C(k)", thousands(keys, "")).predict({"k": 1, "x": 2})
