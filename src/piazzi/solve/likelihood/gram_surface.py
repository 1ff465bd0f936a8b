"""Sweeps for large, well-conditioned designs, several times as fast as reflections."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from piazzi.formula.graph import ZERO, Node, apply
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import gram_matrix, merge_grams
from piazzi.kernels.tape import Tape, make_tape
from piazzi.kernels.triangle import absorb_rows, invert_factor
from piazzi.solve.frame import slopes_of
from piazzi.solve.surface import Objective, Surface

_LEAST_INDEPENDENCE = 3e-3  # Squaring the condition number then leaves the errors 10 digits or more.


class Misfit(NamedTuple):
    deviance: float
    pearson: float
    rss: float


@lru_cache(maxsize=256)
def _gram_tape(
    objective: Objective, plain: Node, slots: tuple[str, ...], moving: int, columns: tuple[str, ...]
) -> Tape:
    """The weighted Jacobian and residual; then two outputs whose squares sum to the RSS and the deviance."""
    assert objective.loss is not None
    slopes = slopes_of(objective.curve, slots[:moving], objective.weight)
    root_loss = apply("sqrt", apply("abs", objective.loss))
    return make_tape((*slopes, objective.weight * objective.residual, plain, root_loss), slots, columns)


class GramSurface(Surface):
    """R is the Cholesky factor of the Gram matrix, wherever that keeps the digits."""

    plain: Node = ZERO  # The residual on the scale of the response, weighted.
    misfit: Misfit | None = None  # As the last sweep found it.

    def sweep(self, values: Floats, factor: Floats) -> float:
        p, self.misfit = len(factor) - 1, None
        tape = _gram_tape(self.objective, self.plain, self.layout.slots, p, self.rows.names)
        gram = self.rows.fold(partial(gram_matrix, tape, p + 3, values), merge_grams)[0]
        pearson, rss, deviance = gram.diagonal()[p:].tolist()
        if not math.isfinite(deviance):
            return math.inf
        if not _factorise(gram[:-2, :-2], factor):
            return super().sweep(values, factor)
        if pearson < 1e9:  # Beyond this, a row's weight may have been raised to keep its residual in bounds.
            self.misfit = Misfit(deviance, pearson, rss)
        if self.penalty is None:
            return deviance
        pull = self.penalty[:, -1] - self.penalty[:, :-1] @ values[: len(self.layout.free)]
        absorb_rows(factor, np.column_stack([self.penalty[:, :p], pull]))
        return deviance + float(pull @ pull)


def _factorise(gram: Floats, factor: Floats) -> bool:
    """From the upper triangle. False if too many digits would be lost."""
    p, squares = len(gram) - 1, gram.diagonal()
    if not 1e-200 < squares.min() <= squares.max() < 1e200:
        return False
    try:
        factor[:] = np.linalg.cholesky(gram.T).T
    except np.linalg.LinAlgError:
        return False
    return bool(invert_factor(factor, np.empty((p, p)), np.empty(p)) > _LEAST_INDEPENDENCE)
