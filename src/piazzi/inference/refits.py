"""What profiles and the bootstrap share: the rows in memory, and the limits of refitting."""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from piazzi.errors import DataError, FormulaError
from piazzi.inference.coefficients import Intervals
from piazzi.kernels.rows import Rows, joined
from piazzi.model.parameters import UNBOUNDED
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

MOST_GATHERED = 1 << 25  # Values of a stream that are brought into memory, to be passed over many times.
MOST_REFITTED = 250  # Parameters. The work of a profile grows as their cube.


def gathered(problem: Estimation) -> Estimation:
    """The problem with its rows checked, and in memory unless they are too many."""
    source = problem.rows
    source.check_unchanged()
    if isinstance(source, Rows) or source.count * len(source.names) > MOST_GATHERED:
        return problem
    return replace(problem, rows=joined(source.fold(_copied, operator.add)))


def in_memory(problem: Estimation, subject: str, remedy: str) -> Estimation:
    """`gathered`, for work that cannot be done in passes."""
    if not isinstance((problem := gathered(problem)).rows, Rows):
        cause = f"{subject} holds its rows in memory, and the limit for streamed data is {MOST_GATHERED:,} values."
        raise DataError(cause, remedy)
    return problem


def _copied(rows: Rows) -> list[Rows]:
    return [rows.take(np.arange(rows.count))]


def require_few_parameters(problem: Estimation) -> None:
    if len(problem.free) > MOST_REFITTED:
        raise FormulaError(
            f"The fit has {len(problem.free):,} free parameters; the limit for refitting it is {MOST_REFITTED}.",
            'Use method="wald".',
        )


def is_quadratic(problem: Estimation) -> bool:
    """Whether the objective is exactly quadratic, so that its curvature says everything."""
    return problem.noise.quadratic and not problem.parameters.bounds and problem.is_linear


def undetermined_intervals(problem: Estimation, solution: Solution) -> Intervals:
    """Only its bounds limit a parameter that the data does not determine."""
    return {name: problem.parameters.bounds.get(name, UNBOUNDED) for name in solution.user.undetermined()}
