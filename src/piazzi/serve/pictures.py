"""What the page draws, as JSON values."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

import piazzi as pz
from piazzi.serve.axes import axis_of, packed, thinned
from piazzi.serve.overlays import outline, peaks, responses_and_states
from piazzi.serve.question import Question
from piazzi.serve.scene import Scene, scene_of
from piazzi.serve.tables import as_text, is_present
from piazzi.serve.view import View

_ROW_NUMBER = {"label": "row", "kind": "number", "whole": True}
_MOST_GAPS = 500

Picture = dict[str, Any]


def points(question: Question) -> Picture:
    """The chosen columns, for as long as there is no fit to show."""
    table = question.table
    rows = thinned(np.arange(table.frame.height))
    (x, x_axis), (y, y_axis) = (
        axis_of(table.label(name), table.columns[name][rows]) if name else (rows + 1, _ROW_NUMBER)
        for name in (question.x, question.y)
    )
    drawn = {"rows": packed(rows), "x": packed(x), "y": packed(y), "gaps": packed(x[np.isnan(y)][:_MOST_GAPS])}
    return drawn | {"xAxis": x_axis, "yAxis": y_axis, "along": question.x, "response": question.title or question.y}


def picture(view: View) -> Picture:
    question = view.question
    if not view.responses:
        return _through_points(view)
    scene = scene_of(view)
    drawn: Picture = {"rows": packed(scene.readings % view.height), "y": packed(scene.y), "yAxis": scene.y_axis}
    drawn |= _model(scene, view, view) | {"unfitted": packed(~view.is_used[scene.readings])}
    response = view.responses[0] if len(view.responses) == 1 and not question.replicates else ""
    drawn["response"] = response if response in question.table.columns else ""
    if question.title and not question.asked.get("replicates"):
        drawn["response"] = question.title
    drawn["along"] = scene.along if scene.along in question.table.columns else ""
    if scene.along:
        x, x_axis = axis_of(question.table.label(scene.along), scene.inputs[scene.along])
        gaps = np.empty(0) if "levels" in x_axis else _gaps(view, scene.along)
        drawn |= {"x": packed(x), "xAxis": x_axis, "gaps": packed(gaps), "traced": view.whole.is_sequential}
    elif view.predictors:  # The fitted values lie on one line: the diagonal, or else a constant.
        drawn |= {"x": drawn["fitted"], "xAxis": scene.y_axis | {"label": f"fitted {scene.y_axis['label']}"}}
    else:
        drawn |= {"x": packed(scene.readings % view.height + 1), "xAxis": _ROW_NUMBER}
    drawn["joined"] = not scene.along
    if scene.grid and scene.along:
        drawn["grid"] = packed(axis_of(scene.along, scene.grid[scene.along])[0])
        for kind in view.bands if "curve" in drawn else ():
            with contextlib.suppress(pz.PiazziError):
                drawn[kind] = packed(view.band(scene.grid, kind))
    if len(scene.groups) > 1:
        drawn |= {"group": packed(scene.group), "groups": scene.groups}
    if scene.natural and (sigma := _error_bars(view, scene.readings)) is not None:
        drawn["sigma"] = packed(sigma)
    is_plain = not {"family", "loss", "sigma", "weights", "correlation"} & question.options.keys()
    drawn["squares"] = scene.natural and is_plain and not view.names
    if _is_complex_plane(view):
        return _in_complex_plane(drawn, scene, view)
    return drawn | {"overlays": [*responses_and_states(scene, view), *peaks(scene, view)]}


def model_at(view: View, held: View) -> Picture:
    """The parts of the picture that follow a slider."""
    if not view.responses:
        return {"outline": outline(held, *_coordinates(view))}
    scene = scene_of(view)
    drawn = _model(scene, view, held)
    if _is_complex_plane(view) and scene.grid:
        return drawn | {"grid": packed(View(view.question, held.whole, view.question.x).curve(scene.grid))}
    return drawn | {"overlays": responses_and_states(scene, held)}


def _model(scene: Scene, view: View, model: View) -> Picture:
    """The model at the points and along the grid."""
    is_used = view.is_used[scene.readings]
    if model.whole.is_sequential:
        fitted = np.tile(model.curve(view.table), view.copies)[scene.readings]
    else:
        fitted = model.curve(scene.inputs, is_used)
    if scene.natural and model.whole.outputs:  # A reading says which root of an implicit response is its own.
        fitted = fitted.copy()
        fitted[is_used] = model.fitted[np.searchsorted(view.used, scene.readings[is_used])]
    drawn = {"fitted": packed(fitted)}
    with contextlib.suppress(pz.FitError):  # A system may fail between the points.
        # The data may determine the model at the points only.
        if scene.grid and np.isfinite(curve := model.curve(scene.grid)).sum() > len(scene.groups):
            if scene.typical:
                moved = model.curve(scene.inputs | scene.typical)
                shift = np.nan_to_num(moved - fitted)
                drawn = {"fitted": packed(fitted + shift), "y": packed(scene.y + shift)}
                places = ", ".join(f"{name} = {as_text(values[:1])[0]}" for name, values in scene.typical.items())
                but = ", but for points that have no curve" * bool(np.isnan(moved).any())
                drawn["caption"] = f"Curve and points at {places}{but}"
            drawn["curve"] = packed(curve)
    return drawn


def _gaps(view: View, along: str) -> np.ndarray:
    """The x of each reading that is missing. A system's rows need not all have one."""
    if view.whole.outputs or view.responses[0] not in view.columns:
        return np.empty(0)
    lacking = np.flatnonzero(~is_present(view.columns[view.responses[0]]))
    return axis_of(along, view.columns[along][lacking[:_MOST_GAPS]])[0]


def _coordinates(view: View) -> list[str]:
    """Of a curve through points: the two that are drawn, starting with the chosen ones."""
    question = view.question
    names = dict.fromkeys([question.x, question.y, *question.table.columns])
    return [*(name for name in names if name in view.predictors and name not in view.whole.levels), ""][:2]


def _through_points(view: View) -> Picture:
    x, y = _coordinates(view)
    drawn = points(view.question._replace(x=x, y=y)) | {"outline": outline(view, x, y), "isotropic": True}
    return drawn | {"unfitted": packed(~view.is_used[thinned(np.arange(view.height))])}


def _is_complex_plane(view: View) -> bool:
    x = view.question.x
    return "complex(" in view.whole.model and x in view.names and x != view.name and x in view.columns


def _in_complex_plane(drawn: Picture, scene: Scene, view: View) -> Picture:
    """One part against the other, as in a Nyquist plot."""
    x = view.question.x
    drawn = {name: value for name, value in drawn.items() if name not in (*view.bands, "gaps")}
    drawn |= {"x": packed(view.columns[x][scene.readings]), "xAxis": {"label": x, "kind": "number"}, "along": x}
    if scene.grid:
        drawn["grid"] = packed(View(view.question, response=x).curve(scene.grid))
    return drawn | {"isotropic": True}


def _error_bars(view: View, readings: np.ndarray) -> np.ndarray | None:
    """A sigma that is a column or a number. The library keeps the value of an expression to itself."""
    sigma = view.question.options.get("sigma", "").strip()
    if (name := sigma.strip("`")) in (columns := view.question.table.columns):  # As values, even if it has the groups.
        return axis_of(name, columns[name][readings % view.height])[0]
    with contextlib.suppress(ValueError):
        return np.full(len(readings), float(sigma))
    return None
