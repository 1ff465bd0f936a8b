"""A deviance with a barrier, which leads a mean into its family's range and along the range's edge.

A least-squares curve may leave the range, where the deviance is infinite. Here each response is
moved slightly inwards, which acts as a logarithmic barrier, and close to the edge the deviance
goes on as a parabola, so that it is finite everywhere.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from piazzi.data.curves import Curves
from piazzi.formula.graph import Node, apply, parameter
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE
from piazzi.model.loss import Loss
from piazzi.model.problem import Problem
from piazzi.noise.families.distributions import BINOMIAL, POISSON, Distribution, deviance_loss
from piazzi.solve.objective import CompiledObjective, Minimum, Objective, objective_of

_BARRIER, _MARGIN = HIDDEN + "barrier", HIDDEN + "margin"
_SHARES = (1e-1, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11)  # Of a typical response, by which each is moved.


def typical_response(family: Distribution, problem: Problem) -> float:
    """How far a sample's mean response is from the nearest end of its range; never 0."""
    mean = float(evaluate([problem.model.left], problem.rows.sample(SAMPLE)).mean())
    return min(mean, family.top - mean) or 1 / problem.rows.count


@lru_cache(maxsize=256)
def _eased(family: Distribution, y: Node, mean: Node, root_weight: Node) -> Loss:
    barrier, margin = parameter(_BARRIER), parameter(_MARGIN)
    kept = apply("max", mean, margin)
    if family is BINOMIAL:
        y, kept = (y + barrier) / (1 + 2 * barrier), apply("min", kept, 1 - apply("max", margin, 1e-15))
    elif family is POISSON:
        y = y + barrier
    _, residual, weight, term = deviance_loss(family, "identity", y, kept, root_weight)
    assert term is not None
    score, excess = weight * weight * residual, mean - kept
    outside = apply("ne", excess, 0)
    stiffness = apply("max", weight * weight, apply("abs", score) / margin)
    return Loss(
        mean,
        apply("where", outside, score / stiffness - excess, residual),
        apply("where", outside, apply("sqrt", stiffness), weight),
        term + excess * (stiffness * excess - 2 * score),
    )


class Barrier:
    def __init__(self, family: Distribution, problem: Problem, objective: Objective) -> None:
        loss = _eased(family, problem.model.left, problem.model.curve, problem.root_weight)
        eased = objective_of(problem, loss, {_BARRIER: 0.0, _MARGIN: 0.0})
        self.eased = replace(eased, rows=objective.rows, penalty=objective.penalty)
        self.objective, self.typical = objective, typical_response(family, problem)

    def is_inside(self, point: Floats) -> bool:
        return self.objective.cost(point) < math.inf

    def extended(self, points: Floats, share: float) -> Floats:
        """Points of the objective as points of the eased one."""
        barrier = share * self.typical
        return np.append(points, np.tile([barrier, max(share, 1e-4) * barrier], (*points.shape[:-1], 1)), axis=-1)

    def _descend(self, point: Floats, share: float, limit: int, tolerance: float) -> Floats:
        return self.eased.minimise(self.extended(point, share), limit, tolerance).values[:-2]

    def into_range(self, point: Floats) -> Floats:
        """A point in range, if one is found, and far enough from the edges for Fisher scoring to move."""
        for share in _SHARES[2 * self.is_inside(point) :]:
            earlier, point = point, self._descend(point, share, 40, 1e-9)
            if self.is_inside(point):
                return point
            if self.is_inside(earlier):
                return earlier
        return point

    def along_edge(self, minimum: Minimum) -> Minimum:
        """A descent stops where it meets the edge, which the barrier lets it follow instead."""
        point = minimum.values
        for share in _SHARES[1:]:
            point = self._descend(point, share, 300, 1e-12)
            minimum = min(minimum, self.objective.minimise(point, 100), key=lambda m: m.cost)
        return minimum


@dataclass(eq=False)
class EdgeObjective(CompiledObjective):
    """A deviance whose descents with a parameter held also follow the barrier, along an edge or away from it."""

    barrier: Barrier

    def minimise_each(
        self, points: Floats, limit: int, tolerance: float, boxes: Floats | None = None, factors: Floats | None = None,
        curves: Curves | None = None,
    ) -> Floats:  # fmt: skip
        others = points.copy()
        outcomes = super().minimise_each(points, limit, tolerance, boxes, factors, curves)
        if limit and boxes is not None:
            for share in _SHARES[1:5]:
                others = self.barrier.extended(others, share)
                self.barrier.eased.minimise_each(others, 30, tolerance, boxes)
                others = others[:, :-2].copy()
            rivals = super().minimise_each(others, limit, tolerance, boxes)
            better = rivals[:, COST] < outcomes[:, COST]
            points[better], outcomes[better] = others[better], rivals[better]
        return outcomes
