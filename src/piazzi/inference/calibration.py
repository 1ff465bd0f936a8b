"""Inverse prediction: the x at which a reading was taken.

The interval holds every x, on both sides of the root, whose own interval holds the reading. For a
straight line that is Fieller's interval, and exact.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import DataError, FitError, FormulaError
from piazzi.formula.calculus import gradient, is_opaque
from piazzi.formula.comparisons import without_comparisons
from piazzi.formula.graph import column, columns_in
from piazzi.formula.links import mean_of
from piazzi.formula.names import find_column, listed
from piazzi.inference.bands import band, is_prediction, mean_and_slope
from piazzi.inference.coefficients import checked_level, critical_value
from piazzi.inference.estimate import Estimate
from piazzi.inference.extrapolation import flag_extrapolation
from piazzi.inference.prediction import curve_and_error, new_rows, response_graph, right_side, to_response
from piazzi.inference.readings import Reading, deviations, root_weights, rows_for_readings
from piazzi.inference.roots import (
    Function,
    across_holes,
    close_in,
    first_outside,
    grid_over,
    onward,
    point_by_point,
    roots_along,
    roots_onward,
    walk_until,
)
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import UNBOUNDED, finite_number
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

_MOST_SHOWN = 6


class Line(NamedTuple):
    """The fitted curve along one predictor, with the others held."""

    problem: Estimation
    solution: Solution
    name: str
    held: Rows  # One row.
    scale: str

    def rows(self, x: Floats) -> Rows:
        columns = {name: np.broadcast_to(values, len(x)) for name, values in self.held.columns().items()}
        return Rows(columns | {self.name: x}, len(x))

    def guarded(self, function: Function) -> Function:
        if self.problem.model.system:
            return across_holes(function, float(np.ptp(self.problem.column_range(self.name))))
        return function if self.problem.evaluator.compiled else point_by_point(function)

    def inner_response(self, rows: Rows) -> str | None:
        """The response, if readings are in its own units and these rows lack it: the left side is a function of it."""
        own = self.problem.model.own_response
        is_inner = self.scale == "response" and own not in rows.names and response_graph(self.problem, self.solution)
        return own if is_inner else None

    def predict(self, x: Floats) -> Floats:
        rows = self.rows(x)
        right = right_side(self.problem, self.solution, rows)[0]
        return to_response(self.problem, self.solution, rows, right, self.scale)


class Inversion(NamedTuple):
    """The options of `Fit.invert`."""

    level: float
    at: Mapping[str, Any]
    within: Any
    kind: str | None
    replicates: Any
    sigma: Any
    weights: Any
    scale: str


class Inverted(NamedTuple):
    """An entry for each reading. Only one with a single root has numbers."""

    numbers: Floats  # (4, readings): value, standard error, low and high.
    counts: Integers  # Of its roots.
    roots: Floats  # Those of all the readings, in turn.
    searched: tuple[float, float]
    reached: tuple[float, float]  # The least and the most that the curve gives there.


def invert(problem: Estimation, solution: Solution, y: float, options: Inversion) -> Estimate:
    y, (line, kind, reading) = finite_number(y, "y"), line_for(problem, solution, options)
    numbers, _, roots, (low, high), (least, most) = inverted(line, np.array([y]), options, kind, reading)
    if len(roots) > 1:
        shown = ", ".join(f"{root:.6g}" for root in roots[:_MOST_SHOWN]) + " and more" * (len(roots) > _MOST_SHOWN)
        raise FitError(
            f"The curve gives {y:g} at several values of {line.name!r}: {shown}.",
            "Choose among these roots with within=(low, high).",
        )
    if not len(roots):
        raise FitError(
            f"The curve never reaches {y:g}, so there is no root: for {line.name!r} from {low:g} to {high:g} it stays "
            f"between {least:.6g} and {most:.6g}.",
            "Check the reading and its units, or look elsewhere with within=(low, high).",
        )
    outside, (value, error, low, high) = flag_extrapolation(problem, line.rows(roots)), numbers[:, 0].tolist()
    return Estimate(value, error, low, high, options.level, line.name, outside, problem.coding.origins.get(line.name))


def line_for(problem: Estimation, solution: Solution, options: Inversion) -> tuple[Line, str, Reading | None]:
    """The curve to solve along, the kind of its band, and what is known of a new reading."""
    level, at, _, kind, replicates, sigma, weights, scale = options
    if problem.evaluator.coupled:
        cause = "The model function's value in one row depends on the other rows, so it cannot be inverted."
        raise FitError(cause, "Write it so that each row stands alone.")
    if not (hasattr(replicates, "__index__") and np.ndim(replicates) == 0 and replicates >= 1):
        raise FormulaError(f"replicates is {replicates!r}.", "Give the number of readings that y is the mean of.")
    if kind is None:  # A probability is no reading: a single trial gives 0 or 1.
        kind = "confidence" if problem.noise.is_probability and weights is None else "prediction"
    checked_level(level)
    name = unknown_predictor(problem, at)
    given = {**at, name: problem.column_range(name)[0]}
    if is_prediction(kind):
        held, reading = rows_for_readings(problem, given, sigma, weights)
        reading = reading._replace(replicates=int(replicates), whole=False)
    else:
        held, reading = new_rows(problem, given, problem.model.predictors), None
    if held.count != 1 or not held.all_finite():
        raise DataError(
            "`at`, `sigma` and `weights` must give one value for each column.", "Give none that is missing."
        )
    return Line(problem, solution, name, held, scale), kind, reading


def inverted(line: Line, y: Floats, options: Inversion, kind: str, reading: Reading | None) -> Inverted:
    """The root inside the fitted range, or else the one that the curve reaches by running on from an end."""
    least, most = UNBOUNDED if options.within is None else _limits(line, options.within)
    low, high = line.problem.column_range(line.name)
    low, high = least if least > -math.inf else min(low, most), most if most < math.inf else max(high, least)
    with np.errstate(all="ignore"):
        curve, grid = line.guarded(line.predict), grid_over(low, high)
        values = curve(grid)
        found, finite = [roots_along(curve, grid, values, y)], values[np.isfinite(values)]
        if len(rest := np.flatnonzero(np.bincount(found[0][0], minlength=len(y)) == 0)):
            noise = max(1e-9, 100 * line.problem.evaluator.precision) * np.ptp(
                np.quantile(finite, [0.02, 0.98]) if len(finite) else 0
            )
            for start, side in ((low, -1), (high, 1)):
                which, roots = roots_onward(curve, onward(start, side, low, high), y[rest], noise)
                allowed = (least <= roots) & (roots <= most)
                found.append((rest[which[allowed]], roots[allowed]))
        which, roots = map(np.concatenate, zip(*found, strict=True))
        counts, numbers = np.bincount(which, minlength=len(y)), np.full((4, len(y)), math.nan)
        single, only = which[counts[which] == 1], roots[counts[which] == 1]
        if len(single):
            errors = partial(_standard_errors, line, y=y[single], reading=reading)
            numbers[:2, single] = only, (line.guarded(errors) if line.problem.model.system else errors)(only)
            if math.isfinite(critical_value(line.solution, options.level)):
                numbers[2:, single] = _intervals(line, only, y[single], kind, options.level, reading)
        reached = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    return Inverted(numbers, counts, roots[np.argsort(which, kind="stable")], (low, high), reached)


def unknown_predictor(problem: Estimation, given: Mapping[str, Any]) -> str:
    if problem.model.is_stacked:
        cause = "The model has several responses, and only a curve of one can be inverted."
        raise DataError(
            cause, "Fit the response that was read by itself, with any parameters that it cannot tell held."
        )
    predictors = without_comparisons(problem.model.predictors)
    known = without_comparisons(name for name in problem.rows.names if name.isprintable())
    supplied = {find_column(name, known) for name in given}
    missing = [name for name in predictors if name not in supplied]
    numbers = [name for name in missing if name in problem.model.predictors and name not in problem.coding.levels]
    if not numbers:
        cause = "There is no predictor to solve for: each is a category or is given in `at`."
        raise DataError(cause if predictors else "The model has no predictor to solve for.", "Leave a number open.")
    if len(missing) > 1:
        example = ", ".join(f"{name!r}: ..." for name in missing[:_MOST_SHOWN] if name != numbers[0])
        raise DataError(
            f"One reading cannot tell {listed(missing)}.", f"Give all but one of them, as in at={{{example}}}."
        )
    return numbers[0]


def _limits(line: Line, within: Any) -> tuple[float, float]:
    """`within` in the fit's numbers."""
    try:
        low, high = (
            open_end
            if end is None or end == open_end
            else float(new_rows(line.problem, {line.name: end}, [line.name])[line.name][0])
            for end, open_end in zip(within, UNBOUNDED, strict=True)
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise FormulaError(f"within is {within!r}.", "Give (low, high), with None for an open end.")
    return low, high


def _standard_errors(line: Line, x: Floats, y: Floats, reading: Reading | None) -> Floats:
    """The errors of the curve and of the reading, over the slope of the equation that the root solves."""
    problem, solution, rows = line.problem, line.solution, line.rows(x)
    right, error = curve_and_error(problem, solution, rows)
    mean, stretch = mean_and_slope(solution, right)
    error = error * stretch
    if reading is not None:
        roots = root_weights(problem, solution, rows, right, reading)
        error = np.hypot(error, deviations(problem, solution, mean, roots, reading))
    return error / np.abs(_slope(line, rows, y))


def reading_scatter(line: Line, x: Floats, y: Floats, reading: Reading) -> Floats:
    """The standard deviation of a reading y at each x, in its own units."""
    problem, solution, rows = line.problem, line.solution, line.rows(x)
    right = right_side(problem, solution, rows)[0]
    roots = root_weights(problem, solution, rows, right, reading)
    found = deviations(problem, solution, mean_and_slope(solution, right)[0], roots, reading)
    if own := line.inner_response(rows):
        slope = gradient(problem.model.left, [column(own)])
        stretch = problem.evaluator.evaluate(slope, rows.with_columns({own: y}), solution.working.values)[0]
        return found / np.abs(stretch)
    return found


def _slope(line: Line, rows: Rows, y: Floats) -> Floats:
    problem, solution = line.problem, line.solution
    equation = mean_of(solution.working.curve, solution.link)
    if own := line.inner_response(rows):
        # The left side may hold x too, as y/x does.
        equation, rows = equation - problem.model.left, rows.with_columns({own: y})
    return problem.evaluator.evaluate(gradient(equation, [column(line.name)]), rows, solution.working.values)[0]


def _intervals(line: Line, roots: Floats, y: Floats, kind: str, level: float, reading: Reading | None) -> Floats:
    """The band is tabulated over the fitted range, and as far beyond it as any reading needs."""

    @line.guarded
    def limits(x: Floats) -> Floats:
        return np.array(band(line.problem, line.solution, line.rows(x), kind, level, line.scale, reading))

    low, high = line.problem.column_range(line.name)
    places = grid_over(low, high)
    table = limits(places)
    for start, side in ((high, 1), (low, -1)):
        path, edge = onward(start, side, low, high)[1:], table[:, -1 if side > 0 else 0]
        if (reaching := (side * (roots - start) > 0) | ((edge[0] <= y) & (y <= edge[1]))).any():
            starts, wanted = (side * path).searchsorted(side * roots[reaching], "right"), y[reaching]
            beyond = walk_until(limits, path, partial(_lets_go, starts, wanted))
            places = np.append(places[::side], path[: beyond.shape[1]])[::side]
            table = np.hstack([table[:, ::side], beyond])[:, ::side]
    ends = np.array([_ends(limits, places[::side], table[:, ::side], roots, y, side) for side in (-1, 1)])
    if _is_straight(line):  # The slope may be zero, or of the other sign, so far values on both sides fit the reading.
        ends[:, np.isinf(ends).any(axis=0)] = np.array(UNBOUNDED)[:, None]
    return ends


def _lets_go(starts: Integers, y: Floats, table: Floats) -> bool:
    length = table.shape[1]
    return bool(starts.max() < length and (first_outside(table[0], table[1], starts, y) < length).all())


def _ends(limits: Function, path: Floats, table: Floats, roots: Floats, y: Floats, side: int) -> Floats:
    """Where along the path, from each root on, the band lets go of its reading."""
    starts = (side * path).searchsorted(side * roots, "right")
    stops = first_outside(table[0], table[1], starts, y)
    ends, last = np.full(len(y), side * math.inf), np.minimum(stops, len(path) - 1)
    overflowed = np.isnan(table[0, last]) & (table[1, last - 1] - table[0, last - 1] > 1e100)
    which = np.flatnonzero((stops < len(path)) & ~overflowed)
    stops, roots, y = stops[which], roots[which], y[which]
    above = y > table[1, stops]

    def margins(band: Floats, live: Any) -> Floats:
        """How far within the band the readings are, from the edge that they leave it by."""
        under, over = band[1] - y[live], y[live] - band[0]
        own, other = np.where(above[live], under, over), np.where(above[live], over, under)
        return np.where(other >= 0, own, np.minimum(own, other))

    inner, at_inner = path[stops - 1], margins(table[:, stops - 1], slice(None))
    if len(close := np.flatnonzero(stops == starts[which])):  # The root itself is the last place known to hold.
        inner[close], at_inner[close] = roots[close], np.fmax(margins(limits(roots[close]), close), 0.0)
    at_outer = margins(table[:, stops], slice(None))
    ends[which] = close_in(lambda x, live: margins(limits(x), live), inner, path[stops], at_inner, at_outer)[0]
    return ends


def _is_straight(line: Line) -> bool:
    slope = gradient(line.solution.working.curve, [column(line.name)])
    return not is_opaque(line.solution.working.curve) and line.name not in columns_in(*slope)
