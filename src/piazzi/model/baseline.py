"""What the response alone says: the yardstick that a fit is measured against."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.graph import ONE, Node, apply, column
from piazzi.formula.system import OUTPUT, System
from piazzi.kernels.passes import QrSummary, evaluate, summarise
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import HIGH, LOW, MEAN, SQUARES
from piazzi.kernels.tape import Tape, make_tape
from piazzi.model.domain import refuse_not_finite
from piazzi.model.problem import Problem

LARGEST_RESPONSE = 1e140  # And its reciprocal the smallest: beyond them, sums of squares leave float64.


class Baseline(NamedTuple):
    tss: float  # The weighted sum of squares about the weighted mean.
    size: float  # The weighted sum of squares about zero, which sets the rounding; times any coarseness.
    log_weight: float  # Σ log √weight, which the likelihood needs.
    nobs: float  # The rows; with forgetting, what they still count for.


@lru_cache(maxsize=256)
def baseline_tape(left: Node, weight: Node, columns: tuple[str, ...]) -> Tape:
    return make_tape((weight, weight * left, apply("log", weight)), (), columns)


def baseline_of(problem: Problem) -> Baseline:
    model, rows = problem.model, problem.rows
    left, weight = model.left, problem.root_weight
    if rows.summaries and (known := rows.summaries.get((left, weight))):
        return known
    if model.system and (model.system.surface or model.is_stacked):
        found = _of_system(problem, model.system)
    elif weight is ONE and left.op == "column":
        field = rows.statistics[rows.names.index(left.name)].tolist()
        _check_size(max(-field[LOW], field[HIGH]))
        found = Baseline(field[SQUARES], field[SQUARES] + rows.count * field[MEAN] ** 2, 0.0, rows.count)
    else:
        found = baseline_from(problem, rows.fold(partial(baseline_summary, left, weight), QrSummary.merge))
    return found._replace(size=problem.evaluator.coarseness * found.size) if model.system else found


def _of_system(problem: Problem, system: System) -> Baseline:
    """Each output has its own mean. For a surface, the points' scatter is measured about their centre."""
    rows, surface = problem.loaded, system.surface
    sides = [column(n) / u for n, u in zip(surface.coordinates, surface.units, strict=True)] if surface else []
    weights, *values = evaluate([problem.root_weight, *(sides or [problem.model.left])], rows)
    owner = np.zeros(rows.count, np.int64) if surface else rows[OUTPUT].astype(np.int64)
    squares, tss, size = weights * weights, 0.0, 0.0
    for side in values:
        if not np.isfinite(side).all():
            refuse_not_finite(problem, [problem.model.left], {}, "The left side of the model")
        means = np.bincount(owner, squares * side) / np.maximum(np.bincount(owner, squares), 1e-300)
        tss, size = tss + float(squares @ np.square(side - means[owner])), size + float(squares @ np.square(side))
    _check_size(math.sqrt(size / rows.count))
    return Baseline(tss, size, float(np.log(weights).sum()), rows.count)


def baseline_summary(left: Node, weight: Node, rows: Rows) -> QrSummary:
    return summarise(baseline_tape(left, weight, rows.names), 2, np.empty(0), rows)


def baseline_from(problem: Problem, summary: QrSummary) -> Baseline:
    """From the summary of `baseline_tape`, which is the fit of a constant."""
    if not math.isfinite(summary.cost):
        refuse_not_finite(problem, [problem.model.left], {}, "The left side of the model")
    (_, along), (_, across) = summary.factor.tolist()
    _check_size(math.hypot(along, across) / math.sqrt(problem.rows.count))
    return Baseline(across * across, along * along + across * across, summary.cost, problem.rows.count)


def _check_size(size: float) -> None:
    if size != 0 and not 1 / LARGEST_RESPONSE <= size <= LARGEST_RESPONSE:
        raise DataError(
            f"The weighted response is of size {size:.1e}; the limits are 1e-140 and 1e140.",
            "Express it in other units.",
        )


def is_rounding(rss: Any, size: Any) -> Any:
    """Whether the residuals are so small beside the response that only arithmetic made them. Elementwise."""
    return rss <= 1e-24 * size
