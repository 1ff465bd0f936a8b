"""Findings about the errors: outliers, uneven scatter and serial correlation, and how far off each says the fit is."""

import pickle
import re

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.signal import lfilter
from support import codes

import piazzi as pz

LINE, PEAK = "y = a + b*x", "y = a*exp(-(x - m)^2/(2*s^2)) + c"


def finding(fit, code):
    [found] = [found for found in fit.findings if found.code == code]
    return found


def factors(found):
    return [float(text) for text in re.search(r"about (?:(\S+) to )?(\S+) times", found.message).groups() if text]


def by_every_route(data):
    frame = pl.DataFrame(data)
    online = pz.Online(LINE)
    for piece in frame.iter_slices(len(frame) // 7):
        online.update(piece)
    return pz.fit(LINE, data), pz.fit(LINE, frame.lazy(), stream=True), online.result()


def test_unweighted_counts_on_a_peak_scatter_unevenly():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 100)
    for _ in range(10):
        data = {"x": x, "y": rng.poisson(500 * np.exp(-((x - 5) ** 2)) + 2)}
        fit = pz.fit(PEAK, data)
        sandwich = np.array(fit.table(stderr="HC3")["stderr"]) / list(fit.stderr.values())
        assert factors(finding(fit, "uneven_scatter")) == approx([sandwich.min(), sandwich.max()], rel=0.1)
    assert codes(pz.fit(PEAK, data, family="poisson")) == []


def test_uneven_scatter_names_its_predictor_and_agrees_with_the_sandwich_of_statsmodels():
    rng = np.random.default_rng(1)
    u, v = rng.normal(size=(2, 500))
    y = 1 + 3 * u + 0.2 * v + rng.normal(size=500) * np.exp(0.7 * v)
    found = finding(pz.fit("y ~ u + v", {"u": u, "v": v, "y": y}), "uneven_scatter")
    oracle = sm.OLS(y, sm.add_constant(np.c_[u, v])).fit()
    ratios = oracle.HC3_se / oracle.bse
    assert found.names == ("v",) and factors(found) == approx([ratios.min(), ratios.max()], rel=0.05)
    assert codes(pz.fit("y ~ u + v", {"u": u, "v": v, "y": y}, weights="exp(-1.4*v)")) == []


def test_interest_rates_are_serially_correlated():
    data = sm.datasets.macrodata.load_pandas().data
    oracle = sm.OLS.from_formula("tbilrate ~ infl + unemp", data)
    ratio = (oracle.fit(cov_type="HAC", cov_kwds={"maxlags": 12}).bse / oracle.fit().bse).max()
    found = finding(pz.fit("tbilrate ~ infl + unemp", data), "serial_correlation")
    assert factors(found) == approx([ratio], rel=0.3)


@pytest.mark.parametrize("shuffled", [False, True])
def test_drifting_noise_is_found_in_many_rows_by_every_route(shuffled):
    rng, x = np.random.default_rng(2), np.linspace(0, 10, 200_000)
    x = rng.permutation(x) if shuffled else x
    # The mean's variance grows by (1 + ρ)/(1 - ρ). Shuffled, the slope's does not, and it is 3/4 of the intercept's.
    factor = np.sqrt(19 / 4 + 3 / 4 if shuffled else 19)
    for fit in by_every_route({"x": x, "y": 2 + 5 * x + lfilter([1], [1, -0.9], rng.normal(size=len(x)))}):
        assert factors(finding(fit, "serial_correlation")) == approx([factor], rel=0.25)


def test_rows_sorted_by_the_response_are_not_serially_correlated():
    rng = np.random.default_rng(3)
    x = rng.normal(size=300)
    y = x + rng.normal(size=300)
    assert codes(pz.fit(LINE, {"x": x[np.argsort(y)], "y": np.sort(y)})) == []


