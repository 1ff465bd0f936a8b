"""An objective as a function of the parameters, and local descents on it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from piazzi.formula.calculus import gradient, linear_parameters, parameters_under, step_parameters
from piazzi.formula.graph import Node, apply, parameter
from piazzi.formula.operators import KINKS, PERIODIC
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.levenberg_marquardt import (
    CONVERGED,
    COST,
    GAIN,
    ITERATIONS,
    STALLED,
    STOP,
    minimise,
    minimise_rows,
    work_shape,
)
from piazzi.kernels.passes import QrSummary, summarise
from piazzi.kernels.qr import absorb_rows
from piazzi.kernels.rows import Rows, Source
from piazzi.kernels.tape import Tape, make_tape
from piazzi.kernels.threads import CELLS_PER_CHUNK, in_parallel
from piazzi.model.external import BlackBox
from piazzi.model.parameters import UNBOUNDED
from piazzi.model.problem import Problem

MOST_ITERATIONS = 1000
TOLERANCE = 1e-12  # Of the last step's effect on the curve, relative to the residual.


class Loss(NamedTuple):
    """What is minimised. Each step solves weight·(∂curve/∂θ)·δ ≈ weight·residual by least squares.

    The objective is Σ(weight·residual)², or else Σ loss, whose gradient must be
    -2·Σ weight²·residual·∂curve/∂θ. A deviance with its Fisher-scoring weights is such a loss.
    """

    curve: Node
    residual: Node
    weight: Node
    term: Node | None = None


class Layout(NamedTuple):
    """The order of a vector of values: linear parameters, other free ones, then all that is held."""

    slots: tuple[str, ...]
    free: tuple[str, ...]
    linear: int
    rough: tuple[str, ...]  # Free parameters that move a kink or a jump.
    jumps: tuple[str, ...]
    periodic: bool
    open_box: Floats

    def box(self, bounds: Mapping[str, tuple[float, float]]) -> Floats:
        """(1, 2, free): the lower and upper bounds."""
        if not (bounds and self.free):
            return self.open_box
        return np.array([bounds.get(name, UNBOUNDED) for name in self.free]).T[None].copy()


class Minimum(NamedTuple):
    """Where one descent ended."""

    values: Floats
    cost: float
    converged: bool
    factor: Floats
    history: Sequence[float]


@lru_cache(maxsize=512)
def layout_of(loss: Loss, free: tuple[str, ...], held: tuple[str, ...], linear: tuple[str, ...] | None) -> Layout:
    if linear is None:
        linear = linear_parameters(loss.curve, free) if loss.term is None else ()
    free = linear + tuple(name for name in free if name not in linear)
    jumps = tuple(name for name in step_parameters(loss.curve) if name in free)
    kinks = tuple(name for name in parameters_under(loss.curve, KINKS) if name in free)
    periodic = not set(free).isdisjoint(parameters_under(loss.curve, PERIODIC))
    box = np.array([[[-math.inf] * len(free), [math.inf] * len(free)]])
    return Layout(free + held, free, len(linear), tuple(dict.fromkeys(jumps + kinks)), jumps, periodic, box)


@lru_cache(maxsize=512)
def loss_tape(loss: Loss, slots: tuple[str, ...], moving: int, columns: tuple[str, ...], bounded: bool) -> Tape:
    """Outputs: the weighted Jacobian of the first `moving` slots, the weighted residual, and any loss."""
    jacobian = gradient(loss.curve, [parameter(name) for name in slots[:moving]])
    if bounded:
        jacobian = [_capped(slope, name, loss.residual) for slope, name in zip(jacobian, slots, strict=False)]
    outputs = [loss.weight * node for node in (*jacobian, loss.residual)]
    return make_tape((*outputs, loss.term) if loss.term else tuple(outputs), slots, columns)


def _capped(slope: Node, name: str, residual: Node) -> Node:
    """A slope can be infinite at a bound, as that of √(x - b) is, and the bound must still be reached.

    Rounding is estimated from slope times parameter, so the stand-in is steep, but in scale with the residual.
    """
    if not slope.has_parameters:
        return slope
    steep = apply("min", apply("abs", apply("divz", 1e6 * residual, parameter(name))), 1e100)
    return apply("where", apply("lt", 1e100, apply("abs", slope)), apply("sign", slope) * steep, slope)


@lru_cache(maxsize=512)
def squares(left: Node, curve: Node, weight: Node) -> Loss:
    return Loss(curve, left - curve, weight)


class Objective(NamedTuple):
    """Build one with `objective_of`; vary it with `_replace`."""

    loss: Loss
    layout: Layout
    rows: Source
    held: list[float]
    box: Floats
    blackbox: BlackBox | None = None
    penalty: Floats | None = None  # Rows [A b] that add |b - Aθ|² to the objective, θ in the layout's order.

    def patience(self) -> int:
        """Iterations that a mere probe of the objective is worth."""
        return 40

    def tape(self, moving: int, rows: Rows) -> Tape:
        return loss_tape(self.loss, self.layout.slots, moving, rows.names, self.box is not self.layout.open_box)

    def point(self, values: Mapping[str, float], default: float = 0.0) -> Floats:
        return np.array([values.get(name, default) for name in self.layout.free] + self.held, dtype=np.float64)

    def named(self, point: Floats) -> dict[str, float]:
        return dict(zip(self.layout.slots, point.tolist(), strict=True))

    def clip(self, points: Floats) -> Floats:
        """Bring points into the box, in place."""
        if self.box is not self.layout.open_box:
            free = points[..., : len(self.layout.free)]
            np.clip(free, *self.box[0], out=free)
        return points

    def minimise(
        self,
        point: Floats,
        limit: int = MOST_ITERATIONS,
        tolerance: float = TOLERANCE,
        box: Floats | None = None,
    ) -> Minimum:
        """Descend from one point. A `box` with equal bounds holds a parameter there."""
        values, width = point.copy(), len(self.layout.free) + 1
        factors, history = np.empty((1, width, width)), np.empty(limit)
        outcome = self.minimise_each(values[None], limit, tolerance, box, factors, history).tolist()[0]
        return Minimum(
            values,
            outcome[COST],
            self.converged(outcome),
            factors[0],
            history[: int(outcome[ITERATIONS])].tolist(),
        )

    def measured(self, point: Floats) -> Minimum:
        """The objective and R at a point, as it stands."""
        factor = np.empty((len(self.layout.free) + 1,) * 2)
        return Minimum(point, self.sweep(point, factor), False, factor, ())

    def converged(self, outcome: Any) -> Any:
        """For one outcome, or for the transpose of a batch of them.

        A descent that can go no further has arrived if it stands on a kink, or if what it was still
        promised is far below anything that the data could show.
        """
        share = 1e-8 if self.blackbox is None else 1e-2 / self.rows.count  # A black box may have noise of its own.
        near = bool(self.layout.rough) | (outcome[GAIN] <= share * abs(outcome[COST]))
        return (outcome[STOP] == CONVERGED) | ((outcome[STOP] == STALLED) & near)

    def scores(self, points: Floats) -> Floats:
        """The objective at each point once its linear parameters, which are overwritten, are solved for."""
        return self.minimise_each(points, 0, 0.0, np.ascontiguousarray(self.box[:, :, : self.layout.linear]))[:, COST]

    def minimise_each(
        self, points: Floats, limit: int, tolerance: float, boxes: Floats | None = None, factors: Floats | None = None,
        history: Floats | None = None, batch: tuple[Integers, Integers] | None = None,
    ) -> Floats:  # fmt: skip
        """Descend from each row of `points`, in place. Returns a row of outcomes for each.

        `boxes` and `factors` have an entry per point; `history` is for a single point. `batch` gives
        each point rows of its own: a column table and row ranges, as `minimise_rows` takes them.
        """
        boxes = self.box if boxes is None else boxes
        count, moving, rows = len(points), boxes.shape[2], self.rows
        outcomes = np.empty((count, 4))
        compiled = self.blackbox is None and self.penalty is None and isinstance(rows, Rows)
        compiled = compiled and (batch is not None or count > 3 or rows.count * (moving + 1) <= CELLS_PER_CHUNK)

        def work(first: int, last: int) -> None:
            out = np.empty((1, moving + 1, moving + 1)) if factors is None else factors
            trail, scratch = np.empty(limit) if history is None else history, np.empty(work_shape(moving))
            if compiled and isinstance(rows, Rows):
                tape = self.tape(moving, rows)
                table, spans = batch or (rows.table, np.array([[0, rows.count]]))
                minimise_rows(
                    tape.code, table, spans, first, last, points, boxes, self.layout.linear, limit, tolerance, out,
                    outcomes, trail, scratch, tape.memory(),
                )  # fmt: skip
                return
            for s in range(first, last):
                box, factor = boxes[min(s, len(boxes) - 1)], out[min(s, len(out) - 1)]
                with np.errstate(all="ignore"):
                    minimise(
                        self.sweep,
                        points[s],
                        box,
                        self.layout.linear,
                        limit,
                        tolerance,
                        factor,
                        scratch,
                        trail,
                        outcomes[s],
                    )

        if count == 1 or not compiled:
            work(0, count)
            return outcomes
        length = rows.count if batch is None else int(np.diff(batch[1]).mean())
        share = max(1, CELLS_PER_CHUNK // ((length + 100) * (moving + 1) * min(limit + 1, 10)), min(count // 64, 1024))
        in_parallel(work, [(first, min(first + share, count)) for first in range(0, count, share)])
        return outcomes

    def sweep(self, values: Floats, factor: Floats) -> float:
        """Overwrite `factor` with R at these values, and return the objective."""
        moving = len(factor) - 1
        factor[:], cost = self.rows.fold(
            partial(_summary, self._replace(rows=_NO_ROWS), moving, values), QrSummary.merge
        )
        cost += self.penalise(values, factor)
        return cost if math.isfinite(cost) else math.inf

    def penalise(self, values: Floats, factor: Floats) -> float:
        """Add any penalty's rows to `factor`, and return its part of the objective."""
        if self.penalty is None:
            return 0.0
        misfit = self.penalty[:, -1] - self.penalty[:, :-1] @ values[: len(self.layout.free)]
        absorb_rows(factor, np.column_stack([self.penalty[:, : len(factor) - 1], misfit]))
        return float(misfit @ misfit)


_NO_ROWS = Rows({}, 0)  # A job that travels to a cluster must not carry the rows with it.


def _summary(objective: Objective, moving: int, values: Floats, rows: Rows) -> QrSummary:
    layout = objective.layout
    if objective.blackbox is not None:
        bounds = dict(zip(layout.free, map(tuple, objective.box[0].T.tolist()), strict=True))
        linearised = objective.blackbox.linearise(
            rows.columns(), rows.count, objective.named(values), layout.free[:moving], bounds
        )
        rows = rows.with_columns(linearised)
    return summarise(objective.tape(moving, rows), moving + 1, values, rows)


def objective_of(problem: Problem, loss: Loss | None = None, hidden: Mapping[str, float] | None = None) -> Objective:
    """The problem's sum of squares, or another objective, whose `hidden` constants are given by name."""
    model, settings = problem.model, problem.settings
    loss = loss or squares(model.left, model.curve, problem.root_weight)
    held = {**settings.fixed, **hidden} if hidden else settings.fixed
    layout = layout_of(loss, problem.free, tuple(held), () if model.blackbox else None)
    return Objective(loss, layout, problem.rows, list(held.values()), layout.box(settings.bounds), model.blackbox)
