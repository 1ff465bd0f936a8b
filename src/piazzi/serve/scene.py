"""What the page draws: points, and the places at which each curve is evaluated."""

from __future__ import annotations

import base64
import contextlib
import re
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.serve.question import Question, is_present, rows_used
from piazzi.serve.tables import as_text, kind_of

MOST_POINTS = 20_000  # More are fitted, but not drawn.
_MOST_CURVES = 30
_STEPS = 400

Columns = dict[str, pl.Series]


class Scene(NamedTuple):
    rows: np.ndarray  # The place in the table of each point.
    inputs: Columns  # The predictors at the points.
    y: np.ndarray
    y_axis: dict[str, Any]
    along: str | None  # The predictor on the x axis.
    group: np.ndarray  # Each point's curve.
    groups: list[str]
    grid: Columns  # The predictors along every curve, end to end. Empty if there are no curves.
    natural: bool  # y is the left side itself, so a residual's length on the page is the one that is squared.


def packed(values: Any) -> str:
    """Float64 values as base64: far quicker to write than decimals, exact, and able to hold NaN."""
    return base64.b64encode(np.asarray(values, dtype="<f8").tobytes()).decode()


def axis_of(column: pl.Series) -> tuple[np.ndarray, dict[str, Any]]:
    """A column's positions along an axis: numbers, milliseconds for dates, or the index of each label."""
    axis: dict[str, Any] = {"label": column.name, "kind": kind_of(column)}
    if axis["kind"] == "text":
        words = pl.Series(as_text(column)).replace("", None)
        axis["levels"] = words.drop_nulls().unique().sort().head(MOST_POINTS).to_list()
        column = words.rank("dense") - 1
    elif axis["kind"] == "date":
        column = column.dt.epoch("us") / 1e3
    elif column.dtype.is_temporal():
        column = column.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    return column.cast(pl.Float64).to_numpy(), axis


def thinned(rows: np.ndarray) -> np.ndarray:
    if len(rows) <= MOST_POINTS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, MOST_POINTS, replace=False))


def scene_of(question: Question, fit: pz.Fit) -> Scene:
    frame, used = question.table.frame, rows_used(question, fit)
    labels = [name for name in fit.predictors if _is_category(frame[name], question, fit)]
    numeric = [name for name in fit.predictors if name not in labels]
    y, y_axis, natural = _response(frame, fit, used)

    drawn = np.isfinite(y)
    for name in fit.predictors:
        drawn &= is_present(frame[name])
    if len(used) < frame.height:
        for name in labels:  # The fit knows nothing of a level whose rows are all left out.
            drawn &= frame[name].is_in(frame[name].gather(used).unique().implode()).fill_null(False).to_numpy()
    rows = thinned(np.flatnonzero(drawn))
    inputs = {name: frame[name].gather(rows) for name in fit.predictors or fit.responses}

    along = numeric[0] if len(numeric) == 1 else labels.pop(0) if labels and not numeric else None
    keys = [", ".join(cells) for cells in zip(*(as_text(inputs[name]) for name in labels), strict=True)]
    groups, first, group = np.unique(keys or [""], return_index=True, return_inverse=True)
    grid: Columns = {}
    if len(numeric) == 1 and len(groups) <= _MOST_CURVES:
        steps = _steps(inputs[numeric[0]])
        grid = {name: inputs[name].gather(np.repeat(first, len(steps))) for name in labels}
        grid[numeric[0]] = pl.concat([steps] * len(groups))
    return Scene(
        rows, inputs, y[rows], y_axis, along, np.broadcast_to(group, len(rows)), groups.tolist(), grid, natural
    )


def _is_category(column: pl.Series, question: Question, fit: pz.Fit) -> bool:
    forced = any(f"C({column.name})[" in name for name in fit.params)
    return forced or kind_of(column) == "text" or column.name == question.options.get("by")


def _response(frame: pl.DataFrame, fit: pz.Fit, used: np.ndarray) -> tuple[np.ndarray, dict[str, Any], bool]:
    """What `predict` predicts, in every row: a column where the left side can be undone, or else the left side."""
    own = [name for name in fit.responses if name not in fit.predictors] or fit.responses
    fitted, residuals = fit.fitted, fit.residuals
    if len(own) == 1:
        values, axis = axis_of(frame[own[0]])
        if (abs(fitted + residuals - values[used]) <= 1e-9 * (abs(fitted) + abs(residuals))).all():
            return values, axis, True
        predicted = fit.predict({name: frame[name].gather(used[:50]) for name in (*fit.predictors, *own)})
        if not np.allclose(predicted, fitted[:50], rtol=1e-9, atol=0):
            return values, axis, False
    left = np.full(frame.height, np.nan)
    left[used] = fitted + residuals
    return left, {"label": re.split("[=~]", fit.model)[0].strip(), "kind": "number"}, True


def _steps(column: pl.Series) -> pl.Series:
    """Values over the column's range that are close together on a linear axis and on a logarithmic one."""
    values, axis = axis_of(column)
    low, high = values.min(), values.max()
    steps = np.linspace(low, high, _STEPS)
    if axis["kind"] == "date":
        return pl.Series((steps * 1e3).round().astype("datetime64[us]"))
    if high > 0 and high > 20 * (least := values[values > 0].min()):
        steps = np.union1d(steps, np.geomspace(least, high, _STEPS // 2))
    return pl.Series((steps * 1e6).round().astype("timedelta64[us]") if column.dtype.is_temporal() else steps)


def curves(scene: Scene, fit: pz.Fit, bands: tuple[str, ...]) -> dict[str, str]:
    """The model at the points and along the grid, with each of the bands that this fit has."""
    drawn = {"fitted": packed(fit.predict(scene.inputs))}
    if scene.grid:
        with contextlib.suppress(pz.FitError):  # The data may determine the model at the points only.
            drawn["curve"] = packed(fit.predict(scene.grid))
        for kind in bands:
            with contextlib.suppress(pz.PiazziError):
                drawn[kind] = packed(np.concatenate(fit.interval(scene.grid, kind)))
    return drawn
