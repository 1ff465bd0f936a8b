"""A local fit of a short curve or a called function, with all that depends only on the model worked out beforehand.

Such a fit spends less time in the kernels than Python needs to prepare them. The plan holds no rule of its own: it
applies those of `acceptance`, and leaves any case that they do not settle at once to `nonlinear`.
"""

from __future__ import annotations

from functools import lru_cache
from threading import get_ident

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.model import Model
from piazzi.kernels.compile import Integers
from piazzi.kernels.interpreter import evaluate_rows
from piazzi.kernels.levenberg_marquardt import CONVERGED, minimise_rows
from piazzi.kernels.qr import invert_factor
from piazzi.kernels.review import weakest_term
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.kernels.tape import make_tape
from piazzi.model.baseline import Baseline
from piazzi.model.centring import centre
from piazzi.model.differences import Differences, supplied_names
from piazzi.model.loss import squares
from piazzi.model.parameters import Names
from piazzi.model.problem import Problem
from piazzi.solve.acceptance import (
    explains,
    is_amplitude,
    null_rss,
    ordered_residual,
    pattern_score,
    unguided,
    visibility,
    watched,
)
from piazzi.solve.centred import is_far
from piazzi.solve.objective import TOLERANCE, layout_of
from piazzi.solve.objective.called import CalledDescent
from piazzi.solve.objective.compiled import Workspace, whole_span
from piazzi.solve.optimum import Coordinates, Optimum
from piazzi.solve.search.canonical import keeps_order
from piazzi.solve.search.suspicion import is_misled
from piazzi.solve.search.symmetries import symmetries_of
from piazzi.solve.search.terms import contrasts_of
from piazzi.solve.search.twins import in_order_of_start

_MOST_PARAMETERS = 40
_MOST_ITERATIONS = 60


class LocalPlan:
    def __init__(
        self, model: Model, weight: Node, fixed: Names, columns: Names, bounded: bool, called: bool, thread: int
    ) -> None:
        self.loss = loss = squares(model.left, model.curve, weight)
        self.layout = layout = layout_of(loss, tuple(name for name in model.parameters if name not in fixed), fixed)
        free, linear = layout.free, layout.free[: layout.linear]
        self.applies = bool(layout.nonlinear) and not layout.rough and len(free) <= _MOST_PARAMETERS
        if self.applies:
            if called:
                columns += supplied_names(free)
            else:
                self.space = Workspace(loss, layout.slots, len(free), columns, bounded, thread)
            keyed = make_tape(ordered_residual(model, model.curve, weight), layout.slots, columns)
            self.code, self.memory, self.norms = keyed.code, keyed.memory(), np.empty(len(free))
            self.nonlinear = range(layout.linear, len(free))
            self.polynomials = centre(model.curve, linear).columns
            # Any parameter of a function that is called may be an amplitude.
            each = np.array([[j, j, -1] for j in range(len(free))])
            self.contrasts = each if called else contrasts_of(model.curve, free, layout.linear)
            self.sized = watched(model.curve, free, layout.linear)[1]
            symmetries = symmetries_of(model.curve, linear, layout.nonlinear)
            self.symmetries = symmetries if symmetries.levels or symmetries.families else None


_plan = lru_cache(maxsize=128)(LocalPlan)


