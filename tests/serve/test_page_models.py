"""In a browser: systems, finding a formula, replicates, ranges, peaks, unknowns, remedies, and stopping."""

import io
import runpy

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import piazzi as pz
from piazzi.serve.examples import example

from .workbench import csv_of


def data_of(name):
    return pl.read_csv(io.StringIO(example(name)[0]))


def test_a_system_is_drawn_with_its_responses_and_states(bench):
    bench.example("Reaction, several lines")
    bench.expect("#legend span").to_contain_text(["B", "A", "C"])
    rates, t = bench.estimates(), np.array(bench.drawn("grid"))
    a, c = (np.array(bench.drawn(f"overlays[{k}].curve")) for k in (0, 1))
    assert a == pytest.approx(rates["A_0"] * np.exp(-rates["k1"] * t), rel=1e-5)
    assert a + bench.drawn("curve") + c == pytest.approx(rates["A_0"])
    bench("#y").select_option("A")
    bench.expect("#legend span").to_contain_text(["A", "B", "C"])
    assert bench.estimates() == rates
    bench.fit("dA/dt = -k*A")
    bench("#formula").press("Shift+Enter")
    bench("#formula").press_sequentially("dB/dt = k A")
    bench.expect("#formula-error code").to_have_text("line 2: dB/dt = k A")
    bench.expect("#formula-error mark").to_have_text("A")


def test_a_curve_through_points_is_drawn_and_follows_its_slider(bench):
    bench.example("Circle through points")
    a, b, r = bench.estimates().values()
    x, y = (np.array(bench.drawn(f"outline[0].{name}")) for name in "xy")
    assert np.hypot(x - a, y - b) == pytest.approx(abs(r), rel=1e-3)
    assert bench.evaluate("(chart.x(1) - chart.x(0)) / (chart.y(0) - chart.y(1))") == pytest.approx(1, rel=0.05)
    bench.field("r").fill("200")
    bench.expect("#excess").to_contain_text("the least")
    assert bench.evaluate("Math.max(...state.trial.outline[0].x)") > x.max()


def test_a_complex_response_is_drawn_in_its_plane(bench):
    f = np.geomspace(1, 100, 12)
    z = 5 / (1 + 1j * f / 10) + 0.01 * np.exp(1j * f)
    bench.open(csv_of(f=f, re=z.real, im=z.imag))
    bench.fit("complex(re, im) = R/(1 + 1j*f/fc)")
    bench("#y").select_option("im")
    bench("#x").select_option("re")
    radius = bench.estimates()["R"] / 2
    assert np.hypot(np.array(bench.drawn("grid")) - radius, bench.drawn("curve")) == pytest.approx(radius)


def test_the_catalogue_answers_first_and_composed_formulas_follow(bench, page):
    efforts = []
    page.on("request", lambda request: "suggest" in request.url and efforts.append(request))
    bench.example("Pipes, find the formula")
    bench.expect("#found button >> nth=0").to_have_text("flow = a*pressure*radius^4/length")
    assert len(efforts) >= 2
    bench("#found button >> nth=0").click()
    bench.expect_parameters("a")
    bench.expect(".parameter output").to_contain_text("0.39")
    bench.paste()
    bench("#find").click()
    bench.expect("#search-state").to_have_text("The search is complete.")
    bench.expect("#found").to_contain_text("y = intercept + slope*x")


def test_replicates_and_a_pasted_column_of_unknowns(bench):
    bench.example(name := "Assay, replicates and unknowns")
    bench.settle()
    bench.click_point(30, data_of(name)["OD2"][3])
    fit = pz.fit("4pl", data_of(name), x="conc", y=["OD1", "OD2", "OD3"], exclude=[4])
    assert bench.estimates() == pytest.approx(fit.params)
    assert sum(bench.drawn("unfitted")) == 3 and len(bench.drawn("y")) == 24
    assert pz.read(bench.download("CSV"))["fitted OD3"].drop_nulls().to_list() == pytest.approx(fit.fitted[14:])
    bench.copy("0.5\nS2\t0.98\t1.02\nOVER\n9")
    bench("#unknowns").clear()
    bench("#unknowns").press("Control+v")
    bench.expect("#solved .doubt").to_have_text(["", "", "not a number", "above curve"])
    table, expected = pl.read_csv(bench.download("Download the unknowns")), fit.invert([0.5, 1.0], replicates=[1, 2])
    assert table["conc", "high"][:2].to_numpy() == pytest.approx(expected["value", "high"].to_numpy())
    bench("#replicates").get_by_label("OD3").uncheck()
    assert len(bench.drawn("y")) == 16


