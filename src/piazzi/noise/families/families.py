"""The mathematics of each family, as graphs of one row.

y is the response, μ its mean and V(μ) the variance of a row of unit weight. The score is minus half
the deviance's slope along the right side, and the information is its expected curvature.

McCullagh and Nelder (1989), Generalized Linear Models, chapter 2.
"""

from __future__ import annotations

import math
from functools import lru_cache

from piazzi.formula.graph import ONE, Node, apply, constant
from piazzi.solve.objective import Loss

LINKS = {"binomial": "logit", "poisson": "log", "gamma": "log"}  # Those of ~ formulas.

LONGEST_LOGIT = 600.0  # Beyond it a probability underflows, and the deviance is a straight line.
# A row that the model calls impossible keeps this much information, so that its working residual
# stays within 1e5 and cannot swamp the tests of convergence. The optimum does not depend on it.
_SURPRISE = 1e-10
_NEGLIGIBLE = 1e-8  # An expected count below which 1/μ would freeze a row at the edge of its range.
_SHIFT = 10


def variance_of(family: str, mean: Node) -> Node:
    """V(μ): a row's variance is this, times the dispersion, divided by its weight."""
    if family == "binomial":
        return mean * complement(mean)
    return mean if family == "poisson" else mean * mean if family == "gamma" else ONE


def complement(mean: Node) -> Node:
    """1 - μ, in a form that keeps its digits near μ = 1 where the graph shows one."""
    if (logit := linear_predictor(mean, "logit")) is not None:
        return apply("logistic", -logit)
    return mean.args[1] if mean.op == "sub" and mean.args[0] is ONE else 1 - mean


def linear_predictor(mean: Node, link: str) -> Node | None:
    """u, if the mean is written as the inverse link of u."""
    if mean.op == ("logistic" if link == "logit" else "exp"):
        return mean.args[0]
    if link == "logit" and mean.op in ("div", "divz") and mean.args[1].op == "add" and ONE in mean.args[1].args:
        top, (first, second) = mean.args[0], mean.args[1].args
        odds = second if first is ONE else first
        if odds.op == "exp" and top in (ONE, odds):
            return -odds.args[0] if top is ONE else odds.args[0]
    return None


def mean_of(right: Node, link: str) -> Node:
    """The mean, given the right side."""
    return right if link == "identity" else apply("logistic" if link == "logit" else "exp", right)


def unit_deviance(family: str, y: Node, mean: Node) -> Node:
    """The deviance of a row of unit weight, and infinity where the mean is outside the family's range."""
    if family == "gamma":
        ratio = y / mean
        return 2 * ((ratio - 1) - apply("log", ratio))
    if family == "poisson":
        return 2 * _count_deviance(y, mean)
    if family == "binomial":
        return 2 * (_count_deviance(y, mean) + _count_deviance(1 - y, complement(mean)))
    return (y - mean) * (y - mean)


def _count_deviance(y: Node, mean: Node) -> Node:
    """y·log(y/μ) - (y - μ), from one rounded ratio so that large counts do not cancel."""
    ratio = apply("divz", y, mean)
    inside = mean * (apply("mulz", ratio, apply("log", ratio)) - (ratio - 1))
    return apply("where", apply("le", 0, mean), inside, math.inf)


@lru_cache(maxsize=512)
def deviance_loss(family: str, link: str, y: Node, right: Node, root_weight: Node) -> Loss:
    """The deviance with its Fisher-scoring weights."""
    weight = root_weight * root_weight
    if link == "identity":
        score, root, loss = _on_the_mean(family, y, right, weight)
    elif link == "logit":
        score, root, loss = _on_the_logit(y, right)
    else:
        mean = apply("exp", right)
        loss = unit_deviance(family, y, mean)
        if family == "gamma":
            score, root = y / mean - 1, ONE
        else:
            score, root = y - mean, apply("sqrt", apply("max", mean, _SURPRISE * y + 1e-300))
    return Loss(right, score / (root * root), root_weight * root, weight * loss)


def _on_the_logit(y: Node, logit: Node) -> tuple[Node, Node, Node]:
    """The score, the root of the information, and the deviance."""
    kept = apply("min", apply("max", logit, -LONGEST_LOGIT), LONGEST_LOGIT)
    odds = apply("exp", kept)
    failure = 1 / (1 + odds)
    success = odds * failure
    score = y * failure - (1 - y) * success
    root = apply("sqrt", apply("max", success * failure, _SURPRISE * apply("abs", score)))
    return score, root, 2 * (_count_deviance(y, success) + _count_deviance(1 - y, failure) - score * (logit - kept))


def _on_the_mean(family: str, y: Node, mean: Node, weight: Node) -> tuple[Node, Node, Node]:
    loss = unit_deviance(family, y, mean)
    if family == "gamma":
        return (y / mean - 1) / mean, 1 / mean, loss
    score = apply("divz", y, mean) - (apply("divz", 1 - y, complement(mean)) if family == "binomial" else 1)
    root = 1 / apply("sqrt", apply("max", variance_of(family, mean), _NEGLIGIBLE / weight))
    surprise = math.sqrt(_SURPRISE) * apply("abs", score) / apply("sqrt", apply("max", y, 1))
    return score, apply("max", root, surprise), loss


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
