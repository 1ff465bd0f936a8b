"""Nonlinear least squares: a local fit where the start is good, and otherwise the search."""

from __future__ import annotations

import math

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.model import restated
from piazzi.kernels.compile import Floats
from piazzi.kernels.statistics import HIGH, LOW, MEAN
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.centring import Centring, centre
from piazzi.model.problem import SAMPLE, Problem
from piazzi.solve.acceptance import POOR_SHARE, is_sound, tolerated_share
from piazzi.solve.covariance import Curvature, covariance_at
from piazzi.solve.objective import Minimum, Objective, objective_of
from piazzi.solve.search.breaks import place_breaks
from piazzi.solve.search.canonical import keeps_labelling, resolution
from piazzi.solve.search.minima import local_minima, relabelled, thinned, tolerance_for
from piazzi.solve.search.multistart import Multistart, searchable
from piazzi.solve.search.selection import choose
from piazzi.solve.solution import Solution, least_squares_solution


def fit_nonlinear(problem: Problem, baseline: Baseline) -> Solution:
    objective = objective_of(problem)
    linear, model = objective.layout.free[: objective.layout.linear], problem.model
    centred = centre(model.curve, linear)
    centres = _distant_centres(problem, centred, linear) if centred.columns else None
    if centres is None:
        minimum, (found, pinned, findings) = _optimum(problem, objective, baseline)
        user = found
    else:
        start = {name: value for name, value in problem.settings.start.items() if name not in linear}
        moved = problem._replace(
            model=restated(model, model.left, centred.curve), settings=problem.settings._replace(start=start)
        )
        moved = moved.holding(centres)
        minimum, (found, pinned, findings) = _optimum(moved, objective_of(moved), baseline)
        user = centred.for_user(model.curve, found)
    return least_squares_solution(problem, user, found, minimum.cost, baseline, minimum.history, pinned, findings)


def _distant_centres(problem: Problem, centred: Centring, linear: tuple[str, ...]) -> dict[str, float] | None:
    """The centres for a polynomial part, such as a baseline, if its x is far enough from zero to need them."""
    fields = problem.rows.statistics[[problem.rows.names.index(name) for name in centred.columns]].tolist()
    distant = any(abs(field[MEAN]) > 100 * (field[HIGH] - field[LOW]) for field in fields)
    if not distant or not problem.settings.bounds.keys().isdisjoint(linear):
        return None
    return {name: field[MEAN] for name, field in zip(centred.centres, fields, strict=True)}


def _optimum(problem: Problem, objective: Objective, baseline: Baseline) -> tuple[Minimum, Curvature]:
    layout, start, local = objective.layout, problem.settings.start, None
    if len(start) >= len(layout.free) - layout.linear and all(name in start for name in layout.free[layout.linear :]):
        local = _local_minimum(problem, objective, baseline)
        if local.converged:
            curvature = covariance_at(objective, local)
            if is_sound(problem, objective, local, curvature, baseline, tolerated_share(layout, objective.rows.count)):
                if not keeps_labelling(objective, curvature.coordinates.values, start):
                    local = relabelled(problem, objective, local)
                    curvature = covariance_at(objective, local)
                return local, curvature
        if not searchable(objective):
            return best_minimum(problem, objective, [objective.named(local.values)])
    multistart = Multistart(problem)
    minima = _search(problem, multistart, baseline, None if local is None else objective.named(local.values))
    minimum, curvature = choose(problem, multistart.objective, minima, baseline.size, multistart.typical)
    if local is not None and minimum.cost >= local.cost - resolution(minimum):
        minimum = minimum._replace(history=[*local.history, *minimum.history[1:]])
    return minimum, curvature


def starting_points(problem: Problem) -> list[dict[str, float]]:
    """Distinct least-squares optima, best first, from which another objective can be minimised."""
    multistart = Multistart(problem)
    return [
        multistart.objective.named(found.values) for found in _search(problem, multistart, baseline_of(problem), None)
    ]


def best_minimum(problem: Problem, objective: Objective, starts: list[dict[str, float]]) -> tuple[Minimum, Curvature]:
    """The best of the descents from these points, or a FitError that says what ran away."""
    minima = local_minima(objective, [objective.clip(objective.point(start)) for start in starts])
    if not minima:
        raise FitError("The objective is not finite at any starting point.", "Give other values in `start`.")

    def typical(values: Floats, name: str | None, count: int) -> Floats:
        multistart, named = Multistart(problem), objective.named(values)
        if name is not None and name not in multistart.proposer.names:  # A linear one: any multiple is ordinary.
            multiples = np.linspace(-3, 3, count).tolist()  # Python's floats overflow without a warning.
            return np.array([objective.point(named | {name: named[name] * t}) for t in multiples])
        points = multistart.typical(multistart.objective.point(named), name, count)
        drawn = (multistart.objective.named(point) for point in points)
        return np.array([objective.point(named | {n: draw[n] for n in multistart.proposer.names}) for draw in drawn])

    return choose(problem, objective, minima, _effect(minima[0]), typical)


def _effect(minimum: Minimum) -> float:
    """A sum of squares on the scale of the response, for any objective."""
    with np.errstate(all="ignore"):
        terms = np.abs(minimum.factor[:, :-1] * minimum.values[: len(minimum.factor) - 1]).max(axis=0, initial=0.0)
    return float(np.median(terms) ** 2 + minimum.factor[-1, -1] ** 2) if len(terms) else 0.0


def _local_minimum(problem: Problem, objective: Objective, baseline: Baseline) -> Minimum:
    point = objective.clip(objective.point(problem.settings.start))
    small = thinned(objective)
    if small is not objective:
        pilot = small.minimise(point, 100, 1e-6)
        # A sample that misses a narrow feature explains little, and would lead away from the start.
        if pilot.converged and pilot.cost / SAMPLE < 0.5 * baseline.tss / objective.rows.count:
            warmed = objective.minimise(pilot.values, 50, tolerance_for(objective))
            if warmed.converged:
                return warmed
    minimum = objective.minimise(point, 300, tolerance_for(objective))
    return place_breaks(objective, minimum) if objective.layout.rough and minimum.cost < math.inf else minimum


def _search(
    problem: Problem, multistart: Multistart, baseline: Baseline, known: dict[str, float] | None
) -> list[Minimum]:
    objective, start = multistart.objective, dict(problem.settings.start)
    points = multistart.quick()
    extra = [] if known is None else [objective.point(known)]
    minima = local_minima(objective, [*extra, *points[:4]], start)
    if not minima or not _convincing(problem, objective, minima[0], baseline):
        known_points = np.array([minimum.values for minimum in minima[:2]] + list(points[:4]))
        points = multistart.thorough(known_points)
        minima = local_minima(objective, [*(minimum.values for minimum in minima[:2]), *points], start)
    if not minima:
        multistart.refuse(points)
    return minima


def _convincing(problem: Problem, objective: Objective, minimum: Minimum, baseline: Baseline) -> bool:
    """Whether the quick search can stand. It has tried frequencies and steps, so they raise no suspicion here."""
    return minimum.converged and is_sound(
        problem, objective, minimum, covariance_at(objective, minimum), baseline, POOR_SHARE
    )
