"""Whether one model is a special case of another. It is tried, not read from the formulas, which may look unalike."""

from __future__ import annotations

import dataclasses
from typing import Literal

import numpy as np

from piazzi.errors import PiazziError
from piazzi.formula.graph import Node, apply, column
from piazzi.formula.model import HIDDEN
from piazzi.inference.extrapolation import column_range
from piazzi.kernels.rows import AbsentRows, Rows
from piazzi.model.domain import evaluate_model
from piazzi.model.parameters import Settings
from piazzi.model.problem import SAMPLE, Problem
from piazzi.noise.families.families import mean_of
from piazzi.results.fit import Fit
from piazzi.solve.least_squares import fit_least_squares, is_linear

_TARGET = HIDDEN + "smaller curve"


def nesting(small: Fit, large: Fit) -> Literal["", "regular", "irregular"]:
    """Empty unless the large model can draw the small one's curve exactly.

    It is "irregular" if it can only at a bound, or with a parameter left undetermined, as a peak of
    height zero has no place. The usual distribution of a test is then an approximation.
    """
    if large._problem.coding.levels and small._solution.link == large._solution.link:
        from piazzi.pipeline.joint.model import is_tied_form

        if is_tied_form(small._problem, large._problem):
            return "regular"
    points = _common_points(small._problem, large._problem)
    if points is None:
        return ""
    problem, (own_rows, rows) = large._problem, points
    curve = _on_scale(small._solution.working.curve, small._solution.link, large._solution.link)
    target = evaluate_model(small._problem.model, [curve], own_rows, _nearby_values(small))[0]
    if not np.isfinite(target).all():
        return ""
    settings = Settings(bounds=problem.settings.bounds, fixed=problem.settings.fixed)
    copying = Problem(
        dataclasses.replace(problem.model, left=column(_TARGET)), rows.with_columns({_TARGET: target}), settings
    )
    try:
        found = fit_least_squares(copying)
    except PiazziError:
        return ""
    if found.rss > 1e-20 * found.tss + 1e-28 * float(target @ target):
        return ""
    lost = len(found.pinned) + len(found.user.undetermined())
    return "irregular" if lost and not is_linear(problem.model, problem.free) else "regular"


def _on_scale(right: Node, link: str, wanted: str) -> Node:
    if link == wanted:
        return right
    mean = mean_of(right, link)
    return mean if wanted == "identity" else apply("log", mean if wanted == "log" else mean / (1 - mean))


def _nearby_values(fit: Fit) -> dict[str, float]:
    """A typical member of the model's family: an estimate that happens to be zero would hide its term."""
    at, values = fit._solution.working, dict(fit._solution.working.values)
    scale = fit._solution.scale if fit._solution.scale > 0 else 0.0
    steps = 0.1 * scale * at.root @ np.random.default_rng(0).uniform(0.5, 1, at.root.shape[1])
    for name, step in zip(at.free, steps.tolist(), strict=True):
        if name not in fit._problem.settings.bounds:
            values[name] += step
    return values


def _common_points(small: Problem, large: Problem) -> tuple[Rows, Rows] | None:
    """The same points, as each problem codes them."""
    if isinstance(small.rows, AbsentRows) or isinstance(large.rows, AbsentRows):
        rows = _invented_points(large)
    else:
        own, rows = small.rows.sample(SAMPLE), large.rows.sample(SAMPLE)
        if np.array_equal(own[small.model.responses[0]], rows[large.model.responses[0]]):
            return own, rows
    return (rows, rows) if set(small.model.predictors) <= set(rows.names) else None


def _invented_points(problem: Problem) -> Rows:
    """Points within the range of each column, for a fit that has no rows."""
    rng, count, columns = np.random.default_rng(0), max(256, 20 * len(problem.free)), {}
    for name in problem.rows.names:
        if levels := problem.coding.levels.get(name):
            codes = range(len(levels)) if isinstance(levels[0], str) else levels
            columns[name] = rng.choice(np.array(codes, dtype=np.float64), count)
        else:
            columns[name] = rng.uniform(*column_range(problem, name), count)
    return Rows(columns, count)
