"""Widen intervals for responses that each have an estimated scale, or for an estimated correlation.

Each response's share of a variance is freed of the bias of maximum likelihood, and takes Student's t for that
response's own degrees of freedom. Banerjee (1961), Sankhyā A 23, 359-378.
With a correlation, the columns of the root stand in for the responses.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.solve.solution import Solution


def _reaches(solution: Solution, tail: Any) -> Floats:
    """In standard errors, for a quantity that one response alone determines: (..., responses)."""
    from scipy import special

    if solution.freedom is not None:
        return -special.stdtrit(solution.freedom.dofs, tail) * np.sqrt(solution.freedom.biases)
    counts, dofs = np.array([(own.nobs, max(own.dof, 1.0)) for own in solution.own_scales]).T
    return -special.stdtrit(dofs, tail) * np.sqrt(counts / dofs * solution.dof / solution.nobs)


def response_widening(solution: Solution, level: float) -> Floats:
    """For each of `own_scales`, how many times as far it reaches as one common scale would."""
    from scipy import special

    tail = (1 - level) / 2
    return _reaches(solution, tail) / -special.stdtrit(solution.scale_dof if solution.freedom else solution.dof, tail)


def _shares(solution: Solution, directions: Floats) -> Floats:
    """Of the variance of each quantity, given as its gradient times the root: (quantities, responses)."""
    with np.errstate(all="ignore"):
        units = directions / np.hypot.reduce(directions, axis=1, initial=0.0)[:, None]
    if solution.freedom is not None:
        return units * units
    return np.column_stack([(units @ own.share * units).sum(axis=1) for own in solution.own_scales])


def widening(solution: Solution, directions: Floats, level: float) -> Floats:
    excess = _shares(solution, directions) @ (response_widening(solution, level) ** 2 - 1)
    return np.sqrt(1 + np.nan_to_num(excess))


def parameter_directions(solution: Solution) -> Floats:
    return np.eye(len(solution.user.free)) @ solution.user.root


def widened(solution: Solution, level: float) -> Solution:
    """With the covariance of its curve so enlarged that the usual critical value serves."""
    if solution.freedom is not None:
        return replace(
            solution, working=solution.working.with_root(solution.working.root * response_widening(solution, level))
        )
    if not solution.own_scales:
        return solution
    factors = zip(response_widening(solution, level), solution.own_scales, strict=True)
    sizes, turns = np.linalg.eigh(sum((factor**2 - 1) * own.share for factor, own in factors))
    at = solution.working
    return replace(solution, working=at.with_root(at.root @ (turns * np.sqrt(1 + sizes.clip(-1)))))


def stretched(centre: Any, ends: tuple[Any, Any], factor: Any) -> tuple[Any, Any]:
    return centre + factor * (ends[0] - centre), centre + factor * (ends[1] - centre)


def widened_tails(solution: Solution, statistics: Floats) -> Floats:
    """For each free parameter, the tail at which its Wald interval just reaches zero, by bisection of the logarithm."""
    shares, logs = _shares(solution, parameter_directions(solution)), np.full(len(statistics), np.log(0.5))
    for step in 128 * 0.5 ** np.arange(40):
        short = (shares * _reaches(solution, np.exp(logs - step)[:, None]) ** 2).sum(axis=1) < statistics**2
        logs -= step * short
    return np.where(np.isnan(statistics), np.nan, np.exp(logs))
