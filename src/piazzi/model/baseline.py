"""What the response alone says: the yardstick that a fit is measured against."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.graph import ONE, Node, apply
from piazzi.kernels.passes import QrSummary, summarise
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import HIGH, LOW, MEAN, SQUARES
from piazzi.kernels.tape import Tape, make_tape
from piazzi.model.domain import refuse_not_finite
from piazzi.model.problem import Problem

LARGEST_RESPONSE = 1e140  # And its reciprocal the smallest: beyond them, sums of squares leave float64.


class Baseline(NamedTuple):
    tss: float  # The weighted sum of squares about the weighted mean.
    size: float  # The weighted sum of squares about zero.
    log_weight: float  # Σ log √weight, which the likelihood needs.
    nobs: float  # The rows; with forgetting, what they still count for.


@lru_cache(maxsize=256)
def baseline_tape(left: Node, weight: Node, columns: tuple[str, ...]) -> Tape:
    return make_tape((weight, weight * left, apply("log", weight)), (), columns)


def baseline_of(problem: Problem) -> Baseline:
    left, weight, rows = problem.model.left, problem.root_weight, problem.rows
    if rows.summaries and (known := rows.summaries.get((left, weight))):
        return known
    if weight is ONE and left.op == "column":
        field = rows.statistics[rows.names.index(left.name)].tolist()
        _check_size(max(-field[LOW], field[HIGH]))
        return Baseline(field[SQUARES], field[SQUARES] + rows.count * field[MEAN] ** 2, 0.0, rows.count)
    return baseline_from(problem, rows.fold(partial(baseline_summary, left, weight), QrSummary.merge))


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
