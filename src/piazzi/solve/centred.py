"""What the solvers that hold their rows in memory share: the problem in centred coordinates, and the way back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import Node, parameter
from piazzi.formula.model import restated
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate_tape
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import make_tape
from piazzi.model.baseline import Baseline
from piazzi.model.centring import Centring, centre
from piazzi.model.domain import evaluate_model
from piazzi.model.parameters import UNBOUNDED, Values
from piazzi.model.problem import SAMPLE, Problem
from piazzi.solve.covariance import covariance_at
from piazzi.solve.least_squares import is_linear
from piazzi.solve.objective import objective_of
from piazzi.solve.solution import Coordinates, Solution, least_squares_solution

MOST_CELLS = 250_000_000  # Of a Jacobian that is stored whole: 2 GB.


def rows_in_memory(problem: Problem, subject: str = "This fit") -> Rows:
    if not isinstance(problem.rows, Rows):
        raise DataError(
            f"{subject} needs all of its rows in memory, and this data is read in batches.",
            "Load it first, with pz.read, collect() or compute(), or fit a sample of it.",
        )
    return problem.rows


def require_room(problem: Problem, subject: str) -> None:
    cells = problem.rows.count * len(problem.free)
    if cells > MOST_CELLS:
        cause = f"{subject} stores rows × parameters = {cells:,} numbers; the limit is {MOST_CELLS:,}."
        raise DataError(cause, "Fit a sample of the rows, or use fewer terms.")


@lru_cache(maxsize=256)
def jacobian_of(curve: Node, free: tuple[str, ...], weight: Node) -> tuple[Node, ...]:
    return tuple(weight * slope for slope in gradient(curve, [parameter(name) for name in free]))


def evaluate_at(problem: Problem, nodes: Sequence[Node], values: Mapping[str, float], jacobian: bool = False) -> Floats:
    """Graphs in every row, (nodes, rows). `slopes` says that they hold derivatives of the curve."""
    free = problem.free
    values = {name: values[name] for name in free} | dict(problem.settings.fixed)
    return evaluate_model(problem.model, nodes, rows_in_memory(problem), values, free if jacobian else ())


@lru_cache(maxsize=256)
def _residual(left: Node, curve: Node, weight: Node) -> Node:
    return weight * (left - curve)


def weighted_residuals(problem: Problem, values: Mapping[str, float]) -> Floats:
    return evaluate_at(problem, [_residual(problem.model.left, problem.model.curve, problem.root_weight)], values)[0]


def residuals_at_each(problem: Problem, slots: tuple[str, ...], points: Floats) -> Floats:
    """Weighted residuals, (points, rows). `slots` names a point's values, the fixed ones too."""
    model, rows = problem.model, rows_in_memory(problem)
    if model.blackbox is not None:
        return np.array([weighted_residuals(problem, dict(zip(slots, p, strict=True))) for p in points.tolist()])
    tape = make_tape((_residual(model.left, model.curve, problem.root_weight),), slots, rows.names)
    return np.concatenate([evaluate_tape(tape, point, rows) for point in points])


def on_rows(problem: Problem, chosen: np.ndarray) -> Problem:
    """The problem on the rows that a mask or a list of indices picks."""
    index = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
    return problem if len(index) == problem.rows.count else problem._replace(rows=rows_in_memory(problem).take(index))


def by_name(problem: Problem, point: Floats) -> Values:
    return dict(zip(problem.free, point.tolist(), strict=True))


def limits_of(problem: Problem) -> Floats:
    """The lower and upper bounds of the free parameters, (2, free)."""
    return np.array([problem.settings.bounds.get(name, UNBOUNDED) for name in problem.free]).reshape(-1, 2).T


class Centred(NamedTuple):
    original: Problem
    problem: Problem  # The one to solve. A linear model's predictors are centred, by parameters that are fixed.
    centred: Centring | None

    @property
    def linear(self) -> bool:
        return is_linear(self.original.model, self.original.free)

    def solution(
        self, values: Values, baseline: Baseline, informative: Problem | None = None, idle: Collection[str] = ()
    ) -> Solution:
        """What least squares would report had it ended here.

        The curvature and RSS are those of the `informative` problem. `idle` parameters are known to have no effect.
        """
        objective = objective_of(informative or self.problem)
        here = objective.measured(objective.point(values))
        here.factor[:, [objective.layout.free.index(name) for name in idle]] = 0.0
        working, pinned, findings = covariance_at(objective, here._replace(converged=True))
        user = self.for_user(working)
        return least_squares_solution(self.original, user, working, here.cost, baseline, (), pinned, findings)

    def for_user(self, working: Coordinates) -> Coordinates:
        if self.centred is None:
            return working
        if working.free == self.original.free:
            return self.centred.for_user(self.original.model.curve, working)
        # A parameter at a bound takes part in the Taylor shift, with no uncertainty.
        free = self.original.free
        place = np.eye(len(free))[:, [free.index(name) for name in working.free]]
        user = self.centred.for_user(self.original.model.curve, _mapped(working, free, place))
        return _mapped(user, working.free, place.T)


def _mapped(at: Coordinates, free: tuple[str, ...], place: Floats) -> Coordinates:
    at = at._replace(free=free, root=place @ at.root, norms=(place @ at.norms).tolist())
    return (
        at
        if at.null is None or at.null_error is None
        else at._replace(null=place @ at.null, null_error=place @ at.null_error)
    )


def centred_problem(problem: Problem) -> Centred:
    """Centres are medians, since one wild x would drag a mean away from all the other rows."""
    model, free = problem.model, problem.free
    centred = centre(model.curve, free) if is_linear(model, free) else None
    if centred is None or not centred.centres:
        return Centred(problem, problem, None)
    changed = set(centred.steps[:, 0].tolist())
    changed.update(() if centred.factors is None else np.flatnonzero(centred.factors != 1).tolist())
    if any(free[j] in problem.settings.bounds for j in changed):
        return Centred(problem, problem, None)  # The bounds would no longer be a box.
    sample = problem.rows.sample(SAMPLE)
    middle = sample.count // 2
    medians = [float(np.partition(sample[name], middle)[middle]) for name in centred.columns]
    working = problem.holding(dict(zip(centred.centres, medians, strict=True)))
    return Centred(problem, working._replace(model=restated(model, model.left, centred.curve)), centred)
