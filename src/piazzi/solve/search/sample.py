"""The few rows on which the search scores its trials."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.model import Model
from piazzi.kernels.rows import Rows
from piazzi.model.domain import evaluate_model
from piazzi.model.problem import SAMPLE, Problem


class WholeRows(Rows):
    """Rows that are never thinned or reordered, since the model function looks at all of them together."""

    def sample(self, size: int) -> Rows:
        return self


def _in_order(model: Model, rows: Rows) -> Rows:
    return rows.take(np.lexsort([rows[name] for name in (*model.responses, *model.predictors[::-1])]))


def joined(first: Rows, second: Rows) -> Rows:
    columns = {name: np.concatenate([first[name], second[name]]) for name in first.names}
    numbers = np.concatenate([rows.number(np.arange(rows.count)) - 1 for rows in (first, second)])
    return Rows(columns, len(numbers), numbers)


def search_sample(problem: Problem, size: int, best: Mapping[str, float] | None = None) -> Rows:
    """About `size` rows, in the order of the predictors.

    Most are evenly spread. The rest stand out, from the median or from the `best` curve so far,
    since an even sample would miss a narrow feature.
    """
    if isinstance(problem.rows, WholeRows):
        return problem.rows
    model = problem.model
    rows = _in_order(model, problem.rows.sample(SAMPLE))
    if problem.rows.count <= 2 * size:
        return rows
    if best is None:
        median = float(np.median(evaluate_model(model, [model.left], rows, {})))
        striking = _worst(model, model.left - median, {}, size // 4, rows)
    else:
        job = partial(_worst, model, problem.root_weight * (model.left - model.curve), best, size // 4)
        striking = problem.rows.fold(job, lambda a, b: job(joined(a, b)))
    even = rows.sample(size - size // 4 - 2)
    return _in_order(model, joined(joined(even, rows.take(np.array([0, rows.count - 1]))), striking))


def _worst(model: Model, misfit: Node, values: Mapping[str, float], count: int, rows: Rows) -> Rows:
    if rows.count <= count:
        return rows
    sizes = np.abs(evaluate_model(model, [misfit], rows, values)[0])
    return rows.take(np.argpartition(sizes, -count)[-count:])  # NaN sorts last, and so is taken first.
