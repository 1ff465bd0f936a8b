import datetime as dt
import io
import math
import pickle
import subprocess
import sys

import matplotlib
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from matplotlib import dates
from matplotlib.collections import LineCollection, QuadMesh
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import optimize, stats

import piazzi as pz
from piazzi.present.plots import KINDS, lettering, save_figure

pytestmark = pytest.mark.filterwarnings("error")

RANDOM = np.random.default_rng(3)
X, Z, NOISE = np.linspace(0.5, 10, 30), RANDOM.normal(size=30), RANDOM.normal(size=30)
GROUP = np.array(list("abc") * 10)
LINE = {"x": X, "y": 1 + 2 * X + NOISE}
SATURATING = {"x": X, "y": 8 * X / (2 + X) + 0.5 * NOISE}


def curves(axes):
    return [line for line in axes.lines if line.get_linestyle() == "-" and len(line.get_xdata()) > 2]


def points(axes):
    return np.concatenate([line.get_xydata() for line in axes.lines if line.get_linestyle() == "None"])


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def words(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def test_the_default_shows_data_bars_curve_bands_and_residuals():
    figure = pz.fit("y = a + b*x", LINE, sigma=0.8).plot()
    main, below = figure.axes
    oracle = sm.WLS(LINE["y"], sm.add_constant(X), weights=0.8**-2).fit(cov_type="fixed scale")
    x, y = curves(main)[0].get_data()
    assert isinstance(figure, Figure)
    assert y == pytest.approx(oracle.predict(sm.add_constant(x)))
    assert points(main) == pytest.approx(np.column_stack([X, LINE["y"]]))
    assert points(below)[:, 1] == pytest.approx(oracle.resid)
    bars = next(found for found in main.collections if isinstance(found, LineCollection)).get_segments()
    assert np.array(bars)[:, :, 1] == pytest.approx(LINE["y"][:, None] + [-0.8, 0.8])
    for band, variance in zip(main.collections[-2:], (0, 0.8**2), strict=True):
        x, y = band.get_paths()[0].vertices.T
        rows = sm.add_constant(x)
        error = np.sqrt(np.einsum("ij,jk,ik->i", rows, oracle.cov_params(), rows) + variance)
        assert abs(y - oracle.predict(rows)) == pytest.approx(stats.norm.ppf(0.975) * error)
    assert legend(figure) == ["fit", "95% confidence", "95% prediction"]


def test_an_array_of_sigmas_still_has_both_bands():
    figure = pz.fit("y = a + b*x", LINE, sigma=0.3 + 0.1 * X).plot(level=0.9)
    assert legend(figure) == ["fit", "90% confidence", "90% prediction, at nearby σ"]


def test_a_transformed_response_is_drawn_in_its_own_units_on_log_axes():
    x = np.geomspace(1, 1e4, 30)
    y = 3 * x**0.75 * np.exp(0.1 * NOISE)
    main = pz.fit("log(y) = a + b*log(x)", {"x": x, "y": y}).plot().axes[0]
    slope, intercept = np.polyfit(np.log(x), np.log(y), 1)
    along, curve = curves(main)[0].get_data()
    assert (main.get_xscale(), main.get_yscale(), main.get_ylabel()) == ("log", "log", "y")
    assert curve == pytest.approx(np.exp(intercept) * along**slope)


@pytest.mark.parametrize(
    ("x", "scale"),
    [(np.linspace(0.001, 10, 30), "linear"), (np.r_[0, np.geomspace(1e-9, 1e-5, 29)], "symlog"), (X - 5, "linear")],
)
def test_only_values_that_crowd_over_decades_get_a_log_axis(x, scale):
    assert pz.fit("y = a + b*x", {"x": x, "y": NOISE}).plot().axes[0].get_xscale() == scale


def test_a_fast_oscillation_is_traced_without_aliasing():
    x = np.linspace(0, 1, 3000)
    fit = pz.fit("y = a*sin(2500*x)", {"x": x, "y": np.sin(2500 * x)})
    along, curve = curves(fit.plot().axes[0])[0].get_data()
    fine = np.linspace(0, 1, 50_000)
    assert abs(np.interp(fine, along, curve) - np.sin(2500 * fine)).max() < 0.06


@pytest.mark.parametrize(("model", "options"), [("y ~ x*g", {}), ("y = a + b*x", {"by": "g"})])
def test_groups_get_a_curve_each(model, options):
    y = X * np.tile([1, 2, 3], 10) + NOISE
    figure = pz.fit(model, {"x": X, "g": GROUP, "y": y}, **options).plot()
    for level, line in zip("abc", curves(figure.axes[0]), strict=True):
        own = np.equal(GROUP, level)
        assert line.get_ydata() == pytest.approx(np.polyval(np.polyfit(X[own], y[own], 1), line.get_xdata()))
    assert legend(figure)[:3] == ["a", "b", "c"]


def test_a_logistic_fit_shows_the_probability():
    passed = 3 * NOISE + X > 5
    main = pz.fit("ok ~ x", {"x": X, "ok": np.where(passed, "yes", "no")}, family="binomial").plot().axes[0]
    x, curve = curves(main)[0].get_data()
    assert curve == pytest.approx(sm.Logit(passed, sm.add_constant(X)).fit(disp=0).predict(sm.add_constant(x)))
    assert main.get_ylabel() == "P(ok = yes)"


def test_several_predictors_give_observed_against_fitted_and_partial_residuals():
    y = X + 2 * Z + NOISE
    fit = pz.fit("y ~ x + z", {"x": X, "z": Z, "y": y})
    oracle = sm.OLS(y, sm.add_constant(np.column_stack([X, Z]))).fit()
    assert points(fit.plot().axes[0]) == pytest.approx(np.column_stack([oracle.fittedvalues, y]))
    moved = np.column_stack([X, y - oracle.params[2] * (Z - np.median(Z))])
    assert points(fit.plot("effects").axes[0]) == pytest.approx(moved)
    assert points(fit.plot(x="x").axes[0]) == pytest.approx(moved)


def test_dates_stay_dates():
    days = [dt.date(2024, 3, 1) + dt.timedelta(days=k) for k in range(30)]
    main = pz.fit("y = a + b*day", {"day": days, "y": LINE["y"]}).plot().axes[0]
    assert points(main)[:, 0] == pytest.approx(dates.date2num(days))


def test_a_million_points_become_a_density_that_keeps_its_outlier():
    random = np.random.default_rng(0)
    x = random.random(10**6)
    y = x + random.normal(0, 0.1, x.size)
    y[123_456] = 5
    main = pz.fit("y = a + b*x", {"x": x, "y": y}).plot().axes[0]
    mesh = next(found for found in main.collections if isinstance(found, QuadMesh))
    assert len(points(main)) < 5000
    assert mesh.get_array().sum() + len(points(main)) == x.size
    assert points(main)[:, 1].max() == 5 < main.get_ylim()[1]


def test_a_streamed_fit_draws_what_one_in_memory_does():
    fits = [pz.fit("y = a + b*x", pl.LazyFrame(LINE), stream=stream) for stream in (True, False)]
    assert points(fits[0].plot().axes[1]) == pytest.approx(points(fits[1].plot().axes[1]))
    assert words(fits[0].plot("projection")) == words(fits[1].plot("projection"))


def test_diagnostics_match_statsmodels_and_name_the_outlier():
    y = LINE["y"] + 9 * (np.arange(30) == 27)
    figure = pz.fit("y = a + b*x", {"x": X, "y": y}).plot("diagnostics")
    oracle = sm.OLS(y, sm.add_constant(X)).fit().get_influence()
    assert points(figure.axes[1])[:, 1] == pytest.approx(np.sort(oracle.resid_studentized_internal))
    assert points(figure.axes[3])[:, 0] == pytest.approx(oracle.hat_matrix_diag)
    assert "row 28" in words(figure)


def saturating_rss(top, half):
    return float(((SATURATING["y"] - top * X / (half + X)) ** 2).sum())


def test_contours_follow_the_objective_and_the_path_runs_downhill_from_the_start():
    fit = pz.fit("y = top*x/(half + x)", SATURATING, start={"top": 6, "half": 4})
    axes = fit.plot("contours").axes[0]
    region = [found for found in axes.collections if isinstance(found, ContourSet)][-1].get_paths()[0].vertices
    level = fit.rss * (1 + 2 / 28 * stats.f.ppf(0.95, 2, 28))
    assert [saturating_rss(*place) for place in region] == pytest.approx([level] * len(region), rel=0.01)
    path = axes.lines[0].get_xydata()
    assert path[0].tolist() == [6, 4]
    assert path[-1] == pytest.approx(list(fit.params.values()), rel=1e-3)
    assert (np.diff([saturating_rss(*place) for place in path]) < 0).all()


def test_the_path_is_that_of_the_chosen_method():
    steps = {
        method: len(pz.fit("y = a + b*x", LINE, method=method).plot("contours").axes[0].lines[0].get_xdata()) - 1
        for method in ("qr", "gradient")
    }
    assert steps["qr"] == 1 < 5 < steps["gradient"]


def test_the_likelihood_is_the_profile():
    fit = pz.fit("y = top*x/(half + x)", SATURATING)
    places, heights = fit.plot("likelihood", parameter="half").axes[0].lines[0].get_xydata()[::20].T
    least = np.array([optimize.minimize_scalar(saturating_rss, args=(half,)).fun for half in places])
    assert heights == pytest.approx((least / fit.rss) ** (-30 / 2), abs=1e-3)


def test_squares_are_square_and_their_areas_are_the_squared_residuals(examples):
    fit = pz.fit("y = a + b*x", examples / "four_points.csv")
    figure = fit.plot("squares", values={"a": 4, "b": 1}, size=(9, 3))
    figure.draw_without_rendering()
    axes = figure.axes[0]
    shapes = axes.collections[0].get_paths()
    sides = np.array([np.ptp(axes.transData.transform(shape.vertices), axis=0) for shape in shapes])
    assert sides[:, 0] == pytest.approx(sides[:, 1], abs=1e-6)
    assert [np.ptp(shape.vertices[:, 1]) for shape in shapes] == pytest.approx([1, 1, 0, 2])
    assert "6 at a = 4, b = 1. The least is 4.2" in words(figure)


def test_the_projection_states_pythagoras(examples):
    text = words(pz.fit("y = a + b*x", examples / "four_points.csv").plot("projection"))
    assert "210 = 205.8 + 4.2" in text
    assert f"{math.degrees(math.asin(math.sqrt(4.2 / 210))):.3g}°" in text


SPECIAL = {
    "no predictor": ("y = m", LINE, {}, {"effects"}),
    "levels": ("y ~ g", {"g": GROUP, "y": NOISE}, {}, set()),
    "undetermined": ("y = a*exp(b*x + c)", SATURATING, {}, set()),
    "at a bound": ("y = a + b*x", LINE, {"bounds": {"a": (3, None)}}, set()),
    "no spare row": ("y = a + b*x", {"x": [1, 2], "y": [3, 5]}, {}, {"diagnostics", "likelihood"}),
    "robust": ("y ~ x", LINE, {"loss": "huber"}, {"squares", "projection"}),
    "counts": ("y ~ x", {"x": X, "y": LINE["y"].round().clip(0)}, {"family": "poisson"}, {"squares", "projection"}),
    "prior": ("y = a + b*x", LINE, {"prior": {"a": (0, 1)}}, {"projection"}),
}


@pytest.mark.parametrize(("model", "data", "options", "meaningless"), SPECIAL.values(), ids=SPECIAL)
def test_every_kind_draws_or_says_why_not(model, data, options, meaningless):
    fit, refused = pz.fit(model, data, **options), set()
    for kind in KINDS.keys() - {"residuals", "qq", "spread", "leverage", "nyquist", "bode"}:
        try:
            assert fit.plot(kind).axes[0].has_data()
        except pz.PiazziError:
            refused.add(kind)
    assert refused == meaningless


def test_names_and_cells_stay_text():
    labels = ["_hidden", r"$\bad{$", "a\x1bb"]
    data = {r"$\frac$": X, "cost $ in $": NOISE, "g": np.array(labels * 10)}
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        for model in (r"`cost $ in $` ~ `$\frac$` + g", "`cost $ in $` ~ g"):
            drawn = io.StringIO()
            pz.fit(model, data).plot().savefig(drawn, format="svg")
            assert all(f">{text}<" in drawn.getvalue() for text in ("cost $ in $", *labels[:2], "a\ufffdb"))


def test_chinese_labels_find_a_font():
    if len(lettering.plainly("长度")["fontfamily"]) == 1:
        pytest.skip("no font with Chinese characters is installed")
    figure = pz.fit("宽度 ~ 长度 + 组", {"长度": X, "宽度": NOISE, "组": list("甲乙丙") * 10}).plot()
    assert figure._repr_png_()[0].startswith(b"\x89PNG")  # A missing glyph would warn, and so fail.


def test_plotting_leaves_pyplot_and_its_settings_alone():
    code = """
import sys, matplotlib, piazzi as pz
before = dict(dict.items(matplotlib.rcParams))
pz.fit("y = a*x", {"x": [1, 2, 3], "y": [2, 4, 7]}).plot()._repr_png_()
assert "matplotlib.pyplot" not in sys.modules and dict(dict.items(matplotlib.rcParams)) == before
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_pickled_fit_plots_and_a_loaded_one_says_why_not(tmp_path):
    fit = pz.fit("y = a + b*x", LINE)
    assert len(points(pickle.loads(pickle.dumps(fit)).plot().axes[0])) == 30
    fit.save(tmp_path / "fit.json")
    with pytest.raises(pz.DataError, match="needs the rows"):
        pz.load(tmp_path / "fit.json").plot()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("diagnostic", {}, "Did you mean diagnostics"),
        ("fit", {"logx": True}, "Did you mean log_x"),
        ("fit", {"x": "z"}, "not a predictor"),
        ("fit", {"level": 95}, "between 0 and 1"),
        ("fit", {"size": 3}, "width, height"),
        ("fit", {"log_y": True}, "cannot be logarithmic"),
        ("likelihood", {"parameter": "c"}, "not a parameter"),
        ("contours", {"start": {"c": 1}}, "not a parameter"),
        ("squares", {"values": {"a": "one"}}, "finite number"),
    ],
)
def test_bad_options_are_explained(kind, options, message):
    with pytest.raises(pz.FormulaError, match=message):
        pz.fit("y = a + b*x", {"x": X, "y": NOISE}).plot(kind, **options)


def test_saving_goes_by_the_extension(tmp_path):
    figure = pz.fit("y = a + b*x", LINE).plot("qq")
    for name, opening in {"a.PNG": b"\x89PNG", "a.svg": b"<?xml", "a.pdf": b"%PDF"}.items():
        save_figure(figure, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(opening)
    for name, message in {"a.docx": "End the name with", "none/a.png": "Cannot write"}.items():
        with pytest.raises(pz.DataError, match=message):
            save_figure(figure, tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 3
