"""Nonlinear least squares."""

from __future__ import annotations

from piazzi.errors import FitError
from piazzi.solve.baseline import Baseline
from piazzi.solve.curvature import Curvature, curvature_at
from piazzi.solve.problem import Problem
from piazzi.solve.solution import Solution, least_squares_solution
from piazzi.solve.surface import Minimum, Surface, surface_of


def starting_points(problem: Problem) -> list[dict[str, float]]:
    """Distinct least-squares optima, best first, from which another objective can be minimised."""
    surface = surface_of(problem)
    return [surface.named(surface.minimum(surface.clip(surface.point(problem.settings.start, 1.0))).values)]


def best_minimum(problem: Problem, surface: Surface, starts: list[dict[str, float]]) -> tuple[Minimum, Curvature]:
    """The best of the descents from these points, or a FitError that says what ran away."""
    minimum = min((surface.minimum(surface.clip(surface.point(s))) for s in starts), key=lambda m: m.objective)
    if not minimum.converged:
        raise FitError("The fit did not converge.", "Give other values in `start`.")
    return minimum, curvature_at(surface, minimum)


def fit_nonlinear(problem: Problem, baseline: Baseline) -> Solution:
    start = dict.fromkeys(problem.free, 1.0) | dict(problem.settings.start)
    minimum, (found, pinned, findings) = best_minimum(problem, surface_of(problem), [start])
    return least_squares_solution(problem, found, found, minimum.objective, baseline, minimum.history, pinned, findings)
