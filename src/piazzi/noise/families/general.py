"""Families whose mean is any equation. Least squares finds the candidates, and the deviance judges them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from piazzi.data.cleaning import Weights
from piazzi.errors import FitError
from piazzi.formula.model import restated
from piazzi.kernels.compile import Floats
from piazzi.model.domain import refuse_not_finite
from piazzi.model.problem import SAMPLE, Problem
from piazzi.noise.families.barrier import Barrier, is_inside, typical_response
from piazzi.noise.families.edges import held_at_edge, parameters_at_edge, refuse_separated
from piazzi.noise.families.families import LINKS, deviance_loss, linear_predictor
from piazzi.noise.normal import believed_starts, least_squares_starts
from piazzi.solve.centred import Centred
from piazzi.solve.covariance import covariance_at
from piazzi.solve.least_squares import is_linear
from piazzi.solve.nonlinear import best_minimum
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.optimum import (
    Optimum,
    best_centred,
    distinct_starts,
    for_user,
    on_sample,
    optimum_of,
    penalty_in,
)
from piazzi.solve.penalty import penalty_rows

Start = dict[str, float]

_CANDIDATES = 3  # From each least-squares problem.


def general_optimum(problem: Problem, scale: float, earlier: Optimum | None) -> Optimum:
    if is_linear(problem.model, problem.free):

        def attempt(frame: Centred) -> Optimum:
            starts = list(_candidates(frame.problem))
            return for_user(frame, _optimum(frame.problem, penalty_in(frame, problem, scale), starts))

        optimum = best_centred(problem, attempt)
        if any(finding.code == "at_edge" for finding in optimum.findings):  # Centring spreads an edge over them all.
            return attempt(Centred(problem, problem, None))
        return optimum
    penalty = penalty_rows(problem, problem.free, scale)
    starts = [earlier.user.values] if earlier else [*_candidates(problem), *believed_starts(problem)]
    return _optimum(problem, penalty if len(penalty) else None, starts)


def _candidates(problem: Problem) -> Iterator[Start]:
    """The optima of plain least squares, and of a form of it that is nearer the family's likelihood."""
    model, family, weight = problem.model, problem.settings.family, problem.root_weight * problem.root_weight
    sampled = problem._replace(rows=problem.rows.sample(SAMPLE)) if problem.rows.count > 25 * SAMPLE else problem
    if family == "binomial":  # Least squares may prefer a step to any curve through zeros and ones.
        nearer = sampled._replace(model=restated(model, (weight * model.left + 0.25) / (weight + 0.5), model.curve))
    else:
        size = model.left + _round(typical_response(problem) * (0.1 if family == "poisson" else 1e-3))
        nearer = sampled._replace(weights=Weights("weights", weight / size ** (1 if family == "poisson" else 2), ""))
    for variant in (nearer, sampled):
        yield from least_squares_starts(variant)[:_CANDIDATES]


def _round(value: float) -> float:
    """To a power of two, so that like data shares one graph."""
    return 2.0 ** round(math.log2(value))


def _optimum(problem: Problem, penalty: Floats | None, starts: list[Start]) -> Optimum:
    model, family = problem.model, problem.settings.family
    link, inner = LINKS[family], linear_predictor(model.curve, LINKS[family])
    if inner is None:
        link, inner = "identity", model.curve
    objective = objective_of(problem, deviance_loss(family, link, model.left, inner, problem.root_weight))
    objective = objective._replace(penalty=penalty)
    inside, pilot = _starts_in_range(problem, objective, starts or [{}], eased=link == "identity")

    failure = None
    try:
        if pilot is not objective and not is_inside(objective, pilot.minimise(inside[0]).values):
            minimum = objective.minimise(inside[0])  # A sample's optimum is no start here, so no other is tried.
            curvature = covariance_at(objective, minimum)
            if not minimum.converged:
                raise FitError("The fit did not converge.", "Give values in `start`, or try a simpler model.")
        else:
            minimum, curvature = best_minimum(problem, objective, [objective.named(point) for point in inside])
        suspected = link != "identity" or curvature.coordinates.null is not None
    except FitError as error:
        failure, minimum, suspected = error, objective.minimise(inside[0], 300), True
    if family != "gamma" and link == "identity" and parameters_at_edge(problem, objective, minimum):
        minimum = Barrier(problem, objective).along_edge(minimum)
        minimum, curvature = held_at_edge(objective, minimum, parameters_at_edge(problem, objective, minimum))
    else:
        refuse_separated(problem, objective, minimum, suspected)
        if failure is not None:
            raise failure
    found = curvature.coordinates._replace(curve=model.curve)
    return optimum_of(objective, curvature._replace(coordinates=found), minimum.history)


def _starts_in_range(
    problem: Problem, objective: Objective, starts: list[Start], eased: bool
) -> tuple[list[Floats], Objective]:
    """Those that lead to distinct minima, best first, and the objective of the sample on which they were tried."""
    pilot, points = on_sample(objective), [objective.clip(objective.point(start, 1.0)) for start in starts]
    inside = distinct_starts(pilot, list(map(Barrier(problem, pilot).into_range, points)) if eased else points)
    if pilot is not objective:
        barrier = Barrier(problem, objective)
        inside = [
            barrier.into_range(point) if eased and not is_inside(objective, point) else point for point in inside[:3]
        ]
        inside = [point for point in inside if is_inside(objective, point)]
    if not inside:
        refuse_not_finite(
            problem, [problem.model.curve], objective.named(points[0]), "For every value tried, the model"
        )
        bounded = problem.settings.family == "binomial"
        raise FitError(
            f"No values of the parameters were found that keep the mean {'from 0 to 1' if bounded else 'above 0'} in "
            "every row, as the family needs.",
            f"Give `start`, or write the right side inside {'logistic' if bounded else 'exp'}(...).",
        )
    return inside, pilot
