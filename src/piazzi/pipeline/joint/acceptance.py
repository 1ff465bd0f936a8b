"""When the place that a start leads to needs no search: the single fit's rules, applied to groups."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from piazzi.data.curves import Curves
from piazzi.kernels.blocks import describe_groups
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.baseline import Baseline, is_rounding
from piazzi.model.evaluator import TAPE
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.model.sums import values_at_each
from piazzi.pipeline.batch.warm_start import subsample
from piazzi.pipeline.joint.problem import Joint
from piazzi.pipeline.joint.schur import Schur
from piazzi.solve.acceptance import (
    explains,
    needs_guidance,
    null_rss,
    ordered_residual,
    pattern_score,
    strayed,
    term_gains,
    unguided,
)
from piazzi.solve.objective import Layout, Minimum, Objective, objective_of
from piazzi.solve.optimum import Optimum
from piazzi.solve.plan import planned_optimum
from piazzi.solve.search.canonical import keeps_labelling
from piazzi.solve.search.terms import contrasts_of

_MOST_PLANNED = 40  # Parameters.
_JUDGED = 32  # Groups.


def short_optimum(joint: Joint, baseline: Baseline) -> Optimum | None:
    """A few short groups are quicker side by side, as one fit from their start. None if anything is in doubt."""
    pooled, whole, curves, start = joint.pooled, joint.whole, joint.curves, joint.pooled.parameters.start
    if len(whole.free) > _MOST_PLANNED or pooled.evaluator is not TAPE or pooled.rows.count > SAMPLE:
        return None
    layout = (objective := objective_of(pooled)).layout
    curved = len({*joint.own} & {*layout.nonlinear})  # With any, a group may have a better minimum of its own.
    if layout.periodic or not start.keys() >= {*layout.nonlinear} or (curved and _has_terms(objective)):
        return None
    # One such parameter, as a midpoint is, cannot make a wrong optimum fit each group as well as is asked below.
    if (curved > 1 and not is_guided(joint, objective)) or (found := planned_optimum(whole, baseline)) is None:
        return None
    values, which = found.user.values, np.arange(len(curves))
    copies = (
        [joint.groups.name(name, g) if name in joint.own else name for name in layout.slots] for g in which.tolist()
    )
    points = np.array([[values[name] for name in names] for names in copies])
    if not all(
        stayed_near(objective, objective.named(point), start) for point in points[: len(curves) if curved else 1]
    ):
        return None
    rss, null, size, patterns = figures = _figures(pooled, objective, curves, which, points)
    if curved and not explains(layout, rss, null, size, curves.lengths, patterns, math.inf).all():
        return None
    return found if _explain_together(pooled, layout, figures, curves.lengths, True) else None


def is_guided(joint: Joint, pooled: Objective) -> bool:
    """Whether the start chooses the optimum of each group that has few rows and a shape of its own."""
    layout, lengths = pooled.layout, joint.curves.lengths
    if set(joint.own).isdisjoint(layout.nonlinear) or not needs_guidance(layout, lengths.min()):
        return True
    which = subsample(np.flatnonzero(needs_guidance(layout, lengths)), _JUDGED)
    own = joint.by_group(joint.whole.parameters.start, layout.slots, math.nan)[which]
    points = np.where(np.isnan(own), pooled.point(joint.pooled.parameters.start), own)
    linear = np.ascontiguousarray(pooled.box[:, :, : layout.linear])
    pooled.minimise_each(points, 0, 0.0, linear, curves=joint.curves.select(which))
    first, null = _figures(joint.pooled, pooled, joint.curves, which, points)[:2]
    return not unguided(layout, first, null, lengths[which]).any()


def stayed_near(pooled: Objective, values: Values, start: Mapping[str, float]) -> bool:
    """Whether a group's values are labelled as a start of all the nonlinear parameters was. A phase may not be."""
    return (
        not pooled.layout.periodic
        and start.keys() >= {*pooled.layout.nonlinear}
        and not strayed(pooled, pooled.point(start).tolist(), pooled.point(values).tolist())
        and keeps_labelling(pooled, values, start)
    )


def is_sound(problem: Problem, groups: Schur, minimum: Minimum) -> bool:
    pooled, which = objective_of(problem), subsample(np.arange(len(groups.curves)), _JUDGED)
    points = groups.points[which].take([*map(groups.inner.layout.slots.index, pooled.layout.slots)], axis=1)
    figures = _figures(problem, pooled, groups.curves, which, points)
    return _explain_together(problem, pooled.layout, figures, groups.curves.lengths[which], minimum.converged)


def _explain_together(problem: Problem, layout: Layout, figures: Floats, lengths: Integers, converged: bool) -> bool:
    """One group need not determine the shared parameters, so it has no Wald test of its own."""
    rss, null, size = figures[:3].dot(1 / lengths).tolist()
    pattern = sum(figures[3].tolist()) / len(lengths) ** 0.5
    sound = explains(layout, rss, null, size, problem.rows.count, pattern, math.inf)
    return bool(sound and (converged or is_rounding(rss, size)))


def _figures(problem: Problem, pooled: Objective, curves: Curves, which: Integers, points: Floats) -> Floats:
    """For these groups, each at its point: the RSS, the null RSS, the response's size and the score of a pattern."""
    model, lengths, figures = problem.model, curves.lengths[which], np.empty((4, len(which)))
    nodes = (*ordered_residual(model, model.curve, problem.root_weight), model.left, problem.root_weight)
    values = values_at_each(problem.evaluator, nodes, curves, which, pooled.layout.slots, points)
    describe_groups(np.ascontiguousarray(values), lengths, SAMPLE, figures)
    for g in np.isnan(figures[3]).nonzero()[0].tolist():  # They are out of order, or long.
        key, residual = values[:2, (first := lengths[:g].sum()) : first + lengths[g]]
        figures[3, g] = pattern_score(
            np.asarray(Rows({"key": key, "residual": residual}, len(key)).sample(SAMPLE).arrays)
        )
    if _has_terms(pooled) or not pooled.evaluator.compiled:
        with np.errstate(invalid="ignore"):  # A perfect fit has an infinite gain.
            figures[1] = null_rss(figures[0], figures[1], _term_gains(pooled, curves, which, points))
    return figures


def _has_terms(objective: Objective) -> bool:
    return len(contrasts_of(objective.loss.curve, objective.layout.free, objective.layout.linear)) > 0


def _term_gains(pooled: Objective, curves: Curves, which: Integers, points: Floats) -> Floats:
    """For each of these groups alone, at its point of the pooled objective."""
    if not pooled.evaluator.compiled:
        each = [replace(pooled, rows=curves.rows(g).sample(SAMPLE)) for g in which.tolist()]
        return np.array([term_gains(one, one.measured(point))[0] for one, point in zip(each, points, strict=True)])
    factors = np.empty((len(which), *[len(pooled.layout.free) + 1] * 2))
    pooled.minimise_each(points.copy(), 0, 0.0, None, factors, curves.select(which))
    minima = (Minimum(point, 0.0, False, factor, ()) for point, factor in zip(points, factors, strict=True))
    return np.array([term_gains(pooled, minimum)[0] for minimum in minima])
