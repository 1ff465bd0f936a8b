"""The objective of orthogonal distance regression, for known errors in the predictors.

With each predictor moved by z of its sigmas, χ² = Σ [((left - curve)/σ)² + |z|²]. Each sweep finds the best z of
every row, which leaves least squares in which a row's variance is σ² + Σ (σx·∂curve/∂x)². The parameters then
descend as in any fit. Boggs, Byrd and Schnabel (1987), SIAM J. Sci. Stat. Comput. 8(6), 1052-1078.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, ZERO, Node, apply, column
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.steps import EPSILON
from piazzi.model.loss import Loss
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.solve.objective import Objective

_MOST_MOVES = 60
_ROOT_WEIGHT = HIDDEN + "root weight"


def _observed(name: str) -> str:
    return f"{HIDDEN}observed {name}"


def _sigma(name: str) -> str:
    return f"{HIDDEN}sigma of {name}"


def effective_weight(curve: Node, root_weight: Node, sigmas: Mapping[str, Node]) -> Node:
    """1/σ, once each error in x is counted by its effect on the curve."""
    effects = [
        root_weight * slope * sigma for slope, sigma in zip(_slopes(curve, sigmas), sigmas.values(), strict=True)
    ]
    return root_weight / apply("sqrt", sum((effect * effect for effect in effects), ONE))


def _slopes(curve: Node, names: Iterable[str]) -> list[Node]:
    """Along each predictor. At the edge of the domain, such as √x at 0, it is taken as flat, so that x stays."""
    slopes = gradient(curve, [column(name) for name in names])
    return [apply("where", apply("lt", apply("abs", slope), math.inf), slope, 0) for slope in slopes]


@lru_cache(maxsize=64)
def _graphs(left: Node, curve: Node, names: Names) -> tuple[Loss, tuple[Node, ...]]:
    """On rows whose predictors have been moved: the loss; and a row's χ², followed by each Gauss-Newton move."""
    gap, root, sigmas = curve - left, column(_ROOT_WEIGHT), {name: column(_sigma(name)) for name in names}
    moved = [column(name) - column(_observed(name)) for name in names]
    parts = list(zip(_slopes(gap, names), moved, sigmas.values(), strict=True))
    weight = effective_weight(gap, root, sigmas)
    residual = sum((slope * shift for slope, shift, _ in parts), -gap)
    exact = sum(((shift / sigma) ** 2 for _, shift, sigma in parts), (root * gap) ** 2)
    # Far from zero the best x is rounded. The linearised χ² makes up for that, and is the true one at the best x.
    linearised = (weight * residual) ** 2
    rounding = sum(((4 * EPSILON * column(name) / sigma * root / weight) ** 2 for name, sigma in sigmas.items()), ZERO)
    term = apply("where", apply("lt", exact - linearised, rounding), linearised, exact)
    moves = [sigma * sigma * slope * weight * weight * residual - shift for slope, shift, sigma in parts]
    return Loss(curve, residual, weight, term), (exact, *moves)


@dataclass(eq=False)
class OrthogonalObjective(Objective):
    """Build one with `orthogonal_objective`. Each sweep moves the predictors on from the best places so far."""

    sigmas: Mapping[str, Node]
    root_weight: Node
    steps: tuple[Node, ...]

    def __post_init__(self) -> None:
        rows: Any = self.rows
        root, *sigmas = evaluate([self.root_weight, *self.sigmas.values()], rows)
        columns = {name: rows[name].copy() for name in self.sigmas} | {_observed(n): rows[n] for n in self.sigmas}
        columns |= dict(zip(map(_sigma, self.sigmas), sigmas, strict=True))
        self.moved, self.units = rows.with_columns(columns | {_ROOT_WEIGHT: root}), np.array(sigmas)
        self.plain = Objective(self.loss, self.layout, self.moved, self.held, self.box, self.evaluator, self.penalty)
        self.best, self.least = np.array([rows[name] for name in self.sigmas]), math.inf

    def sweep(self, values: Floats, factor: Floats) -> float:
        with np.errstate(all="ignore"):
            places = self._nearest(self.named(values))
        cost = self.plain.sweep(values, factor)
        if cost <= self.least * (1 + 1e-10) and cost < math.inf:
            self.best, self.least = places, cost
        return cost

    def _nearest(self, values: Values) -> Floats:
        """Move each row's predictors to where its χ² is least. A step that does not gain is shortened, row by row."""
        places, found = self.best, self._at(self.best, values)
        share, enough = np.ones(self.rows.count), 0.0
        for _ in range(_MOST_MOVES):
            step = found[1:] * share
            size = np.abs(((places + step) - places) / self.units).max()
            if not size > (enough := enough or max(1e-4 * size, 1e-14 * math.sqrt(found[0].max()))):
                break
            trial = self._at(places + step, values)
            if (gained := trial[0] <= found[0] * (1 + 1e-9)).all():
                places, found = places + step, trial
            else:
                places, found = np.where(gained, places + step, places), np.where(gained, trial, found)
                share = np.where(gained, share, 0.4 * share)
        self._move_to(places)
        return places

    def _at(self, places: Floats, values: Values) -> Floats:
        self._move_to(places)
        return self.evaluator.evaluate(self.steps, self.moved, values)

    def _move_to(self, places: Floats) -> None:
        for name, cells in zip(self.sigmas, places, strict=True):
            self.moved[name][:] = cells


def orthogonal_objective(problem: Problem, sigmas: Mapping[str, Node]) -> OrthogonalObjective:
    """`sigmas` has the graph of the standard deviation of each predictor that has one."""
    loss, steps = _graphs(problem.model.left, problem.model.curve, tuple(sigmas))
    return OrthogonalObjective.of(problem, loss, sigmas=sigmas, root_weight=problem.root_weight, steps=steps)
