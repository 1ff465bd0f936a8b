import importlib.util
import math
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import optimize
from support import NIST, alternating, codes, digits, finding, reference_cases

import piazzi as pz

X = np.linspace(0, 10, 101)


def noisy(y, size=0.01, seed=0):
    return y + np.random.default_rng(seed).normal(0, size, len(y))


def peak(x, height, centre, width):
    return height * np.exp(-((x - centre) ** 2) / (2 * width**2))


def test_nist_is_solved_with_no_start():
    cases = [case for case in reference_cases(NIST) if case["kind"] == "nonlinear"]
    assert len(cases) == 27 and misses(cases) == []


def test_reference_problems_are_solved_with_no_start(reference):
    cases = reference_cases(reference / "problems")
    assert len(cases) == 40 and misses(cases) == []


def misses(cases):
    """Over ten seeds, with the rows shuffled."""
    missed = []
    for case in cases:
        # Rounding Lanczos1's data to float64 moves its RSS of 1.4e-25 in the fourth digit.
        best = float(case.get("certified", case)["rss"]) * (1.01 if case["name"] == "Lanczos1" else 1 + 1e-6)
        for seed in range(10):
            order = np.random.default_rng(seed).permutation(len(next(iter(case["data"].values()))))
            data = {name: values[order] if seed else values for name, values in case["data"].items()}
            if not pz.fit(case["model"], data, seed=seed).rss <= best:
                missed.append((case["name"], seed))
    return missed


def test_nist_from_both_starts():
    worst = []
    for case in reference_cases(NIST):
        for start in case.get("starts", []):
            fit, certified = pz.fit(case["model"], case["data"], start=start), case["certified"]
            worst.append(min(11, *(digits(fit.params[name], value) for name, value in certified["params"].items())))
            assert worst[-1] >= 9, case["name"]
            if case["name"] != "Lanczos1":
                assert min(digits(fit.stderr[name], value) for name, value in certified["stderr"].items()) >= 8
    assert len(worst) == 54
    assert np.mean(worst) >= 10.3


def test_generated_problems_are_solved():
    path = Path(__file__).parents[2] / "benchmarks" / "fresh_problems.py"
    specification = importlib.util.spec_from_file_location("fresh_problems", path)
    generator = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(generator)
    faults = [generator.attempt(family, 1000)[0] for family in range(len(generator.FAMILIES))]
    assert faults.count("") >= 39 / 40 * len(faults)


def test_estimates_and_covariance_agree_with_scipy_started_at_the_truth():
    y = noisy(peak(X, 3, 4, 0.7) + 1, 0.05)
    fit = pz.fit("y = a*exp(-(x - m)^2/(2*s^2)) + c", {"x": X, "y": y})
    expected, covariance = optimize.curve_fit(
        lambda x, a, m, s, c: peak(x, a, m, s) + c, X, y, [3, 4, 0.7, 1], xtol=1e-14, ftol=1e-14
    )
    assert list(fit.params.values()) == approx(expected, rel=1e-7)
    assert fit.cov == approx(covariance, rel=1e-4, abs=1e-10)


@pytest.mark.parametrize("seed", range(6))
def test_the_answer_does_not_depend_on_units_or_row_order(seed):
    rng = np.random.default_rng(seed)
    y = noisy(peak(X, 2, rng.uniform(2, 8), rng.uniform(0.2, 1)) + 0.5, seed=seed)
    model = "y = a*exp(-(x - m)^2/(2*s^2)) + c"
    plain = pz.fit(model, {"x": X, "y": y})
    (along, up), order = 10 ** rng.uniform(-12, 12, 2), rng.permutation(len(X))
    moved = pz.fit(model, {"x": X[order] * along, "y": y[order] * up}, seed=seed)
    units = {"a": up, "m": along, "s": along, "c": up}
    assert {name: value / units[name] for name, value in moved.params.items()} == approx(plain.params, rel=1e-9)
    assert {name: value / units[name] for name, value in moved.stderr.items()} == approx(plain.stderr, rel=1e-7)


@pytest.mark.parametrize("model", ["y = a*exp(-(x - m)^2/(2*s^2)) + c", "y ~ poly(x, 4)", "y ~ x"])
def test_the_answer_does_not_depend_on_the_number_of_threads(model, monkeypatch):
    x = np.linspace(0, 10, 600_000)
    data = {"x": x, "y": noisy(peak(x, 2, 4, 1))}
    results = []
    for threads in "125":
        monkeypatch.setenv("PIAZZI_THREADS", threads)
        fit = pz.fit(model, data)
        results.append((fit.params, fit.stderr, fit.rss))
    assert results[0] == results[1] == results[2]


def test_a_peak_a_ten_thousandth_of_the_range_wide_is_found_in_large_data():
    x = np.linspace(0, 1, 300_000)
    fit = pz.fit("y = a*exp(-(x - m)^2/(2*s^2)) + c", {"x": x, "y": noisy(peak(x, 1, 0.61803, 3e-5), 0.05)})
    assert (fit.params["m"], fit.params["s"]) == approx((0.61803, 3e-5), rel=0.05)


