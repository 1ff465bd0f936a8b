"""Intervals for the curve, and for a new observation, at given rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import column, columns_in
from piazzi.formula.lags import lag_of
from piazzi.formula.links import mean_of
from piazzi.formula.system import OUTPUT
from piazzi.inference.coefficients import critical_value
from piazzi.inference.extrapolation import flag_extrapolation
from piazzi.inference.prediction import RIGHT_SIDE, curve_and_error, new_rows, predictions, response_graph, to_response
from piazzi.inference.quadratic import NEARLY
from piazzi.inference.readings import Reading, is_absolute, root_weights, rows_for_readings
from piazzi.inference.responses import by_response, for_each_output, scale_of_parts
from piazzi.inference.slices import bending, further_slices, moved_along, slices_of
from piazzi.inference.widening import response_widening, stretched, widened
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import UNBOUNDED
from piazzi.noise.base import NewMeans
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.optimum import Coordinates
from piazzi.solve.solution import Solution

Ends = tuple[Floats, Floats]


def interval(
    problem: Estimation, solution: Solution, data: Any, kind: str, level: float, scale: str, sigma: Any, weights: Any
) -> Ends:
    if is_prediction(kind):
        rows, reading = rows_for_readings(problem, data, sigma, weights)
    else:
        rows, reading = new_rows(problem, data, problem.model.predictors), None
    if reading and (system := problem.model.system) and problem.model.is_stacked:  # Weights may follow the responses.
        predicted = zip(system.outputs, predictions(problem, solution, rows, "response"), strict=True)
        own = {name: values for output, values in predicted for name in columns_in(output.left) if not lag_of(name)}
        rows = rows.with_columns(own)
    scale = scale_of_parts(problem.model, scale)
    each = (band(problem, solution, own, kind, level, scale, reading) for own in for_each_output(problem.model, rows))
    low, high = (by_response(problem.model, ends) for ends in zip(*each, strict=True))
    flag_extrapolation(problem, rows)
    return low, high


def is_prediction(kind: str) -> bool:
    if not isinstance(kind, str) or kind not in ("confidence", "prediction"):
        raise FormulaError(f"kind is {kind!r}.", 'Use "confidence" for the curve, or "prediction" for a new reading.')
    return kind == "prediction"


def band(
    problem: Estimation, solution: Solution, rows: Rows, kind: str = "confidence", level: float = 0.95,
    scale: str = "response", reading: Reading | None = None,
) -> Ends:  # fmt: skip
    """(low, high) at rows that are already coded, with no warning of extrapolation.

    New readings have the fit's own `sigma` or `weights`, unless `reading` says otherwise.
    """
    noise, critical, linked = problem.noise, critical_value(solution, level), solution.link != "identity"
    right, error = curve_and_error(problem, solution, rows)
    with np.errstate(all="ignore"):
        reach = critical * error
        ends = right - reach, np.add(right, reach, out=reach)
        if slices := slices_of(problem, solution, level):
            ends = _envelope(problem, solution, rows, ends, slices, critical)
        plain = error
        if not is_prediction(kind):  # Beside the scatter of a reading, a tail's own error is slight.
            ends = _with_tails(problem, solution, rows, ends, error, level)
        elif slices:
            error = np.maximum(right - ends[0], ends[1] - right) / critical
        if solution.is_widened:
            factor = np.where(plain > 0, curve_and_error(problem, widened(solution, level), rows)[1] / plain, 1.0)
            ends, error = stretched(right, ends, factor), error * factor
        if noise.support != UNBOUNDED and not linked:
            ends = np.clip(ends[0], *noise.support), np.clip(ends[1], *noise.support)
        if not is_prediction(kind):
            return _in_units(problem, solution, rows, right, ends, scale)
        if scale != "response" and linked:
            cause = f"A new reading has no value on the {solution.link} scale of the right side."
            raise FormulaError(cause, 'Use scale="response", or kind="confidence".')
        reading = reading or Reading(problem.weights)
        roots, mean = root_weights(problem, solution, rows, right, reading), NewMeans(right, error, *ends, critical)
        if solution.own_scales and not is_absolute(problem, reading):
            roots = roots / _reading_widening(problem, solution, rows, level)
        if linked:
            (value, slope), (low, _), (high, _) = (mean_and_slope(solution, part) for part in (right, *ends))
            mean, solution = NewMeans(value, error * slope, low, high, critical), replace(solution, link="identity")
        ends = noise.reading_limits(solution, mean, roots, reading.whole)
        if is_absolute(problem, reading):
            reach = np.hypot(critical * error, NormalDist().inv_cdf((1 + level) / 2) / roots)
            ends = right - reach, right + reach
        return _in_units(problem, solution, rows, mean.value, ends, scale)


def _reading_widening(problem: Estimation, solution: Solution, rows: Rows, level: float) -> Floats:
    assert problem.model.system is not None
    factors = dict(zip((own.response for own in solution.own_scales), response_widening(solution, level), strict=True))
    each = [factors.get(output.response, 1.0) for output in problem.model.system.outputs]
    return np.array(each)[rows[OUTPUT].astype(np.int64)]


def _envelope(
    problem: Estimation, solution: Solution, rows: Rows, ends: Ends, slices: Sequence[Coordinates], critical: float
) -> Ends:
    for at in slices:
        middle, spread = curve_and_error(problem, replace(solution, working=at), rows)
        ends = np.fmin(ends[0], middle - critical * spread), np.fmax(ends[1], middle + critical * spread)
    return ends


def _with_tails(problem: Estimation, solution: Solution, rows: Rows, ends: Ends, error: Floats, level: float) -> Ends:
    """Widen the band in the rows where the delta method fails, which its standard error shows by not holding steady."""
    critical, change = critical_value(solution, level), np.zeros(rows.count)
    for name, side in itertools.product(bending(problem, solution), (-1, 1)):
        at = moved_along(problem, solution.working, name, side * critical * solution.scale)
        moved = curve_and_error(problem, replace(solution, working=at), rows)[1]
        change = np.fmax(change, np.abs(moved / error - 1) / 2)  # About how far an end moves, in reaches.
    if not len(bent := np.flatnonzero((change > NEARLY) & (error > 0))):
        return ends
    slices, near, wider = further_slices(problem, solution, level), (ends[0][bent], ends[1][bent]), []
    if problem.evaluator.compiled:
        far: Sequence[Floats] = _envelope(problem, solution, rows.take(bent), near, slices, critical)
    else:  # It may need every row.
        far = tuple(end[bent] for end in _envelope(problem, solution, rows, ends, slices, critical))
    for end, before, after in zip(ends, near, far, strict=True):
        # The change is phased in, so that the band stays continuous.
        share = np.clip(np.minimum(change[bent], np.abs(after - before) / (critical * error[bent])) / NEARLY - 1, 0, 1)
        wider.append(end.copy())
        wider[-1][bent] = np.where(share > 0, before + share * (after - before), before)
    return wider[0], wider[1]


def mean_and_slope(solution: Solution, right: Floats) -> Floats:
    """The expected left side at these values of the right, and its derivative."""
    mean = mean_of(column(RIGHT_SIDE), solution.link)
    return evaluate([mean, *gradient(mean, [column(RIGHT_SIDE)])], Rows({RIGHT_SIDE: right}, len(right)))


def _in_units(problem: Estimation, solution: Solution, rows: Rows, right: Floats, ends: Ends, scale: str) -> Ends:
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
