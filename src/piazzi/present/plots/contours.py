"""The objective as a landscape over one or two parameters, and the solver's way down it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from scipy import special

from piazzi.errors import FitError, FormulaError
from piazzi.formula.calculus import linear_parameters
from piazzi.inference.readings import is_robust, noise_of
from piazzi.inference.refits import gathered, is_quadratic, own_surface
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.model.parameters import checked, named_values
from piazzi.model.problem import Problem
from piazzi.noise.families.families import LINKS
from piazzi.present.plots.canvas import AMBER, BLUE, INK, Picture, annotate, name_axes
from piazzi.present.plots.plot_data import chosen_parameters, has_scatter
from piazzi.present.plots.scales import set_scale
from piazzi.solve import textbook as methods
from piazzi.solve.objective import Objective
from piazzi.solve.solution import Solution

_BUDGET = 2e8  # Places × rows × parameters.
_MOST_STEPS = 60
_SETTLED = 1e-3  # Of a standard error: a path is drawn until its steps are this short.


class _Landscape(NamedTuple):
    problem: Problem
    solution: Solution
    objective: Objective
    names: list[str]
    slots: list[int]
    origin: Floats
    floor: float
    unit: float  # A rise of this much is one standard error.
    cov: Floats  # Of every free parameter with each of those shown, (free, shown).

    @property
    def errors(self) -> Floats:
        return np.sqrt(self.cov[self.slots].diagonal())

    def rises(self, places: Floats, exact: bool) -> Floats:
        """The objective above its floor, in units, at these values of the shown parameters. Others are refitted."""
        offsets, errors = places - self.origin[self.slots], self.errors
        pulls = offsets / errors @ np.linalg.pinv(self.cov[self.slots] / np.outer(errors, errors), 1e-15) / errors
        if not exact:
            return (pulls * offsets).sum(axis=1)
        objective, free = self.objective, len(self.cov)
        boxes = objective.box.repeat(len(places), axis=0)
        boxes[:, :, self.slots] = places[:, None]
        lowest = np.full(len(places), np.inf)
        for lean in (1.0, 0.0) if free > len(self.slots) else (0.0,):  # Along the profile, and from the optimum.
            points = np.tile(self.origin, (len(places), 1))
            points[:, :free] += lean * pulls @ self.cov.T
            objective.clip(points)[:, self.slots] = places
            lowest = np.fmin(
                lowest, objective.minimise_each(points, 30 * (free > len(self.slots)), 1e-3, boxes)[:, COST]
            )
        return np.clip((lowest - self.floor) / self.unit, 0, 1e12)

    def affordable(self) -> int:
        """How many places the objective itself can be evaluated at, in about a second."""
        objective, problem = self.objective, self.problem
        if is_quadratic(problem):
            return 0
        compiled = type(objective) is Objective and objective.blackbox is None and objective.penalty is None
        refits = 1 if len(self.cov) == len(self.slots) else 10 if type(objective) is Objective else 40
        return int(_BUDGET / refits / ((problem.rows.count + (100 if compiled else 5000)) * len(self.cov)))


def contours(
    picture: Picture, problem: Problem, solution: Solution, parameters: Sequence[str] | None = None,
    start: Mapping[str, float] | None = None,
) -> None:  # fmt: skip
    """The path is a descent from `start`, or the fit's own start, or else a point a few standard errors away."""
    names = chosen_parameters(problem, solution, parameters, 2)
    if parameters is None:  # Nonlinear parameters first, since they give the landscape its shape.
        linear = linear_parameters(problem.model.curve, problem.free) if len(names) > 2 else ()
        names = sorted(names, key=lambda name: name in linear)[:2]
    land = _landscape(gathered(problem), solution, names)
    remarks = [f"Darker is a lower {objective_name(problem)}."] * (len(names) > 1)
    remarks += ["The other parameters are refitted at each point."] * (len(problem.free) > len(names))
    picture.remarks.append(" ".join(remarks))
    given = problem.settings.start if start is None else named_values("start", start)
    given = checked(problem.settings._replace(start=given), problem.model.parameters).start
    reach = min(max(1.3 * math.sqrt(max(solution.dof, 0)), 1.1 * _joint_reach(solution), 5), 9) * land.errors
    path = _path(land, given, reach)[:, land.slots]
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
        method = "solver's" if problem.settings.method == "auto" else problem.settings.method
        line = axes.plot(*path.T, "o-", color=AMBER, linewidth=1.4, markersize=4, zorder=4)[0]
        picture.key(f"{method} path", line)
        annotate(axes, "start", path[0], (0, 9) if len(names) > 1 else (-6, 3), AMBER)
    best = land.origin[land.slots] if len(names) > 1 else (land.origin[land.slots[0]], land.floor)
    picture.key("optimum", axes.plot(*best, "*", color=INK, markersize=11, markeredgewidth=0, zorder=5)[0])


