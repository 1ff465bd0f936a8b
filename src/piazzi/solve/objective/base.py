"""An objective: the cost and the factor R at any values of the parameters, and descents on it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from piazzi.data.curves import Curves
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.levenberg_marquardt import (
    CONVERGED,
    COST,
    GAIN,
    ITERATIONS,
    STALLED,
    STOP,
    minimise,
    work_shape,
)
from piazzi.kernels.passes import QrSummary, summarise
from piazzi.kernels.qr import absorb_rows
from piazzi.kernels.rows import SAMPLE, Rows, Source
from piazzi.kernels.tape import make_tape
from piazzi.model.evaluator import Evaluator
from piazzi.model.loss import Loss, loss_outputs, squares
from piazzi.model.parameters import Bounds, Values
from piazzi.model.problem import Problem
from piazzi.solve.objective.layout import Layout, layout_of

MOST_ITERATIONS = 1000
TOLERANCE = 1e-12  # Of the last step's effect on the curve, relative to the residual.
LARGE = 4 * SAMPLE  # Rows beyond which descents begin on a sample.
_NUDGE = 1e-4  # The share of the residual by which the curve is moved to feel for a kink.


class Minimum(NamedTuple):
    """Where one descent ended."""

    values: Floats
    cost: float
    converged: bool
    factor: Floats
    history: Sequence[float]
    precision: float = 0.0  # That of the evaluator.


@dataclass(eq=False)
class Objective:
    """The sum of a loss over rows, plus any penalty. Build one with `of`, and vary it with `dataclasses.replace`.

    A subclass that overrides `sweep` gets every solver, since descents here call nothing else.
    """

    loss: Loss
    layout: Layout
    rows: Source
    held: list[float]
    box: Floats
    evaluator: Evaluator
    penalty: Floats | None  # Rows [A b] that add |b - Aθ|² to the cost, θ in the layout's order.

    patience: ClassVar[int] = 40  # Iterations that a mere probe is worth.

    @classmethod
    def of(
        cls, problem: Problem, /, loss: Loss | None = None, hidden: Mapping[str, float] | None = None,
        penalty: Floats | None = None, **own: Any,
    ) -> Self:  # fmt: skip
        """The problem's sum of squares, or another loss, whose `hidden` constants are given by name.

        `penalty` is as `penalty_rows` gives it, and `own` holds the fields of a subclass.
        """
        model, given, free = problem.model, problem.parameters, problem.free
        loss = loss or squares(model.left, model.curve, problem.root_weight)
        held = {**given.fixed, **hidden} if hidden else given.fixed
        is_plain = loss.term is None and loss.curve is model.curve
        layout = layout_of(
            loss, free, tuple(held), problem.evaluator.linear(free) if model.system and is_plain else None
        )
        if penalty is not None and layout.free != free:
            penalty = penalty[:, [*map(free.index, layout.free), -1]]
        return cls(
            loss, layout, problem.rows, [*held.values()], layout.box(given.bounds), problem.evaluator, penalty, **own
        )

    @property
    def compiled(self) -> bool:
        """Whether whole descents run in the kernels, so that many are cheap."""
        return False

    @property
    def hides_kinks(self) -> bool:
        """Whether the cost may have kinks that the graph does not show, or that many rows cross at once."""
        return not self.evaluator.smooth or self.layout.interpolates

    @property
    def tolerance(self) -> float:
        """With many rows the estimates are far more precise than the residual is large, so the last sweep is spared."""
        return TOLERANCE if self.rows.count <= LARGE else 100 * TOLERANCE

    @property
    def bounds(self) -> Bounds:
        return dict(zip(self.layout.free, self.box[0].T.tolist(), strict=True))

    def point(self, values: Mapping[str, float], default: float = 0.0) -> Floats:
        """These values in the layout's order, brought into the box."""
        return self.clip(np.array([values.get(name, default) for name in self.layout.free] + self.held, np.float64))

    def named(self, point: Floats) -> Values:
        return dict(zip(self.layout.slots, point.tolist(), strict=False))

    def clip(self, points: Floats) -> Floats:
        """Bring points into the box, in place."""
        if self.box is not self.layout.open_box:
            free = points[..., : len(self.layout.free)]
            np.clip(free, *self.box[0], out=free)
        return points

    def holding(self, points: Floats, slots: Sequence[int] | Integers) -> Floats:
        """Bring points into the box, in place, and give each a box that holds the parameter in its slot."""
        boxes, each = self.box.repeat(len(points), axis=0), np.arange(len(points))
        boxes[each, :, slots] = self.clip(points)[each, slots][:, None]
        return boxes

    def thinned(self, size: int = SAMPLE) -> Self:
        """The objective on a sample of large data, with any penalty weakened to match; or else itself."""
        if self.rows.count <= 4 * size:
            return self
        rows, penalty = self.rows.sample(size), self.penalty
        return replace(
            self, rows=rows, penalty=None if penalty is None else penalty * (rows.count / self.rows.count) ** 0.5
        )

    def roughened(self) -> Self:
        """The objective for trials, whose values need be no more exact than the tolerance of each descent."""
        return self

    def effort(self, point: Floats) -> float:
        """How hard the model is to evaluate here, where that varies."""
        return 0.0

    def sweep(self, values: Floats, factor: Floats) -> float:
        """Overwrite `factor` with R for the first parameters at these values, and return the cost."""
        bounds = {} if self.evaluator.compiled else self.bounds
        job = partial(_summary, self.evaluator, self._outputs(len(factor) - 1), len(factor), self.named(values), bounds)
        factor[:], cost = self.rows.fold(job, QrSummary.merge)
        cost += self.penalise(values, factor)
        return cost if math.isfinite(cost) else math.inf

    def penalise(self, values: Floats, factor: Floats) -> float:
        """Add any penalty's rows to `factor`, and return its part of the cost."""
        if self.penalty is None:
            return 0.0
        misfit = self.penalty[:, -1] - self.penalty[:, :-1] @ values[: len(self.layout.free)]
        absorb_rows(factor, np.ascontiguousarray(np.column_stack([self.penalty[:, : len(factor) - 1], misfit])))
        return float(misfit @ misfit)

    def cost(self, point: Floats) -> float:
        return self.sweep(point, np.empty((1, 1)))

    def measured(self, point: Floats) -> Minimum:
        """The cost and R at a point, as it stands."""
        factor = np.empty((len(self.layout.free) + 1,) * 2)
        return Minimum(point, self.sweep(point, factor), False, factor, (), self.evaluator.precision)

    def minimise(
        self, point: Floats, limit: int = MOST_ITERATIONS, tolerance: float = TOLERANCE, box: Floats | None = None
    ) -> Minimum:
        """Descend from one point. A `box` with equal bounds holds a parameter there."""
        values, width, outcome = point.copy(), len(self.layout.free) + 1, np.empty(4)
        factor, history = np.empty((width, width)), np.empty(limit)
        self.descend(values, (self.box if box is None else box)[0], limit, tolerance, factor, history, outcome)
        steps = history[: int(outcome[ITERATIONS])].tolist()
        minimum = Minimum(
            values, float(outcome[COST]), bool(self.converged(outcome)), factor, steps, self.evaluator.precision
        )
        if outcome[STOP] == STALLED and self.hides_kinks:
            return self.along_kinks(minimum, limit, tolerance, self.box if box is None else box)[0]
        return minimum

    def along_kinks(self, stalled: Minimum, limit: int, tolerance: float, box: Floats) -> tuple[Minimum, list[int]]:
        """Finish a descent with the parameters held that stand on a kink and spoil every step. Gives them too."""
        if not (kinks := self._kinks(stalled, box[0])):
            return stalled, []
        point, box, factor = stalled.values.copy(), box.copy(), stalled.factor
        at_zero = np.abs(point[kinks]) * np.linalg.norm(factor[:, kinks], axis=0) < _NUDGE * abs(factor[-1, -1])
        box[0][:, kinks] = point[kinks] = np.where(at_zero, 0.0, point[kinks])
        rest = self.minimise(point, limit, tolerance, box)
        if self._kinks(rest, self.box[0], kinks) != kinks:
            return stalled, []
        return rest._replace(history=[*stalled.history, *rest.history[1:]]), kinks

    def _kinks(self, minimum: Minimum, box: Floats, among: Sequence[int] = ()) -> list[int]:
        """The parameters along which the cost rises to both sides in a V, as where a function interpolates."""
        found, residual = [], abs(minimum.factor[-1, -1])
        for j in among or range(self.layout.linear, box.shape[1]):
            slope = np.linalg.norm(minimum.factor[:, j])
            step = _NUDGE * residual / slope if slope else math.inf
            if box[0, j] < minimum.values[j] - step and minimum.values[j] + step < box[1, j]:
                move = step * (np.arange(len(minimum.values)) == j)
                rise = min(self.cost(minimum.values + move), self.cost(minimum.values - move)) - minimum.cost
                if 10 * (_NUDGE * residual) ** 2 < rise < math.inf:  # A smooth minimum gives a tenth of that.
                    found.append(j)
        return found

    def minimise_each(
        self, points: Floats, limit: int, tolerance: float, boxes: Floats | None = None, factors: Floats | None = None,
        curves: Curves | None = None,
    ) -> Floats:  # fmt: skip
        """Descend from each row of `points`, in place, and return a row of outcomes for each.

        `boxes` and `factors` have an entry per point, and `curves` gives each point rows of its own.
        """
        boxes, outcomes = self.box if boxes is None else boxes, np.empty((len(points), 4))
        for s, point in enumerate(points):
            factor = np.empty((boxes.shape[2] + 1,) * 2) if factors is None else factors[s]
            own = self if curves is None else replace(self, rows=curves.kept_rows(s))
            own.descend(point, boxes[min(s, len(boxes) - 1)], limit, tolerance, factor, np.empty(limit), outcomes[s])
        return outcomes

    def descend(
        self, point: Floats, box: Floats, limit: int, tolerance: float, factor: Floats, history: Floats, outcome: Floats
    ) -> None:
        """One descent, in place, by `kernels.levenberg_marquardt.minimise`, which describes the arguments."""
        work, tolerance = np.empty(work_shape(len(factor) - 1)), max(tolerance, self.evaluator.precision)
        with np.errstate(all="ignore"):
            minimise(self.sweep, point, box, self.layout.linear, limit, tolerance, factor, work, history, outcome)

    def converged(self, outcome: Any) -> Any:
        """For one outcome, or for the transpose of a batch of them.

        A descent that can go no further has arrived if it stands on a kink, or if what it was still
        promised is far below anything that the data could show.
        """
        small = outcome[GAIN] <= self.evaluator.negligible_gain(self.rows.count) * abs(outcome[COST])
        return (outcome[STOP] == CONVERGED) | ((outcome[STOP] == STALLED) & (bool(self.layout.rough) | small))

    def scores(self, points: Floats, tolerance: float = 0.0) -> Floats:
        """The cost at each point once its linear parameters, which are overwritten, are solved for."""
        box = np.ascontiguousarray(self.box[:, :, : self.layout.linear])
        return self.minimise_each(points, 0, tolerance, box)[:, COST]

    def _outputs(self, moving: int) -> tuple[Node, ...]:
        return loss_outputs(self.loss, self.layout.slots[:moving], self.box is not self.layout.open_box)


def _summary(
    evaluator: Evaluator, outputs: tuple[Node, ...], width: int, values: Values, bounds: Bounds, rows: Rows
) -> QrSummary:
    rows = evaluator.supplied(outputs, rows, values, bounds)
    return summarise(make_tape(outputs, tuple(values), rows.names), width, np.array([*values.values()]), rows)
