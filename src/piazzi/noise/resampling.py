"""New responses for the fitted rows, as the bootstrap draws them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.solve.solution import Solution


class Influence(NamedTuple):
    """How far each fitted row lies from the curve, and how much it sways the fit."""

    row: np.ndarray  # In the user's table, from 1.
    fitted: Floats
    residual: Floats
    leverage: Floats
    studentised: Floats  # Against the scale of the other rows.
    cooks_distance: Floats
    standardised: Floats  # Against the scale of all rows.


class Resampler(NamedTuple):
    """A resample is centre + draw(generator, stretches), (resamples, rows).

    Where the scale is estimated, each resample is stretched by √(dof/χ²), as the true scale may have been.
    That gives percentiles the width of Student's t, which they otherwise lack in small samples.
    """

    centre: Floats | float
    draw: Callable[[np.random.Generator, Floats], Floats]
    dof: float  # Of the scale: infinite if it is known.

    def stretches(self, random: np.random.Generator, count: int) -> Floats:
        if math.isinf(self.dof):
            return np.ones((count, 1))
        return np.sqrt(self.dof / np.maximum(random.chisquare(self.dof, (count, 1)), 1e-100))


def wild_resampler(solution: Solution, fitted: Floats, sizes: Floats, quantile: float = 0.5) -> Resampler:
    """Each row keeps the size of its own residual, so an outlier stays one, and its sign is drawn to keep the quantile.

    Feng, He and Hu (2011), Biometrika 98(4), 995-999.
    """

    def draw(random: np.random.Generator, stretches: Floats) -> Floats:
        below = random.random((len(stretches), len(sizes))) < quantile
        return np.where(below, -2 * quantile, 2 * (1 - quantile)) * sizes * stretches

    # Residuals that stay in their rows estimate the spread about half as well as pooled ones.
    return Resampler(fitted, draw, solution.scale_dof / 2)
