"""Recursive least squares in information form: the summary is faded and added to, and never inverted on the way.

The textbook recursion updates the covariance, whose rounding errors grow with forgetting until it is no
longer positive. Here old errors fade with the rows that made them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.data.coding import is_worded
from piazzi.errors import DataError
from piazzi.formula.design import Levels
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, parameter
from piazzi.formula.model import HIDDEN, Model
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate, evaluate_tape
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import DIGEST, HIGH, LOW, MEAN, merge_statistics
from piazzi.kernels.tape import Tape, make_tape
from piazzi.model.baseline import Baseline
from piazzi.model.domain import refuse_not_finite
from piazzi.model.problem import Problem
from piazzi.solve.least_squares import require_enough_rows
from piazzi.solve.linear import SQUARABLE, Elimination, LinearPlan, linear_plan
from piazzi.solve.moments import Design, Moments, moments_of, padded_rows
from piazzi.solve.solution import Solution, least_squares_solution

LARGEST_TERM = 1e100  # And its reciprocal the smallest column.
_FADE = HIDDEN + "fade"  # The column of √forget^age.


class Memory(NamedTuple):
    """All that is kept of the rows so far."""

    used: int
    statistics: Floats
    log_weight: float
    moments: Moments
    constant: Moments  # Those of a constant model, whose RSS is the TSS.

    def followed_by(self, later: Memory, forget: float) -> Memory:
        factor = forget**later.used
        pairs = ((self.moments, later.moments), (self.constant, later.constant))
        return Memory(
            self.used + later.used,
            merge_statistics([self.statistics, later.statistics], [self.used, later.used]),
            factor * self.log_weight + later.log_weight,
            *((old if forget == 1 else old.faded(factor)).merge(new) for old, new in pairs),
        )

    def final_statistics(self) -> Floats:
        """Each update coded its text in its own way, so only the range of the codes is known."""
        statistics = self.statistics.copy()
        for name, found in self.moments.levels.items():
            if is_worded(found):
                statistics[self.moments.design.columns.index(name), :DIGEST] = 0, len(found) - 1, 0, 0
        return statistics


@lru_cache(maxsize=256)
def _constant_model(left: Node) -> Model:
    return Model(text="", left=left, right=parameter("mean"), parameters=("mean",))


@lru_cache(maxsize=256)
def size_tape(plan: LinearPlan, weight: Node) -> Tape:
    """With all values zero, a number per row: NaN or large if a value, a term or the weight is unusable."""
    terms = (*plan.outputs, *map(column, plan.columns), apply("log", weight))
    return make_tape((sum((apply("abs", term) for term in terms), ZERO),), plan.slots, plan.columns)


def refuse_unusable(design: Design, levels: Mapping[str, Levels], rows: Rows) -> None:
    """One such row would spoil the summary for ever."""
    plan, rows = design.plan(levels), padded_rows(rows, levels)
    usable = evaluate_tape(size_tape(plan, design.weight), np.zeros(len(plan.slots)), rows)[0] < LARGEST_TERM
    if not usable.all():
        row = rows.take(np.array([usable.argmin()]))
        refuse_not_finite(Problem(design.model(levels), row), plan.outputs, dict.fromkeys(plan.slots, 0.0), "The model")
        raise DataError(
            f"A term of the model is larger than {LARGEST_TERM:g} in row {row.number(0)}.",
            "Correct the row, or express the data in other units.",
        )


def memory_of(design: Design, levels: Mapping[str, Levels], rows: Rows, forget: float) -> Memory:
    """Of consecutive rows, the last of which has its full weight."""
    statistics, means, mass, fade = rows.statistics, rows.statistics[:, MEAN], float(rows.count), np.ones(1)
    logs = None if design.weight is ONE else evaluate([apply("log", design.weight)], rows)[0]
    if forget < 1:
        # Past e^-300 a row's products would underflow, slowly and to no purpose.
        decay = np.arange(rows.count - 1, -1, -1) * (0.5 * math.log(forget))
        root = np.exp(decay, out=np.zeros(rows.count), where=decay > -300)
        fade = root * root
        mass, rows = float(fade.sum()), rows.with_columns({_FADE: root})
        means = np.array([(fade / mass) @ values for values in rows.arrays])
        design = design._replace(weight=design.weight * column(_FADE), columns=rows.names)
    moments = moments_of(design, levels, rows, means, exact=True)
    constant = moments_of(design._replace(draft=_constant_model(design.draft.left)), {}, rows, means, exact=True)
    log_weight = 0.0 if logs is None else float((logs * fade).sum())
    return Memory(rows.count, statistics, log_weight, moments._replace(mass=mass), constant._replace(mass=mass))


def solution_of(problem: Problem, memory: Memory, forget: float) -> Solution:
    """With forgetting, the rows count for Σ forget^age, in the degrees of freedom and all that follows from them."""
    require_enough_rows(problem, len(problem.free))
    for name, field in zip(problem.rows.names, memory.statistics.tolist(), strict=True):
        if 0 < max(-field[LOW], field[HIGH]) < 1 / LARGEST_TERM:
            raise DataError(f"{name!r} is smaller than {1 / LARGEST_TERM:g} throughout.", "Express it in other units.")
    plan, constant = linear_plan(problem), memory.constant.design.plan({})
    result, values = _solved(plan, memory.moments)
    baseline = Baseline(_solved(constant, memory.constant)[0].rss, math.nan, memory.log_weight)
    count = memory.used if forget == 1 else max(memory.moments.mass, result.rank)
    user, working = plan.coordinates(result, values)
    counted = problem._replace(rows=Rows({}, count))  # type: ignore[arg-type]
    solution = least_squares_solution(counted, user, working, result.rss, baseline, (result.rss,))
    return solution._replace(nobs=round(count))


def _solved(plan: LinearPlan, moments: Moments) -> tuple[Elimination, Floats]:
    gram, values = moments.gram_for(plan), moments.values(plan)
    forgotten = gram[0].diagonal() < SQUARABLE[0]  # A column that has long been zero has no digits left.
    gram[:, forgotten] = gram[:, :, forgotten] = 0.0
    return plan.solve(gram, values), values
