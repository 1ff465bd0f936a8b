"""Reasons why a fitted curve is no candidate, however small its residuals."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import Node, column, walk
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

_GRID = 512
_WILDEST = 10  # Times the range of the response by which a curve may leave that range between the points.


def grid_over(problem: Estimation, x: str) -> Rows:
    return Rows({x: np.linspace(*problem.column_range(x), _GRID)}, _GRID)


def objection(problem: Estimation, solution: Solution, grid: Rows) -> str:
    """Why the fit must be left out; empty if it may stay."""
    if unknown := solution.user.undetermined():
        return f"the data does not determine {listed(unknown)}"
    if _has_pole(problem.model.right, solution.user.values, grid):
        return "it has a pole inside the data"
    curve = evaluate([solution.working.curve], grid, solution.working.values)[0]
    low, high = problem.column_range(problem.model.responses[0])
    reach = _WILDEST * (high - low) + 1e-9 * abs(high)
    if not (low - reach <= curve.min() and curve.max() <= high + reach):
        return "it swings far from the data between the points"
    return ""


@lru_cache(maxsize=256)
def _divisors(right: Node, x: str) -> tuple[Node, ...]:
    """Each divisor that varies with x and whose zero would make the curve infinite, followed by its slope."""
    found = [node.args[1] for node in walk([right]) if node.op == "div" and node.args[1].has_data]
    bases = [node.args[0] if node.op == "pow" else node for node in found]
    return tuple(graph for base in bases for graph in (base, *gradient(base, [column(x)])))


def _has_pole(right: Node, values: dict[str, float], grid: Rows) -> bool:
    graphs = _divisors(right, grid.names[0])
    if not graphs:
        return False
    found, points = evaluate(graphs, grid, values), grid[grid.names[0]]
    for divisor, heights, slopes in zip(graphs[::2], found[::2], found[1::2], strict=True):
        if len(turns := _turning_points(points, slopes)):  # Two zeros can hide between neighbouring points.
            heights = np.append(heights, evaluate([divisor], Rows({grid.names[0]: turns}, len(turns)), values))
        if (heights < 0).any() and (heights > 0).any():
            return True
    return False


def _turning_points(points: Floats, slopes: Floats) -> Floats:
    """By the secant, which is exact for a parabola."""
    signs = np.sign(np.where(np.isfinite(slopes), slopes, 0.0))
    at = np.flatnonzero(signs[:-1] * signs[1:] < 0)
    return points[at] + (points[at + 1] - points[at]) * (slopes[at] / (slopes[at] - slopes[at + 1]))
