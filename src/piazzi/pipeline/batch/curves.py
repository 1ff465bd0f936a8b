"""Many curves' rows, as the kernels take them, and the problem of each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows
from piazzi.model.problem import Problem
from piazzi.pipeline.estimation import solve
from piazzi.solve.functions import fit_function
from piazzi.solve.objective import Objective
from piazzi.solve.search.sample import WholeRows
from piazzi.solve.solution import Solution


class Curves:
    """Columns that `spans` cuts into curves. A 2-D column has a row for each curve, and is cut likewise."""

    def __init__(self, columns: Mapping[str, Floats], spans: Integers, numbers: Integers | None = None) -> None:
        """`numbers` gives the index that each entry of a 1-D column has for the user, if that is not its own."""
        self.columns, self.spans, self.numbers = dict(columns), np.ascontiguousarray(spans, dtype=np.int64), numbers
        self.lengths: Integers = self.spans[:, 1] - self.spans[:, 0]

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def table(self) -> Integers:
        entries = [(a.ctypes.data, a.strides[-1], a.strides[0] * (a.ndim - 1)) for a in self.columns.values()]
        return np.array(entries, dtype=np.int64)

    def select(self, which: Integers) -> Curves:
        return Curves(
            {n: a[which] if a.ndim == 2 else a for n, a in self.columns.items()}, self.spans[which], self.numbers
        )

    def middles(self, name: str) -> Floats:
        """For each curve, a value of the column that lies among the others: the median of three."""
        values, (start, stop) = self.columns[name], self.spans.T
        places = np.clip([start, (start + stop) // 2, stop - 1], 0, values.shape[-1] - 1)
        return np.sort(values[places] if values.ndim == 1 else values[np.arange(len(self)), places], axis=0)[1]

    def rows(self, index: int) -> Rows:
        start, stop = self.spans[index].tolist()
        columns = {name: (a[index] if a.ndim == 2 else a)[start:stop] for name, a in self.columns.items()}
        return Rows(columns, stop - start, start if self.numbers is None else self.numbers[start:stop])


def spans_of(lengths: Integers) -> Integers:
    """The spans of curves that follow each other."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return np.column_stack([ends - lengths, ends])


def no_rows(names: tuple[str, ...]) -> Rows:
    """What stands for the rows in the problem that all of a batch's curves share."""
    return Rows(dict.fromkeys(names, np.empty(0)), 0)


def solved_alone(problem: Problem) -> tuple[Problem, Solution]:
    """As `pz.fit` would: a function that looks across rows must be given all of them, in their order."""
    box = problem.model.blackbox
    if box is None:
        return problem, solve(problem)
    return fit_function(problem, box, lambda posed: (posed, solve(posed)))


class Batch(NamedTuple):
    """One problem for many curves. `starts` and `fixed` hold the values that differ from curve to curve."""

    problem: Problem
    curves: Curves
    dropped: Integers | None = None
    starts: Mapping[str, Floats] = {}
    fixed: Mapping[str, Floats] = {}

    def single(self, index: int, start: Mapping[str, float] | None = None) -> Problem:
        """One curve's problem, as `pz.fit` would pose it, or with another start."""
        settings = self.problem.settings
        if start is None:
            start = {**settings.start, **{name: float(values[index]) for name, values in self.starts.items()}}
        fixed = {**settings.fixed, **{name: float(values[index]) for name, values in self.fixed.items()}}
        rows = self.curves.rows(index)
        if isinstance(self.problem.rows, WholeRows):
            rows = WholeRows(rows.columns(), rows.count, rows.numbers)
        return self.problem._replace(
            rows=rows,
            settings=settings._replace(start=start, fixed=fixed),
            dropped=0 if self.dropped is None else int(self.dropped[index]),
        )

    def points(self, objective: Objective, which: Integers, free: Floats | None = None) -> Floats:
        """A point for each of these curves: its own held values, with its start or these free values."""
        slots = objective.layout.slots
        points = np.tile(objective.point(self.problem.settings.start), (len(which), 1))
        for name, values in {**self.starts, **self.fixed}.items():
            points[:, slots.index(name)] = values[which]
        if free is not None:
            points[:, : free.shape[-1]] = free
        return objective.clip(points)
