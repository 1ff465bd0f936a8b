"""Checks of the residuals that the solver and the verdict share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from piazzi.formula.graph import Node, column
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats
from piazzi.kernels.pattern import serial_score
from piazzi.model.domain import evaluate_model
from piazzi.model.problem import SAMPLE, Problem


@lru_cache(maxsize=512)
def keyed_graphs(model: Model, curve: Node, mean: Node, weight: Node) -> tuple[Node, Node]:
    return column(model.predictors[0]) if len(model.predictors) == 1 else curve, weight * (model.left - mean)


def keyed_residuals(problem: Problem, curve: Node, mean: Node, weight: Node, values: Mapping[str, float]) -> Floats:
    """For a sample of the rows: the only predictor (or else the curve), and the weighted residual."""
    model = problem.model
    return evaluate_model(model, keyed_graphs(model, curve, mean, weight), problem.rows.sample(SAMPLE), values)


def pattern_score(keyed: Floats) -> float:
    """About standard normal for independent residuals, and large where neighbours err together."""
    score = serial_score(keyed)
    return serial_score(np.take(keyed, np.argsort(keyed[0]), axis=1)) if math.isnan(score) else score


def is_rounding(rss: float, size: float) -> bool:
    """Whether the residuals are so small beside the response that only arithmetic made them."""
    return rss <= 1e-24 * size


def mean_score(rss: float, tss: float, count: int, unknowns: float) -> float:
    """The F statistic of the fit against the mean."""
    if count <= unknowns or rss <= 0:
        return math.inf
    return (tss - rss) / max(unknowns - 1, 1) / (rss / (count - unknowns))


def beats_the_mean(rss: float, tss: float, count: int, unknowns: float, searched: bool) -> bool:
    """By an F test. A search can place a peak or a frequency wherever the noise suits it, so it has to show more."""
    score = mean_score(rss, tss, count, unknowns)
    if score > 100 and count > unknowns + 10:
        return True
    from scipy import special

    threshold = 0.05 / (max((count - unknowns) / 2, 1) if searched else 1)
    return bool(score > 0 and special.fdtrc(max(unknowns - 1, 1), count - unknowns, score) <= threshold)
