"""The columns that a Python function supplies to a descent, from as few calls as will do.

Slopes are forward differences, and those that the function's form gives away are not measured at all. Both are
gambles, which one more call can check. Where they fail, slopes are the evaluator's own: central differences.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from piazzi.formula.graph import parameter
from piazzi.formula.hidden import supplied_column
from piazzi.kernels.compile import Floats
from piazzi.kernels.differences import (
    AT,
    CHANGE,
    IMPLIED,
    MEASURED,
    MOVED,
    OFFSET,
    ROLE,
    STATE_ROWS,
    STEP,
    find_roles,
    first_steps,
    mispredicted,
    take_slopes,
)
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import locate_rows
from piazzi.model.external import External
from piazzi.model.parameters import Bounds, Names

ALIKE = np.empty(0)  # As weights.
_USABLE = 1e-2  # Slopes with a larger error would mislead a descent.
_CHECKED_EVERY = 8  # Sweeps. Most descents have ended by then.


@lru_cache(maxsize=256)
def supplied_names(moving: Names) -> Names:
    """The columns of the values, and of their slopes along these parameters."""
    return tuple(supplied_column(0, variable).name for variable in (None, *map(parameter, moving)))


class Differences:
    """Follows `point`, whose values are in the order of `slots`. The first `moving` of them get slopes."""

    def __init__(self, point: Floats, slots: Names, moving: int, columns: int, count: int) -> None:
        """For so many rows, with so many columns of their own."""
        self.point, self.slots, self.variables = point, slots, [*map(parameter, slots[:moving])]
        self.values, self.state = np.empty((moving + 1, count)), np.zeros((STATE_ROWS, moving))
        self.curve, *self.slopes = self.values
        self.steps, self.moved, self.roles = self.state[STEP], self.state[MOVED], self.state[ROLE]
        self.work = np.empty((moving + 2, moving + 1))
        self.table = np.empty((columns + moving + 1, 3), np.int64)  # Of the rows' columns, and then these.
        self.own_table = self.table[:columns]
        locate_rows(self.values, self.table[columns:])

    def attach(self, function: External, rows: Rows, linear: int, bounds: Bounds) -> None:
        self.function, self.rows, self.linear, self.bounds = function, rows, linear, bounds
        self.call, self.own_table[:] = function.caller(rows, self.slots), rows.table

    def detach(self) -> None:
        """Let go of what is the user's."""
        del self.function, self.rows, self.call

    def begin(self, guess: bool, check: bool) -> None:
        """Before a descent: whether to `guess` at the function's form, and to `check` the first slopes."""
        self.forward, self.guessing = not self.function.has_slopes, guess
        self.unchecked, self.doubtful = 1 if check else _CHECKED_EVERY, check or not guess
        first_steps(self.point, self.state)
        self.offsets: list[int] = []
        self.measured = [*range(len(self.slopes))]

    def _measure_all(self) -> None:
        self.roles[:], self.offsets, self.measured = MEASURED, [], [*range(len(self.slopes))]

    def refill(self) -> None:
        self.at = at = [*self.point.flat]  # Where the curve was taken.
        if not self.forward:
            values = dict(zip(self.slots, self.point.tolist(), strict=True))
            self.values[:] = self.function.linearise(self.rows, values, self.variables, self.bounds)[:, 0]
            return
        call, curve, steps = self.call, self.curve, self.steps.tolist()
        call(curve, at)
        if not math.isfinite(curve.dot(curve) if self.doubtful else curve.item(0)):  # Slopes would be wasted.
            return
        for j in self.measured:
            here = at[j]
            step = steps[j] / CHANGE if j < self.linear else steps[j]  # A long step along a line loses no digits.
            if not step > 1e-11 * abs(here):  # It was chosen at the last point, which may have been far off.
                step = CHANGE * abs(here)
            self.moved[j] = at[j] = self._beside(j, here, step) if self.bounds else here + step
            call(self.slopes[j], at)
            at[j] = here
        if not take_slopes(self.values, self.point, self.state):
            self._measure_all()
            self.refill()
            return
        self.unchecked -= 1
        if not self.unchecked and not self.errors()[1] < _USABLE:
            self.forward, self.unchecked = len(self.measured) < len(self.slopes), 1
            self._measure_all()
            self.refill()
        elif self.guessing:
            self._guess()

    def spoil(self) -> None:
        self.curve[:] = math.nan

    def _beside(self, j: int, here: float, step: float) -> float:
        """A value a step away, or else as far the other way, within any bounds."""
        if not self.bounds or (ends := self.bounds.get(self.slots[j])) is None or ends[0] <= here + step <= ends[1]:
            return here + step
        if ends[0] <= here - 1.7 * step <= ends[1]:  # Not the same step, which would pass any check.
            return here - 1.7 * step
        return here + (0.9 if step > 0 else 0.5) * max(ends[0] - here, ends[1] - here, key=abs)

    def _guess(self) -> None:
        find_roles(self.values, self.point, self.state, self.work)
        self.guessing, self.measured = False, []
        for j, role in enumerate(self.roles.tolist()):
            if role != IMPLIED:
                (self.offsets if role == OFFSET else self.measured).append(j)

    def errors(self, weights: Floats = ALIKE) -> tuple[float, float]:
        """The relative error of the last forward slopes: of the worst at most, and of the best at least.

        It is measured by a step back in all the parameters, which shows curvature, noise, a kink and a wrong guess.
        """
        self.unchecked, there = _CHECKED_EVERY, np.empty(len(self.curve))
        at = [*self.state[AT].flat, *self.point[len(self.slopes) :].flat]  # A descent ends with a step of its own.
        for j, step in enumerate(self.steps.tolist()):
            self.moved[j] = at[j] = self._beside(j, at[j], -step * (0.7 + 0.618 * j % 0.6))
        self.call(there, at)
        return mispredicted(self.values, self.state, there, weights)

    def is_offset(self, j: int) -> bool:
        """For a descent whose last slopes have passed their check, if they are forward ones."""
        return self.forward and j in self.offsets

    @np.errstate(all="ignore")
    def curve_at(self, point: Floats) -> Floats:
        there = np.empty(len(self.curve))
        self.call(there, [*point])
        return there
