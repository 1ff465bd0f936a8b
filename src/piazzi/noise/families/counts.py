"""The Poisson and binomial families. A proportion or a rate is a count over its weight."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.graph import ONE, Node, apply
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import Names
from piazzi.model.problem import Problem
from piazzi.model.sums import totals
from piazzi.noise.base import NewMeans
from piazzi.noise.evidence import Evidence, Scatter
from piazzi.noise.families.distributions import (
    BERNOULLI,
    BINOMIAL,
    POISSON,
    Distribution,
    is_convex,
    predictor_of,
    stirling_excess,
)
from piazzi.noise.families.family import Family, ResponseSums, row_weight
from piazzi.noise.families.firth import firth_objective
from piazzi.noise.families.ranges import is_fraction, refuse_bare_proportions
from piazzi.noise.resampling import Influence, Resampler
from piazzi.solve.objective import Objective
from piazzi.solve.solution import Solution


class Counts(Family):
    discrete = True

    def chance_of_at_most(self, count: Floats, mean: Floats, weight: Floats, stretch: Floats) -> Floats:
        """The distribution function of a count whose variance is `stretch` times the family's."""
        raise NotImplementedError

    def reading_limits(
        self, solution: Solution, mean: NewMeans, root_weight: Floats, whole: bool
    ) -> tuple[Floats, Floats]:
        """A count follows its own distribution, stretched by the dispersion and by the variance of its mean."""
        from scipy import special

        (centre, error, least, most, critical), weight = mean, root_weight * root_weight
        if not whole:  # The limits of the score test, as in Wilson's interval.
            scatter = critical * self.reading_deviation(solution, centre) / root_weight
            return centre - np.hypot(scatter, centre - least), centre + np.hypot(scatter, most - centre)
        top, dispersion, tail = self.support[1], solution.scale**2, float(special.ndtr(-critical))
        variance = centre * (1 - centre / top)
        stretch = dispersion + np.where(variance > 0, weight * error * error / variance, 0.0)
        stretch = np.minimum(stretch, np.maximum(top * weight, dispersion))  # No proportion varies more than one trial.
        far = weight * centre + (critical + 3) * (np.sqrt(stretch * weight * variance) + critical * stretch)
        far = np.where(variance >= 0, np.ceil(np.minimum(far, top * weight)), math.nan)
        chances = partial(self.chance_of_at_most, mean=centre, weight=weight, stretch=stretch)
        low, high = (_least_count(chances, chance, far) for chance in (tail, 1 - tail))
        # Where the mean is hardly known, two moments say too little: a reading may be anything that the mean may be.
        low, high = np.minimum(low, np.ceil(least * weight)), np.maximum(high, np.floor(most * weight))
        return low / weight, np.minimum(high / weight, top)


class Poisson(Counts):
    chosen_by, distribution = ('family="poisson"',), POISSON

    @staticmethod
    @lru_cache(maxsize=256)
    def response_graphs(y: Node, weight: Node) -> ResponseSums:
        fraction, events = is_fraction(y), weight * y
        unrepeated = fraction + is_fraction(weight) + apply("lt", weight, 1)
        return ResponseSums(weight, events, ONE, fraction * is_fraction(events), unrepeated)

    def loglik(self, problem: Problem, response: ResponseSums, deviance: float) -> float:
        return -totals(problem, [row_weight(problem) * stirling_excess(problem.model.left)], {}).item() - deviance / 2

    def simulate(self, random: np.random.Generator, mean: Floats, size: Floats) -> Floats:
        return random.poisson(np.minimum(size * mean, 1e18)) / size

    def chance_of_at_most(self, count: Floats, mean: Floats, weight: Floats, stretch: Floats) -> Floats:
        from scipy import special

        return special.gammaincc((count + 0.5) / stretch + 0.5, weight * mean / stretch)


