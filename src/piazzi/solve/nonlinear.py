"""Nonlinear least squares: a local fit where the start is good, and otherwise the search."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from piazzi.errors import FitError, FormulaError, PiazziError
from piazzi.formula.peaks import peaks_of
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE
from piazzi.model.baseline import Baseline, baseline_of, is_rounding
from piazzi.model.functions import counting_calls
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.solve.acceptance import null_rss, pattern_at, sound_optimum, term_count, term_gains
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import Minimum, Objective, objective_of
from piazzi.solve.optimum import Finding, Optimum
from piazzi.solve.pure_shapes import with_open_shapes
from piazzi.solve.search.aliases import aliased_along, off_the_grid
from piazzi.solve.search.breaks import place_breaks
from piazzi.solve.search.canonical import keeps_labelling, resolution
from piazzi.solve.search.exchange import with_exchanged
from piazzi.solve.search.growth import MANY_TERMS, grow, regrow
from piazzi.solve.search.minima import chi_square, local_minima, relabelled
from piazzi.solve.search.multistart import MOST_SEARCHED, Multistart, searchable
from piazzi.solve.search.ordinary import ordinary_problem
from piazzi.solve.search.peak_sums import background_of
from piazzi.solve.search.runaway import tamed_points
from piazzi.solve.search.selection import select_optimum
from piazzi.solve.search.suspicion import has_room_for_another, is_misled

_FEW_TERMS = 3
_FEW_PARAMETERS = 8  # Nonlinear ones. A round's effort grows no further.
_TWINS = 30.0  # A Δχ² that rounding cannot gain by fitting the noise.
_ALIAS = 0.5  # As a Δχ². Rounding in x parts aliases a little.
_CLEAR_PATTERN = 4.0
_ADVICE = "Give rough values in `start`, such as the place and width of each term."
_FAILED = (
    "The search failed: none of its best trials settled at an optimum, though there may be one.",
    f"{_ADVICE} If the data shows fewer terms than the model has, fit fewer.",
)
_FEWER_PEAKS = (
    "The data may show fewer peaks than the model has: leave out the count to have it chosen. Otherwise try another "
    "shape or baseline, or limit the widths with `bounds`."
)
_MOST_DRAWN = 12  # Nonlinear parameters of a long sum that are still worth drawing all at once.


def nonlinear_optimum(problem: Problem, baseline: Baseline) -> Optimum:
    """The best finite minimum that can be found, or a FitError that says what ran away."""
    objective = objective_of(problem)
    return with_open_shapes(problem, objective, _least_optimum(problem, objective, baseline))


def _least_optimum(problem: Problem, objective: Objective, baseline: Baseline) -> Optimum:
    local, sound = local_optimum(problem, objective, baseline)
    if sound is not None:
        return sound
    if local is not None and not searchable(objective) and background_of(problem) is None:
        return best_optimum(problem, objective, [objective.named(local.values)])
    with counting_calls():
        return _searched_optimum(problem, objective, baseline, local)


def _searched_optimum(problem: Problem, objective: Objective, baseline: Baseline, local: Minimum | None) -> Optimum:
    multistart = Multistart(problem)
    minima = _search(problem, multistart, baseline, None if local is None else objective.named(local.values))
    # Where a search is far from exhaustive, a bad result may well be its own fault.
    fallible = term_count(objective) > _FEW_TERMS or len(multistart.objective.layout.nonlinear) > _FEW_PARAMETERS
    try:
        optimum = select_optimum(multistart.objective, minima, baseline.size, multistart.typical, problem.own)
    except FitError as error:
        if peaks_of(problem.model):
            raise FitError(error.cause, _FEWER_PEAKS) from error
        if not fallible or (local is not None and local.cost <= minima[0].cost * (1 + 1e-4)):
            raise
        raise FitError(*_FAILED) from error
    if local is not None and optimum.cost >= local.cost - resolution(minima[0]):
        return optimum._replace(history=[*local.history, *optimum.history[1:]])
    if (
        fallible
        and not is_rounding(optimum.cost, baseline.size)
        and pattern_at(problem, objective, objective.point(optimum.working.values)) > _CLEAR_PATTERN
    ):
        message = f"The search may have missed the optimum, since its best leaves a pattern. {_ADVICE}"
        return optimum._replace(findings=(*optimum.findings, Finding("search_in_doubt", message)))
    return optimum


def local_optimum(problem: Problem, objective: Objective, baseline: Baseline) -> tuple[Minimum | None, Optimum | None]:
    """Where the user's start leads, if it has every nonlinear parameter; and that optimum, if it needs no search."""
    start = problem.parameters.start
    if not start.keys() >= {*objective.layout.nonlinear}:
        return None, None
    point = objective.point(start)
    local = _local_minimum(objective, point, baseline)
    optimum = sound_optimum(problem, objective, local, baseline, point)
    is_called = objective.evaluator.is_function
    if optimum and is_called and is_misled(problem, optimum.working, local.history, baseline):
        return local, None
    if optimum is None or keeps_labelling(objective, optimum.working.values, start):
        return local, optimum
    typical = partial(typical_points, problem, objective)
    return local, covariance_at(objective, relabelled(objective, local, start, typical))


