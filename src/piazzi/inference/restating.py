"""Make a function of the parameters a parameter itself, so that it can be profiled."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from piazzi.formula.calculus import jacobian_of, linear_parameters
from piazzi.formula.graph import ZERO, Node, parameter, parameters_in, substitute
from piazzi.formula.inverse import solve_for
from piazzi.inference.region import region_of
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.model.parameters import UNBOUNDED
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.optimum import Coordinates
from piazzi.solve.solution import Solution


class Restated(NamedTuple):
    """The same fit, in which the parameter `name` stands for the function."""

    problem: Estimation
    solution: Solution
    name: str
    inverse: Node  # What that parameter was, in the new ones.


def linearised(at: Coordinates, node: Node) -> tuple[float, Floats]:
    """A function of the parameters, and its gradient in the free ones."""
    out = evaluate((node, *jacobian_of(node, at.free)), values=at.values)[:, 0]
    return float(out[0]), out[1:]


def restate(problem: Estimation, solution: Solution, function: Node, level: float) -> Restated | None:
    """None if the function can be solved for no parameter that is free of priors and clear of its bounds."""
    at, given, names = solution.user, problem.parameters, parameters_in(function)
    straight = linear_parameters(function, names) == names
    if not problem.evaluator.compiled or given.ridge or (problem.model.kind == "regression" and not straight):
        return None
    value, slopes = linearised(at, function)
    intervals = region_of(problem, solution, level).intervals
    for name in sorted(intervals.keys() & names - given.prior.keys(), key=lambda name: _ease(function, name)):
        limits, inverse = given.bounds.get(name, UNBOUNDED), _solved(function, name)
        if inverse is None or any(math.isfinite(end) and end in limits for end in intervals[name]):
            continue
        values = at.values | {name: value}
        if not math.isclose(evaluate([inverse], values=values)[0, 0], at.values[name], rel_tol=1e-9, abs_tol=1e-14):
            continue
        matrix = np.eye(len(at.free))
        matrix[[free == name for free in at.free]] = slopes
        user = at.transformed(matrix, at.free, values)
        stderr = solution.stderr | {name: math.hypot(*(slopes @ at.root)) * solution.scale}
        moved = problem.with_sides(problem.model.left, substitute(problem.model.right, {parameter(name): inverse}))
        moved = moved.with_parameters(bounds={other: ends for other, ends in given.bounds.items() if other != name})
        return Restated(moved, replace(solution, user=user, working=user, stderr=stderr), name, inverse)
    return None


def _ease(function: Node, name: str) -> tuple[int, str]:
    """Least for the parameter whose slope depends on the fewest, since its inverse has the fewest poles."""
    slope = parameters_in(*jacobian_of(function, (name,)))
    return len(slope) + 100 * (name in slope), name


def _solved(function: Node, name: str) -> Node | None:
    unknown = parameter(name)
    if linear_parameters(function, (name,)):
        return (unknown - substitute(function, {unknown: ZERO})) / jacobian_of(function, (name,))[0]
    return solve_for(function, unknown, unknown, False)
