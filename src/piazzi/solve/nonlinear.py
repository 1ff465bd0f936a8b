"""Nonlinear least squares: a local fit where the start is good, and otherwise the search."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.model import restated
from piazzi.kernels.compile import Floats
from piazzi.kernels.survey import HIGH, LOW, MEAN
from piazzi.solve.baseline import Baseline, baseline_of
from piazzi.solve.centring import Centred, centre
from piazzi.solve.curvature import Curvature, curvature_at
from piazzi.solve.problem import SAMPLE, Problem
from piazzi.solve.residuals import is_rounding, keyed_residuals, pattern_score
from piazzi.solve.search.breaks import place_breaks
from piazzi.solve.search.campaign import Campaign, searchable
from piazzi.solve.search.readable import Relabelling, keeps_labelling, resolution
from piazzi.solve.search.runaway import Typical, examine, faint
from piazzi.solve.solution import Finding, Solution, least_squares_solution
from piazzi.solve.surface import TOLERANCE, Minimum, Surface, surface_of

_LARGE = 8 * SAMPLE  # Rows beyond which descents begin on a sample.
_RIVAL = 3.84  # χ² with one degree of freedom, at 95%.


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
            if is_sound(problem, surface, local, curvature, baseline):
                if not keeps_labelling(surface, curvature.coordinates.values, start):
                    local = _relabelled(problem, surface, local)
                    curvature = curvature_at(surface, local)
                return local, curvature
        if not searchable(surface):
            return best_minimum(problem, surface, [surface.named(local.values)])
    campaign = Campaign(problem)
    minima = _search(problem, campaign, baseline, None if local is None else surface.named(local.values))
    minimum, curvature = _choose(problem, campaign.surface, minima, baseline.size, campaign.typical)
    if local is not None and minimum.objective >= local.objective - resolution(minimum):
        minimum = minimum._replace(history=[*local.history, *minimum.history[1:]])
    return minimum, curvature


def starting_points(problem: Problem) -> list[dict[str, float]]:
    """Distinct least-squares optima, best first, from which another objective can be minimised."""
    campaign = Campaign(problem)
    return [campaign.surface.named(found.values) for found in _search(problem, campaign, baseline_of(problem), None)]


def best_minimum(problem: Problem, surface: Surface, starts: list[dict[str, float]]) -> tuple[Minimum, Curvature]:
    """The best of the descents from these points, or a FitError that says what ran away."""
    minima = _descents(surface, [surface.clip(surface.point(start)) for start in starts])
    if not minima:
        raise FitError("The objective is not finite at any starting point.", "Give other values in `start`.")

    def typical(values: Floats, name: str | None, count: int) -> Floats:
        campaign, named = Campaign(problem), surface.named(values)
        if name is not None and name not in campaign.proposer.names:  # A linear one: any multiple is ordinary.
            return np.array([surface.point(named | {name: named[name] * t}) for t in np.linspace(-3, 3, count)])
        points = campaign.typical(campaign.surface.point(named), name, count)
        drawn = (campaign.surface.named(point) for point in points)
        return np.array([surface.point(named | {n: draw[n] for n in campaign.proposer.names}) for draw in drawn])

    return _choose(problem, surface, minima, _effect(minima[0]), typical)


def is_sound(problem: Problem, surface: Surface, minimum: Minimum, curvature: Curvature, baseline: Baseline) -> bool:
    """Whether a least-squares minimum leaves no reason to look for a better one."""
    layout, at = surface.layout, curvature.coordinates
    if not minimum.converged or at.null is not None or faint(surface, minimum, curvature, baseline.size):
        return False
    if is_rounding(minimum.objective, baseline.size):
        return not layout.jumps
    # A wrong frequency or a misplaced step can leave residuals that look like noise.
    unexplained = 0.0 if layout.jumps else 0.02 if layout.periodic else 0.5
    return minimum.objective < unexplained * baseline.tss and not _patterned(problem, at.values)


def _patterned(problem: Problem, values: dict[str, float]) -> bool:
    curve = problem.model.curve
    return pattern_score(keyed_residuals(problem, curve, curve, problem.root_weight, values)) > 2.5


def _effect(minimum: Minimum) -> float:
    """A sum of squares on the scale of the response, for any objective."""
    with np.errstate(all="ignore"):
        terms = np.abs(minimum.factor[:, :-1] * minimum.values[: len(minimum.factor) - 1]).max(axis=0, initial=0.0)
    return float(np.median(terms) ** 2 + minimum.factor[-1, -1] ** 2) if len(terms) else 0.0


def _tolerance(surface: Surface) -> float:
    """With many rows the estimates are far more precise than the residual is large, so the last sweep is spared."""
    return TOLERANCE if surface.rows.count <= _LARGE else 100 * TOLERANCE


def _thinned(surface: Surface) -> Surface:
    """The surface on a sample of the rows, if they are many."""
    sample = surface.rows.sample(SAMPLE) if surface.rows.count > _LARGE else surface.rows
    return surface if sample is surface.rows else surface._replace(rows=sample)


def _local_minimum(problem: Problem, surface: Surface, baseline: Baseline) -> Minimum:
    point = surface.clip(surface.point(problem.settings.start))
    small = _thinned(surface)
    if small is not surface:
        pilot = small.minimum(point, 100, 1e-6)
        # A sample that misses a narrow feature explains little, and would lead away from the start.
        if pilot.converged and pilot.objective / SAMPLE < 0.5 * baseline.tss / surface.rows.count:
            warmed = surface.minimum(pilot.values, 50, _tolerance(surface))
            if warmed.converged:
                return warmed
    minimum = surface.minimum(point, 300, _tolerance(surface))
    return place_breaks(surface, minimum) if surface.layout.rough and minimum.objective < math.inf else minimum


def _relabelled(problem: Problem, surface: Surface, minimum: Minimum) -> Minimum:
    """The readable twin of a minimum. Moves are tried on a sample, and the choice is checked on all rows."""
    small = _thinned(surface)
    twin = minimum if small is surface else small.minimum(minimum.values)
    point = Relabelling(small, twin, problem.settings.start).readable()
    if point is twin.values:
        return minimum
    moved = surface.minimum(point, tolerance=_tolerance(surface))
    kept = moved.objective <= minimum.objective + resolution(minimum) and moved.converged >= minimum.converged
    return moved._replace(history=[*minimum.history, *moved.history[1:]]) if kept else minimum


def _descents(surface: Surface, points: Iterable[Floats], start: dict[str, float] | None = None) -> list[Minimum]:
    """The distinct minima below these points, best first. With a `start`, even an empty one, they are relabelled."""
    small = _thinned(surface)
    minima = _ranked([small.minimum(point, 300) for point in points])
    if surface.layout.rough:
        minima = _ranked([place_breaks(small, minimum) for minimum in minima[:3]] + minima[3:])
    if start is not None:
        for i, minimum in enumerate(minima[:3]):
            point = (
                Relabelling(small, minimum, start).readable()
                if _chi_square(small, minimum, minima[0]) < 30
                else minimum.values
            )
            if point is not minimum.values:
                moved = small.minimum(point, 300)
                minima[i] = moved if moved.converged >= minimum.converged else minimum
    if small is surface:
        return minima
    contenders = [
        m for i, m in enumerate(minima[:3]) if i == 0 or (m.converged and _chi_square(small, m, minima[0]) < 30)
    ]
    minima = _ranked([surface.minimum(minimum.values, 100, _tolerance(surface)) for minimum in contenders])
    return [place_breaks(surface, minima[0]), *minima[1:]] if surface.layout.jumps and minima else minima


def _ranked(minima: list[Minimum]) -> list[Minimum]:
    """Best first. Of those that tie, one is kept, and one that has converged if there is such."""
    ranked: list[Minimum] = []
    for minimum in sorted((m for m in minima if m.objective < math.inf), key=lambda m: m.objective):
        if not ranked or minimum.objective > ranked[-1].objective + min(resolution(minimum), resolution(ranked[-1])):
            ranked.append(minimum)
        elif minimum.converged > ranked[-1].converged:
            ranked[-1] = minimum
    return ranked


def _chi_square(surface: Surface, worse: Minimum, better: Minimum) -> float:
    """The gap between two minima, in units of the residual variance."""
    variance = better.factor[-1, -1] ** 2 / max(surface.rows.count - len(surface.layout.free), 1)
    return (worse.objective - better.objective) / max(float(variance), 1e-300)


def _search(problem: Problem, campaign: Campaign, baseline: Baseline, known: dict[str, float] | None) -> list[Minimum]:
    surface, start = campaign.surface, dict(problem.settings.start)
    points = campaign.quick()
    extra = [] if known is None else [surface.point(known)]
    minima = _descents(surface, [*extra, *points[:4]], start)
    if not minima or not _convincing(problem, surface, minima[0], baseline):
        known_points = np.array([minimum.values for minimum in minima[:2]] + list(points[:4]))
        points = campaign.thorough(known_points)
        minima = _descents(surface, [*(minimum.values for minimum in minima[:2]), *points], start)
    if not minima:
        campaign.refuse(points)
    return minima


def _convincing(problem: Problem, surface: Surface, minimum: Minimum, baseline: Baseline) -> bool:
    """Whether the quick search can stand. It has tried frequencies and steps, so they raise no suspicion here."""
    plain = surface._replace(layout=surface.layout._replace(periodic=False, jumps=()))
    return minimum.converged and is_sound(problem, plain, minimum, curvature_at(surface, minimum), baseline)


def _choose(
    problem: Problem, surface: Surface, minima: list[Minimum], size: float, typical: Typical
) -> tuple[Minimum, Curvature]:
    """The best true optimum. One that runs away is passed over only if it fits no better than chance allows."""
    failure: FitError | None = None
    for rank, candidate in enumerate(minima):
        if failure is not None and _chi_square(surface, candidate, minima[0]) > 2 + 2 * math.log(surface.rows.count):
            break
        try:
            minimum, curvature = examine(surface, candidate, size, typical)
        except FitError as error:
            failure = failure or error
            continue
        if failure is not None:
            message = f"This is the best finite optimum, but a limit of the model fits slightly better. {failure.cause}"
            rival: Finding | None = Finding("rival_optimum", message)
        else:
            rival = _rival(surface, minimum, curvature, minima[rank + 1 :], size)
        return minimum, curvature._replace(findings=(*curvature.findings, rival)) if rival else curvature
    assert failure is not None
    raise failure


def _rival(surface: Surface, best: Minimum, curvature: Curvature, others: list[Minimum], size: float) -> Finding | None:
    """Another optimum that fits nearly as well, yet lies outside the intervals of the best."""
    at = curvature.coordinates
    sigma = abs(best.factor[-1, -1]) / math.sqrt(max(surface.rows.count - len(at.free), 1))
    for other in others[:2]:
        if at.null is not None or not other.converged or not 0 < _chi_square(surface, other, best) < _RIVAL:
            continue
        there = curvature_at(surface, other)
        values = there.coordinates.values
        apart = [n for n, s in zip(at.free, at.spreads, strict=True) if abs(values[n] - at.values[n]) > 3 * sigma * s]
        if apart and there.coordinates.null is None and not faint(surface, other, there, size):
            place = ", ".join(f"{name} = {values[name]:.5g}" for name in apart)
            message = (
                f"Another optimum, with {place}, fits nearly as well: {other.objective:.5g} against "
                f"{best.objective:.5g}. The data cannot choose, and the standard errors describe only this one."
            )
            return Finding("rival_optimum", message, tuple(apart))
    return None
