"""Fit with a robust loss: choose the start, minimise, and describe the result."""

from __future__ import annotations

import numpy as np

from piazzi.errors import FitError
from piazzi.solve.baseline import Baseline, baseline_of
from piazzi.solve.domain import refuse_not_finite
from piazzi.solve.frame import (
    Frame,
    Values,
    frame_of,
    require_room,
    rows_in_memory,
    weighted_residuals,
)
from piazzi.solve.least_squares import require_enough_rows
from piazzi.solve.nonlinear import best_minimum
from piazzi.solve.problem import SAMPLE, Problem
from piazzi.solve.robust.losses import BISQUARE, HUBER, Loss, loss_of, median_scale, quantile_of, student_loglik
from piazzi.solve.robust.profile import vertex_surface
from piazzi.solve.robust.quantile import curved_vertex, linear_vertex, lowest_vertex
from piazzi.solve.robust.results import quantile_solution, smooth_solution
from piazzi.solve.robust.reweighting import (
    Settled,
    descend,
    inliers,
    pulled_in,
    rounding_floor,
    settle,
    surface_near,
    unsettled,
)
from piazzi.solve.robust.starts import curved_starts, linear_start
from piazzi.solve.solution import Solution
from piazzi.solve.surface import Surface, surface_of


def fit_robust(problem: Problem) -> Solution:
    rows_in_memory(problem, "A robust fit")
    require_enough_rows(problem, len(problem.free))
    require_room(problem, "A robust fit")
    baseline, frame = baseline_of(problem), frame_of(problem)
    quantile, floor = quantile_of(problem.settings), rounding_floor(problem)
    with np.errstate(all="ignore"):
        ones = dict.fromkeys(problem.free, 1.0)
        if frame.linear and not np.isfinite(weighted_residuals(frame.problem, ones)).all():
            refuse_not_finite(problem, [problem.model.curve], ones | dict(problem.settings.fixed), "The model")
        if quantile is not None:
            return _fit_quantile(frame, baseline, quantile, floor)
        return _fit_smooth(frame, baseline, loss_of(problem.settings), floor)


def _examined(problem: Problem, surface: Surface, values: Values) -> tuple[Values, list[str]]:
    """A curved model's minimum with its steps placed, and the parameters that have no effect there.

    Raises FitError for one that has run away.
    """
    minimum, curvature = best_minimum(problem, surface, [values])
    at = curvature.coordinates
    return surface.named(minimum.values), [name for name, spread in zip(at.free, at.spreads, strict=True) if not spread]


def _fit_quantile(frame: Frame, baseline: Baseline, quantile: float, floor: float) -> Solution:
    problem, idle = frame.problem, list[str]()
    if frame.linear:
        values, history, _ = linear_vertex(problem, quantile)
    else:
        resistant, plain = curved_starts(problem, floor)
        ends = [curved_vertex(problem, quantile, values) for values in (resistant.values, *plain)]
        values, history, converged = lowest_vertex(problem, quantile, ends)
        residuals = weighted_residuals(problem, values)
        if (spread := median_scale(residuals, len(problem.free))) > floor:
            surface = vertex_surface(pulled_in(problem, values, residuals, spread), quantile, spread)
            values, idle = _examined(problem, surface, values)
        elif not converged:
            raise _no_convergence()
    return quantile_solution(frame, frame.solution(values, baseline, idle=idle), baseline, history, quantile, floor)


def _fit_smooth(frame: Frame, baseline: Baseline, loss: Loss, floor: float) -> Solution:
    problem, idle = frame.problem, list[str]()
    ends = [_minimised(problem, loss, start, floor) for start in _starts(frame, loss, floor)]
    fit = ends[0] if len(ends) == 1 else _best(problem, loss, ends)
    if not frame.linear and fit.scale > 0:
        surface = surface_near(problem, loss, fit.scale, fit.values, fit.residuals)
        values, idle = _examined(problem, surface, fit.values)
        moved = unsettled(problem, values, fit.scale)._replace(history=fit.history, converged=True)
        same = np.abs(moved.residuals - fit.residuals).max() <= 1e-6 * fit.scale
        fit = moved if same and fit.converged else _minimised(problem, loss, moved, floor)
    if not fit.converged:
        raise _no_convergence()
    solution = smooth_solution(frame, baseline, loss, fit, floor, idle)
    if loss == BISQUARE and frame.linear and solution.working.null is not None:
        # A small group may have lost all its rows to a start that never saw them. It gets their median.
        emphasis = np.where(inliers(problem, fit, floor), 1.0, 1e-9)
        start = unsettled(problem, linear_vertex(problem, 0.5, emphasis).values, fit.scale)
        if (fit := _minimised(problem, loss, start, floor)).converged:
            return smooth_solution(frame, baseline, loss, fit, floor, idle)
    return solution


def _starts(frame: Frame, loss: Loss, floor: float) -> list[Settled]:
    problem, p = frame.problem, len(frame.problem.free)
    if not frame.linear:
        resistant, plain = curved_starts(problem, floor)
        starts = [resistant] if loss == BISQUARE else [resistant, *(unsettled(problem, values) for values in plain)]
    elif loss == BISQUARE:
        starts = [linear_start(problem, floor) if p else unsettled(problem, {})]
    else:
        surface = surface_of(problem._replace(rows=problem.rows.sample(max(SAMPLE, 50 * p))))
        point = surface.minimum(surface.clip(surface.point({}))).values
        starts = [unsettled(problem, surface.named(point))]
        if loss != HUBER and p:  # Student's likelihood can have several maxima.
            starts.append(linear_start(problem, floor))
    finite = [start for start in starts if np.isfinite(start.residuals).all()]
    if not finite:
        refuse_not_finite(problem, [problem.model.curve], {**problem.settings.fixed, **starts[0].values}, "The model")
        raise _no_convergence()
    if loss == BISQUARE and p:
        return finite
    # From above, so that a scale of zero is reached only where there is no other.
    return [s._replace(scale=median_scale(s.residuals, p) or float(np.abs(s.residuals).mean())) for s in finite]


def _minimised(problem: Problem, loss: Loss, start: Settled, floor: float) -> Settled:
    if not problem.known_scale:
        return settle(problem, loss, start, floor)
    scale = start.scale if loss != BISQUARE else 1.0
    while scale > 10:  # A start that is many sigmas out comes in by stages.
        start, scale = descend(problem, loss, start, scale, 1e-3, 100), scale / 10
    return descend(problem, loss, start, 1.0, 1e-12, 1000)


def _best(problem: Problem, loss: Loss, ends: list[Settled]) -> Settled:
    """The most likely; or, as Huber's loss has no likelihood, the lowest at the least of their scales."""
    scale = min(end.scale for end in ends)
    if scale == 0:
        return next(end for end in ends if end.scale == 0)
    if loss == HUBER:
        misfits = [descend(problem, loss, end, scale, 1e-6, 100).history[-1] for end in ends]
    else:
        misfits = [-2 * student_loglik(loss.tuning, end.residuals, end.scale) for end in ends]
    tied = [end for end, misfit in zip(ends, misfits, strict=True) if not misfit > min(misfits) + 1e-4]
    return max(tied, key=lambda end: end.converged)


def _no_convergence() -> FitError:
    return FitError(
        "The robust fit did not converge, and may have no finite optimum.",
        "Give values in `start`, limit them with `bounds`, or use a simpler model.",
    )
