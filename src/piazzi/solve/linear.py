"""Linear least squares from the Gram matrix, at whatever precision keeps the digits.

Small problems always get double-double. Large ones get float64, directly or through a QR factor, if a
pilot fit on a sample shows that this loses next to nothing, and the full matrix agrees.
Their residual is taken from the pilot's estimates, so the pass is itself a step of iterative
refinement, and the RSS does not cancel.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import cached_property, lru_cache, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from piazzi.formula.calculus import compensated
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, parameter, substitute
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.gram import eliminate
from piazzi.kernels.passes import QrSummary, evaluate, gram_matrix, merge_grams, summarise
from piazzi.kernels.rows import Rows, Source
from piazzi.kernels.simd import WIDTH
from piazzi.kernels.statistics import MEAN
from piazzi.kernels.tape import Tape, make_tape, primitive
from piazzi.model.baseline import Baseline, is_rounding
from piazzi.model.centring import Centring, centre
from piazzi.model.domain import refuse_not_finite
from piazzi.model.parameters import Names
from piazzi.model.problem import Problem
from piazzi.solve.levels import levelled
from piazzi.solve.optimum import Coordinates, Optimum

_CHEAP = 4e5  # Rows × columns² below which double-double costs little more than a pilot fit would.
_PILOT = 512  # Rows.
_TOLERABLE_INFLATION = 1e3  # Float64 standard errors then keep 12 digits or more.
SQUARABLE = (1e-250, 1e280)  # Sums of squares whose low parts are still normal numbers.


class Elimination(NamedTuple):
    out: Floats  # As `kernels.gram.eliminate` leaves it.
    rss: float
    inflation: float
    rank: int

    @property
    def coefficients(self) -> Floats:
        """Those of the centred basis."""
        return self.out[0, -2, :-1]


class LinearPlan:
    """The tapes of a linear model. Their values are the free parameters, the centres, then the fixed ones."""

    def __init__(self, curve: Node, left: Node, weight: Node, free: Names, fixed: Names, columns: Names) -> None:
        self.curve, self.free, self.fixed, self.columns = curve, free, fixed, columns
        self.centring: Centring = centre(curve, free)
        self.slots = free + self.centring.centres + fixed
        self.outputs = [weight * node for node in (*self.centring.basis, left - self.centring.curve)]
        self.steps = self.centring.steps + np.array([0, 0, len(free)])
        self.centred_at = [columns.index(name) for name in self.centring.columns]
        offset = left - substitute(self.centring.curve, dict.fromkeys(map(parameter, free), ZERO))
        self.by_level = levelled(self.centring.basis, offset, weight, self.slots, columns)
        has_mean = left.op == "column" and ONE in self.centring.basis
        self.intercept = (self.centring.basis.index(ONE), columns.index(left.name)) if has_mean else None

    @cached_property
    def fast_tape(self) -> Tape:
        return make_tape(tuple(self.outputs), self.slots, self.columns)

    @cached_property
    def exact_tape(self) -> Tape:
        highs, lows = zip(*compensated(primitive(self.outputs)), strict=True)
        return make_tape(highs + lows, self.slots, self.columns)

    @cached_property
    def shifts(self) -> Integers:
        """The steps of `kernels.shift.shift_columns` that take a Gram matrix from some first values to others."""
        lift = [(self.intercept[0], len(self.free), self.intercept[0])] if self.intercept else []
        return np.array([*self.steps[::-1], *lift], dtype=np.int64).reshape(-1, 3)

    def response_size(self, gram: Floats, values: Floats) -> float:
        """About the weighted sum of squares of the response, from the Gram matrix at the first values."""
        size = float(gram[0, -1, -1])
        if self.intercept:
            j = self.intercept[0]
            size += float(gram[0, j, j]) * float(values[j]) * float(values[j])
        return size

    def first_values(self, column_means: Floats, fixed: Iterable[float]) -> Floats:
        """Centres at the means, and a first curve that is the response's mean."""
        means = column_means.tolist()
        values = [0.0] * len(self.free) + [means[k] for k in self.centred_at] + list(fixed)
        if self.intercept:
            values[self.intercept[0]] = means[self.intercept[1]]
        return np.array(values, dtype=np.float64)

    def gram(self, rows: Source, values: Floats, exact: bool) -> Floats:
        if exact and self.by_level is not None and isinstance(rows, Rows):
            return self.by_level.gram(rows, values, len(self.outputs))
        tape = self.exact_tape if exact else self.fast_tape
        return rows.fold(partial(gram_matrix, tape, len(self.outputs), values), merge_grams)

    def reflected_gram(self, rows: Source, values: Floats) -> Floats:
        """RᵀR in double-double, from a float64 QR factor: half the digits are lost that a float64 Gram matrix loses."""
        m = len(self.outputs)
        factor = rows.fold(partial(summarise, self.fast_tape, m, values), QrSummary.merge).factor
        names = tuple(map(str, range(m)))
        tape = make_tape((*map(column, names), *[ZERO] * m), (), names)
        return gram_matrix(tape, m, values, Rows(dict(zip(names, factor.T, strict=True)), m))

    def solve(self, gram: Floats, values: Floats, errors: Floats | None = None) -> Elimination:
        """`errors` is as in `KnownGram`."""
        if self.by_level is None:
            return _eliminated(gram, values, self.steps, errors)
        # Levels share no rows, so eliminating them before the common columns fills in nothing.
        m, common = len(self.outputs), self.by_level.places[0, : self.by_level.common]
        order = np.concatenate([np.setdiff1d(np.arange(m), common), common])
        place, moved = np.argsort(order), gram.take(order, 1).take(order, 2)
        moved[:, :, -len(common) :] = gram[:, np.minimum.outer(order, common), np.maximum.outer(order, common)]
        steps = np.column_stack([place[self.steps[:, :2]], self.steps[:, 2]])
        errors = None if errors is None else errors[order[:-1]]
        result = _eliminated(moved, np.concatenate([values[order[:-1]], values[m - 1 :]]), steps, errors)
        out = result.out.take(place, 2)
        out[2, 0] = result.out[2, 0]  # It marks columns of the root, which keep their order.
        return result._replace(out=out)

    def optimum(self, result: Elimination, values: Floats) -> Optimum:
        """The kernel has already undone the centring, in double-double."""
        p, held = len(self.free), values[len(self.free) :].tolist()
        centred, user = result.out[0, :, :p], result.out[1, :, :p]
        if self.centring.factors is not None:
            user = user / self.centring.factors
            user[p + 1] = np.abs(user[p + 1])
        pair = [
            _coordinates(self.curve, self.free + self.fixed, self.free, user, held[len(self.centred_at) :]),
            _coordinates(self.centring.curve, self.slots, self.free, centred, held),
        ]
        if result.rank < p:
            dependent, noise = result.out[2, 0, :p] != 0, result.out[2, 1, :p, None]
            # An entry of a null vector is rounding if its share of that vector's effect on the curve is.
            effect = (np.abs(pair[1].root[:, dependent]) * noise).sum(axis=0)
            null_error = min(1e-13 * result.inflation**0.5, 1e-5) * effect / np.where(noise > 0, noise, np.inf)
            null_error[pair[1].root[:, dependent] == 1] = 0.0  # A dependent column's own entry is exact.
            null_errors = np.abs(self.centring.matrix(values[p:])) @ null_error, null_error
            pair = [
                c._replace(root=c.root[:, ~dependent], null=c.root[:, dependent], null_error=b)
                for c, b in zip(pair, null_errors, strict=True)
            ]
        return Optimum(pair[0], pair[1], result.rss, (result.rss,))


