"""The goodness-of-fit figures that follow from a solution's sums."""

from __future__ import annotations

import math
from typing import NamedTuple

from piazzi.solve.solution import Solution

EXACT = 1e-20  # A share of the TSS that only rounding leaves.


class Goodness(NamedTuple):
    rmse: float
    sigma: float
    r2: float
    aic: float
    bic: float


def goodness(solution: Solution) -> Goodness:
    return Goodness(
        rmse=math.sqrt(solution.rss / solution.nobs),
        sigma=math.sqrt(solution.rss / solution.dof) if solution.dof > 0 else math.nan,
        r2=1 - solution.rss / solution.tss if solution.tss > 0 else math.nan,
        aic=2 * solution.counted - 2 * solution.loglik,
        bic=math.log(solution.nobs) * solution.counted - 2 * solution.loglik,
    )


def has_scatter(solution: Solution) -> bool:
    """Whether there is a scale of error, beyond that of rounding."""
    return solution.known_scale or (solution.scale > 0 and solution.rss > EXACT * solution.tss)
