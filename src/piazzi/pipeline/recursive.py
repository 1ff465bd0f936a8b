"""Recursive least squares in information form: the summary is faded and added to, and never inverted on the way.

The textbook recursion updates the covariance, whose rounding errors grow with forgetting until it is no
longer positive. Here old errors fade with the rows that made them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.design import Levels
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, columns_in, parameter, rewrite
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.model import Model
from piazzi.kernels.passes import evaluate, evaluate_tape
from piazzi.kernels.rows import AbsentRows, Rows
from piazzi.kernels.statistics import MEAN
from piazzi.kernels.tape import Tape, make_tape
from piazzi.model.baseline import Baseline
from piazzi.model.domain import refuse_not_finite
from piazzi.model.harmonics import harmonics_of, rounding_of
from piazzi.model.problem import Problem
from piazzi.solve.linear import SQUARABLE, KnownGram, LinearPlan, gram_key, linear_plan
from piazzi.solve.moments import Design, Moments, moments_of, padded_rows

LARGEST_TERM = 1e100  # And its reciprocal the smallest column.
_FADE = HIDDEN + "fade"  # The column of √forget^age.


class Memory(NamedTuple):
    """The summary of the rows so far."""

    used: int
    log_weight: float
    moments: Moments
    constant: Moments  # Those of a constant model, whose RSS is the TSS.

    def followed_by(self, later: Memory, forget: float) -> Memory:
        factor = forget**later.used
        pairs = ((self.moments, later.moments), (self.constant, later.constant))
        return Memory(
            self.used + later.used,
            factor * self.log_weight + later.log_weight,
            *((old if forget == 1 else old.faded(factor)).merge(new) for old, new in pairs),
        )

    def shifted(self, names: Collection[str], days: float) -> Memory:
        """With so many days added to these columns of dates. Their centres move with them, so the sums hold."""
        design = self.moments.design
        plan = design.plan(self.moments.levels)
        centres = zip(plan.centring.columns, plan.centring.centres, strict=True)
        moving = {*map(column, names), *(parameter(centre) for name, centre in centres if name in names)}
        span = column(HIDDEN + "span")
        outputs = rewrite(plan.outputs, lambda n: span if n.op == "sub" and moving.issuperset(n.args) else n)
        if not {*columns_in(design.draft.left, *outputs)}.isdisjoint(names):
            raise DataError(
                "These dates move day 0, and an online fit of this model cannot count its other rows from there.",
                "Say which date is day 0 with `origin`, the same for all fits that are to be merged.",
            )
        means = self.moments.means + days * np.isin(plan.columns, list(names))
        return self._replace(moments=self.moments._replace(means=means))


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
        refuse_not_finite(
            Problem(model=design.model(levels), rows=row), plan.outputs, dict.fromkeys(plan.slots, 0.0), "The model"
        )
        raise DataError(
            f"A term of the model is larger than {LARGEST_TERM:g} in row {row.number(0)}.",
            "Correct the row, or express the data in other units.",
        )


def memory_of(design: Design, levels: Mapping[str, Levels], rows: Rows, forget: float) -> Memory:
    """Of consecutive rows, the last of which has its full weight."""
    means, mass, fade = rows.statistics[:, MEAN], float(rows.count), np.ones(1)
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
    return Memory(rows.count, log_weight, moments._replace(mass=mass), constant._replace(mass=mass))


def keep_summaries(problem: Problem, rows: AbsentRows, memory: Memory, forget: float) -> None:
    """Leave with the rows all that a fit needs of them.

    With forgetting, they count for Σ forget^age, in the degrees of freedom and all that follows from them.
    """
    for name in rows.names:
        if 0 < max(map(abs, problem.column_range(name))) < 1 / LARGEST_TERM:
            raise DataError(f"{name!r} is smaller than {1 / LARGEST_TERM:g} throughout.", "Express it in other units.")
    constant = memory.constant.design.plan({})
    about_mean, count = _final(memory.constant, constant), memory.used if forget == 1 else memory.moments.mass
    tss = constant.solve(about_mean.gram, about_mean.values).rss
    rows.summaries[problem.model.left, problem.root_weight] = Baseline(tss, math.nan, memory.log_weight, count)
    known = _final(memory.moments, linear_plan(problem))
    if harmonics_of(problem.model.curve, problem.free)[0]:  # With no rows to look at, they cannot be made exact.
        errors = rounding_of(problem, jacobian_of(problem.model.curve, problem.free))
        known = known._replace(errors=errors * math.sqrt(about_mean.gram[0, 0, 0]))
    rows.summaries[gram_key(problem)] = known


def _final(moments: Moments, plan: LinearPlan) -> KnownGram:
    known = moments.known_gram(plan)
    forgotten = known.gram[0].diagonal() < SQUARABLE[0]  # A column that has long been zero has no digits left.
    known.gram[:, forgotten] = known.gram[:, :, forgotten] = 0.0
    return known._replace(final=True)
