"""Families whose mean is any equation. Least squares finds the candidates, and the deviance judges them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from piazzi.data.cleaning import Weights
from piazzi.errors import FitError
from piazzi.formula.peaks import peaks_of
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE
from piazzi.model.domain import refuse_not_finite
from piazzi.model.parameters import Values
from piazzi.model.penalty import penalty_rows
from piazzi.model.problem import Problem
from piazzi.noise.families.barrier import Barrier, typical_response
from piazzi.noise.families.distributions import BINOMIAL, POISSON, Distribution, deviance_loss, predictor_of
from piazzi.noise.families.edges import held_at_edge, parameters_at_edge, refuse_separated
from piazzi.solve.acceptance import needs_every_term
from piazzi.solve.centred import Centred, best_centred
from piazzi.solve.covariance import covariance_at
from piazzi.solve.general import believed_starts, distinct_starts, least_squares_starts
from piazzi.solve.nonlinear import best_optimum
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.optimum import Optimum

_CANDIDATES = 3  # From each least-squares problem.


def equation_optimum(family: Distribution, problem: Problem, scale: float, earlier: Optimum | None) -> Optimum:
    """`scale` weighs any priors against the deviance, and `earlier` is the optimum at another scale."""
    if not problem.is_linear:
        starts = [earlier.user.values] if earlier else list(_candidates(family, problem))
        # With nothing given, the believed start is all ones: from there peaks only wander, for many dear steps.
        given = problem.parameters.start or problem.parameters.prior
        if not earlier and (given or not starts or not peaks_of(problem.model)):
            starts += believed_starts(problem)
        return _optimum(family, problem, family_penalty(family, problem, scale), starts)

    def attempt(centred: Centred) -> Optimum:
        return _optimum(family, centred.problem, centred.penalty(scale), list(_candidates(family, centred.problem)))

    optimum = best_centred(problem, attempt)
    at_edge = any(finding.code == "at_edge" for finding in optimum.findings)
    return attempt(Centred(problem, problem)) if at_edge else optimum  # Centring spreads an edge over them all.


def family_penalty(family: Distribution, problem: Problem, scale: float) -> Floats | None:
    """`ridge` spares a constant inside a link that the equation spells out."""
    return penalty_rows(problem.with_sides(problem.model.left, predictor_of(family, problem.model)[1]), scale)


def _candidates(family: Distribution, problem: Problem) -> Iterator[Values]:
    """The optima of plain least squares, and of a form of it that is nearer the family's likelihood."""
    model, weight = problem.model, problem.root_weight * problem.root_weight
    sampled = problem.sampled() if problem.rows.count > 25 * SAMPLE else problem
    if family is BINOMIAL:  # Least squares may prefer a step to any curve through zeros and ones.
        nearer = sampled.with_sides((weight * model.left + 0.25) / (weight + 0.5), model.curve)
    else:
        size = model.left + _round(typical_response(family, problem) * (0.1 if family is POISSON else 1e-3))
        nearer = replace(sampled, weights=Weights("weights", weight / size ** (1 if family is POISSON else 2), ""))
    yield from (found := least_squares_starts(nearer)[:_CANDIDATES])
    if not (found and family is not BINOMIAL and _has_every_peak(nearer, found[0])):
        yield from least_squares_starts(sampled)[:_CANDIDATES]


def _has_every_peak(problem: Problem, values: Values) -> bool:
    """Then plain least squares is a waste: it would long try new peaks in the noise of the tallest."""
    if not peaks_of(problem.model):
        return False
    objective = objective_of(problem)
    return needs_every_term(problem, objective, objective.measured(objective.point(values)))


def _round(value: float) -> float:
    """To a power of two, so that like data shares one graph."""
    return 2.0 ** round(math.log2(value))


def _optimum(family: Distribution, problem: Problem, penalty: Floats | None, starts: list[Values]) -> Optimum:
    model, (link, inner) = problem.model, predictor_of(family, problem.model)
    objective = objective_of(
        problem, deviance_loss(family, link, model.left, inner, problem.root_weight), penalty=penalty
    )
    inside, pilot = _starts_in_range(family, problem, objective, starts or [{}], eased=link == "identity")

    failure = None
    try:
        if pilot is not objective and objective.cost(pilot.minimise(inside[0]).values) == math.inf:
            minimum = objective.minimise(inside[0])  # A sample's optimum is no start here, so no other is tried.
            if not minimum.converged:
                raise FitError("The fit did not converge.", "Give values in `start`, or try a simpler model.")
            optimum = covariance_at(objective, minimum)
        else:
            optimum = best_optimum(problem, objective, [objective.named(point) for point in inside])
            minimum = objective.measured(objective.point(optimum.working.values))._replace(history=optimum.history)
        suspected = link != "identity" or optimum.working.null is not None
    except FitError as error:
        failure, minimum, suspected = error, objective.minimise(inside[0], 300), True
    if family.discrete and link == "identity" and parameters_at_edge(family, problem, objective, minimum):
        minimum = Barrier(family, problem, objective).along_edge(minimum)
        optimum = held_at_edge(objective, minimum, parameters_at_edge(family, problem, objective, minimum))
    else:
        refuse_separated(family, problem, objective, minimum, suspected)
        if failure is not None:
            raise failure
    found = optimum.working._replace(curve=model.curve)
    return optimum._replace(user=found, working=found)


def _starts_in_range(
    family: Distribution, problem: Problem, objective: Objective, starts: list[Values], eased: bool
) -> tuple[list[Floats], Objective]:
    """Those that lead to distinct minima, best first, and the objective of the sample on which they were tried."""
    pilot, points = objective.thinned(), [objective.point(start, 1.0) for start in starts]
    inside = distinct_starts(pilot, list(map(Barrier(family, problem, pilot).into_range, points)) if eased else points)
    if pilot is not objective:
        barrier = Barrier(family, problem, objective)
        inside = [
            barrier.into_range(point) if eased and not barrier.is_inside(point) else point for point in inside[:3]
        ]
        inside = [point for point in inside if barrier.is_inside(point)]
    if not inside:
        refuse_not_finite(
            problem, [problem.model.curve], objective.named(points[0]), "For every value tried, the model"
        )
        bounded = family is BINOMIAL
        raise FitError(
            f"No values of the parameters were found that keep the mean {'from 0 to 1' if bounded else 'above 0'} in "
            "every row, as the family needs.",
            f"Give `start`, or write the right side inside {'logistic' if bounded else 'exp'}(...).",
        )
    return inside, pilot
