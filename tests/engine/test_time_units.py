"""Dates are days and durations are seconds: a formula that combines them must convert."""

import datetime as dt

import numpy as np
import pytest
from pytest import approx

import piazzi as pz

RANDOM = np.random.default_rng(0)
DAYS, LAGS = 3.0 * np.arange(30), RANDOM.integers(1, 48, 30) / 24
DATA = {
    "day": [dt.datetime(2021, 5, 1) + dt.timedelta(d) for d in DAYS],
    "end": [dt.datetime(2021, 5, 5) + dt.timedelta(d) for d in DAYS],
    "lag": [dt.timedelta(lag) for lag in LAGS],
    "y": 1 + 2 * (DAYS + LAGS) + RANDOM.normal(0, 0.1, 30),
}


@pytest.mark.parametrize(
    "model",
    [
        "y = a + b*(day + lag)",
        "y = a*exp(-k*(day - t0 - lag/2))",
        "y ~ I(day + lag)",
        "y = a + b*lag/(end - day)",
        "y = a + 100*b*(end - day)/lag",
        "y = a + b*(lag > end - day)",
        "y = a + b*min(lag, end - day)",
        "end = a + lag",
        lambda day, lag, a, b: a + b * (day + lag),
    ],
)
def test_seconds_are_not_mixed_with_days(model):
    with pytest.raises(pz.FormulaError, match="Write lag/86400"):
        pz.fit(model, DATA)


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        ("y = a + b*(day + lag/86400)", [DAYS + LAGS]),
        ("y = a + b*(24*day + lag/3600)", [24 * (DAYS + LAGS)]),
        ("y = a + b*(day*86400 + lag)", [86400 * (DAYS + LAGS)]),
        ("y = a + b*lag/(end - day)/86400", [LAGS / 4]),
        ("y ~ day + lag", [DAYS, 86400 * LAGS]),
        ("y ~ I(day*lag)", [86400 * DAYS * LAGS]),
    ],
)
def test_a_formula_that_converts_or_keeps_them_apart_is_fitted(model, columns):
    expected = np.linalg.lstsq(np.column_stack([np.ones(30), *columns]), DATA["y"])[0]
    assert list(pz.fit(model, DATA).params.values()) == approx(expected)
