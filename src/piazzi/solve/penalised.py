"""Least squares under a penalty, whose weight against the data is set by the scale of the errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import Values
from piazzi.model.penalty import penalty_rows
from piazzi.model.problem import Problem
from piazzi.solve.centred import Centred, best_centred
from piazzi.solve.covariance import covariance_at
from piazzi.solve.general import believed_starts, general_optimum, least_squares_starts, unbounded_design
from piazzi.solve.objective import objective_of
from piazzi.solve.optimum import Optimum


def posterior_modes(problem: Problem) -> Callable[[float], Optimum]:
    """From a scale to the optimum at it, whose cost is the RSS alone. What all scales share is done once."""
    if problem.is_linear:
        factors: dict[Node, tuple[Floats, Floats]] = {}
        return lambda scale: best_centred(problem, partial(_linear_mode, factors, scale))
    return partial(_nonlinear_mode, problem, least_squares_starts(problem) + believed_starts(problem))


def _linear_mode(factors: dict[Node, tuple[Floats, Floats]], scale: float, centred: Centred) -> Optimum:
    """One pass reduces the data to the rows of R, which then serve as a penalty does."""
    problem = centred.problem
    objective = objective_of(problem, penalty=centred.penalty(scale))
    if problem.model.curve not in factors:
        origin = objective_of(problem).measured(objective.point({}))
        if origin.cost == math.inf:
            raise unbounded_design(problem, objective.named(origin.values))
        factors[problem.model.curve] = origin.factor[:, :-1], origin.factor @ [*origin.values[: len(problem.free)], 1]
    design, target = factors[problem.model.curve]
    rows = np.vstack([np.column_stack([design, target]), *([] if objective.penalty is None else [objective.penalty])])
    minimum = replace(objective, rows=problem.rows.sample(1).take(np.arange(0)), penalty=rows).minimise(
        objective.point({})
    )
    residuals = target - design @ minimum.values[: len(problem.free)]
    return covariance_at(objective, minimum)._replace(cost=float(residuals @ residuals), history=(minimum.cost,))


def _nonlinear_mode(problem: Problem, starts: list[Values], scale: float) -> Optimum:
    optimum = general_optimum(problem, objective_of(problem, penalty=penalty_rows(problem, scale)), starts)
    plain = objective_of(problem)
    return optimum._replace(cost=plain.cost(plain.point(optimum.user.values)))
