"""The covariance matrix, and the table of estimates with their tests and intervals."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.errors import FormulaError
from piazzi.inference.widening import widened_tails
from piazzi.kernels.compile import Floats
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

Intervals = dict[str, tuple[float, float]]


class Coefficient(NamedTuple):
    parameter: str
    estimate: float
    stderr: float
    statistic: float
    p_value: float
    low: float
    high: float


def covariance(solution: Solution) -> Floats:
    """In the model's order of parameters: zero for a fixed one, and NaN for one with no standard error."""
    index = {name: j for j, name in enumerate(solution.params)}
    root = np.zeros((len(index), solution.user.root.shape[1]))
    root[[index[name] for name in solution.user.free]] = solution.user.root * solution.scale
    with np.errstate(all="ignore"):
        matrix = root @ root.T
    unknown = [j for j, error in enumerate(solution.stderr.values()) if math.isnan(error)]
    matrix[unknown] = matrix[:, unknown] = math.nan
    return matrix


def critical_value(solution: Solution, level: float) -> float:
    """How many standard errors a two-sided interval reaches."""
    return _critical_value(float(solution.scale_dof), checked_level(level))


def checked_level(level: float) -> float:
    if not (isinstance(level, (float, np.floating)) and 0 < level < 1):
        raise FormulaError(f"level is {level!r}.", "Give a probability between 0 and 1, such as 0.95.")
    return float(level)


@lru_cache(maxsize=256)
def _critical_value(dof: float, level: float) -> float:
    return float(critical_values(dof, level))


def critical_values(dof: Floats | float, level: float) -> Floats:
    """Of Student's t. The degrees of freedom of a known scale are infinite."""
    from scipy import special

    tail = (1 - level) / 2
    return -np.where(np.isinf(dof), special.ndtri(tail), special.stdtrit(dof, tail))


def coefficients(problem: Estimation, solution: Solution, level: float, better: Intervals) -> list[Coefficient]:
    """The intervals are Wald's, but for those in `better`."""
    from scipy import special

    estimates, errors = np.array(list(solution.params.values())), np.array(list(solution.stderr.values()))
    tested = [name not in problem.parameters.fixed and not problem.parameters.penalised for name in solution.params]
    with np.errstate(all="ignore"):
        statistics = np.where(tested, estimates / errors, math.nan)
    dof = solution.scale_dof
    tails = special.ndtr(-abs(statistics)) if math.isinf(dof) else special.stdtr(dof, -abs(statistics))
    if solution.is_widened and better:  # Without those, only the intervals are wanted.
        free = [list(solution.params).index(name) for name in solution.user.free]
        tails[free] = widened_tails(solution, statistics[free])
    reach = np.where(errors == 0, 0.0, critical_value(solution, level) * errors)
    fields = np.array([estimates, errors, statistics, 2 * tails, estimates - reach, estimates + reach])
    rows = zip(solution.params, fields.T.tolist(), strict=True)
    return [Coefficient(name, *row[:4], *better.get(name, row[4:])) for name, row in rows]


def wald_intervals(problem: Estimation, solution: Solution, level: float) -> Intervals:
    return {row.parameter: (row.low, row.high) for row in coefficients(problem, solution, level, {})}
