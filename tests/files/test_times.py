"""Clocks and dates that can be read in more than one way."""

import io
from datetime import date, datetime, time, timedelta

import polars as pl
import pytest

import piazzi as pz
from piazzi.data.files import open_table


def table(cells, name="t"):
    return io.BytesIO("".join([f"{name},y\n", *(f"{cell},{k}\n" for k, cell in enumerate(cells))]).encode())


def seconds(cells, name="t", **options):
    column = pz.read(table(cells, name), **options).to_series()
    return [v.total_seconds() if isinstance(v, timedelta) else 3600 * v.hour + 60 * v.minute + v.second for v in column]


def hours(values):
    return [f"{value % 24}:00:00" for value in values]


@pytest.mark.parametrize(
    "elapsed",
    [range(21, 27), range(0, 80, 4), [20, 22, 23, 31, 33], [23, 23, 24, 24], [23, 25], range(2, -4, -1)],
    ids=str,
)
def test_a_clock_that_passes_midnight_runs_on(elapsed):
    assert seconds(hours(elapsed)) == [3600 * value for value in elapsed]


@pytest.mark.parametrize(
    "times", [[8, 12, 16, 8, 12, 16], [*range(6, 21), *range(6, 21)], [22, 3, 15, 1, 23, 9, 20, 2]], ids=str
)
def test_times_of_day_that_begin_again_or_have_no_order_stay_as_they_are(times):
    assert seconds(hours(times)) == [3600 * value for value in times]


def test_each_group_passes_the_same_midnight():
    night = list(range(22, 29))
    assert seconds(hours(night * 3)) == [3600 * value for value in night * 3]


def test_a_clock_that_is_read_with_its_dates_counts_no_days():
    text = b"day,t,y\n2024-03-01,23:00,1\n2024-03-01,23:30,2\n2024-03-02,00:00,3\n2024-03-02,00:30,4\n"
    assert pz.read(io.BytesIO(text))["t"].to_list() == [time(23), time(23, 30), time(0), time(0, 30)]
    assert pz.fit("y ~ t", io.BytesIO(text)).params["t"] == pytest.approx(1 / 1800)


@pytest.mark.parametrize(
    ("cells", "name", "expected"),
    [
        (["58:00", "59:30", "1:01:00"], "t", [3480, 3570, 3660]),
        (["9:58", "9:59:30", "10:01"], "t", [35880, 35970, 36060]),
        (["2:30", "2:45.5"], "t", [150, 165]),
        (["11:30 AM", "12:30"], "t", [41400, 45000]),
        (["23:20", "23:40", "0:00"], "t", [84000, 85200, 86400]),
        (["59:20", "59:40", "0:00"], "t", [3560, 3580, 3600]),
        (["2:30", "3:00"], "t (min)", [150, 180]),
        (["2:30", "3:00"], "t [mm:ss]", [150, 180]),
        (["2:30", "3:00"], "t (hh:mm)", [9000, 10800]),
        (["2:30", "3:00"], "hours", [9000, 10800]),
        (["2:30", "3:00"], "t,y\nmin", [150, 180]),
    ],
)
def test_the_column_settles_a_time_with_two_fields(cells, name, expected):
    data = table(cells, name).getvalue().replace(b"min,y", b"min,V")
    column = pz.read(io.BytesIO(data)).to_series()
    assert (column.cast(pl.Duration("ms")).to_physical() // 1000).to_list() == expected


def test_otherwise_it_is_an_error_that_names_the_option():
    with pytest.raises(pz.DataError, match=r"'2:30' in row 1 .*ambiguous.*clock="):
        seconds(["2:30", "3:00"])
    with pytest.raises(pz.DataError, match="ambiguous"):
        seconds(["2:30", "3:00"], "t (hh:mm:ss)")
    assert seconds(["2:30", "3:00"], clock="m:ss") == [150, 180]
    assert seconds(["2:30", "3:00"], "t (min)", clock="h:mm") == [9000, 10800]
    fit = pz.fit("y ~ t", {"t": ["0:30", "1:00", "1:30"], "y": [1, 2, 3]}, clock="m:ss")
    assert fit.params["t"] == pytest.approx(1 / 30)


@pytest.mark.parametrize(
    "form", ["%y.%m.%d %H:%M", "%d.%m.%y %H:%M", "%y-%m-%d %H:%M", "%m/%d/%y %H:%M", "%d/%m/%Y %H:%M"]
)
def test_the_steps_settle_the_order_of_a_date(form):
    moments = [datetime(2011, 5, 2) + timedelta(hours=8 * k) for k in range(20)]
    assert pz.read(table(moment.strftime(form) for moment in moments))["t"].to_list() == moments


@pytest.mark.parametrize("form", ["%y/%m/%d", "%d/%m/%y", "%m/%d/%y"])
def test_days_that_pass_the_end_of_a_month_settle_it_too(form):
    days = [date(2022, 3, 25) + timedelta(k) for k in range(12)]
    assert pz.read(table(day.strftime(form) for day in days))["t"].to_list() == days


def test_a_slip_among_dates_does_not_put_the_year_first():
    with pytest.raises(pz.DataError, match="'31/04/24' in row 3"):
        pz.read(table(["14/04/24", "22/04/24", "31/04/24"]))


def test_a_date_that_nothing_settles_names_the_option():
    cells = ["19.06.07", "19.06.08", "19.06.09"]
    with pytest.raises(pz.DataError, match=r"ambiguous.*year_first"):
        pz.read(table(cells))
    assert pz.read(table(cells), year_first=True)["t"][0] == date(2019, 6, 7)
    assert pz.read(table(cells), year_first=False)["t"][0] == date(2007, 6, 19)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (hours([23, 24, 25]), "past midnight"),
        (["59:00", "1:00:00"], "minutes and seconds"),
        (["98.12.30", "98.12.31"], "year first"),
    ],
)
def test_the_report_says_which_reading_was_taken(cells, words):
    opened = open_table(table(cells))
    opened.load()
    assert words in opened.notes[-1]


def test_readings_half_a_day_apart_stay_times_of_day_and_the_report_says_so():
    text = "t,y\n" + "".join(f"{7 + 12 * (k % 2):02}:00:00,{k}\n" for k in range(6))
    table = open_table(io.BytesIO(text.encode()))
    assert [moment.hour for moment in table.load()["t"]] == [7, 19] * 3
    assert "never pass midnight" in table.notes[-1]