@pytest.mark.parametrize("cycles", [3, 700, 40_000])
def test_any_frequency_is_found_in_large_data(cycles):
    x = np.linspace(0, 1, 200_000)
    fit = pz.fit("y = a*sin(2*pi*f*x + p)", {"x": x, "y": noisy(np.sin(2 * np.pi * cycles * x + 1), 0.5)})
    assert fit.params == approx({"a": 1, "f": cycles, "p": 1}, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_the_readable_optimum_is_given(seed):
    y = noisy(peak(X, 1, 7, 0.5) + peak(X, 2, 3, 0.8) + peak(X, 1.5, 5, 0.3))
    model = "y = a*exp(-(x-l)^2/(2*s^2)) + b*exp(-(x-m)^2/(2*t^2)) + c*exp(-(x-n)^2/(2*u^2))"
    expected = [2, 3, 0.8, 1.5, 5, 0.3, 1, 7, 0.5]
    assert list(pz.fit(model, {"x": X, "y": y}, seed=seed).params.values()) == approx(expected, rel=0.02)

    y = noisy(np.sin(9 * X - 3) - 2 * np.sin(2 * X + 1))
    fit = pz.fit("y = a*sin(v*x + p) + b*sin(w*x + q)", {"x": X, "y": y}, seed=seed)
    assert list(fit.params.values()) == approx([2, 2, 1 - math.pi, 1, 9, -3], abs=0.02)

    fit = pz.fit("y = lo + (hi - lo)/(1 + (k/x)^n)", {"x": X, "y": 1 + 4 * X**2 / (9 + X**2)}, seed=seed)
    assert fit.params == approx({"lo": 1, "hi": 5, "k": 3, "n": 2})


def test_a_start_keeps_its_labelling():
    data = {"x": X, "y": noisy(peak(X, 1, 7, 0.5) + peak(X, 2, 3, 0.8))}
    model = "y = a*exp(-(x-m)^2/(2*s^2)) + b*exp(-(x-n)^2/(2*t^2))"
    for start in ({"m": 7.2, "s": -1, "n": 3.3, "t": 1}, {"m": 90, "s": -1, "n": 50, "t": 1}, {"m": 7, "s": -1}):
        expected = {"a": 1, "m": 7, "s": -0.5, "b": 2, "n": 3, "t": 0.8}
        assert pz.fit(model, data, start=start).params == approx(expected, rel=0.02)


def test_a_wrong_start_falls_back_to_the_search():
    fit = pz.fit("y = a*sin(w*x + p)", {"x": X, "y": 2 * np.sin(3.7 * X + 0.4)}, start={"a": 1, "w": 1, "p": 0})
    assert fit.params == approx({"a": 2, "w": 3.7, "p": 0.4})


def test_history_falls_to_the_rss():
    fit = pz.fit("y = a*exp(-x/t)", {"x": X, "y": noisy(3 * np.exp(-X / 2))}, start={"a": 1, "t": 5})
    assert len(fit.history) > 2
    assert np.all(np.diff(fit.history) <= 1e-9 * fit.rss)
    assert fit.history[-1] == approx(fit.rss)


@pytest.mark.parametrize("seed", range(10))
def test_bounded_fits_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    design, y = rng.normal(size=(30, 4)), rng.normal(size=30)
    low, high = rng.uniform(-0.2, 0, 4), rng.uniform(0, 0.2, 4)
    data = {"y": y} | {f"x{j}": design[:, j] for j in range(4)}
    fit = pz.fit("y ~ . - 1", data, bounds={f"x{j}": (low[j], high[j]) for j in range(4)})
    assert list(fit.params.values()) == approx(optimize.lsq_linear(design, y, (low, high), "bvls").x, abs=1e-12)


def test_bounds_and_fixed_values_in_a_search():
    data = {"x": X, "y": noisy(3 * np.exp(-X / 2) - 0.2)}
    bounded = pz.fit("y = a*exp(-x/t) + c", data, bounds={"c": (0, None), "t": (0, 100)})
    held = pz.fit("y = a*exp(-x/t) + c", data, fixed={"c": 0})
    assert bounded.params == approx(held.params, rel=1e-9)
    assert finding(bounded, "at_bound").names == ("c",)
    assert math.isnan(bounded.stderr["c"])
    assert held.stderr["c"] == 0


def test_bounds_choose_among_optima():
    data = {"x": X, "y": peak(X, 1, 7, 0.5) + peak(X, 2, 3, 0.5)}
    assert pz.fit("y = a*exp(-(x-m)^2/(2*s^2))", data, bounds={"m": (6, 9), "s": (0, 1)}).params["m"] == approx(7)


@pytest.mark.parametrize("count", [60, 3000, 100_000])
def test_a_step_goes_in_the_best_gap(count):
    x = np.linspace(0, 1, count)
    y = noisy(1.0 * (x > 0.37), 0.5)
    sums, sizes = np.cumsum(y - y.mean())[:-1], np.arange(1, count)
    best = np.argmax(sums**2 / (sizes * (count - sizes)))  # The exact optimum of two means.
    fit = pz.fit("y = where(x < c, a, b)", {"x": x, "y": y})
    assert fit.params["c"] == approx((x[best] + x[best + 1]) / 2, abs=1e-12)
    assert math.isnan(fit.stderr["c"])
    assert fit.stderr["a"] > 0
    assert "at_step" in codes(fit)


@pytest.mark.parametrize("seed", range(5))
def test_a_kink_reaches_the_optimum_of_a_fine_scan(seed):
    y = noisy(1 + 2 * np.maximum(X - 4.33, 0), 1.0, seed)
    scan = (np.column_stack([X**0, X, np.maximum(X - c, 0)]) for c in np.arange(0.2, 9.8, 0.02))
    best = min(np.linalg.lstsq(design, y)[1][0] for design in scan)
    assert pz.fit("y = a + b*x + d*max(x - c, 0)", {"x": X, "y": y}).rss <= best * (1 + 1e-9)


DOSES = np.array([0, 0, 0.1, 0.3, 1, 3, 10, 30, 100])


@pytest.mark.parametrize(
    "model",
    [
        "y = c + (d - c)/(1 + (x/e)^b)",
        "y = d + (c - d)/(1 + (e/x)^b)",
        "y = c + (d - c)/(1 + exp(b*(log(x) - log(e))))",
        "y = d + (c - d)*x^b/(e^b + x^b)",
        "y = c + (d - c)*x^-b/(e^-b + x^-b)",
        "y = c + (d - c)*logistic(-b*log(x/e))",
    ],
)
def test_a_dose_of_zero_gives_the_limit(model):
    y = 1 + 7 / (1 + (DOSES / 2) ** 1.5) + 0.05 * alternating(9)
    fit, near = pz.fit(model, {"x": DOSES, "y": y}), pz.fit(model, {"x": DOSES + 1e-30, "y": y})
    assert fit.params == approx(near.params, rel=1e-9)
    assert fit.stderr == approx(near.stderr, rel=1e-7)
    assert fit.params["e"] == approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("model", "curve"),
    [
        ("y = a*sin(k*x)/(k*x)", lambda x: 2 * np.sinc(1.5 * x / np.pi)),
        ("y = a*k*x/(exp(k*x) - 1)", lambda x: 2 * 1.5 * (x + 1e-300) / np.expm1(1.5 * (x + 1e-300))),
        ("y = a*(1 - cos(k*x))/x^2", lambda x: 1.5**2 * np.sinc(0.75 * x / np.pi) ** 2),
        ("y = a*x*log(k*x)", lambda x: 2 * x * np.log(1.5 * x + 1e-300)),
        ("y = a/x*exp(-log(k*x)^2)", lambda x: 2 / (x + 1e-100) * np.exp(-(np.log(1.5 * x + 1e-100) ** 2))),
    ],
)
def test_removable_singularities(model, curve):
    assert pz.fit(model, {"x": X, "y": curve(X)}).params == approx({"a": 2, "k": 1.5})


