"""The mergeable summary of a linear model: streams, clusters and online fits all add these up.

It is the double-double Gram matrix of the centred basis and the response, with the centres that it
was taken about. Merging moves both sides to their common centres first, so neither a late level nor
a predictor that drifts far from its first values needs the rows again.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from piazzi.data.coding import is_worded, merge_levels
from piazzi.errors import FormulaError
from piazzi.formula.design import Levels, regression_model
from piazzi.formula.graph import Node
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.model import Model
from piazzi.formula.regression import Regression
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import merge_grams
from piazzi.kernels.rows import Rows
from piazzi.kernels.shift import scale_gram, shift_columns
from piazzi.solve.linear import KnownGram, LinearPlan, cached_plan, float_suffices, redundant_suffices

_FEW_ROWS = 1 << 14  # For fewer, a pilot fit costs more than float64 saves.
_PILOT = 1024  # Rows.


class Design(NamedTuple):
    """A linear model whose categories may have levels still to come."""

    draft: Model | Regression
    weight: Node
    columns: tuple[str, ...]
    fixed: Mapping[str, float] = {}

    def model(self, levels: Mapping[str, Levels]) -> Model:
        """A column for every level, since any may prove to be the reference: an empty one stands in for it."""
        if not isinstance(self.draft, Regression):
            return self.draft
        padded = {name: (HIDDEN if is_worded(found) else -math.inf, *found) for name, found in levels.items()}
        return regression_model(self.draft, tuple(padded.items()))

    def plan(self, levels: Mapping[str, Levels]) -> LinearPlan:
        model = self.model(levels)
        free = tuple(name for name in model.parameters if name not in self.fixed)
        return cached_plan(model.curve, model.left, self.weight, free, tuple(self.fixed), self.columns)


class Moments(NamedTuple):
    design: Design
    levels: Mapping[str, Levels]
    mass: float  # The number of rows, less what has been forgotten.
    means: Floats  # Of each column, and so the centres.
    gram: Floats  # Of the basis of `design.plan(levels)` and the residual, at `values`.
    loose: bool = False  # Part of it is float64, and could not be checked because columns were redundant.

    def values(self, plan: LinearPlan, means: Floats | None = None) -> Floats:
        return plan.first_values(self.means if means is None else means, list(self.design.fixed.values()))

    def merge(self, other: Moments) -> Moments:
        mass, levels = self.mass + other.mass, merge_levels(self.levels, other.levels)
        means = self.means * (self.mass / mass) + other.means * (other.mass / mass)
        plan = self.design.plan(levels)
        gram = merge_grams(self._moved(plan, means), other._moved(plan, means))
        return Moments(self.design, levels, mass, means, gram, self.loose or other.loose)

    def faded(self, factor: float) -> Moments:
        """With the weight of every row multiplied by `factor`."""
        gram = self.gram.copy()
        scale_gram(gram, factor)
        return self._replace(mass=self.mass * factor, gram=gram)

    def known_gram(self, plan: LinearPlan) -> KnownGram:
        """The Gram matrix of a plan with other levels. A level that no row has gives a column of zeros."""
        return KnownGram(self._moved(plan, self.means), self.values(plan), self.loose)

    def _moved(self, plan: LinearPlan, means: Floats) -> Floats:
        own, gram = self.design.plan(self.levels), self.gram.copy()
        if set(own.centring.columns) != set(plan.centring.columns):
            raise FormulaError("A term repeats one level of a category, as I(k == 1) does beside C(k).", "Remove it.")
        shift_columns(gram, own.shifts, self.values(own), self.values(own, means))
        if plan.free == own.free:
            return gram
        place, spare = {name: j for j, name in enumerate(own.free)}, len(own.outputs)
        index = np.array([*(place.get(name, spare) for name in plan.free), spare - 1])
        padded = np.pad(gram, ((0, 0), (0, 1), (0, 1)))
        return np.ascontiguousarray(np.triu(padded[:, np.minimum.outer(index, index), np.maximum.outer(index, index)]))


def padded_rows(rows: Rows, levels: Mapping[str, Levels]) -> Rows:
    """With text coded as `Design.model` has it: the empty level comes first."""
    worded = {name: rows[name] + 1 for name, found in levels.items() if is_worded(found)}
    return rows.with_columns(worded) if worded else rows


def moments_of(design: Design, levels: Mapping[str, Levels], rows: Rows, means: Floats, exact: bool) -> Moments:
    """The summary of one batch. Unless `exact`, it is float64 where that loses next to nothing."""
    plan, rows = design.plan(levels), padded_rows(rows, levels)
    values = plan.first_values(means, list(design.fixed.values()))
    quick = None if exact or rows.count < _FEW_ROWS else _float_gram(plan, rows, values, redundant=bool(levels))
    gram = plan.gram(rows, values, exact=True) if quick is None else quick
    return Moments(design, levels, rows.count, means, gram, quick is not None and bool(levels))


def _float_gram(plan: LinearPlan, rows: Rows, values: Floats, redundant: bool) -> Floats | None:
    """A matrix that is well conditioned stays accurate in every direction, whatever is later added to it."""
    p = len(plan.free)
    step = rows.count // max(_PILOT, 4 * p) | 1  # A pilot that a period misleads is caught by the later check.
    sample = Rows({name: values[::step] for name, values in rows.columns().items()}, len(range(0, rows.count, step)))
    gram = plan.gram(sample, values, exact=redundant)
    pilot = plan.solve(gram, values)
    size = plan.response_size(gram, values)
    if not (redundant_suffices(pilot, pilot.rank, gram, size) if redundant else float_suffices(pilot, p, size)):
        return None
    refined = values.copy()
    refined[:p] = pilot.coefficients
    gram = plan.gram(rows, refined, exact=False)
    if not redundant:
        result = plan.solve(gram, refined)
        if not (float_suffices(result, p, size * rows.count / sample.count) and result.rss > 0.01 * gram[0, p, p]):
            return None
    shift_columns(gram, np.array([(j, p, j) for j in range(p)], dtype=np.int64).reshape(-1, 3), refined, values)
    return gram
