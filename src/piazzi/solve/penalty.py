"""Priors and ridge as rows [A b], which add |b - Aθ|² to an objective."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import parameter
from piazzi.kernels.compile import Floats
from piazzi.solve.problem import Problem


def penalty_rows(problem: Problem, names: Sequence[str], scale: float) -> Floats:
    """A row for each of these parameters that is penalised. `scale` is that of the data's errors."""
    prior, ridge = problem.settings.prior, problem.settings.ridge
    if ridge:
        spared = constant_terms(problem)
        terms = [(j, math.sqrt(ridge), 0.0) for j, name in enumerate(names) if name not in spared]
    else:
        terms = [(j, scale / prior[name][1], prior[name][0]) for j, name in enumerate(names) if name in prior]
    rows = np.zeros((len(terms), len(names) + 1))
    for row, (j, strength, mean) in zip(rows, terms, strict=True):
        row[j], row[-1] = strength, strength * mean
    return rows


def constant_terms(problem: Problem) -> set[str]:
    """The parameters that only add a constant to the right side."""
    model = problem.model
    slopes = gradient(model.curve, [parameter(name) for name in model.parameters])
    return {name for name, slope in zip(model.parameters, slopes, strict=True) if slope.op == "constant"}
