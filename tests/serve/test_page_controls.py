"""In a browser: parameters, axes, the keyboard, phones and exports."""

import csv

import pytest

from .workbench import csv_of


def test_a_log_axis_takes_a_zero_dose_and_says_why_it_cannot_take_less(bench):
    bench.open(csv_of(dose=[0, 1, 10, 100, 1000, 10000], y=[-1, 2, 3, 5, 8, 9]))
    bench.expect("#logX").to_be_checked()
    edge, zero, gap, *decades = bench.evaluate(
        "[chart.top.left, chart.x(0), chart.x.gap, ...[1, 10, 100].map(chart.x)]"
    )
    assert edge < zero < gap < decades[0] and decades[1] - decades[0] == pytest.approx(decades[2] - decades[1])
    bench.click_point(0, -1)
    bench.expect("#left-out").to_have_text("1 row left out.")
    bench("#logY").check()
    bench.expect("#view-note").to_have_text("y has negative values, so it has no log axis.")


def test_a_parameter_is_held_at_a_typed_value_bounded_or_started(bench):
    bench.paste()
    bench.field("Hold slope").check()
    bench.field("slope: Hold at").fill("")
    bench.field("slope: Hold at").press_sequentially("0.2")
    bench.expect_sum(4.2 + 5 * 1.2**2)
    bench.field("Hold slope").uncheck()
    bench.field("Bounds and start of slope").click()
    bench.field("slope: Max").fill("1")
    bench.expect_sum(4.2 + 5 * 0.4**2)
    for text, words in (("2", "Put Min below Max"), ("two", "is no number")):
        bench.field("slope: Min").fill(text)
        bench.expect("#estimates .error").to_contain_text(words)
    bench.fit("y = b^2*x")
    bench.field("slope: Min").fill("")
    bench.button("Forget them").click()
    bench.field("Bounds and start of b").click()
    for sign in (-1, 1):
        bench.field("b: Start").fill(str(sign))
        assert bench.estimates()["b"] == pytest.approx(sign * (77 / 30) ** 0.5)


def test_a_parameter_can_be_named_when_there_is_no_fit(bench):
    bench.open("x,y\n1,2\n")
    bench.fit("y = a + b*x")
    bench.expect("#formula-error").to_be_visible()
    bench("#parameter-name").fill("a")
    bench("#parameter-name").press("Enter")
    bench.field("Hold a").check()
    bench.field("a: Hold at").fill("0.5")
    assert bench.estimates() == pytest.approx({"a": 0.5, "b": 1.5})


def test_dragging_a_held_slider_refits_the_others(bench, page):
    bench.paste()
    bench.field("Hold slope").check()
    bench.settle()
    box = bench.field("slope").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, y := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], y, steps=12)
    page.mouse.up()
    slope = float(bench.field("slope: Hold at").input_value())
    assert slope > 1.6 and bench.estimates() == pytest.approx({"intercept": 7 - 2.5 * slope, "slope": slope})
    bench.expect_sum(4.2 + 5 * (slope - 1.4) ** 2)
    bench.expect("#excess").to_contain_text("At its least")


def test_a_point_is_clicked_back_in_the_residual_panel(bench):
    bench.open(csv_of(x=range(6), y=[0, 1.1, 1.9, 90, 4.1, 5]))
    bench.click_point(3, 90)
    bench.expect("#left-out").to_have_text("1 row left out.")
    bench("#chart").click(position=bench.evaluate("({ x: chart.x(3), y: chart.bottom.top + 1 })"))
    bench.expect("#restore").to_be_hidden()


def test_the_catalogue_works_by_keyboard(bench, page):
    bench("#catalogue").focus()
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    bench.expect("#catalogue").to_have_value("binding_nonspecific")
    bench.expect_parameters("Bmax", "Kd", "background")


def test_on_a_phone_every_suggestion_is_reached_and_the_plot_stays_in_view(bench, page):
    page.set_viewport_size({"width": 360, "height": 640})
    bench.example("Pendulum")
    bench.expect("#suggestions :enabled >> nth=0").to_have_text("damped sine")
    for chip in bench("#suggestions button").all():
        bench.expect(chip).to_be_in_viewport(ratio=0.99)
    bench.field("phase").focus()
    page.keyboard.press("ArrowRight")
    bench.expect("#snap").to_be_enabled()
    bench.expect("#chart").to_be_in_viewport(ratio=0.99)
    plot, slider = bench("#chart").bounding_box(), bench.field("phase").bounding_box()
    assert plot["y"] + plot["height"] <= slider["y"] < 640


def test_the_csv_keeps_cells_as_they_were(bench):
    bench.open("x;y;id;at\n1;6;007;09:00\n2;-5,5;010;13:30\n3;7;011;23:15\n")
    _, *rows = csv.reader(bench.download("CSV").read_text(encoding="utf-8-sig").splitlines())
    assert [row[1:4] for row in rows[:2]] == [["6", "007", "09:00"], ["-5.5", "010", "13:30"]]
    assert "needs no file" in bench.download("Python").read_text()


def test_a_finger_drags_a_range_and_taps_a_point(bench, page):
    if page.context.browser.browser_type.name != "chromium":
        pytest.skip("only Chromium lets its driver drag a finger")
    page.set_viewport_size({"width": 390, "height": 800})
    bench.open(csv_of(x=range(6), y=[50, 6, 5, 7, 10, 90]))
    screen = page.context.new_cdp_session(page)

    def touch(*places):
        bench("#chart").scroll_into_view_if_needed()
        box = bench("#chart").bounding_box()
        pixels = [bench.evaluate(f"[chart.x({x}), chart.y({y})]") for x, y in places]
        points = [[{"x": box["x"] + x, "y": box["y"] + y}] for x, y in pixels]
        for kind, fingers in [("Start", points[0]), *(("Move", each) for each in points[1:]), ("End", [])]:
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})

    touch((0.5, 40), (1.5, 40), (3, 42), (4.5, 40))
    bench.expect_sum(4.2)
    touch((4, 10))
    bench.expect_sum(1.5)
    screen.detach()
