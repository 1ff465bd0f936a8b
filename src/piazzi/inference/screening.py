"""What the profiles of a batch's curves would find, without a whole profile of each.

Each parameter is held at two places on either side of its estimate, the further as far out as `weakly_determined`
asks. That settles nearly every curve. The rest are profiled, as their single fits are.
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from piazzi.data.curves import Curves
from piazzi.errors import PiazziError
from piazzi.inference.coefficients import critical_values
from piazzi.inference.goodness import EXACT
from piazzi.inference.region import LEVEL, WEAK, is_wald_exact, region_of
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.pipeline.batch.results import BatchResults
from piazzi.solve.objective import Objective, objective_of

_PLACES = (1.3, WEAK)  # In reaches of the Wald interval.
_MARGIN = 0.05  # Of the profile's height, which is 1 at the cutoff.
_VALUES_AT_A_TIME = 1 << 21


class _Rays(NamedTuple):
    """Sides of parameters' profiles: an entry for each."""

    curve: Integers
    slot: Integers
    points: Floats  # Where each stands.
    steps: Floats  # How the free values move in one reach of the Wald interval.
    plain: np.ndarray  # Whether it has been clearly below the cutoff all the way.


def with_profile_findings(results: BatchResults, statuses: list[str]) -> list[str]:
    """The statuses, with the finding of its profile for each curve that has no other."""
    problem, status = results.batch.problem, np.array(statuses, dtype=object)
    if is_wald_exact(problem) or (problem.noise.quadratic and problem.is_linear):  # Bounds only shorten its intervals.
        return statuses
    doubtful = status == "ok"
    if results.unjudged is not None:
        (_, which, _), scatter = results.unjudged
        dof = np.where(scatter.estimated, results.dof[which], np.inf)
        units = critical_values(dof, LEVEL) * np.sqrt(scatter.dispersion)
        scattered = ~scatter.estimated | (results.rss[which] > EXACT * results.tss[which])
        chosen, doubtful[which] = np.flatnonzero(doubtful[which] & scattered & (units > 0)), False
        size = (results.batch.curves.lengths[which] + len(problem.free)).sum() * 2 * len(problem.free)
        for part in filter(len, np.array_split(chosen, 1 + size // _VALUES_AT_A_TIME)):
            with np.errstate(all="ignore"):
                weak, doubtful[which[part]] = _screened(results, which[part], units[part])
            status[which[part][weak]] = "weakly_determined"
    for index in np.flatnonzero(doubtful).tolist():
        with contextlib.suppress(PiazziError):
            for finding in region_of(*results.solved(index), LEVEL).findings:
                status[index] = finding.code
    return status.tolist()


def _screened(results: BatchResults, which: Integers, units: Floats) -> tuple[np.ndarray, np.ndarray]:
    """The curves that are plainly weak, and those that are in doubt. `units` are the roots of their cutoffs."""
    problem, curves = results.batch.problem, results.batch.curves.select(which)
    objective, p = objective_of(problem, problem.noise.loss(problem, problem.model.curve)), len(problem.free)
    estimates = results.params[:, which][[*map(results.names.index, objective.layout.free)]]
    origins, factors = results.batch.points(objective, which, estimates.T), np.empty((len(which), p + 1, p + 1))
    floors = objective.minimise_each(origins, 1, 1e-2, None, factors, curves)[:, COST]
    roots = np.linalg.inv(factors[:, :p, :p])
    steps = roots @ roots.mT * (units[:, None, None] / np.linalg.norm(roots, axis=2, keepdims=True))
    curve, slot = np.divmod(np.arange(2 * p * len(which)), 2 * p)
    rays = _Rays(curve, slot % p, origins[curve], np.hstack([steps, -steps]).reshape(-1, p), curve >= 0)
    doubtful = np.zeros(len(which), dtype=bool)
    for stride in np.diff(_PLACES, prepend=0.0):
        points, costs, settled = _advanced(objective, curves, rays, stride, floors + 2 * WEAK * units**2)
        heights = np.sqrt(costs - floors[rays.curve]) / units[rays.curve]
        doubtful[rays.curve[np.isnan(heights) | (~settled & (heights < 3))]] = True
        # Beyond zero there may be a mirror image, behind a ridge.
        same_sign = (points * rays.points > 0)[np.arange(len(points)), rays.slot]
        plain = rays.plain & (heights < 1 - _MARGIN) & (same_sign | (rays.slot < objective.layout.linear))
        rays = _Rays(rays.curve, rays.slot, points, (points - rays.points)[:, :p] / stride, plain)
        rays = _Rays._make(field[heights < 1 + _MARGIN] for field in rays)
    weak = np.isin(np.arange(len(which)), rays.curve[rays.plain])
    doubtful[rays.curve] = True
    # The coefficients of a polynomial in x far from zero cancel, and only a single fit restates them.
    rounded = ~(np.abs(floors - results.deviance[which]) < 1e-4 * units**2)
    return weak & ~rounded, (doubtful & ~weak) | rounded


def _advanced(
    objective: Objective, curves: Curves, rays: _Rays, stride: float, high: Floats
) -> tuple[Floats, Floats, np.ndarray]:
    """The best point of each ray after this stride, its cost, and whether its descent converged.

    A step along the tangent may leave the valley. One that ends `high` is made again from where it stood.
    """
    each, points, others = np.arange(len(rays.slot)), rays.points.copy(), rays.points.copy()
    points[:, : rays.steps.shape[1]] += stride * rays.steps
    others[each, rays.slot] = points[each, rays.slot]
    held = points[each, rays.slot]

    def descend(starts: Floats, some: Integers) -> tuple[Floats, np.ndarray]:
        if not len(some):
            return np.empty(0), np.empty(0, dtype=bool)
        boxes = objective.holding(starts, rays.slot[some])
        outcomes = objective.minimise_each(starts, 30, 3e-3, boxes, None, curves.select(rays.curve[some]))
        return outcomes[:, COST], objective.converged(outcomes.T)

    costs, settled = descend(points, each)
    again = np.flatnonzero(~(settled & (costs < high[rays.curve])))
    other, arrived = descend(others := others[again], again)
    better = again[lower := other < costs[again]]
    points[better], costs[better], settled[better] = others[lower], other[lower], arrived[lower]
    return points, np.where(points[each, rays.slot] == held, costs, np.inf), settled  # An interval ends at a bound.
