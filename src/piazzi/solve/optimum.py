"""What the penalised and the likelihood solvers share: an optimum before its scale, found in centred predictors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.formula.graph import ONE
from piazzi.kernels.compile import Floats
from piazzi.solve.curvature import Curvature
from piazzi.solve.domain import refuse_not_finite
from piazzi.solve.frame import Frame, frame_of, slopes_of
from piazzi.solve.penalty import penalty_rows
from piazzi.solve.problem import SAMPLE, Problem
from piazzi.solve.solution import Coordinates, Finding
from piazzi.solve.surface import Surface

LARGE = 4 * SAMPLE  # Rows beyond which descents begin on a sample.


class Optimum(NamedTuple):
    user: Coordinates
    working: Coordinates
    pinned: tuple[str, ...]
    findings: tuple[Finding, ...]
    history: Sequence[float]
    effective: float  # The parameters that the data pays for: the rank, less what a penalty settles.
    sums: tuple[float, ...] | None = None  # Any that the last pass left, to spare another.


def optimum_of(surface: Surface, curvature: Curvature, history: Sequence[float]) -> Optimum:
    """In the surface's own parameters. With covariance C and penalty A, tr(ACAᵀ) of them are not the data's."""
    found, pinned, findings = curvature
    effective: float = found.root.shape[1] + len(pinned)
    if surface.penalty is not None and surface.penalty.size:
        position = {name: j for j, name in enumerate(surface.layout.free)}
        effective -= float(np.square(surface.penalty[:, [position[name] for name in found.free]] @ found.root).sum())
    return Optimum(found, found, pinned, findings, history, effective)


def penalty_in(frame: Frame, problem: Problem, scale: float) -> Floats | None:
    """The problem's penalty on the parameters of one of its frames."""
    if not (problem.settings.prior or problem.settings.ridge):
        return None
    rows = penalty_rows(problem, problem.free, scale)
    if frame.centred is not None:
        centres = [frame.problem.settings.fixed[name] for name in frame.centred.centres]
        rows[:, :-1] = rows[:, :-1] @ frame.centred.transform(np.array(centres))
    return rows


def best_centred(problem: Problem, attempt: Callable[[Frame], Optimum]) -> Optimum:
    """What `attempt` finds in centred predictors, unless a bound binds on a parameter that centring changes."""
    frame, bounds = frame_of(problem), problem.settings.bounds
    if bounds and frame.centred is None:
        loose = frame_of(problem._replace(settings=problem.settings._replace(bounds={})))
        try:
            optimum = attempt(loose) if loose.centred else None
        except FitError:
            optimum = None  # The bounds that were set aside may be what keeps the optimum finite.
        if optimum and all(low <= optimum.user.values[name] <= high for name, (low, high) in bounds.items()):
            return optimum
    return attempt(frame)


def for_user(frame: Frame, optimum: Optimum) -> Optimum:
    return optimum._replace(user=frame.for_user(optimum.working))


def on_sample(surface: Surface, size: int = SAMPLE) -> Surface:
    """The surface of a sample of large data, with any penalty weakened to match."""
    if surface.rows.count <= 4 * size:
        return surface
    rows, penalty = surface.rows.sample(size), surface.penalty
    return surface._replace(
        rows=rows, penalty=None if penalty is None else penalty * (rows.count / surface.rows.count) ** 0.5
    )


def distinct_starts(surface: Surface, points: Sequence[Floats]) -> list[Floats]:
    """A start for each distinct minimum, best first. Of twins, such as widths of either sign, the earliest stands."""
    ends: list[tuple[float, bool, Floats]] = []
    for point in points:
        end = surface.minimum(point, 300)
        twins = [converged for objective, converged, _ in ends if math.isclose(objective, end.objective, rel_tol=1e-9)]
        if end.objective < math.inf and not (twins and max(twins) >= end.converged):
            ends.append((end.objective, end.converged, point))
    return [point for _, _, point in sorted(ends, key=lambda end: end[0])]


def unbounded_design(problem: Problem, values: dict[str, float]) -> DataError:
    """The error for a linear model whose objective is not finite. It names the row, if one is to blame."""
    curve = problem.model.curve
    refuse_not_finite(problem, [*slopes_of(curve, problem.free, ONE), curve], values, "The model")
    return DataError("The model's terms are too large to be fitted.", "Express the predictors in other units.")
