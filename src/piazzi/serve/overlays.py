"""What is drawn besides the chosen response: a system's other responses and states, peaks, or a curve in the plane."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import numpy as np

import piazzi as pz
from piazzi.serve.axes import axis_of, packed, thinned
from piazzi.serve.scene import Scene
from piazzi.serve.view import View

_MOST_LINES = 7
_MOST_PEAKS = 30
_CELLS = 70  # Along each side of the grid on which a curve through points is traced.


def responses_and_states(scene: Scene, view: View) -> list[dict[str, Any]]:
    """Each other response with its points, and each state that is not measured."""
    fit, lines = view.whole, []
    if not (fit.outputs and scene.grid and scene.along) or len(scene.groups) > 1:
        return []
    for name in view.names[:_MOST_LINES]:
        if name != view.name and name in view.columns:
            other = View(view.question, fit, name)
            rows = thinned(other.used)
            x, y = packed(axis_of("", view.columns[scene.along][rows])[0]), packed(view.measured(name)[0][rows])
            lines.append({"kind": "response", "label": name, "curve": packed(other.curve(scene.grid)), "x": x, "y": y})
    states = [name for name in re.findall(r"(?:^|[;\n])\s*d(\w+)\s*/\s*d", fit.model) if name not in view.columns]
    with contextlib.suppress(pz.PiazziError):
        simulated: Any = fit.simulate(scene.grid) if states else {}
        lines += [
            {"kind": "state", "label": name, "curve": packed(simulated[name])} for name in states if name in simulated
        ]
    return lines[:_MOST_LINES]


def peaks(scene: Scene, view: View) -> list[dict[str, Any]]:
    """Each peak on the baseline: the model with the other peaks flattened."""
    if "peaks(" not in view.whole.model or not scene.grid or len(scene.groups) > 1:
        return []
    sizes = [name for name in view.params if re.fullmatch(r"(height|area)\d+", name)]
    lines = []
    with contextlib.suppress(pz.PiazziError):
        for own in sizes if len(sizes) <= _MOST_PEAKS else ():
            alone = view.question.fit_at(view.params | {name: 0.0 for name in sizes if name != own})
            lines.append({"kind": "peak", "label": re.sub(r"\D", "", own), "curve": packed(alone.predict(scene.grid))})
    return lines


def outline(view: View, x: str, y: str) -> list[dict[str, str]]:
    """The pieces of a curve through points, where its signed distance is zero. A surface has none."""
    from contourpy import contour_generator

    if set(view.predictors) != {x, y}:
        return []
    sides = []
    for name in (x, y):
        values = axis_of(name, view.columns[name][view.used])[0]
        sides.append(np.linspace(values.min() - np.ptp(values) / 2, values.max() + np.ptp(values) / 2, _CELLS))
    across, up = np.meshgrid(*sides)
    try:
        distance = view.predict({x: across.ravel(), y: up.ravel()}).reshape(across.shape)
    except pz.PiazziError:
        return []
    pieces: Any = contour_generator(across, up, distance, line_type="Separate").lines(0)
    return [{"x": packed(piece[:, 0]), "y": packed(piece[:, 1])} for piece in pieces]
