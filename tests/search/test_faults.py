"""Faults that users of other fitting tools meet."""

import datetime as dt
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import alternating, codes, finding

import piazzi as pz
from piazzi.solve.covariance import pseudo_inverse_root

LINE = "y = a + b*x"


def test_the_default_start_does_not_come_back():
    x = np.arange(400, 701, 10)
    fit = pz.fit("y = a*exp(-(x - m)^2/(2*s^2))", {"x": x, "y": 7 * np.exp(-((x - 560) ** 2) / 1250)})
    assert fit.params == approx({"a": 7, "m": 560, "s": 25})


@pytest.mark.parametrize("seed", range(5))
def test_the_frequency_is_not_an_alias(seed):
    x = np.arange(200) / 10
    fit = pz.fit("y = a*sin(w*x + p)", {"x": x, "y": 2 * np.sin(3.7 * x + 0.4)}, seed=seed)
    assert fit.params == approx({"a": 2, "w": 3.7, "p": 0.4})


@pytest.mark.parametrize("start", [None, {"c": 2, "a": 0, "b": 0}])
def test_a_breakpoint_moves(start):
    fit = pz.fit("y = where(x < c, a, b)", {"x": range(10), "y": [1] * 7 + [5] * 3}, start=start)
    assert fit.params == approx({"c": 6.5, "a": 1, "b": 5})
    assert fit.rss == approx(0, abs=1e-25)


@pytest.mark.parametrize("model", [LINE, "y = a + exp(log(b))*x", "y = sinh(a/9)/sinh(1/3)*3 + b*x"])
def test_a_start_near_zero_does_not_stall(model):
    x = np.arange(1, 9)
    assert pz.fit(model, {"x": x, "y": 3 + 2 * x}, start={"a": 1e-13, "b": 1e-13}).params == approx({"a": 3, "b": 2})


def test_a_start_on_a_bound_does_not_stick():
    data = {"x": np.arange(8), "y": 1 + 2 * np.arange(8) + 0.1 * alternating(8)}
    fit = pz.fit(LINE, data, start={"a": 0, "b": 0}, bounds={"a": (0, None), "b": (0, None)})
    assert fit.params == approx({"a": 1.0333, "b": 1.9905}, abs=5e-5)


def test_an_estimate_of_zero_has_its_error():
    fit = pz.fit(LINE, {"x": range(-3, 4), "y": [5.1, 4.9, 5.2, 4.8, 5.2, 4.9, 5.1]})
    assert fit.stderr["b"] == approx(0.0332, abs=5e-5)


def test_weight_conventions():
    data = {"x": range(4), "y": [0, 1, 2, 6]}
    known, relative = pz.fit(LINE, data, sigma=[1, 1, 1, 3]), pz.fit(LINE, data, weights=[1, 1, 1, 1 / 9])
    assert (known.params["b"], relative.params["b"]) == approx((1.2647, 1.2647), abs=5e-5)
    assert (known.stderr["b"], relative.stderr["b"]) == approx((0.642, 0.404), abs=5e-4)


def test_a_zero_error_bar_names_its_row_and_suggests_poisson():
    with pytest.raises(pz.DataError, match=r"row 1\b.*Poisson"):
        pz.fit(LINE, {"x": range(5), "y": [0, 2, 5, 7, 8]}, sigma="sqrt(y)")


def test_r2_does_not_flatter_a_model_with_no_intercept():
    fit = pz.fit("y = b*x", {"x": range(1, 6), "y": [50, 51, 49, 52, 50]})
    assert fit.r2 < 0
    assert "poor_fit" in codes(fit)


def test_epoch_seconds():
    fit = pz.fit(LINE, {"x": 1.8e9 + np.arange(10), "y": 20 + 0.5 * np.arange(10)})
    assert fit.params == {"a": 20 - 0.9e9, "b": 0.5}


def test_column_scales_far_apart():
    u, v = 1e8 * np.sin(np.arange(2000)), np.cos(3 * np.arange(2000))
    fit = pz.fit("y = a*u + b*v", {"u": u, "v": v, "y": 1e-8 * u + 2 * v})
    assert fit.params == approx({"a": 1e-8, "b": 2}, rel=1e-14, abs=0)


def test_collinear_columns_are_named_and_get_no_p_values():
    g = np.repeat([0, 1], 3)
    fit = pz.fit("y ~ g + h", {"g": g, "h": 1 - g, "y": [1, 2, 3, 5, 6, 7]})
    assert finding(fit, "unidentifiable").names == ("Intercept", "g", "h")
    assert fit.table()["p_value"].is_nan().all()
    assert fit.predict({"g": 1, "h": 0}) == approx([6])
    with pytest.raises(pz.FitError, match="does not determine"):
        fit.predict({"g": 1, "h": 1})


def test_too_few_rows():
    with pytest.raises(pz.DataError, match=r"Too few rows.*2.*3"):
        pz.fit("y = a + b*x + c*x^2", {"x": [1, 2], "y": [1, 2]})
    with pytest.raises(pz.DataError, match="every value of 'y' is missing"):
        pz.fit(LINE, {"x": [1, 2, 3], "y": [math.nan] * 3})


def test_float32_does_not_stall():
    x = pd.Series(np.arange(1, 9), dtype="float32")
    assert pz.fit(LINE, {"x": x, "y": 3 + 2 * x + 0.1 * alternating(8)}).params == approx(
        {"a": 3.0429, "b": 1.9905}, abs=5e-5
    )


def test_dates_are_days():
    fit = pz.fit(LINE, {"x": [dt.date(2024, 3, day) for day in range(1, 7)], "y": range(10, 21, 2)})
    assert fit.params == approx({"a": 10, "b": 2})
    assert "days since 2024-03-01" in str(fit)
    assert fit.predict({"x": dt.date(2024, 3, 4)}) == approx([16])


def test_a_missing_response_drops_its_sigma_too():
    fit = pz.fit(LINE, {"x": range(5), "y": [1, 3, math.nan, 7.1, 9]}, sigma=[0.1, 0.1, 0.1, 0.2, 0.2])
    assert fit.params == approx({"a": 0.99763, "b": 2.01124}, abs=5e-6)
    assert (fit.nobs, codes(fit)) == (4, ["rows_dropped"])


def test_polynomial_coefficients_are_in_the_users_x():
    x = np.arange(10, 15)
    assert pz.fit("y ~ poly(x, 1)", {"x": x, "y": 3 + 2 * x}).params == {"Intercept": 3, "x": 2}


@pytest.mark.parametrize("model", [LINE, "y ~ poly(x, 2)", "log(y) = a*x^b", lambda x, a, b: a * np.exp(b * x)])
def test_a_result_pickles(model):
    fit = pz.fit(model, {"x": range(1, 7), "y": [2.1, 2.9, 4.2, 5.8, 8.1, 11.0]})
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.predict([2.5]) == fit.predict([2.5])
    assert (str(copy), list(copy.residuals)) == (str(fit), list(fit.residuals))


def test_a_derivative_that_has_overflowed_leaves_its_parameter_undetermined():
    root, null, _ = pseudo_inverse_root(np.array([[2.0, np.inf, np.nan], [0.0, 1.0, 1.0], [0.0, 0.0, 1.0]]))
    assert np.abs(root).tolist() == [[0.5], [0.0], [0.0]]
    assert null.shape == (3, 2)
    assert not null[0].any()
