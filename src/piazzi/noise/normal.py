"""Least squares under normal priors or a ridge penalty: the posterior mode and its covariance."""

from __future__ import annotations

import math

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.parameters import UNBOUNDED, Settings
from piazzi.model.problem import Problem
from piazzi.solve.centred import Centred
from piazzi.solve.covariance import covariance_at
from piazzi.solve.least_squares import is_linear, require_enough_rows
from piazzi.solve.nonlinear import best_minimum, starting_points
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.optimum import (
    Optimum,
    best_centred,
    distinct_starts,
    for_user,
    on_sample,
    optimum_of,
    penalty_in,
    unbounded_design,
)
from piazzi.solve.penalty import penalty_rows, settle_scale
from piazzi.solve.solution import Finding, Solution, least_squares_solution, rescaled

_NO_DOF = 1e-6  # Fewer degrees of freedom than this are close to the rounding of the effective parameters.
_NO_NOISE = 1e-9  # A scale this far below the response would let the data's rounding outweigh the priors.


def require_rows_or_penalty(problem: Problem) -> None:
    """A penalty stands in for the row that its parameter would need."""
    if problem.rows.count < len(problem.free):
        penalised = penalty_rows(problem, problem.free, 1.0)[:, :-1].any(axis=0)
        require_enough_rows(problem, int((~penalised).sum()))


def least_squares_starts(problem: Problem) -> list[dict[str, float]]:
    """The optima of plain least squares, of which there may be none even where the real objective has one."""
    given = problem.settings
    try:
        return starting_points(
            problem._replace(settings=Settings(given.start, given.bounds, given.fixed, {}, given.seed))
        )
    except (DataError, FitError):
        return []


def believed_starts(problem: Problem) -> list[dict[str, float]]:
    """Where the user's starts and priors point, with the other parameters fitted to suit the priors."""
    settings = problem.settings
    believed = {
        name: float(np.clip(mean, *settings.bounds.get(name, UNBOUNDED))) for name, (mean, _) in settings.prior.items()
    }
    starts = [dict.fromkeys(problem.free, 1.0) | believed | dict(settings.start)]
    if believed and (held := problem.holding(believed)).free:
        starts += [start | believed for start in least_squares_starts(held)[:1]]
    return starts


class _LinearModes:
    """One pass reduces the data to a triangle of rows, which then serve as a penalty does."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rss = problem, math.nan
        self.triangles: dict[Node, Floats] = {}

    def at(self, scale: float) -> Optimum:
        return best_centred(self.problem, lambda frame: self._attempt(frame, scale))

    def _attempt(self, frame: Centred, scale: float) -> Optimum:
        objective = objective_of(frame.problem)._replace(penalty=penalty_in(frame, self.problem, scale))
        assert objective.penalty is not None
        triangle = self._triangle(frame, objective)
        no_rows = self.problem.rows.sample(1).take(np.arange(0))
        reduced = objective._replace(rows=no_rows, penalty=np.vstack([triangle, objective.penalty]))
        minimum = reduced.minimise(reduced.clip(reduced.point({})))
        residuals = triangle[:, -1] - triangle[:, :-1] @ minimum.values[: len(triangle) - 1]
        self.rss = float(residuals @ residuals)
        return for_user(frame, optimum_of(objective, covariance_at(objective, minimum), (minimum.cost,)))

    def _triangle(self, frame: Centred, objective: Objective) -> Floats:
        curve, width = frame.problem.model.curve, len(objective.layout.free) + 1
        if curve not in self.triangles:
            origin, self.triangles[curve] = objective.point({}), np.empty((width, width))
            if objective._replace(penalty=None).sweep(origin, self.triangles[curve]) == math.inf:
                raise unbounded_design(frame.problem, objective.named(origin))
        return self.triangles[curve]


class _NonlinearModes:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.rss = problem, math.nan
        self.starts = least_squares_starts(problem) + believed_starts(problem)

    def at(self, scale: float) -> Optimum:
        plain = objective_of(self.problem)
        objective = plain._replace(penalty=penalty_rows(self.problem, plain.layout.free, scale))
        points = [objective.clip(objective.point(start)) for start in self.starts]
        starts = [objective.named(point) for point in distinct_starts(on_sample(objective), points) or points]
        minimum, curvature = best_minimum(self.problem, objective, starts)
        self.rss = plain.sweep(minimum.values, np.empty((1, 1)))
        return optimum_of(objective, curvature, minimum.history)


def fit_penalised(problem: Problem) -> Solution:
    require_rows_or_penalty(problem)
    baseline = baseline_of(problem)
    modes = _LinearModes(problem) if is_linear(problem.model, problem.free) else _NonlinearModes(problem)
    if problem.known_scale or not problem.settings.prior:
        optimum, scale = modes.at(1.0), 1.0
    else:
        optimum, scale = _with_settled_scale(problem, baseline, modes)

    dof = problem.rows.count - optimum.effective
    solution = least_squares_solution(
        problem, optimum.user, optimum.working, modes.rss, baseline, optimum.history, optimum.pinned, optimum.findings
    )._replace(
        dof=dof if dof > _NO_DOF else 0.0,
        counted=optimum.effective + (not problem.known_scale),
        figures={"effective_parameters": optimum.effective},
    )
    if problem.known_scale:
        return rescaled(problem, solution, 1.0, True, "posterior, from the given sigma")
    if not problem.settings.prior:
        scale = math.sqrt(modes.rss / dof) if solution.dof > 0 else math.nan
    elif solution.dof == 0:
        message = (
            "The model passes through every point, so the errors of the data are taken as zero, and all the "
            "uncertainty shown is the priors'. Give sigma if the data has errors."
        )
        solution = solution._replace(findings=(*solution.findings, Finding("no_dof", message)))
        return rescaled(problem, solution, scale, True, "posterior, with the data taken as exact")
    return rescaled(problem, solution, scale, False, "posterior, with the scale estimated from the residuals")


def _with_settled_scale(
    problem: Problem, baseline: Baseline, modes: _LinearModes | _NonlinearModes
) -> tuple[Optimum, float]:
    """The mode at σ² = RSS/(n - effective parameters). MacKay (1992), Neural Comput. 4(3), 415-447."""
    count, found = problem.rows.count, list[Optimum]()
    size = math.sqrt(baseline.size / count) or 1.0
    spread = max(math.sqrt(baseline.tss / count), 1e3 * _NO_NOISE * size)

    def implied(scale: float) -> float:
        found[:] = [modes.at(scale)]
        dof = count - found[0].effective
        if dof <= _NO_DOF or scale <= 1.001 * _NO_NOISE * size:
            return 0.0
        return max(math.sqrt(modes.rss / dof), _NO_NOISE * size)

    # Where priors and data conflict there may be two solutions. That nearest the data's own is taken.
    try:
        first = implied(1e-3 * spread) if count > len(problem.free) else 0.0
    except FitError:
        first = 0.0
    scale = settle_scale(implied, max(first, 2 * _NO_NOISE * size) if first else spread)
    return found[0], scale
