"""Families whose mean is any equation. Least squares finds the candidates, and the deviance judges them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from piazzi.data.cleaning import Spread
from piazzi.errors import FitError
from piazzi.formula.model import restated
from piazzi.kernels.compile import Floats
from piazzi.solve.curvature import curvature_at
from piazzi.solve.domain import refuse_not_finite
from piazzi.solve.frame import Frame
from piazzi.solve.least_squares import is_linear
from piazzi.solve.likelihood.easing import Easing, is_inside, typical_response
from piazzi.solve.likelihood.edges import held_at_edge, parameters_at_edge, refuse_separated
from piazzi.solve.likelihood.families import LINKS, deviance_objective, linear_predictor
from piazzi.solve.nonlinear import best_minimum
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
from piazzi.solve.priors import believed_starts, least_squares_starts
from piazzi.solve.problem import SAMPLE, Problem
from piazzi.solve.surface import Surface, surface_of

Start = dict[str, float]

_CANDIDATES = 3  # From each least-squares problem.


def general_optimum(problem: Problem, scale: float, earlier: Optimum | None) -> Optimum:
    if is_linear(problem.model, problem.free):

        def attempt(frame: Frame) -> Optimum:
            starts = list(_candidates(frame.problem))
            return for_user(frame, _optimum(frame.problem, penalty_in(frame, problem, scale), starts))

        optimum = best_centred(problem, attempt)
        if any(finding.code == "at_edge" for finding in optimum.findings):  # Centring spreads an edge over them all.
            return attempt(Frame(problem, problem, None))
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
        nearer = sampled._replace(spread=Spread("weights", weight / size ** (1 if family == "poisson" else 2), ""))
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
    surface = surface_of(problem, deviance_objective(family, link, model.left, inner, problem.root_weight))
    surface = surface._replace(penalty=penalty)
    inside, pilot = _starts_in_range(problem, surface, starts or [{}], eased=link == "identity")

    failure = None
    try:
        if pilot is not surface and not is_inside(surface, pilot.minimum(inside[0]).values):
            minimum = surface.minimum(inside[0])  # A sample's optimum is no start here, so no other is tried.
            curvature = curvature_at(surface, minimum)
            if not minimum.converged:
                raise FitError("The fit did not converge.", "Give values in `start`, or try a simpler model.")
        else:
            minimum, curvature = best_minimum(problem, surface, [surface.named(point) for point in inside])
        suspected = link != "identity" or curvature.coordinates.null is not None
    except FitError as error:
        failure, minimum, suspected = error, surface.minimum(inside[0], 300), True
    if family != "gamma" and link == "identity" and parameters_at_edge(problem, surface, minimum):
        minimum = Easing(problem, surface).along_edge(minimum)
        minimum, curvature = held_at_edge(surface, minimum, parameters_at_edge(problem, surface, minimum))
    else:
        refuse_separated(problem, surface, minimum, suspected)
        if failure is not None:
            raise failure
    found = curvature.coordinates._replace(curve=model.curve)
    return optimum_of(surface, curvature._replace(coordinates=found), minimum.history)


def _starts_in_range(
    problem: Problem, surface: Surface, starts: list[Start], eased: bool
) -> tuple[list[Floats], Surface]:
    """Those that lead to distinct minima, best first, and the surface of the sample on which they were tried."""
    pilot, points = on_sample(surface), [surface.clip(surface.point(start, 1.0)) for start in starts]
    inside = distinct_starts(pilot, list(map(Easing(problem, pilot).into_range, points)) if eased else points)
    if pilot is not surface:
        easing = Easing(problem, surface)
        inside = [
            easing.into_range(point) if eased and not is_inside(surface, point) else point for point in inside[:3]
        ]
        inside = [point for point in inside if is_inside(surface, point)]
    if not inside:
        refuse_not_finite(problem, [problem.model.curve], surface.named(points[0]), "For every value tried, the model")
        bounded = problem.settings.family == "binomial"
        raise FitError(
            f"No values of the parameters were found that keep the mean {'from 0 to 1' if bounded else 'above 0'} in "
            "every row, as the family needs.",
            f"Give `start`, or write the right side inside {'logistic' if bounded else 'exp'}(...).",
        )
    return inside, pilot
