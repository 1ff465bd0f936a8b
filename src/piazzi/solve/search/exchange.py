"""Two rates of a differential equation may trade places and give the same curve, as absorption and elimination do.

The other parameters then change too, so these are different answers, and no relabelling of one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

import numpy as np

from piazzi.kernels.levenberg_marquardt import COST
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.search.canonical import resolution

_MOST_PAIRS = 45


def with_exchanged(objective: Objective, minima: list[Minimum], start: Mapping[str, float]) -> list[Minimum]:
    """With any twin of the best beside it. First is the one nearer the start, or else whose earlier rate is faster."""
    best, free = minima[0], objective.layout.free
    at = best.values.tolist()
    pairs = itertools.combinations(range(objective.layout.linear, len(free)), 2)
    alike = [(i, j) for i, j in pairs if at[j] and 1e-3 < at[i] / at[j] < 1e3][:_MOST_PAIRS]
    if not (alike and best.converged):
        return minima
    points = np.tile(best.values, (len(alike), 1))
    for point, (i, j) in zip(points, alike, strict=True):
        point[i], point[j] = at[j], at[i]
    costs = objective.roughened().minimise_each(objective.clip(points), 12, 1e-5)[:, COST]
    for point, cost, (i, j) in zip(points, costs, alike, strict=True):
        if cost < 1.01 * best.cost + resolution(best) and abs(point[i] - at[j]) < 0.1 * abs(at[i] - at[j]):
            twin = objective.minimise(point, 50)
            if twin.converged and abs(twin.cost - best.cost) <= 1e-7 * best.cost + resolution(best):
                wanted = start.get(free[i], math.inf) >= start.get(free[j], 0.0)
                first, second = (best, twin) if (abs(at[i]) > abs(at[j])) == wanted else (twin, best)
                return [first, second._replace(cost=math.nextafter(first.cost, math.inf)), *minima[1:]]
    return minima
