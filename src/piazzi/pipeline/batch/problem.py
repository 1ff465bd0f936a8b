"""One problem for many curves, and the problem of each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from piazzi.data.curves import Curves
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.objective import Objective


def no_rows(names: tuple[str, ...]) -> Rows:
    """What stands for the rows in the problem that all of a batch's curves share."""
    return Rows(dict.fromkeys(names, np.empty(0)), 0)


class Batch(NamedTuple):
    """One problem for many curves. `starts` and `fixed` hold the values that differ from curve to curve."""

    problem: Estimation
    curves: Curves
    dropped: Integers | None = None
    starts: Mapping[str, Floats] = {}
    fixed: Mapping[str, Floats] = {}
    records: Curves | None = None  # As `Problem.record`.
    excluded: Curves | None = None  # The rows that were left out by choice.

    def single(self, index: int, start: Mapping[str, float] | None = None) -> Estimation:
        """One curve's problem, as `pz.fit` would pose it, or with another start."""
        given = self.problem.parameters
        if start is None:
            start = {**given.start, **{name: float(values[index]) for name, values in self.starts.items()}}
        fixed = {**given.fixed, **{name: float(values[index]) for name, values in self.fixed.items()}}
        dropped = 0 if self.dropped is None else int(self.dropped[index])
        whole = self.records is None or self.records.lengths[index] == self.curves.lengths[index]
        excluded = self.problem.excluded
        if excluded and self.excluded:
            excluded = excluded.among(self.excluded.rows(index))
        return replace(
            self.problem,
            rows=self.curves.rows(index),
            parameters=given._replace(start=start, fixed=fixed),
            dropped=dropped,
            excluded=excluded,
            record=self.records.rows(index) if self.records and not whole else None,
        )

    def points(self, objective: Objective, which: Integers, free: Floats | None = None) -> Floats:
        """A point for each of these curves: its own held values, with its start or these free values."""
        slots = objective.layout.slots
        points = np.tile(objective.point(self.problem.parameters.start), (len(which), 1))
        for name, values in {**self.starts, **self.fixed}.items():
            points[:, slots.index(name)] = values[which]
        if free is not None:
            points[:, : free.shape[-1]] = free
        return objective.clip(points)
