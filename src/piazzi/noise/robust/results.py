"""From a robust minimum to a solution: errors, likelihood, figures and findings."""

from __future__ import annotations

import math

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline
from piazzi.model.problem import Problem
from piazzi.noise.robust.losses import BISQUARE, Rho, median_scale, student_loglik
from piazzi.noise.robust.outliers import far_rows, row_findings
from piazzi.noise.robust.reweighting import Settled, inliers, on_curve
from piazzi.noise.robust.uncertainty import in_units_of, with_quantile_errors, with_smooth_errors
from piazzi.solve.centred import Centred, on_rows, weighted_residuals
from piazzi.solve.least_absolute import check_loss
from piazzi.solve.solution import Solution

_UNDUE = 1.5  # Outliers that shrink a standard error by more than this do so by their leverage.
_ALIKE = 0.1


def quantile_solution(
    frame: Centred, solution: Solution, baseline: Baseline, history: list[float], quantile: float, floor: float
) -> Solution:
    problem, count = frame.problem, solution.nobs
    raw = weighted_residuals(problem, solution.working.values)
    residuals = _without_rounding(problem, raw, floor)
    solution = with_quantile_errors(frame, solution, quantile, residuals)

    # The asymmetric Laplace density is τ(1 - τ)/b·exp(-ρ(r)/b); with sigma, its standard deviation is 1.
    rho, skew = check_loss(raw, quantile) if residuals.any() else 0.0, quantile * (1 - quantile)
    b = skew / math.sqrt(1 - 2 * skew) if problem.known_scale else rho / count
    loglik = count * math.log(skew / b) - rho / b if b > 0 else math.inf
    middle = 0.0 if quantile == 0.5 else float(np.median(residuals))
    deviations = _without_rounding(problem, residuals - middle, floor) if middle else residuals
    spread = median_scale(deviations, count - int(solution.dof))
    history = [*history[:-1], rho] if math.isclose(history[-1], rho, abs_tol=64 * floor * count) else [*history, rho]
    if problem.settings.quantile is None:
        history, figures = [2 * value for value in history], {"scale": 2 * b, "absolute_deviation": 2 * rho}
    else:
        figures = {"scale": 1.0 if problem.known_scale else spread, "check_loss": rho}
    return solution._replace(
        loglik=baseline.log_weight + loglik,
        history=history,
        findings=solution.findings + row_findings(problem, solution, residuals, deviations, spread),
        figures=figures,
    )


def smooth_solution(
    frame: Centred, baseline: Baseline, rho: Rho, fit: Settled, floor: float, idle: tuple[str, ...]
) -> Solution:
    problem, solution = frame.problem, frame.solution(fit.values, baseline, idle=idle)
    count, rank = solution.nobs, solution.nobs - int(solution.dof)
    residuals, student = _without_rounding(problem, fit.residuals, floor), rho.name == "student"
    if fit.scale == 0 and (residuals == 0).sum() <= rank < count:
        raise DataError(
            f"Too few rows: with {count:,} rows and {rank:,} parameters, the robust scale shrinks to zero "
            "as the curve passes through some of them.",
            "Add data, give `sigma`" + (", or raise `df`." if student else ", or use a simpler model."),
        )
    spread = median_scale(residuals, rank) if problem.known_scale or student else fit.scale

    # A row that the fit ignores tells nothing, however great its leverage.
    kept = None
    if rho == BISQUARE or (student and fit.scale > 0):
        kept = ~far_rows(residuals, max(spread, fit.scale)) if student else inliers(problem, fit, floor)
    solution = with_smooth_errors(frame, solution, rho, fit.residuals, fit.scale)
    if kept is not None and not kept.all():
        if 2 * kept.sum() < count and problem.known_scale:
            raise FitError(
                f"Most rows lie more than {rho.tuning} sigma from the best curve, so the bisquare loss ignores them.",
                "Check the model and sigma, or use `weights` to have the scale estimated.",
            )
        without = frame.solution(fit.values, baseline, on_rows(problem, kept), idle)._replace(rss=solution.rss)
        without = with_smooth_errors(frame, without, rho, fit.residuals[kept], fit.scale)
        if student:
            solution = without if _is_undue(solution, without) else solution
        elif problem.known_scale or without.dof != solution.dof or _differ(solution, without):
            solution = without
        else:  # The usual errors stand, but a new reading scatters as the kept rows do.
            solution = in_units_of(solution, without.scale)
    return solution._replace(
        loglik=baseline.log_weight + student_loglik(rho.tuning, fit.residuals, fit.scale) if student else math.nan,
        history=fit.history or [0.0],
        findings=solution.findings + row_findings(problem, solution, residuals, residuals, spread),
        figures={"scale": fit.scale},
    )


def _is_undue(whole: Solution, without: Solution) -> bool:
    pairs = zip(whole.user.norms, without.user.norms, strict=True)
    return without.dof == whole.dof and any(larger > _UNDUE * spread for spread, larger in pairs)


def _differ(whole: Solution, without: Solution) -> bool:
    """Whether rejected rows move a standard error by their leverage. The usual errors allow only for their number."""
    if not (whole.scale > 0 and without.scale > 0):
        return True
    pairs = zip(whole.user.norms, without.user.norms, strict=True)
    return not all(math.isclose(whole.scale * a, without.scale * b, rel_tol=_ALIKE) for a, b in pairs)


def _without_rounding(problem: Problem, residuals: Floats, floor: float) -> Floats:
    return np.where(on_curve(problem, residuals, floor), 0.0, residuals)
