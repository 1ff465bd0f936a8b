"""Fit a Python function, making sure that what was fitted is what the function really computes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from piazzi.errors import DataError, PiazziError
from piazzi.formula.blackbox import BlackBox
from piazzi.formula.functions import function_model
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.solve.problem import SAMPLE, Problem
from piazzi.solve.search.sample import WholeRows
from piazzi.solve.solution import Solution


def fit_function(problem: Problem, box: BlackBox, solve: Callable[[Problem], Solution]) -> tuple[Problem, Solution]:
    """A trace is checked against a real call at the optimum. If they differ, the function is fitted as a black box."""
    model = problem.model
    if model.blackbox is None:
        try:
            solution = solve(problem)
        except PiazziError:
            if all(_trace_holds(problem, box, values) for values in _probes(problem)):
                raise
        else:
            # A term that a wrong trace has made useless is fitted as zero, where both calls agree.
            elsewhere = [] if solution.user.null is None else _probes(problem)
            if all(_trace_holds(problem, box, values) for values in [solution.user.values, *elsewhere]):
                return problem, solution
        problem = problem._replace(model=function_model(model.text, model.left, box, None))
    problem = _guard_samples(problem, box)
    solution = solve(problem)
    if not _row_by_row(problem, box, solution.user.values):  # The probes can all fall where the curve is flat.
        problem = _whole(problem)
        solution = solve(problem)
    return problem, solution


def _probes(problem: Problem) -> list[dict[str, float]]:
    given, names = {**problem.settings.start, **problem.settings.fixed}, problem.model.parameters
    return [{name: given.get(name, size * (1 + 0.3 * j)) for j, name in enumerate(names)} for size in (0.7, 1e-3, 300)]


def _same(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Equal but for rounding, wherever `theirs` is a number: ours has limits where it has 0/0."""
    with np.errstate(all="ignore"):
        gap = ours - theirs
        if gap @ gap <= 1e-16 * (theirs @ theirs) < np.inf:
            return True
        known = np.isfinite(theirs)
        if not known.any():
            return not np.isfinite(ours).any()
        return bool(np.abs(gap[known]).max() <= 1e-8 * np.abs(theirs[known]).max())


def _trace_holds(problem: Problem, box: BlackBox, values: Mapping[str, float]) -> bool:
    rows = problem.rows.sample(SAMPLE)
    return _same(evaluate([problem.model.curve], rows, values)[0], box.value(rows.columns(), rows.count, values))


def _row_by_row(problem: Problem, box: BlackBox, values: Mapping[str, float]) -> bool:
    """Whether each row's value is the same among other rows, in any order. For a convolution it is not."""
    if isinstance(problem.rows, WholeRows):
        return True
    rows = problem.rows if isinstance(problem.rows, Rows) else problem.rows.sample(SAMPLE)
    index = np.random.default_rng(0).permutation(rows.count)[: min(rows.count // 2 + 1, SAMPLE)]
    together, some = box.value(rows.columns(), rows.count, values), rows.take(index)
    try:
        return _same(box.value(some.columns(), some.count, values), together[index])
    except Exception:  # It ran on all the rows, so it needs them all.
        return False


def _guard_samples(problem: Problem, box: BlackBox) -> Problem:
    return problem if all(_row_by_row(problem, box, values) for values in _probes(problem)) else _whole(problem)


def _whole(problem: Problem) -> Problem:
    rows = problem.rows
    if not isinstance(rows, Rows):
        raise DataError(
            "The model function needs all the rows at once, but this data is streamed.",
            "Load it with pz.read, or write the model so that each row's value depends on that row alone.",
        )
    return problem._replace(rows=WholeRows(rows.columns(), rows.count, rows.numbers))
