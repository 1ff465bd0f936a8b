"""Two pictures of what least squares does: the squares that it shrinks, and the right angle that it makes."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba

from piazzi.errors import FormulaError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import Node
from piazzi.inference.rounding import significant
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.evaluator import Evaluator
from piazzi.model.parameters import Values, finite_number, named_values, require_known
from piazzi.model.problem import weighted_residual
from piazzi.model.sums import totals
from piazzi.pipeline.estimation import Estimation
from piazzi.present.plots.canvas import AMBER, BLUE, INK, QUIET, Picture, annotate, dots, name_axes
from piazzi.present.plots.lettering import shortened
from piazzi.present.plots.plot_data import PlotData, row_numbers
from piazzi.solve.optimum import Coordinates
from piazzi.solve.solution import Solution

_MOST_SQUARES = 300
_VIEW = np.array([[1.0, 0.0], [0.55, 0.36], [0.0, 0.95]])  # Where the plane's two axes and its normal fall on paper.


class Squares(PolyCollection):
    """Squares on vertical segments. They are worked out when drawn, so they stay square at any size or zoom."""

    def __init__(self, x: Floats, start: Floats, end: Floats, **style: Any) -> None:
        super().__init__([], **style)
        self.segments = np.column_stack([x, start]), np.column_stack([x, end])

    def draw(self, renderer: Any) -> None:
        axes: Any = self.axes
        start, end = map(axes.transData.transform, self.segments)
        side = np.abs(end - start)[:, ::-1]
        side *= np.where(start[:, :1] + side[:, :1] > axes.bbox.x1, -1, 1)
        corners = np.stack([start, end, end + side, start + side], axis=1)
        self.set_verts(list(axes.transData.inverted().transform(corners.reshape(-1, 2)).reshape(-1, 4, 2)))
        super().draw(renderer)


def squares(
    picture: Picture, problem: Estimation, solution: Solution, values: Mapping[str, float] | None = None
) -> None:
    """The square on each residual: at the fit, or with some parameters set to other `values`."""
    _require_squares(problem, "squares")
    if problem.model.is_stacked:
        raise FormulaError("The squares plot shows one real response, and this fit has more.", 'Use kind="fit".')
    shown, at = PlotData(picture, problem, solution, _MOST_SQUARES), solution.working
    name, total = "χ²" if problem.known_scale else "Sum of squares", solution.rss
    remark = f"{name}: {significant(total, 4)}, the least possible"
    if values := _trial(problem, values):
        at = solution.user._replace(values=solution.user.values | values)
        residual = weighted_residual(problem.model.left, at.curve, problem.root_weight)
        total = totals(problem, [residual * residual], at.values).item()
        tried = ", ".join(f"{parameter} = {value:g}" for parameter, value in values.items())
        remark = f"{name}: {significant(total, 4)} at {tried}. The least is {significant(solution.rss, 4)}"
    elif problem.parameters.penalised:
        remark = f"{name}: {significant(total, 4)}, before the penalty"
    fitted, root = problem.evaluator.evaluate([at.curve, problem.root_weight], shown.rows, at.values)
    picture.remarks.insert(0, remark + (". Darker squares weigh more." if np.ptp(root) else "."))

    axes = picture.panels((6.4, 4.6))[0]
    if len(problem.model.predictors) == 1 and shown.numbers and not problem.evaluator.coupled and shown.has_curve:
        x, label = shown.rows[shown.numbers[0]], shown.numbers[0]
        places = np.union1d(np.linspace(x.min(), x.max(), 1500), x)
        curve = problem.evaluator.evaluate([at.curve], Rows({label: places}, len(places)), at.values)[0]
    elif problem.model.predictors:
        x, label, places, curve = fitted, f"fitted {shown.left_label}", np.sort(fitted), np.sort(fitted)
    else:
        x, label = row_numbers(shown.rows), "row"
        places, curve = np.array([x.min() - 0.5, x.max() + 0.5]), fitted[[0, 0]]
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    shades = [to_rgba(AMBER, 0.06 + (0.5 if np.ptp(root) else 0.2) * share) for share in (root / root.max()) ** 2]
    drawn = Squares(x, shown.left, fitted, facecolors=shades, edgecolors=AMBER, linewidths=0.9)
    axes.add_collection(drawn, autolim=False)
    dots(axes, x, shown.left)
    axes.update_datalim(np.column_stack([x, fitted]))
    axes.margins(0.1, 0.08)
    axes.plot(places, curve, color=BLUE, linewidth=1.8, scaley=False)
    name_axes(axes, label, shown.left_label)


def projection(picture: Picture, problem: Estimation, solution: Solution) -> None:
    """The data as one vector, above the plane of all that the model can reach. Lengths and angles are the fit's own."""
    _require_squares(problem, "projection")
    if problem.parameters.penalised or not solution.user.free:
        reason = "A penalty pulls the fit away from the projection" if solution.user.free else "No parameter is free"
        raise FormulaError(f"{reason}, so there is none to draw.", 'Use kind="fit".')
    problem.rows.check_unchanged()
    user = solution.user
    job = partial(_shadows, problem.evaluator, problem.root_weight, solution.working, user)
    (*along, size), *columns = problem.rows.fold(job, operator.add).tolist()
    length, height = float(np.linalg.norm(along)), math.sqrt(solution.rss)
    total = length**2 + solution.rss
    picture.remarks.append(
        f"|y|² = |ŷ|² + |r|²:  {significant(total, 6)} = {significant(length**2, 6)} + {significant(solution.rss, 6)}."
        f"  The angle is {significant(math.degrees(math.atan2(height, length)), 3)}°."
    )
    if size - length**2 > 1e-6 * total:
        picture.remarks.append("The part of the curve that no parameter can change is left out of y and ŷ.")

    lengths = np.array([length, height]) / (max(length, height / 0.62) or 1.0)
    if 1e-12 < lengths[1] < 0.25:
        factor = float(significant(0.5 / lengths[1], 1))
        picture.remarks.append(f"The residual is drawn {factor:,.0f} times as long as it is.")
        lengths[1] *= factor
    axes = picture.panels((6.4, 3.7))[0]
    _draw_triangle(axes, lengths[0], lengths[1], flat=len(along) > 1)
    if len(columns) == 2 == len(along) and length > 0:
        angles = np.array([math.atan2(v * along[0] - u * along[1], u * along[0] + v * along[1]) for u, v, _ in columns])
        angles = (angles + np.pi / 2) % np.pi - np.pi / 2  # Of the line along each, on the side of ŷ.
        for name, angle in zip(user.free, angles.tolist(), strict=True):
            tip = np.array([math.cos(angle), math.sin(angle), 0]) @ _VIEW * (0.62 if abs(angle) < 0.8 else 0.45)
            _arrow(axes, (0, 0), tip, QUIET, 1.0)
            annotate(axes, f"∂ŷ/∂{shortened(name, 16)}", tip, (3, 7 if angle > -0.01 else -5))


