"""A start that up to half of the rows cannot spoil, however far out they lie in x or y.

Candidates come from fits to trimmed rows and to random handfuls of rows. The best are refined into
S-estimates (Rousseeuw and Yohai 1984; Salibián-Barrera and Yohai 2006), whose least scale then serves
for a bisquare descent: the MM-estimate of Yohai (1987), Ann. Stat. 15(2), 642-656.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from piazzi.data.curves import Curves, spans_of
from piazzi.errors import FitError
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import SAMPLE
from piazzi.model.baseline import baseline_of
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem, weighted_residual
from piazzi.model.sums import values_at_each
from piazzi.noise.checks import medians
from piazzi.noise.robust.losses import (
    BISQUARE,
    RESISTANT,
    SCALE,
    median_scale,
    median_scales,
    next_scale,
    smooth_objective,
)
from piazzi.noise.robust.reweighting import Settled, inliers, minimise_at_scale, on_curve, settle, unsettled
from piazzi.solve.acceptance import sound_optimum
from piazzi.solve.fixed_point import fixed_point
from piazzi.solve.least_absolute import linear_vertex
from piazzi.solve.nonlinear import starting_points
from piazzi.solve.objective import objective_of
from piazzi.solve.objective.compiled import whole_span

_REFINED = 6  # Candidates from handfuls.
_BASIN = 2.0  # Scales: about where the bisquare loss stops being convex.
_FEW, _AMPLE = 6, 30  # Rows for each unknown.
_STEPS = 5  # Of a descent, between changes of the scale.
_CLEARLY = 2.0  # A ratio of scales that further steps will not close.
_STRAY, _MOST_STRAYS = 2.5, 0.12  # Scales, and the share of the rows beyond them.
_TRIMMED = 0.6  # The share of rows that a trimmed fit keeps.
_MOST_UNKNOWNS = 40  # Beyond this, hardly any handful of contaminated data is clean.


def linear_start(problem: Problem, floor: float) -> Settled:
    found, sample = [linear_vertex(problem, 0.5).values], _sample(problem, SAMPLE // 4)
    remoteness = _remoteness(sample.jacobian(found[0]))
    for share in (_TRIMMED, 0.85):
        found.append(linear_vertex(sample, 0.5, np.where(_smallest(remoteness, share), 1.0, 1e-9)).values)
    # Enough for 99 chances in 100 of a clean handful when 35% of the rows are bad.
    count = int(min(max(4.6 / 0.65 ** min(len(problem.free), _MOST_UNKNOWNS), 100), 2000))
    best = _best_of(sample, found + _from_handfuls(sample, found, count, 0, floor), floor)
    return unsettled(problem, best.values, best.scale)


def curved_starts(problem: Problem, floor: float) -> tuple[Settled, list[Values]]:
    """The resistant start, and the optima of least squares, from which other losses may do better."""
    sample, start = _sample(problem, SAMPLE), dict(problem.parameters.start)
    given = [start] if start.keys() >= set(problem.free) else []
    if given and np.isfinite(sample.residuals(start)).all():
        local = _best_of(sample, given, floor)
        if _is_sound(sample, local, floor):
            return unsettled(problem, local.values, local.scale), given
    try:
        plain, failure = starting_points(problem)[:2], None
    except FitError as error:  # Outliers can leave least squares with no finite optimum.
        plain, failure = [], error
    found = given + plain + [values for kept in _trimmings(sample) for values in _searched(sample, kept)]
    found = [values for values in found if np.isfinite(sample.residuals(values)).all()]
    if not found:
        raise failure or FitError("No values were found at which the model is finite.", "Give some in `start`.")
    count = 200 if problem.evaluator.compiled else 30
    best = _best_of(sample, found + _from_handfuls(sample, found, count, 12, floor), floor)
    for _ in range(3):
        # A search on the rows that now look good can place what no descent can, such as a step.
        kept = inliers(sample, best, floor)
        best = _best_of(sample, [*_searched(sample, kept), best.values], floor)
        if (inliers(sample, best, floor) == kept).all():
            break
    if sample.rows.count < problem.rows.count and best.scale > 0:  # The sample may have missed a narrow feature.
        rivals = [unsettled(problem, values) for values in (best.values, *given, *plain[:1])]
        rivals = [fit for fit in rivals if np.isfinite(fit.residuals).all()]
        best = _least_loss(problem, rivals, best.scale) if len(rivals) > 1 else best
    return unsettled(problem, best.values, best.scale), plain


def _is_sound(problem: Problem, fit: Settled, floor: float) -> bool:
    """Whether a descent from the start needs no search: it leaves little, and is sound on the rows that it heeds."""
    if not (fit.converged and fit.scale <= 0.1 * median_scale(_about_median(problem, fit.values))):
        return False
    good = problem.on_rows(inliers(problem, fit, floor))
    objective = objective_of(good)
    start, end = objective.point(problem.parameters.start), objective.minimise(objective.point(fit.values), 50)
    return sound_optimum(good, objective, end, baseline_of(good), start) is not None


def _sample(problem: Problem, size: int) -> Problem:
    return problem.sampled(max(size, 20 * len(problem.free)))


def _about_median(problem: Problem, values: Values) -> Floats:
    left, weight = problem.evaluate([problem.model.left, problem.root_weight], values)
    return weight * (left - np.median(left))


def _remoteness(columns: Floats) -> Floats:
    """Squared distances from the medians of these columns, in units of their median deviations."""
    deviations = np.abs(columns - medians(columns.copy())[:, None])
    units = medians(deviations.copy())[:, None]
    return np.minimum(deviations / np.where(units > 0, units, np.inf), 1e100) ** 2


def _smallest(sizes: Floats, share: float) -> np.ndarray:
    total = sizes.sum(axis=0)
    return total <= np.sort(total)[int(share * len(total))]


def _trimmings(problem: Problem) -> Iterator[np.ndarray]:
    """Masks that leave out spikes, extreme responses and extreme predictors, with no help from the model."""
    rows, predictors = problem.loaded, problem.model.predictors
    left = problem.evaluate([problem.model.left])
    if len(predictors) == 1 and rows.count >= 8:
        order, reach = np.argsort(rows[predictors[0]], kind="stable"), 2 if rows.count < 40 else 3
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(left[0, order], reach, "reflect"), 2 * reach + 1)
        spikes = np.empty_like(left)
        spikes[0, order] = np.abs(left[0, order] - np.median(windows, axis=1))
        yield _smallest(spikes, _TRIMMED)
    yield _smallest(_remoteness(left), 0.75)
    if predictors:
        yield _smallest(_remoteness(np.array([rows[name] for name in predictors])), _TRIMMED)


def _searched(problem: Problem, kept: np.ndarray) -> list[Values]:
    try:
        found = starting_points(problem.on_rows(kept))[:2] if kept.sum() > len(problem.free) else []
    except FitError:
        return []
    return [values for values in found if np.isfinite(problem.residuals(values)).all()]


@lru_cache(maxsize=16)
def _handfuls(seed: int, rows: int, size: int, count: int) -> Integers:
    """Kept, since groups, resamples and the samples of large data ask for the same ones again."""
    generator = np.random.default_rng(seed)
    return np.array([generator.choice(rows, size, replace=False) for _ in range(count)])


def _from_handfuls(problem: Problem, starts: list[Values], count: int, limit: int, floor: float) -> list[Values]:
    """The best of many fits to barely enough rows. What a handful does not determine keeps its start."""
    rows, p = problem.loaded, len(problem.free)
    size = p + (limit > 0)
    if not 0 < p <= _MOST_UNKNOWNS or rows.count <= size:
        return []
    drawn, objective = _handfuls(problem.seed, rows.count, size, count), objective_of(problem)
    points = np.array([objective.point(values) for values in starts])[np.arange(count) % len(starts)]
    objective.minimise_each(
        points, limit, 1e-6, curves=Curves(rows.take(drawn.ravel()).columns(), spans_of(np.full(count, size)))
    )
    scales = np.maximum(_at_each(problem, objective.layout.slots, points)[1], floor)
    return [objective.named(points[i]) for i in np.argsort(scales, kind="stable")[:_REFINED] if scales[i] < np.inf]


def _at_each(problem: Problem, slots: Names, points: Floats) -> tuple[Floats, Floats]:
    """The residuals at each point, and their median scale: infinite unless all are finite."""
    rows, count = problem.loaded, len(points)
    residual = weighted_residual(problem.model.left, problem.model.curve, problem.root_weight)
    everywhere = Curves(rows.columns(), whole_span(rows.count).repeat(count, axis=0))
    residuals = values_at_each(problem.evaluator, [residual], everywhere, np.arange(count), slots, points)
    residuals = residuals.reshape(count, -1)
    return residuals, np.where(np.isfinite(residuals).all(axis=1), median_scales(residuals, len(problem.free)), np.inf)


def _best_of(problem: Problem, candidates: list[Values], floor: float) -> Settled:
    """Among those with about the least scale, the one that fits most rows. The first of equals wins."""
    enough = problem.rows.count >= _FEW * len(problem.free)
    if enough and problem.is_linear and (leader := _unrivalled(problem, candidates, floor)):
        return _least_loss(problem, [leader], leader.scale)
    refined = []
    for values in candidates:
        start = unsettled(problem, values)
        start = start._replace(scale=median_scale(start.residuals, len(problem.free)))
        refined.append(settle(problem, RESISTANT, start, floor, 1e-2, _STEPS))
    scale = min(fit.scale for fit in refined)
    if scale == 0:
        exact = [fit for fit in refined if fit.scale == 0]
        return max(exact, key=lambda fit: on_curve(problem, fit.residuals, floor).sum())
    # The scale heeds only half of the rows, and cannot tell a curve that follows a narrow peak from one that does not.
    return _least_loss(problem, [fit for fit in refined if fit.scale <= 1.1 * scale], scale)


def _unrivalled(problem: Problem, candidates: list[Values], floor: float) -> Settled | None:
    """The one plane worth following, if every other candidate leads into its basin or to a clearly greater scale.

    They take their first steps together, which costs far less than refining each.
    """
    objective = smooth_objective(problem, RESISTANT, 1.0)
    slots, points = objective.layout.slots, np.array([objective.point(values) for values in candidates])
    points[:, slots.index(SCALE)] = scales = _at_each(problem, slots, points)[1]
    if not 1e4 * floor < scales.min() <= scales.max() < np.inf:
        return None
    objective.minimise_each(points, _STEPS, 1e-3)
    residuals, scales = _at_each(problem, slots, points)
    best, p = int(scales.argmin()), len(problem.free)
    least, reach = scales.item(best), BISQUARE.tuning * scales.item(best)
    heeded = residuals.clip(-reach, reach)  # Rows that both reject cannot tell two planes apart.
    width = _BASIN * min(problem.rows.count / (_AMPLE * p), 1.0)  # Few rows make narrow basins.
    apart = np.abs(heeded - heeded[best]).max(axis=1) > width * least
    if not 1e4 * floor < least < np.inf or (scales[apart] < _CLEARLY * least).any():
        return None
    if np.count_nonzero(np.abs(residuals[best]) > _STRAY * least) > _MOST_STRAYS * problem.rows.count:
        return None  # So many can tip the bisquare descent, and the last refinement of the scale then decides.
    scale = fixed_point(lambda scale: next_scale(RESISTANT, residuals[best], scale, p), least, 1e4 * floor, 1e-2)
    return Settled(objective.named(points[best]), scale, residuals[best], [], False) if scale > 0 else None


def _least_loss(problem: Problem, rivals: list[Settled], scale: float) -> Settled:
    """The best of the bisquare descents from these fits, at one scale. The first of equals wins."""
    ends = [minimise_at_scale(problem, BISQUARE, fit._replace(history=[]), scale, 1e-5, 100) for fit in rivals]
    least = min(end.history[-1] for end in ends)
    return next(end for end in ends if end.history[-1] <= least + 1e-3)
