"""When a least-squares minimum leaves no reason to look for a better one.

The rules take numbers or arrays alike, so that single fits, batches and joint fits share them.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from piazzi.formula.graph import Node, column
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats
from piazzi.kernels.pattern import serial_score
from piazzi.kernels.rows import SAMPLE
from piazzi.model.baseline import Baseline, is_rounding
from piazzi.model.problem import Problem
from piazzi.solve.objective import Layout, Objective
from piazzi.solve.optimum import Optimum

_SUSPECT_PATTERN = 2.5  # Lower than the verdict's threshold: a needless search costs only time.
_POOR_SHARE = 0.5
_FEW_ROWS = 25


def explains(layout: Layout, rss: Any, tss: Any, size: Any, count: Any, pattern: Any, searched: bool = False) -> Any:
    """Whether so little is left, and with so little pattern in it, that no other minimum could do much better.

    `size` is the response's sum of squares. Unless the minimum was `searched` for, more is asked: a wrong frequency
    or a misplaced step can leave residuals like noise, and a few rows cannot show a pattern.
    """
    share = _POOR_SHARE
    if not searched:
        share = 0.0 if layout.jumps else 0.02 if layout.periodic else share - 0.45 * (count < _FEW_ROWS)
    return (share > 0) & (is_rounding(rss, size) | ((rss < share * tss) & (pattern <= _SUSPECT_PATTERN)))


def visibility(cost: Any, count: Any, size: Any) -> Any:
    """A change in the curve smaller than this is lost in the noise or in rounding."""
    return (1e-4 * abs(cost) / count + 1e-18 * size) ** 0.5


def faint(objective: Objective, optimum: Optimum, size: float) -> list[str]:
    """The nonlinear parameters that could double unnoticed."""
    at, visible, found = optimum.working, visibility(optimum.cost, objective.rows.count, size), []
    for j, name in enumerate(at.free):
        if name in objective.layout.nonlinear and not visible * at.norms[j] <= abs(at.values[name]) < math.inf:
            found.append(name)
    return found if at.null is None else [n for n in objective.layout.nonlinear if n in (*found, *at.undetermined())]


def is_sound(problem: Problem, objective: Objective, optimum: Optimum, baseline: Baseline, searched: bool) -> bool:
    """Whether the search can stop at this converged minimum of one fit."""
    if optimum.working.null is not None or faint(objective, optimum, baseline.size):
        return False
    nodes = ordered_residual(problem.model, objective.loss.curve, problem.root_weight)
    pattern = pattern_score(problem.evaluator.evaluate(nodes, problem.rows.sample(SAMPLE), optimum.working.values))
    return explains(objective.layout, optimum.cost, baseline.tss, baseline.size, baseline.nobs, pattern, searched)


@lru_cache(maxsize=512)
def ordered_residual(model: Model, mean: Node, weight: Node) -> tuple[Node, Node]:
    """What residuals are put in order by, which is the only predictor or else the mean; and the weighted residual."""
    return column(model.predictors[0]) if len(model.predictors) == 1 else mean, weight * (model.left - mean)


def pattern_score(keyed: Floats) -> float:
    """About standard normal for independent residuals, and large where neighbours err together."""
    score = serial_score(keyed)
    return serial_score(np.take(keyed, np.argsort(keyed[0]), axis=1)) if math.isnan(score) else score
