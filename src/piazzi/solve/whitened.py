"""The objective of generalised least squares: the sum of squares of whitened residuals."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.qr import absorb_rows
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.correlation import Whitener
from piazzi.solve.objective import Objective


@dataclass(eq=False)
class WhitenedObjective(Objective):
    whitener: Whitener
    count: int  # The rows that it is for.
    whitener_over: Callable[[Rows], Whitener]  # For a solver that takes a sample all the same.

    def __post_init__(self) -> None:
        if isinstance(self.rows, Rows) and self.rows.count != self.count:
            self.whitener, self.count = self.whitener_over(self.rows), self.rows.count

    def thinned(self, size: int = SAMPLE) -> Self:
        """A sample would part each row from its neighbours."""
        return self

    def sweep(self, values: Floats, factor: Floats) -> float:
        assert isinstance(self.rows, Rows)
        outputs, named = self._outputs(len(factor) - 1), self.named(values)
        with np.errstate(all="ignore"):
            white = self.whitener.whiten(
                evaluate(outputs, self.evaluator.supplied(outputs, self.rows, named, self.bounds), named)
            )
            cost = float(white[-1] @ white[-1])
        factor[:] = 0.0
        for first in range(0, self.rows.count, SAMPLE):
            absorb_rows(factor, np.ascontiguousarray(white[:, first : first + SAMPLE].T))
        return cost if math.isfinite(cost) else math.inf
