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
from piazzi.kernels.indirect import address_of
from piazzi.kernels.levenberg_marquardt import minimise_rows, work_shape
from piazzi.kernels.nearest import MOVES, Nearest, advance, move_rows
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.kernels.steps import EPSILON
from piazzi.kernels.tape import make_tape
from piazzi.kernels.threads import CELLS_PER_CHUNK
from piazzi.model.loss import Loss
from piazzi.model.parameters import Names
from piazzi.model.problem import Problem
from piazzi.solve.objective import Objective
from piazzi.solve.objective.compiled import whole_span

_ADDRESS: list[int] = []  # Of `move_rows`, once it is compiled.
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
    """On rows whose predictors have been moved: the loss; and the outputs that `kernels.nearest` takes."""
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
    return Loss(curve, residual, weight, term), (exact, term, *moves)


@dataclass(eq=False)
class OrthogonalObjective(Objective):
    """Build one with `orthogonal_objective`. Each sweep moves the predictors on from the best places so far."""

    sigmas: Mapping[str, Node]
    root_weight: Node
    steps: tuple[Node, ...]

    def __post_init__(self) -> None:
        rows: Any = self.rows
        k, spreads = len(self.sigmas), evaluate([self.root_weight, *self.sigmas.values()], rows)
        places = np.array([rows[name] for name in self.sigmas])
        columns = dict(zip(self.sigmas, places, strict=True)) | {_observed(n): rows[n] for n in self.sigmas}
        columns.update(zip((_ROOT_WEIGHT, *map(_sigma, self.sigmas)), spreads, strict=True))
        self.moved = Rows(columns | {n: rows[n] for n in rows.names if n not in columns}, rows.count, rows.numbers)
        self.plain = Objective(self.loss, self.layout, self.moved, self.held, self.box, self.evaluator, self.penalty)
        self.in_kernel = self.evaluator.compiled and rows.count * len(self.layout.slots) <= CELLS_PER_CHUNK
        tape = make_tape(self.steps if self.in_kernel else (ZERO,), self.layout.slots, self.moved.names)
        self.nearest = Nearest(
            tape.code, self.moved.table, tape.memory(), places if self.moved.borrowed else self.moved.arrays[:k],
            spreads[1:], np.empty_like(places), places.copy(), np.empty((MOVES + k, rows.count)),
            np.empty((MOVES + k, rows.count)), np.empty(rows.count), np.array([math.inf, 0.0]),
        )  # fmt: skip

    def sweep(self, values: Floats, factor: Floats) -> float:
        if self.in_kernel:
            move_rows(self.nearest, values)
        else:
            turn, named = 0, self.named(values)
            with np.errstate(all="ignore"):
                while advance(self.nearest, turn):
                    self.nearest.trial[:] = self.evaluator.evaluate(self.steps, self.moved, named)
                    turn += 1
        return self.plain.sweep(values, factor)

    def descend(
        self, point: Floats, box: Floats, limit: int, tolerance: float, factor: Floats, history: Floats, outcome: Floats
    ) -> None:
        if not self.in_kernel:
            return super().descend(point, box, limit, tolerance, factor, history, outcome)
        if not _ADDRESS:
            _ADDRESS.append(address_of(move_rows, self.nearest, np.empty(0)))
        tape = make_tape(self._outputs(box.shape[1]), self.layout.slots, self.moved.names)
        return minimise_rows(
            tape.code, self.moved.table, whole_span(self.moved.count), 0, 1, point[None],
            np.ascontiguousarray(box[None]), self.layout.linear, limit, tolerance, factor[None], outcome[None], history,
            np.empty(work_shape(box.shape[1])), tape.memory(), (_ADDRESS[0], self.nearest),
        )  # fmt: skip


def orthogonal_objective(problem: Problem, sigmas: Mapping[str, Node]) -> OrthogonalObjective:
    """`sigmas` has the graph of the standard deviation of each predictor that has one."""
    loss, steps = _graphs(problem.model.left, problem.model.curve, tuple(sigmas))
    return OrthogonalObjective.of(problem, loss, sigmas=sigmas, root_weight=problem.root_weight, steps=steps)
