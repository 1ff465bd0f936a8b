"""The objective of a joint fit as a function of the shared parameters alone.

For given shared values the groups are independent, so each descends to its own minimum. The factor
R of [own | shared | residual] then has a last block in which its own parameters are already
eliminated, and those blocks merge like any summaries. This is variable projection with Kaufman's
Jacobian, and costs one batch of small fits an iteration.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from piazzi.data.curves import Curves
from piazzi.kernels.blocks import invert_blocks
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST, STALLED, STOP
from piazzi.kernels.qr import absorb_rows
from piazzi.kernels.rows import Rows
from piazzi.solve.objective import TOLERANCE, Minimum, Objective, layout_of


class Schur:
    """Holds a point for each group: its own values, then the shared ones, then those that are fixed."""

    def __init__(self, inner: Objective, shared_box: Floats, curves: Curves, boxes: Floats, sample: Rows) -> None:
        """`inner` is one group's objective, with the shared parameters first among those that it holds."""
        self.inner, self.curves, self.boxes, self.sample = inner, curves, boxes, sample
        self.q, self.s = len(inner.layout.free), shared_box.shape[2]
        self.shared_box = shared_box
        layout = layout_of(inner.loss, inner.layout.slots[: self.q + self.s], inner.layout.slots[self.q + self.s :], ())
        self.whole = replace(inner, layout=layout, box=np.concatenate([inner.box, shared_box], axis=2))
        self.points = self.clipped(inner.point({})[None].repeat(len(curves), axis=0))
        self.costs = np.full(len(curves), math.inf)
        self.lost: dict[int, list[int]] = {}  # For some groups, the own parameters that have lost their effect.
        self.counted: dict[int, int] = {}  # For those with undetermined ones, how many the data pays for.
        self.kinks: dict[int, list[int]] = {}  # The own parameters that stood on a kink in the last call of `at`.

    @property
    def shared(self) -> dict[str, float]:
        names = self.whole.layout.free[self.q :]
        return dict(zip(names, self.points[0, self.q :].tolist(), strict=False))

    def objective_of(self, g: int) -> Objective:
        return replace(self.inner, rows=self.curves.rows(g), box=self.boxes[g, None])

    def clipped(self, points: Floats) -> Floats:
        points[:, : self.q] = points[:, : self.q].clip(self.boxes[:, 0], self.boxes[:, 1])
        return points

    def restart(self, shared: Mapping[str, float], starts: Iterable[Mapping[str, float]]) -> None:
        """Take these shared values, and let each group descend from the best of these starts."""
        values = [shared.get(name, 0.0) for name in self.shared]
        self.points[:, self.q : self.q + self.s] = np.clip(values, *self.shared_box[0])
        self.costs[:] = math.inf
        for start in starts:
            self.offer(self.inner.point(start)[: self.q], 20)

    def offer(self, own: Floats, limit: int = 100, on_ties: bool = False) -> bool:
        """Let each group descend from its row of `own` as well, and keep the better. Says whether any gained."""
        points = self.points.copy()
        points[:, : self.q] = np.where(np.isnan(own), points[:, : self.q], own)
        outcomes = self.inner.minimise_each(self.clipped(points), limit, TOLERANCE, self.boxes, curves=self.curves)
        costs = outcomes[:, COST]
        slack = 1e-8 * np.abs(costs[np.isfinite(costs)]).sum() / len(points)
        gained = costs + slack < self.costs
        kept = (costs <= self.costs + slack) if on_ties else gained
        self.points[kept], self.costs[kept] = points[kept], costs[kept]
        return bool(gained.any())

    def at(self, shared: Floats, keep: bool = False) -> tuple[Floats, Floats]:
        """Each group's minimum for these shared values: the points and the outcomes. The best so far are kept."""
        points = self.points.copy()
        points[:, self.q : self.q + self.s] = shared[: self.s]
        outcomes = self.inner.minimise_each(points, 100, TOLERANCE, self.boxes, curves=self.curves)
        self.kinks = {}
        for g in np.flatnonzero(outcomes[:, STOP] == STALLED).tolist() if self.inner.hides_kinks else ():
            own = self.objective_of(g)
            found, self.kinks[g] = own.along_kinks(own.measured(points[g]), 100, TOLERANCE, own.box)
            points[g], outcomes[g, COST] = found.values, found.cost
        if keep or outcomes[:, COST].sum() < self.costs.sum():
            self.points, self.costs = points, outcomes[:, COST].copy()
        return points, outcomes

    def factors(self, points: Floats, objective: Objective | None = None) -> Floats:
        factors = np.empty((len(points), self.q + self.s + 1, self.q + self.s + 1))
        (objective or self.whole).minimise_each(points.copy(), 0, TOLERANCE, None, factors, self.curves)
        for g, lost in self.lost.items():
            for j in lost:
                factors[g] = self._without_effect(factors[g], points[g], j)
        return factors

    def _without_effect(self, factor: Floats, point: Floats, j: int) -> Floats:
        """R with column j made exactly what the group's other columns can undo, so that it places nothing.

        The parameters that would have to change along with it are then undetermined too, and no others.
        """
        others = [k for k in range(self.q) if k != j and factor[:, k].any()]
        units = factor[:, others] / np.hypot.reduce(factor[:, others], axis=0)
        shares = np.linalg.lstsq(units, factor[:, j], rcond=1e-9)[0]
        terms = np.abs(factor[:, : self.q] * point[: self.q])
        noticed = np.abs(shares * point[j]) > 1e-2 * abs(factor[-1, -1]) + 1e-9 * terms.max()
        factor[:, j] = units @ (shares * noticed)
        return np.linalg.qr(factor).R

    def own_roots(self, points: Floats, factors: Floats) -> tuple[Floats, np.ndarray]:
        """The inverse of each group's own block; and whether that is clearly of full rank, and clear of its bounds."""
        roots, independence = np.empty((len(points), self.q, self.q)), np.empty(len(points))
        invert_blocks(factors, points, self.boxes, roots, np.empty(self.q), independence)
        return roots, independence > 1e3 * self.inner.evaluator.rank_tolerance

    def eliminate(self, points: Floats, factors: Floats) -> tuple[Floats, int]:
        """R for the shared parameters, and the rank of all the own ones. One at a bound absorbs nothing."""
        q, s, tolerance = self.q, self.s, self.inner.evaluator.rank_tolerance
        norms, left, rank = np.hypot.reduce(factors, axis=1), factors[:, q:, q:].copy(), q * len(points)
        if np.count_nonzero(self.own_roots(points, factors)[1]) < len(points):
            own, sizes = points[:, :q], norms[:, :q]
            moving = (self.boxes[:, 0] < own) & (own < self.boxes[:, 1]) & (sizes > 1e-300)
            turns, singular, _ = np.linalg.svd(factors[:, :q, :q] * (moving / np.maximum(sizes, 1e-300))[:, None])
            spare = singular <= tolerance * singular[:, :1]  # Directions that a group's own parameters cannot take.
            left = np.concatenate([(turns.mT @ factors[:, :q, q:]) * spare[:, :, None], left], axis=1)
            rank -= int(spare.sum())
        rounding = np.hypot.reduce(left, axis=1) <= tolerance * norms[:, q:]  # Each group has rounding of its own.
        if np.count_nonzero(rounding):
            left[:, :, :s] *= ~rounding[:, None, :s]
        factor = np.zeros((s + 1, s + 1))
        absorb_rows(factor, left.reshape(-1, s + 1))
        return factor, rank

    def reduced(self) -> ReducedObjective:
        names, slots = tuple(self.shared), self.inner.layout.slots
        held = slots[self.q + self.s :] + slots[: self.q]
        layout = layout_of(self.inner.loss, names, held, ())
        values = self.inner.named(self.points[0])
        box = self.shared_box if np.isfinite(self.shared_box).any() else layout.open_box
        return ReducedObjective(
            self.inner.loss, layout, self.sample, [values[name] for name in held], box, self.inner.evaluator, None, self
        )

    def minimise(self, limit: int = 300, tolerance: float = 1e-12) -> Minimum:
        reduced = self.reduced()
        return reduced.minimise(reduced.point(self.shared), limit, tolerance)


@dataclass(eq=False)
class ReducedObjective(Objective):
    """The objective of the shared parameters, on which the single fit's descents and checks can run."""

    elimination: Schur

    @property
    def hides_kinks(self) -> bool:
        """A group that is a step has its best cost on one side of each point, and jumps on the other."""
        return True

    def sweep(self, values: Floats, factor: Floats) -> float:
        points, outcomes = self.elimination.at(values)
        cost = float(outcomes[:, COST].sum())
        if not math.isfinite(cost):
            return math.inf
        factors = self.elimination.factors(points)
        if not np.isfinite(factors).all():
            return math.inf
        for g, kinks in self.elimination.kinks.items():  # Like those at a bound, they absorb nothing.
            factors[g][:, kinks] = 0.0
        whole, moving = self.elimination.eliminate(points, factors)[0], len(factor) - 1
        factor[:] = whole[: moving + 1, : moving + 1]
        if len(factor) < len(whole):
            factor[:moving, -1], factor[moving, moving] = whole[:moving, -1], np.hypot.reduce(whole[moving:, -1])
        return cost
