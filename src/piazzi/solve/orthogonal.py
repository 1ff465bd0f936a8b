"""The objective of orthogonal distance regression, for known errors in the predictors.

With each predictor moved by z of its sigmas, χ² = Σ [((left - curve)/σ)² + |z|²]. Each sweep finds the best z of
every row, which leaves least squares in which a row's variance is σ² + Σ (σx·∂curve/∂x)². The parameters then
descend as in any fit. Boggs, Byrd and Schnabel (1987), SIAM J. Sci. Stat. Comput. 8(6), 1052-1078.

Where the curve bends, a row's χ² can have several minima. Within a descent each row follows its own. Before and after
it, rows change to better ones, and the descent is repeated until none does.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, walk
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.operators import KINKS, STEPS
from piazzi.kernels.compile import Floats
from piazzi.kernels.indirect import address_of
from piazzi.kernels.levenberg_marquardt import (
    ITERATIONS,
    NOT_FINITE,
    OUT_OF_ITERATIONS,
    STOP,
    minimise_rows,
    work_shape,
)
from piazzi.kernels.nearest import MOVES, TERM, Nearest, advance, move_rows
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rivals import CROSSING, Probes, probe, scan_rows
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
_RIVALS = 4  # From which a row with one predictor descends after a scan.
_FINE, _COARSE = 1e-7, 3e-3  # Of a sweep's first move, where its moves end. In a descent, the next sweep goes on.
_MOST_SCANS, _MOST_DESCENTS = 8, 40


def _observed(name: str) -> str:
    return f"{HIDDEN}observed {name}"


def _sigma(name: str) -> str:
    return f"{HIDDEN}sigma of {name}"


def _effective_weight(curve: Node, root_weight: Node, sigmas: Mapping[str, Node]) -> Node:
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
    weight = _effective_weight(gap, root, sigmas)
    residual = sum((slope * shift for slope, shift, _ in parts), -gap)
    exact = sum(((shift / sigma) ** 2 for _, shift, sigma in parts), (root * gap) ** 2)
    # Far from zero the best x is rounded. The linearised χ² makes up for that, and is the true one at the best x.
    linearised = (weight * residual) ** 2
    rounding = sum(((4 * EPSILON * column(name) / sigma * root / weight) ** 2 for name, sigma in sigmas.items()), ZERO)
    term = apply("where", apply("lt", exact - linearised, rounding), linearised, exact)
    moves = [sigma * sigma * slope * weight * weight * residual - shift for slope, shift, sigma in parts]
    return Loss(curve, residual, weight, term), (exact, term, *moves, linearised, gap)


@lru_cache(maxsize=64)
def _bends(left: Node, curve: Node, names: Names) -> bool:
    """If not, each row's χ² is quadratic in its moves."""
    jumps = [node for node in walk([curve, left]) if node.op in STEPS | KINKS]
    return not {*map(column, names)}.isdisjoint(walk([*_slopes(curve - left, names), *jumps]))


@lru_cache(maxsize=16)
def _ways(predictors: int) -> tuple[Floats, Floats, float]:
    """Probes in the unit ball: the ends of its axes; its centre and many that fill it; and the reach of those."""
    centre, axes, count = np.zeros((1, predictors)), np.eye(predictors), 64 if predictors == 1 else 256 * predictors
    if predictors == 1:
        filling = np.linspace(-1, 1, count)[:, None]
    else:
        filling = np.random.default_rng(0).normal(size=(count, predictors))
        filling *= np.c_[np.linspace(1 / count, 1, count) ** (1 / predictors) / np.linalg.norm(filling, axis=1)]
    return np.vstack([axes, -axes]), np.vstack([centre, filling]), min(3 * count ** (-1 / predictors), 1.0)


