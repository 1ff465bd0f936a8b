"""A local fit of a short curve, with all that depends only on the model worked out beforehand.

Such a fit spends less time in the kernels than Python needs to prepare them. The plan holds no rule of its own: it
applies those of `acceptance`, and leaves any case that they do not settle at once to `nonlinear`.
"""

from __future__ import annotations

from functools import lru_cache
from threading import get_ident

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.model import Model
from piazzi.kernels.interpreter import evaluate_rows
from piazzi.kernels.levenberg_marquardt import CONVERGED, minimise_rows
from piazzi.kernels.qr import invert_factor
from piazzi.kernels.review import weakest_term
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.kernels.tape import make_tape
from piazzi.model.baseline import Baseline
from piazzi.model.centring import centre
from piazzi.model.evaluator import Evaluator
from piazzi.model.loss import squares
from piazzi.model.parameters import Names
from piazzi.model.problem import Problem
from piazzi.solve.acceptance import explains, null_rss, ordered_residual, pattern_score, visibility, watched
from piazzi.solve.centred import is_far
from piazzi.solve.objective import TOLERANCE, layout_of
from piazzi.solve.objective.compiled import Workspace, whole_span
from piazzi.solve.optimum import Coordinates, Optimum
from piazzi.solve.search.canonical import keeps_order
from piazzi.solve.search.symmetries import symmetries_of
from piazzi.solve.search.terms import contrasts_of

_MOST_PARAMETERS = 40
_MOST_ITERATIONS = 60


class LocalPlan:
    def __init__(self, model: Model, weight: Node, fixed: Names, columns: Names, bounded: bool, thread: int) -> None:
        loss = squares(model.left, model.curve, weight)
        self.layout = layout = layout_of(loss, tuple(name for name in model.parameters if name not in fixed), fixed)
        free, linear = layout.free, layout.free[: layout.linear]
        self.applies = bool(layout.nonlinear) and not layout.rough and len(free) <= _MOST_PARAMETERS
        if self.applies:
            self.space = Workspace(loss, layout.slots, len(free), columns, bounded, thread)
            keyed = make_tape(ordered_residual(model, model.curve, weight), layout.slots, columns)
            self.code, self.memory, self.norms = keyed.code, keyed.memory(), np.empty(len(free))
            self.nonlinear = range(layout.linear, len(free))
            self.polynomials = centre(model.curve, linear).columns
            self.contrasts = contrasts_of(model.curve, free, layout.linear)
            self.sized = watched(model.curve, free, layout.linear)[1]
            symmetries = symmetries_of(model.curve, linear, layout.nonlinear)
            self.symmetries = symmetries if symmetries.levels or symmetries.families else None


_plan = lru_cache(maxsize=128)(LocalPlan)


def planned_optimum(problem: Problem, baseline: Baseline) -> Optimum | None:
    """Where the start leads, if that is sound, clear of its bounds and labelled as the start was."""
    model, rows, (start, bounds, fixed, _, _) = problem.model, problem.rows, problem.parameters
    if type(rows) is not Rows or (count := rows.count) > SAMPLE or not problem.evaluator.compiled:
        return None
    plan = _plan(model, problem.root_weight, (*fixed,), rows.names, bool(bounds), get_ident())
    if not plan.applies or (plan.polynomials and is_far(problem, plan.polynomials)):
        return None
    layout, space = plan.layout, plan.space
    for name in layout.nonlinear:
        if name not in start:
            return None
    space.point[:] = first = [*[start.get(name, 0.0) for name in layout.free], *fixed.values()]
    box = layout.box(bounds) if bounds else layout.open_box
    if bounds:
        np.clip(space.point[: len(layout.free)], *box[0], out=space.point[: len(layout.free)])
    minimise_rows(
        space.code, rows.table, whole_span(count), 0, 1, space.points, box, layout.linear, _MOST_ITERATIONS, TOLERANCE,
        space.factors, space.outcomes, space.history, space.work, space.memory, 0,
    )  # fmt: skip
    ((cost, stop, iterations, _),) = space.outcomes.tolist()
    root = np.empty((len(layout.free),) * 2)
    if stop != CONVERGED or not invert_factor(space.factor, root, plan.norms) > 1e3 * Evaluator.rank_tolerance:
        return None
    point, norms, visible = space.point.tolist(), plan.norms.tolist(), visibility(cost, count, baseline.size)
    values = dict(zip(layout.slots, point))
    for j in plan.nonlinear:
        if point[j] * first[j] <= 0 or not visible * norms[j] <= abs(point[j]) < 1e300:
            return None
    for j in plan.sized:
        if not 0.5 <= point[j] / first[j] <= 2:
            return None
    if (bounds and any(values[name] in ends for name, ends in bounds.items())) or (
        plan.symmetries and not keeps_order(plan.symmetries, values, start)
    ):
        return None
    keyed = np.empty((2, count))
    evaluate_rows(plan.code, space.point, rows.table, 0, count, plan.memory, keyed)
    gain, wald = weakest_term(space.factor, space.point, plan.contrasts, layout.linear, plan.norms)
    if not explains(layout, cost, null_rss(cost, baseline.tss, gain), baseline.size, count, pattern_score(keyed), wald):
        return None
    at = Coordinates(model.curve, values, layout.free, root, norms)
    return Optimum(at, at, cost, space.history[: int(iterations)].tolist())
