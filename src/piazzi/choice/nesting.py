"""Whether one model is a special case of another. It is tried, not read from the formulas, which may look unalike."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from piazzi.data.coding import encode, is_worded
from piazzi.errors import PiazziError
from piazzi.formula.graph import column
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.links import link_of, mean_of
from piazzi.inference.synthetic import synthetic_rows
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, AbsentRows, Rows
from piazzi.model.parameters import Parameters
from piazzi.pipeline.estimation import Estimation, Solved, estimate
from piazzi.solve.solution import Solution

_TARGET = HIDDEN + "smaller curve"


def nesting(smaller: Solved, larger: Solved) -> Literal["", "regular", "irregular"]:
    """Empty unless the large model can draw the small one's curve exactly.

    It is "irregular" if it can only at a bound, or with a parameter left undetermined, as a peak of
    height zero has no place. The usual distribution of a test is then an approximation.
    """
    (small, fitted), (problem, link) = smaller, (larger[0], larger[1].link)
    if problem.coding.levels and fitted.link == link:
        from piazzi.pipeline.joint.model import is_tied_form

        if is_tied_form(small, problem):
            return "regular"
    points = _common_points(small, problem)
    if points is None:
        return ""
    (own_rows, rows), curve = points, fitted.working.curve
    curve = curve if fitted.link == link else link_of(mean_of(curve, fitted.link), link)
    target = small.evaluator.evaluate([curve], own_rows, _nearby_values(small, fitted))[0]
    if not np.isfinite(target).all():
        return ""
    model, given = replace(problem.model, left=column(_TARGET)), problem.parameters
    held, rows = Parameters(bounds=given.bounds, fixed=given.fixed), rows.with_columns({_TARGET: target})
    weights = problem.weights if model.is_stacked else None  # Responses may differ in their units.
    try:
        posed = Estimation(model=model, rows=rows, parameters=held, weights=weights, evaluator=problem.evaluator)
        found = estimate(posed)[1]
    except PiazziError:
        return ""
    weighted = target * evaluate([problem.root_weight], rows)[0] if weights else target
    coarseness = max(small.evaluator.coarseness, problem.evaluator.coarseness)
    if found.rss > 1e-20 * found.tss + 1e-28 * coarseness**1.5 * float(weighted @ weighted):
        return ""
    lost = len(found.pinned) + len(found.user.undetermined())
    return "irregular" if lost and not problem.is_linear else "regular"


def _nearby_values(problem: Estimation, solution: Solution) -> dict[str, float]:
    """A typical member of the model's family: an estimate that happens to be zero would hide its term."""
    at, values = solution.working, dict(solution.working.values)
    scale = solution.scale if solution.scale > 0 else 0.0
    steps = 0.1 * scale * at.root @ np.random.default_rng(0).uniform(0.5, 1, at.root.shape[1])
    for name, step in zip(at.free, steps.tolist(), strict=True):
        if name not in problem.parameters.bounds:
            values[name] += step
    return values


def _common_points(small: Estimation, large: Estimation) -> tuple[Rows, Rows] | None:
    """The same points, as each problem codes them."""
    if isinstance(small.rows, AbsentRows) or isinstance(large.rows, AbsentRows):
        rows = synthetic_rows(large)
    else:
        own, rows = small.rows.sample(SAMPLE), large.rows.sample(SAMPLE)
        if np.array_equal(own[small.model.columns[0]], rows[large.model.columns[0]]):
            return own, rows
    if not set(small.model.predictors) <= set(rows.names):
        return None
    coded = (name for name in small.model.predictors if is_worded(small.coding.levels.get(name, ())))
    values = {name: rows[name] for name in coded if not is_worded(large.coding.levels.get(name, ()))}
    try:
        return rows.with_columns(encode(values, small.coding, small.column_range)), rows
    except PiazziError:
        return None
