"""Which readings the page draws, along which predictor, and where each curve is evaluated."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from piazzi.serve.axes import axis_of, steps_over, thinned
from piazzi.serve.tables import Column, as_text, is_present, kind_of
from piazzi.serve.view import View

_MOST_CURVES = 30

Columns = dict[str, Column]


class Scene(NamedTuple):
    readings: np.ndarray  # One for each point.
    inputs: Columns  # The predictors at the points.
    y: np.ndarray
    y_axis: dict[str, Any]
    along: str | None  # The predictor on the x axis.
    group: np.ndarray  # Each point's curve.
    groups: list[str]
    grid: Columns  # The predictors along every curve, end to end. Empty if there are no curves.
    natural: bool  # y is the left side itself, so a residual's length on the page is the one that is squared.
    typical: Columns  # The other predictors at their medians, if the points are moved to there.


def scene_of(view: View) -> Scene:
    columns, used = view.columns, view.used
    labels = [name for name in view.predictors if is_category(view, name)]
    numeric = [name for name in view.predictors if name not in labels]
    y, y_axis, natural = response_of(view)

    drawn = np.isfinite(y)
    for name in view.predictors:
        drawn &= is_present(columns[name])
    for name in labels if len(used) < len(y) else ():  # The fit knows nothing of a level whose rows are all left out.
        codes = axis_of(name, columns[name])[0]
        drawn &= np.isin(codes, codes[used])
    readings = thinned(np.flatnonzero(drawn))
    inputs = {name: columns[name][readings] for name in view.predictors or view.responses}

    along = numeric[0] if len(numeric) == 1 else labels.pop(0) if labels and not numeric else None
    along = next((name for name in (view.whole.along, view.question.x) if name in numeric), along)
    keys = [", ".join(cells) for cells in zip(*(as_text(inputs[name]) for name in labels), strict=True)]
    groups, first, group = np.unique(keys or [""], return_index=True, return_inverse=True)
    group = np.broadcast_to(group, len(readings))
    grid: Columns = {}
    typical: Columns = {}
    if along in numeric and along and not view.whole.is_sequential and len(groups) <= _MOST_CURVES:
        others = {name: axis_of(name, inputs[name])[0] for name in numeric if name != along}
        varying = [name for name, values in others.items() if (values != values[first][group]).any()]
        # A residual can be moved to another place only where it adds to the curve.
        if not varying or (natural and "family" not in view.question.options and not view.whole.outputs):
            typical = {name: columns[name][np.repeat(median_of(view, name), len(readings))] for name in varying}
            steps = steps_over(columns[along][used] if "where" in view.question.options else inputs[along])
            grid = {name: (inputs | typical)[name][np.repeat(first, len(steps))] for name in view.predictors}
            grid[along] = steps[np.tile(np.arange(len(steps)), len(groups))]
    return Scene(readings, inputs, y[readings], y_axis, along, group, groups.tolist(), grid, natural, typical)


def median_of(view: View, name: str) -> int:
    """The fitted reading that has the middle value of this column."""
    values = axis_of(name, view.columns[name][view.used])[0]
    return int(view.used[np.argpartition(values, len(values) // 2)[len(values) // 2]])


def is_category(view: View, name: str) -> bool:
    return name in view.whole.levels or name == view.question.options.get("by") or kind_of(view.columns[name]) == "text"


def response_of(view: View) -> tuple[np.ndarray, dict[str, Any], bool]:
    """What `predict` predicts, in every row: a column where the left side can be undone, or else the left side."""
    columns, used = view.columns, view.used
    own = [name for name in view.responses if name not in view.predictors] or view.responses
    fitted, residuals = view.fitted, view.residuals
    if len(own) == 1 and own[0] in columns:  # A part of a complex column is no column of the table.
        values, axis = view.measured(own[0])
        if (abs(fitted + residuals - values[used]) <= 1e-9 * (abs(fitted) + abs(residuals))).all():
            return values, axis, True
        predicted = view.curve({name: columns[name][used[:50]] for name in (*view.predictors, *own)})
        if not np.allclose(predicted, fitted[:50], rtol=1e-9, atol=0):
            return values, axis, False
    left = np.full(len(next(iter(columns.values()))), np.nan)
    left[used] = fitted + residuals
    return left, {"label": view.label, "kind": "number"}, True
