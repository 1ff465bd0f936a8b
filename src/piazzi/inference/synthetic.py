"""Rows that stand in for those of a fit that has kept none."""

from __future__ import annotations

import numpy as np

from piazzi.data.coding import is_worded
from piazzi.formula.comparisons import comparison_of
from piazzi.kernels.rows import Rows
from piazzi.model.external import POSITION
from piazzi.model.problem import Problem


def synthetic_rows(problem: Problem) -> Rows:
    """With every level, and numbers within the data's ranges."""
    random, count, columns = np.random.default_rng(0), max(256, 20 * len(problem.free) + 100), {}
    for name in (name for name in problem.rows.names if name != POSITION):
        if levels := problem.coding.levels.get(name):
            columns[name] = random.choice(np.arange(float(len(levels))) if is_worded(levels) else levels, count)
        else:
            ends = problem.column_range(name)
            columns[name] = random.choice(ends, count) if comparison_of(name) else random.uniform(*ends, count)
    return Rows(columns, count)
