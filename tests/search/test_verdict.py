import math

import numpy as np
import pytest
from pytest import approx
from support import alternating, codes, finding

import piazzi as pz

X = np.linspace(0, 10, 41)


def noise(size, count=41, seed=0):
    return np.random.default_rng(seed).normal(0, size, count)


def test_a_sound_fit_has_no_findings():
    assert pz.fit("y = a*exp(-x/t) + c", {"x": X, "y": 3 * np.exp(-X / 2) + 1 + noise(0.02)}).findings == ()


def test_false_alarms_are_rare():
    fits = (pz.fit("y = a*exp(-x/t)", {"x": X, "y": 3 * np.exp(-X / 2) + noise(0.05, seed=s)}) for s in range(200))
    assert sum(bool(fit.findings) for fit in fits) <= 3


@pytest.mark.parametrize(
    ("model", "unknown"),
    [
        ("y = a*exp(b*x + c)", "ac"),
        ("y = a*c*exp(b*x)", "ac"),
        ("y = (a + c)*exp(b*x)", "ac"),
        ("y = a*exp(b*(x - c))", "ac"),
        ("y = a*exp(b*x) + 0*c", "c"),
        ("y = a/(c*exp(-b*x))", "ac"),
    ],
)
def test_redundant_parameters_are_named_and_the_rest_is_right(model, unknown):
    data = {"x": np.arange(8), "y": 3 * np.exp(0.2 * np.arange(8)) + 0.01 * alternating(8)}
    plain, fit = pz.fit("y = a*exp(b*x)", data), pz.fit(model, data)
    assert sorted(finding(fit, "unidentifiable").names) == list(unknown)
    assert all(math.isnan(fit.params[name]) and math.isnan(fit.stderr[name]) for name in unknown)
    assert (fit.params["b"], fit.stderr["b"], fit.dof) == approx((plain.params["b"], plain.stderr["b"], 6), rel=1e-8)
    assert fit.predict({"x": [2.5, 7]}) == approx(plain.predict({"x": [2.5, 7]}), rel=1e-9)


def test_the_rate_of_a_term_with_no_amplitude_is_undetermined():
    fit = pz.fit("y = a*exp(-k*x) + c", {"x": X, "y": np.full(41, 4.0)})
    assert math.isnan(fit.params["k"])
    assert (fit.params["a"], fit.params["c"]) == approx((0, 4), abs=1e-9)


def test_a_spare_component_is_undetermined():
    fit = pz.fit("y = a*exp(-k*x) + b*exp(-l*x)", {"x": X, "y": 3 * np.exp(-0.5 * X)})
    assert "unidentifiable" in codes(fit)
    assert fit.predict([1.1]) == approx(3 * math.exp(-0.55))


@pytest.mark.parametrize("unit", [1e-30, 1e-9, 1e9, 1e30])
def test_a_bad_scale_is_not_unidentifiability(unit):
    fit = pz.fit("y = a*exp(-x/t) + c", {"x": X * unit, "y": (3 * np.exp(-X / 2) + 1 + noise(0.01)) / unit})
    assert fit.findings == ()
    assert fit.params["t"] == approx(2 * unit, rel=0.02)


def test_a_phase_far_from_the_origin_is_still_determined():
    fit = pz.fit("y = a*sin(w*x + p)", {"x": 1e7 + X, "y": 2 * np.sin(1.3 * X) + noise(0.01)})
    assert "unidentifiable" not in codes(fit)
    assert (fit.params["a"], fit.params["w"]) == approx((2, 1.3), rel=0.01)
    near = pz.fit("y = a*sin(w*x + p)", {"x": X, "y": 2 * np.sin(1.3 * X) + noise(0.01)})
    assert fit.stderr["w"] == approx(near.stderr["w"], rel=1e-4)


def test_a_polynomial_baseline_in_epoch_seconds_is_determined():
    model, y = "y = a + b*x + c*x^2 + h*exp(-((x - m)/s)^2)", 1 + 0.02 * X**2 + np.exp(-((X - 4) ** 2)) + noise(0.01)
    near, far = pz.fit(model, {"x": X, "y": y}), pz.fit(model, {"x": X + 1.8e9, "y": y})
    assert far.findings == ()
    for name in "chs":
        assert (far.params[name], far.stderr[name]) == approx((near.params[name], near.stderr[name]), rel=1e-5)
    assert far.predict([1.8e9 + 2.5]) == approx(near.predict([2.5]), rel=1e-6)


