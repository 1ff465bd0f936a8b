import datetime as dt
import math
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from support import finding

import piazzi as pz

LINE = "y = a + b*x"
X, Y = [1, 2, 3, 4], [6, 5, 7, 10]
ANSWER = approx({"a": 3.5, "b": 1.4})


@pytest.mark.parametrize(
    "table",
    [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch, lambda d: pd.DataFrame(d).to_records()],
)
def test_every_kind_of_table(table):
    assert pz.fit(LINE, table({"x": X, "y": Y, "unused": ["a", "1", None, "c"]})).params == ANSWER


@pytest.mark.parametrize(
    "x",
    [
        tuple(X),
        range(1, 5),
        np.array(X, dtype=np.float32),
        np.array(X, dtype=np.uint8),
        np.array(X, dtype=">f8"),
        np.array(X, dtype=object),
        np.array(X)[:, None],
        np.array([4.0, 0, 3, 0, 2, 0, 1])[::-2],
        list(map(Decimal, X)),
        list(map(str, X)),
        pd.Series(X, index=[9, 8, 7, 6]),
        pd.Series(X, dtype="Int64"),
        pd.Series(X, dtype="double[pyarrow]"),
        pd.Series(X, dtype="category"),
        pd.DataFrame({"x": X}),
        pl.Series(X),
        pa.chunked_array([X[:1], X[1:]]),
    ],
    ids=lambda x: f"{type(x).__name__}-{getattr(x, 'dtype', '')}",
)
def test_every_kind_of_column(x):
    assert pz.fit(LINE, {"x": x, "y": Y}).params == ANSWER


@pytest.mark.parametrize(
    "y",
    [
        [None, *Y],
        [math.nan, *Y],
        [pd.NA, *Y],
        np.ma.masked_equal([-99, *Y], -99),
        pd.Series([None, *Y], dtype="Int64"),
        pl.Series([None, *Y]),
        pa.array([None, *Y]),
    ],
)
def test_missing_values_are_dropped_and_counted(y):
    fit = pz.fit(LINE, {"x": [0, *X], "y": y})
    assert (fit.params, fit.nobs, len(fit.residuals)) == (ANSWER, 4, 4)
    assert finding(fit, "rows_dropped").message.startswith("1 row")


def test_rows_with_no_weight_do_not_count():
    fit = pz.fit(LINE, {"x": [0, 9, *X], "y": [50, 50, *Y]}, weights=[0, None, 1, 1, 1, 1])
    assert (fit.params, fit.dof) == (ANSWER, 2)


def test_dates_count_from_the_earliest_even_if_its_row_is_dropped():
    days = pd.date_range("2024-03-01", periods=5, tz="Asia/Tokyo")
    assert pz.fit(LINE, {"x": days, "y": [None, *Y]}).params == ANSWER
    plain = np.arange("2024-03-02", "2024-03-06", dtype="datetime64[D]")
    assert pz.fit(LINE, {"x": plain, "y": Y}, origin="2024-03-01").params == ANSWER


@pytest.mark.parametrize(
    "x", [[dt.timedelta(seconds=s) for s in X], [dt.time(0, 0, s) for s in X], np.array(X, "m8[s]")]
)
def test_durations_and_clock_times_are_seconds(x):
    assert pz.fit(LINE, {"x": x, "y": Y}).params == ANSWER


