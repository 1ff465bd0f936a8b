"""Nonlinear least squares: a local fit where the start is good, and otherwise the search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from piazzi.errors import FitError
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.solve.acceptance import is_sound
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import Minimum, Objective, objective_of
from piazzi.solve.optimum import Optimum
from piazzi.solve.search.breaks import place_breaks
from piazzi.solve.search.canonical import keeps_labelling, resolution
from piazzi.solve.search.minima import local_minima, relabelled
from piazzi.solve.search.multistart import Multistart, searchable
from piazzi.solve.search.selection import select_optimum


def nonlinear_optimum(problem: Problem, baseline: Baseline) -> Optimum:
    """The best finite minimum that can be found, or a FitError that says what ran away."""
    objective = objective_of(problem)
    local, sound = local_optimum(problem, objective, baseline)
    if sound is not None:
        return sound
    if local is not None and not searchable(objective):
        return best_optimum(problem, objective, [objective.named(local.values)])
    multistart = Multistart(problem)
    minima = _search(problem, multistart, baseline, None if local is None else objective.named(local.values))
    optimum = select_optimum(multistart.objective, minima, baseline.size, multistart.typical)
    if local is not None and optimum.cost >= local.cost - resolution(minima[0]):
        return optimum._replace(history=[*local.history, *optimum.history[1:]])
    return optimum


def local_optimum(problem: Problem, objective: Objective, baseline: Baseline) -> tuple[Minimum | None, Optimum | None]:
    """Where the user's start leads, if it has every nonlinear parameter; and that optimum, if it needs no search."""
    start = problem.parameters.start
    if not start.keys() >= {*objective.layout.nonlinear}:
        return None, None
    local = _local_minimum(objective, objective.point(start), baseline)
    if not (
        local.converged and is_sound(problem, objective, optimum := covariance_at(objective, local), baseline, False)
    ):
        return local, None
    if keeps_labelling(objective, optimum.working.values, start):
        return local, optimum
    return local, covariance_at(objective, relabelled(objective, local, start))


def _local_minimum(objective: Objective, point: Floats, baseline: Baseline) -> Minimum:
    if (small := objective.thinned()) is not objective:
        pilot = small.minimise(point, 100, 1e-6)
        # A sample that misses a narrow feature explains little, and would lead away from the start.
        if pilot.converged and pilot.cost / SAMPLE < 0.5 * baseline.tss / objective.rows.count:
            warmed = objective.minimise(pilot.values, 50, objective.tolerance)
            if warmed.converged:
                return warmed
    minimum = objective.minimise(point, 300, objective.tolerance)
    return place_breaks(objective, minimum) if objective.layout.rough and minimum.cost < math.inf else minimum


def _search(problem: Problem, multistart: Multistart, baseline: Baseline, known: Values | None) -> list[Minimum]:
    objective, start = multistart.objective, dict(problem.parameters.start)
    points = multistart.quick()
    minima = local_minima(objective, [*([] if known is None else [objective.point(known)]), *points[:4]], start)
    converged = minima and minima[0].converged
    if not (converged and is_sound(problem, objective, covariance_at(objective, minima[0]), baseline, True)):
        best = [minimum.values for minimum in minima[:2]]
        points = multistart.thorough(np.array(best + list(points[:4])))
        minima = local_minima(objective, [*best, *points], start)
    if not minima:
        multistart.refuse(points)
    return minima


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
    return select_optimum(objective, minima, size, partial(typical_points, problem, objective))


def typical_points(problem: Problem, objective: Objective, values: Floats, name: str | None, count: int) -> Floats:
    """`Multistart.typical`, for an objective with another layout."""
    multistart, named = Multistart(problem), objective.named(values)
    if name is not None and name not in multistart.proposer.names:  # A linear one: any multiple is ordinary.
        multiples = np.linspace(-3, 3, count).tolist()  # Python's floats overflow without a warning.
        return np.array([objective.point(named | {name: named[name] * t}) for t in multiples])
    drawn = map(multistart.objective.named, multistart.typical(multistart.objective.point(named), name, count))
    return np.array([objective.point(named | {n: draw[n] for n in multistart.proposer.names}) for draw in drawn])
