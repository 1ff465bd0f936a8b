"""From the points that the search found to distinct, readable minima on all the rows."""

from __future__ import annotations

import math
from collections.abc import Iterable

from piazzi.kernels.compile import Floats
from piazzi.solve.problem import SAMPLE, Problem
from piazzi.solve.search.breaks import place_breaks
from piazzi.solve.search.readable import Relabelling, resolution
from piazzi.solve.surface import TOLERANCE, Minimum, Surface

_LARGE = 8 * SAMPLE  # Rows beyond which descents begin on a sample.


def tolerance_for(surface: Surface) -> float:
    """With many rows the estimates are far more precise than the residual is large, so the last sweep is spared."""
    return TOLERANCE if surface.rows.count <= _LARGE else 100 * TOLERANCE


def thinned(surface: Surface) -> Surface:
    """The surface on a sample of the rows, if they are many."""
    sample = surface.rows.sample(SAMPLE) if surface.rows.count > _LARGE else surface.rows
    return surface if sample is surface.rows else surface._replace(rows=sample)


def relabelled(problem: Problem, surface: Surface, minimum: Minimum) -> Minimum:
    """The readable twin of a minimum. Moves are tried on a sample, and the choice is checked on all rows."""
    small = thinned(surface)
    twin = minimum if small is surface else small.minimum(minimum.values)
    point = Relabelling(small, twin, problem.settings.start).readable()
    if point is twin.values:
        return minimum
    moved = surface.minimum(point, tolerance=tolerance_for(surface))
    kept = moved.objective <= minimum.objective + resolution(minimum) and moved.converged >= minimum.converged
    return moved._replace(history=[*minimum.history, *moved.history[1:]]) if kept else minimum


def descents(surface: Surface, points: Iterable[Floats], start: dict[str, float] | None = None) -> list[Minimum]:
    """The distinct minima below these points, best first. With a `start`, even an empty one, they are relabelled."""
    small = thinned(surface)
    minima = _ranked([small.minimum(point, 300) for point in points])
    if surface.layout.rough:
        minima = _ranked([place_breaks(small, minimum) for minimum in minima[:3]] + minima[3:])
    if start is not None:
        for i, minimum in enumerate(minima[:3]):
            point = (
                Relabelling(small, minimum, start).readable()
                if chi_square(small, minimum, minima[0]) < 30
                else minimum.values
            )
            if point is not minimum.values:
                moved = small.minimum(point, 300)
                minima[i] = moved if moved.converged >= minimum.converged else minimum
    if small is surface:
        return minima
    contenders = [
        m for i, m in enumerate(minima[:3]) if i == 0 or (m.converged and chi_square(small, m, minima[0]) < 30)
    ]
    minima = _ranked([surface.minimum(minimum.values, 100, tolerance_for(surface)) for minimum in contenders])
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


def chi_square(surface: Surface, worse: Minimum, better: Minimum) -> float:
    """The gap between two minima, in units of the residual variance."""
    variance = better.factor[-1, -1] ** 2 / max(surface.rows.count - len(surface.layout.free), 1)
    return (worse.objective - better.objective) / max(float(variance), 1e-300)