def _eliminated(gram: Floats, values: Floats, steps: Integers, errors: Floats | None) -> Elimination:
    m = gram.shape[1]
    out = np.zeros((3, m + 1, m))
    if errors is not None:
        out[2, 1, :-1] = errors
    return Elimination(out, *eliminate(gram, values, steps, np.zeros((2, m, 3 * (m + -m % WIDTH))), out))


def _coordinates(curve: Node, names: Names, free: Names, out: Floats, held: list[float]) -> Coordinates:
    estimates, norms = out[-2:].tolist()
    return Coordinates(curve, dict(zip(names, estimates + held)), free, out[:-2].T, norms)


cached_plan = lru_cache(maxsize=256)(LinearPlan)


def linear_plan(problem: Problem) -> LinearPlan:
    model, fixed = problem.model, tuple(problem.parameters.fixed)
    return cached_plan(model.curve, model.left, problem.root_weight, problem.free, fixed, problem.rows.names)


class KnownGram(NamedTuple):
    """The Gram matrix of a plan that was summed as the rows were first read."""

    gram: Floats
    values: Floats
    loose: bool = False  # Part of it is float64, and could not be checked because columns were redundant.
    final: bool = False  # The rows cannot be read again.
    errors: Floats | None = None  # The norm of each column's error, where that is more than its own rounding.


def gram_key(problem: Problem) -> tuple[Any, ...]:
    """Where the problem's rows keep its `KnownGram`."""
    return problem.model.left, problem.root_weight, problem.model.curve, *problem.parameters.fixed.items()


