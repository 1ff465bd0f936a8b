"""In a browser: the work is one document, with a history."""

import json

import numpy as np
import pytest
from support import book_of, bytes_of

from .workbench import CELLS, csv_of

CONC, LOT = np.tile(np.arange(1, 7), 2), np.repeat(["a", "b"], 6)
A1, A2 = (np.where(LOT == "a", 1, 2) * CONC + np.cos(np.arange(24)).reshape(2, 12)).round(2)
STANDARDS = [("lot", "conc", "A1", "A2"), *zip(LOT.tolist(), CONC.tolist(), A1, A2, strict=True)]
SAMPLES = [("dilution", "OD"), (1, 6), (2, 5), (3, 7), (4, 10)]


def hold_slope_and_leave_out_a_row(bench):
    bench.click_point(4, 10)
    bench.field("Hold slope").check()
    bench.field("slope: Hold at").fill("1")
    bench.expect_sum(2)  # y - x is 5, 3, 4.


def test_the_work_and_its_history_survive_a_reload(bench, page):
    bench.paste()
    bench.fit("y = a + slope*x")
    hold_slope_and_leave_out_a_row(bench)
    bench("#at-0").fill("2.5")
    bench("#logX").check()
    page.reload()
    bench.expect_sum(2)
    bench.expect("#formula").to_have_value("y = a + slope*x")
    bench.expect("#prediction dd >> nth=0").to_contain_text("6.5")
    bench.expect("#logX").to_be_checked()
    while bench("#undo").is_enabled():
        bench("#undo").click()
    bench.expect_parameters("room", "excess", "tau")
    page.keyboard.press("Control+Shift+z")
    bench.expect_sum(4.2)


def test_typing_is_one_step_and_a_new_step_ends_the_redo(bench, page):
    bench.paste()
    bench("#formula").press("End")
    bench("#formula").press_sequentially(" + c*x^2")
    bench.expect_sum(0.2)
    page.keyboard.press("Control+z")
    bench.expect_sum(4.2)
    bench.expect("#formula").to_have_value("y = intercept + slope*x")
    bench.click_point(4, 10)
    bench.expect("#redo").to_be_disabled()


def test_two_tabs_keep_their_own_work(bench, page):
    bench.paste()
    other = page.context.new_page()
    other.goto(page.url)
    bench.expect(other.locator("#objective")).to_have_text("4.2")
    other.fill("#formula", "y = m")
    bench.expect(other.locator("#objective")).to_have_text("14")
    other.close()
    page.reload()
    bench.expect_sum(4.2)


def test_the_work_is_saved_and_opened_as_a_file(bench):
    bench.open(CELLS.replace("y", "é").encode("utf-16"), "run.txt")
    hold_slope_and_leave_out_a_row(bench)
    saved = bench.download("Save")
    bench.example("Pendulum")
    bench.choose_file(saved.name)
    bench.expect_sum(2)
    bench.expect("#source-name").to_have_text("run.txt")
    for damaged in (saved.read_text()[:200], saved.read_text().replace('"replicates":[]', '"replicates":7')):
        bench.choose_file(name := f"{len(damaged)}.piazzi", damaged)
        bench.expect("#data-error").to_contain_text(f"{name} was not opened. It is saved work, but it is damaged")
    bench.expect_sum(2)


def test_lines_pasted_into_a_box_stay_there(bench, page):
    for box in ("#at-0", "#formula"):
        bench.copy("12\n13")
        bench(box).clear()
        bench(box).press("Control+v")
        assert bench(box).input_value().split() == ["12", "13"]
    bench.settle()
    bench.expect("#source-name").to_have_text("Cooling tea")


def test_there_is_a_way_back_from_a_letter(bench):
    bench.paste()
    hold_slope_and_leave_out_a_row(bench)
    bench.open("Dear Ann,\nthank you,\nand goodbye,\n", "letter.txt")
    bench.button("Back to Pasted data").click()
    bench.expect_sum(2)


