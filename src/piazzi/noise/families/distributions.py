"""The mathematics of each family, as graphs of one row.

y is the response, μ its mean and V(μ) the variance of a row of unit weight. The score is minus half
the deviance's slope along the right side, and the information is its expected curvature.

McCullagh and Nelder (1989), Generalized Linear Models, chapter 2.
"""

from __future__ import annotations

import math
from functools import lru_cache

from piazzi.formula.graph import ONE, ZERO, Node, apply, constant
from piazzi.formula.links import complement, linear_predictor
from piazzi.formula.model import Model
from piazzi.model.loss import Loss
from piazzi.model.problem import Problem

_LONGEST_LOGIT = 600.0  # Beyond it a probability underflows, and the deviance is a straight line.
# A row that the model calls impossible keeps this much information, so that its working residual
# stays within 1e5 and cannot swamp the tests of convergence. The optimum does not depend on it.
_SURPRISE = 1e-10
_NEGLIGIBLE = 1e-8  # An expected count below which 1/μ would freeze a row at the edge of its range.
_SHIFT = 10

Scoring = tuple[Node, Node, Node]  # The score, the root of the information, and the deviance.


class Distribution:
    """The Poisson distribution, which the others vary."""

    name, link = "Poisson", "log"  # The link is that of ~ formulas.
    top = math.inf  # Of the range of the mean.
    discrete = True  # A response can then lie at an end of the range.

    def variance(self, mean: Node) -> Node:
        return mean

    def deviance(self, y: Node, mean: Node) -> Node:
        """Of a row of unit weight, and infinity where the mean is out of range."""
        return 2 * _count_deviance(y, mean)

    def pearson(self, y: Node, mean: Node) -> Node:
        return apply("divz", (y - mean) * (y - mean), self.variance(mean))

    def side(self, y: Node) -> Node:
        """-1 where the response is at the bottom of its range, 1 at the top, and 0 between."""
        return -apply("eq", y, 0)

    def linked_response(self, y: Node, trials: Node) -> Node:
        """The link of a response that is moved off the ends of its range."""
        return apply("log", y + 0.5 / apply("max", trials, 1))

    def on_link(self, y: Node, right: Node) -> Scoring:
        mean = apply("exp", right)
        return y - mean, apply("sqrt", apply("max", mean, _SURPRISE * y + 1e-300)), self.deviance(y, mean)

    def on_mean(self, y: Node, mean: Node, weight: Node) -> Scoring:
        score = self._score(y, mean)
        root = 1 / apply("sqrt", apply("max", self.variance(mean), _NEGLIGIBLE / weight))
        surprise = math.sqrt(_SURPRISE) * apply("abs", score) / apply("sqrt", apply("max", y, 1))
        return score, apply("max", root, surprise), self.deviance(y, mean)

    def _score(self, y: Node, mean: Node) -> Node:
        return apply("divz", y, mean) - 1


class _Binomial(Distribution):
    name, link, top = "binomial", "logit", 1.0

    def variance(self, mean: Node) -> Node:
        return mean * complement(mean)

    def deviance(self, y: Node, mean: Node) -> Node:
        return 2 * (_count_deviance(y, mean) + _count_deviance(1 - y, complement(mean)))

    def side(self, y: Node) -> Node:
        return apply("eq", y, 1) - apply("eq", y, 0)

    def linked_response(self, y: Node, trials: Node) -> Node:
        return apply("log", (trials * y + 0.5) / (trials * (1 - y) + 0.5))

    def on_link(self, y: Node, right: Node) -> Scoring:
        kept = apply("min", apply("max", right, -_LONGEST_LOGIT), _LONGEST_LOGIT)
        odds = apply("exp", kept)
        failure = 1 / (1 + odds)
        success = odds * failure
        score = y * failure - (1 - y) * success
        root = apply("sqrt", apply("max", success * failure, _SURPRISE * apply("abs", score)))
        return score, root, 2 * (_count_deviance(y, success) + _count_deviance(1 - y, failure) - score * (right - kept))

    def _score(self, y: Node, mean: Node) -> Node:
        return apply("divz", y, mean) - apply("divz", 1 - y, complement(mean))


