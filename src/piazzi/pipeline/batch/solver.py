"""Descents for many curves at a time, on all cores."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from piazzi.data.curves import Curves
from piazzi.formula.links import mean_of
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.levenberg_marquardt import CONVERGED, COST, OUT_OF_ITERATIONS, STALLED, STOP
from piazzi.kernels.review import FACTS, RSS, SIZE, review_curves
from piazzi.kernels.simd import WIDTH
from piazzi.kernels.tape import make_tape
from piazzi.kernels.threads import in_parallel
from piazzi.model.centring import Centring
from piazzi.pipeline.batch.problem import Batch
from piazzi.pipeline.batch.simd import simd_minimise
from piazzi.progress import Progress
from piazzi.solve.acceptance import ordered_residual
from piazzi.solve.objective import TOLERANCE, Objective
from piazzi.solve.search.terms import contrasts_of

T = TypeVar("T")

_ROWS_PER_JOB = 1 << 17  # Some milliseconds of descents; Ctrl-C is noticed between jobs.
_SWEEPS = 28  # That a curve may spend in a lane.
_TRIAL_SWEEPS, _TRIAL_TOLERANCE = 24, 1e-4  # Enough to rank the minima below several starts.


class Minima(NamedTuple):
    """Where descents ended: an entry for each curve."""

    points: Floats
    cost: Floats
    converged: np.ndarray
    norms: Floats  # Standard errors of the user's parameters, for a scale of 1; NaN at a bound.
    facts: Floats  # With the fields of `kernels.review`.

    def take(self, which: np.ndarray) -> Minima:
        index = np.flatnonzero(which) if which.dtype == bool else which
        return Minima(*(np.take(field, index, axis=0) for field in self))

    def put(self, which: np.ndarray | slice, other: Minima) -> None:
        for field, values in zip(self, other, strict=True):
            field[which] = values


def in_jobs(curves: Curves, which: Integers, work: Callable[[slice], T], effort: float = 1.0) -> list[T]:
    """`work` on consecutive parts of `which`. `effort` is the cost of a curve, in descents."""
    cost = np.cumsum(curves.lengths[which] + 2 * WIDTH) * effort
    if not len(which) or cost[-1] <= _ROWS_PER_JOB:
        return [work(slice(0, len(which)))]
    edges = np.unique([0, *np.searchsorted(cost, np.arange(_ROWS_PER_JOB, cost[-1], _ROWS_PER_JOB)), len(which)])
    with Progress("Fitting curves", len(which)) as progress:

        def counted(first: int, last: int) -> T:
            result = work(slice(first, last))
            progress.advance(last - first)
            return result

        return in_parallel(counted, list(itertools.pairwise(edges.tolist())))


class BatchSolver(NamedTuple):
    """How a batch's curves are minimised. Points have the same layout on both objectives."""

    batch: Batch
    objective: Objective
    scout: Objective  # The sum of squares on which starts are tried: `objective` itself, unless that is a deviance.
    centring: Centring | None = None  # Its centres are among the values that each point holds.

    def land(self, which: Integers, points: Floats, limit: int, retry: bool = True) -> Minima:
        """The minima below these points. Runs on this thread.

        What the lanes leave unfinished gets `limit` iterations of the full method: from the start
        if it came nowhere near a minimum, unless there is no `retry`.
        """
        objective, curves = self.objective, self.batch.curves
        table, moved = curves.table, points.copy()
        outcomes, factors = simd_minimise(objective, table, curves.spans, which, moved, _SWEEPS)
        if len(hard := np.flatnonzero(outcomes[:, STOP] != CONVERGED if retry else outcomes[:, STOP] == STALLED)):
            again = np.where(outcomes[hard, STOP, None] == OUT_OF_ITERATIONS, points[hard], moved[hard])
            redone = factors[hard]
            outcomes[hard] = objective.minimise_each(again, limit, TOLERANCE, None, redone, curves.select(which[hard]))
            moved[hard], factors[hard] = again, redone

        count, p = len(which), len(objective.layout.free)
        problem, slots = self.batch.problem, objective.layout.slots
        mean, weight = mean_of(problem.model.curve, problem.noise.link(problem.model)), problem.root_weight
        tape = make_tape(
            (*ordered_residual(problem.model, mean, weight), weight, weight * problem.model.left), slots, curves.names
        )
        roots, norms = np.empty((count, p, p)), np.empty((count, p))
        facts = np.empty((count, FACTS))
        held = np.empty((4, int(curves.lengths[which].max(initial=0)) + WIDTH))
        layout = self.scout.layout
        contrasts = contrasts_of(self.scout.loss.curve, layout.free, layout.linear)
        review_curves(
            tape.code, table, curves.spans, which, moved, objective.box[0], factors, contrasts, layout.linear, roots,
            norms, facts, held, tape.memory(),
        )  # fmt: skip
        if self.centring is not None:
            with np.errstate(all="ignore"):
                roots = self.centring.to_user(roots.transpose(1, 2, 0), self.centres(moved))
                norms = np.hypot.reduce(roots, axis=1, initial=0.0).T
        converged = objective.converged(outcomes.T)
        if objective.loss.term is None:  # Two kernels have summed these squares. If they differ, neither is trusted.
            with np.errstate(all="ignore"):
                converged &= np.abs(facts[:, RSS] - outcomes[:, COST]) <= 1e-3 * facts[:, RSS] + 1e-14 * facts[:, SIZE]
        return Minima(moved, outcomes[:, COST].copy(), converged, norms, facts)

    def centres(self, points: Floats) -> Floats:
        """(centres, points)."""
        return points.T[
            [self.objective.layout.slots.index(name) for name in (self.centring.centres if self.centring else ())]
        ]

    def settle(self, which: Integers, points: Floats, limit: int = 300, retry: bool = True) -> Minima:
        parts = in_jobs(self.batch.curves, which, lambda part: self.land(which[part], points[part], limit, retry))
        return Minima(*map(np.concatenate, zip(*parts, strict=True)))

    def scores(self, which: Integers, points: Floats) -> Floats:
        """The sum of squares at each curve's point, with the linear parameters solved for."""
        curves = self.batch.curves
        return simd_minimise(self.scout, curves.table, curves.spans, which, points.copy(), 0)[0][:, COST]

    def approach(self, which: Integers, points: Floats, limit: int = 300) -> Minima:
        """`settle`, from points whose linear parameters may be anything."""
        if self.scout is not self.objective:
            points, curves = points.copy(), self.batch.curves

            def work(part: slice) -> None:
                simd_minimise(
                    self.scout, curves.table, curves.spans, which[part], points[part], _TRIAL_SWEEPS, _TRIAL_TOLERANCE
                )

            in_jobs(curves, which, work)
        return self.settle(which, points, limit)

    def nowhere(self) -> Minima:
        """The state of all curves before any descent."""
        count, layout = len(self.batch.curves), self.objective.layout
        shapes = (count, len(layout.slots)), count, (count, len(layout.free)), (count, FACTS)
        points, cost, norms, facts = (np.full(shape, math.nan) for shape in shapes)
        cost[:] = math.inf
        return Minima(points, cost, np.zeros(count, dtype=bool), norms, facts)


