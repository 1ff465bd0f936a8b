"""Judging a column of text."""

import io
from datetime import date, datetime, time, timedelta

import polars as pl
import pytest

from piazzi.data.files import ReadOptions, open_table, read
from piazzi.data.files.blocks import Cells
from piazzi.data.files.columns import ColumnReader
from piazzi.errors import DataError


def values(cells, **options):
    return ColumnReader("v", ReadOptions(**options)).read(Cells(pl.Series(cells, dtype=pl.String))).to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " 2 ", "+3", "NA", "", None, "#N/A", "-", "nan"], [1, 2, 3, *[None] * 6]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1e3", "1.5D+02", ".5", "-inf"], [1000, 150, 0.5, float("-inf")]),
        (["1,5", "2,345", "3,0E-2"], [1.5, 2.345, 0.03]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1,234,567", "2,000"], [1234567, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1.234.567", "12"], [1234567, 12]),
        (["1\xa0234,5", "2\u202f000"], [1234.5, 2000]),
        (["1'234.5", "12,34,567.5"], [1234.5, 1234567.5]),
        (["−2.5", "(3.5)", "4.5-", "１２．５"], [-2.5, -3.5, -4.5, 12.5]),
        (["$1,200.50", "-$3", "$-4"], [1200.5, -3, -4]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["50%", "12.5 %"], [0.5, 0.125]),
        (["1.5 mg", "2 mg", "NA"], [1.5, 2, None]),
        (["20°C", "25°C"], [20, 25]),
        (["95*", "96", "***", "1.5e2*", ":"], [None, 96, None, None, None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["NA", ""], [None, None]),
        (["2024-01-05", "2024/2/6", "7 Mar 2024"], [date(2024, 1, 5), date(2024, 2, 6), date(2024, 3, 7)]),
        (["01/02/2024", "13/02/2024"], [date(2024, 2, 1), date(2024, 2, 13)]),
        (["1/2/24", "1/13/2024"], [date(2024, 1, 2), date(2024, 1, 13)]),
        (["01.02.2024", "2024年3月4日"], [date(2024, 2, 1), date(2024, 3, 4)]),
        (
            ["January 5, 2024", "06-FEB-24", "Mar 2024"],
            [date(2024, 1, 5), date(2024, 2, 6), date(2024, 3, 1)],
        ),
        (["Fri, 5 Jan 2024", "Saturday 6 January 2024"], [date(2024, 1, 5), date(2024, 1, 6)]),
        (["2024-01", "2024-02"], [date(2024, 1, 1), date(2024, 2, 1)]),
        (
            ["2024-01-05", "2024-01-05T10:30:01.5"],
            [datetime(2024, 1, 5), datetime(2024, 1, 5, 10, 30, 1, 500000)],
        ),
        (["2024-01-05T10:00:00+02:00", "2024-01-05T10:00:00Z"], [datetime(2024, 1, 5, h) for h in (8, 10)]),
        (["1/13/2024 1:05 PM"], [datetime(2024, 1, 13, 13, 5)]),
        (["13.01.2024 10:00:00,25"], [datetime(2024, 1, 13, 10, 0, 0, 250000)]),
        (["9:30", "12:05:01.5", "12:10 am"], [time(9, 30), time(12, 5, 1, 500000), time(0, 10)]),
        (["25:00:00", "01:30.5"], [timedelta(hours=25), timedelta(seconds=90.5)]),
        (["a", " b ", "None", "NA", ""], ["a", "b", "None", None, None]),
        (["EU", "NA", "AS"], ["EU", "NA", "AS"]),
        (["1A", "2A", "1B"], ["1A", "2A", "1B"]),
        (["1", "a", "b", "c"], ["1", "a", "b", "c"]),
        (["1 week", "2 weeks"], ["1 week", "2 weeks"]),
        (["e\u0301", "é"], ["é", "é"]),
    ],
)
def test_spellings(cells, expected):
    assert values(cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "two", "3"], "'two' in row 2"),
        (["<LOD"] * 5 + ["1.5", "2.5"], "'<LOD' in row 1"),
        (["<0.1", "<0.2", "<0.3", "4"], "'<0.1' in row 1"),
        (["1", "#DIV/0!", "3"], "'#DIV/0!' in row 2"),
        (["2.5†", "3.5±0.1", "4"], "'2.5†' in row 1"),
        (["$5", "€7", "£9"], r"in \$, but has '€7' in row 2"),
        (["5 €", "6 €", "7 £"], "'7 £' in row 3"),
        (["24-01-05", "24-01-06"], "day or the year"),
        (["1", "10²", "3"], "row 2"),
        (["1.5", "2.5", "3,5"], "decimal point, but has '3,5' in row 3"),
        (["1.5 mg", "2.5 mg", "3.5 g"], "'3.5 g' in row 3"),
        (["5%", "6%", "7"], "'7' in row 3"),
        (["1,234", "2,345"], "'1,234' in row 1, which is ambiguous.*--decimal"),
        (["1.5", "1,234"], "'1,234' in row 2, which is ambiguous"),
        (["01/02/2024", "03/04/2024"], "ambiguous.*day_first"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "'01/15/2024' in row 3"),
        (["2024-01-05", "2024-02-30"], "'2024-02-30' in row 2"),
        (["true", "false", "maybe"], "'maybe' in row 3"),
    ],
)
def test_strays_and_ambiguities(cells, message):
    with pytest.raises(DataError, match=message):
        values(cells)


