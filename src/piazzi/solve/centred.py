"""A problem in centred predictors, so that x far from zero costs no digits, and the way back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.calculus import linear_parameters
from piazzi.formula.model import restated
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE
from piazzi.model.centring import Centring, centre
from piazzi.model.parameters import Names, Values
from piazzi.model.penalty import penalty_rows
from piazzi.model.problem import Problem
from piazzi.records import changed
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import objective_of
from piazzi.solve.optimum import Coordinates, Optimum
from piazzi.solve.pure_shapes import with_open_shapes


class Centred(NamedTuple):
    original: Problem
    problem: Problem  # The one to solve. The centres are among its fixed parameters.
    centring: Centring | None = None
    matrix: Floats = np.empty((0, 0))  # From the free parameters of `problem` to those of `original`.

    def for_user(self, optimum: Optimum) -> Optimum:
        """The optimum of `problem`, with coordinates in the parameters of `original`."""
        if self.centring is None:
            return optimum
        at, free, matrix = optimum.working, self.original.free, self.matrix
        values = {name: value for name, value in at.values.items() if name not in self.centring.centres}
        values.update(zip(free, matrix.dot([at.values[name] for name in free]).tolist(), strict=True))
        if at.free != free:  # One at a bound is shifted too, with no uncertainty.
            moving = [free.index(name) for name in at.free]
            matrix = matrix[np.ix_(moving, moving)]
        user = at.transformed(matrix, at.free, values)
        return Optimum(Coordinates(self.original.model.curve, *user[1:]), *optimum[1:])

    def penalty(self, scale: float) -> Floats | None:
        """The original's penalty, on the centred parameters."""
        rows = penalty_rows(self.original, scale)
        if rows is not None and self.centring is not None:
            rows[:, :-1] = rows[:, :-1].dot(self.matrix)
        return rows

    def optimum_at(
        self, values: Values, informative: Problem | None = None, idle: Names = (), at_bounds: Names = ()
    ) -> Optimum:
        """What least squares would report had it ended here.

        The curvature and RSS are those of the `informative` problem. `idle` parameters are known to have no effect,
        and those `at_bounds` to be at one, which may be the model's own.
        """
        problem = informative or self.problem
        bounds = {**problem.parameters.bounds, **{name: (values[name], values[name]) for name in at_bounds}}
        objective = objective_of(problem.with_parameters(bounds=bounds) if at_bounds else problem)
        here = objective.measured(objective.point(values))
        for name in idle:
            here.factor[:, objective.layout.free.index(name)] = 0.0
        return self.for_user(with_open_shapes(problem, objective, covariance_at(objective, here)))


def centred_problem(problem: Problem, chosen: Mapping[str, float] = {}) -> Centred:
    """A linear model is always centred. The polynomial part of another, such as a baseline, is if its x is far out.

    `chosen` may hold the centres to use.
    """
    model, free, given = problem.model, problem.free, problem.parameters
    linear = free if model.kind == "regression" else linear_parameters(model.curve, free)
    centring = centre(model.curve, linear)
    if not centring.centres or (given.bounds and not given.bounds.keys().isdisjoint(centring.changed)):
        return Centred(problem, problem)
    if linear != free and not is_far(problem, centring.columns):
        return Centred(problem, problem)
    pairs = zip(centring.centres, centring.columns, strict=True)
    centres = {name: chosen[name] if name in chosen else _median(problem.rows.sample(SAMPLE)[x]) for name, x in pairs}
    start = {name: value for name, value in given.start.items() if name not in linear}
    parameters = given._replace(start=start, fixed={**given.fixed, **centres})
    moved = changed(problem, model=restated(model, model.left, centring.curve), parameters=parameters)
    matrix = shift = centring.matrix([*centres.values()])
    if linear != free:
        matrix, index = np.eye(len(free)), [*map(free.index, linear)]
        matrix[np.ix_(index, index)] = shift
    return Centred(problem, moved, centring, matrix)


def is_far(problem: Problem, columns: Collection[str]) -> bool:
    """Whether one of these lies far from zero, compared with its range."""
    return any(abs(low + high) > 200 * (high - low) for low, high in map(problem.column_range, columns))


def _median(values: Floats) -> float:
    """One wild x would drag a mean away from all the other rows."""
    some = values[:: 1 + len(values) // 512].copy()
    some.partition(len(some) // 2)
    return some.item(len(some) // 2)


def best_centred(problem: Problem, attempt: Callable[[Centred], Optimum], chosen: Mapping[str, float] = {}) -> Optimum:
    """What `attempt` finds in centred predictors, unless a bound binds on a parameter that centring changes."""
    centred = centred_problem(problem, chosen)
    if problem.parameters.bounds and centred.centring is None:
        loose = centred_problem(problem.with_parameters(bounds={}), chosen)
        with contextlib.suppress(FitError):  # The bounds that were set aside may be what keeps the optimum finite.
            optimum = loose.for_user(attempt(loose._replace(original=problem))) if loose.centring else None
            if optimum and problem.parameters.within_bounds(optimum.user.values):
                return optimum
    return centred.for_user(attempt(centred))
