"""Hold a model from the catalogue to what its names mean, where that costs some of the fit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from piazzi.errors import DataError
from piazzi.formula.catalogue import meaning_of
from piazzi.formula.model import Model
from piazzi.formula.peaks import peaks_of
from piazzi.model.parameters import UNBOUNDED, Parameters, checked_interval
from piazzi.model.peaks import with_peak_limits
from piazzi.model.problem import Problem


def refuse_log_doses(problem: Problem) -> None:
    """(ec50/x)^hill has a value where both are negative, so logarithms would be fitted as if they were doses."""
    model = problem.model
    if meaning_of(model.name).dose and (least := problem.column_range(model.predictors[0])[0]) < 0:
        raise DataError(
            f"{model.name} takes doses, which cannot be negative, but {model.predictors[0]!r} goes down to {least:g}.",
            "If it holds the logarithms of doses, fit `sigmoid`, whose midpoint is the logarithm of the EC50.",
        )


def with_implied_bounds(model: Model, given: Parameters) -> Parameters:
    """A limit on a width holds for either sign, a floor under `bottom` for `top`, and a cap on `top` for `bottom`.

    So a fit cannot escape a bound by changing its labels.
    """
    if peaks_of(model):
        return with_peak_limits(model, given)
    if not given.bounds:
        return given
    meaning, bounds = meaning_of(model.name), dict(given.bounds)
    ends = {name: checked_interval(name, pair) for name, pair in bounds.items()}
    for name in meaning.unsigned:
        low, high = ends.get(name, UNBOUNDED)
        if 0 < high < -low:
            bounds[name] = -high, high
    if meaning.slope and given.fixed.keys().isdisjoint(("top", "bottom")):
        top, bottom = ends.get("top", UNBOUNDED), ends.get("bottom", UNBOUNDED)
        if top[0] < bottom[0] < top[1]:
            bounds["top"] = bottom[0], top[1]
        if bottom[0] < top[1] < bottom[1]:
            bounds["bottom"] = bottom[0], top[1]
    implied = {name for name, pair in bounds.items() if pair is not given.bounds.get(name)}
    start = {n: v for n, v in given.start.items() if n not in implied or bounds[n][0] <= v <= bounds[n][1]}
    return given._replace(start=start, bounds=bounds)


def is_upside_down(problem: Problem, values: Mapping[str, float]) -> bool:
    """Whether `top` is below `bottom`, in any group, though both were free and the start did not ask for that."""
    start = problem.parameters.start
    if not meaning_of(problem.model.name).slope or start.get("top", math.nan) < start.get("bottom", math.nan):
        return False
    return any(values[top] < values[bottom] for top, bottom, _ in _levels(problem))


def turned_over(problem: Problem, given: Parameters, values: Mapping[str, float]) -> Parameters | None:
    """Options that hold each slope to the sign at which `top` is above `bottom`; None if that sign is ruled out.

    `problem` has the groups' parameters, and `given` the options as the user gave them.
    """
    start, bounds = dict(values), dict(given.bounds)
    for top, bottom, slope in _levels(problem):
        if values[top] < values[bottom]:
            start |= {top: values[bottom], bottom: values[top], slope: -values[slope]}
        low, high = problem.parameters.bounds.get(slope, UNBOUNDED)
        if slope not in problem.free or not low < start[slope] < high:
            return None
        bounds[slope] = (max(low, 0.0), high) if start[slope] > 0 else (low, min(high, 0.0))
    limits = zip(problem.free, problem.limits.T.tolist(), strict=True)
    return given._replace(start={n: min(max(start[n], low), high) for n, (low, high) in limits}, bounds=bounds)


def _levels(problem: Problem) -> Iterator[tuple[str, ...]]:
    """The names of top, bottom and the slope in each group whose top and bottom are free."""
    names, free = set(problem.model.parameters), set(problem.free)
    roles = "top", "bottom", meaning_of(problem.model.name).slope
    for group in dict.fromkeys("".join(name.partition("[")[1:]) for name in problem.model.parameters):
        own = tuple(role + group if role + group in names else role for role in roles)
        if own[2] in names and free.issuperset(own[:2]):
            yield own