def test_a_range_is_dragged_on_the_plot(bench):
    bench.example(name := "Spring, a range")
    bench.button("Whole range").click()
    bench.drag(6.12, 2.12)
    inside = data_of(name).filter(pl.col("mm").is_between(2.12, 6.12))
    slope, intercept = np.polyfit(*inside, 1)
    assert bench.estimates() == pytest.approx({"intercept": intercept, "slope": slope})
    assert sum(bench.drawn("unfitted")) == 40 - inside.height
    assert runpy.run_path(str(bench.download("Python")))["fit"].params["slope"] == pytest.approx(slope)


@pytest.mark.parametrize(
    ("cells", "first", "step"),
    [([f"2024-03-0{k}" for k in range(1, 7)], 1709251200e3, 864e5), ([f"1{k}:00:00" for k in range(6)], 36000, 3600)],
)
def test_a_range_of_dates_or_times(bench, cells, first, step):
    bench.open(csv_of(**{"taken at": cells}, y=[50, 6, 5, 7, 10, 90]))
    bench.drag(first + step / 2, first + 4.5 * step)
    bench.expect_sum(4.2)


def test_peaks_have_their_table_and_their_curves(bench):
    bench.example(name := "Spectrum, peaks")
    peaks = pz.fit("peaks(gaussian) + line", data_of(name)).peaks()
    bench.expect("#tables td:nth-child(2)").to_contain_text(["1340.", "1378.", "1590."])
    assert pl.read_csv(bench.download("Download the peaks"))["area"].to_list() == pytest.approx(peaks["area"].to_list())
    values, x = bench.estimates(), np.array(bench.drawn("grid"))
    second = values["height2"] * np.exp(-((x - values["center2"]) ** 2) / (2 * values["sigma2"] ** 2))
    assert bench.drawn("overlays[1].curve") == pytest.approx(second + values["intercept"] + values["slope"] * x)
    bench.field("Hold center2").check()
    bench.field("center2: Hold at").fill("1378")
    assert bench.estimates()["center2"] == 1378


def test_a_findings_remedy_takes_one_click(bench):
    bench.example(name := "Incomes, a remedy")
    bench.button("Use HC3 errors").click()
    bench.expect("#findings").to_have_text("No warnings.")
    bench.expect("#stderr").to_have_value("errors=HC3")
    x, y = (column.to_numpy() for column in data_of(name))
    oracle = sm.OLS(y, sm.add_constant(x)).fit(cov_type="HC3")
    assert list(pz.load(bench.download("Fit")).stderr.values()) == pytest.approx(oracle.bse)

    random = np.random.default_rng(0)
    y = 2 * np.arange(30) + random.normal(0, 0.3, 30) + 20 * (np.arange(30) == 8)
    bench.open(csv_of(x=range(30), y=y))
    bench.button("Leave out row 9").click()
    bench.expect("#findings").to_have_text("No warnings.")

    y = np.arange(300) + np.convolve(random.normal(size=340), 0.7 ** np.arange(41), "valid")
    bench.open(csv_of(x=range(300), y=y), "series.csv")
    bench.button("Fit AR(1) errors").click()
    bench.expect("#notes").to_contain_text("AR(1)")
    bench.field("slope").fill("50")
    bench.expect("#excess").to_contain_text("the least")


def test_a_slow_fit_is_stopped_and_the_work_goes_on(bench):
    bench.example("Chord, a slow fit")
    bench.expect("#busy").to_have_text("Fitting…")
    bench("#stop").click()
    bench.expect("#formula-error").to_contain_text("The fit was stopped.")
    bench.expect(bench.button("Fit again")).to_be_visible()
    bench.fit("level = m")
    assert bench.estimates()["m"] == pytest.approx(data_of("Chord, a slow fit")["level"].mean())
