"""What the page draws: points, and the places at which each curve is evaluated."""

from __future__ import annotations

import base64
import contextlib
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.serve.outputs import OneOutput
from piazzi.serve.question import Question, is_present, rows_used
from piazzi.serve.tables import Column, as_text, kind_of

MOST_POINTS = 20_000  # More are fitted, but not drawn.
_MOST_CURVES = 30
_STEPS = 400

Columns = dict[str, Column]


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


def axis_of(name: str, column: Column) -> tuple[np.ndarray, dict[str, Any]]:
    """A column's positions along an axis: numbers, milliseconds for dates, or the index of each label."""
    axis: dict[str, Any] = {"label": name, "kind": kind_of(column)}
    if isinstance(column, np.ndarray):
        return column, axis
    if axis["kind"] == "text":
        words = column if column.dtype == pl.String else pl.Series(as_text(column))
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


def scene_of(question: Question, fit: OneOutput) -> Scene:
    columns, used = question.table.columns | question.lags(), rows_used(question, fit)
    labels = [name for name in fit.predictors if _is_category(name, question, fit)]
    numeric = [name for name in fit.predictors if name not in labels]
    y, y_axis, natural = _response(columns, fit, used)

    drawn = np.isfinite(y)
    for name in fit.predictors:
        drawn &= is_present(columns[name])
    for name in labels if len(used) < len(y) else ():  # The fit knows nothing of a level whose rows are all left out.
        codes = axis_of(name, columns[name])[0]
        drawn &= np.isin(codes, codes[used])
    rows = thinned(np.flatnonzero(drawn))
    inputs = {name: columns[name][rows] for name in fit.predictors or fit.responses}

    along = numeric[0] if len(numeric) == 1 else labels.pop(0) if labels and not numeric else None
    along = fit.whole.along if fit.whole.along in numeric else along
    keys = [", ".join(cells) for cells in zip(*(as_text(inputs[name]) for name in labels), strict=True)]
    groups, first, group = np.unique(keys or [""], return_index=True, return_inverse=True)
    grid: Columns = {}
    group = np.broadcast_to(group, len(rows))
    others = (axis_of(name, inputs[name])[0] for name in numeric if name != along)
    steady = along in numeric and all((values == values[first][group]).all() for values in others)
    if along and steady and not fit.whole.is_sequential and len(groups) <= _MOST_CURVES:
        steps = _steps(inputs[along])
        grid = {name: inputs[name][np.repeat(first, len(steps))] for name in fit.predictors}
        grid[along] = steps[np.tile(np.arange(len(steps)), len(groups))]
    return Scene(rows, inputs, y[rows], y_axis, along, group, groups.tolist(), grid, natural)


def _is_category(name: str, question: Question, fit: OneOutput) -> bool:
    forced = any(f"C({name})[" in parameter for parameter in fit.params)
    text = name in question.table.columns and kind_of(question.table.columns[name]) == "text"
    return forced or text or name == question.options.get("by")


def _response(columns: Columns, fit: OneOutput, used: np.ndarray) -> tuple[np.ndarray, dict[str, Any], bool]:
    """What `predict` predicts, in every row: a column where the left side can be undone, or else the left side."""
    own = [name for name in fit.responses if name not in fit.predictors] or fit.responses
    fitted, residuals = fit.fitted, fit.residuals
    if len(own) == 1 and own[0] in columns:  # A part of a complex column is no column of the table.
        values, axis = axis_of(own[0], columns[own[0]])
        if (abs(fitted + residuals - values[used]) <= 1e-9 * (abs(fitted) + abs(residuals))).all():
            return values, axis, True
        predicted = fit.predict({name: columns[name][used[:50]] for name in (*fit.predictors, *own)})
        if not np.allclose(predicted, fitted[:50], rtol=1e-9, atol=0):
            return values, axis, False
    left = np.full(len(next(iter(columns.values()))), np.nan)
    left[used] = fitted + residuals
    return left, {"label": fit.label, "kind": "number"}, True


def _steps(column: Column) -> Column:
    """Values over the column's range that are close together on a linear axis and on a logarithmic one."""
    values, axis = axis_of("", column)
    low, high = values.min(), values.max()
    steps = np.linspace(low, high, _STEPS)
    if axis["kind"] == "date":
        return pl.Series((steps * 1e3).round().astype("datetime64[us]"))
    if 0 < 20 * low < high:
        steps = np.union1d(steps, np.geomspace(low, high, _STEPS // 2))
    timed = isinstance(column, pl.Series) and column.dtype.is_temporal()
    return pl.Series((steps * 1e6).round().astype("timedelta64[us]")) if timed else steps


def curves(question: Question, scene: Scene, fit: OneOutput, bands: tuple[str, ...]) -> dict[str, str]:
    """The model at the points and along the grid, with each of the bands that this fit has."""
    fitted = fit.predict(question.data())[scene.rows] if fit.whole.is_sequential else fit.predict(scene.inputs)
    if scene.natural and fit.whole.outputs:  # A reading says which root of an implicit response is its own.
        _, drawn_at, used_at = np.intersect1d(scene.rows, rows_used(question, fit), return_indices=True)
        fitted = fitted.copy()
        fitted[drawn_at] = fit.fitted[used_at]
    drawn = {"fitted": packed(fitted)}
    if scene.grid:
        with contextlib.suppress(pz.FitError):  # The data may determine the model at the points only.
            drawn["curve"] = packed(fit.predict(scene.grid))
        for kind in bands:
            with contextlib.suppress(pz.PiazziError):
                drawn[kind] = packed(np.concatenate(fit.interval(scene.grid, kind)))
    return drawn