def test_the_work_stands_through_a_space_and_a_reading_option(bench):
    bench.open(CELLS + "5\t-999\n")
    bench.unfold("rows")
    bench.field("Use row 4").uncheck()
    bench.field("Hold slope").check()
    bench.field("slope: Hold at").fill("1")
    bench("#formula").press("End")
    bench("#formula").press_sequentially(" ")
    bench.unfold("reading")
    bench("#missing").fill("-999")
    bench("#missing").press("Enter")
    bench.expect_sum(2)
    bench.expect("#formula").to_have_value("y = intercept + slope*x ")
    bench.fit("y = intercept + slop*x")  # Half typed: the hold waits.
    bench.expect("#parameter-notes").to_contain_text("This model has no slope")
    bench.fit("y = intercept + slope*x")
    bench.expect_sum(2)


def test_another_header_line_keeps_the_same_rows_out_and_follows_the_names(bench):
    bench.open("0,0\n1,6\n2,5\n3,7\n4,10\n")
    bench.fit("y = a + b*x")
    bench.click_point(4, 10)
    bench.unfold("reading")
    bench("#header_row").fill("1")
    bench("#header_row").press("Enter")
    bench.expect_sum(1.5)
    assert bench.estimates() == pytest.approx({"a": 5, "b": 0.5})


def test_another_x_of_the_model_is_another_view_of_it(bench):
    area, age = [50, 80, 65, 120, 95, 70, 110], [30, 5, 12, 40, 8, 22, 3]
    price = [20 + 3 * a - 2 * b + (-1) ** k for k, (a, b) in enumerate(zip(area, age, strict=True))]
    bench.open(csv_of(area=area, price=price, age=age))
    bench.fit("price ~ area + age")
    before = bench.estimates()
    bench("#x").select_option("age")
    bench.expect("#legend").to_contain_text("at area = 80")
    bench.expect("#formula").to_have_value("price ~ area + age")
    assert bench.estimates() == before and bench.drawn("x") == age
    line = [before["Intercept"] + 80 * before["area"] + before["age"] * each for each in bench.drawn("grid")]
    assert bench.drawn("curve") == pytest.approx(line)


def test_options_act_on_the_table_shown(bench):
    bench.open(CELLS + "5\t-999\n")
    bench.choose_file("bad.xlsx", b"PK\x03\x04junk")
    bench.expect("#data-error").to_contain_text("bad.xlsx was not opened")
    (bench.folder / "data.csv").write_text("edited on disk")
    bench.unfold("reading")
    bench("#missing").fill("-999")
    bench("#missing").press("Enter")
    bench.expect_sum(4.2)
    bench.expect("#data-error").to_be_hidden()
    bench("#encoding").fill("nonsense")
    bench("#encoding").press("Enter")
    bench.expect("#encoding + .error").to_contain_text("The table is as it was")
    bench.expect_sum(4.2)


def test_a_file_that_needs_an_option_gets_its_control(bench):
    bench.choose_file("mixed.txt", "x\ty\n1\t6\n2 5\n3\t7\n4\t10\n")
    bench.expect("#data-error").to_contain_text("“Separator”")
    bench("#retry").select_option(" ")
    bench.expect_sum(4.2)


def work_on_the_standards(bench):
    """Makes a choice of every kind, and gives the estimates that they must lead to."""
    bench.unfold("rows", "reading")
    bench.choose(x="conc", y="A1", by="lot")
    bench.unfold("replicating")
    bench("#replicates").get_by_label("A2").check()
    bench.fit("y = p + q*conc")
    bench.field("Use row 2").uncheck()
    bench.drag(0.9, 5.1)
    used, expected = (CONC < 6) & (np.arange(12) != 1), {}
    for lot in "ab":
        own = used & (lot == LOT)
        expected[f"q[{lot}]"], expected[f"p[{lot}]"] = np.polyfit(np.tile(CONC[own], 2), [*A1[own], *A2[own]], 1)
    assert bench.estimates() == pytest.approx(expected)
    return pytest.approx(expected)


