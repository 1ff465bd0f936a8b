"""Inverse prediction: the x at which a reading was taken.

The interval holds every x, on both sides of the root, whose own interval holds the reading. For a
straight line that is Fieller's interval, and exact.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import DataError, FitError, FormulaError
from piazzi.formula.calculus import gradient, is_opaque
from piazzi.formula.graph import column, columns_in
from piazzi.formula.links import mean_of
from piazzi.formula.names import find_column, listed
from piazzi.inference.bands import band, is_prediction, mean_and_slope
from piazzi.inference.coefficients import critical_value
from piazzi.inference.derived import Estimate
from piazzi.inference.extrapolation import flag_extrapolation
from piazzi.inference.prediction import curve_and_error, new_rows, response_graph, right_side, to_response
from piazzi.inference.readings import Reading, deviations, root_weights, rows_for_readings
from piazzi.inference.roots import Function, edge, onward, point_by_point, roots_between, roots_beyond, walk_until
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import UNBOUNDED, finite_number, named_values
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
        return function if self.problem.evaluator.compiled else point_by_point(function)

    def predict(self, x: Floats) -> Floats:
        rows = self.rows(x)
        right = right_side(self.problem, self.solution, rows)[0]
        return to_response(self.problem, self.solution, rows, right, self.scale)


def invert(
    problem: Estimation, solution: Solution, y: float, level: float, at: Mapping[str, Any] | None, within: Any,
    kind: str | None, replicates: int, sigma: Any, weights: Any, scale: str,
) -> Estimate:  # fmt: skip
    if problem.evaluator.coupled:
        cause = "The model function's value in one row depends on the other rows, so it cannot be inverted."
        raise FitError(cause, "Write it so that each row stands alone.")
    if np.ndim(y):
        remedy = "Call invert for each. For repeated readings of one sample, give their mean and `replicates`."
        raise DataError("y must be a single reading.", remedy)
    if not (hasattr(replicates, "__index__") and replicates >= 1):
        raise FormulaError(f"replicates is {replicates!r}.", "Give the number of readings that y is the mean of.")
    y, given = finite_number(y, "y"), {str(key).strip(): value for key, value in named_values("at", at).items()}
    if kind is None:  # A probability is no reading: a single trial gives 0 or 1.
        kind = "confidence" if problem.noise.is_probability and weights is None else "prediction"
    known = math.isfinite(critical_value(solution, level))

    name = _unknown_predictor(problem, given)
    given[name] = problem.column_range(name)[0]
    if is_prediction(kind):
        held, reading = rows_for_readings(problem, given, sigma, weights)
        reading = reading._replace(replicates=int(replicates), whole=False)
    else:
        held, reading = new_rows(problem, given, problem.model.predictors), None
    if held.count != 1 or not held.all_finite():
        raise DataError(
            "`at`, `sigma` and `weights` must give one value for each column.", "Give none that is missing."
        )

    line = Line(problem, solution, name, held, scale)
    with np.errstate(all="ignore"):
        root = _only_root(line, y, within)
        error = _standard_error(line, root, y, reading)
        low, high = _interval(line, root, y, kind, level, reading) if known else (math.nan, math.nan)
    outside = flag_extrapolation(problem, line.rows(np.array([root])))
    return Estimate(root, error, low, high, level, name, outside, problem.coding.origins.get(name))


def _unknown_predictor(problem: Estimation, given: Mapping[str, Any]) -> str:
    predictors = problem.model.predictors
    supplied = {find_column(name, [n for n in problem.rows.names if n.isprintable()]) for name in given}
    missing = [name for name in predictors if name not in supplied]
    numbers = [name for name in missing if name not in problem.coding.levels]
    if not numbers:
        cause = "There is no predictor to solve for: each is a category or is given in `at`."
        raise DataError(cause if predictors else "The model has no predictor to solve for.", "Leave a number open.")
    if len(missing) > 1:
        example = ", ".join(f"{name!r}: ..." for name in missing[:_MOST_SHOWN] if name != numbers[0])
        raise DataError(
            f"One reading cannot tell {listed(missing)}.", f"Give all but one of them, as in at={{{example}}}."
        )
    return numbers[0]


def _only_root(line: Line, y: float, within: Any) -> float:
    """The root inside the fitted range, or else the one that the curve reaches by running on from an end."""

    @line.guarded
    def gap(x: Floats) -> Floats:
        return line.predict(x) - y

    least, most = UNBOUNDED if within is None else _limits(line, within)
    low, high = line.problem.column_range(line.name)
    low, high = least if least > -math.inf else min(low, most), most if most < math.inf else max(high, least)
    roots = roots_between(gap, low, high, _MOST_SHOWN + 1)
    roots = roots or [root for root in roots_beyond(gap, low, high) if least <= root <= most]
    if len(roots) == 1:
        return roots[0]
    if roots:
        shown = ", ".join(f"{root:.6g}" for root in roots[:_MOST_SHOWN]) + " and more" * (len(roots) > _MOST_SHOWN)
        raise FitError(
            f"The curve gives {y:g} at several values of {line.name!r}: {shown}.",
            "Choose among these roots with within=(low, high).",
        )
    curve = line.predict(np.linspace(low, high, 1025))
    raise FitError(
        f"The curve never reaches {y:g}, so there is no root: for {line.name!r} from {low:g} to {high:g} it stays "
        f"between {np.fmin.reduce(curve):.6g} and {np.fmax.reduce(curve):.6g}.",
        "Check the reading and its units, or look elsewhere with within=(low, high).",
    )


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


def _standard_error(line: Line, root: float, y: float, reading: Reading | None) -> float:
    """The errors of the curve and of the reading, over the slope of the equation that the root solves."""
    problem, solution, rows = line.problem, line.solution, line.rows(np.array([root]))
    right, error = curve_and_error(problem, solution, rows)
    mean, stretch = mean_and_slope(solution, right)
    error = error * stretch
    if reading is not None:
        roots = root_weights(problem, solution, rows, right, reading)
        error = np.hypot(error, deviations(problem, solution, mean, roots, reading))
    return float(error[0] / abs(_slope(line, rows, y)))


def _slope(line: Line, rows: Rows, y: float) -> float:
    problem, solution = line.problem, line.solution
    equation = mean_of(solution.working.curve, solution.link)
    own = problem.model.own_response
    if line.scale == "response" and own and own not in rows.names and response_graph(problem, solution):
        # The left side may hold x too, as y/x does.
        equation, rows = equation - problem.model.left, rows.with_columns({own: np.array([y])})
    return problem.evaluator.evaluate(gradient(equation, [column(line.name)]), rows, solution.working.values)[0, 0]


def _interval(
    line: Line, root: float, y: float, kind: str, level: float, reading: Reading | None
) -> tuple[float, float]:
    @line.guarded
    def limits(x: Floats) -> Floats:
        return np.array(band(line.problem, line.solution, line.rows(x), kind, level, line.scale, reading))

    fitted = line.problem.column_range(line.name)
    low, high = (_end(limits, y, onward(root, side, *fitted)) for side in (-1, 1))
    if math.isinf(high - low) and _is_straight(line):
        return UNBOUNDED  # The slope may be zero, or of the other sign, so far values on both sides fit the reading.
    return low, high


def _end(limits: Function, y: float, path: Floats) -> float:
    """Where along the path, which starts at the root, the band lets go of the reading."""

    def lost(ends: Floats) -> np.ndarray:
        return np.append(False, ~((ends[0] <= y) & (y <= ends[1]))[1:])

    (low, high), stop = walk_until(limits, path, lost)
    if stop == len(path) or (np.isnan(low[stop]) and high[stop - 1] - low[stop - 1] > 1e100):  # It only overflowed.
        return math.copysign(math.inf, path[-1] - path[0])
    return edge(lambda x: ~lost(limits(x)), path[stop - 1], path[stop])[0]


def _is_straight(line: Line) -> bool:
    slope = gradient(line.solution.working.curve, [column(line.name)])
    return not is_opaque(line.solution.working.curve) and line.name not in columns_in(*slope)