def history(picture: Picture, problem: Problem, solution: Solution) -> None:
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


def objective_name(problem: Problem) -> str:
    settings = problem.settings
    if settings.family in LINKS:
        name = "deviance"
    else:
        name = "loss" if noise_of(settings) != "normal" else "χ²" if problem.known_scale else "sum of squares"
    return name + " with penalty" * bool(settings.prior or settings.ridge)


def _landscape(problem: Problem, solution: Solution, names: list[str]) -> _Landscape:
    objective = None if problem.x_sigmas else own_surface(problem, solution)
    if objective is None:
        reason = "has errors in x" if problem.x_sigmas else "is exact in most rows, and so has no scale"
        raise FitError(f"The objective cannot be mapped for a fit that {reason}.", 'Use kind="likelihood" or "fit".')
    free, at, origin = objective.layout.free, solution.user, objective.point(solution.user.values)
    floor = objective.measured(origin).cost
    # An exact fit has no scatter to set the view by, so a hundredth of the response's spread stands in.
    scale = solution.scale if has_scatter(solution) else 0.01 * math.sqrt(solution.tss) or 1.0
    root = np.zeros((len(free), at.root.shape[1]))
    root[[free.index(name) for name in at.free]] = scale * at.root
    slots = [free.index(name) for name in names]
    cov = root @ root[slots].T
    for k, slot in enumerate(slots):
        if not cov[slot, k] > 0:  # At a bound or a step.
            cov[slot, k] = (0.1 * abs(origin[slot]) or 0.1) ** 2
    unit = 1.0 if is_robust(problem.settings) else scale**2
    return _Landscape(problem, solution, objective, names, slots, origin, floor, unit, cov)


def _joint_reach(solution: Solution) -> float:
    """How many standard errors the 95% region of two parameters reaches."""
    known = solution.known_scale
    return math.sqrt(special.chdtri(2, 0.05) if known else 2 * special.fdtri(2, max(solution.dof, 1), 0.95))


def _map(picture: Picture, axes: Axes, land: _Landscape, low: Floats, high: Floats, count: int, exact: bool) -> None:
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


def _path(land: _Landscape, given: Mapping[str, float], reach: Floats) -> Floats:
    """The solver keeps no trail, so it is stopped after 1, 2, 3... iterations."""
    objective, origin = land.objective, land.origin
    for share in (0.85, 0.4, 0.15, 0.0):  # A made-up start must lie where the model is defined.
        start = origin.copy()
        start[land.slots] += share * reach * [1, -0.2 if land.cov[land.slots[0], -1] > 0 else 0.2][: len(reach)]
        steps = {name: land.solution.user.values[name] for name in objective.layout.jumps}  # No slope leads to these.
        start = objective.clip(objective.point(objective.named(start) | steps | dict(given)))
        if objective.measured(start).cost < math.inf:
            break
    else:
        raise FormulaError("The objective is not finite at the start.", "Give other values in `start`.")
    if land.problem.settings.method != "auto":
        return np.array([objective.point(values) for values in _textbook_path(land.problem, objective.named(start))])
    path = [start]
    for limit in range(1, _MOST_STEPS if land.problem.rows.count < 50_000 else 6):
        point = start[None].copy()
        objective.minimise_each(point, limit, 1e-8)
        if limit > 1 and (np.abs(point[0] - path[-1])[land.slots] < _SETTLED * land.errors).all():
            break
        path.append(point[0])
    return np.array(path)


def _textbook_path(problem: Problem, start: Mapping[str, float]) -> list[dict[str, float]]:
    path, rss = list[dict[str, float]](), math.inf
    for at in methods.path_of(problem, np.array([start[name] for name in problem.free])):
        if len(path) == 5 * _MOST_STEPS or (path and not at.rss < rss * (1 - 1e-7)):
            break
        path.append(at.values)
        rss = at.rss
    return path
