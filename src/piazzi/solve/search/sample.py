"""The few rows on which the search scores its trials."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.model import Model
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows, joined
from piazzi.model.evaluator import Evaluator
from piazzi.model.problem import Problem, weighted_residual

_RUNS = 24
_RUN_ROWS = 300  # For the strongest; the nth has an nth of them.


def _in_order(model: Model, rows: Rows) -> Rows:
    return rows.take(np.lexsort([rows[name] for name in (*model.responses, *model.predictors[::-1])]))


def search_sample(problem: Problem, size: int, best: Mapping[str, float] | None = None, scan: bool = False) -> Rows:
    """About `size` rows, in the order of the predictors.

    Most are evenly spread. The rest stand out, from the median or from the `best` curve so far, since an even sample
    would miss a narrow feature. A `scan` of all the rows adds the runs that stand out from their neighbours.
    """
    model, weight = problem.model, problem.root_weight
    rows = _in_order(model, problem.rows.sample(SAMPLE))
    if problem.rows.count <= 2 * size:
        return rows
    parts = [rows.sample(size - size // 4 - 2), rows.take(np.array([0, rows.count - 1]))]
    misfit = weighted_residual(model.left, model.curve, weight)
    if best is None:
        median = float(np.median(evaluate([model.left], rows)))
        parts.append(_worst(problem.evaluator, model.left - median, {}, size // 4, rows))
    else:
        job = partial(_worst, problem.evaluator, misfit, best, size // 8)
        parts.append(problem.rows.fold(job, lambda a, b: job(joined([a, b]))))
    if scan and len(model.predictors) == 1:
        for signal in (model.left, misfit) if best else (model.left,):  # The first has what is already fitted.
            runs = problem.rows.fold(partial(_runs, problem, signal, best or {}), _strongest)
            parts += [run.sample(_RUN_ROWS // rank) for rank, (_, run) in enumerate(runs, 1)]
    return _in_order(model, joined(parts))


def _worst(evaluator: Evaluator, misfit: Node, values: Mapping[str, float], count: int, rows: Rows) -> Rows:
    if rows.count <= count:
        return rows
    sizes = np.abs(evaluator.evaluate([misfit], rows, values)[0])
    return rows.take(np.argpartition(sizes, -count)[-count:])  # NaN sorts last, and so is taken first.


def _runs(problem: Problem, signal: Node, values: Mapping[str, float], rows: Rows) -> list[tuple[float, Rows]]:
    """Runs of neighbouring rows whose signal differs from that on either side by more than chance, with their scores.

    It is a matched filter for runs of 2, 4, 8... rows, so it sees a feature that is lower than the noise's extremes.
    """
    order = np.argsort(rows[problem.model.predictors[0]], kind="stable")
    sums, step, found = problem.evaluator.evaluate([signal], rows, values)[0][order], 1, []
    with np.errstate(all="ignore"):
        while len(sums) >= 64:
            runs = sums[:-1] + sums[1:]  # They overlap, so that no feature falls between two.
            scores = np.nan_to_num(np.abs(2 * runs[3:-3] - runs[:-6] - runs[6:]) / step**0.5)
            if step == 1:  # The largest that normal noise would give.
                chance = np.median(scores) / 0.6745 * math.sqrt(2 * math.log(rows.count))
            top = np.argpartition(scores, -2 * _RUNS)[-2 * _RUNS :]
            found += [(scores[i], (i + 1) * step, (i + 7) * step) for i in top[scores[top] > chance]]
            sums, step = runs[::2], 2 * step
    apart: list[tuple[float, int, int]] = []
    for score, first, last in sorted(found, reverse=True):
        if len(apart) < _RUNS and not any(
            first < high and low < last and high - low <= 16 * (last - first) for _, low, high in apart
        ):
            apart.append((score, first, last))
    return [(score, rows.take(order[first:last]).sample(_RUN_ROWS)) for score, first, last in apart]


def _strongest(a: list[tuple[float, Rows]], b: list[tuple[float, Rows]]) -> list[tuple[float, Rows]]:
    return sorted(a + b, key=lambda run: -run[0])[:_RUNS]
