"""A typing error must not choose the formula. With thousands to try, one always has a spike to suit it."""

from __future__ import annotations

import math

import numpy as np

from piazzi.choice.candidates import Candidate, Contest
from piazzi.kernels.compile import Integers
from piazzi.kernels.rows import SAMPLE

_FEWEST_ROWS, _MOST_STRAYS = 10, 0.05
_FAR = 6.0  # Robust standard deviations.
_ABSORBED = 0.8  # A leverage.
_ODDS = 6.0  # Against a table having any stray row, as a score.
_KEPT = 12


def suspects(contest: Contest) -> Integers:
    """The rows that the best fit misses by far, or else one that it may have bent to."""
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
    sizes = np.abs(residuals - np.median(residuals)) / np.sqrt(np.maximum(1 - leverage, 1 - _ABSORBED))
    if len(far := np.flatnonzero(sizes > _FAR * 1.483 * np.median(sizes))):
        return far[np.argsort(-sizes[far])][: math.ceil(_MOST_STRAYS * count)]
    y, bent = problem.loaded[problem.model.responses[0]], np.flatnonzero(leverage > _ABSORBED)
    return bent[np.argsort(-np.abs(y[bent] - np.median(y)))][:1]


def are_strays(whole: Contest, rest: Contest) -> bool:
    """Whether the data is likelier if the rows that `rest` lacks could have been anywhere in the range of y."""
    problem = whole.problem
    low, high = problem.column_range(problem.model.responses[0])
    each = 2 * math.log(problem.rows.count * (high - low))
    price = _ODDS + each * (problem.rows.count - rest.problem.rows.count)
    return bool(rest.found) and _full_score(rest) + price < _full_score(whole)


def _full_score(contest: Contest) -> float:
    best = contest.leader
    return best.score - best.misfit - 2 * best.fit.loglik + contest.offset


def refitted(whole: Contest, rest: Contest) -> Contest:
    """The leading models of `rest`, with its scores, fitted to every row. Their findings then name the strays."""
    contest = Contest(whole.problem, rest.scale, False)
    contest.left_out = dict(rest.left_out)
    leading: list[Candidate] = sorted(rest.found.values(), key=lambda each: each.score)
    for each in leading[:_KEPT]:
        contest.enter(each.model, each.fit.params, each.price)
        if each.model in contest.found:
            contest.found[each.model] = contest.found[each.model]._replace(misfit=each.misfit)
    contest.left_out |= dict.fromkeys((each.model for each in leading[_KEPT:]), "it was far behind")
    return contest if contest.found else whole
