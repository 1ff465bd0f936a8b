import runpy

import numpy as np
import pytest

import piazzi as pz

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
pytestmark = pytest.mark.filterwarnings("ignore:.*outside the fitted range")

CELLS = "x\ty\n1\t6\n2\t5\n3\t7\n4\t10\n"  # The line is 3.5 + 1.4x, with a sum of squares of 4.2.


@pytest.fixture
def page(browser, port):
    """The page with its example fitted. It must ask for nothing elsewhere, and raise no error."""
    address, faults = f"http://127.0.0.1:{port}/", []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: address in request.url or faults.append(request.url))
        page.goto(address)
        expect(page.locator(".parameter b")).to_have_text(["room", "excess", "tau"])
        yield page
    assert not faults


def paste(page, cells=CELLS):
    page.evaluate("cells => navigator.clipboard.writeText(cells)", cells)
    page.keyboard.press("Control+V")
    expect(page.locator(".parameter b")).to_have_text(["intercept", "slope"])


def expect_sum(page, value):
    expect(page.locator("#objective")).to_have_text(f"{value:.5g}")


def click_point(page, x, y):
    code = "async ([x, y]) => { const { chart } = await import('/figure.js'); return { x: chart.x(x), y: chart.y(y) } }"
    page.locator("#chart").click(position=page.evaluate(code, [x, y]))


def downloaded(page, label, folder):
    with page.expect_download() as waiting:
        page.get_by_role("button", name=label, exact=True).click()
    waiting.value.save_as(folder / waiting.value.suggested_filename)
    return folder / waiting.value.suggested_filename


def test_suggestions_the_catalogue_and_every_example(page):
    page.get_by_role("button", name="exponential offset").click()
    expect(page.get_by_label("Formula")).to_have_value("celsius = offset + amplitude*exp(-minutes/tau)")
    page.get_by_label("Catalogue").select_option("quadratic")
    expect(page.locator(".parameter b")).to_have_text(["c0", "c1", "c2"])
    examples = {"Enzyme, two groups": "Vm[control]", "Pass or fail": "Intercept", "Spectral line, counts": "offset"}
    for example, first in examples.items():
        page.get_by_label("Examples").select_option(example)
        expect(page.locator(".parameter b").first).to_have_text(first)
    page.get_by_label("Examples").select_option("Pendulum")
    expect(page.locator(".parameter b").last).to_have_text("phase")


def test_pasted_cells_are_fitted_as_the_formula_is_typed_and_errors_point_at_the_fault(page):
    paste(page)
    expect_sum(page, 4.2)
    formula = page.get_by_label("Formula")
    formula.clear()
    formula.press_sequentially("y = a*expp(b*x)")
    expect(page.locator("#formula-error mark")).to_have_text("expp")
    expect(page.locator("#formula-error")).to_contain_text("Did you mean exp?")
    expect(page.get_by_role("button", name="Report")).to_be_disabled()
    formula.fill("y = b*x")
    expect_sum(page, 210 - 77**2 / 30)
    expect(page.locator("#formula-error")).to_be_hidden()
    page.locator("#at-0").fill("30")
    expect(page.locator("#prediction dd").first).to_have_text("77")
    expect(page.locator("#prediction")).to_contain_text("outside the data")


def test_files_are_opened_or_dropped_and_columns_picked(page, examples):
    length, width = np.loadtxt(examples / "warships.csv", delimiter=",", skiprows=1).T
    page.locator("#file").set_input_files(examples / "warships.csv")
    expect_sum(page, np.polyfit(length, width, 1, full=True)[1][0])
    page.get_by_label("Formula").fill("width = a + b*length")
    page.get_by_label("y", exact=True).select_option("length")
    expect(page.get_by_label("Formula")).to_have_value("length = a + b*width")
    expect_sum(page, np.polyfit(width, length, 1, full=True)[1][0])

    code = "text => { const drag = new DataTransfer(); drag.items.add(new File([text], 'run.txt')); return drag }"
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(code, "")})
    expect(page.locator("#data-error")).to_contain_text("run.txt was not opened")
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(code, CELLS)})
    expect_sum(page, 4.2)
    expect(page.locator("#data-error")).to_be_hidden()


