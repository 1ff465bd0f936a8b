"""Intervals for the parameters, by each method."""

from __future__ import annotations

import math
from typing import NamedTuple

from piazzi.errors import FormulaError
from piazzi.inference.coefficients import Intervals, critical_value, wald_intervals
from piazzi.inference.profile import profile_intervals
from piazzi.inference.region import region_of
from piazzi.inference.widening import parameter_directions, stretched, widening
from piazzi.model.parameters import UNBOUNDED
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

METHODS = ("auto", "wald", "profile", "bootstrap")
RESAMPLES = 2000


class Confidence(NamedTuple):
    intervals: Intervals
    method: str  # The one that was used: never "auto".
    unchecked: str = ""  # Why "auto" gave Wald's though they may be wrong.


def confint(
    problem: Estimation, solution: Solution, level: float, method: str, resamples: int = RESAMPLES, seed: int = 0
) -> Confidence:
    found = _with_one_scale(problem, solution, level, method, resamples, seed)
    if not solution.is_widened:
        return found
    intervals, factors = dict(found.intervals), widening(solution, parameter_directions(solution), level)
    for name, factor in zip(solution.user.free, factors.tolist(), strict=True):
        (low, high), (least, most) = intervals[name], problem.parameters.bounds.get(name, UNBOUNDED)
        ends = stretched(solution.user.values[name], (low, high), factor)
        intervals[name] = max(ends[0], min(least, low)), min(ends[1], max(most, high))
    return found._replace(intervals=intervals)


def checked_method(method: str) -> str:
    if not isinstance(method, str) or method not in METHODS:
        raise FormulaError(f"method is {method!r}.", 'Use "auto", "wald", "profile" or "bootstrap".')
    return method


def _with_one_scale(
    problem: Estimation, solution: Solution, level: float, method: str, resamples: int, seed: int
) -> Confidence:
    if checked_method(method) == "auto":
        found, unchecked, *_ = region_of(problem, solution, level)
        return Confidence(wald_intervals(problem, solution, level) | found, "profile" if found else "wald", unchecked)
    if method == "wald" or math.isnan(critical_value(solution, level) * solution.scale):
        return Confidence(wald_intervals(problem, solution, level), "wald")
    if method == "profile":
        found = profile_intervals(problem, solution, level, problem.free)
    elif problem.noise.options.is_sandwich:
        cause = "The bootstrap draws independent errors from the model, and would undo this fit's sandwich errors."
        raise FormulaError(cause, 'Use method="auto", "wald" or "profile".')
    else:
        from piazzi.inference.bootstrap import bootstrap_intervals

        found = bootstrap_intervals(problem, solution, level, resamples, seed)
    return Confidence({name: found.get(name, (value, value)) for name, value in solution.params.items()}, method)
