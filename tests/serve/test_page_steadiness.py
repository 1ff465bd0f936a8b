"""In a browser: nothing changes unseen, and nothing that is typed is passed over."""

import io
import json
import re

import numpy as np
import pytest

from .workbench import CELLS, csv_of

MISSING = CELLS + "5\t-999\n"


def test_replicates_belong_to_their_y(bench):
    bench.open("conc,A1,A2,B1\n1,1,1.1,5\n2,2.1,1.9,10\n3,2.9,3.1,15\n")
    bench.unfold("replicating")
    bench("#replicates").get_by_label("A2").check()
    bench("#y").select_option("A2")
    bench.expect(bench("#replicates").get_by_label("A1")).to_be_checked()
    bench.fit("B1 = a + b*conc")
    bench.expect("#replicates + .error").to_contain_text("another column, 'B1'")
    bench("#y").select_option("B1")
    bench.expect("#replicates :checked").to_have_count(0)


def test_the_unknowns_stay_on_their_curve(bench):
    x = [1, 2, 3, 1, 2, 3]
    bench.open(csv_of(x=x, y=[11, 12, 13, 21, 22, 23], z=[0, 0, 1, 2, 4, 3], g="aaabbb"))
    bench.fit("y ~ x + z + g")
    bench.unfold("inverse", "rows")
    bench("#unknowns").fill("12.5")
    bench.expect("#solved p").to_have_text("On the curve for z = 2, g = a.")
    bench.field("Use row 1").uncheck()
    bench.field("Use row 4").uncheck()
    bench.settle()
    bench.expect("#solved p").to_have_text("On the curve for z = 2, g = a.")
    bench.expect("#solved td:nth-child(2)").to_have_text(re.compile(r"^2\.50*$"))
    bench("#at-1").fill("")
    for place in ("#prediction", "#solved"):
        bench.expect(place).to_have_text("Type a value of z under Predict.")
    bench.expect("#unknowns-csv").to_be_hidden()


def test_numbered_samples_are_asked_about_and_open_intervals_are_rounded(bench):
    bench.open(csv_of(x=[1, 2, 3, 4, 5, 6], y=[0.52, 0.64, 0.78, 0.77, 0.85, 0.84]))
    bench.fit("y = top*x/(half + x)")
    bench.unfold("inverse")
    bench("#unknowns").fill("101\t0.93\t0.94")
    bench.expect("#solved .error").to_contain_text("Say which under “First column”")
    bench("#first").select_option("name")
    bench.expect("#solved td:nth-child(3)").to_have_text(re.compile(r"^[\d.]{1,4} to no limit"))
    bench.expect("#solved td:nth-child(2)").to_have_text(re.compile(r"^[\d.]{1,4}$"))


def test_a_space_keeps_the_parameters_and_what_y_stands_for(bench):
    bench.open(csv_of(t=[1, 2, 3, 4], level=[6, 5, 7, 10], slope=[3, 1, 4, 1]))
    bench("#spread").select_option("sigma")
    bench("#spreadText").fill("0.05*")
    bench.expect("#spreadText + .error").to_be_visible()
    bench.expect("#formula").to_have_value("level = intercept + slope_*t")
    bench("#spreadText").fill("0.05*y")
    slope, intercept = np.polyfit([1, 2, 3, 4], [6, 5, 7, 10], 1, w=1 / np.array([6, 5, 7, 10]))
    assert bench.estimates() == pytest.approx({"intercept": intercept, "slope_": slope})
    bench("#formula").press("End")
    bench("#formula").press_sequentially(" ")
    bench.expect("#spreadText").to_have_value("0.05*level")
    bench.expect(".error:visible").to_have_count(0)
    assert bench.estimates() == pytest.approx({"intercept": intercept, "slope_": slope})


@pytest.mark.parametrize("pause", [0, 300])
@pytest.mark.parametrize(("label", "option"), [("Python", "missing=['-999']"), ("Save", '"missing":"-999"')])
def test_a_file_has_the_option_that_was_just_typed(bench, label, option, pause):
    bench.open(MISSING)
    bench.unfold("reading")
    bench("#missing").fill("-999")
    assert option in bench.download(label, pause).read_text()


