"""Descents for many curves at a time, on all cores."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from piazzi.formula.graph import Node, column
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.levenberg_marquardt import CONVERGED, COST, OUT_OF_ITERATIONS, STALLED, STOP
from piazzi.kernels.review import RSS, SIZE, SUMS, review_curves
from piazzi.kernels.simd import WIDTH
from piazzi.kernels.tape import make_tape
from piazzi.kernels.threads import in_parallel
from piazzi.model.problem import Problem
from piazzi.pipeline.batch.curves import Batch, Curves
from piazzi.pipeline.batch.simd import simd_minimise
from piazzi.progress import Progress
from piazzi.solve.objective import TOLERANCE, Objective
from piazzi.solve.patterns import is_rounding

T = TypeVar("T")

_ROWS_PER_JOB = 1 << 17  # Some milliseconds of descents; Ctrl-C is noticed between jobs.
_SWEEPS = 28  # That a curve may spend in a lane.
_TRIAL_SWEEPS, _TRIAL_TOLERANCE = 24, 1e-4  # Enough to rank the minima below several starts.


class Minima(NamedTuple):
    """Where descents ended: an entry for each curve."""

    points: Floats
    cost: Floats
    converged: np.ndarray
    norms: Floats  # Standard errors for a scale of 1; NaN at a bound.
    facts: Floats  # With the fields of `kernels.review`.

    def take(self, which: np.ndarray) -> Minima:
        index = np.flatnonzero(which) if which.dtype == bool else which
        return Minima(*(np.take(field, index, axis=0) for field in self))

    @property
    def exact(self) -> np.ndarray:
        """Whether only rounding is left of each residual."""
        return np.asarray(is_rounding(*cast(Any, (self.facts[:, RSS], self.facts[:, SIZE]))))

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


def minimise_curves(
    objective: Objective, curves: Curves, points: Floats, limit: int, boxes: Floats | None = None
) -> tuple[Floats, Floats]:
    """`Objective.descend`, in place, with a point for each curve: the outcomes, and the factors R."""
    width = len(objective.layout.free) + 1
    factors = np.empty((len(points), width, width))
    if objective.blackbox is None:
        return objective.minimise_each(
            points, limit, TOLERANCE, boxes, factors, batch=(curves.table, curves.spans)
        ), factors
    outcomes = np.empty((len(points), 4))
    for i in range(len(points)):
        one, alone = slice(i, i + 1), objective._replace(rows=curves.rows(i))
        outcomes[one] = alone.minimise_each(
            points[one], limit, TOLERANCE, None if boxes is None else boxes[one], factors[one]
        )
    return outcomes, factors


def review_graphs(problem: Problem, mean: Node) -> tuple[Node, ...]:
    """What `kernels.review` takes, for least squares."""
    model, weight = problem.model, problem.root_weight
    key = column(model.predictors[0]) if len(model.predictors) == 1 else mean
    return key, weight * (model.left - mean), weight, weight * model.left


class BatchSolver(NamedTuple):
    """How a batch's curves are minimised. Points have the same layout on both objectives."""

    batch: Batch
    objective: Objective
    scout: Objective  # The sum of squares on which starts are tried: `objective` itself, unless that is a deviance.
    review: tuple[Node, ...]

    def land(self, which: Integers, points: Floats, limit: int, retry: bool = True) -> tuple[Minima, Floats]:
        """The minima below these points, and the roots of their covariances. Runs on this thread.

        What the lanes leave unfinished gets `limit` iterations of the full method: from the start
        if it came nowhere near a minimum, unless there is no `retry`.
        """
        objective, curves = self.objective, self.batch.curves
        table, moved = curves.table, points.copy()
        outcomes, factors = simd_minimise(objective, table, curves.spans, which, moved, _SWEEPS)
        if len(hard := np.flatnonzero(outcomes[:, STOP] != CONVERGED if retry else outcomes[:, STOP] == STALLED)):
            again = np.where(outcomes[hard, STOP, None] == OUT_OF_ITERATIONS, points[hard], moved[hard])
            outcomes[hard], factors[hard] = minimise_curves(objective, curves.select(which[hard]), again, limit)
            moved[hard] = again

        count, p = len(which), len(objective.layout.free)
        tape = make_tape(self.review, objective.layout.slots, objective.rows.names)
        roots, norms = np.empty((count, p, p)), np.empty((count, p))
        facts = np.zeros((count, SUMS + len(self.review) - 4))
        held = np.empty((4, int(curves.lengths[which].max(initial=0)) + WIDTH))
        review_curves(
            tape.code, table, curves.spans, which, moved, objective.box[0], factors, roots, norms, facts, held,
            tape.memory(),
        )  # fmt: skip
        return Minima(moved, outcomes[:, COST].copy(), objective.converged(outcomes.T), norms, facts), roots

    def settle(self, which: Integers, points: Floats, limit: int = 300, retry: bool = True) -> Minima:
        parts = in_jobs(self.batch.curves, which, lambda part: self.land(which[part], points[part], limit, retry)[0])
        return Minima(*map(np.concatenate, zip(*parts, strict=True)))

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
        shapes = (count, len(layout.slots)), count, (count, len(layout.free)), (count, SUMS + len(self.review) - 4)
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
