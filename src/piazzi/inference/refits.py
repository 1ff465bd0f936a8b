"""What profiles and the bootstrap share: the rows, and the objective that a fit of each kind minimised."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from piazzi.errors import FormulaError, PiazziError
from piazzi.inference.coefficients import Intervals
from piazzi.inference.readings import is_robust, noise_of
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import UNBOUNDED
from piazzi.model.problem import Problem
from piazzi.noise.families.objective import surface_for
from piazzi.pipeline.estimation import solve
from piazzi.solve.least_squares import is_linear
from piazzi.solve.objective import Objective
from piazzi.solve.solution import Solution

MOST_GATHERED = 1 << 25  # Values of a stream that are brought into memory, to be passed over many times.
MOST_REFITTED = 250  # Parameters. The work of a profile grows as their cube.


def gathered(problem: Problem) -> Problem:
    """The problem with its rows checked, and in memory unless they are too many."""
    source = problem.rows
    source.check_unchanged()
    if isinstance(source, Rows) or source.count * len(source.names) > MOST_GATHERED:
        return problem
    parts = source.fold(_copied, list.__add__)
    columns = {name: np.concatenate([part[name] for part in parts]) for name in source.names}
    numbers = np.concatenate([part.number(np.arange(part.count)) - 1 for part in parts])
    return problem._replace(rows=Rows(columns, source.count, numbers))


def _copied(rows: Rows) -> list[Rows]:
    return [rows.take(np.arange(rows.count))]


def require_few_parameters(problem: Problem) -> None:
    if len(problem.free) > MOST_REFITTED:
        raise FormulaError(
            f"The fit has {len(problem.free):,} free parameters; the limit for refitting it is {MOST_REFITTED}.",
            'Use method="wald".',
        )


def is_quadratic(problem: Problem) -> bool:
    """Whether the objective is exactly quadratic, so that its curvature says everything."""
    settings = problem.settings
    plain = noise_of(settings) == "normal" and not (problem.x_sigmas or settings.bounds)
    return plain and is_linear(problem.model, problem.free)


def own_surface(problem: Problem, solution: Solution) -> Objective | None:
    """The objective that the fit minimised, at its scale. None for a robust fit whose scale is zero."""
    if is_robust(problem.settings):
        from piazzi.noise.robust.profile import robust_surface

        return robust_surface(problem, solution)
    return surface_for(problem, solution)


def undetermined_intervals(problem: Problem, solution: Solution) -> Intervals:
    """Only its bounds limit a parameter that the data does not determine."""
    return {name: problem.settings.bounds.get(name, UNBOUNDED) for name in solution.user.undetermined()}


def solved_from(problem: Problem, start: Mapping[str, float]) -> Solution | None:
    """The fit by the problem's own solver, or None if there is none."""
    settings = problem.settings._replace(start={name: start[name] for name in problem.free})
    try:
        return solve(problem._replace(settings=settings))
    except PiazziError:
        return None