def test_a_removable_singularity_does_not_hide_the_scale_of_a_parameter():
    model, q = "y = a*(3*(sin(q*r) - q*r*cos(q*r))/(q*r)^3)^2 + b", np.geomspace(5e7, 3e9, 150)
    truth = {"a": 1000, "r": 5.5e-9, "b": 0.1}
    y = pz.fit(model, {"q": q, "y": q}, fixed=truth).fitted
    assert pz.fit(model, {"q": q, "y": y}, sigma=0.01 * y).params == approx(truth, rel=1e-6, abs=0)


def test_a_middling_fit_from_a_start_is_searched_when_rows_are_too_few_to_show_a_pattern():
    v = np.linspace(-80, 60, 15)
    y = 12 * (v - 48) / (1 + np.exp((-22 - v) / 6.5))
    fit = pz.fit("y = g*(v - e)/(1 + exp((h - v)/k))", {"v": v, "y": y}, start={"e": -65, "h": 20, "k": -8})
    assert fit.params == approx({"g": 12, "e": 48, "h": -22, "k": 6.5})


def test_mauna_loa_is_a_trend_and_a_yearly_cycle(reference):
    model = "`monthly average` = a + b*T + c*T^2 + h*sin(2*pi*T/period + phase)".replace("T", "`decimal date`")
    fit = pz.fit(model, reference / "real" / "co2_mm_mlo.txt")
    assert (fit.nobs, fit.params["period"], fit.params["h"]) == (787, approx(1, abs=1e-3), approx(2.84, abs=0.01))