def linear_optimum(problem: Problem, baseline: Baseline) -> Optimum | None:
    """The optimum without regard to bounds, or None if a column is too large or too small to be squared."""
    plan, rows, p = linear_plan(problem), problem.rows, len(problem.free)
    if rows.summaries and (known := rows.summaries.get(gram_key(problem))) and (known.final or _squarable(known.gram)):
        result = plan.solve(known.gram, known.values, known.errors)
        if known.final or _suffices_unrefined(known, result, baseline.size):
            return plan.optimum(result, known.values)
    values = plan.first_values(rows.statistics[:, MEAN], problem.parameters.fixed.values())
    exact = not isinstance(rows, Rows) or rows.count * (p + 1) ** 2 < _CHEAP or rows.count < max(2 * _PILOT, 4 * p)
    exact |= plan.by_level is not None
    squared = True
    if not exact:
        sample = rows.sample(max(_PILOT, 4 * p))
        pilot = plan.solve(plan.gram(sample, values, exact=False), values)
        squared = pilot.inflation < _TOLERABLE_INFLATION
        exact = not float_suffices(pilot, p, baseline.size * sample.count / rows.count, squared)
        if pilot.inflation < 1e10 and np.isfinite(pilot.coefficients).all():
            values[:p] = pilot.coefficients

    refinements = 2
    while True:
        gram = plan.gram(rows, values, exact) if exact or squared else plan.reflected_gram(rows, values)
        if not (_squarable(gram) or _squarable_but_for_zeros(plan, rows, values, gram)):
            refuse_not_finite(problem, plan.outputs, dict(zip(plan.slots, values.tolist(), strict=True)), "The model")
            return None
        result, misfit = plan.solve(gram, values), gram.item(0, -1, -1)
        if exact:
            # The RSS is what is left when terms of about misfit·inflation cancel, each with an error of 1e-31.
            settled = result.rss >= misfit * max(1e-12, 1e-16 * result.inflation) and result.inflation < 1e14
            if settled or refinements == 0:
                return plan.optimum(result, values)
            refinements -= 1
        elif float_suffices(result, p, baseline.size, squared) and result.rss > 0.01 * misfit:
            return plan.optimum(result, values)
        exact, values[:p] = True, result.coefficients


def _squarable(gram: Floats) -> bool:
    *sizes, misfit = gram[0].diagonal().tolist()
    return sum(sizes) + misfit < SQUARABLE[1] and min(sizes, default=1.0) > SQUARABLE[0]


def _squarable_but_for_zeros(plan: LinearPlan, rows: Source, values: Floats, gram: Floats) -> bool:
    """An empty cell of a design is a column of zeros. Only the rows can tell that from one whose squares underflow."""
    zero = np.append(gram[0].diagonal()[:-1] == 0, False)
    if zero[:-1].all() or not _squarable(gram[:1, ~zero][:, :, ~zero]):
        return False
    total = sum((apply("abs", node) for node in compress(plan.outputs, zero)), ZERO)
    return not rows.fold(partial(_is_nonzero, total, dict(zip(plan.slots, values.tolist(), strict=True))), operator.or_)


def _is_nonzero(node: Node, values: dict[str, float], rows: Rows) -> bool:
    return bool(evaluate([node], rows, values).any())


def _suffices_unrefined(known: KnownGram, result: Elimination, size: float) -> bool:
    """Another pass over a stream is dear, so 12 digits of the RSS will do."""
    *sizes, misfit = known.gram[0].diagonal().tolist()
    if known.loose and not redundant_suffices(result, len(sizes), known.gram, size):
        return False
    terms = float(np.abs(result.coefficients - known.values[: len(sizes)]) @ np.sqrt(sizes))
    return (result.rss > 1e-19 * (terms * terms + misfit) or is_rounding(result.rss, size)) and result.inflation < 1e14


def float_suffices(result: Elimination, p: int, size: float, squared: bool = True) -> bool:
    """Residuals a ten-thousandth of the response carry 12 digits each, and their errors average out."""
    tolerable = _TOLERABLE_INFLATION if squared else _TOLERABLE_INFLATION**2
    return result.rank == p and result.inflation < tolerable and result.rss > 1e-8 * size


def redundant_suffices(result: Elimination, p: int, gram: Floats, size: float) -> bool:
    """Changing the reference level moves the residual by whole effects, so the RSS must not be far below them."""
    return float_suffices(result, p, size) and result.rss > 1e-4 * gram[0, -1, -1]
