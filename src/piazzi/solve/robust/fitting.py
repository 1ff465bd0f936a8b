"""Fit with a robust loss: choose the start, minimise, and describe the result."""

from __future__ import annotations

import math

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.kernels.compile import Floats
from piazzi.solve.baseline import Baseline, baseline_of
from piazzi.solve.domain import refuse_not_finite
from piazzi.solve.frame import (
    Frame,
    Values,
    frame_of,
    on_rows,
    require_room,
    rows_in_memory,
    slopes_of,
    weighted_residuals,
)
from piazzi.solve.least_squares import require_enough_rows
from piazzi.solve.nonlinear import best_minimum
from piazzi.solve.problem import SAMPLE, Problem
from piazzi.solve.robust.losses import BISQUARE, HUBER, Loss, loss_of, median_scale, quantile_of, student_loglik
from piazzi.solve.robust.outliers import row_findings
from piazzi.solve.robust.quantile import check_loss, curved_vertex, linear_vertex, origin_of
from piazzi.solve.robust.reweighting import (
    Settled,
    descend,
    on_curve,
    rounding_floor,
    settle,
    surface_near,
    unsettled,
)
from piazzi.solve.robust.starts import curved_starts, inliers, linear_start
from piazzi.solve.robust.uncertainty import with_quantile_errors, with_smooth_errors
from piazzi.solve.solution import Solution
from piazzi.solve.surface import surface_of


def fit_robust(problem: Problem) -> Solution:
    rows_in_memory(problem, "A robust fit")
    require_enough_rows(problem, len(problem.free))
    require_room(problem, "A robust fit")
    baseline, frame = baseline_of(problem), frame_of(problem)
    quantile, floor = quantile_of(problem.settings), rounding_floor(problem)
    with np.errstate(all="ignore"):
        if (
            frame.linear
            and not np.isfinite(weighted_residuals(frame.problem, origin_of(problem) | _ones(problem))).all()
        ):
            model, values = problem.model, _ones(problem) | dict(problem.settings.fixed)
            nodes = [*slopes_of(model.curve, problem.free, problem.root_weight), model.curve]
            refuse_not_finite(problem, nodes, values, "The model")
        if quantile is not None:
            return _fit_quantile(frame, baseline, quantile, floor)
        return _fit_smooth(frame, baseline, loss_of(problem.settings), floor)


def _ones(problem: Problem) -> Values:
    return dict.fromkeys(problem.free, 1.0)


def _fit_quantile(frame: Frame, baseline: Baseline, quantile: float, floor: float) -> Solution:
    problem, count = frame.problem, frame.problem.rows.count
    if frame.linear:
        vertex = linear_vertex(problem, quantile)
    else:
        resistant, plain = curved_starts(problem, floor)
        ends = [curved_vertex(problem, quantile, values) for values in (resistant.values, *plain)]
        least = min(end.history[-1] for end in ends)
        vertex = next(end for end in ends if end.history[-1] <= least * (1 + 1e-9) + floor * count)
        if not vertex.converged:
            raise _no_convergence()
    solution = frame.solution(vertex.values, baseline)
    residuals = _without_rounding(problem, weighted_residuals(problem, vertex.values), floor)
    solution = with_quantile_errors(frame, solution, quantile, residuals)

    # The asymmetric Laplace density is τ(1 - τ)/b·exp(-ρ(r)/b); with sigma, its standard deviation is 1.
    loss, skew = check_loss(residuals, quantile), quantile * (1 - quantile)
    b = skew / math.sqrt(1 - 2 * skew) if problem.known_scale else loss / count
    loglik = count * math.log(skew / b) - loss / b if b > 0 else math.inf
    deviations = residuals if quantile == 0.5 else _without_rounding(problem, residuals - np.median(residuals), floor)
    spread = median_scale(deviations, count - int(solution.dof))
    if problem.settings.quantile is None:
        history = [2 * value for value in vertex.history]
        figures = {"scale": 2 * b, "absolute_deviation": history[-1]}
    else:
        history = vertex.history
        figures = {"scale": 1.0 if problem.known_scale else spread, "check_loss": history[-1]}
    return solution._replace(
        loglik=baseline.log_weight + loglik,
        history=history,
        findings=solution.findings + row_findings(problem, deviations, spread, solution.scale == 0),
        figures=figures,
    )


