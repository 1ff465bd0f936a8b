"""When a least-squares minimum leaves no reason to look for a better one.

The rules take numbers or arrays alike, so that single fits, batches and joint fits share them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from piazzi.formula.calculus import is_opaque
from piazzi.formula.graph import Node, column
from piazzi.formula.model import Model
from piazzi.formula.system import ORDER
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import evaluate_tape
from piazzi.kernels.pattern import serial_score
from piazzi.kernels.review import weakest_term
from piazzi.kernels.rows import SAMPLE
from piazzi.kernels.tape import make_tape
from piazzi.model.baseline import Baseline, is_rounding
from piazzi.model.parameters import Names
from piazzi.model.problem import Problem
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import Layout, Minimum, Objective
from piazzi.solve.optimum import Optimum
from piazzi.solve.search.symmetries import symmetries_of
from piazzi.solve.search.terms import contrasts_of, nonlinear_terms

_SUSPECT_PATTERN = 2.5  # Lower than the verdict's threshold: a needless search costs only time.
# Of the variation, that any fit may leave; a fit to few rows; and a wave.
_POOR_SHARE, SHORT_SHARE, WAVE_SHARE = 0.5, 0.05, 0.02
GUIDING_SHARE = 0.25  # That a start may leave, and still be the reason for where its descent ends.
FEW_ROWS = 25
_NEEDED = 25.0  # A Wald χ² that a term which only fits noise seldom reaches.
_DISTINCT = 1e3  # One that no other term can make up for.


def null_rss(rss: Any, tss: Any, gain: Any) -> Any:
    """The RSS of the best simpler model: a constant, or the fit without its weakest term, which has this `gain`."""
    return (min if isinstance(gain, float) else np.fmin)(tss, rss * (1 + gain))  # NumPy is slow on single numbers.


def explains(
    layout: Layout, rss: Any, null: Any, size: Any, count: Any, pattern: Any, wald: Any, searched: bool = False
) -> Any:
    """Whether so little is left, and with so little pattern in it, that no other minimum could do much better.

    `null` is from `null_rss`: beside the mean alone, a trend would hide a term that has failed. `wald` is from
    `term_gains`, and is small if the other terms could stand in for one. `size` is the response's sum of squares.
    Unless the minimum was `searched` for, more is asked: a wrong frequency or a misplaced step can leave residuals
    like noise, and a few rows cannot show a pattern.
    """
    share = _POOR_SHARE
    if not searched:
        short = WAVE_SHARE if _is_multimodal(layout) else SHORT_SHARE
        share = 0.0 if layout.jumps else WAVE_SHARE if layout.periodic else share + (short - share) * (count < FEW_ROWS)
    clear = (rss < share * null) & (pattern <= _SUSPECT_PATTERN) & (wald * count > _NEEDED)
    return (share > 0) & (is_rounding(rss, size) | clear)


def _is_multimodal(layout: Layout) -> bool:
    """Whether a wrong optimum can fit a few rows well, as an upside-down peak beside the true one does."""
    return layout.periodic or len(layout.nonlinear) > 1


def needs_guidance(layout: Layout, count: Any) -> Any:
    return (count < FEW_ROWS) & _is_multimodal(layout)


def unguided(layout: Layout, first: Any, null: Any, count: Any) -> Any:
    """Whether a start that `needs_guidance` gave none. `first` is its cost, with the linear parameters solved for."""
    return needs_guidance(layout, count) & (first > GUIDING_SHARE * null)


def term_gains(objective: Objective, minimum: Minimum) -> tuple[float, float]:
    """What the weakest nonlinear term explains, as `kernels.review.weakest_term` measures it."""
    layout, curve = objective.layout, objective.loss.curve
    contrasts = (
        _tried(objective, minimum)
        if is_opaque(curve) and objective.hides_kinks
        else contrasts_of(curve, layout.free, layout.linear)
    )
    if not len(contrasts):
        return math.inf, math.inf
    return weakest_term(minimum.factor, minimum.values, contrasts, layout.linear, np.empty(len(layout.free)))


def _tried(objective: Objective, minimum: Minimum) -> Integers:
    """With no graph to read, each weak parameter is tried as an amplitude."""
    found, work, rows = [], np.empty(len(minimum.factor)), objective.rows.sample(SAMPLE)

    def curve_at(point: Floats) -> Floats:
        return objective.evaluator.evaluate([objective.loss.curve], rows, objective.named(point))[0]

    for j in range(len(objective.layout.free)):
        contrast, point = np.array([[j, j, -1]]), minimum.values
        if weakest_term(minimum.factor, point, contrast, 0, work)[1] < 1:
            found += [contrast[0]] * is_amplitude(curve_at, point, objective.box[0], j)
    return np.array(found, dtype=np.int64).reshape(-1, 3)


def is_amplitude(curve_at: Callable[[Floats], Floats], point: Floats, box: Floats, j: int) -> bool:
    """Whether parameter j scales a term that can hide behind the rest of the curve, as those of `contrasts_of` can.

    So it does if at 0 it leaves another with no effect, and more than a constant. Otherwise, like the first value
    of a growth curve, it carries the whole curve, whose worth the TSS shows however loose the parameter is.
    """
    point = np.where(np.arange(len(point)) == j, 0.0, point)
    if not (box[0, j] <= 0 <= box[1, j] and np.isfinite(there := curve_at(point)).all()):
        return False
    if np.ptp(there) <= 1e-12 * np.abs(there).max():
        return False

    def beside(k: int, step: float) -> Any:
        moved = point.copy()
        moved[k] = np.clip(point[k] + step, *box[:, k])
        return curve_at(moved)

    for k, (low, high) in enumerate(box.T.tolist()):
        step = math.copysign(1e-2 * (abs(point[k]) or 1.0), 1 if high - point[k] >= point[k] - low else -1)
        if k != j and np.array_equal(beside(k, step), there):
            return all(np.isfinite(beside(j, side)).all() for side in (-1e-6, 1e-6))  # Not a pole, as in u^(1/b).
    return False


def strayed(objective: Objective, start: Floats | list[float], end: Floats | list[float]) -> Any:
    """Whether a descent went so far that its start cannot have chosen among optima that all look right.

    So it did if a rate or a power changed sign, as in the mirror image of a skewed curve; or, where several terms
    can share out the curve, if a nonlinear parameter was halved or doubled. The points of a batch are columns.
    """
    signed, sized = watched(objective.loss.curve, objective.layout.free, objective.layout.linear)
    far: Any = False
    for j in signed:
        far |= ((start[j] > 0) & (end[j] < 0)) | ((start[j] < 0) & (end[j] > 0))
    for j in sized:
        before, after = abs(start[j]), abs(end[j])
        far |= (before > 0) & ((after / 2 > before) | (after < before / 2))
    return far


@lru_cache(maxsize=256)
def watched(curve: Node, free: Names, linear: int) -> tuple[list[int], range]:
    """The indices of the parameters whose signs `strayed` compares, and of those whose sizes it does."""
    rates = () if is_opaque(curve) else symmetries_of(curve, free[:linear], free[linear:]).rates
    several = len(nonlinear_terms(curve, free, linear)) > 1
    return list(map(free.index, rates)), range(linear, len(free) if several else 0)


def term_count(objective: Objective) -> int:
    return len(nonlinear_terms(objective.loss.curve, objective.layout.free, objective.layout.linear))


def visibility(cost: Any, count: Any, size: Any) -> Any:
    """A change in the curve smaller than this is lost in the noise or in rounding."""
    return (1e-4 * abs(cost) / count + 1e-18 * size) ** 0.5


def faint(objective: Objective, optimum: Optimum, size: float) -> list[str]:
    """The nonlinear parameters that could double unnoticed. One that is exactly 0 has not drifted there."""
    at, visible, found = optimum.working, visibility(optimum.cost, objective.rows.count, size), []
    for j, name in enumerate(at.free):
        if name in objective.layout.nonlinear and not visible * at.norms[j] <= (abs(at.values[name]) or 1.0) < math.inf:
            found.append(name)
    return found if at.null is None else [n for n in objective.layout.nonlinear if n in (*found, *at.undetermined())]


def sound_optimum(
    problem: Problem, objective: Objective, minimum: Minimum, baseline: Baseline, start: Floats | None = None
) -> Optimum | None:
    """The optimum at this minimum of one fit, if no more search is needed. With no `start`, a search found it.

    A pattern counts however small the residuals are: two arcs that have traded places can leave a thousandth.
    """
    if not minimum.converged or (start is not None and strayed(objective, start.tolist(), minimum.values.tolist())):
        return None
    optimum = covariance_at(objective, minimum)
    if optimum.working.null is not None or faint(objective, optimum, baseline.size):
        return None
    pattern, (gain, wald) = pattern_at(problem, objective, minimum.values), term_gains(objective, minimum)
    null = null_rss(minimum.cost, baseline.tss, gain)
    sound = explains(objective.layout, minimum.cost, null, baseline.size, baseline.nobs, pattern, wald, start is None)
    first = 0.0 if start is None or objective.evaluator.is_function else next(iter(minimum.history), 0.0)
    if unguided(objective.layout, first, null, baseline.nobs):
        return None
    if start is None and wald < min(gain / 4, _DISTINCT / baseline.nobs) and term_count(objective) > 1:
        return None  # Terms that can nearly stand in for each other share out the curve in several ways.
    return optimum if sound else None


def needs_every_term(problem: Problem, objective: Objective, minimum: Minimum) -> bool:
    """Whether no term only fits noise, and no pattern asks for another."""
    needed = term_gains(objective, minimum)[1] * objective.rows.count > _NEEDED
    return needed and pattern_at(problem, objective, minimum.values) <= _SUSPECT_PATTERN


def pattern_at(problem: Problem, objective: Objective, point: Floats) -> float:
    nodes, rows = (
        ordered_residual(problem.model, objective.loss.curve, problem.root_weight),
        problem.rows.sample(SAMPLE),
    )
    if not problem.evaluator.compiled:
        rows = problem.evaluator.supplied(nodes, rows, objective.named(point), {})
    return pattern_score(evaluate_tape(make_tape(nodes, objective.layout.slots, rows.names), point, rows))


@lru_cache(maxsize=512)
def ordered_residual(model: Model, mean: Node, weight: Node) -> tuple[Node, Node]:
    """What residuals are put in order by, which is the main predictor or else the mean; and the weighted residual."""
    key = ORDER if model.is_stacked else model.along
    return model.place or (column(key) if key else mean), weight * (model.left - mean)


def pattern_score(keyed: Floats) -> float:
    """About standard normal for independent residuals, and large where neighbours err together."""
    score = serial_score(keyed)
    return serial_score(np.take(keyed, np.argsort(keyed[0]), axis=1)) if math.isnan(score) else score
