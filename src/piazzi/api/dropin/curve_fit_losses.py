"""The robust losses that SciPy's `curve_fit` passes on to `least_squares`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from piazzi.errors import DataError, FitError, FormulaError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import Node, apply, column
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.kernels.steps import EPSILON
from piazzi.model.baseline import baseline_of
from piazzi.model.loss import Loss
from piazzi.model.parameters import Values, finite_number
from piazzi.noise.base import NoiseOptions
from piazzi.noise.registry import choose_noise
from piazzi.pipeline.estimation import NORMAL, Estimation, fallback, solve
from piazzi.solve.covariance import covariance_at
from piazzi.solve.general import general_optimum
from piazzi.solve.objective import objective_of
from piazzi.solve.optimum import Optimum
from piazzi.solve.plan import planned_optimum
from piazzi.solve.search.aliases import alias_findings

# ρ(z), where z is the squared residual in units of f_scale.
_LOSSES: dict[str, Callable[[Node], Node]] = {
    "soft_l1": lambda z: 2 * z / (apply("sqrt", 1 + z) + 1),
    "huber": lambda z: apply("where", apply("le", z, 1), z, 2 * apply("sqrt", z) - 1),
    "cauchy": lambda z: apply("log1p", z),
    "arctan": lambda z: apply("atan", z),
}


def _checked(loss: Any, scale: Any) -> float:
    scale = finite_number(scale, "f_scale")
    if not (isinstance(loss, str) and loss in _LOSSES and scale > 0):
        remedy = f"Use 'linear' or one of {', '.join(map(repr, _LOSSES))}, with a positive f_scale."
        raise FormulaError(f"loss is {loss!r} and f_scale is {scale:g}.", remedy)
    return scale


def total_loss(residuals: Floats, loss: Any, scale: Any) -> float:
    if loss == "linear":
        return float(residuals @ residuals)
    scale = _checked(loss, scale)
    squares = Rows({"z": (residuals / scale) ** 2}, len(residuals))
    return scale**2 * float(evaluate([_LOSSES[loss](column("z"))], squares).sum())


def _pilots(problem: Estimation) -> tuple[Estimation, list[Values]]:
    """The problem as it can be evaluated, and starts: p0, and the optimum of a resistant fit.

    A search by least squares is the last resort, since one outlier can take it far off, or leave it with no optimum.
    """
    given = [dict(problem.parameters.start)] if problem.parameters.start else []
    if given and (plain := planned_optimum(problem, baseline_of(problem))):  # No outlier has upset it.
        return fallback(problem, [*given, plain.user.values]) or problem, [*given, plain.user.values]
    for noise in (choose_noise(NoiseOptions(loss="bisquare")), NORMAL):
        try:
            posed, solution = solve(replace(problem, noise=noise))
        except (DataError, FitError):
            if noise is NORMAL and not given:
                raise
        else:
            return posed, [*given, solution.user.values]
    return fallback(problem) or problem, given


def fit_with_loss(problem: Estimation, loss: Any, scale: Any) -> tuple[Estimation, Optimum]:
    """The optimum has SciPy's covariance, and the sum of the losses as its cost."""
    scale = _checked(loss, scale)
    problem, starts = _pilots(problem)
    curve, weight = problem.model.curve, problem.root_weight
    residual = problem.model.left - curve
    z = (weight * residual / scale) ** 2
    rho = _LOSSES[loss](z)
    slope = gradient(rho, [z])[0]
    objective = objective_of(problem, Loss(curve, residual, weight * apply("sqrt", slope), scale**2 * rho))
    optimum = general_optimum(problem, objective, starts)

    bend = apply("max", slope + 2 * z * gradient(slope, [z])[0], EPSILON)
    unbounded = problem.with_parameters(bounds={})
    objective = objective_of(unbounded, objective.loss._replace(weight=weight * apply("sqrt", bend)))
    at = covariance_at(objective, objective.measured(objective.point(optimum.user.values))).working
    return problem, optimum._replace(
        user=at, working=at, findings=optimum.findings + alias_findings(problem, at.values)
    )
