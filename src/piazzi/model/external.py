"""Evaluators that compute outside the tape. Their values and derivatives reach the graph as columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.graph import Node, apply, column, columns_in, parameter
from piazzi.formula.hidden import HIDDEN, SUPPLIED, supplied_column, variables_read
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import SAMPLE, Rows, Source, rows_at_hand
from piazzi.kernels.tape import primitive
from piazzi.model.evaluator import Evaluator
from piazzi.model.groups import Groups
from piazzi.model.parameters import UNBOUNDED, Bounds, Names
from piazzi.model.record import across_gaps, complete, place, same_among
from piazzi.model.trials import Trials
from piazzi.records import frozen

POSITION = HIDDEN + "position"  # The column of a fitted row's number, by which it is found in the record.

Caller = Callable[[Floats, list[Any]], None]  # Fills its first argument, given the values of the parameters.

_STEP = 6e-6  # The cube root of the rounding unit balances the two errors of a central difference.
_GOOD_ENOUGH = 1e-4  # Of the second difference to the first; the derivative is then good to about its square.
_MOST_RESIZES = 5


@frozen
class External(Evaluator):
    """Computes several outputs for each row. A subclass gives `values`, and `linearise` if it has derivatives."""

    compiled = False
    rank_tolerance = 1e-8  # Differences are less exact than derivatives.

    inputs: Names  # The columns that it reads.
    parameters: Names
    outputs: int = 1

    @property
    def smooth(self) -> bool:
        return False

    @property
    def has_slopes(self) -> bool:
        """Whether `linearise` needs no differences."""
        return False

    def caller(self, rows: Rows, slots: Names) -> Caller:
        """`values` for many calls on these rows, with the parameters in the order of `slots`."""
        raise NotImplementedError

    def values(self, rows: Rows, values: Mapping[str, float]) -> Floats:
        """(outputs, rows), with NaN where the model is not defined."""
        raise NotImplementedError

    def linearise(self, rows: Rows, values: Mapping[str, float], variables: Sequence[Node], bounds: Bounds) -> Floats:
        """The values, and then their derivative along each parameter or column: (1 + variables, outputs, rows)."""
        out = np.zeros((1 + len(variables), self.outputs, rows.count))
        out[0] = self.values(rows, values)
        if variables and np.isfinite(out[0]).any():
            with np.errstate(all="ignore"):
                out[1:] = [self._difference(rows, values, variable, out[0], bounds) for variable in variables]
        return out

    def split(self, groups: Groups) -> list[External]:
        """The evaluator for the rows of each group."""
        return [self] * len(groups.labels)

    def graph(self, output: int = 0) -> Node:
        """The node that stands for an output. Its derivatives are the columns that `linearise` fills."""
        variables = (*map(column, self.inputs), *map(parameter, self.parameters))
        tangents = (apply("tangent", supplied_column(output, variable), variable) for variable in variables)
        return sum(tangents, supplied_column(output))

    def supplied(self, nodes: Sequence[Node], rows: Rows, values: Mapping[str, float], bounds: Bounds) -> Rows:
        variables, names = _wanted(tuple(nodes), self.outputs)
        if not names:
            return rows
        found = self.linearise(rows, values, variables, bounds).reshape(len(names), rows.count)
        return rows.with_columns(dict(zip(names, found, strict=True)))

    def pieces(self, rows: Rows, width: int) -> Iterable[Rows]:
        return [rows]

    def negligible_gain(self, count: int) -> float:
        return 1e-2 / count  # It may have noise of its own.

    def by_group(self, groups: Groups, own: Names) -> Evaluator:
        if not (own or self.coupled):
            return self
        return _Grouped(**self._shape(), parts=self.split(groups), groups=groups, own=own)

    def fallback(
        self, model: Model, rows: Source, record: Rows | None, points: Sequence[Mapping[str, float]]
    ) -> tuple[Model, Evaluator, Source] | None:
        if self.coupled or all(self._is_row_by_row(record or rows, values) for values in points):
            return None
        return model, *self.coupled_over(rows, record, points)

    def coupled_over(
        self, rows: Source, record: Rows | None = None, points: Sequence[Mapping[str, float]] = ()
    ) -> tuple[External, Rows]:
        """The evaluator that always sees the whole record, which by default is these rows, and them with positions."""
        if not isinstance(rows, Rows):
            raise DataError(
                "The model function needs all the rows at once, but this data is streamed.",
                "Load it with pz.read, or write the model so that each row's value depends on that row alone.",
            )
        rows = with_positions(rows)
        return _Coupled(**self._shape(), inner=self, record=record or rows, points=points), rows

    def _shape(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "parameters": self.parameters, "outputs": self.outputs}

    def _is_row_by_row(self, source: Source, values: Mapping[str, float]) -> bool:
        """Whether each row's value is the same among other rows, in any order."""
        rows = rows_at_hand(source)
        if len(known := complete(rows, self.inputs)) < rows.count:
            rows = rows.take(known)
        index = np.random.default_rng(0).permutation(rows.count)[: min(rows.count // 2 + 1, SAMPLE)]
        # A random half may well hold the least and the greatest value, which two rows from the middle do not.
        middle = index[np.lexsort([index, *(rows[name][index] for name in self.inputs)])][len(index) // 2 :][:2]
        return all(same_among(partial(self.values, values=values), rows, part) for part in (index, middle))

    def _difference(
        self, rows: Rows, values: Mapping[str, float], variable: Node, centre: Floats, bounds: Bounds
    ) -> Floats:
        """A central difference whose step suits the curve: a parameter's size says little about its scale.

        The second difference measures the error. It falls with the step while curvature causes it,
        and rises once noise does, as from an ODE solver or float32.
        """
        name, size, is_column = variable.name, np.vdot(centre, centre), variable.op == "column"
        at: Any = rows[name] if is_column else values[name]
        low, high = UNBOUNDED if is_column else bounds.get(name, UNBOUNDED)
        unit = np.minimum(abs(at), np.ptp(at) or math.inf) if is_column else abs(at)

        def moved(to: Any) -> Floats:
            return (
                self.values(rows.with_columns({name: to}), values)
                if is_column
                else self.values(rows, {**values, name: to})
            )

        def attempt(step: Any) -> tuple[float, Floats]:
            up, down = (at + step, at - step) if is_column else (min(at + step, high), max(at - step, low))
            above, below = moved(up), moved(down)
            rise = above - below
            slope = rise / (up - down)
            bend, change = above - centre - slope * (up - at), np.vdot(rise, rise)
            if not is_column and (up == high or down == low):
                # At a bound the difference is one-sided, and a value halfway removes its first-order error.
                half = (up + down) / 2
                middle = moved(half)
                second = ((above - middle) / (up - half) - (middle - below) / (half - down)) / (up - down)
                correction = second * 2 * (at - half)
                if np.linalg.norm(correction) < _GOOD_ENOUGH * np.linalg.norm(slope):
                    slope = slope + correction
            error = math.sqrt((np.vdot(bend, bend) + 1e-24 * size) / change) if change > 0 else math.inf
            return error if error == error else math.inf, slope

        def steady(step: Any, slope: Floats) -> bool:
            """Across a kink, unlike a jump, the mean slope is the same at any step."""
            return bool(np.linalg.norm(attempt(step / 8)[1] - slope) < 0.01 * np.linalg.norm(slope))

        def overshoots(step: float) -> bool:
            """Whether it changes the curve grossly, as it does that of a peak whose position is in epoch seconds."""
            change = moved(min(at + step, high)) - centre
            return bool(np.vdot(change, change) > 1e-6 * centre.size * centre.var() + 1e-18 * size)

        first = _STEP * (unit + (unit == 0))
        error, slope = attempt(first)
        if error > 0.6 and not is_column and overshoots(first):
            for step in first / 64.0 ** np.arange(1, _MOST_RESIZES + 1):
                if (trial := attempt(step))[0] < 0.2:
                    first, (error, slope) = step, trial
                    break
        if 0.2 < error < math.inf and steady(first, slope):
            return slope
        # A value that is all but zero says nothing of its scale.
        if error > _GOOD_ENOUGH and not is_column and unit < _STEP and steady(_STEP, wide := attempt(_STEP)[1]):
            return wide
        for factor in (1 / 64, 64.0):
            for resizes in range(1, _MOST_RESIZES + 1):
                if error < _GOOD_ENOUGH:
                    break
                trial = attempt(first * factor**resizes)
                flat = error == trial[0] == math.inf and factor > 1 and not trial[1].any()
                if not (trial[0] < error or flat or (factor < 1 and 0.2 < trial[0] < 0.6)):
                    break
                error, slope = trial if trial[0] < error else (error, slope)
        return slope if not 0.2 < error < math.inf else np.zeros_like(centre)  # No step resolves a jump.


def with_positions(rows: Rows) -> Rows:
    return rows.with_columns({POSITION: rows.number(np.arange(rows.count)).astype(np.float64)})


def supplied_in(nodes: Sequence[Node]) -> list[str]:
    """The supplied columns that these graphs read."""
    return [name for name in columns_in(*primitive(nodes)) if name.startswith(SUPPLIED)]


@lru_cache(maxsize=256)
def _wanted(nodes: tuple[Node, ...], outputs: int) -> tuple[tuple[Node, ...], Names]:
    """The variables along which these graphs read a derivative, and the names of the columns to supply."""
    read = supplied_in(nodes)
    variables = variables_read(read)
    names = (supplied_column(k, variable).name for variable in (None, *variables) for k in range(outputs))
    return variables, tuple(names) if read else ()


@frozen
class _Coupled(External):
    """Fitted rows are evaluated in their places in the whole record, so solvers may sample and reorder them freely."""

    inner: External
    record: Rows
    points: Sequence[Mapping[str, float]]  # At which to try how it takes a missing input.

    @property
    def coupled(self) -> bool:
        return True

    @cached_property
    def _seen(self) -> tuple[Rows, Floats]:
        """The rows that the function is given, and their positions."""
        seen = across_gaps([partial(self.inner.values, values=at) for at in self.points], self.record, self.inputs)
        return seen, seen.number(np.arange(seen.count)).astype(np.float64)

    @property
    def is_function(self) -> bool:
        return self.inner.is_function

    @property
    def trials(self) -> Trials | None:
        return self.inner.trials

    @property
    def has_slopes(self) -> bool:
        return self.inner.has_slopes

    def caller(self, rows: Rows, slots: Names) -> Caller:
        if rows is self.record:
            return self.inner.caller(rows, slots)
        whole, places = self._in_record(rows)
        inner, everywhere = self.inner.caller(whole, slots), np.empty(whole.count)

        def call(out: Floats, values: list[Any]) -> None:
            inner(everywhere, values)
            out[:] = everywhere[places]

        return call

    def linearise(self, rows: Rows, values: Mapping[str, float], variables: Sequence[Node], bounds: Bounds) -> Floats:
        if rows is self.record:
            return self.inner.linearise(rows, values, variables, bounds)
        if POSITION in rows.names:
            whole, places = self._in_record(rows)
        else:
            whole, places = place(partial(self.inner.values, values=values), self._seen[0], rows, self.inputs)
        return self.inner.linearise(whole, values, variables, bounds)[..., places]

    def _in_record(self, rows: Rows) -> tuple[Rows, Integers]:
        """What the function is given for these fitted rows, and where they stand in it."""
        seen, positions = self._seen
        places = np.searchsorted(positions, rows[POSITION])
        whole = Rows({name: seen[name].copy() for name in self.inputs}, seen.count)
        for name in self.inputs:
            whole[name][places] = rows[name]  # They may have been moved, as for errors in x.
        return whole, places

    def split(self, groups: Groups) -> list[External]:
        return [replace(self, record=self.record.take(members)) for _, members in groups.split(self.record)]


@frozen
class _Grouped(External):
    """Evaluates each group's rows in turn, with that group's copy of its `own` parameters."""

    parts: Sequence[External]
    groups: Groups
    own: Names

    @property
    def coupled(self) -> bool:
        return self.parts[0].coupled

    @property
    def trials(self) -> Trials | None:
        return self.parts[0].trials

    def linearise(self, rows: Rows, values: Mapping[str, float], variables: Sequence[Node], bounds: Bounds) -> Floats:
        out = np.full((1 + len(variables), self.outputs, rows.count), math.nan)
        for g, members in self.groups.split(rows):
            names = {name: self.groups.name(name, g) if name in self.own else name for name in self.parameters}
            limits = {name: bounds.get(copy, UNBOUNDED) for name, copy in names.items()}
            mine = {name: values[copy] for name, copy in names.items()}
            out[..., members] = self.parts[g].linearise(rows.take(members), mine, variables, limits)
        return out

    def fallback(self, model: Model, rows: Source, record: Rows | None, points: Sequence[Mapping[str, float]]) -> None:
        """It was checked before it was split."""
