"""Rounds of drawing, scoring and descending, until the best point keeps being found."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.progress import Progress
from piazzi.solve.objective import Objective
from piazzi.solve.search.horizons import horizons
from piazzi.solve.search.proposals import Proposer

# For each nonlinear parameter, in each round.
_DRAWS = 160
_DESCENTS = 10

_FINALISTS = 4
_POOL = 8
_RIVAL = 30.0  # As a Δχ².
_TETHER = 10.0  # The factor by which one moderate descent may change a parameter.
_SAME = 1e-6  # Objectives closer than this share belong to one optimum.


class Exploration:
    """The best distinct points so far, on the proposer's sample. Linear parameters are solved for at every trial."""

    def __init__(self, proposer: Proposer, start: Mapping[str, float], floor: float) -> None:
        """Objectives below `floor` are rounding."""
        self.proposer, self.floor = proposer, floor
        self.objective: Objective = replace(proposer.objective.roughened(), rows=proposer.sample)
        self.start = np.array([start.get(name, math.nan) for name in proposer.names])
        self.related, self.horizons = proposer.related(), []
        if (system := proposer.model.system) and system.dynamics:
            beginnings = horizons(system.dynamics, proposer.record, len(self.objective.layout.free))
            self.horizons = [replace(self.objective, rows=rows) for rows in beginnings]
        self.points = np.empty((0, len(self.objective.layout.slots)))
        self.costs = np.empty(0)
        self.confirmations = 0  # Descents from fresh draws that ended at the best point.
        self.rounds = self.quiet_rounds = 0
        self.plateau = math.inf  # To end at or above this cost confirms nothing.
        self.effort = 1.0  # Of a round, as a share of the usual.

    def add(self, points: Floats, fresh: bool = False) -> None:
        """Descend from these points, and keep the best."""
        costs = self._descend(points, 60, 1e-6)
        before = self.costs[0] if len(self.costs) else math.inf
        everything = np.concatenate([self.costs, costs])
        points = np.concatenate([self.points, points])
        if self.objective.evaluator.precision:  # Evenly spaced readings cannot tell an oscillation from a faster one.
            tied = np.flatnonzero(everything < everything.min(initial=math.inf) * (1 + 1e-4))
            efforts = np.array([self.objective.effort(points[i]) for i in tied if len(tied) > 1])
            everything[tied[: len(efforts)][efforts > 1.5 * efforts.min(initial=math.inf)]] = math.inf
        order = distinct(everything, self.floor)[:_POOL]
        self.points, self.costs = points[order], everything[order]
        if len(order) and self.costs[0] * (1 + _SAME) + self.floor < before:
            self.confirmations = self.quiet_rounds = 0
            self.proposer.attend(self.objective.named(self.points[0]))
        if len(order) and fresh and self.costs[0] < self.plateau:
            self.confirmations += int((costs <= self.costs[0] * (1 + _SAME) + self.floor).sum())

    def _descend(self, points: Floats, limit: int, tolerance: float) -> Floats:
        """In place. Gives the costs. A parameter with little effect takes huge steps, so a moderate one is tethered."""
        boxes, layout = None, self.objective.layout
        if self.proposer.moderate:
            boxes, part = self.objective.box.repeat(len(points), axis=0), slice(layout.linear, len(layout.free))
            ends = np.sort(points[:, None, part] * [[1 / _TETHER], [_TETHER]], axis=1)
            ends = np.where(points[:, None, part] == 0, [[-1.0], [1.0]], ends)
            boxes[:, :, part] = ends.clip(boxes[:, :1, part], boxes[:, 1:, part])
        return self.objective.minimise_each(points, limit, tolerance, boxes)[:, COST]

    def settled(self) -> list[Floats]:
        """The best point and its close rivals, unless a tether has held them back; none if it has the best."""
        before = self.points[self.costs <= self.costs[0] * (1 + _RIVAL / self.proposer.sample.count)][:_FINALISTS]
        self._descend(after := before.copy(), 4, 1e-4)
        still = (np.abs(after - before) <= 0.1 * np.abs(after))[:, self.objective.layout.linear :].all(axis=1)
        return list(after[still]) if still[0] else []

    @property
    def is_exact(self) -> bool:
        return len(self.costs) > 0 and self.costs[0] <= self.floor

    def run(self, most_rounds: int, patience: int, wanted: int) -> None:
        """Stop once the best point has stood for `patience` rounds and been found `wanted` times."""
        with Progress("Searching, rounds") as progress:
            progress.done = self.rounds
            for _ in range(most_rounds):
                self._round()
                if not self.objective.evaluator.is_function:  # Its calls are counted instead.
                    progress.advance()
                if self.is_exact or (self.quiet_rounds > patience and self.confirmations >= wanted):
                    return

    def _round(self) -> None:
        k, rng = len(self.start), self.proposer.rng
        fresh = self.rounds % 2 == 0 or k == 1 or len(self.points) == 0
        effort = self.effort * min(k, 8) / (1 if self.objective.compiled else 3)
        count, descents = int(_DRAWS * effort), int(_DESCENTS * effort) + 2
        if self.objective.evaluator.precision:  # An integration is dear, and its score says less than a descent.
            count, descents = count // 6 + 10, descents // 2 + 2
        keep = np.full((k, count), math.nan)
        if fresh:
            if not np.isnan(self.start).all():
                keep[:] = np.where(rng.random(keep.shape) < 0.5, self.start[:, None], math.nan)
        else:
            self._keep_most(keep)
        points = self.proposer.draw(keep)
        if self.objective.evaluator.is_function:
            points = self.proposer.mildest_first(points)
        # Rounds take turns to begin with the shortest horizon and with a longer one.
        stages = self.horizons[rng.integers(len(self.horizons) + 1) if self.rounds % 4 else 0 :]
        scores = [*stages, self.objective][0].scores(points, 1e-3)
        ranked = np.argsort(scores)[: np.isfinite(scores).sum()]
        if len(ranked) > descents:  # A poor score often lies on the slope to the best optimum.
            lucky = descents // 2 + (rng.random(descents - descents // 2) ** 2 * (len(ranked) - descents // 2))
            ranked = ranked[np.concatenate([np.arange(descents // 2), lucky.astype(np.int64)])]
        if len(ranked):
            points = points[ranked]
            for stage in stages:
                reached = stage.minimise_each(points, 8, 1e-3)[:, COST]
                points = points[distinct(reached, 0.0, 1e-9)[: max(2 * len(points) // 3, 2 * _FINALISTS)]]
            reached = self._descend(points, 8, 1e-4)
            self.add(
                points[
                    np.union1d(np.argsort(reached)[: _FINALISTS - 1], distinct(reached, self.floor, 1e-3)[:_FINALISTS])
                ],
                fresh,
            )
        self.rounds += 1
        self.quiet_rounds += 1

    def _keep_most(self, keep: Floats) -> None:
        """Fill `keep` from the best points, but for one or two parameters and, often, those that depend on them."""
        rng, layout = self.proposer.rng, self.objective.layout
        k, count = keep.shape
        source = np.asarray(rng.random(count) ** 3 * min(len(self.points), 4), dtype=np.int64)
        keep[:] = self.points[source, layout.linear : len(layout.free)].T
        first, second = rng.integers(k, size=(2, count))
        whole, twice = rng.random((2, count)) < [[0.7], [0.4]]
        alone = np.eye(k, dtype=bool)
        keep[np.where(whole, self.related[first].T, alone[first].T) | (self.related[second].T & twice)] = math.nan


def distinct(costs: Floats, floor: float, share: float = _SAME) -> np.ndarray:
    """The indices of the finite objectives, best first, with one for each run of equal values."""
    order = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    ranked = costs[order]
    return order[np.concatenate([[True], ranked[1:] > ranked[:-1] * (1 + share) + floor])[: len(order)]]
