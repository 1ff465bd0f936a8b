"""The findings that need a look at the whole fit, added to those that the solver made."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator

import numpy as np

from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import AbsentRows
from piazzi.model.domain import evaluate_model
from piazzi.model.problem import SAMPLE, Problem
from piazzi.solve.least_squares import is_linear
from piazzi.solve.patterns import beats_the_mean, is_rounding, keyed_residuals, pattern_score
from piazzi.solve.solution import Finding, Solution

_RARE = 1e-3  # A pattern is reported if chance would give it less often than this.


def findings_of(problem: Problem, solution: Solution) -> tuple[Finding, ...]:
    found = list(solution.findings)
    if solution.dof <= 0 and not solution.known_scale:
        message = "With no more rows than parameters, errors cannot be estimated. Add data, or give sigma."
        found.append(Finding("no_dof", message))
    settings = problem.settings
    if settings.family == "normal" and settings.loss == "squared" and settings.quantile is None and solution.dof > 0:
        # A penalty leaves part of the trend in the residuals on purpose.
        checks = (
            [_sigma_mismatch] if settings.prior or settings.ridge else [_poor_fit, _residual_pattern, _sigma_mismatch]
        )
        found.extend(finding for check in checks if (finding := check(problem, solution)))
    found.extend(_similar_levels(problem))
    if problem.dropped:
        rows = f"{problem.dropped:,} row{'s were' if problem.dropped > 1 else ' was'}"
        reason = " or a weight of zero" if problem.weights and problem.weights.option == "weights" else ""
        found.append(Finding("rows_dropped", f"{rows} left out for a missing value{reason}."))
    return tuple(found)


def _similar_levels(problem: Problem) -> Iterator[Finding]:
    """Only the user can tell a slip, such as Treated and treated, from true levels, such as Aa and AA."""
    for name, levels in problem.coding.levels.items():
        spellings: dict[str, list[str]] = {}
        for level in levels:
            if isinstance(level, str):
                plain = " ".join(unicodedata.normalize("NFKC", level).casefold().split()).strip(".'\"")
                spellings.setdefault(plain, []).append(level)
        if alike := [level for found in spellings.values() if len(found) > 1 for level in found]:
            message = (
                f"The levels {listed(alike)} of {name!r} differ only in case, spacing or punctuation, and were "
                "fitted as different levels. If they are the same, spell them alike."
            )
            yield Finding("similar_levels", message, (name,))


def _poor_fit(problem: Problem, solution: Solution) -> Finding | None:
    if not problem.model.predictors or not solution.tss > 0:
        return None
    searched = not is_linear(problem.model, problem.free)
    if beats_the_mean(solution.rss, solution.tss, solution.nobs, solution.nobs - solution.dof, searched):
        return None
    r2 = 1 - solution.rss / solution.tss
    how = "worse than" if r2 < 0 else "no better than chance would make it, compared with"
    return Finding("poor_fit", f"The fit is {how} the plain mean (R² = {r2:.3g}). Check the model and the columns.")


def _residual_pattern(problem: Problem, solution: Solution) -> Finding | None:
    from scipy import special

    model, at = problem.model, solution.working
    if isinstance(problem.rows, AbsentRows) or not model.predictors or problem.x_sigmas:
        return None
    sample = problem.rows.sample(SAMPLE)
    keyed = keyed_residuals(problem, at.curve, at.curve, problem.root_weight, at.values)
    left, weight = evaluate_model(model, [model.left, problem.root_weight], sample, {})
    if (
        is_rounding(float(keyed[1] @ keyed[1]), float((left * weight) @ (left * weight)))
        or not np.isfinite(keyed).all()
    ):
        return None
    if special.ndtr(-pattern_score(keyed)) > _RARE and _bend_chance(keyed, weight, solution) > _RARE:
        return None
    along = model.predictors if len(model.predictors) == 1 else ()
    message = (
        f"The residuals follow a pattern along {repr(along[0]) if along else 'the fitted values'}, so the model misses "
        "something or the errors are not independent and of one size. The standard errors may be too small."
    )
    return Finding("residual_pattern", message, along)


def _bend_chance(keyed: Floats, weight: Floats, solution: Solution) -> float:
    """The p-value of a low polynomial through the residuals. It sees a bend in far fewer rows than correlation does."""
    from scipy import special

    key, residuals = keyed
    unknowns, added = solution.nobs - solution.dof, 2
    spare = len(key) - unknowns - added
    if spare < 2 or not np.ptp(key) > 0:
        return 1.0
    degree = min(int(unknowns), 4) + added - 1
    basis = np.polynomial.chebyshev.chebvander(2 * (key - key.min()) / np.ptp(key) - 1, degree) * weight[:, None]
    rest = residuals - basis @ np.linalg.lstsq(basis, residuals)[0]
    if len(key) < solution.nobs:  # A sample was not itself fitted, so every term explains some of its noise.
        added = degree + 1
    explained, left = float(residuals @ residuals - rest @ rest), float(rest @ rest)
    return float(special.fdtrc(added, spare, explained / added / (left / spare))) if left > 0 else 0.0


def _sigma_mismatch(problem: Problem, solution: Solution) -> Finding | None:
    from scipy import special

    if not problem.known_scale or special.chdtrc(solution.dof, solution.rss) > _RARE:
        return None
    ratio = math.sqrt(solution.rss / solution.dof)
    if ratio < 1.1:  # With very many rows, a difference too small to matter is still significant.
        return None
    message = (
        f"The residuals are {ratio:.3g} times as large as sigma says (χ² = {solution.rss:.4g} for {solution.dof:.0f} "
        "degrees of freedom). The model or sigma is wrong, and the standard errors are too small."
    )
    return Finding("sigma_mismatch", message)
