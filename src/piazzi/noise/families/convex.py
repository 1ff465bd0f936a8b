"""Families whose link makes the model linear. The deviance is then convex, and needs no search."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import ZERO, Node
from piazzi.formula.links import mean_of
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import QrSummary, summarise
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.kernels.tape import make_tape
from piazzi.kernels.threads import CELLS_PER_CHUNK
from piazzi.model.baseline import Baseline
from piazzi.model.loss import loss_outputs
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.model.sums import totals
from piazzi.noise.families.distributions import Distribution, closing_graphs, deviance_loss, linked_response
from piazzi.noise.families.firth import firth_objective
from piazzi.noise.families.separation import (
    CERTAIN,
    find_separation,
    is_certain,
    rests_on_doubtful_rows,
    separation_error,
)
from piazzi.solve.centred import Centred, best_centred
from piazzi.solve.covariance import covariance_at
from piazzi.solve.general import unbounded_design
from piazzi.solve.gram_objective import GramObjective, Misfit
from piazzi.solve.linear import linear_optimum, linear_plan
from piazzi.solve.objective import Minimum, Objective, objective_of
from piazzi.solve.optimum import Optimum

_PATIENCE = 50  # Iterations before separation is looked for. Newton's method needs about six.
_GLIMPSE = 512  # Rows of the first pilot.
_ROWS_PER_UNKNOWN = 20  # The fewest with which a sample is a guide.


def convex_optimum(family: Distribution, problem: Problem, scale: float, firth: bool) -> tuple[Optimum, Misfit | None]:
    """For a problem whose right side is the linear predictor. `scale` weighs any priors against the deviance.

    Also gives the sums that the last pass left, if it did, to spare another.
    """
    guess, misfits = _linked_fit(family, problem), []

    def attempt(centred: Centred) -> Optimum:
        optimum, misfit = _attempt(family, guess, centred, scale, firth)
        misfits.append(misfit)
        return optimum

    return best_centred(problem, attempt, guess.working.values if guess else {}), misfits[-1]


def _linked_fit(family: Distribution, problem: Problem) -> Optimum | None:
    """Least squares on the link of the response: a start, and an exact test of the design's rank."""
    rows, unknowns = problem.rows, len(problem.free)
    if rows.count < unknowns or not unknowns:
        return None
    whole = problem.with_sides(linked_response(family, problem.model.left, problem.root_weight), problem.model.curve)
    unused = Baseline(1.0, 1.0, 0.0, rows.count)
    # A few rows of each level make a wild start, and a pass by levels costs less than the steps back from it.
    thin = _ROWS_PER_UNKNOWN * unknowns > SAMPLE and isinstance(rows, Rows) and linear_plan(whole).by_level is not None
    for size in () if thin else (_GLIMPSE, SAMPLE)[_ROWS_PER_UNKNOWN * unknowns > _GLIMPSE :]:
        guess = linear_optimum(whole.sampled(size), unused) if rows.count > 4 * size else None
        if guess is not None and guess.working.null is None:
            return guess
    return linear_optimum(whole, unused)


def _attempt(
    family: Distribution, guess: Optimum | None, centred: Centred, scale: float, firth: bool
) -> tuple[Optimum, Misfit | None]:
    start = {} if guess is None else (guess.working if centred.centring else guess.user).values
    problem, given = centred.problem, centred.original.parameters
    aliased = guess.working if guess and not (given.bounds or given.penalised) else None
    if aliased is not None and aliased.null is not None:
        # The last entry of each null vector is a column that the earlier ones explain.
        problem = problem.holding({aliased.free[np.flatnonzero(vector)[-1]]: 0.0 for vector in aliased.null.T})

    (left, predictor), weight = (problem.model.left, problem.model.curve), problem.root_weight
    loss = deviance_loss(family, family.link, left, predictor, weight)
    plain, extreme = closing_graphs(family, left, predictor, weight, 2 * CERTAIN)
    objective: Objective
    if isinstance(problem.rows, Rows) and problem.rows.count * len(problem.free) <= CELLS_PER_CHUNK:
        objective = objective_of(problem, loss, penalty=centred.penalty(scale))
    else:
        objective = GramObjective.of(problem, loss, penalty=centred.penalty(scale), plain=plain)

    # A canonical link makes the steps Newton's, which arrive sooner than the descent expects. The last sweep checks.
    tolerance = objective.tolerance
    hasty = family.discrete and objective.compiled and not (firth or given.bounds)
    minimum = _descend(problem, objective, start, 1 if firth else _PATIENCE, tolerance**0.75 if hasty else tolerance)
    if firth:
        minimum = _converged(firth_objective(problem, predictor), minimum)
    misfit = _ordinary_misfit(objective, minimum, plain, extreme)
    if hasty and minimum.converged and (misfit is None or not _has_arrived(minimum.factor, tolerance)):
        rest = objective.minimise(minimum.values, _PATIENCE, tolerance)
        minimum = rest._replace(history=[*minimum.history, *rest.history[1:]])
        misfit = misfit and _ordinary_misfit(objective, minimum, plain, extreme)
    if misfit is None:
        minimum = minimum if firth else _finite_minimum(family, centred.original, problem, objective, minimum)
        objective.sweep(minimum.values, minimum.factor)  # The information at the very estimates.
        misfit = objective.misfit if isinstance(objective, GramObjective) else None

    optimum = covariance_at(objective, minimum)
    if aliased is not None and aliased.null is not None:
        found = optimum.working  # Put back the columns that were held, with the directions that they leave open.
        root = np.eye(len(aliased.free))[:, [aliased.free.index(name) for name in found.free]] @ found.root
        found = aliased._replace(curve=found.curve, values=found.values).with_root(root)
        optimum = optimum._replace(user=found, working=found)
    return optimum, misfit


