"""What the penalised and the likelihood solvers share: an optimum before its scale, found in centred predictors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.formula.graph import ONE
from piazzi.kernels.compile import Floats
from piazzi.model.domain import refuse_not_finite
from piazzi.model.problem import SAMPLE, Problem
from piazzi.solve.centred import Centred, centred_problem, jacobian_of
from piazzi.solve.covariance import Curvature
from piazzi.solve.objective import Objective
from piazzi.solve.penalty import penalty_rows
from piazzi.solve.solution import Coordinates, Finding

LARGE = 4 * SAMPLE  # Rows beyond which descents begin on a sample.


class Optimum(NamedTuple):
    user: Coordinates
    working: Coordinates
    pinned: tuple[str, ...]
    findings: tuple[Finding, ...]
    history: Sequence[float]
    effective: float  # The parameters that the data pays for: the rank, less what a penalty settles.
    sums: tuple[float, ...] | None = None  # Any that the last pass left, to spare another.


def optimum_of(objective: Objective, curvature: Curvature, history: Sequence[float]) -> Optimum:
    """In the objective's own parameters. With covariance C and penalty A, tr(ACAᵀ) of them are not the data's."""
    found, pinned, findings = curvature
    effective: float = found.root.shape[1] + len(pinned)
    if objective.penalty is not None and objective.penalty.size:
        position = {name: j for j, name in enumerate(objective.layout.free)}
        effective -= float(np.square(objective.penalty[:, [position[name] for name in found.free]] @ found.root).sum())
    return Optimum(found, found, pinned, findings, history, effective)


def penalty_in(frame: Centred, problem: Problem, scale: float) -> Floats | None:
    """The problem's penalty on the parameters of one of its frames."""
    if not (problem.settings.prior or problem.settings.ridge):
        return None
    rows = penalty_rows(problem, problem.free, scale)
    if frame.centred is not None:
        centres = [frame.problem.settings.fixed[name] for name in frame.centred.centres]
        rows[:, :-1] = rows[:, :-1] @ frame.centred.transform(np.array(centres))
    return rows


def best_centred(problem: Problem, attempt: Callable[[Centred], Optimum]) -> Optimum:
    """What `attempt` finds in centred predictors, unless a bound binds on a parameter that centring changes."""
    frame, bounds = centred_problem(problem), problem.settings.bounds
    if bounds and frame.centred is None:
        loose = centred_problem(problem._replace(settings=problem.settings._replace(bounds={})))
        try:
            optimum = attempt(loose) if loose.centred else None
        except FitError:
            optimum = None  # The bounds that were set aside may be what keeps the optimum finite.
        if optimum and all(low <= optimum.user.values[name] <= high for name, (low, high) in bounds.items()):
            return optimum
    return attempt(frame)


def for_user(frame: Centred, optimum: Optimum) -> Optimum:
    return optimum._replace(user=frame.for_user(optimum.working))


def on_sample(objective: Objective, size: int = SAMPLE) -> Objective:
    """The objective of a sample of large data, with any penalty weakened to match."""
    if objective.rows.count <= 4 * size:
        return objective
    rows, penalty = objective.rows.sample(size), objective.penalty
    return objective._replace(
        rows=rows, penalty=None if penalty is None else penalty * (rows.count / objective.rows.count) ** 0.5
    )


def distinct_starts(objective: Objective, points: Sequence[Floats]) -> list[Floats]:
    """A start for each distinct minimum, best first. Of twins, such as widths of either sign, the earliest stands."""
    ends: list[tuple[float, bool, Floats]] = []
    for point in points:
        end = objective.minimise(point, 300)
        twins = [converged for cost, converged, _ in ends if math.isclose(cost, end.cost, rel_tol=1e-9)]
        if end.cost < math.inf and not (twins and max(twins) >= end.converged):
            ends.append((end.cost, end.converged, point))
    return [point for _, _, point in sorted(ends, key=lambda end: end[0])]


def unbounded_design(problem: Problem, values: dict[str, float]) -> DataError:
    """The error for a linear model whose objective is not finite. It names the row, if one is to blame."""
    curve = problem.model.curve
    refuse_not_finite(problem, [*jacobian_of(curve, problem.free, ONE), curve], values, "The model")
    return DataError("The model's terms are too large to be fitted.", "Express the predictors in other units.")