class Binomial(Counts):
    chosen_by: ClassVar[Names] = ('family="binomial"',)
    distribution, support = BINOMIAL, (0, 1)

    @staticmethod
    @lru_cache(maxsize=256)
    def response_graphs(y: Node, weight: Node) -> ResponseSums:
        # A proportion that was rounded, as 0.33 of 3 trials, still counts events. One of a single trial does not.
        return ResponseSums(
            weight, weight * y, apply("ne", y * (1 - y), 0), is_fraction(y) * apply("le", weight, 1), ONE
        )

    def simplest(self, response: ResponseSums) -> Distribution:
        return BINOMIAL if np.count_nonzero(response.between) else BERNOULLI

    def validate(self, problem: Problem) -> None:
        super().validate(problem)
        if self._needs_whole_responses(problem):
            refuse_bare_proportions(problem)

    def scatter(self, evidence: Evidence) -> Scatter:
        scatter = super().scatter(evidence)
        refused = scatter.estimated & self._needs_whole_responses(evidence.problem)
        return scatter._replace(dispersion=np.where(refused, math.nan, scatter.dispersion))

    def loglik(self, problem: Problem, response: ResponseSums, deviance: float) -> float:
        y, trials = problem.model.left, row_weight(problem)
        if self.simplest(response) is BERNOULLI:
            return -deviance / 2
        ways = stirling_excess(trials) - stirling_excess(trials * y) - stirling_excess(trials * (1 - y))
        return totals(problem, [ways], {}).item() - deviance / 2

    def simulate(self, random: np.random.Generator, mean: Floats, size: Floats) -> Floats:
        trials = np.maximum(size.round(), 1.0)
        drawn = random.binomial(trials.astype(np.int64), mean) / trials
        # A fractional number of trials has no binomial, but a beta distribution has the same mean and variance.
        between = (size > 1) & (np.abs(size - trials) > 1e-6 * size) & (mean > 0) & (mean < 1)
        inner, spare = np.broadcast_to(mean, size.shape)[between], size[between] - 1
        drawn[between] = random.beta(inner * spare, (1 - inner) * spare)
        return drawn

    def chance_of_at_most(self, count: Floats, mean: Floats, weight: Floats, stretch: Floats) -> Floats:
        from scipy import special

        return special.betainc((weight - count - 0.5) / stretch + 0.5, (count + 0.5) / stretch + 0.5, 1 - mean)

    def _needs_whole_responses(self, problem: Problem) -> bool:
        return problem.weights is None and not self.options.dispersion


class Firth(Binomial):
    chosen_by, takes, needs = ("firth",), ("weights", "bounds", "dispersion"), ('family="binomial"',)
    batches = rankable = False
    has_scores = False

    def validate(self, problem: Problem) -> None:
        if not is_convex(BINOMIAL, problem):
            remedy = "Write a ~ formula or y = logistic(a + b*x), or use `prior` instead."
            raise FormulaError("firth needs a model whose logit is linear in its parameters.", remedy)
        super().validate(problem)

    def objective(self, problem: Problem, solution: Solution) -> Objective:
        return firth_objective(problem, predictor_of(BINOMIAL, problem.model)[1])

    def resampler(self, solution: Solution, rows: Influence, root_weight: Floats) -> Resampler:
        cause = "Firth's estimates stay finite however well a resample separates, so their spread is too narrow."
        raise FormulaError(cause, 'Use method="profile".')


def _least_count(distribution: Callable[[Floats], Floats], chance: float, most: Floats) -> Floats:
    """The least whole number, up to `most`, at which the distribution function reaches this chance."""
    below, above = np.full(len(most), -1.0), most
    for _ in range(64):
        open_ended = above - below > 1
        if not open_ended.any():
            break
        middle = np.floor((below + above) / 2)
        reached = distribution(middle) >= chance
        below, above = np.where(open_ended & ~reached, middle, below), np.where(open_ended & reached, middle, above)
    return above
