"""The parameters in which peaks are fitted during a search.

At sigma = 0 a Voigt peak changes only as sigma², and at tau = 0 a tailed one changes shape only as tau³, so descents
that come near would crawl or stick. In those powers the curve is regular.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.shapes import SHAPES, PeakShape
from piazzi.kernels.compile import Floats

LEAST_SKEW = 1e-9  # (tau/spread)³. At 0 its slope would be 0/0.
LEAST_SIGMA = 1e-5  # Of a Voigt peak's FWHM.


class PeakForm(NamedTuple):
    shape: PeakShape
    encode: Callable[..., list[Any]]  # From the user's parameters,
    decode: Callable[..., list[Any]]  # and back.


def moments(area: float, center: float, sigma: float, tau: float) -> list[float]:
    """A tailed peak's area, mean, standard deviation and half its skewness."""
    spread = math.hypot(sigma, tau)
    return [area, center + tau, spread, (tau / (spread or 1.0)) ** 3]


def _from_moments(area: Any, mean: Any, spread: Any, skew: Any) -> list[Any]:
    share = skew ** (1 / 3)
    return [area, mean - share * spread, spread * ((1 - share) * (1 + share)) ** 0.5, share * spread]


def _tailed(offset: Node, spread: Node, skew: Node) -> Node:
    _, center, sigma, tau = _from_moments(1.0, 0.0, spread, skew)
    return SHAPES["emg"].profile(offset - center, sigma, tau)


def _blurred(offset: Node, variance: Node, gamma: Node) -> Node:
    return SHAPES["voigt"].profile(offset, variance**0.5, gamma)


def _same(*values: float) -> list[float]:
    return list(values)


_BY_MOMENTS = PeakForm(PeakShape("emg by moments", "area", ("spread", "skew"), _tailed, ()), moments, _from_moments)
_BY_VARIANCE = PeakForm(
    PeakShape("voigt by variance", "area", ("variance", "gamma"), _blurred, ()),
    lambda area, center, sigma, gamma: [area, center, sigma * sigma, gamma],
    lambda area, center, variance, gamma: [area, center, variance**0.5, gamma],
)


def form_of(shape: PeakShape, box: Floats) -> PeakForm:
    """The user's own parameters serve wherever their `box` is no box in the others."""
    if shape.name == "voigt" and box[0, 2] == 0 and box[1, 2] == math.inf:
        return _BY_VARIANCE
    if shape.name == "emg" and np.isinf(box[:, 1:]).sum() == 4 and not box[0, 2:].any():
        return _BY_MOMENTS
    return PeakForm(shape, _same, _same)
