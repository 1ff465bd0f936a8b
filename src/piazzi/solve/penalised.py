"""Least squares under a penalty, whose weight against the data is set by the scale of the errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.kernels.qr import absorb_rows, invert_factor
from piazzi.model.parameters import Values
from piazzi.model.penalty import penalty_rows
from piazzi.model.problem import Problem
from piazzi.solve.centred import Centred, best_centred
from piazzi.solve.covariance import covariance_at
from piazzi.solve.general import believed_starts, general_optimum, least_squares_starts, unbounded_design
from piazzi.solve.objective import Minimum, Objective, objective_of
from piazzi.solve.optimum import Optimum

_INDEPENDENT = 1e-2  # The share of each column that the others cannot explain.


def posterior_modes(problem: Problem) -> Callable[[float], Optimum]:
    """From a scale to the optimum at it, whose cost is the RSS alone. What all scales share is done once."""
    if problem.is_linear:
        factors: dict[Node, Floats] = {}
        return lambda scale: best_centred(problem, partial(_linear_mode, factors, scale))
    return partial(_nonlinear_mode, problem, least_squares_starts(problem) + believed_starts(problem))


def _linear_mode(factors: dict[Node, Floats], scale: float, centred: Centred) -> Optimum:
    """One pass reduces the data to the rows of R, which then serve as a penalty does."""
    problem = centred.problem
    objective = objective_of(problem, penalty=centred.penalty(scale))
    if problem.model.curve not in factors:
        origin = objective_of(problem).measured(objective.point({}))
        if origin.cost == math.inf:
            raise unbounded_design(problem, objective.named(origin.values))
        if objective.box is not objective.layout.open_box:  # The bounds may have moved the origin.
            origin.factor[:, -1] += origin.factor[:, :-1] @ origin.values[: len(problem.free)]
        factors[problem.model.curve] = origin.factor
    rows, p = factors[problem.model.curve], len(problem.free)
    minimum = _unbounded_minimum(objective, rows) if objective.box is objective.layout.open_box else None
    if minimum is None:
        stacked = rows if objective.penalty is None else np.vstack([rows, objective.penalty])
        no_data = problem.rows.sample(1).take(np.arange(0))
        minimum = replace(objective, rows=no_data, penalty=stacked).minimise(objective.point({}))
    residuals = rows[:, p] - rows[:, :p].dot(minimum.values[:p])
    return covariance_at(objective, minimum)._replace(cost=float(residuals.dot(residuals)), history=(minimum.cost,))


def _unbounded_minimum(objective: Objective, rows: Floats) -> Minimum | None:
    """By one more factorisation, if R is so well conditioned that no step could refine that."""
    factor, p = rows.copy(), len(rows) - 1
    if objective.penalty is not None:
        absorb_rows(factor, objective.penalty.copy())
    if not invert_factor(factor, root := np.empty((p, p)), np.empty(p)) > _INDEPENDENT:
        return None
    point = np.array([*root.dot(factor[:p, p]).tolist(), *objective.held])
    factor[:p, p] = 0.0
    return Minimum(point, factor.item(p, p) ** 2, True, factor, ())


def _nonlinear_mode(problem: Problem, starts: list[Values], scale: float) -> Optimum:
    optimum = general_optimum(problem, objective_of(problem, penalty=penalty_rows(problem, scale)), starts)
    plain = objective_of(problem)
    return optimum._replace(cost=plain.cost(plain.point(optimum.user.values)))
