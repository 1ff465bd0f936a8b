"""Intervals for the curve, and for a new observation, at given rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import column
from piazzi.inference.coefficients import critical_value
from piazzi.inference.extrapolation import flag_extrapolation
from piazzi.inference.prediction import RIGHT_SIDE, curve_and_error, new_rows, norms, response_graph, to_response
from piazzi.inference.readings import (
    Reading,
    deviations,
    family_limits,
    reach_of_reading,
    root_weights,
    rows_for_readings,
)
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.problem import Problem
from piazzi.noise.families.families import LINKS, mean_of
from piazzi.solve.solution import Solution

Ends = tuple[Floats, Floats]


def interval(
    problem: Problem, solution: Solution, data: Any, kind: str, level: float, scale: str, sigma: Any, weights: Any
) -> Ends:
    if is_prediction(kind):
        rows, reading = rows_for_readings(problem, data, sigma, weights)
    else:
        rows, reading = new_rows(problem, data, problem.model.predictors), None
    ends = band(problem, solution, rows, kind, level, scale, reading)
    flag_extrapolation(problem, rows)
    return ends


def is_prediction(kind: str) -> bool:
    if not isinstance(kind, str) or kind not in ("confidence", "prediction"):
        raise FormulaError(f"kind is {kind!r}.", 'Use "confidence" for the curve, or "prediction" for a new reading.')
    return kind == "prediction"


def band(
    problem: Problem, solution: Solution, rows: Rows, kind: str = "confidence", level: float = 0.95,
    scale: str = "response", reading: Reading | None = None,
) -> Ends:  # fmt: skip
    """(low, high) at rows that are already coded, with no warning of extrapolation.

    New readings have the fit's own `sigma` or `weights`, unless `reading` says otherwise.
    """
    family = problem.settings.family
    right, error = curve_and_error(problem, solution, rows)
    with np.errstate(all="ignore"):
        reach = critical_value(solution, level) * error
        if is_prediction(kind):
            reading = reading or Reading(problem.weights)
            roots = root_weights(problem, solution, rows, right, reading)
            if family in LINKS:
                if scale != "response" and solution.link != "identity":
                    cause = f"A new reading has no value on the {solution.link} scale of the right side."
                    raise FormulaError(cause, 'Use scale="response", or kind="confidence".')
                ends = _family_readings(problem, solution, right, error, roots, reading, level)
                return _in_units(problem, solution._replace(link="identity"), rows, ends[0], ends, scale)
            reach = norms(np.array([reach, reach_of_reading(problem, solution, roots, reading, level)]))
        ends = right - reach, right + reach
        if family in LINKS and solution.link == "identity":
            ends = _within_range(family, ends)
        return _in_units(problem, solution, rows, right, ends, scale)


def mean_and_slope(solution: Solution, right: Floats) -> Floats:
    """The expected left side at these values of the right, and its derivative."""
    mean = mean_of(column(RIGHT_SIDE), solution.link)
    return evaluate([mean, *gradient(mean, [column(RIGHT_SIDE)])], Rows({RIGHT_SIDE: right}, len(right)))


def _within_range(family: str, ends: Ends) -> Ends:
    top = 1.0 if family == "binomial" else math.inf
    return np.clip(ends[0], 0.0, top), np.clip(ends[1], 0.0, top)


def _family_readings(
    problem: Problem, solution: Solution, right: Floats, error: Floats, roots: Floats, reading: Reading, level: float
) -> Ends:
    family, critical, weight = problem.settings.family, critical_value(solution, level), roots * roots
    mean, slope = mean_and_slope(solution, right)
    least, most = _within_range(
        family,
        (mean_and_slope(solution, right - critical * error)[0], mean_and_slope(solution, right + critical * error)[0]),
    )
    if family != "gamma" and not reading.whole:  # The limits of the score test, as in Wilson's interval.
        scatter = critical * deviations(problem, solution, mean, roots, reading)
        return mean - np.hypot(scatter, mean - least), mean + np.hypot(scatter, most - mean)
    low, high = family_limits(family, solution, mean, error * slope, weight, level)
    if family != "gamma":
        least, most = np.ceil(least * weight) / weight, np.floor(most * weight) / weight
    # Where the mean is hardly known, two moments say too little: a reading may be anything that the mean may be.
    return np.minimum(low, least), np.maximum(high, most)


def _in_units(problem: Problem, solution: Solution, rows: Rows, right: Floats, ends: Ends, scale: str) -> Ends:
    """Carry an interval about `right` to the response's units. An end that crosses a pole, as of 1/y, is infinite."""
    low, high = (to_response(problem, solution, rows, end, scale) for end in ends)
    node = response_graph(problem, solution)
    if low is ends[0] or node is None:
        return low, high
    nodes = [node, *gradient(node, [column(RIGHT_SIDE)])]
    centre, slope = evaluate(nodes, rows.with_columns({RIGHT_SIDE: right}))
    low, high = np.where(slope < 0, high, low), np.where(slope < 0, low, high)
    known = ~np.isnan(centre) & ~np.isnan(ends[0])
    slack = 1e-12 * np.abs(np.nan_to_num(centre))
    low, high = np.where(low <= centre + slack, low, -math.inf), np.where(high >= centre - slack, high, math.inf)
    return np.where(known, low, math.nan), np.where(known, high, math.nan)
