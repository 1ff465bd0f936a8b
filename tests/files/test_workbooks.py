"""Workbooks in xlsx, xls, xlsb and ods."""

import io
import struct
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
from openpyxl.chart import BarChart
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from support import book_of, bytes_of

import piazzi as pz
from piazzi.data.files import open_table, read
from piazzi.errors import DataError

XY = {"x": [1, 2], "y": [2.5, 3.5]}
# saved.xls and saved.ods hold these rows, with A2:A4 merged, as LibreOffice saves them.
SAVED = [
    ["dose", "y", "day", "clock", "span", "ratio"],
    [5, 0.125, datetime(2024, 1, 5, 1, 2), time(23, 30), timedelta(hours=-6), 1],
    [None, 1.5e-15, datetime(2024, 1, 6), time(23, 50), timedelta(days=60), "#DIV/0!"],
    [None, 3, datetime(1987, 6, 5), time(0, 10), timedelta(days=120), 2],
    [7, "#N/A", datetime(2024, 1, 8), time(0, 30), timedelta(minutes=90), 3],
]


def columns(data, **options):
    return read(io.BytesIO(data), **options).to_dict(as_series=False)


def workbook(merged=(), **sheets):
    return bytes_of(book_of(merged, **sheets))


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def binary_workbook():
    """SAVED as xlsb, which no library writes: records of a type, a length and a body."""

    def record(kind, body=b""):
        return bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + bytes([len(body)]) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    def cell(column, value):
        if isinstance(value, str):
            error = {"#DIV/0!": b"\x07", "#N/A": b"\x2a"}.get(value)
            return record(3 if error else 6, struct.pack("<II", column, 0) + (error or text(value)))
        style = {datetime: 1, time: 2, timedelta: 3}.get(type(value), 0)
        serial = openpyxl.utils.datetime.to_excel(value) if style else value
        return record(5, struct.pack("<IId", column, style, serial))

    rows = b"".join(
        record(0, struct.pack("<I13x", k)) + b"".join(cell(c, v) for c, v in enumerate(row) if v is not None)
        for k, row in enumerate(SAVED)
    )
    merges = record(177, struct.pack("<I", 1)) + record(176, struct.pack("<4I", 1, 3, 0, 0)) + record(178)
    formats = b"".join(record(47, struct.pack("<HH12x", 0, code)) for code in (0, 22, 21, 46))
    sheet = record(148, struct.pack("<4I", 0, 4, 0, 5)) + record(145) + rows + record(146) + merges + record(130)
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = f'<Relationships><Relationship Id="{{}}" Type="{kinds}/{{}}" Target="{{}}"/></Relationships>'
    return zipped(
        {
            "_rels/.rels": link.format("r", "officeDocument", "xl/workbook.bin"),
            "xl/_rels/workbook.bin.rels": link.format("s", "worksheet", "worksheets/sheet1.bin"),
            "xl/workbook.bin": record(156, bytes(8) + text("s") + text("data"))
            + record(144)
            + record(157)
            + record(132),
            "xl/styles.bin": record(617, struct.pack("<I", 4)) + formats,
            "xl/worksheets/sheet1.bin": sheet,
        }
    )


@pytest.fixture(params=["xlsx", "xlsx from 1904", "xlsb", "xls", "ods"])
def each_format(request):
    if request.param.startswith("xlsx"):
        book = book_of(["A2:A4"], data=SAVED)
        book.epoch = CALENDAR_MAC_1904 if "1904" in request.param else book.epoch
        return bytes_of(book)
    return (
        binary_workbook()
        if request.param == "xlsb"
        else (Path(__file__).parent / f"saved.{request.param}").read_bytes()
    )


def test_every_format_gives_types_and_merged_cells(each_format):
    table = columns(each_format, columns=["dose", "y", "day", "span"])
    assert (table["dose"], table["y"]) == ([5, 5, 5, 7], [0.125, 1.5e-15, 3, None])
    assert (table["day"], table["span"]) == tuple([row[column] for row in SAVED[1:]] for column in (2, 4))


def test_a_stored_clock_runs_on_past_midnight(each_format):
    assert columns(each_format, columns=["clock"])["clock"] == [timedelta(minutes=1410 + 20 * k) for k in range(4)]


def test_an_error_cell_stops_only_its_own_column(each_format):
    with pytest.raises(DataError, match=r"'ratio'.*'#DIV/0!' in row 2 \(line 3\)"):
        columns(each_format)