@pytest.mark.parametrize(
    ("model", "data", "options", "words"),
    [
        (LINE, {"x": X, "y": Y[:3]}, {}, "differ in length"),
        (LINE, {"x": X, "y": Y}, {"sigma": [1, 2]}, "'sigma' has 2"),
        (LINE, {"x": [], "y": []}, {}, "no rows"),
        (LINE, {"x": X, "y": [None, 1, math.inf, 2]}, {}, "'y' is infinite in row 3"),
        (LINE, {"x": X, "y": Y}, {"sigma": [1, 1, -1, 1]}, "row 3"),
        (LINE, {"x": X, "y": Y}, {"sigma": 0}, "positive"),
        (LINE, {"x": X, "y": Y}, {"weights": "2 - x"}, "row 3"),
        (LINE, {"x": [1, 2, "three", 4], "y": Y}, {}, "three"),
        (LINE, {"x": list("abcd"), "y": Y}, {}, "needs a number"),
        (LINE, {"x": [1j, 2, 3, 4], "y": Y}, {}, "complex"),
        (LINE, {"x": np.ones((4, 2)), "y": Y}, {}, "shape"),
        (LINE, {"x": 3, "y": Y}, {}, "single"),
        (LINE, {"x": X, "x ": X, "y": Y}, {}, "2 columns called"),
        (LINE, [X, Y], {}, "named columns"),
        (LINE, {"x": X, "y": np.array(Y) * 1e200}, {}, "other units"),
        ("log(y - 6) = a + b*x", {"x": X, "y": [None, 7, 5, 9]}, {}, "row 3.*y = 5.*log"),
        ("y = a + b*log(x - 2)", {"x": X, "y": Y}, {}, "row 1.*x = 1"),
        ("y = a + b/(x - 2)", {"x": X, "y": Y}, {}, "row 2.*divides by zero"),
        ("y = a*sqrt(x - 3)^b", {"x": X, "y": Y}, {}, "row 1.*sqrt"),
        ("y = a*sqrt(x - 3)^b", {"x": X, "y": Y}, {"start": {"b": 1}}, "row 1.*sqrt"),
    ],
)
def test_bad_data_is_named(model, data, options, words):
    with pytest.raises(pz.DataError, match=words):
        pz.fit(model, data, **options)


def test_changing_small_arrays_later_changes_nothing():
    x, y, start = np.array(X, float), np.array(Y, float), {"a": 1}
    fit = pz.fit(LINE, {"x": x, "y": y}, start=start)
    assert (list(x), list(y), start) == (X, Y, {"a": 1})
    x[:] = y[:] = 0
    fit.params["a"] = fit.residuals[0] = fit.cov[0, 0] = 99
    assert (fit.params, fit.residuals) == (ANSWER, approx([1.1, -1.3, -0.7, 0.9]))
    with pytest.raises(AttributeError):
        fit.rss = 0


@pytest.mark.parametrize("change", ["last bit", "swap", "swap far", "negate two"])
def test_changing_large_arrays_later_is_noticed(change):
    x, y = np.random.default_rng(0).normal(size=(2, 300_001))
    fit = pz.fit(LINE, {"x": x, "y": y})
    untouched = pickle.loads(pickle.dumps(fit))
    if change == "last bit":
        y[-1] = np.nextafter(y[-1], 9)
    elif change == "negate two":
        y[[0, 8]] *= -1
    else:
        pair = [0, 1] if change == "swap" else [0, 262_144]
        y[pair] = y[pair[::-1]]
    for stale in (fit, pickle.loads(pickle.dumps(fit))):
        with pytest.raises(pz.DataError, match="changed"):
            _ = stale.residuals
        assert str(stale) == str(untouched)
    assert len(untouched.residuals) == len(x)


@pytest.mark.parametrize(
    ("value", "error", "cells"),
    [
        (1.23456, 0.0123, ["1.235", "0.012"]),
        (1.23456, 0.0996, ["1.23", "0.10"]),
        (-0.0004, 0.25, ["0.00", "0.25"]),
        (49187.3, 432.1, ["49190", "430"]),
        (6.02214e23, 3.3e19, ["6.02214e23", "0.00033e23"]),
        (4.693e-8, 2.1e-10, ["4.693e-8", "0.021e-8"]),
    ],
)
def test_the_report_rounds_to_the_uncertainty(value, error, cells):
    assert pz.fit("y = m", {"y": [value]}, sigma=error).summary().estimates[0][1:3] == cells


def test_the_report_cannot_steer_the_terminal():
    assert "\x1b" not in str(pz.fit("y ~ .", {"y": Y, "\x1b[2J": X}))


def test_a_bare_pandas_categorical():
    fit = pz.fit("y ~ g", {"g": pd.Categorical(["a", "b", None, "a", "b"]), "y": [1, 4, 9, 3, 6]})
    assert fit.params == approx({"Intercept": 2, "g[T.b]": 3})


def test_swapped_arguments_and_options_for_files_are_named():
    with pytest.raises(pz.FormulaError, match="comes before"):
        pz.fit({"x": X, "y": Y}, LINE)
    with pytest.raises(pz.DataError, match="`sheet` applies to files"):
        pz.fit(LINE, {"x": X, "y": Y}, sheet="Data")
