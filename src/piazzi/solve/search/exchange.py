"""Two rates of a differential equation may trade places and give the same curve, as absorption and elimination do.

The other parameters then change too, so these are different answers, and no relabelling of one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.search.canonical import resolution

_MOST_PAIRS = 45


def exchanged(objective: Objective, best: Floats, cost: float) -> Iterator[tuple[Floats, int, int]]:
    """Rough optima that are about as good as `best`, each with the slots of two parameters that have traded places."""
    at, rough = best.tolist(), objective.roughened()
    pairs = itertools.combinations(range(objective.layout.linear, len(objective.layout.free)), 2)
    if not (alike := [(i, j) for i, j in pairs if at[j] and 1e-3 < at[i] / at[j] < 1e3][:_MOST_PAIRS]):
        return
    points, boxes = np.tile(best, (len(alike), 1)), objective.box.repeat(len(alike), axis=0)
    for point, box, (i, j) in zip(points, boxes, alike, strict=True):
        point[i], point[j] = at[j], at[i]
        box[:, [i, j]] = objective.clip(point[None])[0, [i, j]]
    rough.minimise_each(points, 8, 1e-3, boxes)  # The others must follow first, or the two would only trade back.
    for point, reached, (i, j) in zip(points, rough.minimise_each(points, 6, 1e-5)[:, COST], alike, strict=True):
        if reached < 1.01 * cost and abs(point[i] - at[j]) < 0.1 * abs(at[i] - at[j]):
            yield point, i, j


def with_exchanged(objective: Objective, minima: list[Minimum], start: Mapping[str, float]) -> list[Minimum]:
    """With any twin of the best beside it. First is the one nearer the start, or else whose earlier rate is faster."""
    best, free = minima[0], objective.layout.free
    for point, i, j in exchanged(objective, best.values, best.cost + resolution(best)) if best.converged else ():
        twin = objective.minimise(point, 50)
        if twin.converged and abs(twin.cost - best.cost) <= 1e-7 * best.cost + resolution(best):
            wanted = start.get(free[i], math.inf) >= start.get(free[j], 0.0)
            first, second = (best, twin) if (abs(best.values[i]) > abs(best.values[j])) == wanted else (twin, best)
            return [first, second._replace(cost=math.nextafter(first.cost, math.inf)), *minima[1:]]
    return minima
