"""What the exponential families share: their optimum, dispersion, solution and checks. Likelihoods are as in R."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, parameter, substitute
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.links import linear_predictor, mean_of
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.baseline import Baseline
from piazzi.model.loss import Loss, squares
from piazzi.model.parameters import Names
from piazzi.model.penalty import constant_terms
from piazzi.model.problem import Problem
from piazzi.model.sums import totals
from piazzi.noise.assumptions.serial import dependence
from piazzi.noise.base import Noise
from piazzi.noise.checks import MOST_PROJECTED, RARE, poor_fit, residual_pattern, score_test
from piazzi.noise.evidence import Check, Evidence, Fitted, OneFit, Scatter, evidence_of, failures
from piazzi.noise.families.barrier import Barrier, EdgeObjective
from piazzi.noise.families.convex import convex_optimum
from piazzi.noise.families.distributions import Distribution, deviance_loss, is_convex, linked_response, predictor_of
from piazzi.noise.families.general import equation_optimum, family_penalty
from piazzi.noise.families.ranges import check_range
from piazzi.noise.families.separation import is_certain
from piazzi.noise.resampling import Influence, Resampler
from piazzi.solve.acceptance import ordered_residual
from piazzi.solve.fixed_point import settled_scale
from piazzi.solve.gram_objective import Misfit
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.optimum import Finding, Optimum
from piazzi.solve.solution import Errors, Solution, solution_at

_AVERAGE, _REPEATED = HIDDEN + "average response", HIDDEN + "repeated"
_CLEARLY = 1.2  # With very many rows, a dispersion too small to matter is still significant.
_PATTERN = ", so the model misses something. Try another term or another curve."


class ResponseSums(NamedTuple):
    """Over the response alone: graphs to be summed, or their sums with an entry per curve."""

    weight: Any
    total: Any
    between: Any  # Rows whose response could scatter in more than one way, as 0 and 1 cannot.
    uncounted: Any  # Rows that hold no whole number of events, even once multiplied by their weight.
    unrepeated: Any  # Rows that are not a whole Poisson count seen a whole number of times.


class Family(Noise):
    takes: ClassVar[Names] = ("weights", "bounds", "prior", "ridge", "dispersion")
    batches = True
    support = (0, math.inf)
    distribution: ClassVar[Distribution]

    @staticmethod
    def response_graphs(y: Node, weight: Node) -> ResponseSums:
        raise NotImplementedError

    def simplest(self, response: ResponseSums) -> Distribution:
        """The form of the distribution that is quickest for such a response."""
        return self.distribution

    def loglik(self, problem: Problem, response: ResponseSums, deviance: float) -> float:
        raise NotImplementedError

    def link(self, model: Model) -> str:
        """An equation gives the mean itself; a ~ formula gives it through the family's link."""
        return self.distribution.link if model.kind == "regression" else "identity"

    def loss(self, problem: Problem, curve: Node) -> Loss:
        return deviance_loss(
            self.distribution, self.link(problem.model), problem.model.left, curve, problem.root_weight
        )

    def variance(self, mean: Node) -> Node:
        return self.distribution.variance(mean)

    def cost_name(self, problem: Problem) -> str:
        return "deviance"

    def validate(self, problem: Problem) -> None:
        check_range(self.distribution, problem)

    def solve(self, problem: Problem, baseline: Baseline) -> Solution:
        response = self._response(OneFit(problem, {}), problem)
        optimum, misfit = self._mode(problem, response, math.sqrt(self.options.dispersion or 1.0), None)
        solution = self._solution(problem, optimum, baseline, response, misfit)
        if solution.known_scale or not problem.parameters.prior:
            return solution

        def implied(scale: float) -> float:
            nonlocal optimum, solution
            optimum, misfit = self._mode(problem, response, scale, optimum)
            solution = self._solution(problem, optimum, baseline, response, misfit, estimated=True)
            return solution.scale if solution.scale > 1e-9 else scale

        settled_scale(implied, solution.scale if solution.scale > 0 else 1.0)
        return solution

    def solution(self, problem: Problem, optimum: Optimum, baseline: Baseline) -> Solution:
        return self._solution(problem, optimum, baseline, self._response(OneFit(problem, {}), problem), None)

    def losses(self, problem: Problem) -> tuple[Loss, Loss]:
        family, (left, weight) = self.distribution, (problem.model.left, problem.root_weight)
        link, inner = predictor_of(family, problem.model)
        pilot = (
            (linked_response(family, left, weight), inner)
            if is_convex(family, problem)
            else (left, problem.model.curve)
        )
        return deviance_loss(family, link, left, inner, weight), squares(*pilot, weight)

    def certainty(self, problem: Problem, curve: Node) -> Node:
        return is_certain(self.distribution, problem, mean_of(curve, self.link(problem.model)))

    def scatter(self, evidence: Evidence) -> Scatter:
        pearson = evidence.fitted.totals(_misfit_graphs(self, evidence.problem, evidence.curve)[1:2])[0]
        return self._scatter(evidence, self._response(evidence.fitted, evidence.problem), pearson)

    def null_cost(self, evidence: Evidence, tss: Floats) -> Floats:
        return self._null_deviance(evidence, self._response(evidence.fitted, evidence.problem))

    def checks(self, evidence: Evidence, null_cost: Floats, dispersion: Floats) -> Iterator[Check]:
        problem, deviance, judged = evidence.problem, evidence.cost, (dispersion > 1e-20) & (null_cost > 0)
        if not problem.model.predictors:
            return
        # One count where next to none was expected inflates Pearson's dispersion, but not the deviance.
        gain = (null_cost - deviance) / np.minimum(dispersion, np.maximum(deviance / evidence.dof, 1.0))
        yield poor_fit(np.where(judged, gain, math.inf), evidence.nobs - evidence.dof - 1, math.inf, False)
        if problem.parameters.penalised or evidence.dof[0] < 6:
            return
        loss = self.loss(problem, evidence.curve)
        free = evidence.free if len(evidence.free) <= MOST_PROJECTED else ()
        key = ordered_residual(problem.model, loss.curve, loss.weight)[0]
        nodes = [key, loss.weight, loss.weight * loss.residual, *jacobian_of(loss.curve, free, loss.weight)]
        if (values := evidence.fitted.sampled(nodes)) is not None:
            yield residual_pattern(
                problem, judged & score_test(values[0], values[1], values[2], values[3:], dispersion), _PATTERN
            )
        yield from (Check(judged & failed, finding) for failed, finding in dependence(evidence, loss))

    def objective(self, problem: Problem, solution: Solution) -> Objective:
        family, loss = self.distribution, self.loss(problem, problem.model.curve)
        penalty = family_penalty(family, problem, solution.scale)
        plain = objective_of(problem, loss, penalty=penalty)
        # A mean can reach an end of its range only if it has no link, and only where the response is there too.
        if predictor_of(family, problem.model)[0] == "identity" and self.discrete:
            response = evaluate([problem.model.left], problem.rows.sample(SAMPLE))
            if np.isin(response, self.support).any():
                return EdgeObjective.of(problem, loss, penalty=penalty, barrier=Barrier(family, problem, plain))
        return plain

    def resampler(self, solution: Solution, rows: Influence, root_weight: Floats) -> Resampler:
        def draw(random: np.random.Generator, stretches: Floats) -> Floats:
            return self.simulate(random, rows.fitted, (root_weight / (solution.scale * stretches)) ** 2)

        return Resampler(0.0, draw, solution.scale_dof)

    def simulate(self, random: np.random.Generator, mean: Floats, size: Floats) -> Floats:
        """Responses with this mean. `size` is each one's weight over the dispersion."""
        raise NotImplementedError

    def reading_deviation(self, solution: Solution, mean: Floats) -> Floats:
        return solution.scale * np.sqrt(evaluate([self.variance(column("mean"))], Rows({"mean": mean}, len(mean)))[0])

    def _mode(
        self, problem: Problem, response: ResponseSums, scale: float, earlier: Optimum | None
    ) -> tuple[Optimum, Misfit | None]:
        family, model = self.distribution, problem.model
        if not is_convex(family, problem):
            return equation_optimum(family, problem, scale, earlier), None
        linear = problem.with_sides(model.left, predictor_of(family, model)[1])
        optimum, misfit = convex_optimum(self.simplest(response), linear, scale, self.options.firth)
        if self.link(model) == "identity":  # The equation spells the link out.
            working = optimum.working._replace(curve=mean_of(optimum.working.curve, family.link))
            optimum = optimum._replace(user=optimum.user._replace(curve=model.curve), working=working)
        return optimum, misfit

    def _response(self, fitted: Fitted, problem: Problem) -> ResponseSums:
        return ResponseSums(*fitted.totals(self.response_graphs(problem.model.left, row_weight(problem))))

    def _null_deviance(self, evidence: Evidence, response: ResponseSums) -> Floats:
        node = _null_graph(self.simplest(response), evidence.problem.model.left, row_weight(evidence.problem))
        return np.maximum(evidence.fitted.totals([node], {_AVERAGE: response.total / response.weight})[0], 0.0)

    def _scatter(self, evidence: Evidence, response: ResponseSums, pearson: Floats, always: bool = False) -> Scatter:
        """The dispersion is estimated for the gamma family, and for counts that are not whole or that vary too much."""
        given = self.options.dispersion
        if self.discrete and not (always or np.count_nonzero(response.between + response.uncounted)):
            return Scatter(np.full(len(pearson), given or 1.0), np.zeros(len(pearson), dtype=bool))
        # In a table of frequencies, each repeat of a count has a degree of freedom.
        spare = np.where(response.unrepeated, evidence.dof, response.weight - (evidence.nobs - evidence.dof))
        seen = pearson / np.where(spare > 1e-6, spare, math.nan)
        fractional = (response.uncounted > 0) & (given is None)
        wide = (response.between > 0) & ~fractional & (seen > _CLEARLY) & ((given or 1.0) <= 1)
        if np.count_nonzero(wide):
            wide &= self._is_overdispersed(evidence, response, spare)
        estimated = (wide | fractional | (always or not self.discrete)) & (given is None)
        uncounted = (
            "The response does not hold whole counts, so the family gives only the shape of its variance. The size "
            f"is estimated from the residuals (dispersion {seen[0]:.3g}); dispersion=1 takes the values as counts."
        )
        effect = (
            "for the given dispersion are too small"
            if given
            else f"are scaled by sqrt({seen[0]:.3g}). dispersion=1 turns that off"
        )
        varied = f"The counts vary {seen[0]:.3g} times as much as the {self.distribution.name} family allows"
        checks = (
            Check(fractional, Finding("not_counts", uncounted)),
            Check(wide, Finding("overdispersion", f"{varied}, so the standard errors {effect}.")),
        )
        return Scatter(np.where(estimated, seen, given or 1.0), estimated, checks)

    def _is_overdispersed(self, evidence: Evidence, response: ResponseSums, spare: Floats) -> np.ndarray:
        """Pearson's test, made safe for small counts.

        Rows that expect far less than one count are weighed down, since a single count there would
        decide the sum. Its mean and variance are then matched to a χ² distribution. Satterthwaite (1946).
        """
        from scipy import special

        problem, repeated = evidence.problem, response.unrepeated == 0
        mean, repeats = mean_of(evidence.curve, self.link(problem.model)), parameter(_REPEATED)
        weight, times = (apply("where", repeats, *pair) for pair in itertools.permutations([ONE, row_weight(problem)]))
        variance, residual = self.variance(mean), problem.model.left - mean
        damping = weight / (weight * variance + 0.25)
        share, kurtosis = variance * damping, damping * (1 - 6 * variance if self.is_probability else 1) / weight
        nodes = [
            times * node for node in (weight * residual * residual * damping, share, share * (2 * share + kurtosis))
        ]
        seen, expected, spread = evidence.fitted.totals(nodes, {_REPEATED: repeated * 1.0})
        kept = spare / np.where(repeated, response.weight, evidence.nobs)
        with np.errstate(all="ignore"):
            ratio, degrees = seen / (kept * expected), 2 * kept * expected * expected / spread
            return (ratio > _CLEARLY) & (spread > 0) & (special.chdtrc(degrees, degrees * ratio) < RARE)

    def _solution(
        self, problem: Problem, optimum: Optimum, baseline: Baseline, response: ResponseSums, misfit: Misfit | None,
        estimated: bool = False,
    ) -> Solution:  # fmt: skip
        """With `estimated`, the dispersion is taken from the residuals whatever the tests now say."""
        at, given = optimum.working, self.options.dispersion
        misfit = misfit or Misfit(*totals(problem, _misfit_graphs(self, problem, at.curve), at.values).tolist())
        deviance = max(misfit.deviance, 0.0)
        evidence = evidence_of(problem, at, baseline.nobs, baseline.nobs - optimum.effective, deviance)
        scatter = self._scatter(evidence, response, np.array([misfit.pearson]), estimated)
        dispersion, estimated = scatter.dispersion.item(), bool(scatter.estimated.item())
        null_deviance = self._null_deviance(evidence, response).item()
        figures = {"deviance": deviance, "null_deviance": null_deviance, "dispersion": dispersion}
        if not _nests_a_constant(problem):
            del figures["null_deviance"]
        words = "from the expected information" + " at Firth's estimates" * self.options.firth
        words = "posterior" if problem.parameters.penalised else words
        if estimated or given:
            words += f", scaled by the {'Pearson' if estimated else 'given'} dispersion"
        return solution_at(
            problem, optimum, baseline, Errors(math.sqrt(dispersion), not estimated, words), misfit.rss,
            self.loglik(problem, response, deviance), scales=estimated and not self.discrete,
            findings=failures(scatter.checks), figures=figures, link=self.link(problem.model), null_cost=null_deviance,
        )  # fmt: skip


