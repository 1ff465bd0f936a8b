"""Rows that look like headings, footers or data and are not, and cells that look like something else."""

import io
import random
from datetime import time, timedelta

import openpyxl
import pytest

import piazzi as pz

SIZES = [4, 40, 1500]


def source(text):
    return io.BytesIO(text.encode())


def workbook(rows, merges=()):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for merge in merges:
        book.active.merge_cells(merge)
    book.save(file)
    return io.BytesIO(file.getvalue())


def text_of(rows, mark=","):
    return "".join(mark.join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)


FORMS = [lambda rows: source(text_of(rows)), workbook]
HEADER = ("well", "dose", "signal")


def samples(prefix, count):
    return [(f"{prefix}{k}", k + 1, 0.25 + k * k % 7) for k in range(count)]


def total(label, rows, divisor=1):
    return (label, *(round(sum(row[column] for row in rows) / divisor, 3) for column in (1, 2)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", SIZES)
def test_a_sample_without_values_ends_nothing(form, count):
    rows = [*samples("p", count), ("spilt", None, None), *samples("q", 3)]
    assert pz.read(form([HEADER, *rows])).rows() == rows


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_few_rows_after_a_title_are_a_table_that_a_fit_tells_of(count):
    text = text_of([HEADER, *samples("p", 6), (), ("Second plate",), *samples("q", count)])
    assert pz.tables(source(text))["rows"].to_list() == [6, count]
    assert "other_tables" in [finding.code for finding in pz.fit("signal ~ dose", source(text)).findings]


@pytest.mark.parametrize("mark", ["\t", " ", ";"])
@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("prefix", ["", "car"])
def test_row_names_without_a_name_shift_nothing(mark, count, prefix):
    rows = [(f"{prefix}{k + 1}", 5 * k, k + 0.5) for k in range(count)]
    table = pz.read(source(text_of([("dose", "signal"), *rows], mark)), columns=["dose", "signal"])
    assert table.rows() == [row[1:] for row in rows]


def test_numbers_that_may_be_row_names_are_refused():
    with pytest.raises(pz.DataError, match="row numbers too"):
        pz.read(source("a\tb\n3\t1\t0.5\n4\t2\t0.7\n9\t3\t0.8\n11\t4\t1.1\n"))


@pytest.mark.parametrize("count", [4, 1500])
@pytest.mark.parametrize("indent", ["", "\t"])
def test_spaces_in_place_of_tabs_shift_nothing(count, indent):
    rows = [(k, 2 * k, k + 0.5, k + 0.25) for k in range(count)]
    text = "".join(indent + text_of([row], "\t") for row in [("n", "s", "f", "z"), *rows]) + "  7 14\t7.5\t7.25\n"
    with pytest.raises(pz.DataError, match='separator="space"'):
        pz.read(source(text), columns=["f"])
    assert pz.read(source(text), separator="space").rows() == [*rows, (7, 14, 7.5, 7.25)]


@pytest.mark.parametrize("form", FORMS)
def test_labels_of_sections_keep_the_header(form):
    first, second = [(k + 0.5, k) for k in range(5)], [(k + 7.5, k) for k in range(5)]
    rows = [("y", "x"), ("Wild type", None), *first, ("Mutant", None), *second]
    assert pz.tables(form(rows))["title"].to_list() == ["Wild type", "Mutant"]
    assert pz.read(form(rows), table="all", columns=["y", "x"]).rows() == first + second


@pytest.mark.parametrize("spelling", ["{}.{:02}:00:00", '"{} day, {}:00:00"', "{} days {:02}:00:00"])
def test_durations_count_their_days(spelling):
    hours = range(0, 48, 4)
    text = text_of([("t", "y"), *((spelling.format(*divmod(h, 24)) if h > 23 else f"{h}:00:00", h) for h in hours)])
    assert pz.read(source(text))["t"].to_list() == [timedelta(hours=h) for h in hours]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [("199{}", ["1996r", "1997f"]), ("1{} Feb 2021", ["03 Mrz 2021", "Mrz 9th"]), ("{}", ["1 h", "2 h"])],
)
def test_last_rows_in_an_unknown_form_are_not_a_footer(usual, odd):
    text = text_of([("t", "y"), *((usual.format(k), k + 0.5) for k in range(6)), *((cell, 9.5) for cell in odd)])
    with pytest.raises(pz.DataError, match=odd[0]):
        pz.read(source(text))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", SIZES)
def test_totals_and_statistics_are_left_out(form, count):
    east, west = samples("e", count), samples("w", 3)
    rows = east + west
    mean, unknown = total("Mean", rows, len(rows)), [("Spread", 1.5, 2.5), ("SD", 3, 4), ("Horwitz", 0.5, 0.75)]
    for variant in [
        [*rows, mean, *unknown],
        [*rows, (), ("Mean ± SEM", *mean[1:]), *unknown],
        [*east, total("East Total", east), *west, total("West Total", west), total("Grand Total", rows)],
        [*east, total("Mean", east, count), ("SD", 3, 4), *west, total("Mean", west, 3), ("SD", 1, 2)],
        [total("Total", rows), *rows],
        [*rows, total("All wells", rows)],
        [*rows, total("Yhteensä" if count < 90 else "Insgesamt", rows)],
    ]:
        assert pz.read(form([HEADER, *variant])).rows() == rows


def test_labels_that_only_sound_like_totals_are_kept():
    rows = [*samples("p", 3), ("Total protein", 2, 9.5), ("All", 7, 1.5), *samples("q", 3)]
    last = [("SE", 1, 2.5), ("SE", 2, 3.5)]
    assert pz.read(source(text_of([HEADER, *rows, (), *last]))).rows() == rows + last


def test_a_level_named_like_a_total_loses_no_rows():
    rng = random.Random(5)
    for levels in (["Low", "Average", "High"], ["None", "Partial", "Total"]):
        rows = [(levels[k % 3], rng.randint(1, 6) + 20 * (k == 1) + 0.5) for k in range(300)]
        assert pz.read(source(text_of([("grade", "score"), *rows]))).rows() == rows


def test_minutes_settle_a_clock_only_as_its_unit():
    for name in ["Time of min", "Time (5 min mean)", "min_time", "Min"]:
        with pytest.raises(pz.DataError, match="clock="):
            pz.read(source(f"{name},y\n4:10,1\n4:20,2\n4:35,3\n"))
    for name in ["t [min]", "time_min", "Time in minutes", "t / min", "Pace (min/km)"]:
        assert pz.read(source(f"{name},y\n4:10,1\n4:20,2\n4:35,3\n"))[name][0] == time(0, 4, 10)


def test_the_space_before_a_unit_parts_nothing():
    assert pz.read(source("n,m\n1,2.5 kg\n2,30 kg\n3,41 kg\n4,57 kg\n")).rows() == [(1, 2.5), (2, 30), (3, 41), (4, 57)]


def test_fiscal_years_are_not_taken_for_months():
    text = "year,y\n2003-04,1\n2004-05,2\n2005-06,4\n"
    with pytest.raises(pz.DataError, match="text="):
        pz.read(source(text))
    assert pz.read(source(text), text=["year"])["year"][0] == "2003-04"


def test_columns_under_a_merged_name_are_replicates_only_in_one_unit():
    rows = [(k, k + 0.5, k * k + 0.5) for k in range(5)]
    assert pz.fit("v ~ t", workbook([("t", "v"), (None, 1, 2), *rows], ["B1:C1", "A1:A2"])).nobs == 10
    assert pz.fit("v ~ t", workbook([("t", "v"), ("s", "mA", "mA"), *rows], ["B1:C1"])).nobs == 10
    with pytest.raises(pz.FormulaError, match="v_1"):
        pz.fit("v ~ t", workbook([("t", "v"), ("s", "mA", "%"), *rows], ["B1:C1"]))


def test_a_code_is_missing_with_a_per_cent_sign_too():
    text = "t,y\n0,100%\n1,-77.7%\n2,1 %\n3,-77.7\n"
    assert pz.read(source(text), missing=[-77.7, 1])["y"].to_list() == [1, None, None, None]


def test_a_first_row_without_numbers_is_not_the_header():
    text = "c,area\nzero,BDL\n1,2.5\n2,4.5\n3,7.5\n"
    assert pz.read(source(text), missing=["zero", "BDL"]).to_dict(as_series=False)["area"] == [None, 2.5, 4.5, 7.5]


def test_a_remark_among_the_rows_is_named_with_its_remedy():
    with pytest.raises(pz.DataError, match=r"Lamp off.*line 4(.|\n)*with #"):
        pz.read(source("t,y\n0,1.5\n1,2.5\nLamp off\n3,4.5\n4,5.5\n"))


def test_the_first_letter_outside_ascii_may_come_late():
    text = "t,y,unit\n" + "10000.5,20000.5,mg\n" * 100_000 + "1.5,2.5,µg\n"
    assert pz.read(io.BytesIO(text.encode("cp1252")))["unit"][-1] == "µg"
    with pytest.raises(pz.DataError, match="encoding="):
        pz.read(io.BytesIO(text.replace("mg\n", "mg\n" + "1.5,2.5,mg\n" * 7).encode("cp1252")))
