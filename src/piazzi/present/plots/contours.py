"""The objective as a landscape over one or two parameters, and the solver's way down it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from scipy import special

from piazzi.formula.calculus import linear_parameters
from piazzi.inference.goodness import has_scatter
from piazzi.inference.landscape import Landscape, landscape_of
from piazzi.inference.refits import gathered, is_quadratic
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import named_values
from piazzi.pipeline.estimation import Estimation
from piazzi.present.plots.canvas import AMBER, BLUE, INK, Picture, annotate, name_axes
from piazzi.present.plots.plot_data import chosen_parameters
from piazzi.present.plots.scales import set_scale
from piazzi.solve.solution import Solution


def contours(
    picture: Picture, problem: Estimation, solution: Solution, parameters: Sequence[str] | None = None,
    start: Mapping[str, float] | None = None,
) -> None:  # fmt: skip
    """The path is a descent from `start`, or the fit's own start, or else a point a few standard errors away."""
    names = chosen_parameters(problem, solution, parameters, 2)
    if parameters is None:  # Nonlinear parameters first, since they give the landscape its shape.
        linear = linear_parameters(problem.model.curve, problem.free) if len(names) > 2 else ()
        names = sorted(names, key=lambda name: name in linear)[:2]
    land = landscape_of(gathered(problem), solution, names)
    remarks = [f"Darker is a lower {objective_name(problem)}."] * (len(names) > 1)
    remarks += ["The other parameters are refitted at each point."] * (len(problem.free) > len(names))
    picture.remarks.append(" ".join(remarks))
    given = problem.parameters.start if start is None else named_values("start", start)
    given = problem.parameters._replace(start=given).checked(problem.model.parameters).start
    reach = min(max(1.3 * math.sqrt(max(solution.dof, 0)), 1.1 * _joint_reach(solution), 5), 9) * land.errors
    path = land.path(given, reach)
    corners = np.vstack([path, land.origin[land.slots] - reach, land.origin[land.slots] + reach])
    margin = 0.08 * np.ptp(corners, axis=0)
    low, high = np.clip(
        [corners.min(axis=0) - margin, corners.max(axis=0) + margin], *land.objective.box[0][:, land.slots]
    )
    axes, budget = picture.panels((6.0, 5.0 if len(names) > 1 else 4.0))[0], land.affordable()
    exact = budget >= (400 if len(names) > 1 else 20)
    if not exact and not is_quadratic(problem):
        picture.remarks.append("The fit is too large to map, so this is the quadratic with the same curvature.")
    if len(names) > 1:
        _map(picture, axes, land, low, high, min(math.isqrt(budget), 70) if exact else 90, exact)
    else:
        x = np.linspace(low, high, min(budget, 300) if exact else 300)
        axes.plot(x, land.floor + land.unit * land.rises(x, exact), color=BLUE, linewidth=1.8)
        path = np.column_stack([path, land.floor + land.unit * land.rises(path, exact)])
        name_axes(axes, names[0], objective_name(problem))
    if len(path) > 1:
        method = "solver's" if problem.noise.options.method == "auto" else problem.noise.options.method
        line = axes.plot(*path.T, "o-", color=AMBER, linewidth=1.4, markersize=4, zorder=4)[0]
        picture.key(f"{method} path", line)
        annotate(axes, "start", path[0], (0, 9) if len(names) > 1 else (-6, 3), AMBER)
    best = land.origin[land.slots] if len(names) > 1 else (land.origin[land.slots[0]], land.floor)
    picture.key("optimum", axes.plot(*best, "*", color=INK, markersize=11, markeredgewidth=0, zorder=5)[0])


def history(picture: Picture, problem: Estimation, solution: Solution) -> None:
    """The objective at each iteration."""
    values, axes = np.array(solution.history or [solution.rss], dtype=np.float64), picture.panels((5.6, 3.6))[0]
    if len(values) == 1:
        picture.remarks.append("The fit was reached in one step.")
    elif np.ptp(values) <= 1e-6 * abs(values[0]):
        picture.remarks.append("The descent began at the optimum. To see a longer one, fit with `start`.")
    set_scale(axes, "y", values, bool(0 < 20 * values.min() < values.max()))
    axes.plot(values, "o-" if len(values) < 100 else "-", color=BLUE, linewidth=1.6, markersize=4)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    name_axes(axes, "iteration", objective_name(problem))


def objective_name(problem: Estimation) -> str:
    return problem.noise.cost_name(problem) + " with penalty" * problem.parameters.penalised


def _joint_reach(solution: Solution) -> float:
    """How many standard errors the 95% region of two parameters reaches."""
    known = solution.known_scale
    return math.sqrt(special.chdtri(2, 0.05) if known else 2 * special.fdtri(2, max(solution.dof, 1), 0.95))


def _map(picture: Picture, axes: Axes, land: Landscape, low: Floats, high: Floats, count: int, exact: bool) -> None:
    """The grid is sheared along the profile and crowded near its floor, which may be far narrower than the view."""
    (a, b), errors = land.origin[land.slots], land.errors
    correlation = land.cov[land.slots[0], 1] / errors.prod()
    x = _crowded(low[0], high[0], a, 3 * errors[0], count)
    floors = np.clip(b + correlation * errors[1] * (x - a) / errors[0], low[1], high[1])
    width = 3 * errors[1] * math.sqrt(max(1 - correlation**2, 1e-12))
    y = np.array([_crowded(low[1], high[1], floor, width, count) for floor in floors])
    x = np.broadcast_to(x[:, None], y.shape)
    # The root of the rise is a cone, which a contour's straight pieces follow better.
    heights = np.sqrt(np.maximum(land.rises(np.column_stack([x.ravel(), y.ravel()]), exact), 0)).reshape(y.shape)
    solution = land.solution
    top = max(float(np.nanquantile(np.where(heights < 1e5, heights, np.nan), 0.9)), 4.0)
    levels = np.concatenate([[0], np.geomspace(1, top, 9), [1e7]])
    shades = [to_rgba(BLUE, share) for share in np.linspace(0.42, 0.0, len(levels) - 1)]
    axes.contourf(x, y, heights, levels, colors=shades)
    axes.contour(x, y, heights, levels[1:-1], colors="white", linewidths=0.6)
    if has_scatter(solution) and np.nanmax(heights) > _joint_reach(solution):
        axes.contour(x, y, heights, [_joint_reach(solution)], colors=BLUE, linewidths=1.5)
        picture.key("95% joint region", Line2D([], [], color=BLUE, linewidth=1.5))
    pad = 0.03 * (high - low)  # So that an optimum on a bound is not on the frame.
    axes.set(xlim=(low[0] - pad[0], high[0] + pad[0]), ylim=(low[1] - pad[1], high[1] + pad[1]))
    axes.grid(False)
    name_axes(axes, *land.names)


def _crowded(low: float, high: float, centre: float, width: float, count: int) -> Floats:
    first, last = np.arcsinh((np.array([low, high]) - centre) / width)
    return centre + width * np.sinh(np.linspace(first, last, count))