@pytest.mark.parametrize("count", [30, 400, 50_000])
def test_codes_for_missing_values_are_named_as_outliers(count):
    x = np.linspace(0, 399, count)
    y = 2 + 5 * x + np.random.default_rng(4).normal(0, 0.3, count)
    y[[3, count // 2, count - 2]], y[1] = -999, np.nan
    *with_rows, online = by_every_route({"x": x, "y": y})
    for fit in with_rows:
        assert finding(fit, "outliers").names == ("4", str(count // 2 + 1), str(count - 1))
    assert finding(online, "outliers").names == (finding(fit, "outliers").names if count < 4096 else ())


def test_an_outlier_that_drags_a_small_fit_is_found():
    x = np.arange(8.0)
    y = 2 + 5 * x + np.random.default_rng(5).normal(0, 0.3, 8)
    y[7] *= 10
    assert finding(pz.fit(LINE, {"x": x, "y": y}), "outliers").names == ("8",)


@pytest.mark.parametrize("loss", [None, "huber", "bisquare"])
@pytest.mark.parametrize("count", [12, 60])
def test_honest_data_seldom_has_any_finding(loss, count):
    x = np.linspace(0, 10, count)
    y = 2 + 5 * x + np.random.default_rng(6).normal(size=(400, count))
    status = pz.fit_many(LINE, {"x": x, "y": y}, **({"loss": loss} if loss else {})).status
    assert status.count("ok") > 0.98 * len(status)


def test_an_online_fit_keeps_a_bounded_number_of_rows():
    rng, online = np.random.default_rng(7), pz.Online(LINE)
    for _ in range(100):
        x = rng.uniform(0, 1, 5000)
        online.update({"x": x, "y": x + 0.2 * x**2 + rng.normal(0, 0.1, 5000)})
    assert codes(online.result()) == ["residual_pattern"] and len(pickle.dumps(online)) < 500_000


def test_discover_finds_a_power_law_in_logarithms_and_its_mean_by_the_gamma_family():
    rng = np.random.default_rng(8)
    body = 10 ** rng.uniform(-2, 3.7, 62)
    data = {"body": body, "brain": 8.5 * body**0.75 * np.exp(rng.normal(0, 0.65, 62))}
    best = pz.discover(data, x="body", y="brain")[0]
    assert best.model == "log(brain) = log(scale*body^exponent)" and best.params["exponent"] == approx(0.75, abs=0.06)
    best = pz.discover(data, x="body", y="brain", family="gamma")[0]
    assert best.name == "power" and np.mean(data["brain"] / best.fitted) == approx(1, abs=0.02)


@pytest.mark.parametrize("sizes", [[2] * 40, [3] * 60, [1] * 20 + [30] * 3, [3, 3, 50, 80]])
def test_honest_groups_of_any_sizes_seldom_have_a_finding(sizes):
    rng, group = np.random.default_rng(5), np.repeat(np.arange(len(sizes)), sizes)
    fits = [pz.fit("y ~ C(g)", {"g": group, "y": rng.normal(group)}) for _ in range(100)]
    assert sum(bool(fit.findings) for fit in fits) <= 3


def test_one_wide_group_among_others_is_uneven_scatter():
    rng, x, group = np.random.default_rng(6), np.tile(np.linspace(0, 10, 40), 4), np.repeat(list("abcd"), 40)
    noise = rng.normal(size=160) * np.where(group == "b", 0.5, 0.1)
    data = {"x": x, "g": group, "y": np.repeat([5, 7, 9, 6], 40) * np.exp(-0.4 * x) + noise}
    joint = pz.fit("y = a*exp(-k*x)", data, by="g", shared=["k"])
    plain = pz.fit("y ~ g", data | {"y": noise + np.repeat([1, 2, 3, 4], 40)})
    assert finding(joint, "uneven_scatter").names == finding(plain, "uneven_scatter").names == ("g",)


@pytest.mark.parametrize("options", [{"family": "poisson"}, {"family": "gamma"}, {"loss": "huber"}, {"quantile": 0.5}])
def test_every_noise_model_notices_drifting_noise(options):
    rng = np.random.default_rng(7)
    x, drift = lfilter([0.4], [1, -0.9], rng.normal(size=(2, 400)))
    y = rng.poisson(np.exp(5 + 0.1 * x + 0.2 * drift))
    assert "serial_correlation" in codes(pz.fit("y ~ x", {"x": x, "y": y}, **options))
    order = rng.permutation(400)
    assert "serial_correlation" not in codes(pz.fit("y ~ x", {"x": x[order], "y": y[order]}, **options))


@pytest.mark.parametrize("options", [{}, {"prior": {"a": (2, 10)}}])
def test_a_run_of_missing_value_codes_is_named(options):
    x = np.arange(200.0)
    y = np.where((x >= 90) & (x < 98), -999, 2 + 0.05 * x + np.random.default_rng(8).normal(0, 0.3, 200))
    assert finding(pz.fit(LINE, {"x": x, "y": y}, **options), "outliers").names == tuple(map(str, range(91, 99)))


def test_the_rarer_of_two_outcomes_is_no_outlier():
    rng, x = np.random.default_rng(9), np.linspace(0, 1, 200)
    for _ in range(20):
        assert "outliers" not in codes(pz.fit(LINE, {"x": x, "y": rng.random(200) < 0.05 + 0.1 * x}))


def test_a_wave_is_not_taken_to_have_fitted_a_bend():
    x = np.linspace(0, 10, 200)
    y = np.sin(25 * x + 1) + np.random.default_rng(0).normal(0, 0.1, (1500, 200))
    start = {"amplitude": 1, "omega": 25, "phase": 1, "offset": 0}
    status = list(pz.fit_many("sine", {"x": x, "y": y}, start=start).status)
    assert status.count("residual_pattern") <= 6  # Two tests at 0.1% each.
    assert "residual_pattern" in codes(pz.fit("sine", {"x": x, "y": y[0] + 0.005 * (x - 5) ** 2}))


def test_the_leverage_of_many_peaks_is_no_uneven_scatter():
    x, places = np.arange(600.0), 12.5 + 25 * np.arange(24)
    model = "y = " + " + ".join(f"a{j}*exp(-((x - m{j})/s{j})^2)" for j in range(24))
    start = {f"{name}{j}": value for j, m in enumerate(places) for name, value in (("m", m), ("s", 2.5))}
    mean = np.exp(-(((x - places[:, None]) / 2.5) ** 2)).sum(axis=0)
    for y in mean + np.random.default_rng(0).normal(0, 0.01, (12, 600)):
        assert "uneven_scatter" not in codes(pz.fit(model, {"x": x, "y": y}, start=start))
