"""The default intervals: Wald's where the objective is nearly quadratic across them, and otherwise the profile's."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from statistics import NormalDist
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.formula.calculus import step_parameters
from piazzi.formula.names import listed
from piazzi.formula.peaks import peaks_of
from piazzi.inference.coefficients import Intervals, critical_value, wald_intervals
from piazzi.inference.goodness import has_scatter
from piazzi.inference.profile import profile_intervals, rough_parameters
from piazzi.inference.quadratic import NEARLY, is_nearly_quadratic, plain_intervals, quadratic_form
from piazzi.inference.refits import MOST_REFITTED, gathered
from piazzi.kernels.rows import SAMPLE, AbsentRows
from piazzi.model.parameters import UNBOUNDED
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.verdict import findings_of
from piazzi.solve.objective import objective_of
from piazzi.solve.optimum import Coordinates, Finding
from piazzi.solve.search.breaks import break_edges
from piazzi.solve.solution import Solution

T = TypeVar("T")
LEVEL = 0.95  # Of reports and findings.
SAVED_LEVELS = (0.9, LEVEL, 0.99)
WEAK = 2.5  # How many times further than Wald's a profile interval reaches, when the standard error misleads.
_VERY_WEAK = 10.0  # For standard errors that are rough anyway: beside a bound or a step, or of a robust fit.
_FEW_PEAKS = 3  # With more, only the parameters that need it get a whole profile.
_MOST_WORK = 2e8  # Of a profile that nobody asked for: about a second.


class Region(NamedTuple):
    """What profiling adds to a fit's standard errors."""

    intervals: Intervals = {}  # The profile's. Empty where Wald's are used.  # noqa: RUF012
    unchecked: str = ""  # Why Wald's are used though they may be wrong.
    findings: tuple[Finding, ...] = ()
    faint: bool = False  # The data hardly places a break, so that the other parameters take a wider cutoff too.


class SavedRegion(NamedTuple):
    """What a saved fit keeps for one level, since it has no rows to profile."""

    level: float
    region: Region = Region()
    slices: Sequence[Coordinates] = ()
    further: Sequence[Coordinates] | None = ()  # None where they are the ellipsoid's own.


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
    if (is_wald_exact(problem) and not problem.noise.has_rough_errors(problem)) or not (scatter or solution.pinned):
        return Region()
    if problem.noise.quadratic and problem.is_linear and _is_clear_of_bounds(problem, solution, level):
        return Region()
    if isinstance(problem.rows, AbsentRows):
        return _as_saved(problem, solution, *nearest_saved(problem.rows, solution, level))
    too_large = Region(unchecked="the fit is too large to be profiled unasked")
    if len(problem.free) > MOST_REFITTED:
        return too_large
    try:
        # With many rows in its interval, a kink is as good as smooth.
        smooth = not rough_parameters(problem) or problem.rows.count > SAMPLE
        smooth &= not problem.noise.has_rough_errors(problem)
        clear = smooth and not solution.pinned and _is_clear_of_bounds(problem, solution, level)
        if clear and is_nearly_quadratic(problem, solution, level):
            return Region()
        cheap = affordable(problem, solution)
        return too_large if cheap is None else _profiled(cheap, solution, level)
    except DataError:
        return Region(unchecked="the data is no longer as it was fitted")
    except FitError as error:
        return Region(unchecked="the profile failed", findings=(Finding("no_profile", error.message()),))


def affordable(problem: Estimation, solution: Solution) -> Estimation | None:
    """The problem to profile unasked: this one; or if that is too large, its quadratic form where that serves."""
    p, rough = len(problem.free), rough_parameters(problem)
    effort = (
        30
        if problem.noise.resistant or problem.noise.correlated or not problem.evaluator.compiled
        else 8
        if rough
        else 1
    )
    if (problem.rows.count + 10 * p) * p * (p * p / 3 + 30) * effort <= _MOST_WORK:
        return gathered(problem)
    at_bounds = all(solution.params[name] in problem.parameters.bounds.get(name, ()) for name in solution.pinned)
    if problem.parameters.bounds and at_bounds and not (problem.noise.resistant or rough):
        return _quadratic_form(problem, solution, LEVEL)
    return None


@once_per_fit
def _quadratic_form(problem: Estimation, solution: Solution, level: float) -> Estimation | None:
    return quadratic_form(problem, solution) if is_nearly_quadratic(problem, solution, level) else None


def is_wald_exact(problem: Estimation) -> bool:
    """Whether the shape of the objective cannot spoil Wald's intervals, whatever the response.

    The errors of a robust linear fit allow for small samples, or for uneven scatter, which its profile does not.
    """
    noise = problem.noise
    return (
        (noise.quadratic or noise.correlated or noise.resistant) and problem.is_linear and not problem.parameters.bounds
    )


def steps_of(problem: Estimation, solution: Solution) -> list[str]:
    """The parameters that place a step."""
    return [name for name in step_parameters(problem.model.right) if name in solution.pinned] if solution.pinned else []


