"""Sweeps for large, well-conditioned designs, several times as fast as reflections."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import ZERO, Node, apply, parameter, substitute
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import gram_matrix, merge_grams
from piazzi.kernels.qr import invert_factor
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import Tape, make_tape
from piazzi.model.loss import Loss
from piazzi.solve.levels import Levelled, Ordered, plan_by_level
from piazzi.solve.objective import Objective

_LEAST_INDEPENDENCE = 3e-3  # Squaring the condition number then leaves the errors 10 digits or more.
_WIDE = 64  # Columns beyond which a second factorisation costs less than an inverse.


class Misfit(NamedTuple):
    deviance: float
    pearson: float
    rss: float


def _residuals(loss: Loss, plain: Node) -> tuple[Node, ...]:
    """The weighted residual; then two outputs whose squares sum to the RSS and the deviance."""
    assert loss.term is not None
    return loss.weight * loss.residual, plain, apply("sqrt", apply("abs", loss.term))


@lru_cache(maxsize=256)
def _gram_tape(loss: Loss, plain: Node, slots: tuple[str, ...], moving: int, columns: tuple[str, ...]) -> Tape:
    jacobian = jacobian_of(loss.curve, slots[:moving], loss.weight)
    return make_tape((*jacobian, *_residuals(loss, plain)), slots, columns)


@lru_cache(maxsize=256)
def _level_plan(
    loss: Loss, plain: Node, slots: tuple[str, ...], moving: int, columns: tuple[str, ...]
) -> Levelled | None:
    curve, free = loss.curve, slots[:moving]

    def outputs_at(total: Node) -> tuple[Node, list[Node]]:
        narrow = {curve: substitute(curve, dict.fromkeys(map(parameter, free), ZERO)) + total}
        return substitute(loss.weight, narrow), [substitute(n, narrow) for n in _residuals(loss, plain)]

    return plan_by_level(jacobian_of(curve, free), outputs_at, slots, columns, exact=False)


@dataclass(eq=False)
class GramObjective(Objective):
    """R is the Cholesky factor of the Gram matrix, wherever that keeps the digits. The curve must be linear."""

    plain: Node  # The residual on the scale of the response, weighted.
    misfit: Misfit | None = field(default=None, init=False)  # As the last sweep found it.
    _order: Ordered | None = field(default=None, init=False)

    def sweep(self, values: Floats, factor: Floats) -> float:
        p, self.misfit = len(factor) - 1, None
        gram = self._gram(values, p)[0]
        pearson, rss, deviance = gram.diagonal()[p:].tolist()
        if not math.isfinite(deviance):
            return math.inf
        if not _factorise(gram[:-2, :-2], factor):
            return super().sweep(values, factor)
        if pearson < 1e9:  # Beyond this, a row's weight may have been raised to keep its residual in bounds.
            self.misfit = Misfit(deviance, pearson, rss)
        return deviance + self.penalise(values, factor)

    def _gram(self, values: Floats, p: int) -> Floats:
        key = self.loss, self.plain, self.layout.slots, p, self.rows.names
        if isinstance(self.rows, Rows) and (plan := _level_plan(*key)) is not None:
            self._order = self._order or plan.order(self.rows)
            with np.errstate(all="ignore"):  # A trial step may overflow.
                return plan.gram(self.rows, values, p + 3, self._order)
        return self.rows.fold(partial(gram_matrix, _gram_tape(*key), p + 3, values), merge_grams)


def _factorise(gram: Floats, factor: Floats) -> bool:
    """From the upper triangle. False if too many digits would be lost."""
    p, squares = len(gram) - 1, gram.diagonal()
    if not 1e-200 < squares.min() <= squares.max() < 1e200:
        return False
    if (upper := _cholesky(gram)) is None:
        return False
    factor[:] = upper
    # The least eigenvalue, with columns scaled to one length, is at most the square of the independence.
    if p > _WIDE and _cholesky(gram[:p, :p] - np.diag(_LEAST_INDEPENDENCE**2 * squares[:p])) is not None:
        return True
    return bool(invert_factor(factor, np.empty((p, p)), np.empty(p)) > _LEAST_INDEPENDENCE)


def _cholesky(gram: Floats) -> Floats | None:
    try:
        return np.asarray(np.linalg.cholesky(gram.T).T, dtype=np.float64)
    except np.linalg.LinAlgError:
        return None
