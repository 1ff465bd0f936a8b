"""Whether an objective is the quadratic that its standard errors assume, and that quadratic as a small problem."""

from __future__ import annotations

import itertools
import math

import numpy as np

from piazzi.formula.graph import ZERO, column, parameter
from piazzi.formula.model import Model
from piazzi.inference.coefficients import Intervals, critical_value
from piazzi.inference.profile import profile_of, rough_parameters
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.rows import Rows
from piazzi.pipeline.estimation import NORMAL, Estimation
from piazzi.solve.objective import Objective
from piazzi.solve.solution import Solution

NEARLY = 0.1  # Of an interval's reach. Ends that are out by this much change its coverage by about a point.


def is_nearly_quadratic(problem: Estimation, solution: Solution, level: float) -> bool:
    """Whether the objective rises as its curvature says, at both ends of each Wald interval. No refit is made.

    A sample of large data serves, except at a kink, which too few of its rows would cross.
    It has an optimum of its own, so its slope is allowed for.
    """
    noise = NORMAL if problem.noise.resistant else problem.noise  # Only the curve's own bending is in question.
    if (objective := noise.objective(problem, solution)) is None:
        return True
    objective = objective if rough_parameters(problem) else objective.thinned()
    here, p = objective.measured(objective.point(solution.user.values)), len(objective.layout.free)
    points = objective.clip(_wald_ends(solution, objective, here.values, level)[1])
    moves = (points - here.values)[:, :p] @ here.factor[:p, :p].T
    rises = np.array([*map(objective.cost, points)]) - here.cost + 2 * moves @ here.factor[:p, p]
    return bool((np.abs(np.sqrt(rises / np.square(moves).sum(axis=1)) - 1) <= 0.7 * NEARLY).all())


def plain_intervals(problem: Estimation, solution: Solution, level: float) -> Intervals:
    """Those of the parameters whose profiles nearly meet the cutoff at Wald's ends, corrected by the miss.

    That takes one short refit for each end, where a whole profile takes several exact ones.
    """
    if solution.classical or solution.user.null is not None or not (profile := profile_of(problem, solution, level)):
        return {}
    objective = profile.objective
    names, wanted = _wald_ends(solution, objective, profile.origin, level)
    slots, each = np.array([*map(objective.layout.free.index, names * 2)], dtype=np.int64), np.arange(len(wanted))
    points = objective.clip(wanted.copy())
    inside = (points[each, slots] == wanted[each, slots]).reshape(2, -1).all(axis=0)
    heights, again = np.full(len(slots), math.nan), np.flatnonzero(np.tile(inside, 2))
    if len(again):
        starts, tolerance = points[again], 0.1 * math.sqrt(profile.cutoff / max(profile.floor, profile.cutoff))
        outcomes = objective.minimise_each(starts, 8, tolerance, objective.holding(starts, slots[again]))
        rises = np.where(objective.converged(outcomes.T), outcomes[:, COST] - profile.floor, math.nan)
        heights[again] = np.sqrt(rises / profile.cutoff)
    ends = profile.origin[slots] + (wanted - profile.origin)[each, slots] / heights
    ends = np.clip(ends, *objective.box[0][:, slots]).reshape(2, -1).T.tolist()
    plain = inside & (np.abs(heights - 1) <= 0.5 * NEARLY).reshape(2, -1).all(axis=0)
    return {name: (low, high) for name, (low, high), own in zip(names, ends, plain, strict=True) if own}


def _wald_ends(solution: Solution, objective: Objective, origin: Floats, level: float) -> tuple[list[str], Floats]:
    """The parameters that have an error, and the points of the ellipsoid where each is least, and then greatest."""
    at = solution.user
    known = np.array([solution.stderr[name] > 0 for name in at.free], dtype=bool)
    steps = np.zeros((known.sum(), len(origin)))
    steps[:, [*map(objective.layout.free.index, at.free)]] = (at.root / np.c_[at.norms])[known] @ at.root.T
    steps *= critical_value(solution, level) * solution.scale
    return list(itertools.compress(at.free, known)), origin + np.concatenate([-steps, steps])


def quadratic_form(problem: Estimation, solution: Solution) -> Estimation | None:
    """Linear least squares in the rows of R, with the same bounds, and the same slope and curvature at the fit."""
    problem.rows.check_unchanged()
    if (objective := problem.noise.objective(problem, solution)) is None:
        return None
    values, free = solution.user.values, objective.layout.free
    factor = objective.measured(objective.point(values)).factor[:-1]
    if not np.isfinite(factor).all():
        return None
    rows = Rows({str(j): entries for j, entries in enumerate(factor.T)}, len(free))
    right = sum((column(str(j)) * (parameter(name) - values[name]) for j, name in enumerate(free)), ZERO)
    model = Model(text=problem.model.text, left=column(str(len(free))), right=right, parameters=tuple(solution.params))
    return Estimation(model=model, rows=rows, parameters=problem.parameters._replace(prior={}, ridge=None))
