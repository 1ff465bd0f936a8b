"""The rows of small online updates, waiting until there are enough to be worth summarising."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from piazzi.data.coding import Coding, is_worded
from piazzi.data.decoding import Chunk
from piazzi.data.history import History, Lags
from piazzi.kernels.interpreter import evaluate_rows
from piazzi.kernels.rows import Rows, addresses_of
from piazzi.pipeline.recursive import LARGEST_TERM, size_tape
from piazzi.solve.moments import Design

_ROOM = 4096
_NUMBERS = (float, int, np.floating, np.integer)
_SECOND, _DAY = dt.timedelta(seconds=1), dt.timedelta(days=1)
_FEW_CELLS = 64  # More are coded faster by Polars than one at a time.


class RowQueue:
    """It takes only rows that are plainly sound. Any other goes the long way, which drops it or names its fault."""

    def __init__(self, design: Design, coding: Coding, origin_moves: bool, lags: Lags | None) -> None:
        plan, self.coding, self.count = design.plan(coding.levels), coding, 0
        # A column's cells follow its history, so that a lag is a view of them that starts earlier.
        depth, each = (lags.depth, {lag.name: lag for lag in lags.each}) if lags else (0, {})
        self._sources = {name: np.zeros(depth + _ROOM) for name in (lags.sources if lags else ())}
        written = {name: np.zeros(_ROOM) for name in design.columns if name not in each}
        written |= {name: cells[depth:] for name, cells in self._sources.items()}
        views = {name: self._sources[source][depth - k : -k] for name, (source, k) in each.items()}
        self._cells = {name: views[name] if name in each else written[name] for name in design.columns}
        self._table = addresses_of(self._cells.values())
        self._columns = [(name, cells, _coder(name, coding, origin_moves)) for name, cells in written.items()]
        self._unread = [written[name] for name in (lags.spent if lags else ())]  # The tape meets them too late.
        self._tape = size_tape(plan, design.weight)
        self._zeros, self._work, self._sizes = np.zeros(len(plan.slots)), self._tape.memory(), np.empty((1, _ROOM))

    def offer(self, data: Mapping[str, Any]) -> bool:
        """Take all of these rows, or none."""
        start = self.count
        try:
            stop = self._write(data, start)
        except (LookupError, TypeError, ArithmeticError):
            return False
        if stop < 0:
            return False
        evaluate_rows(self._tape.code, self._zeros, self._table, start, stop, self._work, self._sizes)
        size = self._sizes[0, start] if stop == start + 1 else self._sizes[0, start:stop].max(initial=0.0)
        for cells in self._unread:
            size += abs(cells[start]) if stop == start + 1 else np.abs(cells[start:stop]).max(initial=0.0)
        if size < LARGEST_TERM:
            self.count = stop
            return True
        return False

    def waiting(self) -> Chunk:
        worded = [name for name, found in self.coding.levels.items() if is_worded(found)]
        columns = self._cells.items()
        rows = Rows({name: cells[: self.count] - (name in worded) for name, cells in columns}, self.count)
        return Chunk(rows, self.coding, 0, self.count, frozenset(rows.names))

    def follow(self, history: History | None) -> None:
        """Be empty, and let the next rows come after these."""
        self.count = 0
        for name, values in history.last.items() if history else ():
            self._sources[name][: len(values)] = values

    def after(self, history: History) -> History:
        """The history with the waiting rows."""
        return history.after({name: cells[-_ROOM:][: self.count] for name, cells in self._sources.items()})

    def _write(self, data: Mapping[str, Any], start: int) -> int:
        """Where the rows end; negative, or an error, if they are not plain or there is no room."""
        stop = -1
        for name, cells, code in self._columns:
            values, end = data[name], start + 1
            if code is None and isinstance(values, _NUMBERS):
                cells[start] = values
            elif code is not None and isinstance(values, (str, dt.date, dt.timedelta, *_NUMBERS)):
                cells[start] = code(values)
            elif (end := start + len(values)) > _ROOM:
                return -1
            elif code is None and type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "fiub":
                cells[start:end] = values
            elif code is not None and end - start <= _FEW_CELLS and _keeps_its_digits(values):
                cells[start:end] = [code(value) for value in values]
            else:
                return -1
            if stop not in (-1, end):
                return -1
            stop = end
        return stop


def _keeps_its_digits(values: Any) -> bool:
    """Whether it is a column whose cells lose nothing as Python values, which have no nanoseconds."""
    return hasattr(values, "dtype") and getattr(values.dtype, "time_unit", "") != "ns"


def _coder(name: str, coding: Coding, origin_moves: bool) -> Callable[[Any], float] | None:
    """From one Python value to its number; it raises for a value of another kind. None for a column of numbers."""
    if name in coding.levels:
        found = coding.levels[name]
        codes: Any = range(1, len(found) + 1) if is_worded(found) else found  # As `Design.model` has them.
        return dict(zip(found, codes, strict=True)).__getitem__
    if name in coding.seconds:
        return lambda value: value / _SECOND
    if name not in coding.origins:
        return None
    origin = coding.origins[name]

    def days(value: Any) -> float:
        moment = dt.datetime.combine(value, dt.time()) if type(value) is dt.date else value
        if origin_moves and moment < origin:
            raise LookupError
        return (moment - origin) / _DAY

    return days
