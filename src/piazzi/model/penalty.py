"""Priors and ridge as rows [A b], which add |b - Aθ|² to an objective."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from piazzi.formula.calculus import is_opaque, jacobian_of
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import Names
from piazzi.model.problem import Problem


def penalty_rows(problem: Problem, scale: float) -> Floats | None:
    """A row for each penalty, with a column per free parameter and then b. `scale` is that of the data's errors."""
    prior, ridge, names = problem.parameters.prior, problem.parameters.ridge, problem.free
    terms = [(j, scale / prior[name][1], prior[name][0]) for j, name in enumerate(names) if name in prior]
    if ridge:
        spared = constant_terms(problem)
        terms += [(j, math.sqrt(ridge), 0.0) for j, name in enumerate(names) if name not in spared]
    rows = np.zeros((len(terms), len(names) + 1))
    for i, (j, strength, mean) in enumerate(terms):
        rows[i, j], rows[i, -1] = strength, strength * mean
    return rows if terms else None


def require_rows_or_penalty(problem: Problem) -> None:
    """Refuse too few rows. A penalty stands in for the row that its parameter would need."""
    if problem.rows.count < (unknowns := len(problem.free)):
        penalty = penalty_rows(problem, 1.0)
        problem.require_rows(unknowns if penalty is None else int((~penalty[:, :-1].any(axis=0)).sum()))


@lru_cache(maxsize=256)
def _with_constant_slopes(curve: Node, names: Names) -> frozenset[str]:
    pairs = zip(names, jacobian_of(curve, names), strict=True)
    return frozenset(name for name, slope in pairs if slope.op == "constant")


def constant_terms(problem: Problem) -> frozenset[str]:
    """The parameters that only add a constant to the right side, which `ridge` spares."""
    model = problem.model
    if not is_opaque(model.curve):
        return _with_constant_slopes(model.curve, model.parameters)
    # The evaluator is asked: such a term moves every row alike, and by equal steps.
    sample, found = problem.sampled(256), set()
    values = dict.fromkeys(model.parameters, 0.7) | dict(problem.parameters.start)
    for name in problem.free:
        moved = [values | {name: values[name] + step} for step in (0, 1, 2)]
        with np.errstate(all="ignore"):
            steps = np.diff([sample.evaluate([model.curve], at)[0] for at in moved], axis=0)
            if np.abs(np.abs(steps) - 1).max() < 1e-6 and np.ptp(steps) < 1:
                found.add(name)
    return frozenset(found)
