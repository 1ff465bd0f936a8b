"""Plain least squares: exact where the model is linear, and by search and descent where it is not."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.calculus import linear_parameters
from piazzi.formula.model import Model
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.problem import Problem
from piazzi.solve.covariance import covariance_at
from piazzi.solve.linear import fit_linear
from piazzi.solve.objective import objective_of
from piazzi.solve.short import fit_short_curve
from piazzi.solve.solution import Solution, least_squares_solution


@lru_cache(maxsize=512)
def is_linear(model: Model, free: tuple[str, ...]) -> bool:
    return model.blackbox is None and (model.kind == "regression" or linear_parameters(model.curve, free) == free)


def require_enough_rows(problem: Problem, unknowns: int) -> None:
    count = problem.rows.count
    if count < unknowns:
        dropped = f" ({problem.dropped:,} more had a missing value or no weight)" if problem.dropped else ""
        raise DataError(
            f"Too few rows: the data has {count:,}{dropped}, and the model has {unknowns:,} unknown parameters.",
            "Add data, use a simpler model, or hold some parameters with `fixed`.",
        )


def fit_least_squares(problem: Problem) -> Solution:
    require_enough_rows(problem, len(problem.free))
    baseline = baseline_of(problem)
    if problem.settings.start and (solution := fit_short_curve(problem, baseline)):
        return solution
    if not is_linear(problem.model, problem.free):
        from piazzi.solve.nonlinear import fit_nonlinear

        return fit_nonlinear(problem, baseline)
    solution = fit_linear(problem, baseline)
    if solution is not None and within_bounds(problem, solution):
        return solution
    return _fit_by_descent(problem, baseline, () if solution is None else solution.user.undetermined())


def within_bounds(problem: Problem, solution: Solution) -> bool:
    return all(low <= solution.user.values[name] <= high for name, (low, high) in problem.settings.bounds.items())


def _fit_by_descent(problem: Problem, baseline: Baseline, redundant: tuple[str, ...]) -> Solution:
    """A linear fit from the factor R, which finds the bounds that bind and takes columns of any size."""
    objective = objective_of(problem)
    minimum = objective.minimise(objective.clip(objective.point({})))
    if not (np.isfinite(minimum.cost) and np.isfinite(minimum.factor).all()):
        raise DataError("The terms of the model are too large to be added up.", "Express the data in other units.")
    found, pinned, findings = covariance_at(objective, minimum, redundant)
    rest = fit_linear(problem.holding({name: found.values[name] for name in pinned}), baseline) if pinned else None
    if rest is not None and within_bounds(problem, rest):
        return least_squares_solution(
            problem, rest.user, rest.working, rest.rss, baseline, rest.history, pinned, findings
        )
    return least_squares_solution(problem, found, found, minimum.cost, baseline, minimum.history, pinned, findings)
