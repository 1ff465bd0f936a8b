"""Say when an answer lies outside the data that was fitted."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable

import numpy as np

from piazzi.data.manners import clock_text
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import HIGH, LOW
from piazzi.pipeline.estimation import Estimation

_ROUNDING = 1e-9  # Of a column's range: a grid that ends on the last point, give or take, is inside.


class ExtrapolationWarning(UserWarning):
    """An answer rests on the model's form alone, since a predictor is outside the range that was fitted."""


def sides_outside(problem: Estimation, name: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which values are below a predictor's fitted range, and which above it."""
    low, high = problem.column_range(name)
    margin = _ROUNDING * (high - low)
    return values < low - margin, values > high + margin


def flag_extrapolation(problem: Estimation, rows: Rows) -> bool:
    """Warn if any predictor of these rows is outside its fitted range, and return whether one is."""
    ranges = _ranges(rows) if rows.count else {}
    for name in problem.model.variables:
        if name in problem.coding.levels or not rows.count:
            continue
        (low, high), (least, most) = problem.column_range(name), ranges[name]
        if least < low or most > high:
            values = rows[name]
            outside = np.logical_or(*sides_outside(problem, name, values))
            if not outside[first := int(outside.argmax())]:
                continue
            origin = problem.coding.origins.get(name)
            unit = "" if origin is None else f" days from {origin:%Y-%m-%d}"
            place = f" in row {rows.number(first)} ({outside.sum():,} of {rows.count:,} rows)" * (rows.count > 1)
            spelt: Callable[[float], str] = clock_text if name in problem.coding.seconds else "{:.10g}".format
            warn(
                f"{name!r} is {spelt(float(values[first]))}{unit}{place}, outside the fitted range of {spelt(low)} to "
                f"{spelt(high)}. The answer holds only if the model does there."
            )
            return True
    return False


def _ranges(rows: Rows) -> dict[str, list[float]]:
    if rows.all_finite():
        return dict(zip(rows.names, rows.statistics[:, LOW : HIGH + 1].tolist(), strict=True))
    return {name: [np.fmin.reduce(values), np.fmax.reduce(values)] for name, values in rows.columns().items()}


def warn(message: str, kind: type[Warning] = ExtrapolationWarning) -> None:
    """Point at the caller's own line, however deep in the package the check was made."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("piazzi."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=level)