def test_a_chart_sheet_and_a_newer_error_block_nothing():
    book = book_of(data=[["x", "y", "z"], [1, 2.5, "#REF!"], [2, 3.5, 1]])
    book.create_chartsheet("chart", 0).add_chart(BarChart())
    with zipfile.ZipFile(io.BytesIO(bytes_of(book))) as archive:
        data = zipped({name: archive.read(name).replace(b"#REF!", b"#SPILL!") for name in archive.namelist()})
    assert columns(data, columns=["x", "y"]) == XY
    with pytest.raises(DataError, match="'#SPILL!'"):
        columns(data)


def test_dates_early_in_1900_stay_dates():
    days = [date(1900, 1, 5), date(1900, 2, 20), date(1900, 3, 5)]
    assert columns(workbook(data=[["day"], *([day] for day in days)])) == {"day": days}


def test_times_beyond_a_day_and_among_text():
    rows = [["t", "y"], [time(23), 1], [datetime(1900, 1, 1, 1), 2], ["n/a", 3], ["27:30:00", 4]]
    assert columns(workbook(data=rows))["t"] == [timedelta(hours=23), timedelta(hours=25), None, timedelta(hours=27.5)]


def test_a_first_column_named_with_a_hash_keeps_its_name():
    rows = [["#", "t", "y", "Event"], [1, 0, 5], [2, 9, 6]]
    assert columns(workbook(data=rows)) == {"#": [1, 2], "t": [0, 9], "y": [5, 6], "Event": [None, None]}


def test_columns_under_one_merged_name_are_replicates():
    rows = [["Assay"], ["dose", "signal"], *([k, 2 * k - 1, 2 * k, 2 * k + 4] for k in (1, 2, 4))]
    data = workbook(["A1:D1", "B2:D2"], data=rows)
    assert list(columns(data)) == ["dose", "signal_1", "signal_2", "signal_3"]
    fit = pz.fit("signal ~ dose", io.BytesIO(data))
    assert (fit.nobs, list(fit.params.values())) == (9, pytest.approx([1, 2]))
    assert pz.fit("signal_2 ~ dose", io.BytesIO(data)).nobs == 3


def test_tables_are_listed_from_every_sheet():
    rows = [["x", "y"], [1, 2.5], [2, 3.5], [3, 4]]
    book = book_of(old=rows, a=[["First"], *rows, [], ["Second"], ["t", "v"], [1, 5], [2, 7]], b=rows)
    book["old"].sheet_state, book.active = "hidden", 1
    listing = pz.tables(io.BytesIO(bytes_of(book)))
    assert listing["place"].to_list() == [
        "sheet 'a', row 2",
        "sheet 'a', row 8",
        "sheet 'b', row 1",
        "sheet 'old', row 1",
    ]
    assert listing["title"].to_list() == ["First", "Second", "", ""]
    assert columns(bytes_of(book), table="all")["table"] == [1, 1, 1, 3, 3, 3, 4, 4, 4]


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
    assert "Sheet 'data' was read." in open_table(io.BytesIO(data)).notes
    with pytest.raises(DataError, match="'empty', 'notes', 'data'"):
        columns(data, sheet="other")


def test_a_stray_word_in_a_sheet_has_its_line():
    with pytest.raises(DataError, match=r"'oops' in row 2 \(line 4\)"):
        columns(workbook(data=[[], ["x", "y"], [1, 2], [2, "oops"], [3, 4]]))


def test_a_merged_title_over_numbered_names_gives_replicates_and_over_others_does_not():
    rows = [[dose, 2 * dose - 0.5, 2 * dose + 0.5] for dose in range(1, 6)]
    data = workbook(["B1:C1"], data=[[None, "signal"], ["dose", "rep 1", "rep 2"], *rows])
    fit = pz.fit("signal ~ dose", io.BytesIO(data))
    assert (fit.nobs, fit.params["dose"]) == (10, pytest.approx(2))
    data = workbook(["B1:C1"], data=[[None, "signal"], ["dose", "mean", "sd"], *rows])
    with pytest.raises(pz.FormulaError, match="signal"):
        pz.fit("signal ~ dose", io.BytesIO(data))


def test_a_long_sheet_keeps_flawed_rows_and_ends_at_its_total_and_next_table():
    rows = [[k, None if k == 250 else k / 2, f"s{k % 3}"] for k in range(400)]
    after = [["Total", 1.5], [], ["Loads"], ["mass", "strain"], [1, 2.5], [2, 3.5], [3, 4.5]]
    data = workbook(data=[["t", "y", "site"], *rows[:300], [], *rows[300:], *after])
    assert read(io.BytesIO(data)).rows() == list(map(tuple, rows))
    assert columns(data, table=2)["strain"] == [2.5, 3.5, 4.5]