def _fit_smooth(frame: Frame, baseline: Baseline, loss: Loss, floor: float) -> Solution:
    problem, count, p = frame.problem, frame.problem.rows.count, len(frame.problem.free)
    if loss.name == "student" and not problem.known_scale and p < count <= p + p / loss.tuning:
        raise DataError(
            f"With {count:,} rows and {p:,} parameters, Student's likelihood with df={loss.tuning:g} has no maximum: "
            "it grows without end as the curve passes through some rows.",
            "Add data, raise `df`, or give `sigma`.",
        )
    ends = [_minimised(problem, loss, start, floor) for start in _starts(frame, loss, floor)]
    fit = ends[0] if len(ends) == 1 else _best(problem, loss, ends, floor)
    if not frame.linear and fit.scale > 0:
        # This names a parameter that has run away, and puts a step midway between its neighbours.
        surface = surface_near(problem, loss, fit.scale, fit.values, fit.residuals)
        values = surface.named(best_minimum(problem, surface, [fit.values])[0].values)
        fit = fit._replace(values=values, residuals=weighted_residuals(problem, values))
    if not fit.converged:
        raise _no_convergence()
    solution = _described(frame, baseline, loss, fit, floor)
    if loss == BISQUARE and frame.linear and solution.working.null is not None:
        # A small group may have lost all its rows to a start that never saw them. It gets their median.
        emphasis = np.where(inliers(problem, fit, floor), 1.0, 1e-9)
        start = unsettled(problem, linear_vertex(problem, 0.5, emphasis).values, fit.scale)
        if (fit := _minimised(problem, loss, start, floor)).converged:
            return _described(frame, baseline, loss, fit, floor)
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


def _best(problem: Problem, loss: Loss, ends: list[Settled], floor: float) -> Settled:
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


def _described(frame: Frame, baseline: Baseline, loss: Loss, fit: Settled, floor: float) -> Solution:
    problem, residuals = frame.problem, fit.residuals
    solution = frame.solution(fit.values, baseline)
    rank = solution.nobs - int(solution.dof)
    if loss == BISQUARE and not (kept := inliers(problem, fit, floor)).all():
        if 2 * kept.sum() < len(kept) and problem.known_scale:
            raise FitError(
                f"Most rows lie more than {loss.tuning} sigma from the best curve, so the bisquare loss ignores them.",
                "Check the model and sigma, or use `weights` to have the scale estimated.",
            )
        # A rejected row tells nothing, however great its leverage.
        solution = frame.solution(fit.values, baseline, on_rows(problem, kept))._replace(rss=solution.rss)
        residuals = residuals[kept]
    solution = with_smooth_errors(frame, solution, loss, residuals, fit.scale)
    deviations = _without_rounding(problem, fit.residuals, floor)
    spread = median_scale(deviations, rank) if problem.known_scale or loss.name == "student" else fit.scale
    loglik = student_loglik(loss.tuning, fit.residuals, fit.scale) if loss.name == "student" else math.nan
    return solution._replace(
        loglik=baseline.log_weight + loglik,
        history=fit.history,
        findings=solution.findings + row_findings(problem, deviations, spread, solution.scale == 0),
        figures={"scale": fit.scale},
    )


def _without_rounding(problem: Problem, residuals: Floats, floor: float) -> Floats:
    return np.where(on_curve(problem, residuals, floor), 0.0, residuals)


def _no_convergence() -> FitError:
    return FitError(
        "The robust fit did not converge, and may have no finite optimum.",
        "Give values in `start`, limit them with `bounds`, or use a simpler model.",
    )