def _shadows(evaluator: Evaluator, weight: Node, at: Coordinates, user: Coordinates, rows: Rows) -> Floats:
    """A row for the fit and, if there are two parameters, for the slope along each: its place in the plane; |v|²."""

    def weighted(point: Coordinates) -> Floats:
        return evaluator.evaluate(
            [weight * point.curve, *jacobian_of(point.curve, point.free, weight)], rows, point.values
        )

    out = weighted(at)
    vectors = np.vstack([out[:1], weighted(user)[1:]]) if len(user.free) == 2 else out[:1]
    # The slopes times `root` are orthonormal over all the rows, since the covariance is root·rootᵀ.
    return np.column_stack([vectors @ out[1:].T @ at.root, (vectors * vectors).sum(axis=1)])


def _draw_triangle(axes: Axes, length: float, height: float, flat: bool) -> None:
    def paper(*points: tuple[float, float, float]) -> Floats:
        return np.array(points) @ _VIEW

    depth = 0.62 if flat else 0.0
    outline = paper((-0.12, -depth, 0), (1.42, -depth, 0), (1.42, depth, 0), (-0.12, depth, 0))
    axes.fill(*outline.T, facecolor=to_rgba(BLUE, 0.08), edgecolor=to_rgba(BLUE, 0.35), linewidth=1)
    annotate(axes, f"the model's {'plane' if flat else 'line'}", outline[0], (20, 9) if flat else (2, -12), BLUE)
    origin, foot, tip = paper((0, 0, 0), (length, 0, 0), (length, 0, height))
    _arrow(axes, origin, foot, BLUE, 2.0)
    _arrow(axes, origin, tip, INK, 2.0)
    annotate(axes, "ŷ, the fit", foot, (7, -9), BLUE, size=10)
    annotate(axes, "y, the data", tip, (-6, 10), INK, size=10)
    if height > 0.05:
        _arrow(axes, foot, tip, AMBER, 2.0)
        annotate(axes, "r, the residual", (foot + tip) / 2 + [0, 0.06], (7, 0), AMBER, size=10)
        axes.plot(
            *paper((length + 0.05, 0, 0), (length + 0.05, 0, 0.05), (length, 0, 0.05)).T, color=QUIET, linewidth=1
        )
    axes.plot(*origin, "o", color=INK, markersize=4)
    axes.update_datalim([tip + np.array([0, 0.12]), (0, -0.2)])
    axes.set_aspect("equal")
    axes.margins(0.02)
    axes.set_axis_off()


def _arrow(axes: Axes, start: Any, end: Any, colour: str, width: float) -> None:
    style = {"arrowstyle": "-|>", "color": colour, "linewidth": width, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", tuple(end), tuple(start), arrowprops=style | {"mutation_scale": 8 + 3 * width})


def _require_squares(problem: Estimation, kind: str) -> None:
    if problem.model.system and problem.model.system.surface:
        raise FormulaError(f"The {kind} plot needs a response, and a curve through points has none.", 'Use kind="fit".')
    if not problem.noise.quadratic:
        raise FormulaError(
            f"The {kind} plot shows ordinary least squares, and this fit minimises something else.",
            'Use kind="contours" to see its objective.',
        )


def _trial(problem: Estimation, values: Any) -> Values:
    given = named_values("values", values)
    require_known("values", given, problem.model.parameters)
    return {name: finite_number(value, "The value", name) for name, value in given.items()}
