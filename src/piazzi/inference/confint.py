"""An interval for each parameter."""

from __future__ import annotations

import math

from piazzi.errors import FormulaError
from piazzi.inference.coefficients import Intervals, critical_value, wald_intervals
from piazzi.inference.profile import profile_intervals
from piazzi.inference.region import region_of
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

METHODS = ("auto", "wald", "profile", "bootstrap")


def confint(problem: Estimation, solution: Solution, level: float, method: str, resamples: int, seed: int) -> Intervals:
    if not isinstance(method, str) or method not in METHODS:
        raise FormulaError(f"method is {method!r}.", 'Use "auto", "wald", "profile" or "bootstrap".')
    if method == "auto":
        return wald_intervals(problem, solution, level) | region_of(problem, solution, level).intervals
    if method == "wald" or math.isnan(critical_value(solution, level) * solution.scale):
        return wald_intervals(problem, solution, level)
    if method == "profile":
        found = profile_intervals(problem, solution, level, problem.free)
    else:
        from piazzi.inference.bootstrap import bootstrap_intervals

        found = bootstrap_intervals(problem, solution, level, resamples, seed)
    return {name: found.get(name, (value, value)) for name, value in solution.params.items()}