def test_an_option_under_the_cursor_is_saved_and_survives_a_reload(bench, page):
    bench.open(MISSING)
    bench.unfold("reading")
    bench("#missing").fill("-999")
    page.reload()
    bench.expect_sum(4.2)
    bench("#undo").click()
    bench.expect("#missing").to_have_value("")
    bench("#missing").fill("-999")
    saved = bench.download(lambda: page.keyboard.press("Control+s"))
    assert json.loads(saved.read_text())["document"]["reading"] == {"missing": "-999"}


def test_naming_the_sheet_shown_keeps_its_table_and_its_rows(bench):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.title = "May"
    for row in [("u", "v"), (1, 1), (2, 3), (3, 2), (4, 4), (), (), ("x", "y"), *enumerate([6, 5, 7, 10], 1)]:
        book.active.append(row)
    book.save(content := io.BytesIO())
    bench.open(content.getvalue(), "book.xlsx")
    bench("#table").select_option("2")
    bench.expect_sum(4.2)
    bench.click_point(4, 10)
    bench.unfold("reading")
    for sheet in ("May", "1", ""):
        bench("#sheet").fill(sheet)
        bench("#sheet").press("Enter")
        bench.settle()
        bench.expect_sum(1.5)
        bench.expect("#left-out").to_have_text("1 row left out.")


def test_a_clock_is_shown_as_a_clock(bench):
    bench.open(csv_of(t=[f"{hour % 24:02}:00:00" for hour in range(22, 28)], y=[1.1, 1.9, 3, 3.9, 5.1, 6]))
    assert "24:00:00" in bench.evaluate("chart.x.ticks.map(({ label }) => label)")
    bench.unfold("inverse")
    bench("#unknowns").fill("3.5")
    bench.expect("#solved td:nth-child(2)").to_have_text("24:30:00")
    bench.drag(22.5 * 3600, 26.5 * 3600)
    bench.expect("#range").to_have_text(re.compile(r"from 22:[23]\d:\d\d to 26:[23]\d:\d\d"))


def test_two_words_are_the_response_of_a_logistic_curve(bench):
    outcomes = np.array([0, 0, 1, 0, 1, 0, 1, 1])
    bench.open(csv_of(age=range(20, 28), ok=np.array(["no", "yes"])[outcomes]))
    bench.expect("#formula").to_have_value("ok ~ age")
    expected = bench.estimates()
    bench.open(csv_of(age=range(20, 28), kind=np.array(["a", "b"])[outcomes]), "kinds.csv")
    bench.expect("#formula").to_have_value("age ~ kind")
    bench("#noise").select_option("binomial")
    assert bench.estimates() == pytest.approx(expected) and expected["age"] > 0


def test_the_word_that_the_server_is_down_goes_when_it_answers(bench, page):
    bench.open(CELLS)
    page.evaluate("() => { window.kept = fetch; window.fetch = () => Promise.reject(new TypeError()) }")
    bench.unfold("reading")
    bench("#decimal").select_option(",")
    bench.expect("#decimal + .error").to_contain_text("does not answer")
    bench.choose_file("other.csv", CELLS)
    bench.expect("#data-error").to_contain_text("does not answer")
    page.evaluate("() => { window.fetch = kept }")
    bench.fit("y = m")
    bench.expect(".error:visible").to_have_count(0)


def test_a_wait_for_the_compiler_is_explained(bench, page):
    slowed = """() => {
      const kept = fetch;
      const done = new Promise((resolve) => (window.finish = resolve));
      window.fetch = (path, ...rest) =>
        path === "api/compiling" ? Promise.resolve(Response.json({ fit: true })) : done.then(() => kept(path, ...rest));
    }"""
    page.evaluate(slowed)
    bench("#formula").fill("celsius = m")
    bench.expect("#busy").to_contain_text("Compiling")
    page.evaluate("finish()")
    bench.expect_parameters("m")
    bench.expect("#busy").to_have_text("")
    assert page.evaluate("async () => Object.keys(await (await fetch('./api/compiling')).json())") == ["fit", "suggest"]
