"""Descents on a Python function. They run in the kernel, which calls back for the function's values and slopes."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from piazzi.data.curves import Curves
from piazzi.formula.graph import ONE
from piazzi.kernels.callback import calling_back
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import CONVERGED, ITERATIONS, OUT_OF_ITERATIONS, minimise_rows
from piazzi.kernels.passes import evaluate
from piazzi.kernels.qr import invert_factor
from piazzi.kernels.rows import Rows
from piazzi.model.differences import ALIKE, Differences, supplied_names
from piazzi.model.loss import Loss
from piazzi.model.parameters import Bounds, Names
from piazzi.solve.objective.compiled import CompiledObjective, Workspace, whole_span

# Tolerances: one that suits most fits, and the least that forward and that central differences can meet.
_USUAL, _FORWARD, _CENTRAL = 5e-8, 2e-9, 1e-9
_TRIAL = 1e-6  # A descent that asks for no more than this is a trial, and its last slopes are not checked.
_CLEAN = 1e-6  # Rounding alone leaves less error in the slopes.
_LONG = 15  # Iterations, beside which a few with central differences cost little.
_LAST_STEP = 1e-8  # The share of a parameter that the steps not taken may come to.
# The most that errors in the slopes could change a standard error, and an estimate. They do far less as a rule.
_IN_ERRORS, _IN_ESTIMATES = 1e-4, 1e-6
_MOST_IDLE, _MOST_KEPT = 32, 1 << 16  # Descents that are kept for use again, and values in each.


class CalledDescent:
    """Descends from `space.point`, and leaves its results in `space`. Get one `of` a function, and `release` it."""

    _idle: ClassVar[dict[tuple[Any, ...], CalledDescent]] = {}  # Not by thread: a function may itself fit something.

    def __init__(self, loss: Loss, slots: Names, moving: int, columns: Names, bounded: bool, count: int) -> None:
        self.key, self.loss, self.count = (loss, slots, moving, columns, bounded, count), loss, count
        self.space = Workspace(loss, slots, moving, columns + supplied_names(slots[:moving]), bounded, 0)
        self.differences = Differences(self.space.point, slots, moving, len(columns), count)
        self.root, self.norms, self.span = np.empty((moving, moving)), np.empty(moving), whole_span(count)

    @classmethod
    def of(
        cls, loss: Loss, function: Any, rows: Rows, slots: Names, moving: int, linear: int, bounds: Bounds
    ) -> CalledDescent:
        key = loss, slots, moving, rows.names, bool(bounds), rows.count
        descent = cls._idle.pop(key, None) or cls(*key)
        descent.differences.attach(function, rows, linear, bounds)
        return descent

    def release(self) -> None:
        self.differences.detach()
        if len(self._idle) >= _MOST_IDLE:
            self._idle.clear()
        if self.differences.values.size <= _MOST_KEPT:
            self._idle[self.key] = self

    @np.errstate(all="ignore")
    def run(self, boxes: Floats, limit: int, tolerance: float, thrifty: bool = True) -> None:
        """By forward differences, and then by central ones; if `thrifty`, only where those were not exact enough."""
        differences, trial = self.differences, tolerance >= _TRIAL
        scoring, self.done = limit == 0 and boxes.shape[2] == differences.linear, 0
        differences.begin(guess=limit > 1, check=trial and not scoring)
        if scoring or trial or not differences.forward:
            self._descend(boxes, limit, max(tolerance, _CENTRAL))
            return
        most, error = limit - limit // 4, math.inf  # The other iterations are kept for central differences.
        stop = self._descend(boxes, most, max(tolerance, _USUAL))
        if differences.forward and (stop == CONVERGED or (stop == OUT_OF_ITERATIONS and most == limit)):
            share, sway = self._conditioning()
            error = self._error() if share > 0 else math.inf
            exact = error < share * _IN_ERRORS and error * sway < share * _IN_ESTIMATES * math.sqrt(self.count)
            if exact and thrifty:
                if stop != CONVERGED or tolerance >= _USUAL or error > _CLEAN or not (finer := self._finer(sway)):
                    return
                if self.done <= _LONG and self._descend(boxes, limit, finer) == CONVERGED:
                    return
        differences.forward = False
        # A slight error is noise, as from an integrator, and central differences have some of it too.
        self._descend(boxes, limit, max(tolerance, _CENTRAL, min(error / 10, 2e-7) if _CLEAN < error < 1e-3 else 0.0))
        # Along a redundancy, noise takes free steps, which leave the linear parameters of the last slopes out of date.
        space = self.space
        if limit and np.abs(space.factor[: differences.linear, -1]).max(initial=0.0) > 1e-3 * space.factor[-1, -1]:
            outcome = space.outcomes.copy()
            self._descend(boxes, max(self.done - 1, 0), tolerance)
            space.outcomes[:] = outcome

    def _descend(self, boxes: Floats, limit: int, tolerance: float) -> float:
        """Go on from where the last stage ended, to `limit` iterations in all. Returns why it stopped."""
        space, differences, before = self.space, self.differences, max(self.done - 1, 0)
        calling_back(
            differences, minimise_rows, space.code, differences.table, self.span, 0, 1, space.points,
            boxes, differences.linear, limit - before, tolerance, space.factors, space.outcomes, space.history[before:],
            space.work, space.memory,
        )  # fmt: skip
        ((_, stop, iterations, self.gain),) = space.outcomes.tolist()
        space.outcomes[0, ITERATIONS] = self.done = before + int(iterations)
        return stop

    def _conditioning(self) -> tuple[float, float]:
        """The independence of the slopes; and the share of itself by which a move the size of the residual can change
        a parameter. One that is smaller than its standard error is measured against that."""
        share = invert_factor(self.space.factor, self.root, self.norms)
        residual, sway = abs(self.space.factor.item(-1)), 0.0
        for norm, value in zip(self.norms.tolist(), self.space.point.tolist(), strict=False):
            sway = max(sway, residual * norm / (abs(value) or 1e-300))
        return share, min(sway, math.sqrt(self.count))

    def _finer(self, sway: float) -> float:
        """The tolerance with which to go on, if the steps not taken would show in the estimates; otherwise 0."""
        if self.done < 2 or not self.gain > 0:
            return 0.0
        before, cost = self.space.history[self.done - 2 : self.done].tolist()
        rate = math.sqrt(self.gain / max(before - cost, self.gain))  # At which the steps shrink.
        if self.gain * (rate * sway) ** 2 <= _LAST_STEP**2 * abs(cost):
            return 0.0
        return _USUAL if rate < 0.05 else _FORWARD  # The first takes just one more step.

    def _error(self) -> float:
        """Of the last slopes, in the rows that count."""
        differences, weight, weights = self.differences, self.loss.weight, ALIKE
        if weight is not ONE:
            rows, values = differences.rows, dict(zip(differences.slots, self.space.point.tolist(), strict=True))
            if weight.has_parameters:
                rows = rows.with_columns({supplied_names(())[0]: differences.curve})
            weights = evaluate([weight], rows, values)[0]
        return differences.errors(weights)[0]


class CalledObjective(CompiledObjective):
    """The plain objective of a Python function on rows in memory."""

    def descend(
        self, point: Floats, box: Floats, limit: int, tolerance: float, factor: Floats, history: Floats, outcome: Floats
    ) -> None:
        if self.penalty is not None:
            return super().descend(point, box, limit, tolerance, factor, history, outcome)
        descent = self._descent(box.shape[1])
        space = descent.space
        space.point[:] = point
        descent.run(np.ascontiguousarray(box[None]), limit, tolerance, thrifty=False)
        point[:], factor[:], history[:], outcome[:] = (
            space.point,
            space.factor,
            space.history[:limit],
            space.outcomes[0],
        )
        return descent.release()

    def minimise_each(
        self, points: Floats, limit: int, tolerance: float, boxes: Floats | None = None, factors: Floats | None = None,
        curves: Curves | None = None,
    ) -> Floats:  # fmt: skip
        if self.penalty is not None or curves is not None:
            return super().minimise_each(points, limit, tolerance, boxes, factors, curves)
        walls, outcomes = np.ascontiguousarray(self.box if boxes is None else boxes), np.empty((len(points), 4))
        descent = self._descent(walls.shape[2])
        space = descent.space
        for s, point in enumerate(points):
            space.point[:] = point
            descent.run(walls if len(walls) == 1 else walls[s : s + 1], limit, tolerance)
            point[:], outcomes[s] = space.point, space.outcomes[0]
            if factors is not None:
                factors[s] = space.factor
        descent.release()
        return outcomes

    def _descent(self, moving: int) -> CalledDescent:
        rows: Any = self.rows
        layout, bounds = self.layout, {} if self.box is self.layout.open_box else self.bounds
        return CalledDescent.of(self.loss, self.evaluator, rows, layout.slots, moving, layout.linear, bounds)