def test_a_slider_raises_the_sum_and_snaps_back_and_a_value_can_be_held(page):
    paste(page)
    shown, slider = page.locator(".parameter output").last, page.get_by_role("slider", name="slope")
    slider.fill("100")
    slope = float(shown.inner_text())
    expect_sum(page, 4.2 + 30 * (slope - 1.4) ** 2)
    page.get_by_role("button", name="Snap back").click()
    expect_sum(page, 4.2)
    expect(slider).to_have_value("0")
    slider.fill("100")
    page.get_by_label("Hold slope").check()
    expect_sum(page, 4.2 + 5 * (slope - 1.4) ** 2)  # The intercept follows.


def test_a_point_is_left_out_and_every_download_is_of_that_fit(page, tmp_path):
    paste(page)
    click_point(page, 4, 10)
    expect_sum(page, 1.5)
    expected = {"intercept": pytest.approx(5), "slope": pytest.approx(0.5)}
    assert pz.load(downloaded(page, "Fit", tmp_path)).params == expected
    assert runpy.run_path(str(downloaded(page, "Python", tmp_path)))["fit"].params == expected
    assert pz.read(downloaded(page, "CSV", tmp_path))["fitted"].to_list() == pytest.approx([5.5, 6, 6.5, None])
    assert "1 row was left out" in downloaded(page, "Report", tmp_path).read_text(encoding="utf-8")
    click_point(page, 4, 10)
    expect_sum(page, 4.2)
    page.get_by_label("Size").select_option("sigma")
    page.get_by_label("From", exact=True).fill("2")
    expect_sum(page, 4.2 / 4)
    page.get_by_label("Size").select_option("")
    page.get_by_label("Model", exact=True).select_option("absolute")
    expect_sum(page, 4)


def test_a_late_reply_never_overwrites_a_newer_one(page, slow_fit):
    began, released = slow_fit
    # Aborting would hide the late reply, and the page must be right even when an abort comes too late.
    page.evaluate("() => { AbortController.prototype.abort = () => {} }")
    page.get_by_label("Formula").fill("celsius = slow")
    assert began.wait(60)
    page.get_by_label("Formula").fill("celsius = quick")
    expect(page.locator(".parameter b")).to_have_text(["quick"])
    with page.expect_event("requestfinished", lambda request: "slow" in (request.post_data or "")):
        released.set()
    page.wait_for_timeout(200)
    assert page.locator(".parameter b").all_inner_texts() == ["quick"]


def test_names_stay_text_and_a_phone_needs_no_sideways_scrolling(page):
    name = "<img src=x onerror=alert(1)>" + "long" * 20
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("button", name="Paste cells").click()
    page.locator("#cells").fill(f"{name}\ty\n" + "".join(f"<i>{k % 2}</i>\t{k}\n" for k in range(6)))
    page.get_by_role("button", name="Use these cells").click()
    expect(page.locator(".parameter b")).to_have_text(["Intercept", f"{name}[T.<i>1</i>]"])
    assert page.locator("main img, #results i, #setup i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_sends_its_table_again_if_the_server_has_lost_it(page, port):
    paste(page)
    for _ in range(8):
        assert page.request.post(f"http://127.0.0.1:{port}/api/table", data=CELLS).ok
    page.get_by_label("Formula").fill("y = m")
    expect_sum(page, 14)


def test_the_y_menu_chooses_among_the_responses_of_a_system(page):
    paste(page, "t\tA\tB\n0\t1.01\t0\n1\t0.6\t0.41\n2\t0.37\t0.62\n3\t0.21\t0.78\n4\t0.14\t0.85\n")
    page.locator("#formula").fill(model := "dA/dt = -k*A\ndB/dt = k*A\nB(0) = 0")
    expect(page.locator(".parameter b")).to_have_text(["k", "A_0"])
    for name in "BA":
        page.locator("#y").select_option(name)
        expect(page.locator("#notes")).to_contain_text(f"The plot shows {name}.")
        expect(page.locator("#formula")).to_have_value(model)
    page.locator("#formula").fill(model.replace("= k*A", "= k A"))
    expect(page.locator("#formula-error code")).to_have_text("line 2: dB/dt = k A")
    expect(page.locator("#formula-error mark")).to_have_text("A")