def _ordinary_misfit(objective: Objective, minimum: Minimum, plain: Node, extreme: Node) -> Misfit | None:
    """If no row is `extreme`, none is separated, and one sweep gives both the sums and R, which is overwritten."""
    rows, layout, p = objective.rows, objective.layout, len(minimum.factor) - 1
    if not (minimum.converged and objective.evaluator.compiled) or isinstance(objective, GramObjective):
        return None
    *outputs, term = loss_outputs(objective.loss, layout.free, False)
    tape = make_tape((*outputs, plain, extreme, term), layout.slots, rows.names)
    factor, deviance = rows.fold(partial(summarise, tape, p + 3, minimum.values), QrSummary.merge)
    pearson, rss, extremes = (math.hypot(*column) for column in factor[:, p:].T.tolist())
    if extremes or not deviance < math.inf:
        return None
    minimum.factor[:] = factor[:-2, :-2]
    objective.penalise(minimum.values, minimum.factor)
    return Misfit(deviance, pearson * pearson, rss * rss)


def _has_arrived(factor: Floats, tolerance: float) -> bool:
    """Whether the next step would move the curve by less than this share of the residual."""
    *step, residual = factor[:, -1].tolist()
    return math.hypot(*step) <= tolerance * residual


def _finite_minimum(
    family: Distribution, original: Problem, problem: Problem, objective: Objective, minimum: Minimum
) -> Minimum:
    """The end of this descent, unless the response is separated."""
    # A descent cannot feel a row whose part in the deviance is lost in its rounding, and may leave it anywhere.
    below = CERTAIN * 10.0 ** math.ceil(math.log10(max(minimum.cost, 1.0)))
    certain = is_certain(family, problem, mean_of(problem.model.curve, family.link), below)
    sound = certain is ZERO or (
        minimum.converged and rests_on_doubtful_rows(problem, objective, minimum.values, certain)
    )
    if not sound and (separation := find_separation(family, problem, objective)):
        raise separation_error(family, original, separation, linear=True)
    if minimum.converged:
        return minimum
    # A poor start can throw a few rows far down the flat tail of the link, from which no step returns.
    again = objective.minimise(objective.point(_cautious_start(family, problem)))
    return _converged(objective, again if again.cost < minimum.cost else minimum)


def _cautious_start(family: Distribution, problem: Problem) -> Values:
    """Least squares on the link of the response moved halfway to its mean, where heavy zeros cannot drag it down."""
    left, weight = problem.model.left, problem.root_weight * problem.root_weight
    total, mass = totals(problem, [weight * left, weight], {})
    guess = _linked_fit(family, problem.with_sides((left + float(total / mass)) / 2, problem.model.curve))
    return guess.user.values if guess else {}


def _descend(problem: Problem, objective: Objective, start: dict[str, float], limit: int, tolerance: float) -> Minimum:
    """From the first of the starts at which the deviance is finite."""
    guessed = objective.point(start)
    for point in (_piloted(objective, guessed), guessed, objective.point({})):
        if point is not None and (minimum := objective.minimise(point, limit, tolerance)).cost < math.inf:
            return minimum
    raise unbounded_design(problem, objective.named(guessed))


def _piloted(objective: Objective, point: Floats) -> Floats | None:
    """The optimum of a sample, which spares most of the passes over large data."""
    found, warm = None, False
    for size, limit in ((_GLIMPSE, 7), (SAMPLE, 10), (8 * SAMPLE, 3)):
        if (pilot := objective.thinned(size)) is not objective and _ROWS_PER_UNKNOWN * len(point) <= size:
            end = pilot.minimise(point, limit, 1e-2 if warm else 1e-3)
            if (warm := end.converged) or size > _GLIMPSE:  # So few rows may be separated.
                found = point = end.values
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
