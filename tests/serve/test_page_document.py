"""In a browser: the work is one document, with a history."""

import pytest

from .workbench import CELLS, csv_of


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