def row_weight(problem: Problem) -> Node:
    """The trials or repeats that a row stands for."""
    return ONE if problem.weights is None else problem.weights.node


def _misfit_graphs(noise: Family, problem: Problem, curve: Node) -> list[Node]:
    mean = mean_of(curve, noise.link(problem.model))
    return _misfit_of_mean(noise.distribution, problem.model.left, mean, row_weight(problem))


@lru_cache(maxsize=256)
def _misfit_of_mean(family: Distribution, y: Node, mean: Node, weight: Node) -> list[Node]:
    """The terms of the deviance, of Pearson's χ² and of the RSS."""
    inner = linear_predictor(mean, family.link)
    deviance = family.deviance(y, mean) if inner is None else family.on_link(y, inner)[2]
    return [weight * deviance, weight * family.pearson(y, mean), weight * (y - mean) * (y - mean)]


@lru_cache(maxsize=256)
def _null_graph(family: Distribution, y: Node, weight: Node) -> Node:
    return weight * family.deviance(y, parameter(_AVERAGE))


def _nests_a_constant(problem: Problem) -> bool:
    """Whether a constant mean is the null model, as it is not with an offset or without an intercept."""
    model = problem.model
    return model.kind != "regression" or (bool(constant_terms(problem)) and _has_no_offset(model))


@lru_cache(maxsize=256)
def _has_no_offset(model: Model) -> bool:
    return substitute(model.curve, {parameter(name): ZERO for name in model.parameters}) is ZERO