def best_starts(batch: Batch, objective: Objective, which: Integers, starts: Floats, descents: int) -> Floats:
    """For each curve, the best point that rough descents reach from the most promising of these free values."""
    curves, count, descents = batch.curves, len(starts), min(descents, len(starts))
    # A poor score often lies on the slope to the best optimum, so some descents start well down the ranking.
    ranks = np.arange(descents)
    ranks[descents // 2 :] += (np.linspace(0, 1, descents - descents // 2) ** 2 * (count - descents) / 4).astype(
        np.int64
    )

    def work(part: slice) -> Floats:
        mine, table = which[part], curves.table
        points = np.repeat(batch.points(objective, mine)[:, None], count, axis=1)
        points[:, :, : starts.shape[1]] = starts
        each, width = np.arange(len(mine)), points.shape[2]
        scores = simd_minimise(objective, table, curves.spans, mine.repeat(count), points.reshape(-1, width), 0)[0]
        order = np.argsort(scores[:, COST].reshape(-1, count), axis=1)  # NaN sorts last.
        chosen = points[each[:, None], order[:, ranks]].reshape(-1, width)
        ends = simd_minimise(
            objective, table, curves.spans, mine.repeat(descents), chosen, _TRIAL_SWEEPS, _TRIAL_TOLERANCE
        )[0]
        return chosen[each * descents + ends[:, COST].reshape(-1, descents).argmin(axis=1)]

    return np.concatenate(in_jobs(curves, which, work, count / 12 + descents))
