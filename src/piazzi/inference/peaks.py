"""The centre, height, width and area of each peak, with standard errors by the delta method."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import parameter
from piazzi.formula.model import Model
from piazzi.formula.peak_measures import measure, measure_keys
from piazzi.formula.peaks import Peak, names_by_group, peaks_of
from piazzi.kernels.passes import evaluate
from piazzi.model.problem import Problem
from piazzi.solve.solution import Solution


def peak_rows(problem: Problem, solution: Solution) -> list[dict[str, Any]]:
    """A row per peak, from the left; in a joint fit, for each `group`. Empty for a model with no peaks."""
    peaks, keys, rows = peaks_of(problem.model), measure_keys(problem.model), []
    for label, names in names_by_group(problem.model).items() if peaks else ():
        group = {} if label is None else {"group": label}
        found = [
            group | {"peak": peak.number} | _row(solution, peak, [names[name] for name in peak.names], keys)
            for peak in peaks
        ]
        rows += sorted(found, key=lambda row: solution.user.values[names[f"center{row['peak']}"]])
    return rows


def require_peaks(model: Model) -> None:
    if not peaks_of(model):
        remedy = 'Fit a model such as "peaks(gaussian, 2) + line", or use `derive` for an area of your own.'
        raise FormulaError("This model was not written with peaks(...), so it has no table of peaks.", remedy)


def _row(solution: Solution, peak: Peak, names: list[str], keys: tuple[str, ...]) -> dict[str, float]:
    """The graphs are those of the shape's roles, so that all its peaks share them."""
    roles, row = peak.shape.roles, {}
    values = {role: solution.user.values[name] for role, name in zip(roles, names, strict=True)}
    for key in ("center", *keys):
        node = parameter(key) if key in roles else measure(peak.shape, key, roles)
        value, *slopes = evaluate((node, *jacobian_of(node, roles)), values=values)[:, 0].tolist()
        row[key], row[f"{key}_stderr"] = _with_error(solution, value, dict(zip(names, slopes, strict=True)))
    return row


def _with_error(solution: Solution, value: float, slopes: Mapping[str, float]) -> tuple[float, float]:
    """A parameter at its bound is taken as fixed, as in `stderr`. What only such ones decide has no error."""
    at, used = solution.user, [name for name, slope in slopes.items() if slope]
    moving = [name for name in used if name in at.free]
    if not moving:
        return value, 0.0 if set(used).isdisjoint(solution.pinned) else math.nan
    jacobian = np.zeros(len(at.free))
    jacobian[list(map(at.free.index, moving))] = [slopes[name] for name in moving]
    if not at.estimable(jacobian[None])[0]:
        return math.nan, math.nan
    return value, math.hypot(*(jacobian @ at.root)) * solution.scale