def _local_minimum(objective: Objective, point: Floats, baseline: Baseline) -> Minimum:
    if (small := objective.thinned()) is not objective:
        pilot = small.minimise(point, 100, 1e-6)
        # A sample that misses a narrow feature explains little, and would lead away from the start.
        null = null_rss(pilot.cost, baseline.tss * SAMPLE / objective.rows.count, term_gains(small, pilot)[0])
        if pilot.converged and pilot.cost < 0.5 * null:
            warmed = objective.minimise(pilot.values, 50, objective.tolerance)
            if warmed.converged:
                return warmed
    if (rough := objective.roughened()) is not objective:
        pilot = rough.minimise(point, 100, 1e-4)
        point = pilot.values if pilot.cost < math.inf else point
    minimum = objective.minimise(point, 300, objective.tolerance)
    return place_breaks(objective, minimum) if objective.layout.rough and minimum.cost < math.inf else minimum


def _search(problem: Problem, multistart: Multistart, baseline: Baseline, known: Values | None) -> list[Minimum]:
    """Distinct minima, best first. Where a function's best is a high alias, a search off the grid finds the lowest."""
    minima, objective = _staged_search(problem, multistart, baseline, known), multistart.objective
    if not (gaps := aliased_along(problem, objective.named(minima[0].values))):
        return minima
    moved, start = off_the_grid(problem, gaps), dict(problem.parameters.start)
    try:
        again = Multistart(moved)
        found = _staged_search(moved, again, baseline_of(moved), objective.named(minima[0].values))
    except PiazziError:
        return minima
    lowest = again.objective.named(found[0].values)
    if not aliased_along(problem, lowest | start):  # A start may ask for a high one.
        for twin in local_minima(objective, [objective.point(lowest)], start):
            if twin.converged and chi_square(objective, twin, minima[0]) < _ALIAS:
                return [twin, *(other for other in minima if chi_square(objective, other, twin) > _ALIAS)]
    return minima


def _staged_search(problem: Problem, multistart: Multistart, baseline: Baseline, known: Values | None) -> list[Minimum]:
    """Distinct minima, best first: from a quick stage, and from a thorough one if that result does not look right."""
    objective, start = multistart.objective, dict(problem.parameters.start)
    if background_of(problem) is not None and (minima := _peak_minima(multistart, known)):
        return minima
    terms, k = term_count(objective), len(objective.layout.nonlinear)
    if not searchable(objective):
        raise FormulaError(
            f"The model has {k} nonlinear parameters; the limit for a search is {MOST_SEARCHED}.",
            "Give each of them a value in `start`, close enough for a local fit.",
        )
    if ordinary := ordinary_problem(problem):
        points = [objective.point(values) for values in starting_points(ordinary)[:1]]
        if minima := local_minima(objective, points, start):
            return minima
    given, grown = [] if known is None else [objective.point(known)], []
    if points := multistart.moderate():
        minima = local_minima(objective, [*given, *points], start, multistart.typical)
        sound = sound_optimum(problem, objective, minima[0], baseline) if minima else None
        if sound and not has_room_for_another(problem, sound.working.values, sound.cost, baseline):
            return _tamed(multistart, minima)
    multistart.unleash()
    if terms >= MANY_TERMS:
        multistart.widen()
        grown = grow(multistart)
    points, sample = grown or list(multistart.quick()[:4]), multistart.proposer.sample
    minima = local_minima(objective, [*given, *points], start, multistart.typical, sample if grown else None)
    if not (minima and sound_optimum(problem, objective, minima[0], baseline)):
        best = [minimum.values for minimum in minima[:2]]
        points = best + points
        sample = multistart.widen(points[0])
        found = [] if grown and k > _MOST_DRAWN else list(multistart.thorough(np.array(points)))
        settled = terms < MANY_TERMS and multistart.confirmed
        if terms > 1 and (not settled or pattern_at(problem, objective, found[0]) > _CLEAR_PATTERN):
            found += regrow(multistart, best[:1])
        before, minima = minima[:1], local_minima(objective, [*best, *found], start, multistart.typical, sample)
        minima[:0] = [m for m in before if not minima or m.cost < minima[0].cost - resolution(m)]  # Lost on the sample.
    if not minima:
        multistart.refuse(np.array(points))
    if objective.evaluator.precision:
        minima = with_exchanged(objective, minima, start)
    return _tamed(multistart, minima)