def test_tables_with_other_columns_keep_their_own_work(bench, page):
    bench.open(bytes_of(book_of(Standards=STANDARDS, Samples=SAMPLES)), "book.xlsx")
    expected = work_on_the_standards(bench)
    bench.choose(table="2")
    bench.expect_sum(4.2)
    bench.choose(formula="OD = m", noise="poisson")
    page.reload()
    bench.expect_parameters("m")
    bench.choose(table="1")
    assert bench.estimates() == expected
    saved = bench.download("Save")
    bench.example("Pendulum")
    bench.choose_file(saved.name)
    bench.expect("#source-name").to_have_text("book.xlsx")
    bench.choose(table="2")
    assert bench.estimates() == pytest.approx({"m": 7}) and bench("#noise").input_value() == "poisson"


def test_a_stack_shares_with_its_parts_all_that_does_not_name_its_column(bench):
    later = [SAMPLES[0], (1, 1), (2, 3), (3, 2)]
    bench.open(bytes_of(book_of(Mon=SAMPLES, Tue=later, Other=STANDARDS[:3])), "book.xlsx")
    bench.choose(table="all", by="table", formula="OD = b*dilution")
    bench.choose(table="2")
    assert bench.estimates() == pytest.approx({"b": 13 / 14})
    bench.choose(formula="OD = m", table="3")
    bench.choose(table="all")
    assert bench.estimates() == pytest.approx({"m[1]": 7, "m[2]": 2})


@pytest.mark.parametrize(
    "detour",
    [
        [("separator", ";"), ("separator", "")],
        [("header_row", "5"), ("header_row", "")],
        [("separator", ";"), ("header_row", "4"), ("separator", ""), ("header_row", "")],
    ],
)
def test_a_wrong_reading_option_loses_nothing(bench, page, detour):
    bench.open(csv_of(lot=LOT, conc=CONC, A1=A1, A2=A2))
    expected = work_on_the_standards(bench)
    for option, value in detour:
        page.reload()
        bench.expect("#source-name").to_have_text("data.csv")
        bench.unfold("reading")
        bench.choose(**{option: value})
        bench.expect("#reading-error").to_have_count(0)
    assert bench.estimates() == expected


def test_rows_stay_out_when_the_header_line_changes_elsewhere(bench):
    rows = [("x", "y"), (0, 90), (1, 6), (2, 5), (3, 7), (4, 10), (5, 80)]
    bench.open(bytes_of(book_of(Mon=rows, Tue=rows)), "book.xlsx")
    bench.unfold("rows", "reading")
    bench.field("Use row 1").uncheck()
    bench.choose(table="2", header_row="2")
    bench.choose(table="1")
    bench.expect("#preview input:not(:checked)").to_have_count(0)  # It is the header now.
    bench.field("Use row 5").uncheck()
    bench.choose(table="all")
    for row in (5, 10):
        bench.field(f"Use row {row}").uncheck()
    bench.choose(header_row="")
    bench.expect("#preview tr:has(input:not(:checked)) td:nth-child(3)").to_have_text(["80", "80"])
    bench.choose(table="1")
    bench.expect_sum(4.2)


def test_work_of_version_1_opens_from_a_file_and_from_the_browser(bench, page):
    bench.open(csv_of(lot=LOT, conc=CONC, A1=A1, A2=A2))
    expected = work_on_the_standards(bench)
    work = json.loads(bench.download("Save").read_text()) | {"version": 1}
    del work["document"]["parked"], work["document"]["numberings"]
    kept = json.dumps({"time": 1, "past": [], "doc": work["document"], "future": []})
    page.evaluate("kept => Object.keys(localStorage).forEach((key) => localStorage.setItem(key, kept))", kept)
    page.reload()
    bench.expect("#source-name").to_have_text("data.csv")
    assert bench.estimates() == expected
    bench.example("Pendulum")
    bench.choose_file("old.piazzi", json.dumps(work))
    bench.expect("#source-name").to_have_text("data.csv")
    bench.unfold("reading")
    bench.choose(header_row="2")
    bench.expect(bench.field("Use row 1")).not_to_be_checked()
    bench.choose(header_row="")
    assert bench.estimates() == expected
