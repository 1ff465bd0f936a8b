"""From the points that the search found to distinct, canonical minima on all the rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, Rows, joined
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.search.breaks import place_breaks
from piazzi.solve.search.canonical import Canonicaliser, Typical, resolution


def relabelled(objective: Objective, minimum: Minimum, start: Mapping[str, float], typical: Typical) -> Minimum:
    """The canonical twin of a minimum. Moves are tried on a sample, and the choice is checked on all rows."""
    small = objective.thinned()
    twin = minimum if small is objective else small.minimise(minimum.values)
    point = Canonicaliser(small, twin, start).canonical(typical)
    if point is twin.values:
        return minimum
    moved = objective.minimise(point, tolerance=objective.tolerance)
    kept = moved.cost <= minimum.cost + resolution(minimum) and moved.converged >= minimum.converged
    return moved._replace(history=[*minimum.history, *moved.history[1:]]) if kept else minimum


def local_minima(
    objective: Objective, points: Iterable[Floats], start: dict[str, float] | None = None,
    typical: Typical | None = None, striking: Rows | None = None,
) -> list[Minimum]:  # fmt: skip
    """The distinct minima below these points, best first. With a `start`, even an empty one, they are relabelled.

    Large data is first fitted on a sample, which would lose a narrow feature but for the `striking` rows.
    """
    small = objective.thinned()
    if striking is not None and small is not objective:
        small = replace(small, rows=joined([small.rows.sample(SAMPLE), striking]))
    minima = _ranked([small.minimise(point, 300) for point in points])
    if objective.layout.rough:
        minima = _ranked([place_breaks(small, minimum) for minimum in minima[:3]] + minima[3:])
    if start is not None:
        for i, minimum in enumerate(minima[:3]):
            point = (
                Canonicaliser(small, minimum, start).canonical(None if i else typical)
                if chi_square(small, minimum, minima[0]) < 30
                else minimum.values
            )
            if point is not minimum.values:
                moved = small.minimise(point, 300)
                minima[i] = moved if moved.converged >= minimum.converged else minimum
    if small is objective:
        return minima
    contenders = [
        m for i, m in enumerate(minima[:3]) if i == 0 or (m.converged and chi_square(small, m, minima[0]) < 30)
    ]
    minima = _ranked([objective.minimise(minimum.values, 100, objective.tolerance) for minimum in contenders])
    return [place_breaks(objective, minima[0]), *minima[1:]] if objective.layout.jumps and minima else minima


def _ranked(minima: list[Minimum]) -> list[Minimum]:
    """Best first. Of those that tie, one is kept, and one that has converged if there is such."""
    ranked: list[Minimum] = []
    for minimum in sorted((m for m in minima if m.cost < math.inf), key=lambda m: m.cost):
        if not ranked or minimum.cost > ranked[-1].cost + min(resolution(minimum), resolution(ranked[-1])):
            ranked.append(minimum)
        elif minimum.converged > ranked[-1].converged:
            ranked[-1] = minimum
    return ranked


def chi_square(objective: Objective, worse: Minimum, better: Minimum) -> float:
    """The gap between two minima, in units of the residual variance."""
    variance = better.factor[-1, -1] ** 2 / max(objective.rows.count - len(objective.layout.free), 1)
    return (worse.cost - better.cost) / max(float(variance), 1e-300)
