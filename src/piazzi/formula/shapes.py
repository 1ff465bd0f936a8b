"""The shapes that a peak may have."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from piazzi.formula.graph import Node, apply

GAUSSIAN_FWHM = math.sqrt(8 * math.log(2))  # In sigmas.


class PeakShape(NamedTuple):
    name: str
    amplitude: str  # "height" or "area": whichever the curve is proportional to in closed form.
    widths: tuple[str, ...]  # The parameters after the amplitude and the centre.
    profile: Callable[..., Node]  # Of x - center and the widths, at an amplitude of 1.
    form: tuple[float, ...]  # Typical widths where the FWHM is about 1.
    area: Callable[..., Node] | None = None  # Of the widths, where the amplitude is a height of 1.
    fwhm: Callable[..., Node] | None = None  # Of the widths, if it has a closed form.

    @property
    def roles(self) -> tuple[str, ...]:
        return self.amplitude, "center", *self.widths

    @property
    def is_tailed(self) -> bool:
        """Whether its top lies after its centre."""
        return "tau" in self.widths

    def rough_fwhm(self, first: float, second: float = 0.0) -> float:
        """From the widths, well enough to guide a search."""
        if self.name == "voigt":
            return second + math.hypot(second, GAUSSIAN_FWHM * first)
        return 2 * first if self.widths[0] == "hwhm" else GAUSSIAN_FWHM * first + 0.69 * second


def _gaussian(offset: Node, sigma: Node) -> Node:
    return apply("exp", -0.5 * (offset / sigma) ** 2)


def _lorentzian(offset: Node, hwhm: Node) -> Node:
    return 1 / (1 + (offset / hwhm) ** 2)


def _pseudo_voigt(offset: Node, hwhm: Node, eta: Node) -> Node:
    return eta * _lorentzian(offset, hwhm) + (1 - eta) * apply("exp", -math.log(2) * (offset / hwhm) ** 2)


def _voigt(offset: Node, sigma: Node, gamma: Node) -> Node:
    return apply("voigt", offset, sigma, gamma)


def _emg(offset: Node, sigma: Node, tau: Node) -> Node:
    """exp(σ²/2τ² - d/τ)·erfc(z)/2τ, where z = (σ/τ - d/σ)/√2; or, for z ≥ 0, exp(-d²/2σ²)·erfcx(z)/2τ.

    erfcx(z)/τ is taken from the top of a Voigt profile, which keeps its digits, and its derivatives', down to τ = 0.
    """
    lead = 1 - offset / sigma * (tau / sigma)  # z·√2·τ/σ.
    front = _gaussian(offset, sigma) * apply("voigt", 0, tau / sigma, lead) * (math.sqrt(math.pi / 2) / sigma)
    decay = apply("exp", 0.5 * (sigma / tau) ** 2 - offset / tau)
    tail = decay * apply("erfc", lead * (sigma / tau / math.sqrt(2))) * (0.5 / tau)
    # The two forms are one smooth function. Written with <, the switch would be taken for a step in the model.
    return apply("where", apply("eq", apply("sqrt", lead * lead), lead), front, tail)


_GAUSSIAN_AREA = math.sqrt(math.pi / math.log(2))  # At a height and a half-width of 1.
SHAPES = {
    shape.name: shape
    for shape in (
        PeakShape(
            "gaussian", "height", ("sigma",), _gaussian, (1 / GAUSSIAN_FWHM,),
            lambda sigma: math.sqrt(2 * math.pi) * sigma, lambda sigma: GAUSSIAN_FWHM * sigma,
        ),
        PeakShape(
            "lorentzian", "height", ("hwhm",), _lorentzian, (0.5,),
            lambda hwhm: math.pi * hwhm, lambda hwhm: 2 * hwhm,
        ),
        PeakShape("voigt", "area", ("sigma", "gamma"), _voigt, (0.32, 0.2)),
        PeakShape(
            "pseudo_voigt", "height", ("hwhm", "eta"), _pseudo_voigt, (0.5, 0.5),
            lambda hwhm, eta: hwhm * (math.pi * eta + _GAUSSIAN_AREA * (1 - eta)), lambda hwhm, eta: 2 * hwhm,
        ),
        PeakShape("emg", "area", ("sigma", "tau"), _emg, (0.32, 0.4)),
    )
}  # fmt: skip


def limits_of(width: str) -> tuple[float, float]:
    """eta is the Lorentzian's share, and every other is a length."""
    return (0.0, 1.0) if width == "eta" else (0.0, math.inf)
