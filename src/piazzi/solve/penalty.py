"""Priors and ridge as rows [A b], which add |b - Aθ|² to an objective."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import parameter
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats
from piazzi.model.problem import Problem
from piazzi.noise.families.families import LINKS, linear_predictor

_MOST_ROUNDS = 200


def penalty_rows(problem: Problem, names: Sequence[str], scale: float) -> Floats:
    """A row for each penalty on these parameters. `scale` is that of the data's errors."""
    prior, ridge = problem.settings.prior, problem.settings.ridge
    terms = [(j, scale / prior[name][1], prior[name][0]) for j, name in enumerate(names) if name in prior]
    if ridge:
        spared = constant_terms(problem)
        terms += [(j, math.sqrt(ridge), 0.0) for j, name in enumerate(names) if name not in spared]
    rows = np.zeros((len(terms), len(names) + 1))
    for row, (j, strength, mean) in zip(rows, terms, strict=True):
        row[j], row[-1] = strength, strength * mean
    return rows


def constant_terms(problem: Problem) -> frozenset[str]:
    """The parameters that only add a constant to the right side, or to the inside of a link that it spells out."""
    model = problem.model
    if model.blackbox is None:
        return _constant_terms(model, LINKS.get(problem.settings.family))
    # A function that could not be traced is asked: such a term moves every row alike, and by equal steps.
    rows, found = problem.rows.sample(256), set()
    values = dict.fromkeys(model.parameters, 0.7) | dict(problem.settings.start) | dict(problem.settings.fixed)
    for name in problem.free:
        moved = [values | {name: values[name] + step} for step in (0, 1, 2)]
        with np.errstate(all="ignore"):
            steps = np.diff([model.blackbox.value(rows.columns(), rows.count, at) for at in moved], axis=0)
            if np.abs(np.abs(steps) - 1).max() < 1e-6 and np.ptp(steps) < 1:
                found.add(name)
    return frozenset(found)


@lru_cache(maxsize=256)
def _constant_terms(model: Model, link: str | None) -> frozenset[str]:
    curve = (link and linear_predictor(model.curve, link)) or model.curve
    slopes = gradient(curve, [parameter(name) for name in model.parameters])
    return frozenset(name for name, slope in zip(model.parameters, slopes, strict=True) if slope.op == "constant")


def settle_scale(implied: Callable[[float], float], scale: float) -> float:
    """The scale s = implied(s) that iterating from `scale` leads to. `implied` was last called there.

    A prior's pull depends on the scale of the errors, and that on the residuals which the pull
    leaves. `implied` may give 0 to say that they are vanishing, which ends the iteration.
    """
    low, high = -math.inf, math.inf
    here, last = math.log(scale), None
    for _ in range(_MOST_ROUNDS):
        scale = math.exp(here)
        if not (next_scale := implied(scale)) > 0:
            return scale
        step = math.log(next_scale) - here
        low, high = (here, high) if step > 0 else (low, here)
        if abs(step) < 1e-13 or high - low < 1e-12:
            return scale
        # The secant method, kept to the plain iteration's direction and to what is known of the root.
        slope = 1.0 if last is None else (last[1] - step) / (here - last[0])
        leap = step / slope if slope > 0 else math.copysign(math.inf, step)
        reach = max(abs(step), min(4 * abs(here - last[0]), 1.0) if last else 0.0)
        last, there = (here, step), here + math.copysign(min(abs(leap), reach), step)
        here = there if low < there < high else (low + high) / 2
        if not math.isfinite(here):  # The step was lost in rounding.
            return scale
    raise FitError("The scale of the errors did not settle against the priors.", "Give `sigma`, or wider priors.")
