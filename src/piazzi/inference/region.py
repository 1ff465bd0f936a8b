"""The default intervals: Wald's where the objective is nearly quadratic across them, and otherwise the profile's."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from functools import wraps
from statistics import NormalDist
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.formula.calculus import step_parameters
from piazzi.formula.names import listed
from piazzi.inference.coefficients import Intervals, critical_value, wald_intervals
from piazzi.inference.goodness import has_scatter
from piazzi.inference.profile import profile_intervals, rough_parameters
from piazzi.inference.refits import MOST_REFITTED, is_quadratic
from piazzi.kernels.rows import AbsentRows
from piazzi.pipeline.estimation import NORMAL, Estimation
from piazzi.solve.optimum import Finding
from piazzi.solve.solution import Solution

T = TypeVar("T")
LEVEL = 0.95  # Of reports, and of what a saved fit keeps.
NEARLY = 0.1  # Of an interval's reach. Ends that are out by this much change its coverage by about a point.
WEAK = 2.0  # How many times further than Wald's a profile interval reaches, when the standard error misleads.
_MOST_WORK = 2e8  # Of a profile that nobody asked for: about a second.


class Region(NamedTuple):
    """What profiling adds to a fit's standard errors."""

    intervals: Intervals = {}  # The profile's. Empty where Wald's are used.  # noqa: RUF012
    unchecked: str = ""  # Why Wald's are used though they may be wrong.
    findings: tuple[Finding, ...] = ()


def once_per_fit(function: Callable[[Estimation, Solution, float], T]) -> Callable[[Estimation, Solution, float], T]:
    """Keep the answer at each level for as long as the solution lives."""
    kept: WeakKeyDictionary[Solution, dict[float, T]] = WeakKeyDictionary()

    @wraps(function)
    def remembered(problem: Estimation, solution: Solution, level: float) -> T:
        critical_value(solution, level)
        if level not in (answers := kept.setdefault(solution, {})):
            with np.errstate(all="ignore"):
                answers[level] = function(problem, solution, level)
        return answers[level]

    return remembered


@once_per_fit
def region_of(problem: Estimation, solution: Solution, level: float) -> Region:
    scatter = has_scatter(solution) and critical_value(solution, level) * solution.scale > 0
    # The errors of a robust linear fit allow for small samples, or for uneven scatter, which its profile does not.
    linear = problem.is_linear and problem.noise.resistant and not problem.parameters.bounds
    if is_quadratic(problem) or linear or not (scatter or solution.pinned):
        return Region()
    if problem.noise.quadratic and problem.is_linear and _is_clear_of_bounds(problem, solution, level):
        return Region()
    if isinstance(problem.rows, AbsentRows):
        return _without_rows(problem.rows, level)
    p, too_large = len(problem.free), Region(unchecked="the fit is too large to be profiled unasked")
    if p > MOST_REFITTED:
        return too_large
    try:
        if not (solution.pinned or rough_parameters(problem)) and _is_nearly_quadratic(problem, solution, level):
            return Region()
        cost = (1 if problem.evaluator.compiled and not problem.noise.resistant else 30) * p * (p * p + 30)
        if (problem.rows.count + 10 * p) * cost > _MOST_WORK:
            return too_large
        found = _profiled(problem, solution, level)
    except DataError:
        return Region(unchecked="the data is no longer as it was fitted")
    except FitError as error:
        return Region(unchecked="the profile failed", findings=(Finding("no_profile", str(error)),))
    stretches = _stretches(found, solution, level)
    if not solution.pinned and all(abs(side - 1) <= NEARLY for sides in stretches.values() for side in sides):
        return Region()
    return Region(found, findings=tuple(_weakly_determined(solution, stretches)))


def steps_of(problem: Estimation, solution: Solution) -> list[str]:
    """The parameters that place a step."""
    return [name for name in step_parameters(problem.model.right) if name in solution.pinned]


def step_level(level: float) -> float:
    """The level whose cutoff gives the place of a step this coverage.

    Its likelihood ratio is not χ², but has the distribution (1 - exp(-x/2))². Hansen (2000), Econometrica 68(3).
    """
    return min(2 * NormalDist().cdf(math.sqrt(-2 * math.log1p(-math.sqrt(level)))) - 1, 1 - 1e-15)


