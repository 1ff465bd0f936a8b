"""Nonlinear least squares: a local fit where the start is good, and otherwise the search."""

from __future__ import annotations

import math

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.model import restated
from piazzi.kernels.compile import Floats
from piazzi.kernels.survey import HIGH, LOW, MEAN
from piazzi.solve.baseline import Baseline, baseline_of
from piazzi.solve.centring import Centred, centre
from piazzi.solve.curvature import Curvature, curvature_at
from piazzi.solve.problem import SAMPLE, Problem
from piazzi.solve.search.breaks import place_breaks
from piazzi.solve.search.campaign import Campaign, searchable
from piazzi.solve.search.choice import choose
from piazzi.solve.search.descents import descents, relabelled, thinned, tolerance_for
from piazzi.solve.search.readable import keeps_labelling, resolution
from piazzi.solve.solution import Solution, least_squares_solution
from piazzi.solve.soundness import POOR_SHARE, is_sound, tolerated_share
from piazzi.solve.surface import Minimum, Surface, surface_of


def fit_nonlinear(problem: Problem, baseline: Baseline) -> Solution:
    surface = surface_of(problem)
    linear, model = surface.layout.free[: surface.layout.linear], problem.model
    centred = centre(model.curve, linear)
    centres = _distant_centres(problem, centred, linear) if centred.columns else None
    if centres is None:
        minimum, (found, pinned, findings) = _optimum(problem, surface, baseline)
        user = found
    else:
        start = {name: value for name, value in problem.settings.start.items() if name not in linear}
        moved = problem._replace(
            model=restated(model, model.left, centred.curve), settings=problem.settings._replace(start=start)
        )
        moved = moved.holding(centres)
        minimum, (found, pinned, findings) = _optimum(moved, surface_of(moved), baseline)
        user = centred.for_user(model.curve, found)
    return least_squares_solution(problem, user, found, minimum.objective, baseline, minimum.history, pinned, findings)


def _distant_centres(problem: Problem, centred: Centred, linear: tuple[str, ...]) -> dict[str, float] | None:
    """The centres for a polynomial part, such as a baseline, if its x is far enough from zero to need them."""
    fields = problem.rows.survey[[problem.rows.names.index(name) for name in centred.columns]].tolist()
    distant = any(abs(field[MEAN]) > 100 * (field[HIGH] - field[LOW]) for field in fields)
    if not distant or not problem.settings.bounds.keys().isdisjoint(linear):
        return None
    return {name: field[MEAN] for name, field in zip(centred.centres, fields, strict=True)}


def _optimum(problem: Problem, surface: Surface, baseline: Baseline) -> tuple[Minimum, Curvature]:
    layout, start, local = surface.layout, problem.settings.start, None
    if len(start) >= len(layout.free) - layout.linear and all(name in start for name in layout.free[layout.linear :]):
        local = _local_minimum(problem, surface, baseline)
        if local.converged:
            curvature = curvature_at(surface, local)
            if is_sound(problem, surface, local, curvature, baseline, tolerated_share(layout, surface.rows.count)):
                if not keeps_labelling(surface, curvature.coordinates.values, start):
                    local = relabelled(problem, surface, local)
                    curvature = curvature_at(surface, local)
                return local, curvature
        if not searchable(surface):
            return best_minimum(problem, surface, [surface.named(local.values)])
    campaign = Campaign(problem)
    minima = _search(problem, campaign, baseline, None if local is None else surface.named(local.values))
    minimum, curvature = choose(problem, campaign.surface, minima, baseline.size, campaign.typical)
    if local is not None and minimum.objective >= local.objective - resolution(minimum):
        minimum = minimum._replace(history=[*local.history, *minimum.history[1:]])
    return minimum, curvature


def starting_points(problem: Problem) -> list[dict[str, float]]:
    """Distinct least-squares optima, best first, from which another objective can be minimised."""
    campaign = Campaign(problem)
    return [campaign.surface.named(found.values) for found in _search(problem, campaign, baseline_of(problem), None)]


def best_minimum(problem: Problem, surface: Surface, starts: list[dict[str, float]]) -> tuple[Minimum, Curvature]:
    """The best of the descents from these points, or a FitError that says what ran away."""
    minima = descents(surface, [surface.clip(surface.point(start)) for start in starts])
    if not minima:
        raise FitError("The objective is not finite at any starting point.", "Give other values in `start`.")

    def typical(values: Floats, name: str | None, count: int) -> Floats:
        campaign, named = Campaign(problem), surface.named(values)
        if name is not None and name not in campaign.proposer.names:  # A linear one: any multiple is ordinary.
            multiples = np.linspace(-3, 3, count).tolist()  # Python's floats overflow without a warning.
            return np.array([surface.point(named | {name: named[name] * t}) for t in multiples])
        points = campaign.typical(campaign.surface.point(named), name, count)
        drawn = (campaign.surface.named(point) for point in points)
        return np.array([surface.point(named | {n: draw[n] for n in campaign.proposer.names}) for draw in drawn])

    return choose(problem, surface, minima, _effect(minima[0]), typical)


def _effect(minimum: Minimum) -> float:
    """A sum of squares on the scale of the response, for any objective."""
    with np.errstate(all="ignore"):
        terms = np.abs(minimum.factor[:, :-1] * minimum.values[: len(minimum.factor) - 1]).max(axis=0, initial=0.0)
    return float(np.median(terms) ** 2 + minimum.factor[-1, -1] ** 2) if len(terms) else 0.0


def _local_minimum(problem: Problem, surface: Surface, baseline: Baseline) -> Minimum:
    point = surface.clip(surface.point(problem.settings.start))
    small = thinned(surface)
    if small is not surface:
        pilot = small.minimum(point, 100, 1e-6)
        # A sample that misses a narrow feature explains little, and would lead away from the start.
        if pilot.converged and pilot.objective / SAMPLE < 0.5 * baseline.tss / surface.rows.count:
            warmed = surface.minimum(pilot.values, 50, tolerance_for(surface))
            if warmed.converged:
                return warmed
    minimum = surface.minimum(point, 300, tolerance_for(surface))
    return place_breaks(surface, minimum) if surface.layout.rough and minimum.objective < math.inf else minimum


def _search(problem: Problem, campaign: Campaign, baseline: Baseline, known: dict[str, float] | None) -> list[Minimum]:
    surface, start = campaign.surface, dict(problem.settings.start)
    points = campaign.quick()
    extra = [] if known is None else [surface.point(known)]
    minima = descents(surface, [*extra, *points[:4]], start)
    if not minima or not _convincing(problem, surface, minima[0], baseline):
        known_points = np.array([minimum.values for minimum in minima[:2]] + list(points[:4]))
        points = campaign.thorough(known_points)
        minima = descents(surface, [*(minimum.values for minimum in minima[:2]), *points], start)
    if not minima:
        campaign.refuse(points)
    return minima


def _convincing(problem: Problem, surface: Surface, minimum: Minimum, baseline: Baseline) -> bool:
    """Whether the quick search can stand. It has tried frequencies and steps, so they raise no suspicion here."""
    return minimum.converged and is_sound(
        problem, surface, minimum, curvature_at(surface, minimum), baseline, POOR_SHARE
    )