def break_levels(problem: Estimation, solution: Solution, level: float) -> dict[str, float]:
    """For each parameter that places a step or a kink, the level whose cutoff gives it this coverage.

    Their likelihood ratios are not χ². A step's has the distribution (1 - exp(-x/2))²: Hansen (2000), Econometrica
    68(3). A kink's has no closed form. In simulations a faint one misses 1.7 times as often as its level says.
    """
    step = 2 * NormalDist().cdf(math.sqrt(-2 * math.log1p(-math.sqrt(level)))) - 1
    levels = dict.fromkeys(rough_parameters(problem), stricter(level))
    return levels | dict.fromkeys(steps_of(problem, solution), min(step, 1 - 1e-15))


def stricter(level: float) -> float:
    """The level that misses half as often."""
    return 1 - (1 - level) / 2


def _is_faint(problem: Estimation, solution: Solution, found: Intervals) -> bool:
    """Whether the interval of a break holds many rows. The best of so many places owes much of its gain to chance."""
    if not (rough := rough_parameters(problem) & found.keys()):
        return False
    objective = objective_of(problem)
    edges = {name: break_edges(objective, objective.point(solution.user.values), name) for name in rough}
    return any(np.ptp(np.searchsorted(edges[name], found[name])) > max(len(edges[name]) / 10, 3) for name in rough)


def nearest_saved(rows: AbsentRows, solution: Solution, level: float) -> tuple[SavedRegion, float]:
    """What was saved for the level nearest to this one, and the ratio of their critical values."""
    critical, saved = critical_value(solution, level), rows.summaries.get(SavedRegion) or [SavedRegion(level)]
    ratios = [critical / critical_value(solution, each.level) for each in saved]
    return min(zip(saved, ratios, strict=True), key=lambda pair: abs(pair[1] - 1))


def _as_saved(problem: Estimation, solution: Solution, saved: SavedRegion, ratio: float) -> Region:
    def stretched(name: str, end: float) -> float:
        centre, (low, high) = solution.params[name], problem.parameters.bounds.get(name, UNBOUNDED)
        return end if ratio == 1 else min(max(centre + ratio * (end - centre), low), high)

    ends = saved.region.intervals.items()
    return saved.region._replace(intervals={name: (stretched(name, a), stretched(name, b)) for name, (a, b) in ends})


def _is_clear_of_bounds(problem: Estimation, solution: Solution, level: float) -> bool:
    wald = wald_intervals(problem, solution, level) if problem.parameters.bounds else {}
    return all(
        low <= wald[name][0] and wald[name][1] <= high for name, (low, high) in problem.parameters.bounds.items()
    )


def _profiled(problem: Estimation, solution: Solution, level: float) -> Region:
    names = [name for name in problem.free if not math.isnan(solution.params[name])]
    many = len(peaks_of(problem.model)) > _FEW_PEAKS and not rough_parameters(problem)
    found = plain_intervals(problem, solution, level) if many else {}
    found |= profile_intervals(problem, solution, level, [name for name in names if name not in found])
    if problem.noise.has_rough_errors(problem):
        found = _with_walds(problem, solution, level, found)
    stretches = _stretches(found, solution, level)
    if not solution.pinned and all(abs(side - 1) <= NEARLY for sides in stretches.values() for side in sides):
        return Region()
    levels = break_levels(problem, solution, level)
    wider = {own: profile_intervals(problem, solution, own, []) for own in set(levels.values())}
    breaks = {name: wider[own][name] for name, own in levels.items() if name in wider[own] and name in names}
    if faint := _is_faint(problem, solution, breaks):
        found = profile_intervals(problem, solution, stricter(level), names)
    found = {name: breaks.get(name, found[name]) for name in names}
    limit = math.inf if is_wald_exact(problem) else _VERY_WEAK if solution.pinned or problem.noise.resistant else WEAK
    return Region(
        found, findings=tuple(_weakly_determined(solution, _stretches(found, solution, level), limit)), faint=faint
    )


def _with_walds(problem: Estimation, solution: Solution, level: float, found: Intervals) -> Intervals:
    """The union of each interval with Wald's, within the bounds."""
    wald, limits = wald_intervals(problem, solution, level), problem.parameters.bounds
    walds = {name: np.clip(wald[name], *limits.get(name, UNBOUNDED)) for name in found}
    return {n: (float(np.fmin(a, walds[n][0])), float(np.fmax(b, walds[n][1]))) for n, (a, b) in found.items()}


def _stretches(found: Intervals, solution: Solution, level: float) -> dict[str, list[float]]:
    """How far each end lies from the estimate, over how far Wald's does."""
    critical = critical_value(solution, level)
    return {
        name: [abs(end - solution.params[name]) / (critical * solution.stderr[name]) for end in ends]
        for name, ends in found.items()
        if solution.stderr[name] > 0
    }


def _weakly_determined(solution: Solution, stretches: dict[str, list[float]], limit: float) -> Iterator[Finding]:
    if not (names := tuple(name for name, sides in stretches.items() if max(sides) > limit)):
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


def whole_verdict(problem: Estimation, solution: Solution) -> tuple[Finding, ...]:
    """Every finding, with those that only the profile shows."""
    return findings_of(problem, solution, region_of(problem, solution, LEVEL).findings)