def _without_rows(rows: AbsentRows, level: float) -> Region:
    saved: Region = rows.summaries.get(Region, Region(unchecked=f"a profile needs the rows, and {rows.reason}"))
    if level == LEVEL or not saved.intervals:
        return saved
    warnings.warn(
        f"This fit needs profile intervals, and was saved with those at {LEVEL:.0%} only. These are Wald's, and may "
        "be too narrow. Fit the data again for another level.",
        stacklevel=2,
    )
    return Region(unchecked=rows.reason)


def _is_clear_of_bounds(problem: Estimation, solution: Solution, level: float) -> bool:
    wald = wald_intervals(problem, solution, level)
    return all(
        low <= wald[name][0] and wald[name][1] <= high for name, (low, high) in problem.parameters.bounds.items()
    )


def _is_nearly_quadratic(problem: Estimation, solution: Solution, level: float) -> bool:
    """Whether the objective rises as its curvature says, at both ends of each Wald interval. No refit is made.

    A sample of large data serves. It has an optimum of its own, so its slope is allowed for.
    """
    noise = NORMAL if problem.noise.resistant else problem.noise  # Only the curve's own bending is in question.
    if (objective := noise.objective(problem, solution)) is None:
        return True
    objective, at = objective.thinned(), solution.user
    known = np.array([solution.stderr[name] > 0 for name in at.free], dtype=bool)
    here, p = objective.measured(objective.point(at.values)), len(objective.layout.free)
    steps = np.zeros((known.sum(), len(here.values)))
    steps[:, [*map(objective.layout.free.index, at.free)]] = (at.root / np.c_[at.norms])[known] @ at.root.T
    steps = np.concatenate([steps, -steps]) * (critical_value(solution, level) * solution.scale)
    points, moves = here.values + steps, steps[:, :p] @ here.factor[:p, :p].T
    if (objective.clip(points.copy()) != points).any():
        return False
    rises = np.array([*map(objective.cost, points)]) - here.cost + 2 * moves @ here.factor[:p, p]
    return bool((np.abs(np.sqrt(rises / np.square(moves).sum(axis=1)) - 1) <= 0.7 * NEARLY).all())


def _profiled(problem: Estimation, solution: Solution, level: float) -> Intervals:
    """For each parameter that has an estimate."""
    names = [name for name in problem.free if not math.isnan(solution.params[name])]
    found = profile_intervals(problem, solution, level, names)
    if steps := steps_of(problem, solution):
        wider = profile_intervals(problem, solution, step_level(level), steps)
        found |= {name: wider[name] for name in steps}
    return {name: found[name] for name in names}


def _stretches(found: Intervals, solution: Solution, level: float) -> dict[str, list[float]]:
    """How far each end lies from the estimate, over how far Wald's does."""
    critical = critical_value(solution, level)
    return {
        name: [abs(end - solution.params[name]) / (critical * solution.stderr[name]) for end in ends]
        for name, ends in found.items()
        if solution.stderr[name] > 0
    }


def _weakly_determined(solution: Solution, stretches: dict[str, list[float]]) -> Iterator[Finding]:
    """Beside a bound or a step the standard errors are conditional, and another finding says so."""
    names = tuple(name for name, sides in stretches.items() if max(sides) > WEAK)
    if not names or solution.pinned:
        return
    worst = max(names, key=lambda name: max(stretches[name]))
    below, above = stretches[worst]
    way, most = "upwards" if above >= below else "downwards", max(below, above)
    reach = (
        f"reaches {most:.3g} times as far {way} as its standard error implies"
        if most < math.inf
        else f"has no limit {way}, though its standard error is {solution.stderr[worst]:.2g}"
    )
    message = (
        f"The data determines {listed(names)} only weakly: the interval of {worst!r} {reach}. Quote the profile "
        "intervals, which the report and confint() give, and not the standard errors or p-values. To narrow them, "
        "add data over a wider range, or hold a parameter with `fixed`."
    )
    yield Finding("weakly_determined", message, names)
