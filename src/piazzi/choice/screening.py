"""Reasons why a fitted curve is no candidate, however small its residuals."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ZERO, Node, apply, column, terms_of, walk
from piazzi.formula.model import Model
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

_GRID = 512
_CANCELLED = 1e-5
_WILDEST = 10  # Times the range of the response by which a curve may leave that range between the points.


def grid_over(problem: Estimation, names: tuple[str, ...]) -> Rows:
    """Points inside the data: evenly along one predictor, or else at some rows and on lines between them."""
    if len(names) < 2:
        return Rows({x: np.linspace(*problem.column_range(x), _GRID) for x in names}, _GRID)
    rows, rng = problem.rows.sample(SAMPLE), np.random.default_rng(0)
    (first, second), share = rng.integers(rows.count, size=(2, 4 * _GRID)), rng.random(4 * _GRID)
    points = {x: np.append(rows[x], rows[x][first] * share + rows[x][second] * (1 - share)) for x in names}
    return Rows(points, rows.count + 4 * _GRID)


def objection(problem: Estimation, solution: Solution, model: Model, grid: Rows) -> str:
    """Why the fit must be left out; empty if it may stay. `model` is for y itself, whatever the fit's scale."""
    if unknown := solution.user.undetermined():
        return f"the data does not determine {listed(unknown)}"
    if _has_pole(model.right, solution.user.values, grid):
        return "it has a pole inside the data"
    at = solution.working if model is problem.model else None
    curve = evaluate([at.curve if at else model.curve], grid, at.values if at else solution.user.values)[0]
    low, high = problem.column_range(problem.model.responses[0])
    beyond = np.flatnonzero((curve < 2 * low - high) | (curve > 2 * high - low))
    if len(beyond) and grid.names and _divisor_vanishes(model.right, solution.user.values, grid.take(beyond)):
        return "it has a pole inside the data"
    reach = _WILDEST * (high - low) + 1e-9 * abs(high)
    if not (low - reach <= curve.min() and curve.max() <= high + reach):
        return "it swings far from the data between the points"
    return ""


@lru_cache(maxsize=256)
def _divisors(right: Node, x: str) -> tuple[Node, ...]:
    """Each factor of a divisor whose zero would make the curve infinite, followed by its slope along x."""
    waiting, bases = [node.args[1] for node in walk([right]) if node.op == "div"], []
    while waiting:
        if (node := waiting.pop()).op in ("mul", "pow"):
            waiting += node.args[: 1 + (node.op == "mul")]
        elif node.has_data:
            bases.append(node)
    return tuple(graph for base in bases for graph in (base, *gradient(base, [column(x)])))


def _has_pole(right: Node, values: dict[str, float], grid: Rows) -> bool:
    if not (grid.names and (graphs := _divisors(right, grid.names[0]))):
        return False
    found, points = evaluate(graphs, grid, values), grid[grid.names[0]]
    for divisor, heights, slopes in zip(graphs[::2], found[::2], found[1::2], strict=True):
        # Two zeros can hide between neighbouring points.
        if len(grid.names) == 1 and len(turns := _turning_points(points, slopes)):
            heights = np.append(heights, evaluate([divisor], Rows({grid.names[0]: turns}, len(turns)), values))
        if (heights < 0).any() and (heights > 0).any():
            return True
    return False


def _divisor_vanishes(right: Node, values: dict[str, float], points: Rows) -> bool:
    """Whether its terms all but cancel. One that only touches zero, as 1 + cos(x) does, never changes sign."""
    sums = [node for node in _divisors(right, points.names[0])[::2] if len(terms_of(node)) > 1]
    shares = [apply("abs", node) / sum((apply("abs", term) for term in terms_of(node)), ZERO) for node in sums]
    return bool(shares) and bool((evaluate(shares, points, values) < _CANCELLED).any())


def _turning_points(points: Floats, slopes: Floats) -> Floats:
    """By the secant, which is exact for a parabola."""
    signs = np.sign(np.where(np.isfinite(slopes), slopes, 0.0))
    at = np.flatnonzero(signs[:-1] * signs[1:] < 0)
    return points[at] + (points[at + 1] - points[at]) * (slopes[at] / (slopes[at] - slopes[at + 1]))
