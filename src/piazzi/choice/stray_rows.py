"""A typing error must not choose the formula. With thousands to try, one always has a spike to suit it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from piazzi.choice.candidates import Contest
from piazzi.kernels.compile import Integers
from piazzi.kernels.rows import SAMPLE
from piazzi.noise.robust.losses import median_scale

_FEWEST_ROWS, _MOST_STRAYS = 10, 0.05
_FAR = 6.0  # Robust standard deviations.
_ABSORBED = 0.8  # A leverage.
_ODDS = 6.0  # Against a table having any stray row, as a score.
_KEPT = 12


def suspects(contest: Contest) -> Integers:
    """The rows that the best fit misses by far, and one that it may have bent to."""
    problem, none = contest.problem, np.empty(0, np.int64)
    count = problem.rows.count
    if not (contest.found and problem.noise.quadratic and _FEWEST_ROWS <= count <= SAMPLE) or contest.in_full:
        return none
    best = contest.leader
    if best.fit.rss <= 1e6 * contest.least_rss:
        return none
    residuals, jacobian = best.problem.residuals(best.fit.params), best.problem.jacobian(best.fit.params)
    if not np.isfinite(jacobian).all():
        return none
    leverage = np.sum(np.linalg.qr(jacobian.T)[0] ** 2, axis=1)
    sizes = np.abs(residuals - np.median(residuals))
    far = np.flatnonzero(sizes > _FAR * median_scale(sizes))
    y, bent = problem.loaded[problem.model.responses[0]], np.flatnonzero(leverage > _ABSORBED)
    worst = far[np.argsort(-sizes[far])][: math.ceil(_MOST_STRAYS * count)]
    return np.union1d(worst, bent[np.argsort(-np.abs(y[bent] - np.median(y)))][:1])


def strays(whole: Contest, rest: Contest, rows: Integers) -> Integers:
    """Those of the rows that `rest` lacks that are far from its curve, if they are likelier to lie just anywhere."""
    if not rest.found:
        return rows[:0]
    problem, best = whole.problem, rest.leader
    residuals = replace(best.problem, rows=problem.loaded.take(rows)).residuals(best.fit.params)
    far = rows[np.abs(residuals) > _FAR * best.fit.sigma]
    low, high = problem.column_range(problem.model.responses[0])
    count = problem.rows.count
    price = _ODDS + 2 * math.log(count * (high - low)) * len(far)
    return far if _score(rest, count - len(far)) + price < _score(whole, count) else far[:0]


def _score(contest: Contest, count: int) -> float:
    """The leader's, with its whole log-likelihood, as if it had so many rows."""
    best = contest.leader
    return best.score - best.misfit + (contest.offset - 2 * best.fit.loglik) * count / best.fit.nobs


def refitted(whole: Contest, rest: Contest) -> Contest:
    """The leading models of `rest`, with its scores, fitted to every row. Their findings then name the strays."""
    contest = Contest(whole.problem, rest.scale, False)
    contest.left_out = dict(rest.left_out)
    leading = rest.by_score()
    for each in leading[:_KEPT]:
        contest.enter(each.model, each.fit.params, each.price)
        if each.model in contest.found:
            contest.found[each.model] = contest.found[each.model]._replace(misfit=each.misfit)
    contest.left_out |= dict.fromkeys((each.model for each in leading[_KEPT:]), "it was far behind")
    return contest if contest.found else whole
