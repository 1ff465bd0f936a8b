"""Whether a Python function still gives what it gave when it was fitted. Its globals or closure may have changed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.problem import Problem

_UNSEEN = 1e-6  # Of the curve's range. A solver that starts from its last answer may differ by so much.
_MOST_REPEATS = 30
_WITHIN_NOISE = 4.0


class Witness(NamedTuple):
    """One evaluation of a model, from the time of its fit."""

    problem: Problem
    rows: Rows
    values: Mapping[str, float]
    curve: Floats

    def check(self) -> None:
        """Raise an error if the function now gives another curve, by more than it differs from call to call."""
        first = self._again()
        gap, known = _distance(first, self.curve), self.curve[np.isfinite(self.curve)]
        if gap == 0 or (len(known) and gap <= _UNSEEN * np.ptp(known) + 1e-12 * np.abs(known).max()):
            return
        for _ in range(_MOST_REPEATS):
            noise = _distance(self._again(), first)
            if gap <= _WITHIN_NOISE * noise:
                return
            if noise == 0:
                break
        self.problem.rows.check_unchanged()
        raise DataError(
            "The model function no longer gives the values that it gave when it was fitted: something that it reads, "
            "such as a global or a loop's variable, has changed.",
            "Restore that, or fit again with its value bound, as in `lambda x, a, *, T=T: ...`. "
            "This fit's `params`, `stderr` and `rss` still hold.",
        )

    def _again(self) -> Floats:
        return _curve(self.problem, self.rows, self.values)


def witness_of(problem: Problem, values: Mapping[str, float], unprobed: bool = False) -> Witness | None:
    """For a fit that has just ended, if it calls a function. An `unprobed` one has a curve from its descent."""
    trials, rows = problem.evaluator.trials, problem.rows
    if trials is None:
        return None
    if unprobed and trials.latest and type(rows) is Rows:
        if rows.borrowed:
            rows = Rows({name: rows[name].copy() for name in problem.model.variables}, rows.count)
        names, point, curve = trials.latest
        return Witness(problem, rows, dict(zip(names, point, strict=True)), curve)
    sample = rows.sample(SAMPLE)
    return Witness(problem, sample, values, _curve(problem, sample, values))


def _curve(problem: Problem, rows: Rows, values: Mapping[str, float]) -> Floats:
    return problem.evaluator.evaluate([problem.model.curve], rows, values)[0]


def _distance(one: Floats, other: Floats) -> float:
    known = np.isfinite(one)
    if (known != np.isfinite(other)).any():
        return math.inf
    return float(np.abs(one[known] - other[known]).max(initial=0.0))