def test_an_estimate_of_zero_is_not_running_away():
    x = np.linspace(-3, 3, 31)
    for wobble in (0, 0.01):
        fit = pz.fit("y = a*exp(-(x - m)^2/s)", {"x": x, "y": 2 * np.exp(-(x**2)) + wobble * alternating(31)})
        assert fit.params["m"] == approx(0, abs=1e-9)
        assert math.isfinite(fit.stderr["m"])


@pytest.mark.parametrize(
    ("model", "y", "runner"),
    [
        ("y = v*x/(k + x)", 2 * X, "'k'"),
        ("y = a*(1 - exp(-k*x))", 2 * X, "'k'"),
        ("y = a*exp(-x/t) + c", 5 - 0.3 * X, "'t'"),
        ("y = a/(1 + exp(-k*(x - m)))", 1.0 * (X > 4.1), "'k'"),
        ("y = a*exp(-k*x)", 1.0 * (X == 0), "'k'"),
        ("y = exp(a) + b*x", -1 + 2 * X + noise(0.01), "'a'"),
        ("y = 1/a + b*x", 2 * X, "'a'"),
        ("y = a*exp(-k*x) + b*exp(-l*x)", X * np.exp(-X), "'a'"),
    ],
)
def test_no_finite_optimum_is_an_error_that_says_what_ran_away(model, y, runner):
    with pytest.raises(pz.FitError, match="no finite optimum") as caught:
        pz.fit(model, {"x": X, "y": y})
    assert runner in caught.value.cause


def test_a_start_does_not_hide_a_runaway():
    with pytest.raises(pz.FitError, match="'k' runs to"):
        pz.fit("y = v*x/(k + x)", {"x": X, "y": 2 * X}, start={"v": 10, "k": 5})


def test_a_bound_where_the_slope_is_infinite_is_reached():
    fit = pz.fit("y = sqrt(a)*x + c", {"x": X, "y": 5 - X + noise(0.1)}, bounds={"a": (0, None)})
    assert (fit.params["a"], finding(fit, "at_bound").names) == (0, ("a",))
    fit = pz.fit("y = sqrt(a)*x + c", {"x": X, "y": 5 + 2 * X}, bounds={"a": (0, None)}, start={"a": 0})
    assert fit.params == approx({"a": 4, "c": 5})


@pytest.mark.parametrize("c", [-705, 705, 3])
def test_redundant_parameters_are_named_from_any_start(c):
    fit = pz.fit("y = a*exp(b*x + c)", {"x": X, "y": np.exp(0.2 * X) + noise(0.01)}, start={"b": 0.2, "c": c})
    assert finding(fit, "unidentifiable").names == ("a", "c")


def test_a_bound_stops_a_runaway():
    fit = pz.fit("y = v*x/(k + x)", {"x": X, "y": 2 * X}, bounds={"k": (0, 1000)})
    assert fit.params["k"] == 1000
    assert finding(fit, "at_bound").names == ("k",)
    assert math.isnan(fit.stderr["k"])


@pytest.mark.parametrize("count", [10, 41, 50_000])
def test_a_missing_term_leaves_a_pattern_in_any_row_order(count):
    x = np.random.default_rng(1).permutation(np.linspace(0, 10, count))
    assert finding(pz.fit("y = a + b*x", {"x": x, "y": x**2 + noise(0.5, count)}), "residual_pattern").names == ("x",)


def test_replicates_in_order_of_size_are_no_pattern():
    x = np.repeat(np.arange(8.0), 12)
    y = 2 * x + np.sort(noise(1, 96).reshape(8, 12)).ravel()
    assert pz.fit("y = a + b*x", {"x": x, "y": y}).findings == ()


@pytest.mark.parametrize("model", ["y = a + b*x", "y = c + a*sin(w*x + p)", "y = c + a*exp(-((x - m)/s)^2)"])
def test_a_fit_to_noise_is_no_better_than_the_mean(model):
    assert "poor_fit" in codes(pz.fit(model, {"x": X, "y": noise(1, seed=3)}))


def test_a_rival_optimum_is_reported():
    y = np.exp(-(((X - 2.5) / 0.5) ** 2)) + 0.99 * np.exp(-(((X - 7.5) / 0.5) ** 2))
    fit = pz.fit("y = a*exp(-((x - m)/s)^2)", {"x": X, "y": y})
    assert fit.params["m"] == approx(2.5, abs=0.01)
    assert "m = 7.5" in finding(fit, "rival_optimum").message


def test_error_bars_that_are_too_small_are_reported():
    data = {"x": X, "y": 2 * X + noise(1)}
    assert codes(pz.fit("y = a + b*x", data, sigma=0.1)) == ["sigma_mismatch"]
    assert codes(pz.fit("y = a + b*x", data, sigma=1)) == []