def planned_optimum(problem: Problem, baseline: Baseline) -> Optimum | None:
    """Where the start leads, if that is sound, clear of its bounds and labelled as the start was."""
    model, rows, (start, bounds, fixed, _, _) = problem.model, problem.rows, problem.parameters
    called = not problem.evaluator.compiled
    if type(rows) is not Rows or not (problem.evaluator.is_function if called else rows.count <= SAMPLE):
        return None
    plan = _plan(model, problem.root_weight, (*fixed,), rows.names, bool(bounds), called, get_ident())
    if not plan.applies or (plan.polynomials and is_far(problem, plan.polynomials)):
        return None
    layout = plan.layout
    for name in layout.nonlinear:
        if name not in start:
            return None
    first = [*[start.get(name, 0.0) for name in layout.free], *fixed.values()]
    box = layout.box(bounds) if bounds else layout.open_box
    if called:
        descent = CalledDescent.of(plan.loss, problem.evaluator, rows, layout.slots, len(layout.free), 0, bounds)
        descent.space.point[:] = first
        descent.run(box, _MOST_ITERATIONS, TOLERANCE)
        found = _accepted(problem, rows, baseline, plan, descent.space, first, descent.differences)
        if found and (trials := problem.evaluator.trials):
            trials.latest = layout.slots, descent.differences.at, descent.differences.curve.copy()
        descent.release()
        return None if found is None or is_misled(problem, found.working, found.history, baseline) else found
    space = plan.space
    space.point[:] = first
    if bounds:
        np.clip(space.point[: len(layout.free)], *box[0], out=space.point[: len(layout.free)])
    minimise_rows(
        space.code, rows.table, whole_span(rows.count), 0, 1, space.points, box, layout.linear, _MOST_ITERATIONS,
        TOLERANCE, space.factors, space.outcomes, space.history, space.work, space.memory, 0,
    )  # fmt: skip
    return _accepted(problem, rows, baseline, plan, space, first, None)


def _accepted(
    problem: Problem, rows: Rows, baseline: Baseline, plan: LocalPlan, space: Workspace, first: list[float],
    calls: Differences | None,
) -> Optimum | None:  # fmt: skip
    """The optimum where a descent from `first` has ended, if no rule objects."""
    layout, count, bounds = plan.layout, rows.count, problem.parameters.bounds
    ((cost, stop, iterations, _),) = space.outcomes.tolist()
    root = np.empty((len(layout.free),) * 2)
    if stop != CONVERGED or not invert_factor(space.factor, root, plan.norms) > 1e3 * problem.evaluator.rank_tolerance:
        return None
    point, norms, visible = space.point.tolist(), plan.norms.tolist(), visibility(cost, count, baseline.size)
    values = dict(zip(layout.slots, point))
    for j in plan.nonlinear:
        # A called function's offset is linear, and any of its parameters may start at 0, since none is `sized`.
        turned = point[j] * first[j] < 0 if calls else point[j] * first[j] <= 0
        if (turned or not visible * norms[j] <= abs(point[j]) < 1e300) and not (calls and calls.is_offset(j)):
            return None
    for j in plan.sized:
        if not 0.5 <= point[j] / first[j] <= 2:
            return None
    if (bounds and any(values[name] in ends for name, ends in bounds.items())) or (
        plan.symmetries and not keeps_order(plan.symmetries, values, problem.parameters.start)
    ):
        return None
    if calls and in_order_of_start(problem.evaluator, rows, values, problem.parameters.start, bounds) is not values:
        return None
    keyed = np.empty((2, count))
    evaluate_rows(plan.code, space.point, calls.table if calls else rows.table, 0, count, plan.memory, keyed)
    if count > SAMPLE:
        keyed = Rows({"key": keyed[0], "residual": keyed[1]}, count).sample(SAMPLE).arrays
    pattern, history = pattern_score(keyed), space.history[: int(iterations)].tolist()

    def is_explained(contrasts: Integers) -> bool:
        gain, wald = weakest_term(space.factor, space.point, contrasts, layout.linear, plan.norms)
        null = null_rss(cost, baseline.tss, gain)
        if calls is None and unguided(layout, history[0], null, count):
            return False
        return explains(layout, cost, null, baseline.size, count, pattern, wald)

    if not is_explained(plan.contrasts):
        if calls is None or not is_explained(plan.contrasts[:0]):
            return None
        box = layout.box(bounds)[0]  # Only a parameter that would fail as an amplitude is worth the calls to tell.
        doubted = [j for j in plan.nonlinear if not (calls.is_offset(j) or is_explained(plan.contrasts[j : j + 1]))]
        if any(is_amplitude(calls.curve_at, space.point, box, j) for j in doubted):
            return None
    at = Coordinates(problem.model.curve, values, layout.free, root, norms)
    return Optimum(at, at, cost, history)
