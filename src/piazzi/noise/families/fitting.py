"""Fit a family, choose its dispersion, and put the solution together. Likelihoods are defined as in R."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from piazzi.formula.graph import ONE, ZERO, Node, apply, parameter, substitute
from piazzi.formula.model import HIDDEN
from piazzi.kernels.passes import evaluate
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.problem import Problem
from piazzi.model.sums import totals
from piazzi.noise.families import checks
from piazzi.noise.families.convex import convex_optimum
from piazzi.noise.families.families import LINKS, deviance_loss, mean_of, stirling_excess, unit_deviance, variance_of
from piazzi.noise.families.general import general_optimum
from piazzi.noise.families.objective import convex_predictor, link_of
from piazzi.noise.families.ranges import check_range, is_fraction, refuse_bare_proportions
from piazzi.noise.normal import require_rows_or_penalty
from piazzi.solve.gram_objective import Misfit
from piazzi.solve.objective import Loss
from piazzi.solve.optimum import Optimum
from piazzi.solve.penalty import constant_terms, settle_scale
from piazzi.solve.solution import Finding, Solution, least_squares_solution, rescaled

_AVERAGE = HIDDEN + "average response"


class _Response(NamedTuple):
    """Sums over the response alone."""

    weight: float
    total: float
    saturated: float  # The log-likelihood of a perfect fit; for the gamma family, its part that has no shape in it.
    between: float  # Rows whose response is not a whole number.
    uncounted: float  # Rows that hold no whole number of events, even once multiplied by their weight.
    unrepeated: float  # Rows that are not a whole Poisson count seen a whole number of times.


class Fitted(NamedTuple):
    optimum: Optimum
    loss: Loss  # In the working coordinates.
    mean: Node
    misfit: Misfit
    dof: float

    def spare(self, response: _Response) -> float:
        """The degrees of freedom of the scatter. In a table of frequencies, each repeat of a count has one."""
        return self.dof if response.unrepeated else response.weight - self.optimum.effective

    def dispersion(self, response: _Response) -> float:
        return self.misfit.pearson / spare if (spare := self.spare(response)) > 1e-6 else math.nan


def fit_family(problem: Problem) -> Solution:
    require_rows_or_penalty(problem)
    settings, baseline = problem.settings, baseline_of(problem)
    check_range(problem)
    response = response_of(problem)
    if settings.family == "binomial" and response.between and problem.weights is None and not settings.dispersion:
        refuse_bare_proportions(problem)

    fitted = _fit_at(problem, math.sqrt(settings.dispersion or 1.0), None)
    estimated, findings = needs_estimate(problem, response, fitted)
    if estimated and settings.prior:

        def implied(scale: float) -> float:
            nonlocal fitted
            fitted = _fit_at(problem, scale, fitted.optimum)
            return math.sqrt(seen) if (seen := fitted.dispersion(response)) > 1e-18 else 0.0

        settle_scale(implied, math.sqrt(first) if (first := fitted.dispersion(response)) > 0 else 1.0)
    return family_solution(problem, baseline, response, fitted, estimated, findings)


@lru_cache(maxsize=256)
def _response_graphs(family: str, y: Node, weight: Node, binary: bool) -> list[Node]:
    if family == "gamma":
        return [weight, weight * y, -weight * apply("log", y), ZERO, ZERO, ONE]
    events = weight * y
    if family == "poisson":
        between = is_fraction(y)
        unrepeated = between + is_fraction(weight) + apply("lt", weight, 1)
        return [weight, events, -weight * stirling_excess(y), between, between * is_fraction(events), unrepeated]
    ways = ZERO if binary else stirling_excess(weight) - stirling_excess(events) - stirling_excess(weight * (1 - y))
    # A proportion that was rounded, as 0.33 of 3 trials, still counts events. One of a single trial does not.
    return [weight, events, ways, apply("ne", y * (1 - y), 0), is_fraction(y) * apply("le", weight, 1), ONE]


def response_of(problem: Problem) -> _Response:
    model, family, weight = problem.model, problem.settings.family, prior_weight(problem)
    found = _Response(*totals(model, problem.rows, _response_graphs(family, model.left, weight, True), {}))
    if family == "binomial" and found.between:
        return _Response(*totals(model, problem.rows, _response_graphs(family, model.left, weight, False), {}))
    return found


def prior_weight(problem: Problem) -> Node:
    return ONE if problem.weights is None else problem.weights.node


@lru_cache(maxsize=256)
def misfit_graphs(family: str, y: Node, mean: Node, loss: Loss, weight: Node) -> list[Node]:
    assert loss.term is not None
    residual = y - mean
    if family == "gamma":
        pearson = (residual / mean) * (residual / mean)
    else:
        pearson = apply("divz", residual * residual, variance_of(family, mean))
    return [loss.term, weight * pearson, weight * residual * residual]


def _fit_at(problem: Problem, scale: float, earlier: Optimum | None) -> Fitted:
    model, family = problem.model, problem.settings.family
    if (predictor := convex_predictor(problem)) is None:
        link, optimum = "identity", general_optimum(problem, scale, earlier)
    else:
        link, optimum = LINKS[family], convex_optimum(problem, predictor, LINKS[family], scale)
    user, working = optimum.user, optimum.working
    loss = deviance_loss(family, link, model.left, working.curve, problem.root_weight)
    mean = mean_of(working.curve, link)
    if link != link_of(problem):
        optimum = optimum._replace(user=user._replace(curve=model.curve), working=working._replace(curve=mean))
    nodes = misfit_graphs(family, model.left, mean, loss, prior_weight(problem))
    sums = optimum.sums or totals(model, problem.rows, nodes, working.values)
    return Fitted(optimum, loss, mean, Misfit(*sums), problem.rows.count - optimum.effective)


def needs_estimate(problem: Problem, response: _Response, fitted: Fitted) -> tuple[bool, tuple[Finding, ...]]:
    """Whether the dispersion is taken from the residuals, and what there is to say about it."""
    family, given, seen = problem.settings.family, problem.settings.dispersion, fitted.dispersion(response)
    if family == "gamma":
        return given is None, ()
    if family == "binomial" and not response.between:  # Zeros and ones can scatter in only one way.
        return False, ()
    if response.uncounted and given is None:
        message = (
            "The response does not hold whole counts, so the family gives only the shape of its variance. The size "
            f"is estimated from the residuals (dispersion {seen:.3g}); dispersion=1 takes the values as counts."
        )
        return True, (Finding("not_counts", message),)
    values = fitted.optimum.working.values
    repeats = None if response.unrepeated else response.weight
    if (given or 1.0) > 1 or not checks.is_overdispersed(
        problem, fitted.mean, values, seen, fitted.spare(response), repeats
    ):
        return False, ()
    cause = f"The counts vary {seen:.3g} times as much as the {family.replace('p', 'P')} family allows"
    effect = (
        "for the given dispersion are too small" if given else f"are scaled by √{seen:.3g}. dispersion=1 turns that off"
    )
    message = f"{cause}, so the standard errors {effect}."
    return given is None, (Finding("overdispersion", message),)


def family_solution(
    problem: Problem, baseline: Baseline, response: _Response, fitted: Fitted, estimated: bool,
    findings: tuple[Finding, ...],
) -> Solution:  # fmt: skip
    settings, optimum, misfit = problem.settings, fitted.optimum, fitted.misfit
    penalised = bool(settings.prior or settings.ridge)
    dispersion = fitted.dispersion(response) if estimated else settings.dispersion or 1.0
    deviance, null_deviance = max(misfit.deviance, 0.0), _null_deviance(problem, response)
    figures = {"deviance": deviance}
    if _nests_a_constant(problem):
        figures["null_deviance"] = null_deviance
    figures["dispersion"] = dispersion
    if penalised:
        figures["effective_parameters"] = optimum.effective
    if problem.model.predictors and fitted.dof > 0 and dispersion > 0 and null_deviance > 0:
        # One count where next to none was expected inflates Pearson's dispersion, but not the deviance.
        yardstick = min(dispersion, max(deviance / fitted.dof, 1.0))
        found = (
            checks.poor_fit((null_deviance - deviance) / yardstick, optimum.effective - 1),
            None if penalised else checks.residual_pattern(problem, fitted.loss, optimum.working, dispersion),
        )
        findings += tuple(finding for finding in found if finding)

    gamma = settings.family == "gamma"
    shortfall = _gamma_loglik(response, deviance, settings.dispersion) if gamma else -deviance / 2
    solution = least_squares_solution(
        problem, optimum.user, optimum.working, misfit.rss, baseline, optimum.history, optimum.pinned,
        optimum.findings + findings,
    )._replace(
        dof=fitted.dof,
        loglik=response.saturated + shortfall,
        counted=optimum.effective + (gamma and estimated),
        link=link_of(problem),
        figures=figures,
    )  # fmt: skip
    errors = "posterior" if penalised else "from the expected information" + " at Firth's estimates" * settings.firth
    if estimated or settings.dispersion:
        errors += f", scaled by the {'Pearson' if estimated else 'given'} dispersion"
    return rescaled(problem, solution, math.sqrt(dispersion), not estimated, errors)


@lru_cache(maxsize=256)
def _null_graph(family: str, y: Node, weight: Node) -> Node:
    return weight * unit_deviance(family, y, parameter(_AVERAGE))


def _null_deviance(problem: Problem, response: _Response) -> float:
    node = _null_graph(problem.settings.family, problem.model.left, prior_weight(problem))
    return max(totals(problem.model, problem.rows, [node], {_AVERAGE: response.total / response.weight})[0], 0.0)


def _nests_a_constant(problem: Problem) -> bool:
    """Whether a constant mean is the null model, as it is not with an offset or without an intercept."""
    model = problem.model
    if model.kind != "regression":
        return True
    return bool(constant_terms(problem)) and _has_no_offset(model.curve, model.parameters)


@lru_cache(maxsize=256)
def _has_no_offset(curve: Node, parameters: tuple[str, ...]) -> bool:
    return substitute(curve, {parameter(name): ZERO for name in parameters}) is ZERO


def _gamma_loglik(response: _Response, deviance: float, dispersion: float | None) -> float:
    """The part that depends on the shape, which R takes to be the total weight over the deviance."""
    if not (dispersion or deviance):
        return math.inf
    shape = 1 / dispersion if dispersion else response.weight / deviance
    excess = float(evaluate([stirling_excess(parameter("shape"))], values={"shape": shape})[0, 0])
    return response.weight * (math.log(shape) - excess) - shape * deviance / 2
