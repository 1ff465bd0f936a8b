"""Families whose link makes the model linear. The deviance is then convex, and needs no search."""

from __future__ import annotations

import math
from functools import lru_cache, partial

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import Node, apply
from piazzi.formula.model import restated
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.kernels.threads import CELLS_PER_CHUNK
from piazzi.model.baseline import Baseline
from piazzi.model.problem import SAMPLE, Problem
from piazzi.noise.families.families import deviance_loss, mean_of
from piazzi.noise.families.firth import firth_surface
from piazzi.noise.families.separation import find_separation, rests_on_doubtful_rows, separation_error
from piazzi.solve.centred import Centred
from piazzi.solve.covariance import covariance_at
from piazzi.solve.gram_objective import GramObjective
from piazzi.solve.linear import fit_linear, linear_plan
from piazzi.solve.objective import TOLERANCE, Minimum, Objective, objective_of
from piazzi.solve.optimum import (
    LARGE,
    Optimum,
    best_centred,
    for_user,
    on_sample,
    optimum_of,
    penalty_in,
    unbounded_design,
)
from piazzi.solve.solution import Coordinates, Solution

_PATIENCE = 50  # Iterations before separation is looked for. Newton's method needs about six.
_ROWS_PER_UNKNOWN = 20  # The fewest with which a sample is a guide.


def convex_optimum(problem: Problem, predictor: Node, link: str, scale: float) -> Optimum:
    """Both curves of the result are the linear predictor. `scale` weighs any priors against the deviance."""
    linear = problem._replace(model=restated(problem.model, problem.model.left, predictor))
    return best_centred(linear, partial(_attempt, linear, _linked_fit(linear), link, scale))


@lru_cache(maxsize=256)
def _linked_response(family: str, left: Node, root_weight: Node) -> Node:
    trials = root_weight * root_weight
    if family == "binomial":
        return apply("log", (trials * left + 0.5) / (trials * (1 - left) + 0.5))
    return apply("log", left if family == "gamma" else left + 0.5 / apply("max", trials, 1))


def _linked_fit(problem: Problem) -> Solution | None:
    """Least squares on the link of the response: a start, and an exact test of the design's rank."""
    rows, unknowns = problem.rows, len(problem.free)
    if rows.count < unknowns or not unknowns:
        return None
    linked = _linked_response(problem.settings.family, problem.model.left, problem.root_weight)
    whole = problem._replace(model=restated(problem.model, linked, problem.model.curve))
    unused = Baseline(1.0, 1.0, 0.0)
    # A few rows of each level make a wild start, and a pass by levels costs less than the steps back from it.
    thin = _ROWS_PER_UNKNOWN * unknowns > SAMPLE and isinstance(rows, Rows) and linear_plan(whole).by_level is not None
    if rows.count > LARGE and not thin:
        guess = fit_linear(whole._replace(rows=rows.sample(SAMPLE)), unused)
        if guess is not None and guess.working.null is None:
            return guess
    return fit_linear(whole, unused)


def _attempt(original: Problem, guess: Solution | None, link: str, scale: float, frame: Centred) -> Optimum:
    start = {} if guess is None else (guess.working if frame.centred else guess.user).values
    if start and frame.centred:
        frame = frame._replace(problem=frame.problem.holding({name: start[name] for name in frame.centred.centres}))
    problem, settings = frame.problem, original.settings
    aliased = None if settings.bounds or settings.prior or settings.ridge or not guess else guess.working
    if aliased is not None and aliased.null is not None:
        # The last entry of each null vector is a column that the earlier ones explain.
        problem = problem.holding({aliased.free[np.flatnonzero(vector)[-1]]: 0.0 for vector in aliased.null.T})

    predictor = problem.model.curve
    mean = mean_of(predictor, link)
    loss = deviance_loss(settings.family, link, problem.model.left, predictor, problem.root_weight)
    objective = objective_of(problem, loss)
    if (penalty := penalty_in(frame, original, scale)) is not None:
        objective = objective._replace(penalty=penalty)
    if not isinstance(problem.rows, Rows) or problem.rows.count * len(problem.free) > CELLS_PER_CHUNK:
        objective = GramObjective(*objective)
        objective.plain = problem.root_weight * (problem.model.left - mean)

    if settings.firth:
        minimum = _converged(firth_surface(problem, predictor), _descend(problem, objective, start, 1))
    else:
        minimum = _descend(problem, objective, start, _PATIENCE)
        sound = settings.family == "gamma" or (
            minimum.converged and rests_on_doubtful_rows(problem, objective, minimum.values, mean)
        )
        if not sound and (separation := find_separation(problem, objective)):
            raise separation_error(original, original.model.curve, separation, linear=True)
        if not minimum.converged:
            minimum = _converged(objective, minimum)
    objective.sweep(minimum.values, minimum.factor)  # The information at the very estimates.

    optimum = optimum_of(objective, covariance_at(objective, minimum), minimum.history)
    if isinstance(objective, GramObjective):
        optimum = optimum._replace(sums=objective.misfit)
    if aliased is not None and aliased.null is not None:
        optimum = optimum._replace(working=_with_aliases(optimum.working, aliased))
    return for_user(frame, optimum)


def _with_aliases(found: Coordinates, aliased: Coordinates) -> Coordinates:
    """Put back the columns that were held at zero, with the directions that they leave undetermined."""
    root = np.eye(len(aliased.free))[:, [aliased.free.index(name) for name in found.free]] @ found.root
    norms = np.hypot.reduce(root, axis=1, initial=0.0).tolist()
    return aliased._replace(curve=found.curve, values=found.values, root=root, norms=norms)


def _descend(problem: Problem, objective: Objective, start: dict[str, float], limit: int) -> Minimum:
    """From the first of the starts at which the deviance is finite."""
    # With many rows the estimates are far more precise than the residual is large, so a pass is spared.
    tolerance = TOLERANCE if objective.rows.count <= LARGE else 100 * TOLERANCE
    guessed = objective.clip(objective.point(start))
    for point in (_piloted(objective, guessed), guessed, objective.clip(objective.point({}))):
        if point is not None and (minimum := objective.minimise(point, limit, tolerance)).cost < math.inf:
            return minimum
    raise unbounded_design(problem, objective.named(guessed))


def _piloted(objective: Objective, point: Floats) -> Floats | None:
    """The optimum of a sample, which spares most of the passes over large data."""
    found = None
    for size, limit in ((SAMPLE, 10), (8 * SAMPLE, 3)):
        if (pilot := on_sample(objective, size)) is not objective and _ROWS_PER_UNKNOWN * len(point) <= size:
            found = point = pilot.minimise(point, limit, 1e-3).values
    return found


def _converged(objective: Objective, earlier: Minimum) -> Minimum:
    minimum = objective.minimise(earlier.values)
    if not minimum.converged:
        raise FitError(
            "The likelihood's maximum could not be found: some predictors all but separate the response, or all but "
            "repeat each other.",
            "Use fewer terms, or give `prior` or `ridge`.",
        )
    return minimum
