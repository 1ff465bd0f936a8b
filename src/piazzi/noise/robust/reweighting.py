"""M-estimates: descend at a fixed scale, and seek the scale that the residuals then give back."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from piazzi.formula.graph import column
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.noise.robust.losses import BISQUARE, HUBER, Rho, next_scale, smooth_objective
from piazzi.solve.fixed_point import fixed_point
from piazzi.solve.objective import Objective, objective_of

_TARGET = HIDDEN + "target"
_FAR = 1e4  # Scales.
_ROUNDING = 2.0**-49


class Settled(NamedTuple):
    values: Values
    scale: float  # Zero where most rows lie exactly on the curve.
    residuals: Floats  # Weighted.
    history: list[float]
    converged: bool


def rounding_floor(problem: Problem) -> float:
    """The size of weighted residual that arithmetic alone leaves in a typical row."""
    left = problem.root_weight * problem.model.left
    sizes = np.abs(evaluate([left], problem.rows.sample(SAMPLE))[0])
    sizes = np.sort(sizes[sizes > 0])
    return _ROUNDING * float(sizes[(len(sizes) - 1) // 2]) if len(sizes) else 1e-150


def on_curve(problem: Problem, residuals: Floats, floor: float) -> np.ndarray:
    """Which residuals are only rounding."""
    left = problem.evaluate([problem.root_weight * problem.model.left])[0]
    return np.abs(residuals) <= 64 * (floor + _ROUNDING * np.abs(left))


def inliers(problem: Problem, fit: Settled, floor: float) -> np.ndarray:
    """The rows to which the bisquare loss gives some weight."""
    if fit.scale == 0:
        return on_curve(problem, fit.residuals, floor)
    return np.abs(fit.residuals) < BISQUARE.tuning * fit.scale


def pulled_in(problem: Problem, values: Values, residuals: Floats, scale: float) -> Problem:
    """The problem with rows that would swamp a sum of absolute values brought nearer. Their pull is the same."""
    if not max(residuals.max(), -residuals.min()) > _FAR * scale:
        return problem
    model = problem.model
    left, curve, weight = problem.evaluate([model.left, model.curve, problem.root_weight], values)
    target = np.where(np.abs(residuals) > _FAR * scale, curve + np.sign(residuals) * (_FAR * scale) / weight, left)
    rows = problem.loaded.with_columns({_TARGET: target})
    return replace(problem.with_sides(column(_TARGET), model.right), rows=rows)


def objective_near(
    problem: Problem, rho: Rho, scale: float, values: Values, residuals: Floats, factor: float = 1.0
) -> Objective:
    return smooth_objective(
        pulled_in(problem, values, residuals, scale) if rho == HUBER else problem, rho, scale, factor
    )


def minimise_at_scale(
    problem: Problem, rho: Rho, start: Settled, scale: float, tolerance: float, limit: int
) -> Settled:
    """The minimum at this scale."""
    while True:
        objective = objective_near(problem, rho, scale, start.values, start.residuals)
        minimum = objective.minimise(objective.point(start.values), limit, tolerance)
        values = dict(zip(objective.layout.free, minimum.values.tolist(), strict=False))
        residuals = problem.residuals(values)
        end = Settled(values, scale, residuals, [*start.history, minimum.cost], minimum.converged)
        if objective.rows is problem.rows or not minimum.converged:
            return end
        far = np.abs(start.residuals) > _FAR * scale
        if not np.abs(residuals[far] - start.residuals[far]).max() > _FAR * scale / 2:
            return end  # Otherwise the fit has reached rows that were pulled in.
        start = end


def unsettled(problem: Problem, values: Values, scale: float = math.nan) -> Settled:
    return Settled(values, scale, problem.residuals(values), [], False)


def settle(
    problem: Problem, rho: Rho, start: Settled, floor: float, tolerance: float = 1e-11, limit: int = 1000
) -> Settled:
    """The estimates and the scale that agree with each other, from those of `start`."""
    state = start

    def update(scale: float) -> float:
        nonlocal state
        state = minimise_at_scale(problem, rho, state, scale, tolerance / 10, limit)
        return next_scale(rho, state.residuals, scale, len(problem.free))

    scale = fixed_point(update, start.scale, floor, tolerance)
    if scale <= 1e4 * floor:  # A scale that shrinks slowly can stall just above the rounding.
        exact = _exact_fit(problem, state, max(floor, scale / 8))
        if scale == 0 or np.median(np.abs(exact.residuals)) <= floor:
            return exact
    return state._replace(converged=state.converged and scale > 0)


def _exact_fit(problem: Problem, state: Settled, floor: float) -> Settled:
    """Least squares on the rows that the curve passes through, which gives the last digits."""
    exact = on_curve(problem, state.residuals, floor)
    if not exact.any():
        return state._replace(scale=0.0, converged=True)
    objective = objective_of(problem.on_rows(exact))
    point = objective.minimise(objective.point(state.values)).values
    values = dict(zip(objective.layout.free, point.tolist(), strict=False))
    return Settled(values, 0.0, problem.residuals(values), state.history or [0.0], True)
