"""The optimum of any objective. Least squares and the priors propose starts, and the objective judges them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.formula.calculus import jacobian_of
from piazzi.kernels.compile import Floats
from piazzi.model.domain import refuse_not_finite
from piazzi.model.parameters import UNBOUNDED, Values
from piazzi.model.problem import Problem
from piazzi.solve.nonlinear import best_optimum, starting_points
from piazzi.solve.objective import Objective
from piazzi.solve.optimum import Optimum


def general_optimum(problem: Problem, objective: Objective, starts: Sequence[Values]) -> Optimum:
    points = [objective.point(start) for start in starts]
    distinct = distinct_starts(objective.thinned(), points) or points
    return best_optimum(problem, objective, [objective.named(point) for point in distinct])


def least_squares_starts(problem: Problem) -> list[Values]:
    """The optima of plain least squares, of which there may be none even where the real objective has one."""
    try:
        return starting_points(problem)
    except (DataError, FitError):
        return []


def believed_starts(problem: Problem) -> list[Values]:
    """Where the user's starts and priors point, with the other parameters fitted to suit the priors."""
    given = problem.parameters
    believed = {
        name: float(np.clip(mean, *given.bounds.get(name, UNBOUNDED))) for name, (mean, _) in given.prior.items()
    }
    starts = [dict.fromkeys(problem.free, 1.0) | believed | dict(given.start)]
    if believed and (held := problem.holding(believed)).free:
        starts += [start | believed for start in least_squares_starts(held)[:1]]
    return starts


def distinct_starts(objective: Objective, points: Sequence[Floats]) -> list[Floats]:
    """A start for each distinct minimum, best first. Of twins, such as widths of either sign, the earliest stands."""
    ends: list[tuple[float, bool, Floats]] = []
    for point in points:
        end = objective.minimise(point, 300)
        twins = [converged for cost, converged, _ in ends if math.isclose(cost, end.cost, rel_tol=1e-9)]
        if end.cost < math.inf and not (twins and max(twins) >= end.converged):
            ends.append((end.cost, end.converged, point))
    return [point for _, _, point in sorted(ends, key=lambda end: end[0])]


def unbounded_design(problem: Problem, values: Values) -> DataError:
    """The error for a linear model whose objective is not finite. It names the row, if one is to blame."""
    curve = problem.model.curve
    refuse_not_finite(problem, [*jacobian_of(curve, problem.free), curve], values, "The model")
    return DataError("The model's terms are too large to be fitted.", "Express the predictors in other units.")
