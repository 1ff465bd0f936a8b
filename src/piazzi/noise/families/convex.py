"""Families whose link makes the model linear. The deviance is then convex, and needs no search."""

from __future__ import annotations

import math

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import ZERO
from piazzi.formula.links import mean_of
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.kernels.threads import CELLS_PER_CHUNK
from piazzi.model.baseline import Baseline
from piazzi.model.problem import Problem
from piazzi.noise.families.distributions import Distribution, deviance_loss, linked_response
from piazzi.noise.families.firth import firth_objective
from piazzi.noise.families.separation import find_separation, is_certain, rests_on_doubtful_rows, separation_error
from piazzi.solve.centred import Centred, best_centred
from piazzi.solve.covariance import covariance_at
from piazzi.solve.general import unbounded_design
from piazzi.solve.gram_objective import GramObjective, Misfit
from piazzi.solve.linear import linear_optimum, linear_plan
from piazzi.solve.objective import LARGE, Minimum, Objective, objective_of
from piazzi.solve.optimum import Optimum

_PATIENCE = 50  # Iterations before separation is looked for. Newton's method needs about six.
_ROWS_PER_UNKNOWN = 20  # The fewest with which a sample is a guide.


def convex_optimum(family: Distribution, problem: Problem, scale: float, firth: bool) -> tuple[Optimum, Misfit | None]:
    """For a problem whose right side is the linear predictor. `scale` weighs any priors against the deviance.

    Also gives the sums that the last pass left, if it did, to spare another.
    """
    guess, objectives = _linked_fit(family, problem), []

    def attempt(centred: Centred) -> Optimum:
        optimum, objective = _attempt(family, guess, centred, scale, firth)
        objectives.append(objective)
        return optimum

    optimum = best_centred(problem, attempt, guess.working.values if guess else {})
    return optimum, objectives[-1].misfit if isinstance(objectives[-1], GramObjective) else None


def _linked_fit(family: Distribution, problem: Problem) -> Optimum | None:
    """Least squares on the link of the response: a start, and an exact test of the design's rank."""
    rows, unknowns = problem.rows, len(problem.free)
    if rows.count < unknowns or not unknowns:
        return None
    whole = problem.with_sides(linked_response(family, problem.model.left, problem.root_weight), problem.model.curve)
    unused = Baseline(1.0, 1.0, 0.0, rows.count)
    # A few rows of each level make a wild start, and a pass by levels costs less than the steps back from it.
    thin = _ROWS_PER_UNKNOWN * unknowns > SAMPLE and isinstance(rows, Rows) and linear_plan(whole).by_level is not None
    if rows.count > LARGE and not thin:
        guess = linear_optimum(whole.sampled(), unused)
        if guess is not None and guess.working.null is None:
            return guess
    return linear_optimum(whole, unused)


def _attempt(
    family: Distribution, guess: Optimum | None, centred: Centred, scale: float, firth: bool
) -> tuple[Optimum, Objective]:
    start = {} if guess is None else (guess.working if centred.centring else guess.user).values
    problem, given = centred.problem, centred.original.parameters
    aliased = guess.working if guess and not (given.bounds or given.penalised) else None
    if aliased is not None and aliased.null is not None:
        # The last entry of each null vector is a column that the earlier ones explain.
        problem = problem.holding({aliased.free[np.flatnonzero(vector)[-1]]: 0.0 for vector in aliased.null.T})

    (left, predictor), weight = (problem.model.left, problem.model.curve), problem.root_weight
    mean, loss = mean_of(predictor, family.link), deviance_loss(family, family.link, left, predictor, weight)
    objective: Objective
    if isinstance(problem.rows, Rows) and problem.rows.count * len(problem.free) <= CELLS_PER_CHUNK:
        objective = objective_of(problem, loss, penalty=centred.penalty(scale))
    else:
        objective = GramObjective.of(problem, loss, penalty=centred.penalty(scale), plain=weight * (left - mean))

    if firth:
        minimum = _converged(firth_objective(problem, predictor), _descend(problem, objective, start, 1))
    else:
        minimum, certain = _descend(problem, objective, start, _PATIENCE), is_certain(family, problem, mean)
        sound = certain is ZERO or (
            minimum.converged and rests_on_doubtful_rows(problem, objective, minimum.values, certain)
        )
        if not sound and (separation := find_separation(family, problem, objective)):
            raise separation_error(family, centred.original, separation, linear=True)
        if not minimum.converged:
            minimum = _converged(objective, minimum)
    objective.sweep(minimum.values, minimum.factor)  # The information at the very estimates.

    optimum = covariance_at(objective, minimum)
    if aliased is not None and aliased.null is not None:
        found = optimum.working  # Put back the columns that were held, with the directions that they leave open.
        root = np.eye(len(aliased.free))[:, [aliased.free.index(name) for name in found.free]] @ found.root
        found = aliased._replace(curve=found.curve, values=found.values).with_root(root)
        optimum = optimum._replace(user=found, working=found)
    return optimum, objective


def _descend(problem: Problem, objective: Objective, start: dict[str, float], limit: int) -> Minimum:
    """From the first of the starts at which the deviance is finite."""
    guessed = objective.point(start)
    for point in (_piloted(objective, guessed), guessed, objective.point({})):
        if point is not None and (minimum := objective.minimise(point, limit, objective.tolerance)).cost < math.inf:
            return minimum
    raise unbounded_design(problem, objective.named(guessed))


def _piloted(objective: Objective, point: Floats) -> Floats | None:
    """The optimum of a sample, which spares most of the passes over large data."""
    found = None
    for size, limit in ((SAMPLE, 10), (8 * SAMPLE, 3)):
        if (pilot := objective.thinned(size)) is not objective and _ROWS_PER_UNKNOWN * len(point) <= size:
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
