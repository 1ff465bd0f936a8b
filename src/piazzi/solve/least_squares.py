"""Least squares: exact where the model is linear, and by search and descent where it is not."""

from __future__ import annotations

import numpy as np

from piazzi.errors import DataError
from piazzi.model.baseline import Baseline
from piazzi.model.problem import Problem
from piazzi.solve.centred import centred_problem
from piazzi.solve.covariance import covariance_at
from piazzi.solve.linear import linear_optimum
from piazzi.solve.nonlinear import nonlinear_optimum
from piazzi.solve.objective import objective_of
from piazzi.solve.optimum import Optimum
from piazzi.solve.plan import planned_optimum
from piazzi.solve.search.runaway import refuse_distant_origin


def least_squares(problem: Problem, baseline: Baseline) -> Optimum:
    """The least sum of squares within the bounds, with no penalty."""
    if problem.parameters.start and problem.evaluator.compiled and (planned := planned_optimum(problem, baseline)):
        return planned
    if not problem.is_linear:
        centred = centred_problem(problem)
        return centred.for_user(nonlinear_optimum(centred.problem, baseline))
    exact = linear_optimum(problem, baseline)
    if exact is not None and (not problem.parameters.bounds or problem.parameters.within_bounds(exact.user.values)):
        return exact
    # The factor R finds the bounds that bind, and takes columns of any size.
    objective = objective_of(problem)
    minimum = objective.minimise(objective.point({}))
    if not (np.isfinite(minimum.cost) and np.isfinite(minimum.factor).all()):
        raise DataError("The terms of the model are too large to be added up.", "Express the data in other units.")
    found = covariance_at(objective, minimum, () if exact is None else exact.user.undetermined())
    held = {name: found.user.values[name] for name in found.pinned}
    rest = linear_optimum(problem.holding(held), baseline) if held else None
    if rest is not None and problem.parameters.within_bounds(rest.user.values):
        found = rest._replace(pinned=found.pinned, findings=found.findings)
    if found.user.null is not None:
        refuse_distant_origin(objective, objective.point(found.user.values), found.rank)
    return found
