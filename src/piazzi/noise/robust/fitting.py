"""Fit with a robust loss: choose the start, minimise, and describe the result."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from piazzi.errors import FitError
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.domain import refuse_not_finite
from piazzi.model.parameters import Values
from piazzi.model.problem import SAMPLE, Problem
from piazzi.noise.robust.losses import BISQUARE, HUBER, Rho, loss_of, median_scale, quantile_of, student_loglik
from piazzi.noise.robust.outliers import drawn_to_outliers
from piazzi.noise.robust.profile import vertex_surface
from piazzi.noise.robust.results import quantile_solution, smooth_solution
from piazzi.noise.robust.reweighting import (
    Settled,
    inliers,
    minimise_at_scale,
    pulled_in,
    rounding_floor,
    settle,
    surface_near,
    unsettled,
)
from piazzi.noise.robust.starts import curved_starts, linear_start
from piazzi.solve.centred import Centred, centred_problem, on_rows, require_room, rows_in_memory, weighted_residuals
from piazzi.solve.least_absolute import curved_vertices, gain_between, linear_vertex, lowest_vertex
from piazzi.solve.least_squares import require_enough_rows
from piazzi.solve.nonlinear import best_minimum
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.solution import Finding, Solution


def fit_robust(problem: Problem) -> Solution:
    rows_in_memory(problem, "A robust fit")
    require_enough_rows(problem, len(problem.free))
    require_room(problem, "A robust fit")
    baseline, frame = baseline_of(problem), centred_problem(problem)
    quantile, floor = quantile_of(problem.settings), rounding_floor(problem)
    with np.errstate(all="ignore"):
        ones = dict.fromkeys(problem.free, 1.0)
        if frame.linear and not np.isfinite(weighted_residuals(frame.problem, ones)).all():
            refuse_not_finite(problem, [problem.model.curve], ones | dict(problem.settings.fixed), "The model")
        if quantile is not None:
            return _fit_quantile(frame, baseline, quantile, floor)
        return _fit_smooth(frame, baseline, loss_of(problem.settings), floor)


class Examined(NamedTuple):
    values: Values
    idle: tuple[str, ...] = ()  # Parameters that have no effect there.
    rivals: tuple[Finding, ...] = ()


def _examined(problem: Problem, objective: Objective, best: Values, others: list[Values], scale: float) -> Examined:
    """A curved model's best true minimum, with its steps placed. Raises FitError if it has run away."""
    residuals = weighted_residuals(problem, best)
    others = [v for v in others if np.median(np.abs(weighted_residuals(problem, v) - residuals)) > 1e-3 * scale]
    minimum, (at, _, findings) = best_minimum(problem, objective, [best, *others])
    idle = tuple(name for name, spread in zip(at.free, at.norms, strict=True) if not spread)
    return Examined(objective.named(minimum.values), idle, tuple(f for f in findings if f.code == "rival_optimum"))


def _fit_quantile(frame: Centred, baseline: Baseline, quantile: float, floor: float) -> Solution:
    problem = frame.problem
    if frame.linear:
        vertex = linear_vertex(problem, quantile)
    else:
        resistant, plain = curved_starts(problem, floor)
        ends = curved_vertices(problem, quantile, [resistant.values, *plain])
        vertex = lowest_vertex(problem, quantile, ends, floor)
    found = Examined(vertex.values)
    if not frame.linear:
        residuals = weighted_residuals(problem, vertex.values)
        if (spread := median_scale(residuals, len(problem.free))) > floor:
            objective = vertex_surface(pulled_in(problem, vertex.values, residuals, spread), quantile, spread)
            found = _examined(problem, objective, vertex.values, [end.values for end in ends if end.converged], spread)
        elif not vertex.converged:
            raise _no_convergence()
        if quantile == 0.5:
            found = found._replace(rivals=found.rivals + drawn_to_outliers(problem, residuals, resistant))
    solution = frame.solution(found.values, baseline, idle=found.idle)
    solution = quantile_solution(frame, solution, baseline, vertex.history, quantile, floor)
    return solution._replace(findings=found.rivals + solution.findings)


