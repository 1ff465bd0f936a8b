"""Waves in functions that cannot be traced get the frequency and phase that their formulas do."""

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import odeint

import piazzi as pz

WAVES = {
    "y = a*sin(w*x + p) + c": lambda x, a, w, p, c: a * np.sin(float(w) * x + p) + c,
    "y = a*sin(w*x + p)^2 + c": lambda x, a, w, p, c: a * np.sin(float(w) * x + p) ** 2 + c,
    "y = a*cos(2*pi*x/w + p) + c": lambda x, a, w, p, c: a * np.cos(2 * np.pi * x / float(w) + p) + c,
}


def wave_data(formula, seed, unit):
    rng, x = np.random.default_rng(seed), np.linspace(0, unit, 80)
    w = rng.uniform(15, 60) / unit
    truth = {"a": 2.0, "w": 2 * np.pi / w if "/w" in formula else w, "p": rng.uniform(-1, 1), "c": 1.0}
    return {"x": x, "y": 1e5 * (WAVES[formula](x, **truth) + rng.normal(0, 0.05, 80))}, truth


@pytest.mark.parametrize("unit", [1.0, 1e6])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("formula", WAVES)
def test_no_start_gives_the_lowest_alias_and_a_phase_within_a_turn(formula, seed, unit):
    data, truth = wave_data(formula, seed, unit)
    fit, between = pz.fit(WAVES[formula], data), data["x"][:-1] + 0.37 * data["x"][1]
    assert fit.params["w"] == approx(truth["w"], abs=4 * fit.stderr["w"]) and abs(fit.params["p"]) <= np.pi
    assert fit.predict(between) == approx(1e5 * WAVES[formula](between, **truth), abs=1e4)


def test_a_start_chooses_a_high_alias():
    function, x = WAVES["y = a*sin(w*x + p) + c"], np.arange(50.0)
    y = function(x, 2, 0.4 + 2 * np.pi, 0.3, 1) + np.random.default_rng(0).normal(0, 0.05, 50)
    fit = pz.fit(function, {"x": x, "y": y}, start={"a": 0.5, "w": 6.68, "p": 0.2, "c": 1})
    assert fit.params["w"] == approx(0.4 + 2 * np.pi, abs=0.01)


def test_bounds_that_leave_only_high_aliases_give_a_finding():
    function, x = WAVES["y = a*sin(w*x + p) + c"], np.arange(50.0)
    y = function(x, 2, 0.4, 0.3, 1) + np.random.default_rng(0).normal(0, 0.05, 50)
    fit = pz.fit(function, {"x": x, "y": y}, bounds={"w": (5, 30)})
    assert any(finding.code == "rival_optimum" and "alias" in finding.message for finding in fit.findings)


@pytest.mark.parametrize("seed", range(20))
def test_a_descent_from_a_slow_start_does_not_leap_to_an_alias(seed):
    def function(x, a, f, p, c):
        return a * np.sin(2 * np.pi * float(f) * x + p) + c

    rng, x = np.random.default_rng(seed), 60 * np.arange(200.0)
    y = function(x, 2, 0.0028, -1.4, 1) + rng.normal(0, 0.1, 200)
    start = dict(zip("afpc", [2, 0.0028, -1.4, 1] * 2 ** rng.uniform(-1, 1, 4), strict=True))
    assert pz.fit(function, {"x": x, "y": y}, start=start).params["f"] == approx(0.0028, rel=1e-3)


def test_a_peak_narrower_than_the_gap_is_no_alias():
    def function(x, a, m, g):
        return float(a) / (1 + ((x - m) / g) ** 2)

    x = np.arange(30.0)
    fit = pz.fit(function, {"x": x, "y": function(x, 5, 12.4, 0.3) + np.random.default_rng(0).normal(0, 1e-3, 30)})
    assert fit.params == approx({"a": 5, "m": 12.4, "g": 0.3}, rel=0.05)
    assert not any("alias" in finding.message for finding in fit.findings)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"correlation": "ar1"}])
def test_a_high_alias_is_reported_under_any_noise(options):
    def function(x, a, w, p):
        return a * np.sin(float(w) * x + p)

    x = np.arange(50.0)
    y = function(x, 2, 1.1, 0.3) + np.random.default_rng(0).normal(0, 0.1, 50)
    fit = pz.fit(function, {"x": x, "y": y}, start={"a": 1, "w": 4, "p": 0}, **options)
    assert [finding.code for finding in fit.findings] == ["rival_optimum"]
    with pytest.warns(UserWarning, match="alias"):
        pz.curve_fit(function, x, y, [1, 4, 0], loss="soft_l1")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("first", [0.0, 0.1, 0.7, 3.3])
def test_calls_between_the_rows_do_not_upset_an_integrator(first):
    def growth(x, r, top):
        return odeint(lambda y, _: r * y * (1 - y / top), 0.3, x)[:, 0]

    x = np.linspace(first, 10, 37)
    y = growth(x, 1, 4) + np.random.default_rng(0).normal(0, 0.03, 37)
    fit = pz.fit(growth, {"x": x, "y": y}, start={"r": 0.9, "top": 4.2}, loss="huber")
    assert fit.params == approx({"r": 1, "top": 4}, rel=0.02) and "rival_optimum" not in [f.code for f in fit.findings]