@dataclass(eq=False)
class OrthogonalObjective(Objective):
    """Build one with `orthogonal_objective`. Each sweep moves the predictors on from the best places so far."""

    sigmas: Mapping[str, Node]
    root_weight: Node
    steps: tuple[Node, ...]
    bends: bool
    refits: bool  # Whether descents begin near an optimum, which rows in worse minima could pull them far from.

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
            spreads[1:], np.empty_like(places), places.copy(), np.empty((len(self.steps), rows.count)),
            np.empty((MOVES + k, rows.count)), np.empty(rows.count), np.array([math.inf, 0.0, _FINE]),
        )  # fmt: skip
        self.glance = Probes(_ways(k)[0], 0.0, places.copy(), np.empty((0, k, 0)), np.empty((CROSSING, rows.count)))
        self.is_sharp = False  # Whether a glance has shown a bend.
        self.descending, self.settled = False, b""  # The values at which `nearest.kept` is known to be the best.

    def sweep(self, values: Floats, factor: Floats) -> float:
        if self.descending or not self.bends:
            self._move(self.nearest, values)
        elif values.tobytes() != self.settled:
            self._settle(values)
        return self.plain.sweep(values, factor)

    def _move(self, nearest: Nearest, values: Floats) -> None:
        if self.in_kernel:
            move_rows(nearest, values)
            return
        turn = 0
        while advance(nearest, turn):
            self._try(values)
            turn += 1

    def _try(self, values: Floats) -> None:
        with np.errstate(all="ignore"):
            self.nearest.trial[:] = self.evaluator.evaluate(self.steps, self.moved, self.named(values))

    def _scan(self, scan: Probes, values: Floats, move: bool) -> int:
        if self.in_kernel:
            return scan_rows(self.nearest, scan, values, move)
        if move:
            self._move(self.nearest, values)
        turn = 0
        while (verdict := probe(self.nearest, scan, turn)) < 0:
            self._try(values)
            turn += 1
        return verdict

    def _settle(self, values: Floats) -> float:
        """Move every row to its least χ². Returns what was gained over the minima that the rows were following.

        A bend that the glance shows for one row may lie between the probes of another, so then all are scanned.
        """
        total, nearest = 0.0, self.nearest
        if self._scan(self.glance, values, True) and np.isfinite(nearest.found).all():
            self.is_sharp = True
            for _ in range(_MOST_SCANS):
                radii = nearest.found[TERM].copy()
                total += self._change_minima(values)
                if not (nearest.found[TERM] < 0.5 * radii).any():  # Only a much smaller ball is probed more finely.
                    break
            if total and (cost := nearest.found[TERM].sum()) <= nearest.limits[0]:
                nearest.best[:], nearest.limits[0] = nearest.kept, cost
        self.settled = values.tobytes()
        return total

    def _change_minima(self, values: Floats) -> float:
        """Probes, descend from each row's rivals, and keep what is better. Returns the gain."""
        nearest, (k, count) = self.nearest, self.nearest.kept.shape
        rivals = _RIVALS * min(k * k, 4)
        starts, state = np.empty((rivals, k, count)), np.empty((CROSSING + rivals, count))
        self._scan(Probes(*_ways(k)[1:], self.glance.observed, starts, state), values, False)
        kept, found, limits = (
            np.empty_like(nearest.kept),
            np.empty_like(nearest.found),
            np.array([-math.inf, 0.0, _FINE]),
        )
        terms, total = nearest.found[TERM], 0.0
        slack = 1e-8 * (terms + np.median(terms))
        for start, promised in zip(starts, state[CROSSING:] < math.inf, strict=True):
            if promised.any():
                self._move(nearest._replace(best=start, kept=kept, found=found, limits=limits), values)
                better = promised & (found[TERM] < terms - slack) & np.isfinite(found).all(axis=0)
                total += float((terms[better] - found[TERM, better]).sum())
                nearest.kept[:, better], nearest.found[:, better] = kept[:, better], found[:, better]
        nearest.places[:] = nearest.kept
        return total

    def descend(
        self, point: Floats, box: Floats, limit: int, tolerance: float, factor: Floats, history: Floats, outcome: Floats
    ) -> None:
        if not self.bends:
            self._follow(point, box, limit, tolerance, factor, history, outcome)
            return
        nearest, done = self.nearest, 0
        home, least = nearest.best.copy(), nearest.limits[0]
        if self.refits:
            self._settle(point)
        for turn in range(_MOST_DESCENTS):
            if turn or self.refits:
                nearest.best[:], nearest.limits[0] = nearest.kept, math.inf
            self._follow(point, box, limit - done, tolerance, factor, history[done:], outcome)
            outcome[ITERATIONS] = done = done + int(outcome[ITERATIONS])
            if outcome[STOP] == NOT_FINITE or not (gain := self._settle(point)):
                break
        else:
            outcome[STOP] = OUT_OF_ITERATIONS if gain > 1e-6 else outcome[STOP]  # An exact fit only trades rounding.
        if least < nearest.limits[0]:  # As along a profile: the next descent begins from the fit's own places.
            nearest.best[:], nearest.limits[0] = home, least

    def _follow(
        self, point: Floats, box: Floats, limit: int, tolerance: float, factor: Floats, history: Floats, outcome: Floats
    ) -> None:
        """One descent, in which each row stays with its minimum."""
        self.descending, self.settled, self.nearest.limits[2] = True, b"", _COARSE
        try:
            descend = self._descend_in_kernel if self.in_kernel else super().descend
            descend(point, box, limit, tolerance, factor, history, outcome)
        finally:
            self.descending, self.nearest.limits[2] = False, _FINE

    def _descend_in_kernel(
        self, point: Floats, box: Floats, limit: int, tolerance: float, factor: Floats, history: Floats, outcome: Floats
    ) -> None:
        if not _ADDRESS:
            _ADDRESS.append(address_of(move_rows, self.nearest, np.empty(0)))
        tape = make_tape(self._outputs(box.shape[1]), self.layout.slots, self.moved.names)
        return minimise_rows(
            tape.code, self.moved.table, whole_span(self.moved.count), 0, 1, point[None],
            np.ascontiguousarray(box[None]), self.layout.linear, limit, tolerance, factor[None], outcome[None], history,
            np.empty(work_shape(box.shape[1])), tape.memory(), (_ADDRESS[0], self.nearest),
        )  # fmt: skip


def orthogonal_objective(problem: Problem, sigmas: Mapping[str, Node], refits: bool = True) -> OrthogonalObjective:
    """`sigmas` has the graph of the standard deviation of each predictor that has one."""
    model = problem.model.left, problem.model.curve, tuple(sigmas)
    loss, steps = _graphs(*model)
    bends = not problem.evaluator.compiled or _bends(*model)  # The graph of a function that is called shows nothing.
    return OrthogonalObjective.of(
        problem, loss, sigmas=sigmas, root_weight=problem.root_weight, steps=steps, bends=bends, refits=refits
    )
