"""What a robust fit has to say about its rows."""

from __future__ import annotations

import math

import numpy as np

from piazzi.formula.graph import column
from piazzi.kernels.compile import Floats
from piazzi.model.problem import SAMPLE, Problem
from piazzi.noise.robust.losses import median_scale
from piazzi.noise.robust.reweighting import Settled, rounding_floor
from piazzi.solve.centred import evaluate_at, on_rows, rows_in_memory
from piazzi.solve.least_squares import is_linear
from piazzi.solve.patterns import beats_the_mean, pattern_score
from piazzi.solve.solution import Finding, Solution

_RARE_SCORE = 3.1  # Chance exceeds it once in a thousand fits.
_MOST_SHOWN = 20
_MOST_NAMED = 10_000


def far_rows(deviations: Floats, spread: float) -> np.ndarray:
    return np.abs(deviations) > _cutoff(len(deviations)) * spread


def _cutoff(count: int) -> float:
    """In scales. Normal errors seldom reach it in any row."""
    return max(4.0, math.sqrt(2 * math.log(100 * count)))


def row_findings(
    problem: Problem, solution: Solution, residuals: Floats, deviations: Floats, spread: float
) -> tuple[Finding, ...]:
    """`residuals` are weighted, and zero where they are only rounding. `deviations` are from their centre."""
    yardstick = max(spread, 1.0) if problem.known_scale else spread
    far = far_rows(deviations, yardstick)
    found = (
        _outliers(problem, deviations, far, yardstick, solution.scale == 0),
        _poor_fit(problem, solution, residuals, far),
        _pattern(problem, solution, residuals, far),
        _sigma_mismatch(spread, len(deviations)) if problem.known_scale else None,
    )
    return tuple(finding for finding in found if finding)


def drawn_to_outliers(problem: Problem, residuals: Floats, resistant: Settled) -> tuple[Finding, ...]:
    """A flexible curve can lower the loss by giving up many good rows to reach a few wild ones."""
    p = len(problem.free)
    spread = max(median_scale(residuals, p), median_scale(resistant.residuals, p), rounding_floor(problem) * 1e3)
    here, there = (int(far_rows(r, spread).sum()) for r in (residuals, resistant.residuals))
    if here <= 2 * there + p:
        return ()
    place = ", ".join(f"{name} = {resistant.values[name]:.5g}" for name in problem.free[:_MOST_SHOWN])
    message = (
        f"This is the least loss, but outliers may have drawn the curve: it leaves {here:,} rows far away, "
        f'and one with {place} leaves {there:,}. Try loss="bisquare".'
    )
    return (Finding("rival_optimum", message, problem.free),)


def _outliers(problem: Problem, deviations: Floats, mask: np.ndarray, spread: float, certain: bool) -> Finding | None:
    far, count = np.flatnonzero(mask), len(mask)
    if not len(far):
        return None
    farthest = far[np.argsort(-np.abs(deviations[far]), kind="stable")]
    shown, named = (rows_in_memory(problem).number(np.sort(farthest[:k])).tolist() for k in (_MOST_SHOWN, _MOST_NAMED))
    rows = f"row{'s' * (len(far) > 1)} {', '.join(map(str, shown))}"
    more = f" and {len(far) - len(shown):,} more" if len(far) > len(shown) else ""
    if spread > 0:
        reason = f"The residual{'s are' if len(far) > 1 else ' is'} over {_cutoff(count):.2g} times the robust scale."
    else:
        reason = f"The other {count - len(far):,} rows agree exactly, so the robust scale is zero"
        reason += ", and so are the standard errors." if certain else "."
    message = f"{len(far):,} outlier{'s' * (len(far) > 1)}: {rows}{more}. {reason}"
    return Finding("outliers", message, tuple(map(str, named)))


def _poor_fit(problem: Problem, solution: Solution, residuals: Floats, far: np.ndarray) -> Finding | None:
    """The F test against the mean, on the rows that are not outliers."""
    unknowns, count = solution.nobs - solution.dof, len(far) - int(far.sum())
    if not problem.model.predictors or problem.settings.quantile not in (None, 0.5) or count <= unknowns:
        return None
    left, weight = evaluate_at(problem, [problem.model.left, problem.root_weight], solution.working.values)
    left[far] = weight[far] = 0.0
    deviations, kept = weight * (left - np.average(left, weights=weight * weight)), np.where(far, 0.0, residuals)
    searched = not is_linear(problem.model, problem.free)
    if beats_the_mean(float(kept @ kept), float(deviations @ deviations), count, unknowns, searched):
        return None
    message = "Outliers aside, the fit is no better than chance would make it, compared with the plain mean."
    return Finding("poor_fit", f"{message} Check the model and the columns.")


def _pattern(problem: Problem, solution: Solution, residuals: Floats, far: np.ndarray) -> Finding | None:
    """Whether neighbours fall on the same side of the curve, which neither outliers nor a changing spread can cause."""
    predictors, stride, at = problem.model.predictors, 1 + len(far) // SAMPLE, solution.working
    index = np.arange(0, len(far), stride)
    index = index[~far[index] & (residuals[index] != 0)]
    if not predictors or len(index) < 8:
        return None
    along = predictors if len(predictors) == 1 else ()
    key = evaluate_at(on_rows(problem, index), [column(along[0]) if along else at.curve], at.values)[0]
    signs = np.sign(residuals[index])
    if pattern_score(np.array([key, signs - signs.mean()])) < _RARE_SCORE:
        return None
    message = (
        f"Outliers aside, the residuals follow a pattern along {repr(along[0]) if along else 'the fitted values'}. "
        "The model misses something, the errors are not independent, or rows far out in x have tilted the fit."
    )
    return Finding("residual_pattern", message, along)


def _sigma_mismatch(spread: float, count: int) -> Finding | None:
    # A median deviation is 37% efficient, so its relative error is about 1.17/√n.
    if spread <= max(1.1, 1 + _RARE_SCORE * 1.17 / math.sqrt(count)):
        return None
    message = (
        f"Even without outliers, the residuals are {spread:.3g} times as large as sigma says. The model or sigma is "
        "wrong, and the standard errors are too small. Use `weights` to have the scale estimated."
    )
    return Finding("sigma_mismatch", message)
