"""The robust losses that SciPy's `curve_fit` passes on to `least_squares`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from piazzi.errors import FormulaError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import Node, apply, column
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.kernels.steps import EPSILON
from piazzi.model.loss import Loss
from piazzi.model.parameters import finite_number
from piazzi.model.problem import Problem
from piazzi.solve.covariance import covariance_at
from piazzi.solve.nonlinear import best_optimum
from piazzi.solve.objective import objective_of
from piazzi.solve.optimum import Coordinates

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


def refit_with_loss(problem: Problem, values: Mapping[str, float], loss: Any, scale: Any) -> tuple[Coordinates, float]:
    """The optimum, with SciPy's covariance for it, and the sum of the losses."""
    scale = _checked(loss, scale)
    curve, weight = problem.model.curve, problem.root_weight
    residual = problem.model.left - curve
    z = (weight * residual / scale) ** 2
    rho = _LOSSES[loss](z)
    slope = gradient(rho, [z])[0]
    objective = objective_of(problem, Loss(curve, residual, weight * apply("sqrt", slope), scale**2 * rho))
    starts = [dict(start) for start in (values, problem.parameters.start) if start]
    optimum = best_optimum(problem, objective, starts)

    bend = apply("max", slope + 2 * z * gradient(slope, [z])[0], EPSILON)
    unbounded = problem.with_parameters(bounds={})
    objective = objective_of(unbounded, objective.loss._replace(weight=weight * apply("sqrt", bend)))
    return covariance_at(objective, objective.measured(objective.point(optimum.user.values))).working, optimum.cost
