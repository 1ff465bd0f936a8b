"""Fit a Python function, making sure that what was fitted is what the function really computes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from piazzi.errors import DataError, PiazziError
from piazzi.formula.model import Model
from piazzi.kernels.agreement import agree
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.external import BlackBox
from piazzi.model.functions import function_model
from piazzi.model.problem import SAMPLE, Problem
from piazzi.solve.search.sample import WholeRows
from piazzi.solve.solution import Solution, Solver


def fit_function(problem: Problem, box: BlackBox, solver: Solver) -> tuple[Problem, Solution]:
    """A trace is checked against a real call at the optimum. If they differ, the function is fitted as a black box."""
    if problem.model.blackbox is None:
        try:
            fitted = solver(problem)
        except PiazziError:
            if trace_holds(problem, box):
                raise
        else:
            at = fitted[1].user
            # A term that a wrong trace has made useless is fitted as zero, where both calls agree.
            telling = at.null is None and fitted[0].model is problem.model
            if _same_curve(problem, box, at.values) if telling else trace_holds(problem, box):
                return fitted
        problem = problem._replace(model=untraced(problem.model, box))
    if not all(_row_by_row(problem, box, values) for values in _probes(problem)):
        return solver(_whole(problem))
    fitted = solver(problem)
    if fitted[0].model is problem.model and not _row_by_row(problem, box, fitted[1].user.values):
        return solver(_whole(problem))  # The probes all fell where the curve is flat.
    return fitted


def trace_holds(problem: Problem, box: BlackBox) -> bool:
    """Whether the traced model is the function, at a few values of the parameters."""
    return all(_same_curve(problem, box, values) for values in _probes(problem))


def untraced(model: Model, box: BlackBox) -> Model:
    return function_model(model.text, model.left, box, None)


def _probes(problem: Problem) -> list[dict[str, float]]:
    given, names = {**problem.settings.start, **problem.settings.fixed}, problem.model.parameters
    return [{name: given.get(name, size * (1 + 0.3 * j)) for j, name in enumerate(names)} for size in (0.7, 1e-3, 300)]


def _same_curve(problem: Problem, box: BlackBox, values: Mapping[str, float]) -> bool:
    rows = problem.rows.sample(SAMPLE)
    return agree(evaluate([problem.model.curve], rows, values)[0], box.value(rows.columns(), rows.count, values))


def _row_by_row(problem: Problem, box: BlackBox, values: Mapping[str, float]) -> bool:
    """Whether each row's value is the same among other rows, in any order. For a convolution it is not."""
    if isinstance(problem.rows, WholeRows):
        return True
    rows = problem.rows if isinstance(problem.rows, Rows) else problem.rows.sample(SAMPLE)
    index = np.random.default_rng(0).permutation(rows.count)[: min(rows.count // 2 + 1, SAMPLE)]
    together, some = box.value(rows.columns(), rows.count, values), rows.take(index)
    try:
        return agree(box.value(some.columns(), some.count, values), together[index])
    except Exception:  # It ran on all the rows, so it needs them all.
        return False


def _whole(problem: Problem) -> Problem:
    rows = problem.rows
    if not isinstance(rows, Rows):
        raise DataError(
            "The model function needs all the rows at once, but this data is streamed.",
            "Load it with pz.read, or write the model so that each row's value depends on that row alone.",
        )
    return problem._replace(rows=WholeRows(rows.columns(), rows.count, rows.numbers))