def test_as_many_parameters_as_rows_gives_no_errors():
    fit = pz.fit("y = a*exp(b*x)", {"x": [0, 1], "y": [2, 6]})
    assert fit.params == approx({"a": 2, "b": math.log(3)})
    assert math.isnan(fit.stderr["a"])
    assert codes(fit) == ["no_dof"]


def test_levels_that_may_be_one_are_reported():
    data = {"g": ["control", "control", "treated", "treated", "Treated.", "control"], "y": [1, 2, 5, 6, 5, 1]}
    assert "'Treated.', 'treated'" in finding(pz.fit("y ~ g", data), "similar_levels").message


def test_findings_stand_above_the_estimates():
    report = str(pz.fit("y = a + b*x", {"x": X, "y": X**2}))
    assert report.index("data: y, x") < report.index("! The residuals") < report.index("estimate")


@pytest.mark.parametrize("term", ["b^2", "abs(b)"])
def test_an_optimum_where_the_model_turns_is_at_a_bound(term):
    y = X - 1 + noise(0.02)
    fit = pz.fit(f"y = a*x + {term}", {"x": X, "y": y})
    assert fit.params == approx({"a": X @ y / (X @ X), "b": 0})
    assert math.isnan(fit.stderr["b"])
    assert finding(fit, "at_bound").names == ("b",)


THRESHOLD = "y = a*sqrt(x - b)*exp(-x/t)", {"x": X + 1, "y": np.sqrt(X) * np.exp(-X / 7) - 0.1 + noise(0.02)}


def test_the_end_of_the_domain_is_named_with_the_bound_that_stops_there():
    with pytest.raises(pz.FitError, match=r"bounds=\{'b': \(None, 1\)\}"):
        pz.fit(*THRESHOLD)


@pytest.mark.parametrize("start", [None, {"b": 1, "t": 3}])
def test_an_infinite_slope_at_a_bound_does_not_stop_the_other_parameters(start):
    fit = pz.fit(*THRESHOLD, bounds={"b": (None, 1)}, start=start)
    assert fit.params == approx(pz.fit(*THRESHOLD, fixed={"b": 1}).params, rel=1e-8)


@pytest.mark.parametrize(("model", "rate"), [("y = a*exp(k*x)", 0.5), ("y = a*exp(-x/t) + c", -0.5)])
def test_the_end_of_the_range_of_floats_is_no_optimum(model, rate):
    with pytest.raises(pz.FitError, match=r"'a' runs to .* floating-point"):
        pz.fit(model, {"x": X + 2000, "y": np.exp(rate * X) + noise(0.01)})


def test_a_bound_that_does_not_bind_hides_no_redundancy():
    fit = pz.fit("y = a + b*x + c*x", {"x": X, "y": 1 - X + noise(0.02)}, bounds={"b": (0, None)})
    assert finding(fit, "unidentifiable").names == ("b", "c")


def test_e_taken_for_a_constant_gets_a_hint():
    fit = pz.fit("y = a*e^(-k*x)", {"x": X, "y": np.exp(-X / 2) + noise(0.01)})
    assert "exp(1)" in finding(fit, "unidentifiable").message


def test_a_distant_x_does_not_make_a_bound_look_redundant():
    y = (X - 4) ** 2 + noise(0.02)
    fit = pz.fit("y = a + b*x + c*x^2", {"x": X + 1e7, "y": y}, bounds={"c": (None, 0)})
    assert finding(fit, "at_bound").names == ("c",)
    assert fit.params["b"] == approx(np.polyfit(X, y, 1)[0])


def test_the_profile_of_a_parameter_whose_slope_is_infinite_at_its_bound_is_finite():
    fit = pz.fit("y = a*x + sqrt(b)", {"x": X, "y": 2 * X - 0.01 + 0.1 * alternating(41)}, bounds={"b": (0, None)})
    plain = pz.fit("y = a*x + b", {"x": X, "y": 2 * X - 0.01 + 0.1 * alternating(41)}, bounds={"b": (0, None)})
    high = plain.confint(method="profile")["b"][1]
    assert fit.confint(method="profile")["b"] == approx((0, high**2), rel=1e-4)


def test_a_sine_through_noise_at_uneven_times_is_a_poor_fit():
    rng, model, passed = np.random.default_rng(3), "y = c + a*sin(w*t + p)", 0
    for _ in range(40):
        t, noise = np.sort(rng.uniform(0, 10, 40)), rng.normal(size=40)
        passed += "poor_fit" not in {finding.code for finding in pz.fit(model, {"t": t, "y": noise}).findings}
    assert passed <= 2
    assert not pz.fit(model, {"t": t, "y": noise + 2.5 * np.sin(3 * t)}).findings
