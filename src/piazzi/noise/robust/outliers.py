"""What a robust fit has to say about its rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from piazzi.formula.graph import ONE
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE
from piazzi.model.problem import Problem
from piazzi.noise.checks import (
    RARE_SCORE,
    neighbours_agree,
    outlier_cutoff,
    outliers,
    poor_fit,
    residual_pattern,
    search_breadth,
    sigma_mismatch,
)
from piazzi.noise.evidence import Check, evidence_of, failures
from piazzi.noise.robust.losses import median_scale
from piazzi.noise.robust.reweighting import Settled, rounding_floor
from piazzi.solve.acceptance import ordered_residual
from piazzi.solve.optimum import Coordinates, Finding, Optimum

_ASIDE = "Outliers aside, the"
_PATTERN = ". The model misses something, the errors are not independent, or rows far out in x have tilted the fit."
_MOST_SHOWN = 20


def far_rows(deviations: Floats, spread: float) -> np.ndarray:
    return np.abs(deviations) > _cutoff(len(deviations)) * spread


def _cutoff(count: int) -> float:
    """In scales. Normal errors seldom reach it in any row."""
    return max(4.0, math.sqrt(2 * math.log(100 * count)))


def row_findings(
    problem: Problem, optimum: Optimum, residuals: Floats, deviations: Floats, spread: float, certain: bool,
    central: bool = True,
) -> tuple[Finding, ...]:  # fmt: skip
    """`residuals` are weighted, and zero where they are only rounding. `deviations` are from their centre.

    `certain` says that the standard errors are zero, and `central` that the curve is meant to pass through the middle.
    """
    yardstick = max(spread, 1.0) if problem.known_scale else spread
    far = _confirmed(deviations, far_rows(deviations, yardstick), optimum.effective, float(problem.known_scale))
    checks: list[Check] = []
    if problem.model.predictors:
        checks += _poor_fit(problem, optimum, residuals, far) if central and problem.model.left.has_data else ()
        checks += _pattern(problem, optimum.working, residuals, far)
    if problem.known_scale:  # A median deviation is 37% efficient, so its relative error is about 1.17/√n.
        ratio = np.array([spread])
        checks.append(sigma_mismatch(ratio, ratio > 1 + RARE_SCORE * 1.17 / math.sqrt(len(far)), _ASIDE))
    return (*_outliers(problem, deviations, far, yardstick, certain), *failures(checks))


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


def _outliers(problem: Problem, deviations: Floats, far: np.ndarray, spread: float, certain: bool) -> Iterator[Finding]:
    if not far.any():
        return
    if spread > 0:
        least = np.abs(deviations[far]).min() / spread
        reason = f"The residual{'s are at least' if far.sum() > 1 else ' is'} {least:.3g} times the robust scale."
    else:
        reason = f"The other {len(far) - far.sum():,} rows agree exactly, so the robust scale is zero"
        reason += ", and so are the standard errors." if certain else "."
    rows, index = problem.loaded, np.flatnonzero(far)
    yield outliers(rows.number(index), deviations[far], reason, problem.replicate_names(rows, index))


def _confirmed(deviations: Floats, far: np.ndarray, unknowns: float, least: float) -> np.ndarray:
    """A median of few rows is often far too small, so far rows must also stand out from the spread of the others."""
    for _ in range(2):  # Those that are cleared go back in, and so weigh in the test of the rest.
        rest, dof = deviations[~far], len(far) - np.count_nonzero(far) - unknowns
        if len(rest) < len(far) and dof > 0:
            spread = max(math.sqrt(rest @ rest / dof * (1 + unknowns / len(rest))), least)
            far = far & (np.abs(deviations) > outlier_cutoff(len(far), dof) * spread)
    return far


def _poor_fit(problem: Problem, optimum: Optimum, residuals: Floats, far: np.ndarray) -> Iterator[Check]:
    """The F test against the mean, on the rows that are not outliers."""
    if (dof := len(far) - int(far.sum()) - optimum.effective) <= 0:
        return
    left, weight = problem.evaluate([problem.model.left, problem.root_weight])
    left[far] = weight[far] = 0.0
    deviations, kept = weight * (left - (weight * weight) @ left / (weight @ weight)), np.where(far, 0.0, residuals)
    gain = np.array([deviations @ deviations / (kept @ kept) - 1]) * dof
    breadth = search_breadth(evidence_of(problem, optimum.working, len(far), dof, optimum.cost))
    yield poor_fit(gain, optimum.effective - 1, dof, breadth, _ASIDE)


def _pattern(problem: Problem, at: Coordinates, residuals: Floats, far: np.ndarray) -> Iterator[Check]:
    """Whether neighbours fall on the same side of the curve, which neither outliers nor a changing spread can cause."""
    index = np.arange(0, len(far), 1 + len(far) // SAMPLE)
    index = index[~far[index] & (residuals[index] != 0)]
    if len(index) >= 8:
        key = problem.on_rows(index).evaluate(ordered_residual(problem.model, at.curve, ONE)[:1], at.values)
        signs = np.sign(residuals[index])
        yield residual_pattern(
            problem, neighbours_agree(key, (signs - signs.sum() / len(signs))[None]), _PATTERN, _ASIDE
        )
