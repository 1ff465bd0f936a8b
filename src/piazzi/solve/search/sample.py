"""The few rows on which the search scores its trials."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.model import Model
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows, joined
from piazzi.model.evaluator import Evaluator
from piazzi.model.problem import Problem


def _in_order(model: Model, rows: Rows) -> Rows:
    return rows.take(np.lexsort([rows[name] for name in (*model.responses, *model.predictors[::-1])]))


def search_sample(problem: Problem, size: int, best: Mapping[str, float] | None = None) -> Rows:
    """About `size` rows, in the order of the predictors.

    Most are evenly spread. The rest stand out, from the median or from the `best` curve so far,
    since an even sample would miss a narrow feature.
    """
    model = problem.model
    rows = _in_order(model, problem.rows.sample(SAMPLE))
    if problem.rows.count <= 2 * size:
        return rows
    if best is None:
        median = float(np.median(evaluate([model.left], rows)))
        striking = _worst(problem.evaluator, model.left - median, {}, size // 4, rows)
    else:
        job = partial(_worst, problem.evaluator, problem.root_weight * (model.left - model.curve), best, size // 4)
        striking = problem.rows.fold(job, lambda a, b: job(joined([a, b])))
    even = rows.sample(size - size // 4 - 2)
    return _in_order(model, joined([even, rows.take(np.array([0, rows.count - 1])), striking]))


def _worst(evaluator: Evaluator, misfit: Node, values: Mapping[str, float], count: int, rows: Rows) -> Rows:
    if rows.count <= count:
        return rows
    sizes = np.abs(evaluator.evaluate([misfit], rows, values)[0])
    return rows.take(np.argpartition(sizes, -count)[-count:])  # NaN sorts last, and so is taken first.
