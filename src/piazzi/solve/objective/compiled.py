"""Objectives whose descents run in a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from threading import get_ident
from typing import Any, Self

import numpy as np

from piazzi.data.curves import Curves
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.levenberg_marquardt import (
    CONVERGED,
    STALLED,
    minimise_rows,
    work_shape,
)
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import make_tape
from piazzi.kernels.threads import CELLS_PER_CHUNK, in_parallel
from piazzi.model.loss import Loss, loss_outputs
from piazzi.model.parameters import Names
from piazzi.solve.objective.base import MOST_ITERATIONS, TOLERANCE, Minimum, Objective


class CompiledObjective(Objective):
    """The plain objective. Where nothing needs Python between sweeps, its descents run in a kernel."""

    @property
    def compiled(self) -> bool:
        return self.evaluator.compiled and self.penalty is None and isinstance(self.rows, Rows)

    def minimise(
        self, point: Floats, limit: int = MOST_ITERATIONS, tolerance: float = TOLERANCE, box: Floats | None = None
    ) -> Minimum:
        rows: Any = self.rows
        if not self.compiled or rows.count * len(point) > CELLS_PER_CHUNK:  # Large sweeps are shared among threads.
            return super().minimise(point, limit, tolerance, box)
        layout, bounded = self.layout, self.box is not self.layout.open_box
        space = _workspace(self.loss, layout.slots, len(layout.free), rows.names, bounded, get_ident())
        space.point[:] = point
        minimise_rows(
            space.code, rows.table, whole_span(rows.count), 0, 1, space.points, self.box if box is None else box,
            layout.linear, limit, tolerance, space.factors, space.outcomes, space.history, space.work, space.memory,
            0,
        )  # fmt: skip
        cost, stop, iterations, _ = outcome = space.outcomes.tolist()[0]
        converged = stop == CONVERGED or self.converged(outcome)
        found = Minimum(
            space.point.copy(), cost, converged, space.factor.copy(), space.history[: int(iterations)].tolist()
        )
        if stop == STALLED and self.hides_kinks:
            return self.along_kinks(found, limit, tolerance, self.box if box is None else box)[0]
        return found

    def minimise_each(
        self, points: Floats, limit: int, tolerance: float, boxes: Floats | None = None, factors: Floats | None = None,
        curves: Curves | None = None,
    ) -> Floats:  # fmt: skip
        rows: Any = self.rows if curves is None else curves
        count, walls = len(points), self.box if boxes is None else boxes
        if not self.compiled or (curves is None and count <= 3 and rows.count * walls.shape[2] > CELLS_PER_CHUNK):
            return super().minimise_each(points, limit, tolerance, boxes, factors, curves)
        outcomes, width = np.empty((count, 4)), walls.shape[2] + 1
        tape, table = make_tape(self._outputs(width - 1), self.layout.slots, rows.names), rows.table
        spans, length = (
            (whole_span(rows.count), rows.count) if curves is None else (curves.spans, int(curves.lengths.mean()))
        )

        def work(first: int, last: int) -> None:
            minimise_rows(
                tape.code, table, spans, first, last, points, walls, self.layout.linear, limit, tolerance,
                np.empty((1, width, width)) if factors is None else factors, outcomes, np.empty(limit),
                np.empty(work_shape(width - 1)), tape.memory(), 0,
            )  # fmt: skip

        share = max(1, CELLS_PER_CHUNK // ((length + 100) * width * min(limit + 1, 10)), min(count // 64, 1024))
        in_parallel(work, [(first, min(first + share, count)) for first in range(0, count, share)])
        return outcomes


class Workspace:
    """A loss's tape, with the working memory of one thread."""

    def __init__(self, loss: Loss, slots: Names, moving: int, columns: Names, bounded: bool, thread: int) -> None:
        tape, width = make_tape(loss_outputs(loss, slots[:moving], bounded), slots, columns), moving + 1
        self.code, self.memory, self.work = tape.code, tape.memory(), np.empty(work_shape(moving))
        self.points, self.factors = np.empty((1, len(slots))), np.empty((1, width, width))
        self.outcomes, self.history = np.empty((1, 4)), np.empty(MOST_ITERATIONS)
        self.point, self.factor = self.points[0], self.factors[0]


_workspace = lru_cache(maxsize=32)(Workspace)


@lru_cache(maxsize=64)
def whole_span(count: int) -> Integers:
    return np.array([[0, count]])


@dataclass(eq=False)
class SuppliedObjective(Objective):
    """The plain objective of an evaluator that can run inside a compiled descent."""

    rough: bool = False

    def roughened(self) -> Self:
        return replace(self, rough=True) if self.evaluator.precision else self

    def effort(self, point: Floats) -> float:
        rows: Any = self.rows
        return self.evaluator.steps(rows, self.named(point))

    @property
    def compiled(self) -> bool:
        return self.penalty is None

    def descend(
        self, point: Floats, box: Floats, limit: int, tolerance: float, factor: Floats, history: Floats, outcome: Floats
    ) -> None:
        if self.penalty is not None:
            return super().descend(point, box, limit, tolerance, factor, history, outcome)
        return self._descents(point[None], box[None], limit, tolerance, factor[None], history, outcome[None], 0, 1)

    def minimise_each(
        self, points: Floats, limit: int, tolerance: float, boxes: Floats | None = None, factors: Floats | None = None,
        curves: Curves | None = None,
    ) -> Floats:  # fmt: skip
        if self.penalty is not None or curves is not None:
            return super().minimise_each(points, limit, tolerance, boxes, factors, curves)
        walls, outcomes = self.box if boxes is None else boxes, np.empty((len(points), 4))

        def work(first: int, last: int) -> None:
            own = np.empty((1, *[walls.shape[2] + 1] * 2)) if factors is None else factors
            self._descents(points, walls, limit, tolerance, own, np.empty(limit), outcomes, first, last)

        share = max(1, 200 // (limit + 1), len(points) // 8)
        in_parallel(work, [(first, min(first + share, len(points))) for first in range(0, len(points), share)])
        return outcomes

    def _descents(
        self, points: Floats, boxes: Floats, limit: int, tolerance: float, factors: Floats, history: Floats,
        outcomes: Floats, first: int, last: int,
    ) -> None:  # fmt: skip
        rows: Any = self.rows
        outputs, slots = self._outputs(boxes.shape[2]), self.layout.slots
        supplier, names, table = self.evaluator.supply(outputs, rows, slots, tolerance * self.rough)
        tape = make_tape(outputs, slots, names)
        minimise_rows(
            tape.code, table, whole_span(rows.count), first, last, points, np.ascontiguousarray(boxes),
            self.layout.linear, limit, max(tolerance, self.evaluator.precision), factors, outcomes, history,
            np.empty(work_shape(boxes.shape[2])), tape.memory(), supplier,
        )  # fmt: skip
