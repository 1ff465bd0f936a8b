"""What the pictures and the printed results of laboratory fits show."""

import datetime as dt
import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import piazzi as pz

DOSE = 2.0 ** np.arange(-1, 6) * (np.arange(7) > 0)
READINGS = np.random.default_rng(0).normal(100 / (1 + DOSE / 5), 3, (3, 7))
WIDE = {"dose": DOSE, "A": READINGS[0], "B": READINGS[1], "C": READINGS[2]}
X = np.linspace(0, 10, 120)
NOISE = np.random.default_rng(1).normal(0, 0.02, 120)


def lines_of(axes):
    return {line.get_label(): line for line in axes.lines}


def test_replicates_are_drawn_as_their_mean_and_sem_and_excluded_rows_as_crosses():
    fit = pz.fit("4pl", WIDE, x="dose", y=["A", "B", "C"], exclude=[7])
    axes = fit.plot(replicates="sem").axes[0]
    points, _, (bars,) = axes.containers[0]
    assert_allclose(points.get_ydata().astype(float), READINGS.mean(axis=0)[:6])
    assert_allclose([np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()], stats.sem(READINGS)[:6])
    assert_allclose(lines_of(axes)["excluded by choice"].get_ydata(), READINGS[:, 6])
    assert axes.get_xlim()[1] > DOSE[6]


def test_rows_outside_a_window_do_not_widen_the_picture():
    axes = pz.fit("line", {"x": X, "y": X + NOISE}, where="4 < x < 6").plot().axes[0]
    assert 3.5 < axes.get_xlim()[0] < axes.get_xlim()[1] < 6.5


def test_doses_that_rise_by_a_factor_get_a_log_axis_with_zero_apart():
    axes = pz.fit("4pl", WIDE, x="dose", y="A").plot().axes[0]
    places = axes.xaxis.get_transform().transform(DOSE)
    assert_allclose(np.diff(places[1:]), places[2] - places[1])
    assert 0 in axes.get_xticks()
    curve = next(line for line in axes.lines if line.get_linestyle() == "-")
    assert np.isnan(curve.get_ydata()[(curve.get_xdata() > 0) & (curve.get_xdata() < 1)]).any()
    assert pz.fit("4pl", WIDE, x="dose", y="A", where="dose > 0").plot().axes[0].get_xscale() == "log"
    assert pz.fit("4pl", {"x": np.arange(7.0), "y": READINGS[0]}).plot().axes[0].get_xscale() == "linear"


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        ("y = a*exp(-x/tau) - b*x + c", ["a*exp(-x/tau)", "-b*x", "c"]),
        ("y ~ x + I(x^2)", ["Intercept", "x*x", "I(x^2)*x^2"]),
        ("dA/dt = -k*A; A(0) = 1; y = a*A + c", ["a*A", "c"]),
    ],
)
def test_the_terms_add_up_to_the_curve(model, labels):
    fit = pz.fit(model, {"x": X, "t": X, "y": 3 * np.exp(-X) - 0.02 * X + 1 + NOISE})
    lines = lines_of(fit.plot(components=True).axes[0])
    x = lines[labels[0]].get_xdata()
    assert_allclose(sum(lines[label].get_ydata() for label in labels), fit.predict({"x": x, "t": x}), atol=1e-6)


def test_the_terms_of_a_transformed_response_have_their_own_panel():
    fit = pz.fit("log(y) = a + b*x", {"x": X, "y": np.exp(1 - 0.2 * X + NOISE)})
    axes = next(axes for axes in fit.plot(components=True).axes if axes.get_ylabel() == "terms of log(y)")
    assert_allclose(lines_of(axes)["a"].get_ydata(), fit.params["a"])
    with pytest.raises(pz.FormulaError, match="not a sum"):
        pz.fit("y = a*x", {"x": X, "y": X}).plot(components=True)


def test_peaks_stand_on_their_baseline_and_have_a_table(tmp_path):
    y = 1 + 0.1 * X + 3 * np.exp(-((X - 3) ** 2)) + 2 * np.exp(-((X - 6) ** 2)) + NOISE
    fit = pz.fit("peaks(gaussian, 2) + line", {"x": X, "y": y})
    lines, table = lines_of(fit.plot(components=True).axes[0]), fit.peaks()
    assert np.nanmax(lines["peak 2"].get_ydata() - lines["baseline"].get_ydata()) == pytest.approx(2, rel=0.02)
    assert_allclose(table["area"], np.array([3, 2]) * math.sqrt(math.pi), rtol=0.02)
    assert fit.to_dict()["peaks"] == table.to_dicts()
    assert "fwhm" in str(fit)
    assert "<h2>Peaks</h2>" in fit.report()
    fit.save(tmp_path / "fit.json")
    assert pz.load(tmp_path / "fit.json").peaks().equals(table)
    with pytest.raises(pz.FormulaError, match="no table of peaks"):
        pz.fit("line", {"x": X, "y": y}).peaks()


def test_fits_share_the_users_axes():
    figure = Figure()
    axes, other = figure.subplots(2)
    for name, scale in (("A", 1), ("$B", 5)):
        fit = pz.fit("4pl", {"dose": DOSE, "y": scale * READINGS[0]})
        assert fit.plot(ax=axes, label=name) is figure
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["A", "$B"]
    assert len({line.get_color() for line in axes.lines}) == 2
    assert axes.get_ylim()[0] < READINGS[0].min() < 5 * READINGS[0].max() < axes.get_ylim()[1]
    assert not (other.has_data() or figure.texts)
    fit.plot("qq", ax=other)
    assert other.get_xlabel() == "normal quantile"
    with pytest.raises(pz.FormulaError, match="4 panels"):
        fit.plot("diagnostics", ax=axes)


def test_an_estimate_prints_rounded_with_its_interval():
    found = pz.Estimate(6.55432, 0.02345, 6.49812, 6.60877, name="pIC50")
    assert str(found) == repr(found) == f"{found}" == "pIC50 = 6.554 ± 0.023 (95% interval 6.498 to 6.609)"
    assert f"{found:.1f}" == "6.6"
    assert (
        str(pz.Estimate(12.0, 3.0, 7.0, math.inf, 0.9, "x", True))
        == "x = 12.0 ± 3.0 (90% interval 7.0 to inf; extrapolated)"
    )
    dated = pz.Estimate(10.0, 4.0, 2.0, 18.0, name="day", origin=dt.datetime(2024, 3, 1))
    assert str(dated) == "day = 2024-03-11 ± 4 days (95% interval 2024-03-03 to 2024-03-19)"


def test_a_comparison_prints_whole_with_its_rows_told_apart():
    data = {"x": X, "y": 3 * np.exp(-X) + 0.01 + NOISE}
    fits = [pz.fit("y = a*exp(-x/tau) + c", data, fixed=fixed) for fixed in ({}, {"c": 0})]
    table = pz.compare(*fits, fits[0])
    assert table["model"].to_list() == [fits[0].model + tail for tail in (" #1", " [c = 0]", " #3")]
    assert table["against"][0] == table["model"][1]
    for shown in (str(table), repr(table), table._repr_html_()):
        assert "…" not in shown
        assert f"F = {table['statistic'][0]:.4g}" in shown
        assert "AICc prefers fit" in shown
    assert "shape: (3, 1)" in str(table.select("aicc"))
