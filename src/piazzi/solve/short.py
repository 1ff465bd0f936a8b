"""The commonest nonlinear job in the fewest steps: a short curve, from a start, with nothing amiss.

Such a fit takes less time in the kernels than the general route takes to call them. This route
calls the same kernels and applies the same tests, with all that depends only on the model worked
out once. If any test fails it gives up, and the general route starts afresh.
"""

from __future__ import annotations

import math
from functools import lru_cache
from threading import get_ident

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.model import Model
from piazzi.kernels.interpreter import evaluate_rows
from piazzi.kernels.levenberg_marquardt import CONVERGED, minimise_rows, work_shape
from piazzi.kernels.qr import invert_factor
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import make_tape
from piazzi.model.baseline import Baseline
from piazzi.model.problem import SAMPLE, Problem
from piazzi.solve.acceptance import SUSPECT_PATTERN, tolerated_share, visibility
from piazzi.solve.covariance import CLEARLY_INDEPENDENT
from piazzi.solve.objective import TOLERANCE, layout_of, loss_tape, squares
from piazzi.solve.patterns import is_rounding, keyed_graphs, pattern_score
from piazzi.solve.search.canonical import keeps_order
from piazzi.solve.search.symmetries import symmetries_of
from piazzi.solve.solution import Coordinates, Solution, least_squares_solution

_MOST_ITERATIONS = 60
_MOST_PARAMETERS = 40
_WELL_CONDITIONED = 1e3 * CLEARLY_INDEPENDENT  # Worse may be a distant x, which the general route centres.

Names = tuple[str, ...]


class _Route:
    """The tapes for one model, and the working memory of one thread."""

    def __init__(self, model: Model, weight: Node, fixed: Names, columns: Names, bounded: bool, thread: int) -> None:
        loss = squares(model.left, model.curve, weight)
        self.layout = layout = layout_of(loss, tuple(n for n in model.parameters if n not in fixed), fixed, None)
        p = len(layout.free)
        self.nonlinear = tuple(enumerate(layout.free))[layout.linear :]
        self.applies = bool(self.nonlinear) and not layout.rough and p <= _MOST_PARAMETERS
        if not self.applies:
            return
        self.families = symmetries_of(model.curve, layout.free[: layout.linear], layout.free[layout.linear :]).families
        tape = loss_tape(loss, layout.slots, p, columns, bounded)
        keyed = make_tape(keyed_graphs(model, model.curve, model.curve, weight), layout.slots, columns)
        self.code, self.keyed_code = tape.code, keyed.code
        self.memory = np.empty(max(tape.memory_size, keyed.memory_size))
        self.span, self.points = np.zeros((1, 2), dtype=np.int64), np.empty((1, len(layout.slots)))
        self.factors, self.outcomes = np.empty((1, p + 1, p + 1)), np.empty((1, 4))
        self.history, self.work, self.norms = np.empty(_MOST_ITERATIONS), np.empty(work_shape(p)), np.empty(p)
        self.point, self.factor = self.points[0], self.factors[0]


_route = lru_cache(maxsize=128)(_Route)


def fit_short_curve(problem: Problem, baseline: Baseline) -> Solution | None:
    model, rows, settings = problem[:3]
    start, bounds, fixed = settings[:3]
    if type(rows) is not Rows or rows.count > SAMPLE or model.blackbox is not None:
        return None
    route = _route(model, problem.root_weight, tuple(fixed), rows.names, bool(bounds), get_ident())
    if not route.applies:
        return None
    layout, count, free, box = route.layout, rows.count, route.layout.free, route.layout.open_box
    for _, name in route.nonlinear:
        if name not in start:
            return None
    route.point[:] = [*[start.get(name, 0.0) for name in free], *fixed.values()]
    if bounds:
        box = layout.box(bounds)
        np.clip(route.point[: len(free)], *box[0], out=route.point[: len(free)])
    route.span[0, 1] = count
    minimise_rows(
        route.code, rows.table, route.span, 0, 1, route.points, box, layout.linear, _MOST_ITERATIONS, TOLERANCE,
        route.factors, route.outcomes, route.history, route.work, route.memory,
    )  # fmt: skip
    ((rss, stop, iterations, _),) = route.outcomes.tolist()
    root = np.empty((len(free), len(free)))
    if stop != CONVERGED or not invert_factor(route.factor, root, route.norms) > _WELL_CONDITIONED:
        return None

    point, norms, visible = route.point.tolist(), route.norms.tolist(), visibility(rss, count, baseline.size)
    values = dict(zip(layout.slots, point, strict=False))
    for j, name in route.nonlinear:
        if point[j] * start[name] < 0 or not visible * norms[j] <= abs(point[j]) < math.inf:
            return None
    if bounds and any(values[name] in ends for name, ends in bounds.items()):
        return None
    if route.families and not keeps_order(route.families, values, start):
        return None
    if not is_rounding(rss, baseline.size):
        keyed = np.empty((2, count))
        evaluate_rows(route.keyed_code, route.point, rows.table, 0, count, route.memory, keyed)
        if not rss < tolerated_share(layout, count) * baseline.tss or pattern_score(keyed) > SUSPECT_PATTERN:
            return None
    found = Coordinates(model.curve, values, free, root, norms)
    return least_squares_solution(problem, found, found, rss, baseline, route.history[: int(iterations)].tolist())
