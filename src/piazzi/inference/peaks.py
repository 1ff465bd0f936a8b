"""The centre, height, width and area of each peak, with standard errors by the delta method."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import column, parameter
from piazzi.formula.model import Model
from piazzi.formula.peaks import Peak, names_by_group, peaks_of
from piazzi.formula.shapes import PeakShape
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.problem import Problem
from piazzi.solve.solution import Solution

_GRID = 64  # Each pass narrows a bracket by this factor,
_PASSES = 10  # so that these reach the last digit.


class _Measure(NamedTuple):
    value: float
    slopes: Floats  # Along the widths.


class _Profile(NamedTuple):
    """A shape at an amplitude of 1."""

    apex: _Measure  # From the centre.
    height: _Measure
    fwhm: _Measure
    area: _Measure


def peak_rows(problem: Problem, solution: Solution) -> list[dict[str, Any]]:
    """A row per peak, from the left; in a joint fit, for each `group`. Empty for a model with no peaks.

    The top of a tailed peak lies after its centre, so a model with one has `apex` too.
    """
    peaks, rows = peaks_of(problem.model), []
    tailed = any("tau" in peak.shape.widths for peak in peaks)
    for label, names in names_by_group(problem.model).items() if peaks else ():
        group = {} if label is None else {"group": label}
        found = [
            group | {"peak": peak.number} | _row(solution, peak, [names[name] for name in peak.names], tailed)
            for peak in peaks
        ]
        rows += sorted(found, key=lambda row: solution.user.values[names[f"center{row['peak']}"]])
    return rows


def require_peaks(model: Model) -> None:
    if not peaks_of(model):
        remedy = 'Fit a model such as "peaks(gaussian, 2) + line", or use `derive` for an area of your own.'
        raise FormulaError("This model was not written with peaks(...), so it has no table of peaks.", remedy)


def _row(solution: Solution, peak: Peak, names: list[str], tailed: bool) -> dict[str, float]:
    amplitude, center, *widths = (solution.user.values[name] for name in names)
    apex, height, fwhm, area = _profile(peak.shape, widths)
    quantities = {
        "center": (center, [0, 1, *0 * apex.slopes]),
        "height": (amplitude * height.value, [height.value, 0, *amplitude * height.slopes]),
        "fwhm": (fwhm.value, [0, 0, *fwhm.slopes]),
        "area": (amplitude * area.value, [area.value, 0, *amplitude * area.slopes]),
    }
    if tailed:
        quantities["apex"] = center + apex.value, [0, 1, *apex.slopes]
    row = {}
    for key, (value, slopes) in quantities.items():
        row[key], row[f"{key}_stderr"] = _with_error(solution, value, dict(zip(names, slopes, strict=True)))
    return row


def _with_error(solution: Solution, value: float, slopes: Mapping[str, float]) -> tuple[float, float]:
    """A parameter at its bound is taken as fixed, as in `stderr`. What only such ones decide has no error."""
    at, used = solution.user, [name for name, slope in slopes.items() if slope]
    moving = [name for name in used if name in at.free]
    if not moving:
        return value, 0.0 if set(used).isdisjoint(solution.pinned) else math.nan
    jacobian = np.zeros(len(at.free))
    jacobian[list(map(at.free.index, moving))] = [slopes[name] for name in moving]
    if not at.estimable(jacobian[None])[0]:
        return math.nan, math.nan
    return value, math.hypot(*(jacobian @ at.root)) * solution.scale


@cache
def _graphs(shape: PeakShape) -> tuple[Any, ...]:
    """The profile and its slope along x; then the derivatives of each, along x and the widths."""
    variables = [column("x"), *map(parameter, shape.widths)]
    first = gradient(curve := shape.profile(*variables), variables)
    return curve, *first, *gradient(first[0], variables)


def _profile(shape: PeakShape, widths: list[float]) -> _Profile:
    values, count = dict(zip(shape.widths, widths, strict=True)), len(widths)
    zero, one = _Measure(0.0, np.zeros(count)), _Measure(1.0, np.zeros(count))
    if shape.fwhm and shape.area:
        variables = list(map(parameter, shape.widths))
        nodes = shape.fwhm(*variables), shape.area(*variables)
        fwhm, area = (evaluate([node, *gradient(node, variables)], values=values)[:, 0] for node in nodes)
        return _Profile(zero, one, _Measure(float(fwhm[0]), fwhm[1:]), _Measure(float(area[0]), area[1:]))

    # A convolution has unit area, and scales with its widths, so it is measured where they add up to 1.
    if not 0 < (unit := sum(widths)) < math.inf:
        unknown = _Measure(math.nan, np.full(count, math.nan))
        return _Profile(unknown, unknown, unknown, one)
    values = {name: width / unit for name, width in values.items()}

    def at(x: Floats, wanted: slice = slice(None)) -> Floats:
        return evaluate(_graphs(shape)[wanted], Rows({"x": x}, len(x)), values)

    def crossing(row: int, level: float, above: float, below: float) -> float:
        for _ in range(_PASSES):
            grid = np.linspace(above, below, _GRID + 1)
            passed = min(max(int((at(grid, slice(2))[row] >= level).sum()), 1), _GRID)
            above, below = grid[passed - 1], grid[passed]
        return float(above)

    # The slopes of the apex and of the half-way points follow from their equations, f′ = 0 and f = height/2.
    apex = zero
    if "tau" in shape.widths:
        place = crossing(1, 0.0, -values["sigma"], values["tau"] + values["sigma"] / 8)
        bend, *twists = at(np.array([place]))[count + 2 :, 0]
        apex = _Measure(place, -np.array(twists) / bend)
    top, _, *rises = at(np.array([apex.value]), slice(count + 2))[:, 0]
    ends = np.array([crossing(0, top / 2, apex.value, apex.value + side * 2.0) for side in (-1, 1)])
    there = at(ends, slice(count + 2))
    moves = (np.array(rises)[:, None] / 2 - there[2:]) / there[1]
    return _Profile(
        _Measure(apex.value * unit, apex.slopes),
        _Measure(float(top) / unit, np.array(rises) / unit / unit),
        _Measure(float(ends[1] - ends[0]) * unit, moves[:, 1] - moves[:, 0]),
        one,
    )