def _fit_smooth(frame: Centred, baseline: Baseline, rho: Rho, floor: float) -> Solution:
    problem = frame.problem
    starts = _starts(frame, rho, floor)
    ends = [_minimised(problem, rho, start, floor) for start in starts]
    fit = ends[0] if len(ends) == 1 else _best(problem, rho, ends)
    found = Examined(fit.values)
    if not frame.linear and fit.scale > 0:
        objective = surface_near(problem, rho, fit.scale, fit.values, fit.residuals)
        found = _examined(problem, objective, fit.values, [end.values for end in ends if end.converged], fit.scale)
        moved = unsettled(problem, found.values, fit.scale)._replace(history=fit.history, converged=True)
        same = np.abs(moved.residuals - fit.residuals).max() <= 1e-6 * fit.scale
        fit = moved if same and fit.converged else _minimised(problem, rho, moved, floor)
    if not fit.converged:
        raise _no_convergence()
    solution = smooth_solution(frame, baseline, rho, fit, floor, found.idle)
    if rho == BISQUARE and not frame.linear and solution.working.null is not None:
        # Far from the fit this loss is flat, so only the good rows' squares can tell a runaway from a redundancy.
        good = on_rows(problem, inliers(problem, fit, floor))
        best_minimum(good, objective_of(good), [fit.values])
    elif rho == BISQUARE and solution.working.null is not None:
        # A small group may have lost all its rows to a start that never saw them. It gets their median.
        emphasis = np.where(inliers(problem, fit, floor), 1.0, 1e-9)
        start = unsettled(problem, linear_vertex(problem, 0.5, emphasis).values, fit.scale)
        if (fit := _minimised(problem, rho, start, floor)).converged:
            return smooth_solution(frame, baseline, rho, fit, floor, ())
    drawn = () if frame.linear else drawn_to_outliers(problem, fit.residuals, starts[0])
    return solution._replace(findings=found.rivals + drawn + solution.findings)


def _starts(frame: Centred, rho: Rho, floor: float) -> list[Settled]:
    problem, p = frame.problem, len(frame.problem.free)
    if not frame.linear:
        resistant, plain = curved_starts(problem, floor)
        starts = [resistant] if rho == BISQUARE else [resistant, *(unsettled(problem, values) for values in plain)]
    elif rho == BISQUARE:
        starts = [linear_start(problem, floor) if p else unsettled(problem, {})]
    else:
        objective = objective_of(problem._replace(rows=problem.rows.sample(max(SAMPLE, 50 * p))))
        point = objective.minimise(objective.clip(objective.point({}))).values
        starts = [unsettled(problem, objective.named(point))]
        if rho != HUBER and p:  # Student's likelihood can have several maxima.
            starts.append(linear_start(problem, floor))
    finite = [start for start in starts if np.isfinite(start.residuals).all()]
    if not finite:
        refuse_not_finite(problem, [problem.model.curve], {**problem.settings.fixed, **starts[0].values}, "The model")
        raise _no_convergence()
    if rho == BISQUARE and p:
        return finite
    # From above, so that a scale of zero is reached only where there is no other.
    medians = [median_scale(start.residuals, p) for start in finite]
    return [
        start._replace(scale=median if median > 1e3 * floor else float(np.abs(start.residuals).mean()))
        for start, median in zip(finite, medians, strict=True)
    ]


def _minimised(problem: Problem, rho: Rho, start: Settled, floor: float) -> Settled:
    if not problem.known_scale:
        return settle(problem, rho, start, floor)
    scale = start.scale if rho != BISQUARE else 1.0
    while scale > 10:  # A start that is many sigmas out comes in by stages.
        start, scale = minimise_at_scale(problem, rho, start, scale, 1e-3, 100), scale / 10
    return minimise_at_scale(problem, rho, start, 1.0, 1e-12, 1000)


def _best(problem: Problem, rho: Rho, ends: list[Settled]) -> Settled:
    """The most likely; or, as Huber's loss has no likelihood, the lowest at the least of their scales."""
    scale = min(end.scale for end in ends)
    if scale == 0:
        return next(end for end in ends if end.scale == 0)
    if rho == HUBER:
        # 2ρ(u) is 2c·|u| + max(c - |u|, 0)² less a constant, and a wild row cannot swamp differences in Σ|u|.
        c, common = rho.tuning, [minimise_at_scale(problem, rho, end, scale, 1e-6, 100) for end in ends]
        misfits = [
            float((np.maximum(c - np.abs(end.residuals) / scale, 0.0) ** 2).sum())
            - 4 * c * gain_between(problem, 0.5, common[0].values, end.values) / scale
            for end in common
        ]
    else:
        misfits = [-2 * student_loglik(rho.tuning, end.residuals, end.scale) for end in ends]
    tied = [end for end, misfit in zip(ends, misfits, strict=True) if not misfit > min(misfits) + 1e-4]
    return max(tied, key=lambda end: end.converged)


def _no_convergence() -> FitError:
    return FitError(
        "The robust fit did not converge, and may have no finite optimum.",
        "Give values in `start`, limit them with `bounds`, or use a simpler model.",
    )