class _Bernoulli(_Binomial):
    """The binomial where every response is 0 or 1. A row then needs one logarithm."""

    def deviance(self, y: Node, mean: Node) -> Node:
        return -2 * apply("where", y, apply("log", mean), apply("log1p", -mean))

    def linked_response(self, y: Node, trials: Node) -> Node:
        return (2 * y - 1) * apply("log", 2 * trials + 1)

    def on_link(self, y: Node, right: Node) -> Scoring:
        side = 2 * y - 1
        against = -side * right  # The log odds of the outcome that was not seen.
        kept = apply("min", apply("max", against, -_LONGEST_LOGIT), _LONGEST_LOGIT)
        odds = apply("exp", kept)
        seen = 1 / (1 + odds)
        doubt = odds * seen
        root = apply("sqrt", doubt * apply("max", seen, _SURPRISE))
        return side * doubt, root, 2 * (apply("log1p", odds) + doubt * (against - kept))


class _Gamma(Distribution):
    name, discrete = "gamma", False

    def variance(self, mean: Node) -> Node:
        return mean * mean

    def deviance(self, y: Node, mean: Node) -> Node:
        return 2 * ((y / mean - 1) - apply("log", y / mean))

    def pearson(self, y: Node, mean: Node) -> Node:
        return ((y - mean) / mean) * ((y - mean) / mean)

    def side(self, y: Node) -> Node:
        return ZERO

    def linked_response(self, y: Node, trials: Node) -> Node:
        return apply("log", y)

    def on_link(self, y: Node, right: Node) -> Scoring:
        mean = apply("exp", right)
        return y / mean - 1, ONE, self.deviance(y, mean)

    def on_mean(self, y: Node, mean: Node, weight: Node) -> Scoring:
        return (y / mean - 1) / mean, 1 / mean, self.deviance(y, mean)


POISSON, BINOMIAL, BERNOULLI, GAMMA = Distribution(), _Binomial(), _Bernoulli(), _Gamma()


@lru_cache(maxsize=512)
def deviance_loss(family: Distribution, link: str, y: Node, right: Node, root_weight: Node) -> Loss:
    """The deviance with its Fisher-scoring weights."""
    weight = root_weight * root_weight
    score, root, deviance = family.on_mean(y, right, weight) if link == "identity" else family.on_link(y, right)
    return Loss(right, score / (root * root), root_weight * root, weight * deviance)


@lru_cache(maxsize=256)
def closing_graphs(family: Distribution, y: Node, right: Node, root_weight: Node, certain: float) -> tuple[Node, Node]:
    """The response's weighted residual; and 1 in any row that is fitted within `certain`, or next to impossible."""
    score, root, _ = family.on_link(y, right)
    residual = score if family.discrete else y - apply("exp", right)
    size = apply("abs", score)
    close = apply("abs", family.side(y)) * apply("lt", size * apply("max", root_weight * root_weight, 1), certain)
    return root_weight * residual, close + apply("lt", root * root, 10 * _SURPRISE * size)


@lru_cache(maxsize=256)
def linked_response(family: Distribution, y: Node, root_weight: Node) -> Node:
    return family.linked_response(y, root_weight * root_weight)


def predictor_of(family: Distribution, model: Model) -> tuple[str, Node]:
    """The link that the model has, and its linear predictor. An equation has one if it spells the link out."""
    inner = model.curve if model.kind == "regression" else linear_predictor(model.curve, family.link)
    return ("identity", model.curve) if inner is None else (family.link, inner)


def is_convex(family: Distribution, problem: Problem) -> bool:
    """Whether the link of the mean is linear in the parameters."""
    link, inner = predictor_of(family, problem.model)
    return link != "identity" and problem.with_sides(problem.model.left, inner).is_linear


def _count_deviance(y: Node, mean: Node) -> Node:
    """y·log(y/μ) - (y - μ), from one rounded ratio so that large counts do not cancel."""
    ratio = apply("divz", y, mean)
    inside = mean * (apply("mulz", ratio, apply("log", ratio)) - (ratio - 1))
    return apply("where", apply("le", 0, mean), inside, math.inf)


@lru_cache(maxsize=256)
def stirling_excess(z: Node) -> Node:
    """log z! - (z·log z - z), which is what a perfectly fitted count z costs in log-likelihood.

    Stirling's series, after a shift for small z, is quicker than lgamma and does not cancel for large z.
    """
    small = apply("lt", z, _SHIFT)
    far = z + _SHIFT * small
    inverse, series = 1 / far, constant(0)
    for coefficient in (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = series * (inverse * inverse) + coefficient
    log_far = apply("log", far)
    rising = math.prod((z + k for k in range(2, _SHIFT + 1)), start=z + 1)
    shifted = far * log_far - _SHIFT - apply("log", rising) - apply("mulz", z, apply("log", z))
    return 0.5 * (math.log(2 * math.pi) + log_far) + series * inverse + apply("where", small, shifted, 0)