def _tamed(multistart: Multistart, minima: list[Minimum]) -> list[Minimum]:
    objective, start = multistart.objective, dict(multistart.problem.parameters.start)
    twins = tamed_points(objective, minima, multistart.typical)
    tamed = local_minima(objective, twins, start, multistart.typical) if twins else []
    # Far from its data a model can seem redundant, as a·log(x - m) + c does. True twins fit about as well.
    return tamed if tamed and chi_square(objective, tamed[0], minima[0]) < _TWINS else minima


def _peak_minima(multistart: Multistart, known: Values | None) -> list[Minimum]:
    """Growth tries every place for every peak, so no draws follow it. Only the starts of centres decide the order."""
    objective, problem = multistart.objective, multistart.problem
    points = grow(multistart) + ([] if known is None else [objective.point(known)])
    centers = {peak.names[1] for peak in peaks_of(problem.model)}
    start = {name: value for name, value in problem.parameters.start.items() if name in centers}
    striking = multistart.widen() if objective.thinned() is not objective else None
    return local_minima(objective, points, start, None, striking)


@counting_calls()
def starting_points(problem: Problem) -> list[Values]:
    """Distinct least-squares optima, best first, from which another objective can be minimised."""
    multistart = Multistart(problem)
    return [multistart.objective.named(m.values) for m in _search(problem, multistart, baseline_of(problem), None)]


def best_optimum(problem: Problem, objective: Objective, starts: Sequence[Values]) -> Optimum:
    """The best of the descents on any objective from these points, or a FitError that says what ran away."""
    minima = local_minima(objective, [objective.point(start) for start in starts])
    if not minima:
        raise FitError("The objective is not finite at any starting point.", "Give other values in `start`.")
    factor = minima[0].factor
    with np.errstate(all="ignore"):  # A sum of squares on the scale of the response, whatever the loss.
        terms = np.abs(factor[:, :-1] * minima[0].values[: len(factor) - 1]).max(axis=0, initial=0.0)
    size = float(np.median(terms) ** 2 + factor[-1, -1] ** 2) if len(terms) else 0.0
    try:
        optimum = select_optimum(objective, minima, size, partial(typical_points, problem, objective), problem.own)
    except FitError as error:
        squares = objective_of(problem)
        if (
            problem.own
            or term_count(squares) <= _FEW_TERMS
            or problem.parameters.start.keys() >= {*squares.layout.nonlinear}
        ):
            raise
        raise FitError(*_FAILED) from error
    return with_open_shapes(problem, objective, optimum)


def typical_points(
    problem: Problem, objective: Objective, values: Floats, names: Collection[str], count: int
) -> Floats:
    """`Multistart.typical`, for an objective with another layout. Least squares gives the linear parameters."""
    multistart, named = Multistart(problem), objective.named(values)
    squares = multistart.objective
    if set(names).isdisjoint(squares.layout.nonlinear):  # Any multiple of a linear parameter is ordinary.
        multiples = np.linspace(-3, 3, count).tolist()  # Python's floats overflow without a warning.
        return np.array([objective.point(named | {name: named[name] * t for name in names}) for t in multiples])
    drawn = multistart.typical(squares.point(named), names, count)
    squares.scores(drawn)
    return np.array([objective.point(named | squares.named(point)) for point in drawn])
