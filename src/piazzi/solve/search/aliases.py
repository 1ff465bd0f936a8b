"""Aliases and phases of a Python function, which has no graph to show them. They are found by calling it.

Any values are tried on the real rows before they are tried between them, since a function may cache by its parameters.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from piazzi.formula.graph import Node, column, constant, parameter
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows, rows_at_hand
from piazzi.model.external import External
from piazzi.model.parameters import UNBOUNDED, Names, Values
from piazzi.model.problem import Problem
from piazzi.solve.objective import Objective
from piazzi.solve.optimum import Finding
from piazzi.solve.search.symmetries import Angle

_FEWEST_PLACES = 6  # A predictor with fewer values may be a flag or a group's number.
# Of a gap, all below a half. They are irrational, so that no alias turns fully in each.
_SHARES = tuple(0.6 * (math.sqrt(prime) % 1) for prime in (13, 2, 3, 5, 7, 11, 17, 23))
_TURNS = (2 * math.pi, 1.0, 360.0)  # In radians, cycles and degrees.
_SAME = 1e-5  # Of the range of a curve. A phase of many turns has lost digits.
_FURTHEST = 8.0  # Times a value. An integrator may not return from one that is far larger.
_ALIASED = (
    "The curve swings between the closest rows, so it may be an alias: a slower wave could fit as well. Limit the "
    "frequency with `bounds`."
)


def _curve(function: External, rows: Rows, values: Values) -> Floats:
    return function.linearise(rows, values, (), {})[0, 0]


def _moved(rows: Rows, name: str, shift: float | Floats) -> Rows:
    """The ends stay, since a function may measure from them or be undefined beyond them."""
    x = rows[name]
    low, high, there, near = x.min(), x.max(), x + shift, 1e-3 * np.abs(shift)
    # An integrator refuses a time that misses an end only by rounding.
    there = np.where(there < low + near, low, np.where(there > high - near, high, there))
    return rows.with_columns({name: np.where((x > low) & (x < high), there, x)})


def _least_gaps(rows: Rows, names: Names) -> dict[str, float]:
    found = {}
    for name in names:
        gaps = np.diff(np.sort(rows[name]))
        gaps = gaps[gaps > 1e-9 * gaps.sum()]  # One place may have been rounded in two ways.
        if len(gaps) + 1 >= _FEWEST_PLACES:
            found[name] = float(gaps.min())
    return found


def aliased_along(problem: Problem, values: Values) -> dict[str, float]:
    """The predictors along which the curve swings between the closest rows, each with that gap.

    Over a share s of the gap, a wave that advances by φ in it has a second difference of 4·sin²(s·φ/2).
    Below the Nyquist frequency, where φ < π, and for s < 1/2, that is under half its value at s = 1, as for a step.
    """
    function, rows, found = problem.evaluator, rows_at_hand(problem.rows), {}
    if not (isinstance(function, External) and function.is_function):
        return {}
    curve = _curve(function, rows, values)

    def bend(name: str, shift: float) -> Floats:
        sides = sum(_curve(function, _moved(rows, name, way * shift), values) for way in (1, -1))
        return np.abs(sides - 2 * curve)

    for name, gap in _least_gaps(rows, function.inputs).items():
        limit = 0.6 * bend(name, gap) + 1e-3 * np.ptp(curve)
        excesses = (bend(name, share * gap) - limit for share in _SHARES)
        # A narrow peak or a kink bends only beside a few rows.
        if any(each.sum() > 0 and np.count_nonzero(each > 0.1 * each.max()) >= _FEWEST_PLACES for each in excesses):
            found[name] = gap
    return found


def alias_findings(problem: Problem, values: Values) -> tuple[Finding, ...]:
    return (Finding("rival_optimum", _ALIASED),) if aliased_along(problem, values) else ()


def off_the_grid(problem: Problem, gaps: Mapping[str, float]) -> Problem:
    """With each row moved by a part of the gap. That blurs every alias, and the lowest one least."""
    rows, rng = rows_at_hand(problem.rows), np.random.default_rng(problem.seed)
    for name, gap in gaps.items():
        rows = _moved(rows, name, gap * rng.uniform(-0.2, 0.2, rows.count))
    return replace(problem, rows=rows)


def phases_by_trial(objective: Objective, rows: Rows, point: Floats) -> tuple[Angle, ...]:
    """The parameters in which the curve repeats: after a turn, or after a period that another parameter gives."""
    function, values, names = objective.evaluator, objective.named(point), objective.layout.nonlinear
    assert isinstance(function, External)
    predictors, curve = function.inputs, _curve(function, rows, values)

    def repeats(name: str, period: float) -> bool:
        step, (low, high) = math.copysign(period, values[name]), objective.bounds.get(name, UNBOUNDED)
        if not (0 < abs(step) < _FURTHEST * abs(values[name]) and low <= values[name] + step <= high):
            return False
        turned, part = (values | {name: values[name] + share * step} for share in (1, _SHARES[0]))
        if not (whole := np.abs(_curve(function, rows, turned) - curve).max()) <= _SAME * np.ptp(curve):
            return False
        if not (change := np.abs(_curve(function, rows, part) - curve).max()) > 1e3 * whole:
            return False
        between = rows  # At whole x the curve also repeats in a frequency.
        for x, gap in _least_gaps(rows, predictors).items():
            between = _moved(between, x, _SHARES[0] * gap)
        return bool(np.abs(_curve(function, between, turned) - _curve(function, between, values)).max() < 1e-2 * change)

    def angle_of(name: str) -> Angle | None:
        own = parameter(name)
        for turn in _TURNS:
            if repeats(name, turn):
                return Angle(name, (slope := constant(2 * math.pi / turn)) * own, slope)
        if len(predictors) == 1 and not (x := rows[predictors[0]]).min() <= values[name] <= x.max():
            for other in (other for other in names if other != name and values[other]):
                for slope, period in _wave_number(parameter(other), values[other]):
                    if repeats(name, period):
                        return Angle(name, slope * (own - column(predictors[0])), slope)
        return None

    return tuple(filter(None, map(angle_of, names)))


def _wave_number(node: Node, value: float) -> list[tuple[Node, float]]:
    """With its period, if this parameter is an angular frequency, a frequency, or the period itself."""
    return [(node, 2 * math.pi / value), (2 * math.pi * node, 1 / value), (2 * math.pi / node, value)]
