"""In a browser: the first things that a user does."""

import runpy

import numpy as np
import pytest

import piazzi as pz

from .workbench import CELLS


def test_suggestions_the_catalogue_and_the_first_examples(bench, page):
    page.get_by_role("button", name="exponential offset").click()
    bench.expect(page.locator("#formula")).to_have_value("celsius = offset + amplitude*exp(-minutes/tau)")
    page.get_by_label("Catalogue").select_option("quadratic")
    bench.expect(page.locator(".parameter b")).to_have_text(["c0", "c1", "c2"])
    examples = {"Enzyme, two groups": "Vm[control]", "Pass or fail": "Intercept", "Spectral line, counts": "offset"}
    for example, first in examples.items():
        page.get_by_label("Examples").select_option(example)
        bench.expect(page.locator(".parameter b").first).to_have_text(first)
    page.get_by_label("Examples").select_option("Pendulum")
    bench.expect(page.locator(".parameter b").last).to_have_text("phase")


def test_pasted_cells_are_fitted_as_the_formula_is_typed_and_errors_point_at_the_fault(bench, page):
    bench.paste()
    bench.expect_sum(4.2)
    formula = page.locator("#formula")
    formula.clear()
    formula.press_sequentially("y = a*expp(b*x)")
    bench.expect(page.locator("#formula-error mark")).to_have_text("expp")
    bench.expect(page.locator("#formula-error")).to_contain_text("Did you mean exp?")
    bench.expect(page.get_by_role("button", name="Report")).to_be_disabled()
    formula.fill("y = b*x")
    bench.expect_sum(210 - 77**2 / 30)
    bench.expect(page.locator("#formula-error")).to_be_hidden()
    page.locator("#at-0").fill("30")
    bench.expect(page.locator("#prediction dd").first).to_have_text("77")
    bench.expect(page.locator("#prediction")).to_contain_text("outside the fitted range")


def test_files_are_opened_or_dropped_and_columns_picked(bench, page, examples):
    length, width = np.loadtxt(examples / "warships.csv", delimiter=",", skiprows=1).T
    page.locator("#file").set_input_files(examples / "warships.csv")
    bench.expect_sum(np.polyfit(length, width, 1, full=True)[1][0])
    page.locator("#formula").fill("width = a + b*length")
    page.get_by_label("y", exact=True).select_option("length")
    bench.expect(page.locator("#formula")).to_have_value("length = a + b*width")
    bench.expect_sum(np.polyfit(width, length, 1, full=True)[1][0])

    code = "text => { const drag = new DataTransfer(); drag.items.add(new File([text], 'run.txt')); return drag }"
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(code, "")})
    bench.expect(page.locator("#data-error")).to_contain_text("run.txt was not opened")
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(code, CELLS)})
    bench.expect_sum(4.2)
    bench.expect(page.locator("#data-error")).to_be_hidden()


def test_a_slider_raises_the_sum_and_snaps_back_and_a_value_can_be_held(bench, page):
    bench.paste()
    shown, slider = page.locator(".parameter output").last, page.get_by_role("slider", name="slope")
    slider.fill("100")
    slope = float(shown.inner_text())
    bench.expect_sum(4.2 + 30 * (slope - 1.4) ** 2)
    page.get_by_role("button", name="Snap back").click()
    bench.expect_sum(4.2)
    bench.expect(slider).to_have_value("0")
    slider.fill("100")
    page.get_by_label("Hold slope").check()
    bench.expect_sum(4.2 + 5 * (slope - 1.4) ** 2)  # The intercept follows.


def test_a_point_is_left_out_and_every_download_is_of_that_fit(bench, page):
    bench.paste()
    bench.click_point(4, 10)
    bench.expect_sum(1.5)
    expected = {"intercept": pytest.approx(5), "slope": pytest.approx(0.5)}
    assert pz.load(bench.download("Fit")).params == expected
    assert runpy.run_path(str(bench.download("Python")))["fit"].params == expected
    assert pz.read(bench.download("CSV"))["fitted"].to_list() == pytest.approx([5.5, 6, 6.5, None])
    bench.click_point(4, 10)
    bench.expect_sum(4.2)
    page.get_by_label("Size").select_option("sigma")
    page.get_by_label("From", exact=True).fill("2")
    bench.expect_sum(4.2 / 4)
    page.get_by_label("Size").select_option("")
    page.get_by_label("Model", exact=True).select_option("absolute")
    bench.expect_sum(4)


def test_a_late_reply_never_overwrites_a_newer_one(bench, page):
    # Aborting would hide the late reply, and the page must be right even when an abort comes too late.
    page.evaluate("""() => {
      const real = fetch, held = new Promise((done) => (window.release = done));
      window.fetch = async (path, { body }) => {
        const reply = await real(path, { method: "POST", body }), text = await reply.text();
        if (body.includes("slow")) await ((window.isHeld = true), held);
        return new Response(text, { status: reply.status });
      };
    }""")
    bench("#formula").fill("celsius = slow")
    page.wait_for_function("() => window.isHeld")
    bench.fit("celsius = quick")
    page.evaluate("() => release()")
    page.wait_for_timeout(200)
    assert bench(".parameter b").all_inner_texts() == ["quick"]


def test_names_stay_text_and_a_phone_needs_no_sideways_scrolling(bench, page):
    name = "<img src=x onerror=alert(1)>" + "long" * 20
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("button", name="Paste cells").click()
    page.locator("#cells").fill(f"{name}\ty\n" + "".join(f"<i>{k % 2}</i>\t{k}\n" for k in range(6)))
    page.get_by_role("button", name="Use these cells").click()
    bench.expect(page.locator(".parameter b")).to_have_text(["Intercept", f"{name}[T.<i>1</i>]"])
    assert page.locator("main img, #results i, #setup i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0


def test_the_page_sends_its_table_again_if_the_server_has_lost_it(bench, page):
    bench.paste()
    for _ in range(8):
        assert page.evaluate("async body => (await fetch('api/table', { method: 'POST', body })).ok", CELLS)
    page.locator("#formula").fill("y = m")
    bench.expect_sum(14)
