"""What must hold whichever robust loss is chosen."""

import math
import pickle

import numpy as np
import polars as pl
import pytest

import piazzi as pz

LOSSES = [{"loss": "absolute"}, {"quantile": 0.6}, {"loss": "huber"}, {"loss": "bisquare"}, {"family": "student"}]
pytestmark = pytest.mark.parametrize("options", LOSSES, ids=lambda options: str(*options.values()))

X = np.arange(50.0)
NOISE = np.random.default_rng(0).normal(size=50)
Y = 1 + 2 * X + NOISE


def named(fit, code):
    return [name for finding in fit.findings if finding.code == code for name in finding.names]


def test_a_robust_scale_of_zero(options):
    y = 2 + 3 * np.arange(9.0)
    y[4] = 90
    fit = pz.fit("y = a + b*x", {"x": np.arange(9), "y": y}, **options)
    assert fit.params == pytest.approx({"a": 2, "b": 3}, rel=1e-14)
    assert fit.stderr == {"a": 0, "b": 0}
    assert named(fit, "outliers") == ["5"]
    assert "1 outlier: row 5" in str(fit)


def test_exact_curved_data_with_outliers(options):
    y = 4 * np.exp(-0.07 * X) + 0.3
    y[[9, 30]] = 20, -7
    fit = pz.fit("y = a*exp(-k*x) + c", {"x": X, "y": y}, **options)
    assert fit.params == pytest.approx({"a": 4, "k": 0.07, "c": 0.3}, rel=1e-11)
    assert named(fit, "outliers") == ["10", "31"]


def test_clean_data_has_no_findings_and_the_fit_pickles(options):
    fit = pz.fit("y ~ x", {"x": X, "y": Y}, **options)
    assert fit.findings == ()
    assert fit.rss == pytest.approx((fit.residuals**2).sum())
    assert pickle.loads(pickle.dumps(fit)).predict({"x": [3.0]}) == fit.predict({"x": [3.0]})


def test_outliers_keep_their_row_numbers_when_rows_are_dropped(options):
    y = Y.copy()
    y[[2, 3, 20]] = np.nan, np.nan, 500
    assert named(pz.fit("y ~ x", {"x": X, "y": y}, **options), "outliers") == ["21"]


@pytest.mark.parametrize("model", ["y = a + b*x", "y = a + b*x^c"])
def test_the_size_of_a_wild_value_does_not_matter(options, model):
    fits = [pz.fit(model, {"x": X, "y": np.where(X == 17, wild, Y)}, **options) for wild in (1e9, 9.9e37)]
    assert fits[1].params == pytest.approx(fits[0].params, rel=1e-7)
    assert fits[1].stderr == pytest.approx(fits[0].stderr, rel=1e-6)
    assert fits[1].params["b"] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(("shift", "unit"), [(1.8e9, 1), (0, 1e-100), (0, 1e100)])
def test_origin_and_units_do_not_matter(options, shift, unit):
    plain = pz.fit("y ~ x", {"x": X, "y": Y}, **options)
    fit = pz.fit("y ~ x", {"x": unit * X + shift, "y": unit * Y}, **options)
    assert (fit.params["x"], fit.stderr["x"]) == pytest.approx((plain.params["x"], plain.stderr["x"]), rel=1e-9)
    assert fit.fitted / unit == pytest.approx(plain.fitted, rel=1e-9)


@pytest.mark.parametrize(("model", "name"), [("y = a + b*x", "a"), ("y = a + b*x", "b"), ("y = a + b*x^c", "c")])
def test_a_bound_that_binds_is_a_fixed_value(options, model, name):
    bound = {"a": -1, "b": 1.95, "c": 0.9}[name]
    fit = pz.fit(model, {"x": X, "y": Y}, bounds={name: (None, bound)}, **options)
    held = pz.fit(model, {"x": X, "y": Y}, fixed={name: bound}, **options)
    assert fit.params[name] == bound
    assert math.isnan(fit.stderr[name])
    assert named(fit, "at_bound") == [name]
    assert fit.history[-1] == pytest.approx(held.history[-1], rel=1e-8)


@pytest.mark.parametrize("model", ["y = a + b*x", "y = a + x^b"])
def test_every_parameter_may_be_fixed(options, model):
    fit = pz.fit(model, {"x": X, "y": Y}, fixed={"a": 1, "b": 2}, **options)
    assert (fit.params, fit.stderr) == ({"a": 1, "b": 2}, {"a": 0, "b": 0})


@pytest.mark.parametrize("model", ["y = a + c + b*x", "y = a*exp(c) + b*x"])
def test_redundant_parameters_are_named(options, model):
    fit, plain = (pz.fit(m, {"x": X, "y": Y}, **options) for m in (model, "y = a + b*x"))
    assert named(fit, "unidentifiable") == ["a", "c"]
    assert (fit.params["b"], fit.stderr["b"]) == pytest.approx((plain.params["b"], plain.stderr["b"]), rel=1e-7)


def test_a_peak_is_found_among_taller_spikes(options):
    y = 7 * np.exp(-((X - 31) ** 2) / 32) + 0.05 * NOISE
    y[[4, 5, 12, 44]] = 25, 20, 30, 40
    fit = pz.fit("y = h*exp(-(x - m)^2/(2*s^2))", {"x": X, "y": y}, **options)
    assert fit.params == pytest.approx({"h": 7, "m": 31, "s": 4}, abs=0.1)
    assert named(fit, "outliers") == ["5", "6", "13", "45"]


def test_a_step_is_not_drawn_to_outliers(options):
    y = np.where(X < 30.5, 1.0, 3.0) + 0.1 * NOISE
    y[[2, 4, 5]] = -40
    fit = pz.fit("y = where(x < c, a, b)", {"x": X, "y": y}, **options)
    assert fit.params == pytest.approx({"c": 30.5, "a": 1, "b": 3}, abs=0.12)


def test_a_function_that_cannot_be_traced(options):
    def decay(x, a, k):
        return np.array([a * math.exp(-k * value) for value in x])

    data = {"x": X[:20], "y": 4 * np.exp(-0.2 * X[:20]) + 0.02 * NOISE[:20] + 5 * (X[:20] == 9)}
    fit, typed = pz.fit(decay, data, start={"a": 3, "k": 0.1}, **options), pz.fit("y = a*exp(-k*x)", data, **options)
    assert fit.params == pytest.approx(typed.params, rel=1e-6)
    assert fit.stderr == pytest.approx(typed.stderr, rel=1e-5)


def test_a_wrong_model_is_reported(options):
    fit = pz.fit("y ~ x", {"x": X, "y": Y + 8 * np.sin(X / 4)}, **options)
    assert named(fit, "residual_pattern") == ["x"]


def test_a_model_with_no_optimum_is_an_error(options):
    with pytest.raises(pz.FitError):
        pz.fit("y = v*x/(k + x)", {"x": X, "y": 2 * X + 0.02 * X**2 + NOISE}, bounds={"k": (0, None)}, **options)


def test_bad_input_is_named(options):
    with pytest.raises(pz.DataError, match="row 1, where x = 0"):
        pz.fit("y = a + b*log(x)", {"x": X, "y": Y}, **options)
    with pytest.raises(pz.DataError, match="Too few rows"):
        pz.fit("y ~ poly(x, 2)", {"x": X[:2], "y": Y[:2]}, **options)


def test_rows_that_are_not_in_memory_are_refused(options):
    with pytest.raises(pz.DataError, match="in memory"):
        pz.fit("y ~ x", pl.LazyFrame({"x": X, "y": Y}), stream=True, **options)
