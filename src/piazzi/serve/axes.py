"""Columns as positions on the page's axes."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np
import polars as pl

from piazzi.serve.tables import Column, as_text, kind_of

MOST_POINTS = 20_000  # More are fitted, but not drawn.
_STEPS = 400
_DAY = 864e5  # Milliseconds.


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def packed(values: Any) -> str:
    """Float64 values as base64: far quicker to write than decimals, exact, and able to hold NaN."""
    return base64.b64encode(np.asarray(values, dtype="<f8").tobytes()).decode()


def axis_of(name: str, column: Column) -> tuple[np.ndarray, dict[str, Any]]:
    """A column's positions along an axis: numbers, milliseconds for dates, seconds for times, or labels' indices."""
    axis: dict[str, Any] = {"label": name, "kind": kind_of(column)}
    if isinstance(column, np.ndarray):
        return column, axis
    if axis["kind"] == "text":
        words = column if column.dtype == pl.String else pl.Series(as_text(column))
        axis["levels"] = words.drop_nulls().unique().sort().head(MOST_POINTS).to_list()
        column = words.rank("dense") - 1
    elif axis["kind"] == "date":
        column = column.dt.epoch("us") / 1e3
    elif axis["kind"] == "time":
        column = column.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    return column.cast(pl.Float64).to_numpy(), axis


def in_days(milliseconds: np.ndarray, axis: dict[str, Any]) -> np.ndarray:
    return (milliseconds - axis["origin"]) / _DAY


def as_dates(days: np.ndarray, axis: dict[str, Any]) -> pl.Series:
    """To the nearest second."""
    seconds = pl.Series(np.round((axis["origin"] + days * _DAY) / 1e3), nan_to_null=True)
    return (seconds * 1e3).cast(pl.Int64, strict=False).cast(pl.Datetime("ms")).dt.to_string("%F %T")


def thinned(rows: np.ndarray) -> np.ndarray:
    if len(rows) <= MOST_POINTS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, MOST_POINTS, replace=False))


def steps_over(column: Column) -> Column:
    """Values over the column's range that are close together on a linear axis and on a logarithmic one."""
    values, axis = axis_of("", column)
    low, high = values.min(), values.max()
    steps = np.linspace(low, high, _STEPS)
    if axis["kind"] == "date":
        return pl.Series((steps * 1e3).round().astype("datetime64[us]"))
    least = low or values[values > 0].min(initial=high) / 100  # A zero dose stands a little below the others.
    if 0 < 20 * least < high:
        steps = np.union1d(steps, np.geomspace(least, high, _STEPS // 2))
    return pl.Series((steps * 1e6).round().astype("timedelta64[us]")) if axis["kind"] == "time" else steps
