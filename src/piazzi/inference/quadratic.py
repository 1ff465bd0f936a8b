"""Whether an objective is the quadratic that its standard errors assume, and that quadratic as a small problem."""

from __future__ import annotations

import numpy as np

from piazzi.formula.graph import ZERO, column, parameter
from piazzi.formula.model import Model
from piazzi.inference.coefficients import critical_value
from piazzi.inference.profile import rough_parameters
from piazzi.kernels.rows import Rows
from piazzi.pipeline.estimation import NORMAL, Estimation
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
    objective, at = objective if rough_parameters(problem) else objective.thinned(), solution.user
    known = np.array([solution.stderr[name] > 0 for name in at.free], dtype=bool)
    here, p = objective.measured(objective.point(at.values)), len(objective.layout.free)
    steps = np.zeros((known.sum(), len(here.values)))
    steps[:, [*map(objective.layout.free.index, at.free)]] = (at.root / np.c_[at.norms])[known] @ at.root.T
    steps = np.concatenate([steps, -steps]) * (critical_value(solution, level) * solution.scale)
    points = objective.clip(here.values + steps)
    moves = (points - here.values)[:, :p] @ here.factor[:p, :p].T
    rises = np.array([*map(objective.cost, points)]) - here.cost + 2 * moves @ here.factor[:p, p]
    return bool((np.abs(np.sqrt(rises / np.square(moves).sum(axis=1)) - 1) <= 0.7 * NEARLY).all())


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
