"""The scale that agrees with the fit made at that scale, as robust losses and priors need."""

from __future__ import annotations

import math
from collections.abc import Callable

from piazzi.errors import FitError

_MOST_SCALES = 400


def fixed_point(update: Callable[[float], float], scale: float, floor: float, tolerance: float) -> float:
    """The s with update(s) = s, by secants in a bracket: 0 if it is below `floor`, NaN if there is none."""
    low, high, last, last_gap = 0.0, math.inf, math.nan, math.nan
    for _ in range(_MOST_SCALES):
        if not scale > floor:
            return 0.0 if scale <= floor else math.nan
        wanted = update(scale)
        gap = wanted - scale
        low, high = (scale, high) if gap > 0 else (low, scale)
        if min(abs(gap), high - low) <= max(tolerance * scale, floor / 64):
            return scale
        trial = scale - gap * (scale - last) / (gap - last_gap) if gap != last_gap else math.nan
        if not (trial - scale) * gap > 0:
            trial = wanted if math.isnan(last) else scale + math.copysign(max(abs(gap), 2 * abs(scale - last)), gap)
        trial = min(max(trial, 0.1 * wanted if wanted > floor else 0.0), 4 * max(wanted, scale))
        crawling = low > 0 and high < math.inf and abs(gap) > 0.7 * abs(last_gap)
        if crawling or not (low < trial < high or trial == low == 0):
            trial = (low + high) / 2
        last, last_gap, scale = scale, gap, trial
    return math.nan


def settled_scale(implied: Callable[[float], float], scale: float) -> float:
    """For priors, whose pull depends on the scale of the errors, and that on the residuals which the pull leaves."""
    if not (scale := fixed_point(implied, scale, 0.0, 1e-12)) > 0:
        raise FitError("The scale of the errors did not settle against the priors.", "Give `sigma`, or wider priors.")
    return scale