def test_options_settle_ambiguity():
    assert values(["1,234"], decimal=",") == [1.234]
    assert values(["1,234"], decimal=".") == [1234]
    assert values(["01/02/2024"], day_first=True) == [date(2024, 2, 1)]
    assert values(["01/02/2024"], day_first=False) == [date(2024, 1, 2)]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        (b"a;b\n1,234;0,5\n", 1.234),
        (b"a;b\n1.234;0,5\n", 1234),
        (b"a;b\n1.234;0.5\n", 1.234),
        (b'a,b\n"1,234",0.5\n', 1234),
        (b"a,b\n01/02/2024,13/02/2024\n", date(2024, 2, 1)),
    ],
)
def test_other_columns_settle_ambiguity(text, first):
    assert read(io.BytesIO(text))["a"][0] == first


def test_a_point_among_semicolons_is_ambiguous():
    with pytest.raises(DataError, match="ambiguous"):
        read(io.BytesIO(b"a;b\n1.234;5\n987;6\n"))


def test_a_column_far_down_settles_the_decimal_mark():
    rows = "".join(f"{k};{'1.250' if k < 900 else '1.250,5'};2.500\n" for k in range(1000))
    assert read(io.BytesIO(f"k;a;b\n{rows}".encode()), columns=["b"])["b"].unique().to_list() == [2500]


def test_a_star_that_the_heading_explains_only_flags_its_value():
    rows = b"year,rain\n2001,5.5\n2002,6.5*\n2003,7.5\n"
    assert read(io.BytesIO(b"A * follows estimates\n" + rows))["rain"].to_list() == [5.5, 6.5, 7.5]
    table = open_table(io.BytesIO(rows))
    assert table.load()["rain"].to_list() == [5.5, None, 7.5]
    assert "excluded" in table.notes[-1]


@pytest.mark.parametrize("repeats", [1, 200])
def test_codes_for_missing_values(repeats):
    text = "x;y;site\n" + "-999;1,5;a\n2;-999,0;ND\n3;ND;b\n4;2,5;-999\n" * repeats
    frame = read(io.BytesIO(text.encode()), missing=[-999, "ND"])
    assert frame.rows() == [(None, 1.5, "a"), (2, None, None), (3, None, "b"), (4, 2.5, None)] * repeats


def test_codes_apply_to_typed_formats():
    pl.DataFrame({"x": pl.Series([1.5, -9.99], dtype=pl.Float32), "k": [-1, 2]}).write_parquet(data := io.BytesIO())
    assert read(io.BytesIO(data.getvalue()), missing=[-9.99, "-1"]).rows() == [(1.5, None), (None, 2)]


def test_labels_keep_their_spelling():
    frame = read(io.BytesIO(b"id,y\n007,1\n1.50,2\ncontrol,3\n"), text=["id"])
    assert frame["id"].to_list() == ["007", "1.50", "control"]


@pytest.mark.parametrize("spelling", ["{}.{}%", "{},{} %", "{}{}e-1%", "+{}.{}E+0%"])
def test_a_per_cent_is_the_correctly_rounded_decimal(spelling):
    cells = [spelling.format(*divmod(k, 10)) for k in range(1000)]
    assert values(cells) == [k / 1000 for k in range(1000)]
    assert values(cells[10:13], missing=[1.1]) == [0.01, None, 0.012]


def test_per_cents_of_mixed_spellings_are_correctly_rounded():
    assert values(["−1.1%", "1,000.7%", "2.9e0%", "7%", "NA"]) == [-0.011, 10.007, 0.029, 0.07, None]
